"""The transforms of Winograd's convolution, for the points 0, +-a (, +-b) and infinity."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ....lowering.view import F32, I64
from ...specs import WINOGRAD_POINTS, WinogradHeader, WinogradInSpec, WinogradOutSpec
from ..simd.blocks import block
from ..simd.flow import Variable, fold, loop, spans, when
from ..simd.formulas import Formula, Operands
from ..simd.instructions import combine
from ..simd.values import (
    Value,
    any_lane,
    constant,
    load,
    load_at,
    minimum,
    muladd,
    stack_memory,
    store,
    store_at,
    where,
)
from .common import Kernel, common_blocks

Line = Sequence[Value]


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


def _corner(p: Any, tile: Value) -> list[Value]:
    """The image, row and column of a tile's first result."""
    return [load_at(p.corners, 3 * tile + i, I64) for i in range(3)]


def _pixel(p: Any, image: Value, y: Value, x: Value) -> Value:
    """The address of a pixel of the padded input."""
    y, x = y - p.top, x - p.left
    address = p.x + ((image * p.height + y) * p.width + x) * p.channels * 4
    return where(y.below(p.height) & x.below(p.width), address, p.padding)


def _over_tiles(run: Callable[..., Any], open_rows: Callable[..., Any]) -> Kernel:
    header, _, _ = common_blocks(WinogradHeader)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        for tile in range(begin, end):
            run(p, operands, tile)
        return 0

    return kernel


def winograd_in(spec: WinogradInSpec) -> Kernel:
    n, lanes = spec.side + 2, spec.lanes

    @block
    def run(p: Any, _: Value, tile: Value) -> None:
        (image, top, left), pixels = _corner(p, tile), stack_memory(8 * n * n)
        with loop(0, n) as i:
            for j in range(n):
                store_at(pixels, i * n + j, _pixel(p, image, top + i * p.gap_y, left + j * p.gap_x))
        out, halfway, pitch = (
            p.transformed + tile * p.channels * (4 * n * n),
            stack_memory(4 * lanes * n * n),
            p.channels * 4,
        )
        for channel, _lanes in spans(p.channels, [lanes]):
            with loop(0, n) as i:
                row = [load_at(load_at(pixels, i * n + j, I64), channel, F32, lanes) for j in range(n)]
                for j, value in enumerate(_spread(row)):
                    store_at(halfway, (i * n + j) * lanes, value)
            with loop(0, n) as k:
                column = [load_at(halfway, (r * n + k) * lanes, F32, lanes) for r in range(n)]
                for r, value in enumerate(_spread(column)):
                    store(value, out + channel * 4 + k * pitch, pitch * (r * n))

    return _over_tiles(run, block(lambda params, bases: params))


def winograd_out(spec: WinogradOutSpec) -> Kernel:
    formula, side, n, lanes = Formula(spec.formula, WinogradHeader), spec.side, spec.side + 2, spec.lanes

    def directly(p: Any, corner: Line, first_column: Value, results: Value) -> None:
        """The transforms would smear an infinity or NaN over the tile."""
        with loop(0, side * side) as pixel, loop(0, lanes) as lane:
            total = Variable(constant(0, F32))
            with loop(0, 3) as i, loop(0, 3) as j:
                y, x = corner[1] + (pixel / side + i) * p.gap_y, corner[2] + (pixel % side + j) * p.gap_x
                cell = _pixel(p, corner[0], y, x)
                weights = (
                    p.weights + (first_column + lane) * p.filter_bytes + i * p.row_bytes + j * p.cell_bytes
                )

                def product(channel: Value, width: int) -> Value:
                    return load_at(cell, channel, F32, width) * load_at(weights, channel, F32, width)

                total.value += fold(
                    p.channels, product, partial(combine, "sum"), constant(0, F32), (lanes, 1)
                )
            store_at(results, pixel * lanes + lane, total.value)

    @block
    def run(p: Any, operands: Operands, tile: Value) -> None:
        image, top, left = corner = _corner(p, tile)
        rows = minimum((p.out_height - top + p.gap_y - 1).cast("int32") / p.gap_y.cast("int32"), side).cast(
            I64
        )
        columns = minimum(
            (p.out_width - left + p.gap_x - 1).cast("int32") / p.gap_x.cast("int32"), side
        ).cast(I64)
        sums, pitch = p.transformed + tile * p.columns * (4 * n * n), p.columns * 4
        halfway, results = stack_memory(4 * lanes * n * side), stack_memory(4 * lanes * side * side)
        operands = formula.skip_rows(operands, (image * p.out_height + top) * p.out_width + left)
        for column, _lanes in spans(p.columns, [lanes]):
            with loop(0, n) as i:
                first = sums + column * 4 + i * n * pitch
                for j, value in enumerate(
                    _gathered([load(first, pitch * j, dtype=F32, lanes=lanes) for j in range(n)])
                ):
                    store_at(halfway, (i * side + j) * lanes, value)
            probe = Variable(constant(0, F32, lanes))
            with loop(0, side) as k:
                line = _gathered([load_at(halfway, (r * side + k) * lanes, F32, lanes) for r in range(n)])
                for r, value in enumerate(line):
                    store_at(results, (r * side + k) * lanes, value)
                probe.value += line[0] + line[-1]  # every cell has a part in these
            with when(any_lane((probe.value * 0).ne(0))):
                directly(p, corner, column, results)
            with loop(0, rows) as y, loop(0, columns) as x:
                here = formula.skip_rows(operands, y * p.gap_y * p.out_width + x * p.gap_x)
                formula.store(here, column, lanes, load_at(results, (y * side + x) * lanes, F32, lanes))

    return _over_tiles(run, block(formula.open))
