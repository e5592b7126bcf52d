"""One loaded model at many sizes agrees with CpuRef, which plans for each size alone.

ARMNN_PY_SEEDS multiplies the number of networks.
"""

import os
import sys
from unittest import mock

import interpreter
import pytest
from free_graphs import FreeGraph
from processes import printed_by
from test_random_graphs import MORE, assert_same_outputs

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


@pytest.mark.skipif(sys.platform == "win32", reason="the guards need mprotect")
@pytest.mark.parametrize("first", CPU_SEEDS[::6])
def test_cpu_under_guard_pages(first):
    code = f"""
        import guard_pages, test_many_sizes
        for end in guard_pages.ENDS:
            with guard_pages.guarding(end):
                for seed in range({first}, {first} + 6):
                    test_many_sizes.check_on_cpu(seed)
        print("inside")
    """
    assert printed_by(code, timeout=600) == "inside\n"


@pytest.mark.parametrize("seed", range(3 * MORE))
def test_gpu(gpu, seed):
    check(seed, gpu)


@pytest.mark.parametrize("seed", range(3 * MORE, 5 * MORE))
def test_kernels_of_a_real_gpu(gpu, pretend, seed):
    check(seed, gpu)
