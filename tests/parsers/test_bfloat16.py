"""bfloat16 tensors in ONNX and TFLite files. The expected values are rounded by `ml_dtypes`."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto, helper, numpy_helper
from onnx_files import assert_like_peer, floats, graph_of, load, model_of, node
from tflite_files import Graph

import armnn_py as ann
from armnn_py.onnxruntime import InferenceSession

X, WEIGHTS = floats(3, 8).astype(bfloat16), floats(8, 8).astype(bfloat16)
EXACT = X.astype(np.float64) @ WEIGHTS.astype(np.float64)


def assert_rounded(bits, exact):
    assert bits.dtype == np.uint16
    np.testing.assert_array_equal(bits.view(bfloat16), exact.astype(bfloat16))


@pytest.mark.parametrize("as_bits", [False, True])
def test_onnx_product(backend, as_bits):
    file = model_of([node("MatMul", "x w", "p"), node("Relu", "p")], {"x": X}, {"w": WEIGHTS}, free=(0,))
    assert_rounded(load(file, backend)(X.view(np.uint16) if as_bits else X), np.maximum(EXACT, 0))


def test_onnx_casts_round(backend):
    feeds = {"x": np.float32([257, 259, 1.001, -3.4e38, np.nan, 1e-40])}
    nodes = [node("Cast", "x", "b", to=TensorProto.BFLOAT16), node("Cast", "b", to=TensorProto.FLOAT)]
    y = load(model_of(nodes, feeds), backend)(feeds["x"])
    np.testing.assert_array_equal(y, feeds["x"].astype(bfloat16).astype(np.float32))


def test_onnx_types_follow_the_schemas():
    nodes = [
        node("Add", "x x", "sum"), node("CastLike", "wide sum", "like"), node("Less", "x sum", "less"),
        node("Cast", "sum", "float", to=TensorProto.FLOAT), node("Neg", "float", "negative"),
    ]  # fmt: skip
    feeds = {"x": X, "wide": floats(3, 8)}
    results = load(model_of(nodes, feeds, (), "like less negative")).run(feeds)
    assert [y.dtype for y in results.values()] == [np.uint16, bool, np.float32]
    assert_rounded(results["like"], feeds["wide"])


@pytest.mark.parametrize("raw", [False, True])
def test_onnx_weights_in_a_branch_are_cast_to_floats(raw):
    weights = numpy_helper.from_array(WEIGHTS, "w")
    if not raw:
        weights = helper.make_tensor("w", TensorProto.BFLOAT16, (8, 8), WEIGHTS.astype(np.float32).ravel())
    branch = graph_of([node("Cast", "w", "c", to=TensorProto.FLOAT)], {}, (), "c")
    branch.initializer.append(weights)
    feeds = {"x": floats(3, 8), "flag": np.array(True)}
    nodes = [node("If", "flag", "wide", then_branch=branch, else_branch=branch), node("MatMul", "x wide")]
    assert_like_peer(model_of(nodes, feeds), "CpuRef", feeds)


def test_floats_are_not_taken_for_bits():
    model = load(model_of([node("Neg", "x")], {"x": X[0, :2]}))
    with pytest.raises(ann.InvalidArgumentError, match="bfloat16 values or their uint16 bits"):
        model([1.0, 2.0])


def test_the_session_names_the_type():
    session = InferenceSession(model_of([node("Neg", "x")], {"x": X}).SerializeToString())
    assert [x.type for x in session.get_inputs() + session.get_outputs()] == ["tensor(bfloat16)"] * 2
    assert_rounded(session.run(None, {"x": X})[0], -X)


def test_tflite_operators(backend):
    g = Graph()
    product = g.op("FULLY_CONNECTED", [g.input(X), WEIGHTS.T.copy(), -1], None, "FullyConnected")
    g.op("ADD", [product, g.op("ABS", [g.subgraph.inputs[0]])], None, "Add")
    assert_rounded(ann.load(g.finish(), [backend])(X), EXACT.astype(bfloat16).astype(float) + abs(X))
