"""Softmax and the normalizations. Quantized inputs are summed as integers, and so in any order alike."""

import math

import numpy as np

from armnn_py import (
    BatchNormalizationDescriptor,
    InstanceNormalizationDescriptor,
    L2NormalizationDescriptor,
    LayerNormalizationDescriptor,
    LayerType,
    NormalizationAlgorithmChannel,
    NormalizationAlgorithmMethod,
    NormalizationDescriptor,
    SoftmaxDescriptor,
    TensorInfo,
)
from armnn_py.layers.normalizing import channel_axis
from armnn_py.layers.quantized import (
    MANTISSA_BITS,
    SOFTMAX_ONE,
    log_tables,
    multiplier,
    power_tables,
    softmax_table,
)
from armnn_py.layers.window import Window

from .table import RefOperand, computes, encode
from .windows import channels_last, in_layout, pooled


def _entries(tables: list[np.ndarray], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table entries for the exponents and the rounded mantissas of float32 values."""
    bits = (values.view(np.uint32) + (1 << 22 - MANTISSA_BITS)) >> 23 - MANTISSA_BITS
    return tables[0][bits >> MANTISSA_BITS], tables[1][bits & (1 << MANTISSA_BITS) - 1]


def _tabulated_weights(d: SoftmaxDescriptor, x: RefOperand) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each element's steps below the best of its row, its weight, and the row's total weight."""
    steps = x.steps if d.beta >= 0 else -x.steps
    below_best = steps.max(d.axis, keepdims=True) - steps
    weights = softmax_table(x.info, d.beta)[below_best]
    totals = weights.sum(d.axis, np.int64, keepdims=True)
    return below_best.astype(np.float32), weights.astype(np.float32), totals.astype(np.float32)


def _shifted_logits(d: SoftmaxDescriptor, x: RefOperand) -> np.ndarray:
    logits = x.real.astype(np.float64) * d.beta
    return logits - logits.max(d.axis, keepdims=True)


@computes(LayerType.Softmax)
def _softmax(d: SoftmaxDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    if x.info.data_type.is_quantized:
        _, weights, totals = _tabulated_weights(d, x)
        return encode(weights / totals, out)
    weights = np.exp(_shifted_logits(d, x))
    return encode(weights / weights.sum(d.axis, keepdims=True), out)


@computes(LayerType.LogSoftmax)
def _log_softmax(d: SoftmaxDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    if x.info.dtype.itemsize == 1:
        below_best, _, totals = _tabulated_weights(d, x)
        logarithms = np.add(*_entries(log_tables(), totals / SOFTMAX_ONE))
        return encode(-(below_best * multiplier(abs(d.beta) * x.info.scale) + logarithms), out)
    logits = _shifted_logits(d, x)
    ties, rest = (x.sum(d.axis, keepdims=True) for x in (logits == 0, np.exp(logits) * (logits != 0)))
    return encode(logits - np.log1p(ties - 1 + rest), out)  # keeps the digits of results near 0


@computes(LayerType.BatchNormalization)
def _batch_normalization(
    d: BatchNormalizationDescriptor, out: TensorInfo, x: RefOperand, *parameters: RefOperand
) -> np.ndarray:
    mean, variance, beta, gamma = (operand.real for operand in parameters)
    factor = gamma / np.sqrt(variance + x.number(d.eps))
    return encode(
        in_layout((channels_last(x.real, d.data_layout) - mean) * factor + beta, d.data_layout), out
    )


def _standardized(x: RefOperand, axes: tuple[int, ...], eps: float) -> np.ndarray:
    if x.info.dtype.itemsize > 1:
        values = x.real.astype(np.float64)
        return (values - values.mean(axes, keepdims=True)) / np.sqrt(values.var(axes, keepdims=True) + eps)
    count, scale = math.prod(x.info.shape[axis] for axis in axes), np.float32(x.info.scale)
    codes = x.stored.astype(np.int64) - np.iinfo(x.info.dtype).min
    whole, remainder = np.divmod(codes.sum(axes, keepdims=True), count)  # the mean, in two parts
    fraction = remainder.astype(np.float32) / np.float32(count)
    squares = np.square(codes - whole).sum(axes, keepdims=True).astype(np.float32)
    variance = np.maximum(squares / np.float32(count) - fraction * fraction, 0)
    factor = scale / np.sqrt(variance * scale * scale + np.float32(eps))
    return ((codes - whole).astype(np.float32) - fraction) * factor


@computes(LayerType.InstanceNormalization)
def _instance_normalization(d: InstanceNormalizationDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    spatial = tuple(axis for axis in range(1, out.rank) if axis != channel_axis(d.data_layout, out.rank))
    return encode(_standardized(x, spatial, d.eps) * d.gamma + d.beta, out)


@computes(LayerType.LayerNormalization)
def _layer_normalization(
    d: LayerNormalizationDescriptor, out: TensorInfo, x: RefOperand, *parameters: RefOperand
) -> np.ndarray:
    values = _standardized(x, tuple(range(d.axis % out.rank, out.rank)), d.eps)
    for apply, operand in zip((np.multiply, np.add), parameters, strict=False):
        values = apply(values, operand.real)
    return encode(values, out)


def _summands(x: RefOperand) -> np.ndarray:
    return x.steps if x.info.data_type.is_quantized else x.real.astype(np.float64)


def _real_squares(sums: np.ndarray, x: RefOperand) -> np.ndarray:
    """A sum of squared summands in real units."""
    return sums.astype(np.float32) * multiplier(x.info.scale**2) if x.info.data_type.is_quantized else sums


@computes(LayerType.L2Normalization)
def _l2_normalization(d: L2NormalizationDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    sums = np.square(_summands(x)).sum(channel_axis(d.data_layout, out.rank), keepdims=True)
    return encode(x.real / np.sqrt(np.maximum(_real_squares(sums, x), x.number(d.eps))), out)


def _neighbourhood_sums(d: NormalizationDescriptor, image: np.ndarray) -> np.ndarray:
    radius = d.norm_size // 2
    radii = (
        (0, 0, radius) if d.norm_channel_type is NormalizationAlgorithmChannel.Across else (radius, radius, 0)
    )
    window = Window(tuple(2 * r + 1 for r in radii), (1, 1, 1), (1, 1, 1), tuple((r, r) for r in radii))
    return pooled(image[..., None], window, image.shape[1:])[..., 0]


@computes(LayerType.Normalization)
def _local_normalization(d: NormalizationDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    image = channels_last(_summands(x), d.data_layout)
    squares = _neighbourhood_sums(d, image * image)
    if d.norm_method_type is NormalizationAlgorithmMethod.LocalContrast:
        cells, sums = _neighbourhood_sums(d, np.ones_like(image)), _neighbourhood_sums(d, image)
        spread = _real_squares(np.maximum(cells * squares - sums * sums, 0), x) / cells.astype(np.float32)
    else:
        spread = _real_squares(squares, x)
    base = in_layout(x.number(d.k) + x.number(d.alpha) * spread, d.data_layout)
    if out.dtype.itemsize == 1:
        return encode(x.real * np.multiply(*_entries(power_tables(-d.beta), base)), out)
    return encode(x.real * base.astype(np.float64) ** -d.beta, out)
