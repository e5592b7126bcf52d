"""The transforms of Winograd's convolution, for the points 0, +-a (, +-b) and infinity."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from ....lowering.view import F32, I32, I64, ITEM_SIZE
from ...specs import WINOGRAD_POINTS, WinogradHeader, WinogradInSpec, WinogradOutSpec
from ..simd.blocks import block
from ..simd.flow import Variable, fold, loop, spans, when
from ..simd.formulas import Formula, Operands
from ..simd.instructions import convert
from ..simd.values import (
    Vector,
    any_lane,
    concat,
    constant,
    fold_lanes,
    lane_numbers,
    load,
    load_at,
    maximum,
    minimum,
    muladd,
    stack_memory,
    store,
    store_at,
    where,
)
from .common import Kernel, common_blocks

Line = Sequence[Vector]

# As `_size` gives them: a float's exponent starts at bit 23.
_MOST_BITS_LOST = 7 << 23
_NEAR_OVERFLOW = 127 + 118 << 23  # from here on the transform itself may overflow


def _spread(d: Line) -> Line:
    """For each point, the product of (x - other points), with the line's cells as the powers of x."""
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    a, b = WINOGRAD_POINTS[4]
    first, last = (muladd(d[i], (a * b) ** 2, muladd(d[i + 2], -a * a - b * b, d[i + 4])) for i in (0, 1))
    middle = []
    for point, other in ((a, b), (b, a)):
        even, odd = (muladd(d[i], -other * other, d[i + 2]) for i in (2, 1))
        middle += [muladd(odd, point, even), muladd(odd, -point, even)]
    return [first, *middle, last]


def _gathered(m: Line) -> Line:
    """Result i sums the cells times their points to the power i."""
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    a, b = WINOGRAD_POINTS[4]
    even, odd = (m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])
    return [
        m[0] + even[0] + even[1],
        muladd(odd[0], a, odd[1] * b),
        muladd(even[0], a**2, even[1] * b**2),
        muladd(odd[0], a**3, muladd(odd[1], b**3, m[5])),
    ]


def corner(p: Any, tile: Vector, side: int) -> list[Vector]:
    """The image, row and column of a tile's first result. With dilation d, d tiles interleave."""

    def divided(a: Vector, b: Vector) -> tuple[Vector, Vector]:
        quotient = (a.cast(I32) / b.cast(I32)).cast(I64)
        return quotient, a - quotient * b

    line, across = divided(tile, p.tiles_across)
    image, down = divided(line, p.tiles_down)
    top, left = Variable(down * side), Variable(across * side)
    with when(p.gap_y + p.gap_x > 2):
        for start, index, gap in ((top, down, p.gap_y), (left, across, p.gap_x)):
            group, phase = divided(index, gap)
            start.value = group * side * gap + phase
    return [image, top.value, left.value]


def _pixel(p: Any, image: Vector, y: Vector, x: Vector, size: int) -> Vector:
    """The address of a pixel of the padded input."""
    y, x = y - p.top, x - p.left
    address = p.x + ((image * p.height + y) * p.width + x) * p.channels * size
    return where(y.below(p.height) & x.below(p.width), address, p.padding)


def over_tiles(run: Callable[..., Any], open_rows: Callable[..., Any]) -> Kernel:
    header, _, _ = common_blocks(WinogradHeader)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        for tile in range(begin, end):
            run(p, operands, tile)
        return 0

    return kernel


def spread_tile(
    p: Any,
    tile: Vector,
    side: int,
    lanes: int,
    types: tuple[str, str],
    read: Callable[[Vector, Vector], Vector],
    spread: Callable[[Line], Line],
) -> None:
    """`read(pixel, channel)` takes x from the first type to the second."""
    n, dtype, size, pixel_bytes = side + 2, types[1], ITEM_SIZE[types[1]], p.channels * ITEM_SIZE[types[0]]
    (image, top, left), pixels = corner(p, tile, side), stack_memory(8 * 8 * n)
    across = lane_numbers(8, I64) * p.gap_x + (left - p.left)
    offsets, inside = across * pixel_bytes, across.below(p.width)
    with loop(0, n) as i:
        y = top - p.top + i * p.gap_y
        line = p.x + (image * p.height + y) * p.width * pixel_bytes
        store_at(pixels, i * 8, where(y.below(p.height), where(inside, offsets + line, p.padding), p.padding))
    pitch, halfway = p.channels * size, stack_memory(size * lanes * n * n)
    out = p.transformed + tile * pitch * (n * n)
    for channel, _lanes in spans(p.channels, [lanes]):
        with loop(0, n) as i:
            row = [read(load_at(pixels, i * 8 + j, I64), channel) for j in range(n)]
            for j, value in enumerate(spread(row)):
                store_at(halfway, (i * n + j) * lanes, value)
        with loop(0, n) as k:
            column = [load_at(halfway, (r * n + k) * lanes, dtype, lanes) for r in range(n)]
            for r, value in enumerate(spread(column)):
                store(value, out + channel * size + k * pitch, pitch * (r * n))


def gathered_tile(
    sums: Vector,
    pitch: Vector,
    side: int,
    lanes: int,
    dtype: str,
    across: Callable[[Line], Line],
    down: Callable[[Line], Line],
) -> Iterator[tuple[Vector, Vector]]:
    """A vector of each result, with its place in [side, side, lanes]. The cells are `pitch` bytes apart."""
    n = side + 2
    halfway = stack_memory(ITEM_SIZE[dtype] * lanes * n * side)
    with loop(0, n) as i:
        first = sums + i * n * pitch
        for j, value in enumerate(
            across([load(first, pitch * j, dtype=dtype, lanes=lanes) for j in range(n)])
        ):
            store_at(halfway, (i * side + j) * lanes, value)
    with loop(0, side) as k:
        line = [load_at(halfway, (r * side + k) * lanes, dtype, lanes) for r in range(n)]
        for r, value in enumerate(down(line)):
            yield (r * side + k) * lanes, value


def results_inside(p: Any, top: Vector, left: Vector, side: int) -> list[Vector]:
    """How many of a tile's rows, and of its columns."""
    return [
        reduce(operator.add, [(left_over > gap * i).cast(I64) for i in range(side)])
        for left_over, gap in ((p.out_height - top, p.gap_y), (p.out_width - left, p.gap_x))
    ]


def _floats_at(address: Vector, index: Vector, dtype: str, lanes: int) -> Vector:
    return convert(load_at(address, index, dtype, lanes), F32)


def winograd_in(spec: WinogradInSpec) -> Kernel:
    @block
    def run(p: Any, _: Vector, tile: Vector) -> None:
        read = partial(_floats_at, dtype=spec.dtype, lanes=spec.lanes)
        spread_tile(p, tile, spec.side, spec.lanes, (spec.dtype, F32), read, _spread)

    return over_tiles(run, block(lambda params, bases: params))


def _size(value: Vector) -> Vector:
    """An int32 that orders floats by their magnitude, with NaN above infinity."""
    return value.bitcast(I32) & 0x7FFFFFFF


def winograd_out(spec: WinogradOutSpec) -> Kernel:
    """A result is what is left when a tile's sums cancel, and has their rounding errors.

    So a pixel whose results are all far smaller than the tile's largest is computed again, directly.
    That keeps a huge value, an infinity or a NaN in the windows that hold it.
    """
    formula, side, n, lanes = Formula(spec.formula, WinogradHeader), spec.side, spec.side + 2, spec.lanes

    def dot(a: Vector, b: Vector, count: Vector) -> Vector:
        def product(index: Vector, width: int) -> Vector:
            return _floats_at(a, index, spec.dtype, width) * _floats_at(b, index, spec.dtype, width)

        return fold(count, product, operator.add, constant(0, F32), (lanes, 1), summing=True)

    def sizes_at(cell: Vector, index: Vector, width: int) -> Vector:
        return _size(_floats_at(cell, index, spec.dtype, width))

    def directly(p: Any, here: Operands, pixel: Line, finite: Vector) -> None:
        (image, top, left), cells = pixel, stack_memory(8 * 9)
        results, bits = stack_memory(4 * lanes), Variable(constant(0, I32))
        with loop(0, 9) as tap:
            cell = _pixel(p, image, top + tap / 3 * p.gap_y, left + tap % 3 * p.gap_x, ITEM_SIZE[spec.dtype])
            store_at(cells, tap, cell)
            bits.value |= fold(p.channels, partial(sizes_at, cell), operator.or_, bits.value, (lanes, 1))
        blank = finite & bits.value.eq(0)  # as in a black border, where there is nothing to multiply
        for column, _lanes in spans(p.columns, [lanes]):
            store(constant(0, F32, lanes), results)
            with when(~blank), loop(0, lanes) as lane, loop(0, 9) as tap:
                cell, weights = load_at(cells, tap, I64), p.weights + (column + lane) * p.filter_bytes
                weights += tap / 3 * p.row_bytes + tap % 3 * p.cell_bytes
                store_at(results, lane, load_at(results, lane, F32) + dot(cell, weights, p.channels))
            formula.store(here, column, lanes, load(results, dtype=F32, lanes=lanes))

    @block
    def run(p: Any, operands: Operands, tile: Vector) -> None:
        image, top, left = corner(p, tile, spec.side)
        rows, columns = results_inside(p, top, left, side)
        sums, pitch = p.transformed + tile * p.columns * (4 * n * n), p.columns * 4
        results = stack_memory(4 * lanes * side * side)
        operands = formula.skip_rows(operands, (image * p.out_height + top) * p.out_width + left)
        largest_sums, largest_results = Variable(constant(0, I32, lanes)), stack_memory(4 * lanes * side**2)
        store(constant(0, I32, lanes * side**2), largest_results)

        def pixel_at(y: Vector, x: Vector) -> Operands:
            return formula.skip_rows(operands, y * p.gap_y * p.out_width + x * p.gap_x)

        def across(line: Line) -> Line:
            # Weights of 0 can keep a huge cell out of every result, but not out of these sums.
            largest_sums.value = reduce(maximum, map(_size, (*line[:2], line[-1])), largest_sums.value)
            return _gathered(line)

        for column, _lanes in spans(p.columns, [lanes]):
            for at, value in gathered_tile(sums + column * 4, pitch, side, lanes, F32, across, _gathered):
                store_at(results, at, value)
                store_at(largest_results, at, maximum(load_at(largest_results, at, I32, lanes), _size(value)))
            together = side if formula.has_polynomial else 1
            with loop(0, rows) as y, loop(0, columns, together) as x:
                picked = [x, *(minimum(x + i, columns - 1) for i in range(1, together))]
                found = concat([load_at(results, (y * side + i) * lanes, F32, lanes) for i in picked])
                formula.store_rows([pixel_at(y, i) for i in picked], column, lanes, found)
        sizes = load(largest_results, dtype=I32, lanes=lanes * side**2).split(lanes)
        largest = fold_lanes(reduce(maximum, sizes, largest_sums.value), maximum)
        finite = largest < _NEAR_OVERFLOW
        too_small = where(finite, largest - _MOST_BITS_LOST, 0x7FFFFFFF)
        with when(~any_lane(reduce(minimum, sizes) > too_small)), loop(0, rows) as y, loop(0, columns) as x:
            own = load_at(largest_results, (y * side + x) * lanes, I32, lanes)
            with when(~any_lane(own > too_small)):
                directly(p, pixel_at(y, x), (image, top + y * p.gap_y, left + x * p.gap_x), finite)

    return over_tiles(run, block(formula.open))
