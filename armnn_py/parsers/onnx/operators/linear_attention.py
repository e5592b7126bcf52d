"""The operators of decoders that carry a state of fixed size, as Qwen3.5 and LFM2 do."""

from __future__ import annotations

import functools
import math

from ....core.errors import require
from ....core.sizes import dims
from ....layers import ActivationFunction, LayerType
from ...builder import GraphBuilder
from ...values import F32, Value, concat
from ..table import UseBody, choice, operator
from .attention import split_heads
from .normalizing import rms_normalization

_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}
# Only ONNX Runtime's CUDA kernel takes other values of these.
_CUDA_ONLY = {
    "state_update_capacity": 0, "state_channels_last": -1, "state_length": 0, "input_channel_offset": 0,
    "input_channels": 0,
}  # fmt: skip


def sigmoid(x: Value) -> Value:
    return x.activation(ActivationFunction.Sigmoid)


def silu(x: Value) -> Value:
    return x * sigmoid(x)


@operator("CausalConvWithState", in_float32=True)
@operator(
    "com.microsoft.CausalConvWithState", in_float32=True, unused={"ndim": 1, "state_window": 0, **_CUDA_ONLY}
)
def _causal_convolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
) -> list[Value]:
    """It works with the channels last, as the projections on either side have them."""
    activate = choice("activation", activation, {"none": None, "silu": silu, "swish": silu})
    fits = (x.rank == 3 or (x.rank > 3 and channels_last)) and weights.rank == 3 and dilation > 0
    require(fits, f"shapes {x.shape} and {weights.shape} do not fit, with a dilation of {dilation}")
    batch, (channels, _, taps) = x.shape[0], weights.shape
    length, kept = x.shape[1 if channels_last else 2], (taps - 1) * dilation

    def inward(part: Value) -> Value:
        return part.reshape((*part.shape[:2], channels)) if channels_last else part.move_axis(1, 2)

    def outward(part: Value) -> Value:
        return part.reshape((*part.shape[:2], *x.shape[2:])) if channels_last else part.move_axis(2, 1)

    before = inward(past) if past else x.like(0).broadcast((batch, kept, channels))
    require(dims.may_equal(before.shape[1], kept), f"the state must have {kept} positions")
    joined, by_tap = concat([before, inward(x)], 1), weights.reshape((channels, taps)).move_axis(0, 1)
    terms = [joined.part(1, tap * dilation, length) * by_tap.at(tap) for tap in range(taps)]
    y = functools.reduce(Value.__add__, [*terms, bias] if bias else terms)
    return [outward(activate(y) if activate else y), outward(joined.part(1, length, kept))]


@operator("LinearAttention", "com.microsoft.LinearAttention", unused={"state_window": 0})
def _linear_attention(
    g: GraphBuilder,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,  # a hint
) -> list[Value]:
    if any(g.node.wanted[2:]):  # the state after each position
        raise UseBody
    gated, delta = choice("update_rule", update_rule, _RULES)
    require((decay or not gated) and (beta or not delta), f"the rule {update_rule!r} lacks its decay or beta")
    heads, q = v_num_heads or kv_num_heads, split_heads(query.cast(F32), q_num_heads)
    batch, length, _, depth = q.shape
    require(dims.may_reach(depth, 1), "the heads of the query are empty")
    k, v = split_heads(key.cast(F32), key.shape[-1] // depth), split_heads(value.cast(F32), heads)
    q, k = _repeated(q, max(heads, q_num_heads)), _repeated(k, heads)
    gate = split_heads(decay.cast(F32), heads).exp() if decay and gated else g.constant(1)
    rate = beta.cast(F32).unsqueeze(-1) if beta and delta else g.constant(0)
    state = past.cast(F32) if past else g.constant(0).broadcast((batch, heads, depth, v.shape[3]))
    operands = (
        q,
        k,
        v * rate if delta else v,
        gate.broadcast(k.shape),
        rate.broadcast((*k.shape[:3], 1)),
        state,
    )
    y, state = g.add_layer(LayerType.LinearAttention, operands)
    y = y.reshape((batch, length, y.shape[2] * y.shape[3])) * (scale or 1 / math.sqrt(int(depth)))
    return [y.cast(query.dtype), state.cast((past or query).dtype)]


def _repeated(x: Value, heads: int) -> Value:
    """Each head serves several neighbours."""
    batch, length, count, size = x.shape
    require(dims.may_equal(heads % count, 0), f"{heads} heads cannot share {count}")
    if count == heads:
        return x
    spread = x.unsqueeze(3).broadcast((batch, length, count, heads // count, size))
    return spread.reshape((batch, length, heads, size))


@operator("com.microsoft.LinearAttentionGate", in_float32=True)
def _linear_attention_gate(a: Value, bias: Value, scale: Value, b: Value | None = None) -> list[Value]:
    return [scale * (a + bias).activation(ActivationFunction.SoftReLu), *([sigmoid(b)] if b else [])]


@operator("com.microsoft.GatedRMSNorm", in_float32=True)
def _gated_rms_normalization(
    x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5
) -> Value:
    activate = choice("activation", activation, {"silu": silu, "swish": silu, "sigmoid": sigmoid})
    require(x.rank and dims.may_reach(scale.size, 1), f"shapes {x.shape} and {scale.shape} do not fit")
    groups = x.reshape((*x.shape[:-1], x.shape[-1] // scale.size, scale.size))
    return rms_normalization(groups, scale, epsilon=epsilon).reshape(x.shape) * activate(gate)
