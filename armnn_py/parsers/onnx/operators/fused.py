"""What ONNX Runtime's optimizers and quantizers write in place of several operators, as those operators."""

from __future__ import annotations

import math
from typing import Any

from ....core.errors import UnsupportedError, require
from ....layers import ActivationFunction
from ....layers.shapes import checked_axis
from ...builder import GraphBuilder
from ...values import F32, I32, Value, stack
from ..table import OPERATORS, choice, operator
from .products import gemm
from .windows import conv

# The activations that follow a Gemm, with the attributes that each takes.
_GEMM_ACTIVATIONS = {
    "Relu": (), "Sigmoid": (), "Softplus": (), "Softsign": (), "Tanh": (), "Elu": ("alpha",),
    "LeakyRelu": ("alpha",), "ThresholdedRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}  # fmt: skip


def _apply(g: GraphBuilder, name: str, *inputs: Any, **attributes: Any) -> Value:
    """Gives the first output of another operator, as the newest opset defines it."""
    node = g.node
    g.node = node._replace(opset=21)
    try:
        return OPERATORS[name](g, list(inputs), attributes)[0]
    finally:
        g.node = node


@operator("com.microsoft.FusedGemm")
def _fused_gemm(
    g: GraphBuilder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    names = choice("activation", activation, _GEMM_ACTIVATIONS)
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _apply(g, activation, y, **{name: given[name] for name in names if given[name] is not None})


@operator("com.microsoft.TransposeMatMul")
def _transpose_matmul(
    g: GraphBuilder, a: Value, b: Value, *, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    return _apply(g, "com.microsoft.FusedMatMul", a, b, alpha=alpha, transA=transA, transB=transB)


@operator("com.microsoft.GemmFastGelu")
def _gemm_fast_gelu(g: GraphBuilder, x: Value, w: Value, bias: Value | None = None) -> Value:
    return _apply(g, "com.microsoft.FastGelu", _apply(g, "MatMul", x, w), bias)


@operator("com.microsoft.BiasAdd", in_float32=True)
def _bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@operator("com.microsoft.BiasSplitGelu", in_float32=True)
def _bias_split_gelu(x: Value, bias: Value) -> Value:
    values, gates = (x + bias).split(x.rank - 1, [x.shape[-1] // 2] * 2)
    return values * gates.activation(ActivationFunction.Gelu)


@operator("com.microsoft.BiasSoftmax", in_float32=True)
def _bias_softmax(g: GraphBuilder, x: Value, bias: Value, *, is_inner_broadcast: int, axis: int = 1) -> Value:
    """The axes from `axis` on are one row. Each row of the bias serves a run of rows, or every nth one."""
    axis = checked_axis(axis, x.rank)
    rows, width = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    kinds = math.prod(bias.shape[: max(bias.rank - (x.rank - axis), 0)])
    if is_inner_broadcast:
        total = x.reshape((kinds, rows // kinds, width)) + bias.reshape((kinds, 1, width))
    else:
        total = x.reshape((rows // kinds, kinds, width)) + bias.reshape((kinds, width))
    return _apply(g, "Softmax", total).reshape(x.shape)


@operator("com.microsoft.GroupNorm", in_float32=True)
def _group_norm(
    g: GraphBuilder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> Value:
    planes = x.move_axis(-1, 1) if channels_last else x
    y = _apply(
        g, "GroupNormalization", planes, gamma.cast(F32), beta.cast(F32), num_groups=groups, epsilon=epsilon
    )
    if choice("activation", activation, {0: False, 1: True}):
        y = y * y.activation(ActivationFunction.Sigmoid)
    return y.move_axis(1, -1) if channels_last else y


@operator("com.microsoft.SkipGroupNorm", in_float32=True)
def _skip_group_norm(
    g: GraphBuilder,
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> list[Value]:
    """`skip` has the input's shape, or one value for each image and channel."""
    choice("channels_last", channels_last, {1: True})
    total = x + (skip.unsqueeze(1).unsqueeze(1) if skip.rank == 2 else skip)
    total = total + bias if bias else total
    return [_group_norm(g, total, gamma, beta, groups=groups, activation=activation, epsilon=epsilon), total]


@operator("com.microsoft.NhwcConv")
def _nhwc_conv(x: Value, w: Value, bias: Value | None = None, **geometry: Any) -> Value:
    """The weights have their channels last too."""
    return conv(x.move_axis(-1, 1), w.move_axis(-1, 1), bias, **geometry).move_axis(1, -1)


@operator("com.microsoft.NhwcMaxPool")
def _nhwc_max_pool(g: GraphBuilder, x: Value, **geometry: Any) -> Value:
    return _apply(g, "MaxPool", x.move_axis(-1, 1), **geometry).move_axis(1, -1)


@operator("com.microsoft.QLinearConv")
def _qlinear_conv(g: GraphBuilder, x: Value, *others: Any, channels_last: int = 0, **geometry: Any) -> Value:
    """The weights have their channels first in either case."""
    y = _apply(g, "QLinearConv", x.move_axis(-1, 1) if channels_last else x, *others, **geometry)
    return y.move_axis(1, -1) if channels_last else y


@operator("com.microsoft.QAttention")
def _quantized_attention(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value]:
    """Only the projection is in integers."""
    if do_rotary == 1 or past_present_share_buffer:
        raise UnsupportedError("do_rotary and past_present_share_buffer are not supported")
    require(x.rank == 3, f"the input must have three axes, not shape {x.shape}")
    operands = x, weights, x_scale, w_scale, x_zero, w_zero, bias
    projected = _apply(g, "com.microsoft.MatMulIntegerToFloat", *operands)
    inputs = [*projected.split(2, [projected.shape[2] // 3] * 3), None, mask, None]
    attributes = {"num_heads": num_heads, "scale": scale, "unidirectional": unidirectional}
    y, *present = OPERATORS["com.microsoft.MultiHeadAttention"](
        g,
        inputs + ([past.at(0), past.at(1)] if past else []),
        attributes | {"mask_filter_value": mask_filter_value},
    )
    return [y, stack(present[:2], 0)] if any(g.node.wanted[1:]) else [y]


@operator("com.microsoft.QEmbedLayerNormalization")
def _quantized_embedding(
    g: GraphBuilder, ids: Value, segment_ids: Value | None, *others: Any, epsilon: float = 1e-12
) -> list[Value]:
    """Three tables, gamma and beta are followed by the mask, then their scales, then their zero points."""
    require(len(others) == 16, f"it takes 18 inputs, not {len(others) + 2}")
    codes, mask, scales, zeros = others[:5], others[5], others[6:11], others[11:]

    def real(index: int, rows: Value) -> Value:
        return _apply(g, "DequantizeLinear", rows, scales[index], zeros[index])

    # Only the rows that are looked up are dequantized.
    total = real(0, codes[0].take(ids)) + real(1, codes[1].part(0, 0, ids.shape[1]))
    total = total + real(2, codes[2].take(segment_ids)) if segment_ids and codes[2] else total
    y = _apply(g, "LayerNormalization", total, real(3, codes[3]), real(4, codes[4]), epsilon=epsilon)
    flags = mask.eq(1).cast(I32) if mask else g.constant(0, I32).broadcast(ids.shape)
    return [y, flags.sum([1], keep=False)]


@operator("MemcpyFromHost", "MemcpyToHost")
def _copy_between_devices(x: Value) -> Value:
    return x
