"""Softmax and the normalizations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnx import TensorProto

from .... import layers
from ....core.errors import require
from ....core.sizes import dims
from ....layers import ArgMinMaxFunction, LayerType
from ....layers.shapes import checked_axis
from ...builder import GraphBuilder
from ...values import F16, F32, I32, Value
from ..table import choice, operator, operators
from .reducing import best_index

_LARGEST_HALF = 65504


def _over_rows(function: Callable[[GraphBuilder, Value, int], Value]) -> Callable[..., Value]:
    """Before opset 13 these operators take all axes from `axis` on as one."""

    def apply(g: GraphBuilder, x: Value, *, axis: int | None = None) -> Value:
        if g.node.opset >= 13:
            return function(g, x, checked_axis(-1 if axis is None else axis, x.rank))
        axis = checked_axis(1 if axis is None else axis, x.rank)
        return function(g, x.reshape((*x.shape[:axis], math.prod(x.shape[axis:]))), axis).reshape(x.shape)

    return apply


def _hardmax(g: GraphBuilder, x: Value, axis: int) -> Value:
    best = best_index(x, ArgMinMaxFunction.Max, axis).unsqueeze(axis)
    return best.eq(g.range(x.shape[axis]).along(axis, x.rank)).cast(x.dtype)


def _rounded(x: Value) -> Value:
    """In float32, with the digits of a float16 wherever that has the range."""
    x = x.cast(F32)
    return (abs(x) <= _LARGEST_HALF).where(x.cast(F16).cast(F32), x)


def _softmax(g: GraphBuilder, x: Value, axis: int) -> Value:
    if x.tensor in g.narrowed:  # this is how Attention's `softmax_precision` asks for float16 steps
        maker, terms = g.made_by.get(x.tensor, ("", ()))
        scores = _rounded(_rounded(terms[0]) + _rounded(terms[1]) if maker == "Add" else x)
        weights = _rounded(_rounded(scores - scores.reduce(layers.ReduceOperation.Max, [axis])).exp())
        return (weights / _rounded(weights.sum([axis]))).cast(F16)
    return x.then(LayerType.Softmax, layers.SoftmaxDescriptor(1.0, axis))


def _log_softmax(g: GraphBuilder, x: Value, axis: int) -> Value:
    return x.then(LayerType.LogSoftmax, layers.SoftmaxDescriptor(1.0, axis))


operators(
    {"Softmax": _over_rows(_softmax), "LogSoftmax": _over_rows(_log_softmax), "Hardmax": _over_rows(_hardmax)}
)


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    x = x.floating()
    mean = x.mean(axes)
    return mean, ((deviation := x - mean) * deviation).mean(axes)


@operator("BatchNormalization")
def _batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    parameters, running = [mean, variance, bias, scale], []
    if training_mode:
        parameters[:2] = [m.reshape(mean.shape) for m in _moments(x, (0, *range(2, x.rank)))]
        pairs = zip((mean, variance), parameters, strict=False)
        running = [old * momentum + new.cast(old.dtype) * (1 - momentum) for old, new in pairs]
    if not spatial or x.rank == 1:
        parameters = [parameter.reshape((parameter.size,)) for parameter in parameters]
    rows = x if spatial and x.rank != 1 else x.reshape((x.shape[0], math.prod(x.shape[1:])))
    y = rows.then(LayerType.BatchNormalization, layers.BatchNormalizationDescriptor(epsilon), *parameters)
    return [y.reshape(x.shape), *running]


@operator("InstanceNormalization", in_float32=True)
def _instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    y = x.then(LayerType.InstanceNormalization, layers.InstanceNormalizationDescriptor(eps=epsilon))
    return y * scale.along(1, x.rank) + bias.along(1, x.rank)


def _standardized(x: Value, axis: int, epsilon: float, *parameters: Value | None) -> Value:
    descriptor = layers.LayerNormalizationDescriptor(axis, epsilon)
    return x.then(LayerType.LayerNormalization, descriptor, *filter(None, parameters))


@operator("LayerNormalization")
def _layer_normalization(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    y = _standardized(x, axis, epsilon, scale, bias)
    if not any(g.node.wanted[1:]):
        return [y]
    choice("stash_type", stash_type, {TensorProto.FLOAT: F32})  # the type of the statistics
    mean, variance = _moments(x, range(checked_axis(axis, x.rank), x.rank))
    return [y, mean.cast(F32), (1 / (variance + epsilon).sqrt()).cast(F32)]


@operator("com.microsoft.SkipLayerNormalization")
def _skip_layer_normalization(
    g: GraphBuilder,
    x: Value,
    skip: Value,
    scale: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = (x + bias if bias else x) + skip
    mean, variance = _moments(total, [-1])
    return [_standardized(total, -1, epsilon, scale, beta), mean, 1 / (variance + epsilon).sqrt(), total]


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    wide = x.floating()
    root = ((wide * wide).mean(range(checked_axis(axis, x.rank), x.rank)) + epsilon).sqrt()
    return (wide / root * scale.cast(wide.dtype)).cast(scale.dtype)


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_normalization(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = (x + bias if bias else x) + skip
    squares = ((wide := total.floating()) * wide).mean([-1])
    statistics = squares.like(0).broadcast(squares.shape), 1 / (squares + epsilon).sqrt()
    return [rms_normalization(total, scale, epsilon=epsilon), *statistics, total]


@operator("com.microsoft.EmbedLayerNormalization")
def _embed_layer_normalization(
    g: GraphBuilder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    total = words.take(ids) + (
        positions.take(position_ids) if position_ids else positions.part(0, 0, ids.shape[1])
    )
    total = total + segments.take(segment_ids) if segments and segment_ids else total
    lengths = (
        mask.eq(1).cast(I32).sum([1], keep=False) if mask else g.constant(0, I32).broadcast(ids.shape[:1])
    )
    return [_standardized(total, -1, epsilon, gamma, beta), lengths, total]


@operator("GroupNormalization", in_float32=True)
def _group_normalization(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    divides = num_groups > 0 and dims.may_equal(x.shape[1] % num_groups, 0)
    require(divides, f"{x.shape} has no {num_groups} channel groups")
    each = x.shape[1] // num_groups * math.prod(x.shape[2:])
    y = _standardized(x.reshape((x.shape[0], num_groups, each)), 2, epsilon)
    y = y.reshape(x.shape) if g.node.opset >= 21 else y  # scale and bias were for each group until then
    return (y * scale.along(1, y.rank) + bias.along(1, y.rank)).reshape(x.shape)


@operator("LpNormalization", in_float32=True)
def _lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = (x * x).sum([axis]).sqrt() if choice("p", p, {1: False, 2: True}) else abs(x).sum([axis])
    return norm.eq(0).where(0, x / norm)


@operator("LRN")
def _local_response(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    require(size > 0 and x.rank >= 2, f"a size of {size} does not fit shape {x.shape}")
    if size % 2:
        image = x if x.rank == 4 else x.reshape((*x.shape[:2], 1, math.prod(x.shape[2:])))
        descriptor = layers.NormalizationDescriptor(norm_size=size, alpha=alpha / size, beta=beta, k=bias)
        return image.then(LayerType.Normalization, descriptor).reshape(x.shape)
    squares = (x * x).reshape((x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    window = layers.Pooling2dDescriptor(
        pool_type=layers.PoolingAlgorithm.Average, padding_method=layers.PaddingMethod.IgnoreValue,
        pool_height=size, pool_width=1, stride_x=1, stride_y=1, pad_top=size // 2 - 1, pad_bottom=size // 2,
    )  # fmt: skip
    return x / (bias + alpha * squares.then(LayerType.Pooling2d, window).reshape(x.shape)) ** beta
