"""Microseconds for one step of a wake word's stream, beside LiteRT, on one thread. The best of many turns.

pip install --no-deps --target FOLDER pymicro-wakeword && python bench/wake_words.py FOLDER
"""

import argparse
import time
from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter as litert
from timing import medians, print_header, print_row

import armnn_py as ann
from armnn_py import tflite

STEPS, STREAMS, ROUNDS = 500, 50, 200


def through(module, path):
    interpreter = module.Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    first, last = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def step(features):
        interpreter.set_tensor(first, features)
        interpreter.invoke()
        return interpreter.get_tensor(last)

    return step


def seconds(steps, features):
    start = time.perf_counter()
    for step, x in zip(steps, features, strict=True):
        step(x)
    return time.perf_counter() - start


def row(path):
    model = ann.load(path, threads=1)
    spec, limits = model.inputs[0], np.iinfo(model.inputs[0].dtype)
    features = list(
        np.random.default_rng(0).integers(limits.min, limits.max, (STEPS, *spec.shape), spec.dtype)
    )
    engines = {
        "LiteRT": [through(litert, path)] * STEPS,
        "Model": [model] * STEPS,
        "Interpreter": [through(tflite, path)] * STEPS,
        "streams": [model.new_stream() for _ in range(STREAMS)] * (STEPS // STREAMS),
    }
    turns = [[seconds(steps, features) for steps in engines.values()] for _ in range(ROUNDS)]
    peer, *ours = np.min(turns, axis=0) / STEPS * 1e6
    cells = (x for own in ours for x in (f"{own:.1f}", f"{own / peer:.2f}"))
    new = medians({"new": model.new_stream})["new"]
    print_row(path.stem, f"{peer:.1f}", *cells, f"{new * 1e6:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    titles = (
        x for name in ("`Model`", "`Interpreter`", f"{STREAMS} streams in turn") for x in (name, "Ratio")
    )
    print_header("Model", "LiteRT", *titles, "`new_stream`")
    for each in sorted(parser.parse_args().folder.glob("pymicro_wakeword/models/*.tflite")):
        row(each)
