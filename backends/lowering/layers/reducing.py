"""Layers that combine or rank the elements along axes."""

import math
from collections.abc import Sequence

from armnn_py import (
    ArgMinMaxDescriptor,
    ArgMinMaxFunction,
    CumSumDescriptor,
    DataType,
    LayerType,
    ReduceDescriptor,
    ReduceOperation,
    TensorInfo,
    TopKDescriptor,
)
from armnn_py.layers.quantized import FLOAT32_MAX, stored_value
from armnn_py.layers.reducing import reduced_axes
from armnn_py.layers.shapes import replaced

from .. import expr as ex
from ..encoding import encode, from_steps, requantize
from ..numbers import fits_int32, multiplier_over, sized
from ..primitives import CumSum, TopK
from ..program import Operand, Program, lowers
from ..view import F16, F32, F64, I32, I64, View, name_of
from .indexing import take_along
from .moving import padded
from .ordering import Order

# The primitive's operation, and the result of reducing nothing.
_REDUCTIONS = {
    ReduceOperation.Sum: ("sum", 0.0),
    ReduceOperation.Mean: ("sum", 0.0),
    ReduceOperation.Prod: ("prod", 1.0),
    ReduceOperation.Max: ("max", -math.inf),
    ReduceOperation.Min: ("min", math.inf),
    ReduceOperation.Any: ("max", 0.0),
    ReduceOperation.All: ("min", 1.0),
}


def _halving_product(p: Program, view: View, axes: Sequence[int]) -> View:
    """A float32 product in one fixed order: the first half times the second, until one value is left."""
    count = math.prod(view.shape[axis] for axis in axes)
    kept = [axis for axis in range(len(view.shape)) if axis not in axes]
    factors = p.reshape(view.transpose([*axes, *kept]), (count, view.size // count))
    width = 1
    while width < count:
        width *= 2
    pads = [(0, width - count), (0, 0)]
    factors = padded(p, factors, pads, p.filled((), 1, DataType.Float32))
    while half := factors.shape[0] // 2:
        product = ex.load(factors.slice(0, 0, half)) * ex.load(factors.slice(0, half, half))
        factors = p.map((half, factors.shape[1]), ex.minimum(ex.maximum(product, -FLOAT32_MAX), FLOAT32_MAX))
    return factors


@lowers(LayerType.Reduce)
def _reduce(p: Program, d: ReduceDescriptor, out: TensorInfo, x: Operand) -> View:
    axes, data_type = reduced_axes(d, x.info.rank), x.info.data_type
    op, neutral = _REDUCTIONS[d.reduce_operation]
    count, mean = math.prod(x.view.shape[axis] for axis in axes), d.reduce_operation is ReduceOperation.Mean
    accumulator = _arithmetic_type(x.view)
    if count == 0 and op in ("max", "min"):
        return p.map(out.shape, requantize(x.viewed(p.constant(stored_value(neutral, data_type))), out))
    if count == 0:
        return p.map(
            out.shape, encode(ex.scalar(math.nan if mean and data_type.is_float else neutral, F32), out)
        )
    if op in ("max", "min"):
        best = p.reduce(op, x.view, axes, accumulator)
        return p.map(
            best.shape, requantize(x.viewed(p.map(best.shape, ex.load(best).cast(x.view.dtype))), out)
        )
    if data_type.is_quantized and op == "sum":
        accumulator = I32 if fits_int32(count * 256**x.view.item_size) else I64
        sums = p.reduce(op, x.view, axes, accumulator)
        steps = ex.load(sums) - sized(count * x.info.offset, accumulator)
        factor = multiplier_over(x.info.scale / out.scale, count if mean else 1)
        return p.map(sums.shape, from_steps(steps.cast(F32) * factor, out))
    if data_type.is_quantized:
        totals = _halving_product(p, p.map(x.view.shape, x.real), axes)
    else:
        totals = p.reduce(op, x.view, axes, I64 if mean and accumulator == I32 else accumulator)
    value = ex.load(totals)
    if mean:
        value = ex.apply("div" if data_type.is_float else "quot", value, sized(count, value.dtype))
    return p.map(totals.shape, encode(value, out))


def _arithmetic_type(view: View) -> str:
    return F32 if view.dtype == F16 else view.dtype if view.dtype in (F32, F64, I64) else I32


def _widened(p: Program, view: View) -> View:
    return p.map(view.shape, ex.load(view).cast(_arithmetic_type(view)))


def _best(p: Program, view: View, axis: int, k: int, largest: bool) -> View:
    """The positions of the best k along an axis."""
    order = Order.of(view)
    view, axis = order.enter(view), order.position(axis)
    x = p.around(_widened(p, view), axis)
    best = p.emit(TopK(p.empty(replaced(x.shape, 1, k), I32), x, largest))
    return order.leave(best.reshape(replaced(view.shape, axis, k)))


def _as_indices(p: Program, positions: View, out: TensorInfo) -> View:
    return p.map(positions.shape, ex.load(positions).cast(name_of(out.dtype)))


@lowers(LayerType.ArgMinMax)
def _arg_min_max(p: Program, d: ArgMinMaxDescriptor, out: TensorInfo, x: Operand) -> View:
    view = x.view.flip(d.axis) if d.select_last else x.view
    best = _best(p, view, d.axis, 1, d.function is ArgMinMaxFunction.Max)
    if d.select_last:
        best = p.map(best.shape, sized(view.shape[d.axis] - 1, I32) - ex.load(best))
    return _as_indices(p, best, out)


@lowers(LayerType.TopK)
def _top_k(p: Program, d: TopKDescriptor, outs: list[TensorInfo], x: Operand) -> list[View]:
    best = _best(p, x.view, d.axis, d.k, d.largest)
    values = x.viewed(take_along(p, x.view, d.axis % x.info.rank, best))
    return [p.map(best.shape, requantize(values, outs[0])), _as_indices(p, best, outs[1])]


@lowers(LayerType.CumSum)
def _cumulative_sum(p: Program, d: CumSumDescriptor, out: TensorInfo, x: Operand) -> View:
    terms = p.around(_widened(p, x.view.flip(d.axis) if d.reverse else x.view), d.axis % out.rank)
    if d.exclusive:
        zero = p.filled((), 0, DataType.from_dtype(terms.dtype))
        terms = padded(p, terms.slice(1, 0, terms.shape[1] - 1), [(0, 0), (1, 0), (0, 0)], zero)
    sums = p.emit(CumSum(p.empty(terms.shape, terms.dtype), terms))
    return p.map(sums.shape, encode(ex.load(sums.flip(1) if d.reverse else sums), out))
