"""GpuAcc where the host has a part: a detector with its NMS, recurrent layers, and starting a process.

    python bench/gpu_pipelines.py [--starts MODEL ...]

A first load has empty caches, the driver's own included. A warm start is a later process, up to its first
result; `context` is how long pyopencl alone takes to be imported and to make the context.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile

import streams
from gpu import medians, print_table

import armnn_py as ann

_START = """
import json, sys, time
start = time.perf_counter()
import numpy as np, pyopencl as cl
devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
context = cl.Context([min(devices, key=lambda device: device.type != cl.device_type.GPU)])
opened = time.perf_counter()
import armnn_py as ann
model = ann.load(sys.argv[1], ["GpuAcc"], device=context)
model(*(np.ones(x.shape, x.dtype) for x in model.inputs))
parsed = any(name.startswith(("onnx", "tflite", "flatbuffers")) for name in sys.modules)
print(json.dumps([opened - start, time.perf_counter() - opened, parsed]))
"""


def pipeline_rows():
    video, recordings = streams.STREAMS["video"], streams.STREAMS["recordings"]
    digits = str(streams.MODELS / "mnist_lstm_float.tflite")
    for name, file, feeds in [
        ("Detector with its NMS", video[0](), [list(video[2](n).values()) for n in range(0, 120, 4)]),
        ("LSTM of 20 units, 28 steps", digits, [[streams.noise(1, 28, 28)]]),
        ("Bidirectional LSTM of 128 units, 200 steps", recordings[0](), [[streams.noise(200, 1, 40)]]),
    ]:
        runs = []
        for backend in "GpuAcc", "CpuAcc":
            model, stream = ann.load(file, [backend], threads=1), itertools.cycle(feeds)
            for inputs in feeds:
                model(*inputs)
            runs.append(lambda model=model, stream=stream: model(*next(stream)))
        ours, cpu = medians(runs, 30)
        yield {"work": name, "GpuAcc ms": round(ours * 1e3, 3), "CpuAcc ms, 1 thread": round(cpu * 1e3, 3)}


def start_rows(files):
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            caches = {
                name: f"{folder}/{name}" for name in ("ARMNN_PY_CACHE", "CUDA_CACHE_PATH", "POCL_CACHE_DIR")
            }
            command = [sys.executable, "-c", _START, file]
            first, *later = (
                json.loads(subprocess.check_output(command, env=os.environ | caches)) for _ in range(3)
            )
        context, warm, parsed = min(later, key=lambda times: times[1])
        seconds = {"first load s": first[1], "context s": context, "warm start beyond it s": warm}
        yield {
            "model": os.path.basename(file),
            **{k: round(x, 3) for k, x in seconds.items()},
            "parses": parsed,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--starts", nargs="+", metavar="MODEL", help="time these models' starts instead")
    files = parser.parse_args().starts
    print_table(start_rows(files) if files else pipeline_rows())


if __name__ == "__main__":
    main()
