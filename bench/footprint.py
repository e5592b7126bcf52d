"""Start-up time, peak memory and the cost of a batch, each beside its yardstick. Linux only.

python bench/footprint.py [start] [memory] [batch]
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time

from suite import inputs_for, ours, subjects
from timing import medians, milliseconds, print_header, print_row

ARMNN_PY = """
import armnn_py as ann
model = ann.load(path, ["CpuAcc"])
run = lambda: model.run(inputs)
"""
LITERT = """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(path)
interpreter.allocate_tensors()
def run():
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], *inputs.values())
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
"""
ONNX_RUNTIME = """
import onnxruntime
session = onnxruntime.InferenceSession(path)
run = lambda: session.run(None, inputs)
"""


def new_process(engine, subject, specs, runs=1, **environment):
    """Its seconds from start to the last result, and its peak resident megabytes."""
    shapes = {name: (x.shape, x.dtype.str) for name, x in inputs_for(specs).items()}
    program = f"""import numpy, sys, time
path, inputs = {subject.path!r}, {{name: numpy.ones(*form) for name, form in {shapes!r}.items()}}
{engine}
for _ in range({runs}): run()
print(time.monotonic(), "numba" in sys.modules)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])"""
    start, env = time.monotonic(), os.environ | environment
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    done = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True, check=True
    )
    end, compiled, kilobytes = done.stdout.split()
    if compiled != str("ARMNN_PY_CACHE" in environment):
        raise SystemExit("Numba is to be imported with an empty cache, and only then")
    return float(end) - start, int(kilobytes) / 1024


def warm_inputs(subject):
    model = ours(subject.path, None)
    model.run(inputs_for(model.inputs))
    return model.inputs


def start():
    (subject,) = subjects(["mobilenet_v2_1.0_224_int8"])
    specs, times = warm_inputs(subject), {"LiteRT": [], "CpuAcc, warm cache": [], "CpuAcc, empty cache": []}
    for turn in range(15):
        times["LiteRT"].append(new_process(LITERT, subject, specs)[0])
        times["CpuAcc, warm cache"].append(new_process(ARMNN_PY, subject, specs)[0])
        if turn % 5 == 0:
            with tempfile.TemporaryDirectory() as empty:
                times["CpuAcc, empty cache"].append(
                    new_process(ARMNN_PY, subject, specs, ARMNN_PY_CACHE=empty)[0]
                )
    print_header("New process to first result", "Seconds", "Times LiteRT's")
    for name, seconds in zip(times, map(statistics.median, times.values()), strict=True):
        print_row(name, f"{seconds:.3f}", f"{seconds / statistics.median(times['LiteRT']):.2f}")


def memory():
    print_header("Peak resident MiB", "CpuAcc", "ONNX Runtime", "Ratio")
    for subject in subjects(["resnet50", "minilm"]):
        specs = warm_inputs(subject)
        own, peer = (new_process(engine, subject, specs, 3)[1] for engine in (ARMNN_PY, ONNX_RUNTIME))
        print_row(subject.name, f"{own:.0f}", f"{peer:.0f}", f"{own / peer:.2f}")


def batch():
    from armnn_py.cli.mobilenet import mobilenet_v2

    sources = {s.name: s.path for s in subjects(["minilm_float", "resnet8", "vww"])}
    print_header("Milliseconds, 1 thread", "Batch 1", "Batch 10", "Ratio")
    for name in ("MobileNetV2, float32", *sources):
        runs = {}
        for size in (1, 10):
            model = ours(sources.get(name) or mobilenet_v2(size, 224, 0), 1)
            runs[size] = functools.partial(model, *inputs_for(model.inputs, size).values())
        times = medians(runs, 15)
        print_row(name, *map(milliseconds, times.values()), f"{times[10] / times[1]:.1f}")


if __name__ == "__main__":
    for part in (start, memory, batch):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
            print()
