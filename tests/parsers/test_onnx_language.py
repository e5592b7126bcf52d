"""The operators of language models, with their options, against ONNX Runtime."""

import numpy as np
import pytest
from conftest import require_backend
from onnx import TensorProto, helper
from onnx_files import assert_like_peer, floats, integers, load, model_of, node

import armnn_py as ann
from armnn_py import LayerType

CASES = {}


def case(label, op, operands, outputs="y", constant="", opset=21, **attributes):
    """`operands` are in order, None if absent. Those named in `constant` are initializers."""
    names = " ".join("-" if x is None else name for name, x in operands.items())
    feeds = {name: x for name, x in operands.items() if x is not None and name not in constant.split()}
    constants = {name: operands[name] for name in constant.split() if operands.get(name) is not None}
    model = model_of(
        [node(op, names, outputs, **attributes)], feeds, constants, outputs.replace("-", ""), opset=opset
    )
    CASES[f"{op.rpartition('.')[2]} {label}"] = model, feeds
    return model


def codes(*shape):
    return integers(*shape, high=256, dtype=np.uint8)


def int32(*values):
    return np.array(values, np.int32)


def nibbles(name, values, signed):
    return helper.make_tensor(
        name, TensorProto.INT4 if signed else TensorProto.UINT4, values.shape, values.ravel()
    )


def matmul_nbits(label, bits=4, size=32, k=64, zeros=None, groups=None, bias=None, dtype=np.float32):
    blocks = -(-k // size)
    operands = {
        "x": floats(2, 3, k, dtype=dtype), "w": codes(10, blocks, size * bits // 8),
        "s": floats(10, blocks, dtype=dtype) / 2**bits / 4, "z": zeros, "g": groups, "b": bias,
    }  # fmt: skip
    case(
        label,
        "com.microsoft.MatMulNBits",
        operands,
        constant="w s z g b",
        K=k,
        N=10,
        bits=bits,
        block_size=size,
    )


matmul_nbits("plain")
matmul_nbits("of 2 bits", 2, 16, 80, zeros=codes(10, 2))
matmul_nbits("of 8 bits", 8, 64, 128, zeros=codes(10, 2), bias=floats(10))
matmul_nbits("with a short last block", 4, 16, 40, zeros=codes(10, 2))
matmul_nbits("with float zero points", zeros=floats(10, 2) + 8)
matmul_nbits("of halves", size=128, k=128, dtype=np.float16)
matmul_nbits("with g_idx", groups=np.random.default_rng(0).permutation(64).astype(np.int32) // 32)

for kind, k in ((0, 64), (1, 64), (1, 24), (1, 9)):
    operands = {"x": floats(3, k), "w": codes(4 * k), "s": floats(k // 2 + k % 2)}
    case(
        f"{kind} {k}",
        "com.microsoft.MatMulBnb4",
        operands,
        constant="w s",
        K=k,
        N=8,
        block_size=16,
        quant_type=kind,
    )

for bits, zeros in ((4, None), (4, codes(9, 2)), (8, codes(9, 3))):
    operands = {"w": codes(9, 6 * bits), "i": np.array([[0, 8], [-2, 3]]), "s": floats(9, 3) / 64, "z": zeros}
    label = f"{bits} {zeros is None}"
    case(label, "com.microsoft.GatherBlockQuantized", operands, constant="w s z", bits=bits, block_size=16)

for signed, gather_axis, axis, shape in (
    (1, 0, 1, (5, 32)),
    (0, 0, 0, (20, 6)),
    (1, 1, 1, (3, 19)),
    (0, 1, 0, (32, 7)),
):
    blocks = tuple(-(-n // 16) if i == axis else n for i, n in enumerate(shape))
    feeds = {"i": np.array([1, -1, 2])}
    fields = {"block_size": 16, "gather_axis": gather_axis, "quantize_axis": axis}
    model = model_of(
        [node("com.microsoft.GatherBlockQuantized", "w i s z", **fields)], feeds, {"s": floats(*blocks)}
    )
    for name, size in (("w", shape), ("z", blocks)):
        model.graph.initializer.append(nibbles(name, integers(*size, high=16) - 8 * signed, signed))
    CASES[f"GatherBlockQuantized of nibbles {signed} {gather_axis} {axis}"] = model, feeds


def dequantized(bits, signed, zeros, axis, transposed=False):
    shape = (6, 40) if transposed else (40, 6)
    blocks = tuple(-(-n // 16) if i == axis else n for i, n in enumerate(shape))
    nodes = [
        node("DequantizeLinear", "w s z" if zeros else "w s", "real", axis=axis, block_size=16),
        node("Gemm", "x real b", transB=1) if transposed else node("MatMul", "x real"),
    ]
    feeds = {"x": floats(3, 40)}
    model = model_of(nodes, feeds, {"s": floats(*blocks) / 2**bits, "b": floats(6)}, opset=21)
    for name, size in (("w", shape), ("z", blocks)):
        values = integers(*size, high=2**bits) - 2 ** (bits - 1) * signed
        kind = TensorProto.INT8 if signed else TensorProto.UINT8
        stored = (
            nibbles(name, values, signed)
            if bits == 4
            else helper.make_tensor(name, kind, size, values.ravel())
        )
        model.graph.initializer.append(stored)
    return model, feeds


PACKED = [(4, 1, False, 0), (4, 0, True, 0), (4, 0, False, 1, True), (8, 1, True, 0), (8, 0, True, 1, True)]
for options in [*PACKED, (4, 1, True, 1)]:
    CASES[f"DequantizeLinear {options}"] = dequantized(*options)


def grouped(label, length=3, past=4, lengths=(7,), packed=False, more=(), **attributes):
    batch, rotary = len(lengths), attributes.get("do_rotary")
    pairs = attributes.pop("pairs", 16)
    operands = {
        "q": floats(batch, length, 256 if packed else 128),
        "k": None if packed else floats(batch, length, 64),
        "v": None if packed else floats(batch, length, 64, low=-1),
        "pk": None if past is None else floats(batch, 2, past, 32),
        "pv": None if past is None else floats(batch, 2, past, 32, low=-1),
        "last": int32(*lengths) - 1,
        "total": np.array(max(lengths), np.int32),
        "cos": floats(12, pairs, low=-1, high=1) if rotary else None,
        "sin": floats(12, pairs, low=-0.9, high=1) if rotary else None,
        **dict(more),
    }
    case(
        label,
        "com.microsoft.GroupQueryAttention",
        operands,
        "y key value",
        "cos sin",
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


grouped("plain")
grouped("without a past", past=None, lengths=(3, 3), local_window_size=2)
grouped("with an empty past", past=0, lengths=(3,), do_rotary=1)
grouped("packed", packed=True, do_rotary=1, scale=0.3, softcap=1.5)
grouped("interleaved", do_rotary=1, rotary_interleaved=1)
grouped("turning half", do_rotary=1, pairs=8)
grouped("with a window", local_window_size=2)
grouped("of unequal lengths", length=1, lengths=(5, 3), do_rotary=1, local_window_size=3)
grouped("in a buffer", past=10, do_rotary=1)
grouped("with positions", do_rotary=1, more={"positions": np.array([[9, 2, 5]])})
grouped("with a bias", length=1, lengths=(5, 3), more={"positions": None, "bias": floats(2, 1, 1, 5)})

for label, x, positions, fields in (
    ("plain", floats(2, 3, 32), integers(2, 3, high=9), {}),
    ("by heads", floats(2, 4, 3, 8), integers(2, 3, high=9), {"interleaved": 1}),
    ("from an offset", floats(2, 3, 32), np.array([5]), {}),
    ("in part", floats(1, 3, 32), integers(1, 3, high=9), {"num_heads": 2, "rotary_embedding_dim": 8}),
):
    operands = {"x": x, "p": positions, "cos": floats(9, 4), "sin": floats(9, 4, low=-1)}
    case(label, "com.microsoft.RotaryEmbedding", operands, constant="cos sin", **fields)

for label, bias in (("plain", None), ("with a bias", floats(8, low=0))):
    operands = {"x": floats(2, 3, 8), "skip": floats(2, 3, 8, low=-1), "g": floats(8), "b": bias}
    case(label, "com.microsoft.SkipSimplifiedLayerNormalization", operands, "y - - sum", "g b", epsilon=0.1)

FLAGS = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
for label, segments, mask, positions in (
    ("plain", 1, FLAGS, None),
    ("bare", 0, None, FLAGS[:1].cumsum(1, np.int32)),
):
    operands = {
        "ids": integers(2, 5, high=7, dtype=np.int32), "kinds": 1 - FLAGS if segments else None,
        "words": floats(7, 8), "places": floats(6, 8), "segments": floats(2, 8) if segments else None,
        "g": floats(8), "b": floats(8, low=0), "mask": mask, "positions": positions,
    }  # fmt: skip
    case(
        label, "com.microsoft.EmbedLayerNormalization", operands, "y lengths sum", "words places segments g b"
    )

MASKS = {
    "no mask": None, "flags": FLAGS, "lengths": int32(5, 2), "ends and starts": int32(5, 4, 1, 2),
    "a table": (integers(2, 5, 5, high=2) | np.eye(5, dtype=int)).astype(np.int32),
}  # fmt: skip
for label, mask in MASKS.items():
    operands = {"x": floats(2, 5, 8), "w": floats(8, 48) / 3, "b": floats(48), "mask": mask}
    case(label, "com.microsoft.Attention", operands, constant="w b", num_heads=2)
operands = {
    "x": floats(2, 3, 8),
    "w": floats(8, 48) / 3,
    "b": floats(48),
    "mask": FLAGS,
    "past": floats(2, 2, 2, 2, 8),
}
case("with a past", "com.microsoft.Attention", operands, "y present", "w b", num_heads=2, unidirectional=1)
operands |= {"mask": None, "past": None, "bias": floats(1, 2, 3, 3)}
case(
    "of unequal sizes",
    "com.microsoft.Attention",
    operands,
    "y",
    "w b",
    num_heads=2,
    qkv_hidden_sizes=[12, 12, 24],
    scale=0.2,
)

for label, changes, fields in (
    ("plain", {}, {}),
    ("with biases", {"b": floats(56), "bias": floats(2, 1, 3, 5)}, {"scale": 0.5}),
    ("with flags", {"mask": FLAGS}, {"mask_filter_value": -2.0}),
    ("with lengths", {"mask": int32(5, 2)}, {}),
    ("projected", {"k": floats(2, 2, 5, 8), "v": floats(2, 2, 5, 8, low=0)}, {}),
    ("causal", {"q": floats(2, 5, 16, low=0)}, {"unidirectional": 1}),
    (
        "with a past",
        {"k": floats(2, 3, 16, low=0), "v": floats(2, 3, 16, low=-1),
         "pk": floats(2, 2, 4, 8), "pv": floats(2, 2, 4, 8, low=0)},
        {"unidirectional": 1},
    ),
):  # fmt: skip
    operands = {"q": floats(2, 3, 16), "k": floats(2, 5, 16), "v": floats(2, 5, 24)}
    operands |= dict.fromkeys(["b", "mask", "bias", "pk", "pv"]) | changes
    outputs = "y key value" if "pk" in changes else "y"
    case(label, "com.microsoft.MultiHeadAttention", operands, outputs, "b", num_heads=2, **fields)

SAMPLE = [
    "MatMulNBits with a short last block", "MatMulBnb4 1 64", "GatherBlockQuantized 4 False",
    "GroupQueryAttention of unequal lengths", "Attention flags",
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "CpuRef") for name in CASES] + [(name, x) for name in SAMPLE for x in ("CpuAcc", "GpuAcc")],
)
def test_operator(name, backend):
    model, feeds = CASES[name]
    assert_like_peer(model, require_backend(backend), feeds)


@pytest.mark.parametrize("options", PACKED, ids=str)
def test_dequantized_weights_stay_packed(options):
    layers = ann.parse(dequantized(*options)[0].SerializeToString()).layers
    (product,) = (layer for layer in layers if layer.layer_type is LayerType.BlockFullyConnected)
    assert product.inputs[1].shape == (6, 3, 2 * options[0])
    assert all(layer.outputs[0].info.num_bytes < 4 * 40 * 6 for layer in layers if layer.outputs)


def test_four_bit_tensors_are_only_dequantized():
    model = model_of([node("QuantizeLinear", "x s z")], {"x": floats(3)}, {"s": 0.1}, opset=21)
    model.graph.initializer.append(nibbles("z", np.array(0), True))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT4
    with pytest.raises(ann.UnsupportedError, match="INT4"):
        load(model)
    model.graph.node[0].CopyFrom(node("Transpose", "z"))
    with pytest.raises(ann.UnsupportedError, match="INT4 and UINT4 may only be dequantized"):
        load(model)
