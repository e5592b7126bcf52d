"""What both formats do with operands that a run's data decides."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .. import layers
from ..core.sizes import dims
from ..core.sizes.dims import Size
from ..layers import LayerType
from .values import BOOL, F32, I32, I64, Value, stack

_THRESHOLD_UNIT = 1 << 30


def inferred(sizes: Sequence[Size], count: Size) -> list[Size]:
    """A shape of `count` elements, in any place of which a run may find -1."""
    if -1 in sizes:
        return list(sizes)
    rest = count // dims.maximum(-math.prod(sizes), 1)
    return [dims.apply("where", dims.apply("equal", size, -1), rest, size) for size in sizes]


def stepped(start: Value, limit: Value, delta: Value) -> Value:
    """A range. With a step of 0 the run raises."""
    g, wide = start.builder, np.promote_types(start.dtype, F32 if start.dtype.kind == "f" else I64)
    first, end, step = (x.cast(wide).reshape(()) for x in (start, limit, delta))
    count = -((first - end) // step) if wide == I64 else ((end - first) / step).ceil()
    length = g.measured(step.eq(0).where(-1, count.maximum(0).cast(I64)))
    return (first + g.range(length).cast(wide) * step).cast(start.dtype)


def fraction(value: Value) -> Size:
    """A number from 0 to 1 for a descriptor: itself, or a formula that is exact from 2 ** -7 up."""
    if value.known() is not None:
        return value.item()
    units = value.builder.measured((value.cast(F32) * _THRESHOLD_UNIT).ceil().cast(I64))
    return dims.apply("float_divide", units, _THRESHOLD_UNIT)


def true_positions(mask: Value) -> Value:
    """Where the flattened mask is true."""
    found = mask.builder.true_positions
    if mask.tensor not in found:
        found[mask.tensor] = _true_positions(mask)
    return found[mask.tensor]


def _true_positions(mask: Value) -> Value:
    g, mask = mask.builder, mask.cast(BOOL).reshape((mask.size,))
    if (known := mask.known()) is not None:
        return g.constant(known.nonzero()[0], I64)
    ones = mask.cast(I32)
    slots = mask.where(ones.then(LayerType.CumSum, layers.CumSumDescriptor(exclusive=True)), mask.size)
    zeros = g.constant(0, I64).broadcast((mask.size + 1,))
    packed = zeros.then(LayerType.ScatterNd, None, slots.unsqueeze(1), g.range(mask.size))
    return packed.part(0, 0, g.measured(ones.sum([0])))


def true_coordinates(mask: Value, axis: int) -> Value:
    """Of each true element, along `axis` of the result."""
    positions, shape = true_positions(mask), mask.shape
    coordinates: list[Value] = []
    for size in shape[:0:-1]:
        coordinates, positions = [positions % size, *coordinates], positions // size
    coordinates = [positions, *coordinates][: len(shape)]
    return stack(coordinates, axis) if coordinates else positions.unsqueeze(axis).part(axis, 0, 0)
