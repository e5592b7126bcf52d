"""Operators that read an image between its pixels: they gather and weigh neighbours."""

from __future__ import annotations

import functools
import itertools
import math

from .... import dims
from ....dims import Size
from ....errors import require
from ...values import I32, Value
from ..table import choice, operator

REACH = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}  # in pixels, to either side


def tap_weights(distance: Value, reach: int, a: float = -0.75) -> Value:
    """The triangle, or Keys' cubic."""
    d = abs(distance)
    if reach == 1:
        return (1 - d).maximum(0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return (d <= 1).where(near, (d < 2).where(far, 0))


def pixel_index(position: Value, size: Size) -> Value:
    return position.cast(I32).clip(0, size - 1)


def _reflected(position: Value, size: Size, aligned: bool) -> Value:
    low, span = (0.0, position.like(size - 1)) if aligned else (-0.5, position.like(size))
    return low + span - abs((position - low) % (2 * span).maximum(1) - span).minimum(span)


def _grid_taps(
    coordinate: Value, size: Size, reach: int, padding: str, aligned: bool
) -> list[tuple[Value, Value]]:
    """The indices to read along one axis, each with its weight."""
    position = (coordinate + 1) / 2 * (size - 1) if aligned else ((coordinate + 1) * size - 1) / 2
    taps = []
    for offset in range(1 - reach, reach + 1) or [0]:
        tap = position.floor() + offset if reach else position.round()
        weight = tap_weights(position - tap, reach) if reach else position.like(1)
        if padding == "zeros":
            weight = ((tap >= 0) & (tap < size)).where(weight, 0)
        taps.append(
            (pixel_index(_reflected(tap, size, aligned) if padding == "reflection" else tap, size), weight)
        )
    return taps


@operator("GridSample", "com.microsoft.GridSample")
def _grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    batch, channels, *sizes = x.shape
    fits = grid.rank == x.rank and dims.shapes_may_equal((grid.shape[0], grid.shape[-1]), (batch, len(sizes)))
    require(fits and 1 <= len(sizes) <= 3, f"the grid {grid.shape} does not fit the input {x.shape}")
    reach = choice("mode", mode, REACH)
    choice("padding_mode", padding_mode, dict.fromkeys(("zeros", "border", "reflection")))
    pixels = x.floating().move_axis(1, -1).reshape((batch, math.prod(sizes), channels))
    points = grid.cast(pixels.dtype).reshape((batch, math.prod(grid.shape[1:-1]), len(sizes)))
    axes = [
        _grid_taps(points.at(len(sizes) - 1 - axis, 2), size, reach, padding_mode, bool(align_corners))
        for axis, size in enumerate(sizes)
    ]
    terms = []
    for (index, weight), *others in itertools.product(*axes):
        for (inner, factor), size in zip(others, sizes[1:], strict=True):
            index, weight = index * size + inner, weight * factor
        terms.append(pixels.take(index, 1, batch_dims=1) * weight.unsqueeze(-1))
    y = functools.reduce(Value.__add__, terms).reshape((*grid.shape[:-1], channels))
    return y.move_axis(-1, 1).cast(x.dtype)
