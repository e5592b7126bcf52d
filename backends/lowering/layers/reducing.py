"""Layers that combine or rank the elements along axes."""

import math

from armnn_py import LayerType, ReduceDescriptor, ReduceOperation, TensorInfo
from armnn_py.layers.quantized import multiplier, stored_value
from armnn_py.layers.reducing import reduced_axes

from .. import expr as ex
from ..encoding import encode, from_steps, requantize
from ..program import Operand, Program, lowers
from ..view import F32, I32, I64, View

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


@lowers(LayerType.Reduce)
def _reduce(p: Program, d: ReduceDescriptor, out: TensorInfo, x: Operand) -> View:
    axes, data_type = reduced_axes(d, x.info.rank), x.info.data_type
    op, neutral = _REDUCTIONS[d.reduce_operation]
    count, mean = math.prod(x.view.shape[axis] for axis in axes), d.reduce_operation is ReduceOperation.Mean
    accumulator = F32 if data_type.is_float else I64 if x.view.dtype == I64 else I32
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
        accumulator = I32 if count << 8 * x.view.item_size < 2**31 else I64
        sums = p.reduce(op, x.view, axes, accumulator)
        steps = ex.load(sums) - ex.scalar(count * x.info.offset, accumulator)
        factor = multiplier(x.info.scale / out.scale / (count if mean else 1))
        return p.map(sums.shape, from_steps(steps.cast(F32) * ex.scalar(factor, F32), out))
    if data_type.is_quantized:
        totals = p.reduce(op, p.map(x.view.shape, x.real), axes, F32)
    else:
        totals = p.reduce(op, x.view, axes, I64 if mean and accumulator == I32 else accumulator)
    value = ex.load(totals)
    if mean:
        value = ex.apply("div" if data_type.is_float else "quot", value, ex.scalar(count, value.dtype))
    return p.map(totals.shape, encode(value, out))
