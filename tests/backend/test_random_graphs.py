"""Random networks give one answer on every backend, with the optimizer on and off.

ARMNN_PY_SEEDS multiplies the number of networks.
"""

import os

import interpreter
import numpy as np
import pytest
from control_graphs import ControlGraph
from random_graphs import Graph

import armnn_py as ann

MORE = int(os.environ.get("ARMNN_PY_SEEDS", "1"))
TOLERANCES = {"float32": 1e-4, "float16": 2e-2}  # of the largest value; half roundings add up along a chain
PASSES_OFF = list(ann.optimizer.PASSES)  # the layers still run as one fused workload


def run(graph, backend, disabled_passes):
    options = ann.OptimizerOptions(disabled_passes=disabled_passes)
    return ann.Model(ann.optimize(graph.network, [backend], options)).run(graph.inputs)


def assert_same_outputs(graph, outputs, expected, where):
    for name, actual in outputs.items():
        message = f"{name} {where}"
        assert (actual.shape, actual.dtype) == (expected[name].shape, expected[name].dtype), message
        if graph.kind in TOLERANCES:
            finite = np.abs(expected[name][np.isfinite(expected[name])])
            bound = TOLERANCES[graph.kind] * float(finite.max(initial=1))
            np.testing.assert_allclose(actual, expected[name], 0, bound, err_msg=message)
        else:
            np.testing.assert_array_equal(actual, expected[name], message)


def assert_agreement(graph, backend, *settings):
    expected = run(graph, "CpuRef", ["all"])
    for disabled_passes in settings:
        where = f"on {backend} with {len(disabled_passes)} passes off"
        assert_same_outputs(graph, run(graph, backend, disabled_passes), expected, where)


@pytest.mark.parametrize("seed", range(300 * MORE))
def test_optimizer_and_lowering(monkeypatch, seed):
    graph = Graph(seed)
    assert_agreement(graph, "CpuRef", [])
    assert_agreement(graph, interpreter.register(monkeypatch), [], PASSES_OFF, ["all"])


@pytest.mark.parametrize("seed", range(6 * MORE))
def test_backends(backend, seed):
    assert_agreement(Graph(seed, layers=8), backend, [], PASSES_OFF)


def assert_like_its_inlined_twin(seed, backend, *settings, layers=6):
    graph, expected = (
        ControlGraph(seed, layers),
        run(ControlGraph(seed, layers, inlined=True), "CpuRef", ["all"]),
    )
    for disabled_passes in settings:
        assert_same_outputs(graph, run(graph, backend, disabled_passes), expected, f"on {backend}")


@pytest.mark.parametrize("seed", range(20 * MORE))
def test_branches_and_loops(monkeypatch, seed):
    assert_like_its_inlined_twin(seed, "CpuRef", [], ["all"])
    assert_like_its_inlined_twin(seed, interpreter.register(monkeypatch), [])


@pytest.mark.parametrize("seed", range(3 * MORE))
def test_branches_and_loops_on_backends(backend, seed):
    assert_like_its_inlined_twin(seed, backend, [], layers=3)
