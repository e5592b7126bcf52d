"""Layers whose values follow from shapes and descriptors alone."""

from dataclasses import dataclass

import numpy as np

from ..core.errors import require
from ..core.sizes.dims import Size
from ..core.tensor_info import DataType, TensorInfo
from .definition import Descriptor, define
from .layer_type import LayerType
from .quantized import stored_value
from .shapes import require_sizes
from .type_rules import ANY, BOOLEAN, FLOAT, INTEGER, NUMBER, converts


@dataclass(frozen=True, eq=False, repr=False)
class FillDescriptor(Descriptor):
    """The input is the shape; `value` is the stored value."""

    value: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class RangeDescriptor(Descriptor):
    """`start + i * delta` for i below `length`."""

    length: Size = 0
    start: float = 0.0
    delta: float = 1.0


def range_values(d: RangeDescriptor, dtype: np.dtype) -> np.ndarray:
    """Worked out in float64 and rounded once, or in integers that wrap."""
    if dtype.kind == "f":
        with np.errstate(all="ignore"):
            return (float(d.start) + np.arange(d.length, dtype=np.float64) * float(d.delta)).astype(dtype)
    start, delta = (stored_value(value, DataType.Signed64) for value in (d.start, d.delta))
    return (start + np.arange(d.length) * delta).astype(dtype)


@define(
    LayerType.Fill, FillDescriptor, types=converts(INTEGER, NUMBER + BOOLEAN), known_inputs=lambda d: (0,)
)
def _fill(d: FillDescriptor, shape: TensorInfo, *, known: np.ndarray) -> TensorInfo:
    require(shape.rank <= 1, f"the shape must be a vector, found shape {shape.shape}")
    return TensorInfo(known.ravel().tolist())


@define(LayerType.Range, RangeDescriptor, inputs=0, types=converts((), FLOAT + INTEGER))
def _range(d: RangeDescriptor) -> TensorInfo:
    require_sizes("length", (d.length,))
    return TensorInfo((d.length,))


@define(LayerType.Shape, types=converts(ANY, INTEGER))
def _shape(d: None, x: TensorInfo) -> TensorInfo:
    return TensorInfo((x.rank,), DataType.Signed32)


@define(LayerType.Rank, types=converts(ANY, INTEGER))
def _rank(d: None, x: TensorInfo) -> TensorInfo:
    return TensorInfo((), DataType.Signed32)
