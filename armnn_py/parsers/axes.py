"""Axes that only a run knows. They become sizes, and what depends on them becomes a reshape by formulas."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..core.errors import require
from ..core.sizes import dims
from ..core.sizes.dims import Shape, Size
from ..layers.shapes import checked_axis
from .values import I64, Value


def axes_in(listed: Value, rank: int) -> list[Size]:
    """The entries as axes from 0: integers, or formulas. One out of range raises, at load or in a run."""
    require(listed.dtype.kind in "iu", f"axes of type {listed.dtype} must be integers")
    if listed.known() is not None:
        return [checked_axis(axis, rank) for axis in listed.ints()]
    return listed.builder.range(rank).take(listed.cast(I64)).sizes()


def axis_in(value: Value, rank: int) -> Size:
    require(dims.may_equal(value.size, 1), f"an axis must be one number, not of shape {value.shape}")
    return axes_in(value if value.size == 1 else value.reshape(()), rank)[0]


def _either(condition: Size, a: Size, b: Size) -> Size:
    return a if a == b else dims.apply("where", condition, a, b)


def picked(entries: Sequence[Size], index: Size) -> Size:
    """`entries[index]`."""
    result = entries[0]
    for position, entry in enumerate(entries[1:], 1):
        result = _either(dims.apply("equal", index, position), entry, result)
    return result


def spread(axes: Sequence[Size], entries: Sequence[Size], defaults: Sequence[Size]) -> list[Size]:
    """`defaults`, one for each axis, with `entries` at the named axes."""
    require(len(axes) == len(entries), f"{len(entries)} entries do not fit {len(axes)} axes")
    result = list(defaults)
    for named, entry in zip(axes, entries, strict=True):
        result = [_either(dims.apply("equal", named, axis), entry, old) for axis, old in enumerate(result)]
    return result


def _is_named(axes: Sequence[Size], rank: int) -> list[Size]:
    return spread(axes, [1] * len(axes), [0] * rank)


def without(shape: Shape, axes: Sequence[Size]) -> list[Size]:
    """The sizes of the other axes."""
    require(len(axes) <= len(shape), f"{len(axes)} axes do not fit shape {shape}")
    named = _is_named(axes, len(shape))
    places = [_either(flag, -1, axis - sum(named[:axis])) for axis, flag in enumerate(named)]
    return spread(places, shape, [1] * (len(shape) - len(axes)))


def with_ones(shape: Shape, axes: Sequence[Size]) -> list[Size]:
    """The shape with a 1 at each of these axes of the result."""
    named = _is_named(axes, len(shape) + len(axes))
    sizes = shape or (1,)
    return [_either(flag, 1, picked(sizes, axis - sum(named[:axis]))) for axis, flag in enumerate(named)]


def around(x: Value, axis: Size) -> Value:
    """As [all before the axis, the axis, all after it]."""
    before = picked([math.prod(x.shape[:i]) for i in range(x.rank)], axis)
    after = picked([math.prod(x.shape[i + 1 :]) for i in range(x.rank)], axis)
    return x.reshape((before, picked(x.shape, axis), after))


def reducing(x: Value, axes: Sequence[Size], keep: bool) -> tuple[Value, list[Size]]:
    """A matrix each of whose rows reduces to one element, and the shape that those elements have."""
    shape, rows, columns = x.shape, 1, 1
    for axis, (size, flag) in enumerate(zip(shape, _is_named(axes, x.rank), strict=True)):
        kept, reduced = _either(flag, 1, size), _either(flag, size, 1)
        x = x.reshape((rows, columns, kept, reduced, math.prod(shape[axis + 1 :]))).move_axis(2, 1)
        rows, columns = rows * kept, columns * reduced
    if keep:
        return x.reshape((rows, columns)), spread(axes, [1] * len(axes), shape)
    distinct = dims.apply("equal", sum(_is_named(axes, len(shape))), len(axes))  # or the reshape raises
    return x.reshape((rows, columns * distinct)), without(shape, axes)


def transposed(x: Value, order: Sequence[Size]) -> Value:
    require(len(order) == x.rank, f"{len(order)} axes are no order for shape {x.shape}")
    g, strides = x.builder, [math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)]
    named = math.prod(_is_named(order, x.rank))  # 0 if an axis repeats, and then the reshape below raises
    places = g.constant(0, I64)
    for axis in order:
        places = places.unsqueeze(-1) + g.range(picked(x.shape, axis)) * picked(strides, axis)
    return x.reshape((x.size * named,)).take(places)


def walked(x: Value, axis: int, start: Size, stop: Size, step: Size) -> Value:
    """Python's slicing along one axis, by a step that is a formula."""
    size, backward = x.shape[axis], dims.apply("less", step, 0)

    def position(index: Size) -> Size:
        index = _either(dims.apply("less", index, 0), index + size, index)
        return dims.minimum(dims.maximum(index, -backward), size - backward)

    first = position(start)
    length = dims.maximum(-((first - position(stop)) // step), 0)
    return x.take(x.builder.range(length) * step + first, axis)
