"""A Squeeze that names no axes drops each free size in just the runs in which it is 1."""

import numpy as np
import pytest
from onnx_files import assert_like_peer, floats, load, model_of, node
from tflite_files import Graph

import armnn_py as ann
from armnn_py.tflite import Interpreter

SHAPES = [(2, 1, 3), (1, 1, 3), (4, 1, 1), (1, 1, 1), (0, 1, 3)]


def test_onnx(backend):
    file = model_of([node("Squeeze", "x", "s"), node("Neg", "s")], {"x": floats(2, 1, 3)}, free=(0, 2))
    assert_like_peer(file, backend, *({"x": floats(*shape)} for shape in SHAPES))


def test_onnx_with_a_reader_that_needs_one_rank():
    nodes = [node("Squeeze", "x", "s"), node("Transpose", "s", perm=[1, 0])]
    file = model_of(nodes, {"x": floats(2, 1, 3)}, free=(0,))
    model = assert_like_peer(file, "CpuRef", {"x": floats(5, 1, 3)})
    with pytest.raises(ann.InvalidArgumentError, match="Transpose"):
        model(floats(1, 1, 3))


def test_onnx_on_a_size_that_data_decides():
    nodes = [node("NonZero", "x", "places"), node("Squeeze", "places")]
    model = load(model_of(nodes, {"x": floats(3)}))
    assert [model(np.float32(x)).tolist() for x in ([0, 1, 0], [1, 0, 1], [0, 0, 0])] == [1, [0, 2], []]


def tflite_file():
    g = Graph()
    g.op("NEG", [g.op("SQUEEZE", [g.op("ABS", [g.input(floats(1, 1, 3), free=(0, 2))])], None, "Squeeze")])
    return g.finish()


def test_tflite(backend):
    model = ann.load(tflite_file(), [backend])
    for shape in SHAPES:
        np.testing.assert_array_equal(model(floats(*shape)), -abs(floats(*shape)).squeeze(), strict=True)


def test_tflite_interpreter():
    interpreter = Interpreter(model_content=tflite_file(), backends=["CpuRef"])
    for shape in SHAPES[:3]:
        interpreter.resize_tensor_input(0, shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, floats(*shape))
        interpreter.invoke()
        y = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        np.testing.assert_array_equal(y, -abs(floats(*shape)).squeeze(), strict=True)
