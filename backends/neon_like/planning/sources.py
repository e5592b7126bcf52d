"""How the multiply reaches x: in place, or through bands padded and converted in the scratch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from armnn_py import DataType, TensorInfo

from ...lowering import expr as ex
from ...lowering.encoding import encode
from ...lowering.primitives import Convolution, MatMul, Product
from ...lowering.view import ITEM_SIZE, Buffer, View
from ..specs import Call
from ..targets import BFLOAT_PAIRS, Arithmetic
from .builder import Builder, even_bands
from .maps import map_work

_SLACK = 64  # bytes that an incomplete last group or vector may read beyond a band; they count for nothing
_MATRIX_BAND = 16 << 10
_IMAGE_BAND = 32 << 10


class Needs(NamedTuple):
    arithmetic: Arithmetic
    read_together: int  # elements of a run
    granule: int  # rows
    least_rows: int  # of a band


class Band(NamedTuple):
    calls: list[Call]  # that fill it
    begin: int
    end: int
    window: int


class Source(NamedTuple):
    x: View  # [*batch, rows, depth]; the rows' stride means nothing if there are `row_offsets`
    row_offsets: np.ndarray | None
    tap_offsets: np.ndarray
    bands: Callable[[int, int, int], Iterator[Band]]  # of rows `begin` to `end`, given the window of x
    staged: bool


def _in_place(begin: int, end: int, window: int) -> Iterator[Band]:
    yield Band([], begin, end, window)


def staged_zero(p: Product, arithmetic: Arithmetic) -> int:
    """What stands for a real zero once x has the arithmetic's type. Only bytes keep an offset."""
    if ITEM_SIZE[arithmetic.x] > 1:
        return 0
    return p.x_offset + int(np.iinfo(arithmetic.x).min) - int(np.iinfo(p.x.dtype).min)


def _converted(p: Product, arithmetic: Arithmetic, x: View) -> ex.Expr:
    if arithmetic == BFLOAT_PAIRS:
        return encode(ex.load(x), TensorInfo((), DataType.BFloat16))
    value = ex.load(x).cast(arithmetic.x)
    if ITEM_SIZE[arithmetic.x] == 1:
        return (
            value
            if x.dtype == arithmetic.x
            else value ^ ex.literal(np.uint8(128).astype(arithmetic.x), arithmetic.x)
        )
    return value - ex.scalar(p.x_offset, arithmetic.x) if p.x_offset else value


def _usable(p: Product, needs: Needs, depth: int) -> bool:
    same_zero = staged_zero(p, needs.arithmetic) == p.x_offset
    return p.x.dtype == needs.arithmetic.x and same_zero and depth % needs.read_together == 0


def _staging(b: Builder, shape: tuple[int, ...], dtype: str) -> View:
    buffer = Buffer(math.prod(shape) * ITEM_SIZE[dtype])
    b.windowed.add(buffer)
    return View.of(buffer, dtype, shape)


def matrix_source(b: Builder, p: MatMul, needs: Needs) -> Source:
    arithmetic, _, granule, least_rows = needs
    depth, first_tap = p.x.shape[-1], np.zeros(1, np.int64)
    if _usable(p, needs, depth):
        return Source(p.x, None, first_tap, _in_place, False)
    staged = _staging(b, p.x.shape, arithmetic.x)
    convert, row_bytes = map_work(b, staged, _converted(p, arithmetic, p.x)), depth * staged.item_size
    most = min(max(_MATRIX_BAND // row_bytes, least_rows), staged.size // depth)
    scratch = b.scratch((most + granule) * row_bytes + _SLACK)

    def bands(begin: int, end: int, window: int) -> Iterator[Band]:
        for start, stop in even_bands(begin, end, most, granule):
            shift = scratch - start * row_bytes
            yield Band(convert.calls(start * depth, stop * depth, window, shift), start, stop, shift)

    return Source(staged, None, first_tap, bands, True)


def image_taps(p: Convolution) -> tuple[int, int]:
    """A window as so many contiguous runs of so many elements."""
    (height, width), per_group = p.window.size, p.x.shape[-1] // p.groups
    joined = p.groups == 1 and p.window.dilations[1] == 1
    return (height, width * per_group) if joined else (height * width, per_group)


def image_source(b: Builder, p: Convolution, needs: Needs) -> Source:
    """The groups are the batch. A band serves all of them."""
    arithmetic, _, granule, least_rows = needs
    (images, out_height, out_width), window, (taps, depth) = p.positions, p.window, image_taps(p)
    (top, _), (left, _) = window.pads
    reach = [
        (n - 1) * s + span for n, s, span in zip(p.positions[1:], window.strides, window.spans, strict=True)
    ]
    channels, size = p.x.shape[-1], ITEM_SIZE[arithmetic.x]
    padded = top or left or reach[0] > p.x.shape[1] or reach[1] > p.x.shape[2]
    in_place = not padded and _usable(p, needs, depth)
    image = p.x if in_place else _staging(b, (images, *reach, channels), arithmetic.x)
    _, height, width, _ = image.shape

    def grid(counts: tuple[int, ...], steps: tuple[int, ...]) -> np.ndarray:
        offsets = np.zeros(1, np.int64)
        for count, step in zip(counts, steps, strict=True):
            offsets = np.add.outer(offsets, np.arange(count) * (step * channels * size)).ravel()
        return offsets

    row_offsets = grid(p.positions, (height * width, window.strides[0] * width, window.strides[1]))
    tap_offsets = grid(
        (window.size[0], taps // window.size[0]), (window.dilations[0] * width, window.dilations[1])
    )
    x = image.strided((p.groups, len(row_offsets), depth), (channels // p.groups, 0, 1))
    if in_place:
        return Source(x, row_offsets, tap_offsets, _in_place, False)

    kept = (images, min(p.x.shape[1], height - top), min(p.x.shape[2], width - left), channels)
    fill = map_work(b, image, ex.scalar(staged_zero(p, arithmetic), arithmetic.x)) if padded else None
    copy = None
    if min(kept) > 0:
        copy = map_work(
            b, image.box((0, top, left, 0), kept), _converted(p, arithmetic, p.x.box((0,) * 4, kept))
        )

    def copied_before(element: int) -> int:
        n, y, column = (
            element // (height * width * channels),
            element // (width * channels) % height - top,
            element % (width * channels),
        )
        across = min(max(column - left * channels, 0), kept[2] * channels) if 0 <= y < kept[1] else 0
        return (n * kept[1] + min(max(y, 0), kept[1])) * kept[2] * channels + across

    pixel_bytes = channels * size * math.prod(window.strides)
    most = max(_IMAGE_BAND // pixel_bytes, 3 * min(window.spans[0] - 1, out_height) * out_width, least_rows)
    most = min(most, len(row_offsets))
    extent = ((window.spans[0] - 1) * width + window.spans[1]) * channels
    longest = min(most + granule, len(row_offsets))
    widest = int((row_offsets[longest - 1 :] - row_offsets[: len(row_offsets) - longest + 1]).max())
    scratch = b.scratch(widest + extent * size + _SLACK)

    def bands(begin: int, end: int, source_window: int) -> Iterator[Band]:
        for start, stop in even_bands(begin, end, most, granule):
            low, high = int(row_offsets[start]) // size, int(row_offsets[stop - 1]) // size + extent
            shift = scratch - low * size
            calls = fill.calls(low, high, 0, shift) if fill else []
            if copy and (first := copied_before(low)) < (last := copied_before(high)):
                calls += copy.calls(first, last, source_window, shift)
            yield Band(calls, start, stop, shift)

    return Source(x, row_offsets, tap_offsets, bands, True)
