"""Operators that read an image between its pixels: they gather and weigh neighbours."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from ....core.errors import require
from ....core.sizes import dims
from ....core.sizes.dims import Shape, Size
from ....layers import ReduceOperation
from ...builder import GraphBuilder
from ...values import I32, I64, Value
from ..table import choice, operator
from .windows import conv_window

Taps: TypeAlias = list[tuple[Value, Value]]  # the indices to read along one axis, each with its weight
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


def _corners(axes: Sequence[Taps], sizes: Shape) -> Iterator[tuple[Value, Value]]:
    """Each combination of the axes' taps, as an index into the flattened image and its weight."""
    for (index, weight), *others in itertools.product(*axes):
        for (inner, factor), size in zip(others, sizes[1:], strict=True):
            index, weight = index * size + inner, weight * factor
        yield index, weight


def _grid_position(coordinate: Value, size: Size, aligned: bool) -> Value:
    return (coordinate + 1) / 2 * (size - 1) if aligned else ((coordinate + 1) * size - 1) / 2


def _taps_around(position: Value, size: Size, reach: int, padding: str, aligned: bool) -> Taps:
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
    aligned, axes = bool(align_corners), []
    for axis, size in enumerate(sizes):
        position = _grid_position(points.at(len(sizes) - 1 - axis, 2), size, aligned)
        axes.append(_taps_around(position, size, reach, padding_mode, aligned))
    terms = [pixels.take(i, 1, 1) * weight.unsqueeze(-1) for i, weight in _corners(axes, tuple(sizes))]
    y = functools.reduce(Value.__add__, terms).reshape((*grid.shape[:-1], channels))
    return y.move_axis(-1, 1).cast(x.dtype)


def _bin_taps(start: Value, length: Value, bins: int, ratio: int, size: Size) -> tuple[Taps, Value]:
    """Along one axis: taps as [regions, bins, samples], and which samples a region has.

    A sample more than a pixel outside the image counts as 0. Without a ratio, there is one a pixel.
    """
    g, start, step = start.builder, start.along(0, 3), (length / bins).along(0, 3)
    counts = start.like(ratio) if ratio > 0 else step.ceil()
    most = (
        ratio if ratio > 0 else g.measured(counts.reduce(ReduceOperation.Max, range(3)).maximum(1).cast(I64))
    )
    samples = g.range(most, start.dtype)
    position = (
        start + g.range(bins, start.dtype).unsqueeze(1) * step + (samples + 0.5) * step / counts.maximum(1)
    )
    taken = (samples < counts).broadcast(position.shape)
    inside = taken & (position >= -1) & (position <= size)
    position = position.clip(0, size - 1)
    before = position.floor()
    pairs = (before, 1 - (position - before)), (before + 1, position - before)
    return [(pixel_index(tap, size), inside.where(weight, 0)) for tap, weight in pairs], taken


@operator("RoiAlign", in_float32=True)
def _roi_align(
    g: GraphBuilder,
    x: Value,
    regions: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    fits = x.rank == 4 and dims.shapes_may_equal(regions.shape, (images.size, 4))
    require(fits and min(output_height, output_width) > 0, f"regions {regions.shape} do not fit {x.shape}")
    regions = regions.reshape((images.size, 4))
    origin = coordinate_transformation_mode or ("half_pixel" if g.node.opset >= 16 else "output_half_pixel")
    shift = choice("coordinate_transformation_mode", origin, {"half_pixel": 0.5, "output_half_pixel": 0})
    (batch, channels, *sizes), ends, axes, taken = x.shape, regions * spatial_scale - shift, [], []
    for axis, bins in enumerate((output_height, output_width)):
        start = ends.at(1 - axis, 1)
        length = ends.at(3 - axis, 1) - start
        taps, mask = _bin_taps(
            start, length if shift else length.maximum(1), bins, sampling_ratio, sizes[axis]
        )
        # As [regions, row samples, column samples, row bins, column bins].
        count, _, samples = mask.shape
        shape = (count, samples, 1, bins, 1) if axis == 0 else (count, 1, samples, 1, bins)
        axes.append([(i.move_axis(2, 1).reshape(shape), w.move_axis(2, 1).reshape(shape)) for i, w in taps])
        taken.append(mask.move_axis(2, 1).reshape(shape))
    pixels = x.move_axis(1, -1).reshape((batch * math.prod(sizes), channels))
    first = (g.range(batch, I32).take(images) * math.prod(sizes)).along(0, 5)
    terms = [
        pixels.take(first + index) * weight.unsqueeze(-1) for index, weight in _corners(axes, tuple(sizes))
    ]
    sampled = (taken[0] & taken[1]).unsqueeze(-1)
    counts = sampled.cast(x.dtype).sum([1, 2], keep=False)
    if choice("mode", mode, {"avg": True, "max": False}):
        y = functools.reduce(Value.__add__, terms).sum([1, 2], keep=False) / counts.maximum(1)
    else:  # of the weighted corners, not of the samples
        largest = sampled.where(functools.reduce(Value.maximum, terms), -math.inf)
        y = counts.eq(0).where(0, largest.reduce(ReduceOperation.Max, [1, 2], False))
    return y.move_axis(-1, 1)


@operator("DeformConv", in_float32=True)
def _deformable_conv(
    g: GraphBuilder,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Value:
    """Gathers what each cell of the kernel sees, and multiplies that by the weights."""
    window, (batch, channels, *sizes) = conv_window(x, w, **geometry), x.shape
    outputs, cells = window.output_sizes(tuple(sizes)), math.prod(window.size)
    fits = dims.shapes_may_equal(offsets.shape, (batch, offset_group * cells * len(sizes), *outputs))
    require(
        fits and min(group, offset_group) > 0, f"offsets {offsets.shape} do not fit an output of {outputs}"
    )
    planes, places, axes = batch * offset_group, math.prod(outputs), []
    offsets = offsets.reshape((planes, cells, len(sizes), places))
    for axis, (size, kernel, stride, dilation, (before, _)) in enumerate(zip(sizes, *window, strict=True)):
        in_kernel = g.range(kernel, x.dtype, -before, dilation).along(axis, len(sizes)).broadcast(window.size)
        in_image = g.range(outputs[axis], x.dtype, 0, stride).along(axis, len(sizes)).broadcast(outputs)
        position = in_kernel.reshape((cells, 1)) + in_image.reshape((places,)) + offsets.at(axis, 2)
        axes.append(_taps_around(position, size, 1, "zeros", False))
    pixels = x.reshape((planes, channels // offset_group, math.prod(sizes))).move_axis(1, 2)
    factor = mask.reshape((planes, cells, places)) if mask else 1
    terms = (
        pixels.take(i, 1, 1) * (weight * factor).unsqueeze(-1) for i, weight in _corners(axes, tuple(sizes))
    )
    depth = w.shape[1] * cells
    seen = functools.reduce(Value.__add__, terms).move_axis(3, 1).reshape((batch, group, depth, places))
    y = (w.reshape((group, w.shape[0] // group, depth)) @ seen).reshape((batch, w.shape[0], *outputs))
    return y + bias.along(1, y.rank) if bias else y
