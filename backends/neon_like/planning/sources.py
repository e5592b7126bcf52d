"""How the multiply reaches x: in place, or through bands padded and converted in the scratch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armnn_py.core.sizes import is_multiple, never_above, typical
from armnn_py.core.sizes.dims import Shape, Size, ceil_divide

from ...lowering import expr as ex
from ...lowering.primitives import Convolution, MatMul, Product
from ...lowering.view import F32, ITEM_SIZE, U16, Buffer, View
from ..targets import Arithmetic
from .builder import Builder
from .maps import map_work
from .routines import Number, clamp, maximum, minimum

_SLACK = 64  # bytes that an incomplete last group or vector may read beyond a band; they count for nothing
# Bytes: zeroing only the ends of such a line saves more than its three further calls cost. By lanes.
_LONG_LINE = {4: 512, 8: 2048, 16: 2048}


class Needs(NamedTuple):
    arithmetic: Arithmetic
    read_together: int  # elements of a run
    granule: int  # rows
    least_rows: int  # of a band
    short_runs: bool  # see MultiplySpec


@dataclass(eq=False, repr=False)
class Planar(Convolution):
    """x is a view [N, H, C, W]. Staged in that order, it is an image of one channel and H * C lines."""


def planes_of(p: Convolution) -> int:
    """How many staged lines one line of the image makes."""
    return p.x.shape[2] if isinstance(p, Planar) else 1


def _image_shape(p: Convolution) -> Shape:
    images, height, *rest = p.x.shape
    return (images, height * rest[0], rest[1], 1) if isinstance(p, Planar) else p.x.shape


class Skips(NamedTuple):
    """See MultiplyHeader."""

    line_rows: Size = 0
    line_skip: Size = 0
    image_rows: Size = 0
    image_skip: Size = 0


Band = tuple[Number, Number, Number]  # its first row, its end, and the window through which x is read


class RowSource(NamedTuple):
    """`bands(begin, end, window)` is a loop over those rows, whose every turn finds its band staged."""

    x: View  # [*batch, rows, depth]
    skips: Skips
    tap_offsets: list[Size]  # bytes
    bands: Callable[[Number, Number, Number], AbstractContextManager[Band]]
    staged: bool


def _in_place(begin: Number, end: Number, window: Number) -> AbstractContextManager[Band]:
    return nullcontext((begin, end, window))


def _converted(p: Product, arithmetic: Arithmetic, x: View) -> ex.Expr:
    if arithmetic.x == U16:
        return ex.load(x) if x.dtype == U16 else ex.load(x).cast(F32).to_bfloat16()
    value = ex.load(x).cast(arithmetic.x)
    if ITEM_SIZE[arithmetic.x] == 1:
        return (
            value
            if x.dtype == arithmetic.x
            else value ^ ex.literal(np.uint8(128).astype(arithmetic.x), arithmetic.x)
        )
    return value - ex.scalar(p.x_offset, arithmetic.x) if p.x_offset else value


def _usable(p: Product, needs: Needs, depth: int) -> bool:
    same_zero = needs.arithmetic.zero_of(p.x.dtype, p.x_offset) == p.x_offset
    return p.x.dtype == needs.arithmetic.x and same_zero and is_multiple(depth, needs.read_together)


def _staging(b: Builder, shape: tuple[int, ...], dtype: str) -> View:
    buffer = Buffer(math.prod(shape) * ITEM_SIZE[dtype])
    b.windowed.add(buffer)
    return View.of(buffer, dtype, shape)


def matrix_source(b: Builder, p: MatMul, needs: Needs) -> RowSource:
    arithmetic, _, granule, least_rows, _ = needs
    depth, rows = p.x.shape[-1], math.prod(p.x.shape[:-1])
    if _usable(p, needs, depth):
        return RowSource(p.x, Skips(), [0], _in_place, False)
    staged = _staging(b, p.x.shape, arithmetic.x)
    convert, row_bytes = map_work(b, staged, _converted(p, arithmetic, p.x)), depth * staged.item_size
    most = max(b.blocking.matrix_band // typical(row_bytes), least_rows)
    scratch = b.scratch(minimum(most + granule, rows) * row_bytes + _SLACK)

    @contextmanager
    def bands(begin: Number, end: Number, window: Number) -> Iterator[Band]:
        with b.bands(begin, end, rows, most, granule) as (start, stop):
            shift = scratch - start * row_bytes  # puts the band's first row at the start of the scratch
            convert.calls(start * depth, stop * depth, window, shift)
            yield start, stop, shift

    return RowSource(staged, Skips(), [0], bands, True)


def image_taps(p: Convolution) -> tuple[int, int]:
    """A window as so many contiguous runs of so many elements."""
    (height, width), per_group = p.window.size, _image_shape(p)[-1] // p.groups
    joined = p.groups == 1 and p.window.dilations[1] == 1
    return (height, width * per_group) if joined else (height * width, per_group)


def image_source(b: Builder, p: Convolution, needs: Needs) -> RowSource:
    """A row is an output pixel's window. The groups are the batch, and a band serves all of them."""
    (images, out_height, out_width), window, (taps, depth) = p.positions, p.window, image_taps(p)
    # How far the windows reach along each axis, from the start of the padding.
    reach = [
        (n - 1) * s + span for n, s, span in zip(p.positions[1:], window.strides, window.spans, strict=True)
    ]
    margins = [before for before, _ in window.pads] + [
        r - n for r, n in zip(reach, _image_shape(p)[1:3], strict=True)
    ]
    # Without pads, a guard that they stay inside holds at most sizes. With them, staging is right at all.
    unpadded = all(never_above(pad, 0) for pair in window.pads for pad in pair)
    padded = not all(margin <= 0 if unpadded else never_above(margin, 0) for margin in margins)
    channels, size = _image_shape(p)[-1], ITEM_SIZE[needs.arithmetic.x]
    in_place = not (padded or needs.short_runs or isinstance(p, Planar)) and _usable(p, needs, depth)
    image = p.x if in_place else _staging(b, (images, *reach, channels), needs.arithmetic.x)
    (_, height, width, _), rows = image.shape, math.prod(p.positions)
    # Elements from one window to the next: across, down, and to the next image.
    across, down, onward = (
        n * channels for n in (window.strides[1], window.strides[0] * width, height * width)
    )
    skips = Skips(out_width, down - out_width * across, out_height * out_width, onward - out_height * down)
    skips = skips._replace(image_skip=0) if images == 1 else skips
    tap_offsets = [
        (y * window.dilations[0] * width + x * window.dilations[1]) * channels * size
        for y in range(window.size[0])
        for x in range(taps // window.size[0])
    ]
    x = image.strided((p.groups, rows, depth), (channels // p.groups, across, 1))
    in_bytes = skips._replace(line_skip=skips.line_skip * size, image_skip=skips.image_skip * size)
    bands = _in_place if in_place else _image_bands(b, p, needs, image, padded, across, skips)
    return RowSource(x, in_bytes, tap_offsets, bands, not in_place)


def _padding(
    b: Builder, p: Convolution, image: View, kept: Shape, zero: ex.Expr
) -> Callable[[Number, Number, Number], None]:
    """Zeroes at least the padding between two positions of the image. The copy comes after it."""
    (images, height, width, channels), (top, _), (left, _) = image.shape, *p.window.pads
    whole, line, margin = map_work(b, image, zero), width * channels, p.window.spans[1] - 1
    long_lines = typical(line) * image.item_size >= _LONG_LINE[b.target.lanes] and typical(
        width
    ) >= 8 * typical(margin)
    if not (long_lines and images == 1 and left <= margin and width - left - kept[2] <= margin):
        return lambda low, high, shift: whole.calls(low, high, 0, shift)
    columns = (0, width - margin) if margin else ()
    sides = [(x, map_work(b, image.box((0, 0, x, 0), (1, height, margin, channels)), zero)) for x in columns]

    def fill(low: Number, high: Number, shift: Number) -> None:
        whole.calls(low, minimum(high, top * line), 0, shift)
        whole.calls(maximum(low, (top + kept[1]) * line), high, 0, shift)
        run = margin * channels
        for column, side in sides:  # its elements before a position: of whole lines, and of a part of one
            begin, end = (n // line * run + clamp(n % line - column * channels, run) for n in (low, high))
            side.calls(begin, end, 0, shift)

    return fill


def _image_bands(
    b: Builder, p: Convolution, needs: Needs, image: View, padded: bool, across: Size, skips: Skips
) -> Callable[[Number, Number, Number], AbstractContextManager[Band]]:
    """`image` is x with its padding, of which a band stages one stretch. Positions count its elements."""
    arithmetic, _, granule, least_rows, short_runs = needs
    (images, height, width, channels), window, size = image.shape, p.window, image.item_size
    (top, _), (left, _) = window.pads
    rows, line = math.prod(p.positions), width * channels
    # The part of x that any window sees.
    _, x_height, x_width, _ = _image_shape(p)
    kept = (images, minimum(x_height, height - top), minimum(x_width, width - left), channels)
    zero = ex.scalar(arithmetic.zero_of(p.x.dtype, p.x_offset), arithmetic.x)
    fill = _padding(b, p, image, kept, zero) if padded else None
    copy = None
    if all(count > 0 for count in kept):
        seen = (images, kept[1] // p.x.shape[2], p.x.shape[2], kept[2]) if isinstance(p, Planar) else kept
        target = image.box((0, top, left, 0), kept).reshape(seen)
        copy = map_work(b, target, _converted(p, arithmetic, p.x.box((0,) * 4, seen)))

    def start_of(row: Number) -> Number:
        skipped = 0 if images == 1 else row // skips.image_rows * skips.image_skip
        return row * across + row // skips.line_rows * skips.line_skip + skipped

    def copied_before(position: Number) -> Number:
        """How many of `copy`'s elements lie before a position: whole images, whole lines, and part of one."""
        lines, kept_line = position // line, kept[2] * channels
        whole = 0 if images == 1 else lines // height
        partial = clamp(position - lines * line - left * channels, kept_line)
        inside = (lines - whole * height - top) * kept_line + partial
        return whole * (kept[1] * kept_line) + clamp(inside, kept[1] * kept_line)

    # Neighbouring bands both stage the lines that their windows share. Three times as many keep that small.
    span = typical(window.spans[0]) // planes_of(p)
    shared = 3 * min(span - 1, typical(p.positions[1])) * p.positions[2]
    pixel_bytes = typical(channels * size * math.prod(window.strides))
    most = maximum(max(b.blocking.image_band // pixel_bytes, least_rows), shared)
    extent = (window.spans[0] - 1) * line + window.spans[1] * channels  # of one window
    # From a band's first window to its last: a step for each row, and a skip after each line and image.
    steps = most + granule - 1
    ends = (skips.line_rows, skips.line_skip), (skips.image_rows, skips.image_skip)
    widest = steps * across + sum(ceil_divide(steps, period) * maximum(skip, 0) for period, skip in ends)
    beyond = granule * across if short_runs else 0
    scratch = b.scratch((minimum(widest + extent, image.size) + beyond) * size + _SLACK)

    @contextmanager
    def bands(begin: Number, end: Number, source_window: Number) -> Iterator[Band]:
        with b.bands(begin, end, rows, most, granule) as (start, stop):
            low, high = start_of(start), start_of(stop - 1) + extent
            shift = scratch - low * size
            if fill:
                fill(low, high, shift)
            if copy:
                copy.calls(copied_before(low), copied_before(high), source_window, shift)
            yield start, stop, shift

    return bands
