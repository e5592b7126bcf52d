"""Compiles models for Arm, and runs them under emulation with numpy alone, against CpuRef's answers.

python tests/board_check.py                     small generated models
python tests/board_check.py MOBILENET MINILM SILERO    the paths of MobileNetV2, MiniLM and Silero's detector
"""

import contextlib
import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import armnn_py as ann

CPUS = {"cortex-a72": "neon", "cortex-a76": "neon-dot", "max,sve=off,sme=off,pauth=off": "neon-i8mm"}
TAGGED_HEAP = {"GLIBC_TUNABLES": "glibc.mem.tagging=3"}  # where the CPU has MTE, as the last does
PICTURE = {"fit": "letterbox", "colors": "BGR", "mean": 0, "std": 1}


def small(folder, rng):
    from storing.test_recipes import sample

    model, feeds = sample()  # the board widens, packs and transforms its weights
    (path := folder / "convolutions").write_bytes(model.SerializeToString())
    yield path, [], [feeds]
    network = ann.Network()
    x = network.add_input("x", ann.TensorInfo((1, 24, 32, 3), ann.DataType.Float32))
    network.add_output("y", network.add(ann.LayerType.Floor, [x]))
    network.save(path := folder / "frames")
    yield path, [], [{"x": rng.integers(0, 256, (*size, 3), np.uint8)} for size in ((90, 161), (9, 7))]
    network = ann.Network()
    x = network.add_input("x", ann.TensorInfo(("rows", 64), ann.DataType.QAsymmS8, 0.05, 3))
    codes, element = rng.integers(-127, 128, (64, 40)), ann.ElementType(ann.DataType.QSymmS8, 0.002)
    network.add_output(
        "y", network.add(ann.LayerType.FullyConnected, [x, network.add_constant(codes, element)])
    )
    network.save(path := folder / "small")
    yield path, ["x=1..40,64"], [{"x": rng.integers(-128, 128, (rows, 64), np.int8)} for rows in (1, 7, 40)]


def real(rng, mobilenet, minilm, silero):
    (image,) = ann.load(mobilenet, ["CpuRef"]).inputs
    yield mobilenet, [], [{image.name: rng.integers(0, 256, image.shape).astype(image.dtype)}]
    ids = [rng.integers(1000, 30000, shape) for shape in ((1, 1), (1, 13), (2, 70))]
    feeds = [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": 0 * x} for x in ids]
    yield minilm, ["input_ids=1..8,1..512"], feeds
    sounds = {rate: rng.normal(0, 0.1, (1, size)).astype("f") for rate, size in ((16000, 576), (8000, 288))}
    state = rng.normal(0, 0.1, (2, 1, 128)).astype("f")
    feeds = [{"input": x, "state": state, "sr": np.array(rate)} for rate, x in sounds.items()]
    yield silero, ["input=1,288..576/288", "state=2,1,128"], feeds


def on_host(paths):
    from armnn_py.cli import main

    with tempfile.TemporaryDirectory() as name:
        folder, rng, jobs = Path(name), np.random.default_rng(0), []
        for number, (path, shapes, feeds) in enumerate(real(rng, *paths) if paths else small(folder, rng)):
            picture = PICTURE if Path(path).name == "frames" else {}
            reference = ann.load(path, ["CpuRef"], picture=ann.Picture(**picture) if picture else None)
            flags = ["-o", output := str(folder / f"{number}.compiled"), "--target", *CPUS.values()]
            flags += [f"--input-shape={shape}" for shape in shapes]
            flags += ["--picture", *(f"{key}={value}" for key, value in picture.items())] * bool(picture)
            assert main(["compile", str(path), "--quiet", *flags]) == 0
            jobs.append((Path(path).name, output, [(feed, reference.run(feed)) for feed in feeds]))
        (folder / "jobs").write_bytes(pickle.dumps(jobs))
        for cpu, target in CPUS.items():
            script = Path(__file__).resolve()
            subprocess.run(
                [script.with_name("emulate_arm.sh"), cpu, "--board", script, target, folder / "jobs"],
                check=True,
                env=os.environ | TAGGED_HEAP,
            )


def on_board(target, jobs):
    for name, path, runs in pickle.loads(Path(jobs).read_bytes()):
        model = ann.load_compiled(path)
        assert model._package.shipped.build.target == target
        assert model._package.shipped.refusal == "no compiler is installed"
        for feed, expected in runs:
            for actual, right in zip(model.run(feed).values(), expected.values(), strict=True):
                tolerance = 1e-4 * np.abs(right).max() if right.dtype.kind == "f" else 0
                np.testing.assert_allclose(actual, right, 0, tolerance, strict=True)
        print(f"{name} on {target}: {len(runs)} run(s) agree with CpuRef")
    if target == "neon-dot":
        commands_on_board(path, feed, expected, target)


def commands_on_board(path, feed, expected, target):
    from armnn_py.cli import main

    def command(*words):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main([*words, "--json", "--quiet"]) == 0
        return json.loads(printed.getvalue())

    np.savez(given := f"{path}.npz", **feed)
    trusted = path, "--trust-compiled"
    assert command("devices")["cpu"]["target"] == target
    assert target in [build["target"] for build in command("inspect", *trusted)["builds"]]
    for output in command("run", *trusted, "--input", given)["outputs"]:
        np.testing.assert_allclose(output["values"], expected[output["name"]], 0, 1e-3)
    assert command("bench", *trusted, "--input", given, "--iterations", "3")["results"][0]["runs"] == 3
    assert command("profile", *trusted, "--input", given, "--iterations", "1")["layers"]
    print("devices, inspect, run, bench and profile work")


if __name__ == "__main__":
    on_board(*sys.argv[1:]) if sys.argv[1:2] and sys.argv[1] in CPUS.values() else on_host(sys.argv[1:])
