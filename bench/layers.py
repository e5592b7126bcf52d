"""Where a model's time goes on CpuAcc: each step against this machine's measured peaks, on one thread.

python bench/layers.py PATTERN ... [--top N]

The peaks are those of our own multiply on operands that stay in the cache, and of a large copy. A step's
floor is the longer of its multiplies and its bytes at those rates. Winograd and cached data can beat it.
"""

import argparse
import collections
import functools
import statistics
import timeit

import numpy as np
from suite import inputs_for, ours, subjects
from timing import medians, print_header, print_row

import armnn_py as ann
from armnn_py.cli.layerwise import bytes_moved, computing, multiply_accumulates


@functools.cache
def multiply_peak(floats):
    """Multiply-accumulates a second."""
    element = ann.ElementType(ann.DataType.Float32 if floats else ann.DataType.QAsymmS8)
    rows, depth, columns, network = 480, 512, 192, ann.Network()
    x = network.add_input("x", ann.TensorInfo((rows, depth), element))
    weights = network.add_constant(np.ones((depth, columns)), element)
    network.add_output("y", network.add(ann.LayerType.FullyConnected, [x, weights]))
    run = functools.partial(ours(network, 1), np.ones(x.shape, x.info.dtype))
    return rows * depth * columns / min(timeit.repeat(run, number=1, repeat=500))


@functools.cache
def copy_peak():
    """Bytes read and written a second."""
    source, target = np.ones((2, 1 << 27), np.uint8)
    return 2 * source.nbytes / medians({"": lambda: np.copyto(target, source)}, 3)[""]


def step_times(model, inputs, runs=31):
    """Median seconds, by the names of the layers that ran as one."""
    times = collections.defaultdict(lambda: [0.0] * runs)
    for run in range(runs):
        with ann.Profiler() as profiler:
            model.run(inputs)
        for event in profiler.events:
            times[event.layers][run] += event.duration
    return {names: statistics.median(seconds) for names, seconds in times.items()}


def rows_of(subject):
    """Seconds, floor, multiply-accumulates, bytes and a description, for each step."""
    model = ours(subject.path, 1)
    inputs = inputs_for(model.inputs, shape=subject.shape)
    shapes = {name: array.shape for name, array in inputs.items()}
    named, counted = collections.defaultdict(list), set()
    for layer in computing(ann.parse(subject.path, input_shapes=shapes)):
        named[layer.name].append(layer)
    for names, seconds in sorted(step_times(model, inputs).items(), key=lambda item: -item[1]):
        layers = [layer for name in names for layer in named[name]]
        products = [layer for layer in layers if multiply_accumulates(layer) and layer not in counted]
        counted.update(layers)
        counts = list(map(multiply_accumulates, products))
        peaks = [multiply_peak(layer.inputs[0].info.data_type.is_float) for layer in products]
        floor = max(sum(np.divide(counts, peaks)), bytes_moved(layers) / copy_peak())
        kinds = " + ".join(layer.layer_type.name for layer in products or layers[:3]) or "(inserted)"
        shape = list(layers[-1].outputs[0].shape) if layers else ""
        yield seconds, floor, sum(counts), bytes_moved(layers), f"{kinds} {shape}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="+")
    parser.add_argument("--top", type=int, default=12)
    args = parser.parse_args()
    floats, integers = (2e-9 * multiply_peak(floats) for floats in (True, False))
    print(f"Peaks: {floats:.0f} GFLOP/s, {integers:.0f} GOP/s in 8 bits, {copy_peak() / 1e9:.0f} GB/s")
    for subject in subjects(args.patterns):
        rows = sorted(rows_of(subject), key=lambda row: row[1] - row[0])
        total, floor = (sum(row[i] for row in rows) for i in (0, 1))
        print(f"\n{total * 1e3:.3g} ms, with a floor of {floor * 1e3:.3g} ms. The steps that lose most:\n")
        print_header(subject.name, "Microseconds", "GOP/s", "GB/s", "Of the peak")
        for seconds, floor, products, size, text in rows[: args.top]:
            rates = (f"{amount / seconds / 1e9:.1f}" for amount in (2 * products, size))
            print_row(text, f"{seconds * 1e6:.0f}", *rates, f"{floor / seconds:.0%}")


if __name__ == "__main__":
    main()
