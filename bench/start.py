"""Seconds from a new process to its first result, beside LiteRT or ONNX Runtime.

python bench/start.py MODELS                 warm, from a compiled file, and with an empty cache
python bench/start.py MODELS --old PYTHON    with an empty cache, beside a Python that has another release
python bench/start.py MODELS --old PYTHON --warm    likewise with a filled cache, and with peak memory (Linux)
python bench/start.py MODELS --interpreter   warm, through `armnn_py.tflite.Interpreter`

MODELS is a folder with `minilm`, `rapidocr`, `piper` and `mediapipe`. With an option, any folder serves.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import print_header, print_row

import armnn_py as ann

ENGINES = {
    "load": "import armnn_py as ann; ann.load(path).run(inputs)",
    "load_compiled": "import armnn_py as ann; ann.load_compiled(path).run(inputs)",
    ".onnx": "import onnxruntime; onnxruntime.InferenceSession(path).run(None, inputs)",
    ".tflite": """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(path)
interpreter.allocate_tensors()
for details, value in zip(interpreter.get_input_details(), inputs.values()):
    interpreter.set_tensor(details["index"], value)
interpreter.invoke()
interpreter.get_tensor(interpreter.get_output_details()[0]["index"])""",
}
ENGINES["Interpreter"] = ENGINES[".tflite"].replace("ai_edge_litert.interpreter", "armnn_py.tflite")
SHARED = Path(os.environ.get("ARMNN_PY_MODELS") or Path(__file__).parents[2] / "shared" / "models")
# The free sizes of the first request, and the ranges of the compiled file.
SUBJECTS = {
    SHARED / "mobilenet_v2_1.0_224_int8.tflite": ({}, []),
    "mediapipe/pose_landmark_full.tflite": ({}, []),
    "rapidocr/ch_PP-OCRv4_rec_infer.onnx": ({"x": (1, 3, 48, 320)}, ["x=1,3,48,32..1024"]),
    "minilm/model.onnx": ({"input_ids": (1, 32)}, ["input_ids=1..8,1..512"]),
    "piper/en_US-ljspeech-medium.onnx": ({"input": (1, 32)}, ["input=1,2..512", "input_lengths=1"]),
}
_PEAK = 'print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])'
_VALUES = {"input_lengths": 32, "scales": [0, 1, 0], "sr": 16000}


def inputs_of(path, shapes):
    """As source text. A free size that is not given is 1 on the first axis, and else 32."""
    network, entries = ann.parse(path), []
    for name, tensor in network.inputs.items():
        guess = [
            size if isinstance(size, int) else 32 if axis else 1 for axis, size in enumerate(tensor.shape)
        ]
        form = shapes.get(name, guess), _VALUES.get(name, 1), tensor.info.dtype.str
        entries.append(f"{name!r}: numpy.full(*{form!r})")
    return "{" + ", ".join(entries) + "}"


def measured(engine, path, inputs, cache="", python=sys.executable, ending=""):
    """The seconds, and then the numbers that `ending` prints. None if it fails."""
    start_of_program = f"import numpy, time\npath, inputs = {str(path)!r}, {inputs}"
    program = f"{start_of_program}\n{ENGINES[engine]}\nprint('ended', time.monotonic())\n{ending}"
    environment = os.environ | {"ARMNN_PY_CACHE": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    start = time.monotonic()
    done = subprocess.run([python, "-P", "-c", program], env=environment, capture_output=True, text=True)
    if done.returncode:
        return None
    end, *others = map(float, done.stdout.rpartition("ended")[2].split())
    return end - start, *others


def seconds(*arguments, **options):
    return (measured(*arguments, **options) or [None])[0]


def cold(*arguments, **options):
    with tempfile.TemporaryDirectory() as empty:
        return seconds(*arguments, cache=empty, **options)


def against_peers(folder, rounds):
    print_header("Model", "Peer, s", "Warm", "Ratio", "Compiled file", "Ratio", "Empty cache", "Ratio")
    for name, (shapes, ranges) in SUBJECTS.items():
        inputs = inputs_of(path := folder / name, shapes)
        with tempfile.TemporaryDirectory() as work:
            file = f"{work}/model.compiled"
            command = ["compile", path, "-o", file, *(f"--input-shape={x}" for x in ranges)]
            subprocess.run([sys.executable, "-m", "armnn_py", *command], check=True, capture_output=True)
            seconds("load", path, inputs)
            turns = [
                (
                    seconds(path.suffix, path, inputs),
                    seconds("load", path, inputs),
                    cold("load_compiled", file, inputs),
                )
                for _ in range(rounds)
            ]
        peer, *ours = map(statistics.median, zip(*turns, strict=True))
        ours.append(statistics.median(cold("load", path, inputs) for _ in range(1 + rounds // 5)))
        print_row(
            Path(name).with_suffix("").name,
            f"{peer:.3f}",
            *(x for t in ours for x in (f"{t:.3f}", f"{t / peer:.2f}")),
        )


def models_in(folder, kinds=("tflite", "onnx")):
    """Each one's name, path and inputs."""
    for path in sorted(x for kind in kinds for deep in ("", "*/") for x in folder.glob(f"{deep}*.{kind}")):
        name = path.relative_to(folder).as_posix()
        with contextlib.suppress(ann.UnsupportedError):  # some of MediaPipe's have operators of its own
            yield name, path, inputs_of(path, SUBJECTS.get(name, [{}])[0])


def against_release(folder, python):
    print_header("Model", "That release, s", "This one", "Ratio")
    for name, path, inputs in models_in(folder):
        if (old := cold("load", path, inputs, python=python)) is not None:
            new = cold("load", path, inputs)
            print_row(name, f"{old:.1f}", f"{new:.1f}", f"{new / old:.2f}")


def warm(models, title, sides, rounds):
    """`sides` has an engine and a Python, for them and for us. Each figure is the least of the rounds."""
    print_header("Model", f"{title}, s", "Ours", "Ratio", f"{title}, peak MiB", "Ours")
    for name, path, inputs in models:
        runs = [
            partial(measured, engine, path, inputs, python=python, ending=_PEAK) for engine, python in sides
        ]
        if all(run() for run in runs):
            turns = [[run() for run in runs] for _ in range(rounds)]
            (theirs, their_peak), (ours, our_peak) = np.min(turns, axis=0)
            times = f"{theirs:.3f}", f"{ours:.3f}", f"{ours / theirs:.2f}"
            print_row(name, *times, f"{their_peak / 1024:.1f}", f"{our_peak / 1024:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--old", metavar="PYTHON")
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--interpreter", action="store_true")
    parser.add_argument("--rounds", type=int, default=11)
    args, own = parser.parse_args(), sys.executable
    if args.interpreter:
        warm(
            models_in(args.models, ["tflite"]),
            "LiteRT",
            [(".tflite", own), ("Interpreter", own)],
            args.rounds,
        )
    elif args.old and args.warm:
        warm(models_in(args.models), "That release", [("load", args.old), ("load", own)], args.rounds)
    elif args.old:
        against_release(args.models, args.old)
    else:
        against_peers(args.models, args.rounds)
