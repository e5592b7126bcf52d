"""Layers that combine or rank the elements along axes."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from ..core.errors import require
from ..core.sizes.dims import Size, may_reach
from ..core.tensor_info import DataType, TensorInfo
from .definition import Descriptor, Infos, define, define_spelling
from .layer_type import LayerType
from .shapes import checked_axis, replaced
from .type_rules import BOOLEAN, FLOAT, INTEGER, NUMBER, converts, one_of, same_type


class ReduceOperation(enum.Enum):
    Sum = 0
    Max = 1
    Mean = 2
    Min = 3
    Prod = 4
    Any = 5
    All = 6


class ArgMinMaxFunction(enum.Enum):
    Min = 0
    Max = 1


@dataclass(frozen=True, eq=False, repr=False)
class ReduceDescriptor(Descriptor):
    axis: tuple[int, ...] = ()  # empty: all
    keep_dims: bool = False
    reduce_operation: ReduceOperation = ReduceOperation.Sum


@dataclass(frozen=True, eq=False, repr=False)
class MeanDescriptor(Descriptor):
    axis: tuple[int, ...] = ()  # empty: all
    keep_dims: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class ArgMinMaxDescriptor(Descriptor):
    """Drops the axis. The first of equal values wins, or the last with `select_last`."""

    function: ArgMinMaxFunction = ArgMinMaxFunction.Min
    axis: int = -1
    select_last: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class TopKDescriptor(Descriptor):
    """Gives values, best first, and their indices. Equal values keep their order; NaN ranks first."""

    k: Size = 1
    axis: int = -1
    largest: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class CumSumDescriptor(Descriptor):
    axis: int = 0
    exclusive: bool = False
    reverse: bool = False


def reduced_axes(d: ReduceDescriptor, rank: int) -> tuple[int, ...]:
    return tuple(sorted({checked_axis(axis, rank) for axis in d.axis} if d.axis else range(rank)))


def _reduce_types(d: ReduceDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    logical = d.reduce_operation in (ReduceOperation.Any, ReduceOperation.All)
    yield from same_type(BOOLEAN if logical else NUMBER)(d, inputs, outputs)


def _top_k_types(d: TopKDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    yield from same_type(NUMBER)(d, inputs, outputs[:1])
    yield from one_of("index", outputs[1], INTEGER)


@define(LayerType.Reduce, ReduceDescriptor, types=_reduce_types)
def _reduce(d: ReduceDescriptor, x: TensorInfo) -> TensorInfo:
    axes = reduced_axes(d, x.rank)
    kept = (axis for axis in range(x.rank) if d.keep_dims or axis not in axes)
    return x.with_shape(1 if axis in axes else x.shape[axis] for axis in kept)


define_spelling(
    LayerType.Mean,
    MeanDescriptor,
    LayerType.Reduce,
    lambda d: ReduceDescriptor(d.axis, d.keep_dims, ReduceOperation.Mean),
)


@define(LayerType.ArgMinMax, ArgMinMaxDescriptor, types=converts(NUMBER + BOOLEAN, INTEGER))
def _arg_min_max(d: ArgMinMaxDescriptor, x: TensorInfo) -> TensorInfo:
    axis = checked_axis(d.axis, x.rank)
    require(x.shape[axis] != 0, f"axis {axis} of shape {x.shape} is empty")
    return TensorInfo(replaced(x.shape, axis), DataType.Signed32)


@define(LayerType.TopK, TopKDescriptor, outputs=2, types=_top_k_types)
def _top_k(d: TopKDescriptor, x: TensorInfo) -> Infos:
    axis = checked_axis(d.axis, x.rank)
    require(may_reach(d.k, 0) and may_reach(x.shape[axis], d.k), f"k is {d.k}, of {x.shape[axis]} elements")
    shape = replaced(x.shape, axis, d.k)
    return x.with_shape(shape), TensorInfo(shape, DataType.Signed32)


@define(LayerType.CumSum, CumSumDescriptor, types=same_type(FLOAT + INTEGER))
def _cumulative_sum(d: CumSumDescriptor, x: TensorInfo) -> TensorInfo:
    checked_axis(d.axis, x.rank)
    return x
