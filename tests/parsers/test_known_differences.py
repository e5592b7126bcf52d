"""The rows of docs/differences.md: our result follows the definition, and the peer's is another."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_files import floats, load, model_of, node, peer
from tflite_files import TANH, Graph, invoke, litert_interpreter, run

import armnn_py as ann

CODES = np.int8([[[[10], [20]]]])
HALF, ONE = (0.5, 0), (1.0, 0)


def _pooling(g):
    window = {"stride_w": 1, "stride_h": 1, "filter_width": 1, "filter_height": 1}
    g.op("MAX_POOL_2D", [g.input(CODES, HALF)], g.tensor(np.int8, ONE), "Pool2D", **window)
    return [5, 10]


def _maximum(g):
    g.op("MAXIMUM", [g.input(CODES, HALF), g.input(np.int8([7]), ONE)], g.tensor(np.int8, ONE))
    return [7, 10]


def _select(g):
    inputs = [g.input(np.array([[True], [False]])), g.input(CODES, HALF), g.input(CODES, ONE)]
    g.op("SELECT_V2", inputs, g.tensor(np.int8, ONE))
    return [5, 20]


def _fused_tanh(g):
    g.op(
        "ADD",
        [g.input(np.float32([1, 2])), g.input(np.float32([1, 1]))],
        None,
        "Add",
        fused_activation_function=TANH,
    )
    return np.tanh([2, 3])


@pytest.mark.parametrize("build", [_pooling, _maximum, _select, _fused_tanh])
def test_from_litert(build):
    expected = build(g := Graph())
    np.testing.assert_allclose(run(ann.load(g.finish(), ["CpuRef"]), g.feeds)[0].ravel(), expected, rtol=1e-6)
    assert not np.allclose(invoke(litert_interpreter(g.finish()), g.feeds)[0].ravel(), expected)


_CROP = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
_SAME = {"kernel_shape": [2], "dilations": [2], "auto_pad": "SAME_UPPER"}


@pytest.mark.parametrize(
    ("step", "x", "constants"),
    [
        (node("Slice", "x a b c d"), floats(4), [[2], [2**63 - 1], [0], [-1]]),
        (node("MaxPool", "x", **_SAME), floats(1, 1, 5), []),
        (node("Resize", "x a - b", **_CROP), floats(4, 4), [[0.2, 0.2, 0.7, 0.7], [4, 6]]),
        (node("Resize", "x - - a", mode="linear", antialias=1), np.int8([[-8, -8, -40, -40]]), [[1, 2]]),
    ],
    ids=["slice", "dilated pool", "crop", "signed antialias"],
)
def test_from_onnx_runtime(step, x, constants):
    model = model_of([step], {"x": x}, zip("abcd", constants, strict=False))
    (expected,), (theirs,) = ReferenceEvaluator(model).run(None, {"x": x}), peer(model)({"x": x})
    np.testing.assert_allclose(load(model)(x), expected, atol=1e-5, strict=True)
    assert theirs.shape != expected.shape or not np.allclose(theirs, expected, atol=1e-3)
