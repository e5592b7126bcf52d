"""One loaded model at many sizes agrees with CpuRef, which plans for each size alone.

ARMNN_PY_SEEDS multiplies the number of networks.
"""

import os
import sys
from unittest import mock

import interpreter
import numpy as np
import pytest
from backend.test_random_graphs import MORE, assert_same_outputs
from free_graphs import FreeGraph
from graphs import Graph
from processes import printed_by

import armnn_py as ann


def outcome(model, inputs):
    try:
        return model.run(inputs)
    except ann.ArmnnError as error:
        return type(error), str(error)


def check(seed, backend, requests=16, **options):
    graph = FreeGraph(seed)
    reference, model = ann.load(graph.network, ["CpuRef"]), ann.load(graph.network, [backend], **options)
    for inputs in graph.requests(requests):
        expected, actual, where = (
            outcome(reference, inputs),
            outcome(model, inputs),
            f"at {inputs['x'].shape}",
        )
        if isinstance(expected, tuple) or isinstance(actual, tuple):
            assert actual == expected, where
        else:
            assert_same_outputs(graph, actual, expected, where)


@pytest.mark.parametrize("seed", range(40 * MORE))
def test_lowering(monkeypatch, seed):
    check(seed, interpreter.register(monkeypatch))


CPU_SEEDS = range(6 * MORE)


def check_on_cpu(seed):
    with mock.patch.object(os, "sched_getaffinity", lambda _: range(64), create=True):
        check(seed, "CpuAcc", threads=(1, 3)[seed // 3 % 2])


@pytest.mark.parametrize("seed", CPU_SEEDS)
def test_cpu(seed):
    check_on_cpu(seed)


def check_wide_images():
    """Of long lines only the ends are zeroed. Each convolution finds the scratch as the last one left it."""
    rng = np.random.default_rng(0)
    for _ in range(4 * MORE):
        g, results = Graph(), []
        x = g.input(1, "height", "width", 16)
        for _ in range(3):
            fields = {f"pad_{side}": int(rng.integers(4)) for side in ("left", "right", "top", "bottom")}
            fields |= {
                f"{f}_{axis}": int(rng.integers(1, 3)) for f in ("stride", "dilation") for axis in "xy"
            }
            weights = g.weights(4, *rng.integers(1, 5, 2), 16)
            results.append(g.layer("Convolution2d", [x, weights], **fields, data_layout=ann.DataLayout.NHWC))
        g.finish(*results)
        reference, model = (ann.load(g, [b]) for b in ("CpuRef", "CpuAcc"))
        for size in (20, 100), (7, 101), (33, 47), (21, 250):
            image = rng.uniform(1, 2, (1, *size, 16)).astype(np.float32)
            for actual, expected in zip(model(image), reference(image), strict=True):
                np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_wide_images():
    check_wide_images()


@pytest.mark.skipif(sys.platform == "win32", reason="the guards need mprotect")
@pytest.mark.parametrize("first", CPU_SEEDS[::6])
def test_cpu_under_guard_pages(first):
    code = f"""
        import guard_pages
        from runtime import test_many_sizes
        for end in guard_pages.ENDS:
            with guard_pages.guarding(end):
                for seed in range({first}, {first} + 6):
                    test_many_sizes.check_on_cpu(seed)
                test_many_sizes.check_wide_images()
        print("inside")
    """
    assert printed_by(code, timeout=600) == "inside\n"


@pytest.mark.parametrize("seed", range(3 * MORE))
def test_gpu(gpu, seed):
    check(seed, gpu)


@pytest.mark.parametrize("seed", range(3 * MORE, 5 * MORE))
def test_kernels_of_a_real_gpu(gpu, pretend, seed):
    check(seed, gpu)
