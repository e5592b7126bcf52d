"""The multiply on AMX.

A register takes up to 16 evenly spaced rows of x, in whole steps. It finds them where they lie, or else in a
band that is first gathered in that form. A tile of x meets a block of panels, while the next block is
fetched. The vector units pass one tile's sums through the epilogue between the steps of the next.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from ....lowering.view import I8, I32, I64, U8
from ...specs import AMX_SHARE_BITS, AmxMultiplySpec, MultiplyHeader
from ...targets import AMX_STEP, AMX_TILE, CACHE_LINE, MIXED_DOT
from ..simd import amx, instructions, trace
from ..simd.blocks import block
from ..simd.flow import Variable, loop, when, while_below
from ..simd.formulas import Formula, Operands, read_header
from ..simd.values import (
    Vector,
    concat,
    constant,
    first_lanes,
    fold_lanes,
    load,
    load_at,
    load_where,
    maximum,
    minimum,
    stack_memory,
    store,
    where,
)
from .common import SHORT_FORMULA, Kernel, side_by_side
from .rows import RowCursor

_ROW_BYTES = 4 * AMX_TILE.columns  # of the sums, and of a panel
_PAGE = 4096
_STEP_OF_WEIGHTS = AMX_STEP * AMX_TILE.columns  # bytes


def _counter() -> Variable:
    return Variable(constant(0, I64))


def _term(p: Any, row: Vector, x_type: str) -> Vector:
    size = 4 * trace.target().lanes
    total = Variable(constant(0, I32, size // 4))
    with loop(0, p.taps * p.depth, size) as k:
        factors = [load(row, k, dtype=U8, lanes=size), constant(1, I8, size)]
        total.value = instructions.multiply_add(
            MIXED_DOT, total.value, *factors[:: 1 if x_type == U8 else -1]
        )
    return fold_lanes(total.value, operator.add) * p.weight_offset.cast(I32)


def _gather(spec: AmxMultiplySpec, p: Any, x: Vector, first: Vector, end: Vector) -> None:
    """A run's last vector is filled up with zeros, which the next run overwrites."""
    whole, row = p.depth & -AMX_STEP, Variable(first)
    rest = first_lanes(p.depth - whole, AMX_STEP)
    with while_below(row, end):
        cursor = RowCursor(p, x, row.value)
        rows = cursor.run_end(end) - row.value
        start = p.gathered + (row.value - first) * p.gathered_row
        with loop(0, p.taps) as tap:
            source, target = cursor.address.value + load_at(p.tap_offsets, tap, I64), start + tap * p.depth
            with when(whole > 0), loop(0, rows) as i, loop(0, whole, AMX_STEP) as k:
                store(load(source + i * p.x_row, k, dtype=U8, lanes=64), target + i * p.gathered_row, k)
            with when(whole < p.depth), loop(0, rows) as i:
                last = load_where(rest, source + whole, i * p.x_row, dtype=U8)
                store(last, target + whole, i * p.gathered_row)
        with loop(start, start + rows * p.gathered_row, p.gathered_row) as each:
            store(constant(0, U8, AMX_STEP), each, p.taps * p.depth)
            if spec.row_terms:
                store(_term(p, each, spec.arithmetic.x), each, p.gathered_row - 4)
        row.value += rows


class _Strip(NamedTuple):
    """The rows of x that one register takes."""

    address: Vector
    first: Vector
    height: Vector


class _Strips:
    """Cuts a band into strips. The last of a run moves up to end with it, so that heights seldom change."""

    def __init__(self, p: Any, x: Vector, first: Vector, end: Vector) -> None:
        self._p, self._x, self._end = p, x, end
        self.row, self._run_start, self._run_end = Variable(first), Variable(first), Variable(first)
        self._origin = _counter()  # where row 0 would be

    def next(self) -> _Strip:
        """Has no height beyond the band."""
        p, row = self._p, self.row.value
        with when((row >= self._run_end.value) & (row < self._end)):
            cursor = RowCursor(p, self._x, row)
            self._origin.value = cursor.address.value - row * p.x_row
            self._run_start.value, self._run_end.value = row, cursor.run_end(self._end)
        self.row.value = stop = minimum(row + p.strip_rows, self._run_end.value)
        first = where(row < self._end, maximum(stop - p.strip_rows, self._run_start.value), stop)
        return _Strip(self._origin.value + first * p.x_row, first, stop - first)


class _PendingTile:
    """The last tile's sums, in memory, and how many of their rows have passed the epilogue."""

    def __init__(self, spec: AmxMultiplySpec, formula: Formula, p: Any, operands: Operands) -> None:
        self._spec, self._formula, self._p, self._operands = spec, formula, p, operands
        self.sums = stack_memory(AMX_TILE.rows * _ROW_BYTES)
        self._first, self._rows, self._column, self._x, self._done = (_counter() for _ in range(5))
        self._initial = Variable(constant(0, spec.arithmetic.accumulator, AMX_TILE.columns))

    def begin(self, strip: _Strip, rows: Vector, column: Vector, initial: Vector) -> None:
        self._first.value, self._x.value, self._done.value = strip.first, strip.address, constant(0, I64)
        self._rows.value, self._column.value = rows, column
        self._initial.value = load(initial, dtype=self._spec.arithmetic.accumulator, lanes=AMX_TILE.columns)

    def finish(self, until: Vector | int) -> None:
        formula, p, width, rows = self._formula, self._p, AMX_TILE.columns, self._rows.value
        together = max(side_by_side(formula) // width, 2 if formula.weight <= SHORT_FORMULA else 1)
        with while_below(self._done, minimum(rows, until)):
            done, column = self._done.value, self._column.value
            picked = [done, *(minimum(done + i, rows - 1) for i in range(1, together))]
            places = [formula.skip_rows(self._operands, self._first.value + row) for row in picked]
            with when(p.fetches_results.ne(0)):
                for place in places:
                    formula.prefetch(formula.skip_rows(place, 2 * p.strip_rows), column, width)
            results = [
                load_at(self.sums, row * width, self._spec.arithmetic.accumulator, width) for row in picked
            ]
            results = [sums + self._initial.value for sums in results]
            if self._spec.row_terms:
                terms = [load(self._x.value, (row + 1) * p.x_row - 4, dtype=I32) for row in picked]
                results = list(map(operator.sub, results, terms))
            formula.store_rows(places, column, width, concat(results), {})
            self._done.value = done + together


def _fetch(ahead: Variable, size: Vector) -> None:
    """Lines are taken from eight pages in turn, since memory serves several streams faster than one."""
    with loop(ahead.value, ahead.value + size, CACHE_LINE) as at:
        instructions.prefetch(at & -8 * _PAGE | at << 6 & 7 * _PAGE | at >> 3 & _PAGE - CACHE_LINE)
    ahead.value += size


class _Band:
    """`p` describes x as the registers find it."""

    def __init__(self, spec: AmxMultiplySpec, p: Any, pending: _PendingTile, heights: Variable) -> None:
        self._x_type, self._p, self._pending, self._heights = spec.arithmetic.x, p, pending, heights
        self._next_weights = _counter()

    def multiply(self, x: Vector, first: Vector, end: Vector, weights: Vector, initial: Vector) -> None:
        p = self._p
        with loop(0, p.panels, p.block_panels) as block_start:
            block_end, strips = minimum(block_start + p.block_panels, p.panels), _Strips(p, x, first, end)
            following = where(end < p.rows, weights, p.upcoming)
            self._next_weights.value = where(
                block_end < p.panels, weights + block_end * p.panel_bytes, following
            )
            with while_below(strips.row, end):
                upper, lower = strips.next(), strips.next()
                self._configure(upper.height, lower.height)
                with loop(block_start, block_end) as panel:
                    self._sum((upper, lower), weights + panel * p.panel_bytes)
                    column = minimum(p.first_column + panel * AMX_TILE.columns, p.columns - AMX_TILE.columns)
                    self._pending.begin(
                        upper, strips.row.value - upper.first, column, initial + panel * _ROW_BYTES
                    )
        self._pending.finish(AMX_TILE.rows)

    def _configure(self, upper: Vector, lower: Vector) -> None:
        lower = where(lower > 0, lower, upper)
        with when(self._heights.value.ne(both := upper << 8 | lower)):
            amx.configure(upper, lower)
            self._heights.value = both

    def _sum(self, strips: tuple[_Strip, _Strip], panel: Vector) -> None:
        p, weights, due = self._p, Variable(panel), _counter()
        for register in (*amx.SUMS[0], *amx.SUMS[1]):
            amx.zero(register)
        with (
            loop(0, p.taps) as tap,
            loop(offset := load_at(p.tap_offsets, tap, I64), offset + p.depth, AMX_STEP) as k,
        ):
            for down, strip in enumerate(strips):
                with when(strip.height > 0):
                    amx.load_tile(amx.X[down], strip.address + k, p.x_row)
                    for across in (0, 1):
                        if not down:
                            amx.load_tile(
                                amx.WEIGHTS[across], weights.value + 64 * across, _ROW_BYTES, once=True
                            )
                        amx.multiply_add(
                            self._x_type, amx.SUMS[down][across], amx.X[down], amx.WEIGHTS[across]
                        )
            weights.value += _STEP_OF_WEIGHTS
            _fetch(self._next_weights, p.prefetch_step)
            due.value += p.finished_a_step
            self._pending.finish(due.value >> AMX_SHARE_BITS)
        for down, strip in enumerate(strips):
            with when(strip.height > 0):
                sums = self._pending.sums + (strip.first - strips[0].first) * _ROW_BYTES
                for across in (0, 1):
                    amx.store_tile(amx.SUMS[down][across], sums + 64 * across, _ROW_BYTES)


def _as_gathered(p: Any) -> Any:
    """One run of evenly spaced rows, if x is gathered."""
    changes = {
        "x_row": p.gathered_row,
        "line_skip": 0,
        "image_skip": 0,
        "taps": 1,
        "depth": p.panel_bytes >> 5,
    }
    gathers = p.gathered_row > 0
    return p._replace(**{name: where(gathers, new, getattr(p, name)) for name, new in changes.items()})


def amx_multiply(spec: AmxMultiplySpec) -> Kernel:
    formula = Formula(spec.formula, MultiplyHeader)

    @block
    def run(params: Vector, bases: Vector, begin: Vector, end: Vector) -> None:
        p, unit, heights = read_header(MultiplyHeader, params, bases), Variable(begin), _counter()
        seen = _as_gathered(p)
        with while_below(unit, end):
            batch, first = unit.value / p.rows, unit.value % p.rows
            rows = minimum(minimum(p.rows - first, end - unit.value), p.band_rows)
            outer, plane = batch / p.planes, batch % p.planes
            x = Variable(p.x + outer * p.x_outer + plane * p.x_plane)
            with when(p.gathered_row > 0):
                _gather(spec, p, x.value, first, first + rows)
                x.value = p.gathered - first * p.gathered_row
            pending = _PendingTile(spec, formula, seen, formula.open(params, bases, outer, plane))
            weights = p.weights + outer * p.weights_outer + plane * p.weights_plane
            band = _Band(spec, seen, pending, heights)
            band.multiply(x.value, first, first + rows, weights, p.initial + plane * p.initial_plane)
            unit.value += rows
        amx.release()

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        run(params, bases, begin, end)
        return 0

    return kernel
