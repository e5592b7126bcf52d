"""Layers that address their data by an index tensor.

A negative index counts from the end. One that is out of range raises when the network runs.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core.errors import require
from ..core.sizes import dims
from ..core.sizes.dims import Size
from ..core.tensor_info import TensorInfo
from .definition import Descriptor, Infos, define
from .layer_type import LayerType
from .shapes import checked_axis, require_rank, require_shape, require_sizes
from .type_rules import ANY, BOOLEAN, INTEGER, NUMBER, converts, same_type

_GATHERS = same_type(ANY, indices=(1,))


@dataclass(frozen=True, eq=False, repr=False)
class GatherDescriptor(Descriptor):
    """The first `batch_dims` axes of data and indices pair up."""

    axis: int = 0
    batch_dims: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class GatherNdDescriptor(Descriptor):
    batch_dims: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class GatherElementsDescriptor(Descriptor):
    """numpy's take_along_axis; on the other axes the indices may be shorter than the data."""

    axis: int = 0


class ScatterNdFunction(enum.Enum):
    Update = 0
    Add = 1
    Sub = 2
    Max = 3
    Min = 4
    Mul = 5


@dataclass(frozen=True, eq=False, repr=False)
class ScatterNdDescriptor(Descriptor):
    """Inputs: data (or, without `input_enabled`, the shape of zeros), indices, updates. Applied in order."""

    function: ScatterNdFunction = ScatterNdFunction.Update
    input_enabled: bool = True
    axis: int = 0
    axis_enabled: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class OneHotDescriptor(Descriptor):
    """Inserts an axis of `depth`. An index outside [0, depth) gives only `off_value`."""

    depth: Size = 1
    axis: int = -1
    on_value: float = 1.0
    off_value: float = 0.0


def _check_batch(batch_dims: int, most: int, data: TensorInfo, indices: TensorInfo) -> None:
    require(0 <= batch_dims <= most, f"batch_dims {batch_dims} must be between 0 and {most}")
    require(
        dims.shapes_may_equal(data.shape[:batch_dims], indices.shape[:batch_dims]),
        f"data {data.shape} and indices {indices.shape} differ in their first {batch_dims} axes",
    )


@define(LayerType.Gather, GatherDescriptor, inputs=2, types=_GATHERS)
def _gather(d: GatherDescriptor, data: TensorInfo, indices: TensorInfo) -> TensorInfo:
    axis = checked_axis(d.axis, data.rank)
    _check_batch(d.batch_dims, min(axis, indices.rank), data, indices)
    return data.with_shape(data.shape[:axis] + indices.shape[d.batch_dims :] + data.shape[axis + 1 :])


def _tuple_length(indices: TensorInfo, most: int) -> int:
    require(
        indices.rank >= 1 and indices.shape[-1] <= most,
        f"indices {indices.shape} must end in tuples of at most {most} coordinates",
    )
    return indices.shape[-1]


@define(LayerType.GatherNd, GatherNdDescriptor, inputs=2, types=_GATHERS)
def _gather_nd(d: GatherNdDescriptor, data: TensorInfo, indices: TensorInfo) -> TensorInfo:
    length = _tuple_length(indices, data.rank - d.batch_dims)
    _check_batch(d.batch_dims, min(data.rank, indices.rank - 1), data, indices)
    return data.with_shape(indices.shape[:-1] + data.shape[d.batch_dims + length :])


@define(LayerType.GatherElements, GatherElementsDescriptor, inputs=2, types=_GATHERS)
def _gather_elements(d: GatherElementsDescriptor, data: TensorInfo, indices: TensorInfo) -> TensorInfo:
    axis = checked_axis(d.axis, data.rank)
    require_rank("the indices", indices, data.rank)
    fits = all(i == axis or dims.may_reach(data.shape[i], indices.shape[i]) for i in range(data.rank))
    require(fits, f"indices {indices.shape} are larger than data {data.shape}")
    return data.with_shape(indices.shape)


def _scatter_types(d: ScatterNdDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    allowed = ANY if d.function is ScatterNdFunction.Update else NUMBER
    yield from same_type(allowed, indices=(1,) if d.input_enabled else (0, 1))(d, inputs, outputs)


@define(
    LayerType.ScatterNd,
    ScatterNdDescriptor,
    inputs=3,
    types=_scatter_types,
    known_inputs=lambda d: () if d.input_enabled else (0,),
)
def _scatter_nd(
    d: ScatterNdDescriptor,
    data: TensorInfo,
    indices: TensorInfo,
    updates: TensorInfo,
    known: np.ndarray | None = None,
) -> TensorInfo:
    require(not d.axis_enabled, "axis_enabled must stay off")
    result = data if known is None else updates.with_shape(known.ravel().tolist())
    length = _tuple_length(indices, result.rank)
    require_shape("the updates", updates, indices.shape[:-1] + result.shape[length:])
    return result


@define(LayerType.OneHot, OneHotDescriptor, types=converts(INTEGER, NUMBER + BOOLEAN))
def _one_hot(d: OneHotDescriptor, indices: TensorInfo) -> TensorInfo:
    require_sizes("depth", (d.depth,))
    axis = checked_axis(d.axis, indices.rank + 1)
    return TensorInfo((*indices.shape[:axis], d.depth, *indices.shape[axis:]))
