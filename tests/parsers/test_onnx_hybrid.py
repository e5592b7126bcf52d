"""The operators of hybrid decoders and of mixtures of experts, against ONNX Runtime."""

import numpy as np
import pytest
from conftest import require_backend
from onnx_files import assert_like_peer, floats, integers, load, model_of, node

import armnn_py as ann

CASES = {}


def case(label, op, operands, outputs="y", constant="", **attributes):
    """`operands` are in order, None if absent. Those named in `constant` are initializers."""
    names = " ".join("-" if x is None else name for name, x in operands.items())
    given = {name: x for name, x in operands.items() if x is not None}
    feeds = {name: x for name, x in given.items() if name not in constant.split()}
    constants = {name: x for name, x in given.items() if name not in feeds}
    nodes = [node(f"com.microsoft.{op}", names, outputs, **attributes)]
    CASES[f"{op} {label}"] = model_of(nodes, feeds, constants, outputs, opset=21), feeds


def convolution(label, x, past, **attributes):
    operands = {"x": floats(*x), "w": floats(6, 1, 3), "b": past and floats(6), "p": past and floats(*past)}
    case(label, "CausalConvWithState", operands, "y s", "w b", **attributes)


convolution("with a past", (2, 6, 5), (2, 6, 2), activation="silu")
convolution("shorter than its state", (1, 6, 1), (1, 6, 4), dilation=2)
convolution("without a past", (2, 6, 4), None)
convolution("with the channels last", (2, 5, 2, 3), (2, 2, 2, 3), channels_last=1)


def linear(label, rule="gated_delta", length=5, heads=(2, 2, 2), decay=1, beta=None, past=True, **attributes):
    queries, keys, states = heads
    operands = {
        "q": floats(2, length, queries * 8), "k": floats(2, length, keys * 8) / 4,
        "v": floats(2, length, states * 6), "p": floats(2, states, 8, 6) if past else None,
        "g": floats(2, length, states * decay, high=0) if "gated" in rule else None,
        "b": floats(2, length, beta or states, low=0, high=1) if "delta" in rule else None,
    }  # fmt: skip
    attributes |= {"q_num_heads": queries, "kv_num_heads": states, "update_rule": rule}
    case(label, "LinearAttention", operands, "y s", **attributes)


linear("with shared keys", heads=(2, 2, 4))
linear("of one token", length=1, heads=(4, 2, 2), scale=0.5)
linear("plain", "linear", past=False)
linear("with a gate for each row", "gated", decay=8)
linear("with one rate", "delta", beta=1)
case("plain", "LinearAttentionGate", {x: floats(*[2, 3][: 2 * (x in "ab")], 4) for x in "atsb"}, "y z")
for gate in ("silu", "sigmoid"):
    case(
        gate, "GatedRMSNorm", {"x": floats(2, 3, 12), "s": floats(4), "g": floats(2, 3, 12)}, activation=gate
    )
case("plain", "GatedAdd", {"x": floats(2, 3, 4), "z": floats(2, 3, 4), "g": floats(2, 3, 1)})


def rotary(label, shape, **attributes):
    operands = {
        "x": floats(*shape),
        "p": integers(3, 2, 5, high=9),
        "c": floats(9, 8),
        "s": floats(9, 8)[::-1],
    }
    case(label, "MRotaryEmbedding", operands, constant="c s", mrope_section=[4, 3, 1], **attributes)


rotary("in sections", (2, 5, 32), num_heads=2)
rotary("alternating", (2, 5, 40), mrope_layout=1, num_heads=2, rotary_embedding_dim=16)
rotary("of neighbours, scaled", (2, 3, 5, 16), interleaved=1, scale=0.5)

SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def experts(label, tokens=(2, 3), **attributes):
    inner = 24 * (2 if "swiglu_fusion" in attributes else 1)
    operands = {
        "x": floats(*tokens, 16), "r": floats(np.prod(tokens), 5), "u": floats(5, inner, 16) / 4,
        "a": floats(5, inner), "d": floats(5, 16, 24) / 8, "b": floats(5, 16),
    }  # fmt: skip
    case(label, "MoE", operands, constant="u a d b", k=2, **attributes)


experts("clamped", **SWIGLU, swiglu_limit=1.5, activation_alpha=1.7, activation_beta=1.0)
experts("of one token", (1,), **SWIGLU, normalize_routing_weights=1)
experts("with a sparse mixer", **SWIGLU, use_sparse_mixer=1)
for activation in ("relu", "gelu", "silu", "identity"):
    experts(activation, activation_type=activation)


def quantized_experts(label, bits=4, block=32, zeros=False, shares=False, **attributes):
    def codes(*shape):
        return integers(*shape, high=256, dtype=np.uint8)

    def scales(columns):
        return floats(5, columns, *([64 // block] if block else []), low=0.1, high=0.3) / 2**bits

    def zero_points(columns):
        return (
            (codes(5, columns, 8 * bits // block) if block else codes(5, columns * bits // 8))
            if zeros
            else None
        )

    operands = {
        "x": floats(7, 64), "r": floats(7, 5), "u": codes(5, 128, 8 * bits), "s": scales(128),
        "a": floats(5, 128), "d": codes(5, 64, 8 * bits), "t": scales(64), **dict.fromkeys("b345"),
        "z": zero_points(128), "w": zero_points(64), "6": None,
        "g": floats(7, 5, low=0.1) if shares else None,
    }  # fmt: skip
    attributes |= SWIGLU | ({"block_size": block} if block else {})
    case(label, "QMoE", operands, constant="u s a d t z w", k=3, expert_weight_bits=bits, **attributes)


quantized_experts("in blocks", normalize_routing_weights=1)
quantized_experts("not normalized")
quantized_experts("with zero points", zeros=True, block=16, normalize_routing_weights=1)
quantized_experts("by columns", bits=8, block=0, zeros=True, normalize_routing_weights=1)
quantized_experts("of 2 bits", bits=2, block=0, normalize_routing_weights=1)
quantized_experts("with given shares", shares=True)
quantized_experts("with given shares, normalized", shares=True, normalize_routing_weights=1)


def quantized_cache(bits, kind, held, count):
    def past():
        codes = integers(1, 2, held, 2 * bits, high=256, dtype=np.uint8)
        return codes.view(np.int8) if bits == 8 else codes

    scale = floats(1 if kind == "PER_TENSOR" else 32, low=2, high=4) / 2**bits
    operands = {
        "x": floats(1, count, 128), "1": None, "2": None, "k": past(), "v": past()[..., ::-1],
        "l": np.int32([held + count - 1]), "t": np.array(held + count, np.int32), **dict.fromkeys("34567"),
        "a": scale, "b": scale[::-1] * np.float32(1.25),
    }  # fmt: skip
    case(
        f"with {bits} bits {kind} after {held}", "GroupQueryAttention", operands, "y p q", "a b", num_heads=4,
        kv_num_heads=2, k_quant_type=kind, v_quant_type=kind, kv_cache_bit_width=bits,
    )  # fmt: skip


quantized_cache(8, "PER_TENSOR", 0, 5)
quantized_cache(8, "PER_CHANNEL", 6, 1)
quantized_cache(4, "PER_CHANNEL", 6, 3)
quantized_cache(4, "PER_TENSOR", 0, 4)

SAMPLE = [
    "CausalConvWithState with a past", "LinearAttention with shared keys", "LinearAttention of one token",
    "MRotaryEmbedding alternating", "MoE clamped", "QMoE with zero points",
    "GroupQueryAttention with 4 bits PER_CHANNEL after 6",
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "CpuRef") for name in CASES] + [(name, x) for name in SAMPLE for x in ("CpuAcc", "GpuAcc")],
)
def test_operator(name, backend):
    model, feeds = CASES[name]
    assert_like_peer(model, require_backend(backend), feeds)


def test_an_attribute_of_another_provider_is_refused():
    model = type(source := CASES["MoE relu"][0]).FromString(source.SerializeToString())
    model.graph.node[0].attribute.extend(node("MoE", "x", swiglu_limit_after_activation=1).attribute)
    with pytest.raises(ann.UnsupportedError, match="swiglu_limit_after_activation"):
        load(model)


@pytest.mark.parametrize(
    ("activation", "fusion"), [("geglu", 1), ("geglu", 2), ("swiglu", 2), ("swiglu", 0), ("silu", 0)]
)
def test_gated_experts_that_the_peer_lacks_follow_their_definition(activation, fusion):
    x, logits, down = floats(3, 8), floats(3, 4), floats(4, 8, 6)
    gates, linears = np.split(floats(4, 12, 8) / 4, 2, 1)
    up = {0: gates, 1: np.stack([gates, linears], 2), 2: np.stack([gates, linears], 1)}[fusion]
    constants = {"u": up.reshape(4, -1, 8), "d": down} | ({} if fusion else {"t": linears})
    operands, feeds = "x r u - d" + " - t" * (not fusion), {"x": x, "r": logits}
    mixture = node("com.microsoft.MoE", operands, activation_type=activation, swiglu_fusion=fusion)
    best, shares = logits.argmax(1), np.exp(logits.max(1)) / np.exp(logits).sum(1)
    gate, linear = (np.einsum("tk,tnk->tn", x, w[best]) for w in (gates, linears))
    slope = (8 / np.pi) ** 0.5 * (1 + 0.044715 * gate**2) if activation == "geglu" else 1
    expected = np.einsum("t,tn,tkn->tk", shares, gate / (1 + np.exp(-slope * gate)) * linear, down[best])
    np.testing.assert_allclose(load(model_of([mixture], feeds, constants))(x, logits), expected, atol=1e-5)
