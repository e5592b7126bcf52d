"""`armnn_py.onnx_backend`, and ONNX's node cases: all on CpuRef, and a seeded selection on CpuAcc."""

import random

import numpy as np
import pytest
from onnx_files import floats, model_of, node
from onnx_node_suite import first_outcome, node_cases, our_outcome, pinned

import armnn_py as ann
from armnn_py import onnx_backend

LOADS = "ann.load", "passed"


def test_node_cases():
    """`python tests/onnx_node_suite.py --backends CpuRef --pin` adds those that have begun to pass."""
    cases = {case.name: case for case in node_cases()}
    outcomes = {name: first_outcome(case, ["CpuRef"]) for name, case in cases.items()}
    assert {name: reason for name, (_, verdict, reason) in outcomes.items() if verdict == "wrong"} == {}
    kept = {name for name, entry in pinned().items() if outcomes[name][:2] in ((entry, "passed"), LOADS)}
    assert {name: outcomes[name] for name in pinned().keys() - kept} == {}
    for name in random.Random(0).sample(sorted(kept), 30):
        assert our_outcome(cases[name], ["CpuAcc", "CpuRef"], "onnx_backend") == ("passed", ""), name


def test_inputs_that_decide_shapes_are_read_at_each_run():
    x = floats(2, 3, 4)
    model = model_of([node("ReduceSum", "x axes", keepdims=0)], {"x": x, "axes": np.int64([0])})
    prepared = onnx_backend.prepare(model, backends=["CpuRef"])
    for axis in (0, 2, 0):
        np.testing.assert_allclose(prepared.run([x, np.int64([axis])])[0], x.sum(axis), atol=1e-6)
    assert prepared.run({"axes": np.int64([1]), "x": x})["y"].shape == (2, 4)
    with pytest.raises(ann.InvalidArgumentError, match="the inputs are"):
        prepared.run([x])


def test_run_node_and_run_model():
    x = floats(3)
    np.testing.assert_array_equal(onnx_backend.run_node(node("Neg", "x"), [x])[0], -x)
    np.testing.assert_array_equal(onnx_backend.run_model(model_of([node("Neg", "x")], {"x": x}), [x])[0], -x)
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA")
