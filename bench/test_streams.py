"""Streams of sizes never seen, beside ONNX Runtime. The engines take turns, request by request.

pytest bench/test_streams.py -s --benchmark-columns=mean,median,rounds [-k NAME]

BENCH_BACKEND names another backend than CpuAcc, and BENCH_THREADS other thread counts than 1.
"""

import os
import statistics
import time
from unittest import mock

import numpy as np
import pytest
from streams import STREAMS, WARM_UP, onnx_runtime_by_name
from suite import ours
from timing import milliseconds, print_header, print_row, wait_for_quiet

from armnn_py.compiler import planner

BACKEND = os.environ.get("BENCH_BACKEND", "CpuAcc")
THREADS = [int(count) for count in os.environ.get("BENCH_THREADS", "1").split()]
TURN = 10  # requests: an engine keeps the caches for so many, as it would in use


def seconds(run, inputs):
    start = time.perf_counter()
    run(inputs)
    return time.perf_counter() - start


def new_and_again(run, requests):
    """Both times are of an array not yet read, right after another run: a device that has idled is slower."""
    previous = None
    for inputs in requests:
        twin = {name: array.copy() for name, array in inputs.items()}
        run(previous or twin)
        yield seconds(run, inputs), seconds(run, twin)
        previous = inputs


def check(name, actual, expected):
    """Dynamic quantization rounds each layer's input anew, which magnifies the engines' last digits."""
    for a, b in zip(actual, expected, strict=True):
        assert a.shape == b.shape
        assert np.abs(a - b).max(initial=0) <= (0.2 if "quantized" in name else 1e-3) * np.abs(b).max(
            initial=1
        )


@pytest.fixture(scope="module")
def rows():
    yield (rows := [])
    print()
    print_header("Stream", "Threads", "New size", "ONNX Runtime", "Ratio", "Median: new", "Again", "Planned")
    for name, threads, ours_mean, peer_mean, new, again, planned in rows:
        times = map(milliseconds, (ours_mean, peer_mean))
        print_row(
            name, threads, *times, f"{peer_mean / ours_mean:.2f}", *map(milliseconds, (new, again)), planned
        )
    for threads in THREADS:
        ratios = [row[3] / row[2] for row in rows if row[1] == threads]
        print_row(
            "geometric mean", threads, "", "", f"**{statistics.geometric_mean(ratios):.2f}**", "", "", ""
        )


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("threads", THREADS)
def test_stream(benchmark, rows, name, threads):
    stream = STREAMS[name]
    model, peer = ours(stream.path(), threads, BACKEND).run, onnx_runtime_by_name(stream.path(), threads)
    for inputs in map(stream.request, stream.sizes[:WARM_UP]):
        check(name, model(inputs).values(), peer(inputs))
    sizes, times = stream.sizes[WARM_UP:], {model: [], peer: []}
    upcoming = []

    def next_request():
        """pytest-benchmark times our turns, and the peer's come between them."""
        if not upcoming:
            done = len(times[peer])
            upcoming.extend(map(stream.request, sizes[done : done + TURN]))
            wait_for_quiet()
            times[peer] += [seconds(peer, inputs) for inputs in upcoming]
            wait_for_quiet()
        return (upcoming.pop(0),), {}

    with mock.patch.object(planner, "make_plan", wraps=planner.make_plan) as planning:
        benchmark.pedantic(
            lambda x: times[model].append(seconds(model, x)), setup=next_request, rounds=len(sizes)
        )
    means = [statistics.mean(times[engine]) for engine in (model, peer)]
    benchmark.extra_info |= {"ONNX Runtime's mean": means[1], "ratio": means[1] / means[0]}

    fresh = ours(stream.path(), threads, BACKEND).run  # has not seen these sizes
    pairs = list(new_and_again(fresh, map(stream.request, stream.sizes)))[WARM_UP:]
    again = statistics.median(second for _, second in pairs)
    new = again + statistics.median(first - second for first, second in pairs)
    rows.append((name, threads, *means, new, again, f"{planning.call_count} of {len(sizes)}"))
