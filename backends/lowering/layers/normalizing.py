"""Softmax and the normalizations. Quantized inputs are summed as integers, and so in any order alike."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armnn_py import (
    BatchNormalizationDescriptor,
    DataLayout,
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

from .. import expr as ex
from ..encoding import encode
from ..expr import Expr, apply
from ..numbers import sized
from ..primitives import Producer, Softmax, Standardize
from ..program import Operand, Program, lowers
from ..view import F32, I32, I64, View
from .cells import Cells
from .images import channels_last, in_layout
from .ordering import Order, mapped
from .pooling import pool


def _entries(p: Program, tables: Sequence[np.ndarray], value: Expr) -> tuple[Expr, Expr]:
    """The table entries for the exponent and the rounded mantissa of a float32."""
    bits = (value.bitcast(I32) + (1 << 22 - MANTISSA_BITS)) >> 23 - MANTISSA_BITS
    exponents, mantissas = map(p.constant, tables)
    return ex.lookup(exponents, bits >> MANTISSA_BITS & exponents.size - 1), ex.lookup(
        mantissas, bits & mantissas.size - 1
    )


def _by_rows(p: Program, kind: type[Producer], x: Operand, axis: int, *fields: Any) -> Expr:
    """Runs a primitive along rows that are made of the axes from `axis` on."""
    view = x.view if x.info.data_type.is_float else p.map(x.view.shape, x.real)
    shape = math.prod(view.shape[:axis]), math.prod(view.shape[axis:])
    return ex.load(p.produce(kind, shape, F32, p.dense(view).reshape(shape), *fields).reshape(view.shape))


def _tabulated_softmax(p: Program, d: SoftmaxDescriptor, x: Operand, log: bool) -> Expr:
    """Along the last axis."""
    shape, axes = x.view.shape, [len(x.view.shape) - 1]
    best = p.reduce("max" if d.beta >= 0 else "min", x.view, axes, I32)
    below_best = abs(ex.load(best) - x.stored.cast(I32))
    table = p.derived([], ("softmax", x.info.element, d.beta), lambda: softmax_table(x.info, d.beta))
    weights = p.map(shape, ex.lookup(table, below_best))
    total = ex.load(p.reduce("sum", weights, axes, I64)).cast(F32)
    if not log:
        return ex.load(weights).cast(F32) / ex.load(p.map(best.shape, total))
    whole, fraction = _entries(p, log_tables(), total / SOFTMAX_ONE)
    step = ex.scalar(multiplier(abs(d.beta) * x.info.scale), F32)
    return -(below_best.cast(F32) * step + ex.load(p.map(best.shape, whole + fraction)))


def _softmax(log: bool) -> Callable[..., View]:
    def lower(p: Program, d: SoftmaxDescriptor, out: TensorInfo, x: Operand) -> View:
        axis = d.axis % out.rank
        order = Order((*(other for other in Order.of(x.view).axes if other != axis), axis))
        x = x.viewed(order.enter(x.view))
        if x.info.dtype.itemsize == 1 or (x.info.data_type.is_quantized and not log):
            value = _tabulated_softmax(p, d, x, log)
        else:
            value = _by_rows(p, Softmax, x, out.rank - 1, d.beta, log)
        return order.leave(p.map(x.view.shape, encode(value, out)))

    return lower


lowers(LayerType.Softmax)(_softmax(log=False))
lowers(LayerType.LogSoftmax)(_softmax(log=True))


def _channel_factors(p: Program, variance: Operand, gamma: Operand, eps: float) -> View:
    """`gamma / sqrt(variance + eps)`, at load time where both are float constants."""
    if not all(x.view.is_constant and x.info.data_type.is_float for x in (variance, gamma)):
        return p.map(gamma.view.shape, gamma.real / apply("sqrt", variance.real + ex.scalar(eps, F32)))

    def compute() -> np.ndarray:
        with np.errstate(all="ignore"):
            return gamma.view.array().astype(F32) / np.sqrt(
                variance.view.array().astype(F32) + np.float32(eps)
            )

    return p.derived([variance.view, gamma.view], ("batch normalization", eps), compute)


@lowers(LayerType.BatchNormalization)
def _batch_normalization(
    p: Program, d: BatchNormalizationDescriptor, out: TensorInfo, x: Operand, *parameters: Operand
) -> View:
    mean, variance, beta, gamma = parameters
    factors = Operand(p, _channel_factors(p, variance, gamma, d.eps), TensorInfo(gamma.info.shape))

    def formula(x: Operand, mean: Operand, factor: Operand, beta: Operand) -> Expr:
        return encode((x.real - mean.real) * factor.real + beta.real, out)

    shape = (mean.view.size,) + (1,) * (out.rank - 1 - channel_axis(d.data_layout, out.rank))
    return mapped(p, formula, x, *(row.viewed(row.view.reshape(shape)) for row in (mean, factors, beta)))


def _standardized_floats(p: Program, x: Operand, axes: Sequence[int], eps: float) -> Expr:
    """For axes that do not make rows."""
    count = sized(math.prod(x.view.shape[axis] for axis in axes), F32)
    sums = p.reduce("sum", x.view, axes, F32)
    centred = x.real - ex.load(p.map(sums.shape, ex.load(sums) / count))
    variance = ex.load(p.reduce("sum", p.map(x.view.shape, centred * centred), axes, F32)) / count
    return centred * ex.load(p.map(sums.shape, 1 / apply("sqrt", variance + ex.scalar(eps, F32))))


def _standardized_groups(p: Program, x: Operand, eps: float) -> Expr:
    """x is [batch, pixels, groups, channels of a group]. Passes over it take all channels side by side."""
    batch, pixels, groups, size = x.view.shape
    image, small = x.viewed(p.reshape(x.view, (batch, pixels, groups * size))), (batch, groups, size)

    def over_pixels(view: View) -> View:
        sums = p.reduce("sum", view, [1], F32)
        return p.map(sums.shape, ex.load(sums) / sized(pixels, F32))

    def over_group(value: Expr) -> Expr:
        return ex.load(p.reduce("sum", p.map(small, value), [2], F32)) / sized(size, F32)

    def by_channel(value: Expr) -> View:
        return p.store(p.empty(small, F32), value)

    means = over_pixels(image.view)
    centred = image.real - ex.load(means)
    variances = over_pixels(p.map(image.view.shape, centred * centred))
    mean = by_channel(over_group(ex.load(means.reshape(small))))
    apart = ex.load(means.reshape(small)) - ex.load(mean)
    variance = over_group(ex.load(variances.reshape(small)) + apart * apart)
    factor = by_channel(1 / apply("sqrt", variance + ex.scalar(eps, F32)))
    value = (image.real - ex.load(mean.reshape(means.shape))) * ex.load(factor.reshape(means.shape))
    return ex.load(p.map(image.view.shape, value).reshape(x.view.shape))


def _standardized_codes(p: Program, x: Operand, axes: Sequence[int], eps: float) -> Expr:
    """The mean is a whole code and a fraction, so that the sum of squares is exact and small."""
    count, scale = math.prod(x.view.shape[axis] for axis in axes), ex.scalar(x.info.scale, F32)
    lowest, sums = np.iinfo(x.info.dtype).min, p.reduce("sum", x.view, axes, I64)
    division = ex.load(sums) - sized(lowest * count, I64), sized(count, I64)
    whole = p.map(sums.shape, apply("quot", *division).cast(I32) + ex.scalar(lowest, I32))
    fraction = ex.load(p.map(sums.shape, apply("rem", *division).cast(F32) / sized(count, F32)))
    distance = x.stored.cast(I32) - ex.load(whole)
    squares = ex.load(p.reduce("sum", p.map(x.view.shape, distance * distance), axes, I64)).cast(F32)
    variance = ex.maximum(squares / sized(count, F32) - fraction * fraction, 0)
    factor = p.map(sums.shape, scale / apply("sqrt", variance * scale * scale + ex.scalar(eps, F32)))
    return (distance.cast(F32) - fraction) * ex.load(factor)


@lowers(LayerType.InstanceNormalization)
def _instance_normalization(
    p: Program, d: InstanceNormalizationDescriptor, out: TensorInfo, x: Operand
) -> View:
    order, channels = Order.of(x.view), channel_axis(d.data_layout, out.rank)
    axes = [order.position(axis) for axis in range(1, out.rank) if axis != channels]
    x = x.viewed(order.enter(x.view))
    if min(axes) + len(axes) == out.rank:
        value = _by_rows(p, Standardize, x, min(axes), d.eps)
    elif out.rank == 4 and sorted(axes) == [1, 3]:
        value = _standardized_groups(p, x, d.eps)
    else:
        value = _standardized_floats(p, x, axes, d.eps)
    return order.leave(
        p.map(x.view.shape, encode(value * ex.scalar(d.gamma, F32) + ex.scalar(d.beta, F32), out))
    )


@lowers(LayerType.LayerNormalization)
def _layer_normalization(
    p: Program, d: LayerNormalizationDescriptor, out: TensorInfo, x: Operand, *parameters: Operand
) -> View:
    axis = d.axis % out.rank
    if x.info.dtype.itemsize == 1:
        value = _standardized_codes(p, x, range(axis, out.rank), d.eps)
    else:
        value = _by_rows(p, Standardize, x, axis, d.eps)
    for op, operand in zip(("mul", "add"), parameters, strict=False):
        value = apply(op, value, operand.real)
    return p.map(out.shape, encode(value, out))


def _summand(x: Operand) -> Expr:
    """Its square fits its type."""
    if not x.info.data_type.is_quantized:
        return x.real
    return x.steps.cast(I32 if x.info.dtype.itemsize == 1 else I64)


def _real_squares(sums: Expr, x: Operand) -> Expr:
    """A sum of squared summands in real units."""
    return sums if sums.dtype == F32 else sums.cast(F32) * ex.scalar(multiplier(x.info.scale**2), F32)


@lowers(LayerType.L2Normalization)
def _l2_normalization(p: Program, d: L2NormalizationDescriptor, out: TensorInfo, x: Operand) -> View:
    order = Order.of(x.view)
    x, axis = x.viewed(order.enter(x.view)), order.position(channel_axis(d.data_layout, out.rank))
    term = _summand(x)
    sums = p.reduce("sum", p.map(x.view.shape, term * term), [axis], F32 if term.dtype == F32 else I64)
    norms = p.map(
        sums.shape, apply("sqrt", ex.maximum(_real_squares(ex.load(sums), x), ex.scalar(d.eps, F32)))
    )
    return order.leave(p.map(x.view.shape, encode(x.real / ex.load(norms), out)))


def _power(p: Program, base: Expr, exponent: float, out: TensorInfo) -> Expr:
    if out.dtype.itemsize == 1:
        return apply("mul", *_entries(p, power_tables(exponent), base))
    root = apply("sqrt", base)
    usual = {-0.5: 1 / root, -0.75: 1 / (root * apply("sqrt", root))}
    return usual.get(exponent) or apply("pow", base, ex.scalar(exponent, F32))


@lowers(LayerType.Normalization)
def _local_normalization(p: Program, d: NormalizationDescriptor, out: TensorInfo, x: Operand) -> View:
    image = channels_last(x.view, d.data_layout)
    # Pooling is vectorised along the last axis, so the window has to slide along the two before it.
    across = d.norm_channel_type is NormalizationAlgorithmChannel.Across
    layout = DataLayout.NCHW if across else DataLayout.NHWC
    planes = in_layout(image, layout)
    shape = (*planes.shape[:2], 1, math.prod(planes.shape[2:])) if across else planes.shape
    x = x.viewed(p.dense(planes).reshape(shape))
    radii = [min(d.norm_size // 2, size - 1) for size in shape[1:3]]
    window = Window(tuple(2 * r + 1 for r in radii), (1, 1), (1, 1), tuple((r, r) for r in radii))

    def summed(term: Expr) -> Expr:
        return ex.load(
            pool(p, "sum", p.map(shape, term), window, shape[1:3], F32 if term.dtype == F32 else I64)
        )

    term = _summand(x)
    squares = summed(term * term)
    if d.norm_method_type is NormalizationAlgorithmMethod.LocalContrast:
        sums, cells = summed(term), Cells(p, window, shape[1:3], shape[1:3], padding=False)
        squares = ex.maximum(cells.times(1, sums.dtype) * squares - sums * sums, 0)
        spread = _real_squares(squares, x) / cells.times(1, F32)
    else:
        spread = _real_squares(squares, x)
    base = ex.scalar(d.k, F32) + ex.scalar(d.alpha, F32) * spread
    result = p.map(shape, encode(x.real * _power(p, base, -d.beta, out), out))
    return in_layout(channels_last(result.reshape(planes.shape), layout), d.data_layout)
