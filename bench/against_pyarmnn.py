"""Times one PyArmNN program on the real PyArmNN and on ours.

python bench/against_pyarmnn.py mobilenet_v1_0.75_192_uint8.tflite

The real one is Debian's python3-pyarmnn with libarmnn-cpuref-backend22, under the system's Python.
"""

import importlib
import statistics
import subprocess
import sys
import time

import numpy as np

ENGINES = (
    ("/usr/bin/python3", "pyarmnn", "CpuRef"),
    (sys.executable, "armnn_py.pyarmnn", "CpuRef"),
    (sys.executable, "armnn_py.pyarmnn", "CpuAcc"),
)
SECONDS, LEAST_RUNS = 2, 3


def median_seconds(model: str, module: str, backend: str) -> float:
    ann = importlib.import_module(module)
    parser, runtime = ann.ITfLiteParser(), ann.IRuntime(ann.CreationOptions())
    network = parser.CreateNetworkFromBinaryFile(model)
    source = parser.GetNetworkInputBindingInfo(0, parser.GetSubgraphInputTensorNames(0)[0])
    result = parser.GetNetworkOutputBindingInfo(0, parser.GetSubgraphOutputTensorNames(0)[0])
    backends = [ann.BackendId(backend)]
    optimized, _ = ann.Optimize(network, backends, runtime.GetDeviceSpec(), ann.OptimizerOptions())
    network_id, _ = runtime.LoadNetwork(optimized)
    pixels = np.random.default_rng(0).integers(0, 256, tuple(source[1].GetShape()), np.uint8)
    inputs, outputs = ann.make_input_tensors([source], [pixels]), ann.make_output_tensors([result])
    times = []
    while len(times) <= LEAST_RUNS or sum(times) < SECONDS:
        start = time.perf_counter()
        runtime.EnqueueWorkload(network_id, inputs, outputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main(model: str) -> None:
    print("| Module | Backend | Median ms |\n|---|---|---|")
    for python, module, backend in ENGINES:
        done = subprocess.run([python, __file__, model, module, backend], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        print(f"| `{module}` | {backend} | {float(done.stdout) * 1e3:.2f} |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [model]:
            main(model)
        case [model, module, backend]:
            print(median_seconds(model, module, backend))
        case _:
            sys.exit(__doc__)
