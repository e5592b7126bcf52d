"""Peak memory and the cost of a batch, each beside its yardstick. Linux only.

python bench/footprint.py [memory] [batch]
"""

import functools
import subprocess
import sys

from suite import inputs_for, ours, subjects
from timing import medians, milliseconds, print_header, print_row

ARMNN_PY = """
import armnn_py as ann
model = ann.load(path, ["CpuAcc"])
run = lambda: model.run(inputs)
"""
ONNX_RUNTIME = """
import onnxruntime
session = onnxruntime.InferenceSession(path)
run = lambda: session.run(None, inputs)
"""


def peak_of(engine, subject, specs):
    """The peak resident megabytes of a new process with three runs."""
    shapes = {name: (x.shape, x.dtype.str) for name, x in inputs_for(specs).items()}
    program = f"""import numpy
path, inputs = {subject.path!r}, {{name: numpy.ones(*form) for name, form in {shapes!r}.items()}}
{engine}
for _ in range(3): run()
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])"""
    return int(subprocess.check_output([sys.executable, "-c", program])) / 1024


def warm_inputs(subject):
    model = ours(subject.path, None)
    model.run(inputs_for(model.inputs))
    return model.inputs


def memory():
    print_header("Peak resident MiB", "CpuAcc", "ONNX Runtime", "Ratio")
    for subject in subjects(["resnet50", "minilm"]):
        specs = warm_inputs(subject)
        own, peer = (peak_of(engine, subject, specs) for engine in (ARMNN_PY, ONNX_RUNTIME))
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
    for part in (memory, batch):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
            print()
