"""What a new input shape costs MiniLM: time in inferences at length 128, and resident memory.

python bench/new_length.py [--threads N] [--backend CpuAcc] [--file onnx/model.onnx]
"""

import argparse
import resource
import statistics
import time
from pathlib import Path

import numpy as np

import armnn_py as ann


def seconds(model: ann.Model, batch: int, length: int) -> float:
    ids = np.full((batch, length), 2000, np.int64)
    start = time.perf_counter()
    model.run({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})
    return time.perf_counter() - start


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--backend", default="CpuAcc")
    parser.add_argument("--file", default="onnx/model.onnx")
    arguments = parser.parse_args()
    model = ann.load(
        f"hf://Xenova/all-MiniLM-L6-v2/{arguments.file}", [arguments.backend], threads=arguments.threads
    )
    inference = statistics.median(seconds(model, 1, 128) for _ in range(21))
    print(f"an inference at length 128: {inference * 1e3:.1f} ms")

    rng = np.random.default_rng(0)
    extras = [seconds(model, 1, n) - seconds(model, 1, n) for n in rng.permutation(np.arange(4, 257))[:40]]
    for label, extra in (("median", statistics.median(extras)), ("worst", max(extras))):
        print(f"a new length, {label}: {extra * 1e3:.1f} ms more, or {extra / inference:.1f} inferences")

    for shapes in range(25, 101, 25):
        for _ in range(25):
            seconds(model, rng.integers(1, 9), rng.integers(4, 257))
        print(f"after {shapes} shapes of batch 1 to 8: {resident_megabytes():.0f} MB resident")


if __name__ == "__main__":
    main()
