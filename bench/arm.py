"""Estimated cycles on Arm cores, beside LiteRT (XNNPACK), ONNX Runtime and ncnn. Nothing is timed.

python bench/arm.py [PATTERN ...] [--cores a53 a76] [--fast-math] [--ncnn] [--functions 8 [--loops 2]]

It runs on x86-64 Debian 12 with cc, binutils, qemu-user, llvm-19 and uv, and fetches an AArch64 Python and
the peers for it. `arm_cycles/` has the method. The core `zen3` traces this machine's own code with AVX2
instead, to set beside `models.py`'s real times on such a CPU. `--ncnn` needs the `pnnx` package.
"""

import argparse
import contextlib
import functools
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import arm_subjects
import numpy as np
from arm_cycles.cores import CORES
from arm_cycles.guest import RUNS, seeded
from arm_cycles.profiles import Profile
from arm_cycles.tracing import record
from timing import print_header, print_row

import armnn_py as ann
from armnn_py.cli import main as command

PROJECT = Path(__file__).resolve().parents[1]
ARM_ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "armnn-py-aarch64"
TOLERANCES = {"8-bit": 1e-6, "float": 1e-4, "4-bit": 1e-4}  # a detector of bytes ends in floats


def sites(folder):
    """For the emulated Python: this checkout, and the peers."""
    if not (ARM_ROOT / "peers").exists():
        subprocess.run([PROJECT / "tests/emulate_arm.sh", "cortex-a53", "--board", "-c", ""], check=True)
        install = ["uv", "pip", "install", "-q", "--python-platform", "aarch64-manylinux_2_28", "--no-deps"]
        install += ["--python-version", "3.11", "--compile-bytecode", "--target", ARM_ROOT / "peers"]
        subprocess.run([*install, "numpy", "ai-edge-litert", "onnxruntime", "ncnn"], check=True)
    (site := folder / "site").mkdir()
    (site / "armnn_py").symlink_to(PROJECT / "armnn_py")
    (site / "armnn_backends").symlink_to(PROJECT / "backends")
    return [site, ARM_ROOT / "peers"]


def compiled(subject, core, folder, fast_math):
    """Free sizes are 1, as the peers get them."""
    path = folder / f"{subject.name}.compiled"
    words = ["compile", str(subject.path), "--target", core.target, "--output", str(path)]
    for x in ann.load(subject.path, ["CpuRef"]).inputs:
        words += ["-s", f"{x.name}={','.join(str(size or 1) for size in x.shape)}"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        failed = command(words + ["--fast-math"] * fast_math)
    if failed:
        sys.exit(errors.getvalue())
    return path


@functools.cache
def expected(subject):
    """This machine's own outputs, in float32 or in bytes, which `models.py` holds to the peers'."""
    model = ann.load(subject.path)
    feed = {x.name: seeded(x.shape, x.dtype) for x in model.inputs}
    return [list(model.run(feed).values()) for _ in range(RUNS)][-1]


def error_of(subject, outputs):
    """The worst output's relative L2 distance. Engines may order their outputs differently."""
    with np.load(outputs) as arrays:
        actual = [x.astype(float).ravel() for x in arrays.values()]
    return max(
        min(np.linalg.norm(x - y.ravel()) / (np.linalg.norm(y) or 1) for x in actual if x.size == y.size)
        for y in expected(subject)
    )


def totals(subjects, files, core_name, folder, packages, args):
    """For each file its instructions, cycles, misses of both caches, and error."""
    traces, found = Path(tempfile.mkdtemp(dir=folder)), []
    record(traces, files, CORES[core_name], ARM_ROOT / "system", packages)
    for number, (subject, file) in enumerate(zip(subjects, files, strict=True)):
        profile = Profile(traces, number, CORES[core_name])
        found.append([*profile.table.sum(0).tolist(), error_of(subject, traces / f"outputs{number}.npz")])
        if args.functions:
            print(f"\n{file.name} on {core_name}")
            profile.show(args.functions, args.loops)
    shutil.rmtree(traces)
    return found


def peer_totals(subjects, core_name, folder, packages, args):
    """With `--keep`, a peer is traced once."""
    kept = {x: (args.keep or folder) / f"{x.for_peer.name}-{core_name}.json" for x in subjects}
    if missing := [subject for subject, path in kept.items() if not path.exists()]:
        found = totals(missing, [x.for_peer for x in missing], core_name, folder, packages, args)
        for subject, numbers in zip(missing, found, strict=True):
            kept[subject].write_text(json.dumps(numbers))
    return [json.loads(path.read_text()) for path in kept.values()]


def show(subjects, cores, ours, peers, fast_math):
    def table(title, column, unit):
        print()
        print_header(title, *cores)
        for i, subject in enumerate(subjects):
            pairs = [(ours[core][i][column] / unit, peers[core][i][column] / unit) for core in cores]
            cells = [f"{a:.3g} / {b:.3g}" + (f" = {b / a:.2f}x" if column == 1 else "") for a, b in pairs]
            print_row(subject.name, *cells)

    if fast_math:
        table("Error in percent, ours / the peer's", 4, 0.01)
    table("Thousands of last-level misses, ours / the peer's", 3, 1e3)
    table("Millions of cycles, ours / the peer's", 1, 1e6)
    for kind in dict.fromkeys(subject.kind for subject in subjects):
        chosen = [i for i, subject in enumerate(subjects) if subject.kind == kind]
        ratios = [[peers[core][i][1] / ours[core][i][1] for i in chosen] for core in cores]
        print_row(f"**{kind}**", *(f"**{statistics.geometric_mean(each):.2f}x**" for each in ratios))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="parts of models' names or kinds, or files")
    parser.add_argument("--cores", nargs="+", choices=CORES, default=["a53", "a72", "a76", "v1"])
    parser.add_argument("--fast-math", action="store_true", help="float models, against the peers' float16")
    parser.add_argument("--ncnn", action="store_true", help="three float networks against ncnn")
    parser.add_argument("--functions", type=int, default=0, help="list so many of the hottest")
    parser.add_argument("--loops", type=int, default=0, help="show the hottest blocks of so many functions")
    parser.add_argument("--keep", type=Path, help="a folder for the peers' figures, which are used again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, ours, peers = Path(temporary), {}, {}
        subjects = arm_subjects.chosen(folder, args.patterns, args.fast_math, args.ncnn)
        packages = sites(folder)
        for core in args.cores:
            peers[core] = peer_totals(subjects, core, folder, packages, args)
            files = [compiled(x, CORES[core], folder, args.fast_math) for x in subjects]
            ours[core] = totals(subjects, files, core, folder, packages, args)
            for subject, (*_, error) in zip(subjects, ours[core], strict=True):
                assert args.fast_math or error <= TOLERANCES[subject.kind], (
                    f"{subject.name} is off by {error}"
                )
        show(subjects, args.cores, ours, peers, args.fast_math)


if __name__ == "__main__":
    main()
