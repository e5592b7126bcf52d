"""What ONNX Runtime's optimizers and quantizers write runs here, with its results."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_files import assert_like_peer, floats, integers, load, model_of, node, peer, relative_error
from onnxruntime import quantization

import armnn_py as ann

MS = "com.microsoft."
LEVELS = onnxruntime.GraphOptimizationLevel


def optimized(model, path, level=LEVELS.ORT_ENABLE_EXTENDED):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(path)
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # products in float32
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(path)


def operators_of(model):
    return {each.op_type for each in model.graph.node}


@pytest.mark.parametrize(
    ("activation", "attributes"),
    [
        ("Relu", {}), ("Sigmoid", {}), ("Softplus", {}), ("Softsign", {}), ("Tanh", {}),
        ("LeakyRelu", {}), ("ThresholdedRelu", {"alpha": 0.3}), ("HardSigmoid", {"alpha": 0.1, "beta": 0.3}),
        ("Selu", {"gamma": 2.0}), ("Elu", {"alpha": 0.5}),
    ],
)  # fmt: skip
def test_a_gemm_with_its_activation(activation, attributes, tmp_path):
    nodes = [node("Gemm", "x w b", "t", transB=1, alpha=0.5), node(activation, "t", **attributes)]
    feeds = {"x": floats(3, 8)}
    model = optimized(model_of(nodes, feeds, {"w": floats(5, 8), "b": floats(5)}), tmp_path / "m.onnx")
    assert operators_of(model) == {"FusedGemm"}
    assert_like_peer(model, "CpuRef", feeds)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("segments", [False, True])
def test_a_dynamically_quantized_bert(backend, per_channel, segments, tmp_path):
    tables = {"words": floats(20, 16), "places": floats(9, 16), "kinds": floats(2, 16), "gamma": floats(16)}
    constants = tables | {"beta": floats(16, low=-1), "w": floats(16, 48) / 4, "b": floats(48)}
    inputs = (
        "ids types words places kinds gamma beta mask" if segments else "ids - words places - gamma beta mask"
    )
    nodes = [
        node(MS + "EmbedLayerNormalization", inputs, "e lengths", epsilon=1e-5),
        node(MS + "Attention", "e w b lengths", num_heads=2),
    ]
    feeds = {"ids": integers(2, 5, high=20, dtype=np.int32), "types": integers(2, 5, high=2, dtype=np.int32)}
    feeds["mask"] = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    options = {"per_channel": per_channel, "extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
    model = model_of(nodes, feeds, constants, free=[0, 1])
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    # With all 8 bits, ONNX Runtime's QAttention saturates on a CPU without VNNI, whatever its settings.
    quantization.quantize_dynamic(model, tmp_path / "m.onnx", reduce_range=True, **options)
    model = onnx.load(tmp_path / "m.onnx")
    assert {"QAttention", "QEmbedLayerNormalization"} <= operators_of(model)
    assert relative_error(load(model, backend).run(feeds)["y"], peer(model)(feeds)[0]) < 1e-3


def test_quantized_attention_with_a_past():
    feeds = {"x": integers(2, 3, 8, high=256, dtype=np.uint8), "past": floats(2, 2, 2, 4, 4)}
    constants = {"w": integers(8, 24, low=-60, high=60, dtype=np.int8), "b": floats(24), "s": 0.01}
    nodes = [node(MS + "QAttention", "x w b s s - z - past", "y present", num_heads=2, unidirectional=1)]
    assert_like_peer(model_of(nodes, feeds, constants | {"z": np.uint8(128)}, "y present"), "CpuRef", feeds)


def test_a_quantized_network_with_its_channels_last(backend, tmp_path):
    nodes = [
        node("QLinearConv", "x s z w s wz t z b", "c", pads=[1, 0, 1, 0]),
        node("MaxPool", "c", "p", kernel_shape=[2, 3], strides=[2, 1]),
        node("QLinearConv", "p t z w s wz t z"),
    ]
    feeds = {"x": integers(1, 4, 8, 9, high=256, dtype=np.uint8)}
    constants = {"w": integers(4, 4, 3, 3, low=-60, high=60, dtype=np.int8), "b": np.int32([5, -900, 0, 70])}
    constants |= {"s": 0.01, "t": 0.05, "z": np.uint8(128), "wz": np.int8(0)}
    model = optimized(model_of(nodes, feeds, constants), tmp_path / "m.onnx", LEVELS.ORT_ENABLE_ALL)
    assert "NhwcMaxPool" in operators_of(model)
    assert_like_peer(model, backend, feeds, steps=1)


class OneFeed(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._unread = iter([feeds])

    def get_next(self):
        return next(self._unread, None)


@pytest.mark.parametrize("weights", ["QUInt8", "QInt4", "QUInt4"])
def test_16_bit_codes_are_moved_and_4_bit_weights_quantized_in_the_graph(backend, weights, tmp_path):
    nodes = [
        node("MatMul", "x w", "m"), node("Transpose", "m", "t", perm=[0, 2, 1]),
        node("Split", "t", "a b", axis=1, num_outputs=2), node("Mul", "a b", "p"), node("Flatten", "p", "f"),
        node("Sigmoid", "f"),
    ]  # fmt: skip
    feeds = {"x": floats(2, 3, 8)}
    model = model_of(nodes, feeds, {"w": floats(8, 4) / 4}, opset=21)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    quantization.quantize_static(
        model, tmp_path / "q.onnx", OneFeed(feeds), activation_type=quantization.QuantType.QUInt16,
        weight_type=quantization.QuantType[weights], extra_options={"AddQDQPairToWeight": True},
    )  # fmt: skip
    written = onnx.load(tmp_path / "q.onnx")
    for model in (written, optimized(written, tmp_path / "o.onnx")):
        assert relative_error(load(model, backend).run(feeds)["y"], peer(model)(feeds)[0]) < 1e-4


@pytest.mark.parametrize(("kind", "codes"), [("INT4", [-8, -2, 1, 7]), ("UINT4", [0, 0, 1, 15])])
def test_4_bit_codes_saturate(backend, kind, codes):
    nodes = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z")]
    model = model_of(nodes, feeds := {"x": np.float32([-99, -1.5, 0, 99])}, {"s": 0.5}, opset=21)
    model.graph.initializer.append(onnx.helper.make_tensor("z", getattr(onnx.TensorProto, kind), [], [1]))
    assert assert_like_peer(model, backend, feeds)(feeds["x"]).tolist() == [(code - 1) / 2 for code in codes]


def test_a_layout_for_one_cpu_is_refused_with_the_way_out():
    model = model_of([node(MS + "nchwc.ReorderInput", "x")], {"x": floats(1, 8, 2, 2)})
    with pytest.raises(ann.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        load(model)


def to_first(x, y):
    return node("Transpose", x, y, perm=[0, 3, 1, 2])


def to_last(x, y="y"):
    return node("Transpose", x, y, perm=[0, 2, 3, 1])


def group_norm(x):
    return [to_first(x, "f"), node("GroupNormalization", "f b c", "n", num_groups=2), to_last("n", "g")]


# ONNX Runtime runs most of these only on CUDA, so it judges the operators that each replaces.
FUSIONS = {
    "TransposeMatMul": (
        node(MS + "TransposeMatMul", "x x", transB=1),
        [node("Transpose", "x", "t", perm=[0, 1, 3, 2]), node("MatMul", "x t")],
    ),
    "GemmFastGelu": (
        node(MS + "GemmFastGelu", "x m b"),
        [node("MatMul", "x m", "t"), node(MS + "FastGelu", "t b")],
    ),
    "BiasAdd": (node(MS + "BiasAdd", "x b x"), [node("Sum", "x b x")]),
    "BiasSplitGelu": (
        node(MS + "BiasSplitGelu", "x b"),
        [node("Add", "x b", "t"), node("Split", "t", "l r", axis=3, num_outputs=2), node("Gelu", "r", "g"),
         node("Mul", "l g")],
    ),
    "BiasSoftmax, inner": (
        node(MS + "BiasSoftmax", "x each", axis=3, is_inner_broadcast=1),
        [node("Add", "x each", "t"), node("Softmax", "t")],
    ),
    "BiasSoftmax, outer": (
        node(MS + "BiasSoftmax", "x rows", axis=3, is_inner_broadcast=0),
        [node("Add", "x rows", "t"), node("Softmax", "t")],
    ),
    "GroupNorm": (
        node(MS + "GroupNorm", "x b c", groups=2, activation=1),
        [*group_norm("x"), node("Sigmoid", "g", "s"), node("Mul", "g s")],
    ),
    "SkipGroupNorm": (
        node(MS + "SkipGroupNorm", "x b c flat b", groups=2, activation=0),
        [node("Sum", "x each b", "t"), *group_norm("t"), node("Identity", "g")],
    ),
    "NhwcConv": (
        node(MS + "NhwcConv", "x w b", group=2, pads=[1, 0, 1, 0]),
        [to_first("x", "f"), to_first("w", "k"), node("Conv", "f k b", "t", group=2, pads=[1, 0, 1, 0]),
         to_last("t")],
    ),
    "Memcpy": (node("MemcpyToHost", "x"), [node("Identity", "x")]),
}  # fmt: skip


@pytest.mark.parametrize("name", FUSIONS)
def test_a_fused_operator_is_what_it_replaces(name, backend):
    feeds, each = {"x": floats(2, 3, 5, 8)}, floats(2, 1, 1, 8)
    constants = {"b": floats(8), "c": floats(8, low=0), "m": floats(8, 8), "w": floats(8, 3, 2, 4)}
    constants |= {"each": each, "flat": each.reshape(2, 8), "rows": floats(5, 8)}
    fused, spelt_out = FUSIONS[name]
    (expected,) = peer(model_of(spelt_out, feeds, constants, opset=21))(feeds)
    actual = load(model_of([fused], feeds, constants, free=[1], opset=21), backend).run(feeds)["y"]
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5)
