"""One loaded model at many sizes agrees with CpuRef, which plans for each size alone.

ARMNN_PY_SEEDS multiplies the number of networks.
"""

import os

import interpreter
import pytest
from free_graphs import FreeGraph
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


@pytest.mark.parametrize("seed", range(6 * MORE))
def test_cpu(monkeypatch, seed):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    check(seed, "CpuAcc", threads=(1, 3)[seed // 3 % 2])


@pytest.mark.parametrize("seed", range(3 * MORE))
def test_gpu(gpu, seed):
    check(seed, gpu)
