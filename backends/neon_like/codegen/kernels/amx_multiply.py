"""The multiply on AMX.

Its registers load evenly spaced rows of whole steps, so a band of x is first gathered in that form. Each
panel of weights then meets every tile of the band, while the next panel is fetched.
"""

from __future__ import annotations

import operator
from typing import Any

from ....lowering.view import F32, I8, I32, I64, U8
from ...specs import AmxMultiplySpec, MultiplyHeader
from ...targets import AMX_STEP, AMX_TILE, MIXED_DOT
from ..simd import amx, instructions
from ..simd.blocks import block, blocks
from ..simd.flow import Variable, loop, when
from ..simd.formulas import Formula, Operands
from ..simd.values import Value, concat, constant, fold_lanes, load, load_at, minimum, stack_memory, store
from .common import SHORT_FORMULA, Kernel, common_blocks, side_by_side
from .rows import RowCursor

_X, _WEIGHTS = 4, 6  # the first of two registers each. The sums have 0 to 3.
_ROW_BYTES = 4 * AMX_TILE.columns  # of the sums, and of a panel
_LINE = 64


class _Tile:
    def __init__(self, spec: AmxMultiplySpec, formula: Formula) -> None:
        self._spec, self._formula, self._x_type = spec, formula, spec.arithmetic.x
        self._shrinking = int(self._x_type == F32)  # as a shift

    def _step_of_x(self, source: Value, remaining: Value | None = None) -> Value:
        """`remaining` is the bytes that the run has, if it may end within the step."""
        if remaining is None:
            if self._x_type != F32:
                return load(source, dtype=U8, lanes=64)
            return amx.to_bfloat16(*load(source, dtype=F32, lanes=32).split(16))
        if self._x_type != F32:
            return amx.load_up_to(source, remaining, U8)
        return amx.to_bfloat16(*(amx.load_up_to(source + 4 * i, (remaining >> 2) - i, F32) for i in (0, 16)))

    def _term(self, p: Any, row: Value, length: Value) -> Value:
        total = Variable(constant(0, I32, 16))
        with loop(0, length, AMX_STEP) as k:
            factors = [load(row, k, dtype=U8, lanes=64), constant(1, I8, 64)]
            total.value = instructions.multiply_add(
                MIXED_DOT, total.value, *factors[:: 1 if self._x_type == U8 else -1]
            )
        return fold_lanes(total.value, operator.add) * p.weight_offset.cast(I32)

    def gather(self, p: Any, x: Value, first: Value, end: Value) -> None:
        cursor, stride = RowCursor(p, x, first), AMX_STEP << self._shrinking
        run, whole = p.depth >> self._shrinking, p.depth & -stride
        with loop(first, end) as row:
            start = p.gathered + (row - first) * p.gathered_row
            with loop(0, p.taps) as tap:
                source, target = cursor.address.value + load_at(p.tap_offsets, tap, I64), start + tap * run
                with loop(0, whole, stride) as k:
                    store(self._step_of_x(source + k), target, k >> self._shrinking)
                with when(whole < p.depth):
                    store(self._step_of_x(source + whole, p.depth - whole), target, whole >> self._shrinking)
            store(constant(0, U8, AMX_STEP), start, p.taps * run)
            if self._spec.row_terms:
                store(self._term(p, start, p.taps * run), start, p.gathered_row - 4)
            cursor.move_to(row + 1, row + 1 < end)

    def _sum(
        self, p: Any, x: Value, panel: Value, initial: Value, ahead: Value, sums: Value, high: int
    ) -> None:
        """Of a tile that is `high` registers high."""
        places = [(down, across) for down in range(high) for across in (0, 1)]
        for down, across in places:
            amx.load_tile(2 * down + across, initial + 64 * across, 0)
        fetched = Variable(ahead)
        with loop(0, p.panel_bytes >> 5, AMX_STEP) as k:
            for down, across in places:
                if not across:
                    amx.load_tile(_X + down, x + down * amx.ROWS * p.gathered_row + k, p.gathered_row)
                if not down:
                    amx.load_tile(_WEIGHTS + across, panel + (k << 5) + 64 * across, _ROW_BYTES)
                amx.multiply_add(self._x_type, 2 * down + across, _X + down, _WEIGHTS + across)
            with loop(0, p.prefetch_step, _LINE) as line:
                instructions.prefetch(fetched.value, line)
            fetched.value += p.prefetch_step
        for down, across in places:
            amx.store_tile(2 * down + across, sums + (down * amx.ROWS * _ROW_BYTES + 64 * across), _ROW_BYTES)

    def multiply(
        self, p: Any, operands: Operands, plane: Value, weights: Value, panel: Value, band: Value, rows: Value
    ) -> None:
        """A panel by the band, which has `rows` rows from row `band` on."""
        height, width = AMX_TILE
        sums, start = stack_memory(height * _ROW_BYTES), weights + panel * p.panel_bytes
        initial = p.initial + plane * p.initial_plane + panel * _ROW_BYTES
        column = minimum(p.first_column + panel * width, p.columns - width)
        ahead = Variable(start + p.panel_bytes)
        with loop(0, rows, height) as row:
            x, count = p.gathered + row * p.gathered_row, minimum(rows - row, height)
            for high, applies in ((2, count > amx.ROWS), (1, count <= amx.ROWS)):
                with when(applies):
                    self._sum(p, x, start, initial, ahead.value, sums, high)
            ahead.value += p.prefetch_step * (p.panel_bytes >> 11)
            self._finish(p, self._formula.skip_rows(operands, band + row), x, sums, count, column)

    def _finish(self, p: Any, operands: Operands, x: Value, sums: Value, rows: Value, column: Value) -> None:
        formula, width, dtype = self._formula, AMX_TILE.columns, self._spec.arithmetic.accumulator
        together = max(side_by_side(formula) // width, 2 if formula.weight <= SHORT_FORMULA else 1)
        with loop(0, rows, together) as first:
            picked = [first, *(minimum(first + i, rows - 1) for i in range(1, together))]
            results = [load_at(sums, row * width, dtype, width) for row in picked]
            if self._spec.row_terms:
                terms = [load(x, (row + 1) * p.gathered_row - 4, dtype=I32) for row in picked]
                results = list(map(operator.sub, results, terms))
            formula.store_rows(
                [formula.skip_rows(operands, row) for row in picked], column, width, concat(results), {}
            )


def amx_multiply(spec: AmxMultiplySpec) -> Kernel:
    formula = Formula(spec.formula, MultiplyHeader)
    tile, (header, lesser, _) = _Tile(spec, formula), common_blocks(MultiplyHeader)
    open_plane = block(formula.open)
    configure, release, gather, multiply = blocks(amx.configure, amx.release, tile.gather, tile.multiply)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        configure()
        while begin < end:
            batch, first = begin // p.rows, begin % p.rows
            rows = lesser(lesser(p.rows - first, end - begin), p.gathered_rows)
            outer, plane = batch // p.planes, batch % p.planes
            operands = open_plane(params, bases, outer, plane)
            gather(p, p.x + outer * p.x_outer + plane * p.x_plane, first, first + rows)
            weights = p.weights + outer * p.weights_outer + plane * p.weights_plane
            for panel in range(p.panels):
                multiply(p, operands, plane, weights, panel, first, rows)
            begin += rows
        release()
        return 0

    return kernel
