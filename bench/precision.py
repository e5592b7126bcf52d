"""CpuAcc with `precision="float16"` beside its own float32.

python bench/precision.py [PATTERN ...] [--threads 1]      # ARMNN_PY_ISA=avx2 for that target
"""

import argparse
import functools
import time

import numpy as np
from streams import generated
from suite import MODELS, Subject, inputs_for, ours, subjects
from timing import medians, milliseconds, print_header, print_row

import armnn_py as ann
from armnn_py.core.accuracy import relative_error


def dense_layers(width=2048, count=4):
    """One row, so that a run waits for the weights."""
    names = ["x", *(f"h{i}" for i in range(1, count)), "y"]
    nodes = [("MatMul", [names[i], f"w{i}"], names[i + 1], {}) for i in range(count)]
    weights = {f"w{i}": (width, width) for i in range(count)}
    return Subject("dense layers", generated("dense_layers", nodes, {"x": (1, width)}, weights))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="by default, the shared models and MiniLM")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    chosen = subjects(args.patterns or [f"^{x.stem}$" for x in MODELS.iterdir()] + ["minilm_float"])
    clock = time.process_time if args.threads == 1 else time.perf_counter  # other programs then count less
    print(f"Target {ann.get_backend('CpuAcc').target.name}; ms, and float16's time over float32's.\n")
    print_header("Model", "float32", "float16", "Ratio", "Error")
    for subject in [*chosen, dense_layers()]:
        models = {x: ours(subject.path, args.threads, precision=x) for x in ("float32", "float16")}
        feeds = inputs_for(models["float32"].inputs, shape=subject.shape)
        exact, rounded = (list(model.run(feeds).values()) for model in models.values())
        error = np.max(list(map(relative_error, rounded, exact)))
        runs = {name: functools.partial(model.run, feeds) for name, model in models.items()}
        wide, narrow = medians(runs, args.rounds, seconds=0.02, clock=clock).values()
        print_row(
            subject.name, milliseconds(wide), milliseconds(narrow), f"{narrow / wide:.2f}", f"{error:.0e}"
        )


if __name__ == "__main__":
    main()
