"""`load(..., outputs=[names])`."""

import numpy as np
import onnx
import pytest
from onnx_files import floats, model_of, node
from small_models import counter

import armnn_py as ann
from armnn_py import LayerType

X = floats(2, 3)


@pytest.fixture
def path(tmp_path):
    nodes = [
        node("Neg", "a", "negated"), node("Relu", "negated", "inner"), node("Add", "inner b", "sum"),
        node("Shape", "b", "shape"), node("example.Unknown", "sum"),
    ]  # fmt: skip
    onnx.save(model_of(nodes, {"a": X, "b": X}, free=[0]), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_inner_tensors_in_the_order_asked_without_what_they_do_not_need(backend, path):
    for _ in range(2):  # the second may come from the cache
        model = ann.load(path, [backend], outputs=["inner", "negated"])
        assert [x.name for x in (*model.inputs, *model.outputs)] == ["a", "inner", "negated"]
        np.testing.assert_array_equal(model(X), [np.maximum(-X, 0), -X])
        np.testing.assert_array_equal(model.run({"a": X, "b": X})["negated"], -X)
        np.testing.assert_array_equal(ann.load(path, [backend], outputs=["sum"])(X, X), np.maximum(-X, 0) + X)
    assert ann.load(path, [backend], outputs=["shape"])(X).tolist() == [2, 3]
    assert len(ann.load(path, [backend], outputs=["inner"], input_shapes={"b": (2, 3)}).inputs) == 1


@pytest.mark.filterwarnings("ignore:.*preserve_all_tensors")
def test_a_tflite_tensor_is_the_interpreters(models):
    from ai_edge_litert.interpreter import Interpreter

    path, x = str(models / "mlperf_resnet8_float.tflite"), floats(1, 32, 32, 3)
    peer = Interpreter(path, experimental_preserve_all_tensors=True)
    peer.allocate_tensors(), peer.set_tensor(peer.get_input_details()[0]["index"], x), peer.invoke()
    tensor = next(x for x in peer.get_tensor_details() if x["shape"].tolist() == [1, 16, 16, 32])
    model = ann.load(path, ["CpuRef"], outputs=[tensor["name"]])
    np.testing.assert_allclose(model(x), peer.get_tensor(tensor["index"]), atol=1e-4)
    assert len(model.placement) < len(ann.load(path, ["CpuRef"]).placement)


def test_a_network_is_cut_at_a_layer_and_keeps_its_state():
    network = counter()
    network.add_output("z", network.add(LayerType.Floor, network.add_input("other", ann.TensorInfo((1,)))))
    network.add(LayerType.Addition, [network.outputs["y"]] * 2, name="doubled")
    model = ann.load(network, ["CpuRef"], outputs=["doubled"])
    assert [model([2]).item(), model([3]).item()] == [4, 10] and list(network.outputs) == ["y", "z"]


@pytest.mark.parametrize("outputs", [["absent"], [""], [], "inner", ["inner", "inner"], [1]])
def test_wrong_names_are_refused(path, outputs):
    with pytest.raises(ann.InvalidArgumentError, match="outputs"):
        ann.load(path, outputs=outputs)
