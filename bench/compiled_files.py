"""The size of files that are compiled for `neon` and `neon-dot`, and the cost of opening them. Linux only.

python bench/compiled_files.py [--against CHECKOUT] [PATTERN | FILE ...]

The default is every shared model over 1 MB, YOLOv8n and a few others. A CHECKOUT has its own `.venv`, and
its figures come second. Each file is opened by new processes, as a board with one thread would, up to the
linking of its code. The time is the least of their CPU times after the imports, and the memory is the peak
of the process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from suite import MODELS, Subject, inputs_for, subjects
from timing import milliseconds, print_header, print_row
from yolov8 import yolov8n

import armnn_py as ann

TARGETS, ROUNDS = ("neon", "neon-dot"), 5
OTHERS = "face_landmark", "pose_detection", "resnet50$", "minilm_float", "minilm_quantized"
OPEN = """
import sys, time
from armnn_backends.neon_like import storing
from armnn_py import load_compiled
storing.can_compile = lambda: False
storing.choose = lambda builds, options: next(x for x in builds if x.target == sys.argv[2])
start = time.thread_time()
model = load_compiled(sys.argv[1], threads=1)
print(time.thread_time() - start, open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def compile_with(python, subject, path):
    specs = ann.load(subject.path, ["CpuRef"]).inputs
    sizes = [
        f"--input-shape={name}={','.join(map(str, x.shape))}"
        for name, x in inputs_for(specs, shape=subject.shape).items()
        if x.ndim
    ]
    command = [python, "-P", "-m", "armnn_py", "compile", subject.path, "--quiet", "-o", path, *sizes]
    subprocess.run([*command, "--target", *TARGETS], check=True, stdout=subprocess.DEVNULL)


def opened(python, path, target):
    """Seconds, and MiB."""
    seconds, peak = subprocess.check_output([python, "-P", "-c", OPEN, path, target]).split()
    return float(seconds), int(peak) / 1024


def measure(subject, pythons, folder):
    files = {python: f"{folder}/{k}.compiled" for k, python in enumerate(pythons)}
    for python, path in files.items():
        compile_with(python, subject, path)
    size = os.path.getsize(subject.path)
    cells = [[f"{os.path.getsize(path) / size:.2f}" for path in files.values()]]
    for target in TARGETS:
        rounds = [[opened(*each, target) for each in files.items()] for _ in range(ROUNDS)]
        least = [min(samples) for samples in zip(*rounds, strict=True)]
        cells += [[milliseconds(seconds) for seconds, _ in least], [f"{peak:.0f}" for _, peak in least]]
    print_row(subject.name, f"{size / 1e6:.1f}", *map(" / ".join, cells))


def chosen(words):
    if not words:
        shared = [x for x in MODELS.iterdir() if x.suffix in (".tflite", ".onnx") and x.stat().st_size > 1e6]
        words = [*sorted(shared), yolov8n(), yolov8n(quantized=True), *OTHERS]
    for word in words:
        yield from [Subject(Path(word).stem, str(word))] if os.path.isfile(word) else subjects([word])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--against", metavar="CHECKOUT")
    args = parser.parse_args()
    pythons = [sys.executable, *[f"{args.against}/.venv/bin/python"] * bool(args.against)]
    costs = [f"`{target}`: {what}" for target in TARGETS for what in ("ms", "MiB")]
    print_header("Model", "MB", "File / model", *costs)
    with tempfile.TemporaryDirectory() as folder:
        for subject in chosen(args.models):
            measure(subject, pythons, folder)
