"""Operators that combine or rank the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .... import layers
from ....core.sizes import dims
from ....core.tensor_info import DataType
from ....layers import ArgMinMaxFunction, LayerType, ReduceOperation
from ....layers.shapes import replaced
from ...axes import around, axes_in, axis_in, reducing
from ...builder import GraphBuilder
from ...values import BOOL, Value
from ..table import operator, operators
from .moving import given_axes

Reducer = Callable[[Value, Sequence[int], bool], Value]


def _extreme(of_numbers: ReduceOperation, of_booleans: ReduceOperation) -> Reducer:
    return lambda x, axes, keep: x.reduce(of_booleans if x.dtype == BOOL else of_numbers, axes, keep)


def _in_floats(reducer: Reducer) -> Reducer:
    return lambda x, axes, keep: reducer(x.floating(), axes, keep).narrowed(x.dtype)


def _log_sum_exp(x: Value, axes: Sequence[int], keep: bool) -> Value:
    largest = x.reduce(ReduceOperation.Max, axes)
    shift = (abs(largest) < math.inf).where(largest, 0)
    sums = (x - shift).exp().sum(axes, keep)
    return sums.log() + shift.reshape(sums.shape)


_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": Value.sum,
    "ReduceMean": Value.mean,
    "ReduceProd": lambda x, axes, keep: x.reduce(ReduceOperation.Prod, axes, keep),
    "ReduceMax": _extreme(ReduceOperation.Max, ReduceOperation.Any),
    "ReduceMin": _extreme(ReduceOperation.Min, ReduceOperation.All),
    "ReduceL1": lambda x, axes, keep: abs(x).sum(axes, keep),
    "ReduceSumSquare": lambda x, axes, keep: (x * x).sum(axes, keep),
    "ReduceL2": _in_floats(lambda x, axes, keep: (x * x).sum(axes, keep).sqrt()),
    "ReduceLogSum": _in_floats(lambda x, axes, keep: x.sum(axes, keep).log()),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}


def _reduction(reducer: Reducer) -> Callable[..., Value]:
    def reduce(
        x: Value,
        listed: Value | None = None,
        *,
        axes: Sequence[int] | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        if listed and listed.size != 0 and listed.known() is None:
            rows, shape = reducing(x, axes_in(listed, x.rank), bool(keepdims))
            return reducer(rows, [1], False).reshape(shape)
        named = given_axes(listed, axes) if listed is None or listed.size != 0 else None
        return reducer(x, named or range(0 if noop_with_empty_axes else x.rank), bool(keepdims))

    return reduce


def best_index(x: Value, function: ArgMinMaxFunction, axis: int, last: bool = False) -> Value:
    return x.then(
        LayerType.ArgMinMax, layers.ArgMinMaxDescriptor(function, axis, last), output=DataType.Signed64
    )


def _arg_extreme(function: ArgMinMaxFunction) -> Callable[..., Value]:
    def find(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        index = best_index(x, function, axis, bool(select_last_index))
        return index.unsqueeze(axis) if keepdims else index

    return find


operators({name: _reduction(reducer) for name, reducer in _REDUCERS.items()})
operators({"ArgMax": _arg_extreme(ArgMinMaxFunction.Max), "ArgMin": _arg_extreme(ArgMinMaxFunction.Min)})


@operator("TopK")
def _top_k(
    g: GraphBuilder,
    x: Value,
    count: Value | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> list[Value]:
    (size,) = count.sizes() if count else (k,)
    descriptor = layers.TopKDescriptor(size, axis, bool(largest))
    return g.add_layer(LayerType.TopK, [x], descriptor, [None, DataType.Signed64])


def _along(x: Value, named: Value, function: Callable[[Value, int], Value]) -> Value:
    axis = axis_in(named, x.rank)
    return function(x, axis) if dims.is_fixed(axis) else function(around(x, axis), 1).reshape(x.shape)


@operator("CumSum")
def _cumulative_sum(x: Value, along: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    def sums(x: Value, axis: int) -> Value:
        return x.then(LayerType.CumSum, layers.CumSumDescriptor(axis, bool(exclusive), bool(reverse)))

    return _along(x, along, sums)


@operator("CumProd", in_float32=True)
def _cumulative_product(x: Value, along: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    def shifted(value: Value, axis: int, by: int) -> Value:
        by, size = dims.minimum(by, value.shape[axis]), value.shape[axis]
        kept = value.part(axis, by if reverse else 0, size - by)
        return kept.pad(replaced([(0, 0)] * value.rank, axis, (0, by) if reverse else (by, 0)), 1)

    def products(y: Value, axis: int) -> Value:
        """Each step doubles the number of factors."""
        longest = next((n for n in (y.shape[axis], x.size) if dims.is_fixed(n)), 2**31)
        y = shifted(y, axis, 1) if exclusive else y
        for doubling in range(max(longest - 1, 0).bit_length()):
            y = y * shifted(y, axis, 1 << doubling)
        return y

    return _along(x, along, products)
