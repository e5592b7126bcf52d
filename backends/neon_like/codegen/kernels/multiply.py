"""The tiled multiply behind convolutions, fully connected layers and matrix products.

A tile of sums stays in registers while k runs over the depth: each step loads a row of a panel of weights,
and multiplies it by one element (or group) from each of the tile's rows of x. The spec's microkernel
takes those steps. This file walks the tiles, taps and panels round them.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from ....lowering.view import F16, F32, I32, I64, ITEM_SIZE
from ...specs import KEPT_TERMS, MultiplyHeader, MultiplySpec
from ..microkernels import MICROKERNELS
from ..microkernels.loops import Sums
from ..simd import instructions, trace
from ..simd.blocks import block, blocks
from ..simd.flow import Variable, loop, when
from ..simd.formulas import Formula, Operands
from ..simd.values import (
    Vector,
    constant,
    fold_lanes,
    load,
    load_at,
    maximum,
    minimum,
    stack_memory,
    store_at,
)
from .common import Kernel, common_blocks
from .rows import RowCursor
from .tiles import LongSums, RunningSums, store_tile

_BLOCK_STEPS = {F32: 1024, F16: 256}  # of a long sum, between two carries
_TILES_AHEAD = 4


class _EvenRows(NamedTuple):
    """Rows of x that are evenly spaced."""

    origin: Any  # where row 0 would be
    end: Any


class _Tile:
    def __init__(self, spec: MultiplySpec) -> None:
        loop_of = MICROKERNELS[spec.microkernel].loop
        assert loop_of
        self.spec, self.loop = spec, loop_of(trace.target(), spec.arithmetic, spec.tile, spec.stored_weights)
        self.x_step, self.weights_step, self.unroll = (
            self.loop.x_step,
            self.loop.weights_step,
            self.loop.unroll,
        )

    def open_run(self, p: Any, x: Vector, row: Vector, end: Vector) -> _EvenRows:
        cursor = RowCursor(p, x, row)
        return _EvenRows(cursor.address.value - row * p.x_row, cursor.run_end(end))

    def row_addresses(self, p: Any, x: Vector, run: _EvenRows, first: Vector, end: Vector) -> list[Vector]:
        """Rows beyond the end repeat the last. With short runs they go on, and only the first is given."""
        start, height = run.origin + first * p.x_row, self.spec.tile.rows
        if self.spec.short_runs or height == 1:
            return [start]
        starts = [Variable(start + p.x_row * i) for i in range(height)]
        with when(run.end < first + height):
            found, cursor = stack_memory(8 * height), RowCursor(p, x, first)
            with loop(first + 1, first + height) as row:
                cursor.move_to(row, row < end)
                store_at(found, row - first, cursor.address.value)
            for i, variable in enumerate(starts[1:], 1):
                variable.value = load_at(found, i, I64)
        return [variable.value for variable in starts]

    def advance(self, sums: Sums, rows: Sequence[Vector], k: Vector, panel: Vector, count: int) -> Sums:
        return self.loop.advance(sums, [(row, k) for row in rows], panel, count)

    def short_run(self, sums: Sums, rows: Sequence[Vector], k: Vector, panel: Vector) -> Sums:
        """A whole tap. One register addresses all of its x."""
        (depth, x_row), start = self.spec.short_runs, instructions.opaque(rows[0] + k)
        steps = depth // self.x_step
        for done in range(0, steps, self.unroll):
            places = [(start, r * x_row + done * self.x_step) for r in range(len(sums))]
            count = min(steps - done, self.unroll)
            sums = self.loop.advance(sums, places, panel + done * self.weights_step, count, reads_on=True)
        return sums

    def sum_in_blocks(
        self, p: Any, start: Sums, rows: Sequence[Vector], panel: Vector, ahead: Vector
    ) -> Sums:
        """The kernel's loops over taps and depth, for long float sums."""
        sums, stride = LongSums(start), self.unroll * self.x_step
        block_bytes = _BLOCK_STEPS[self.spec.arithmetic.accumulator] * self.x_step
        weights, fetched, summed = Variable(panel), Variable(ahead), Variable(constant(0, I64))
        with loop(0, p.taps) as tap, loop(0, p.depth, block_bytes) as done:
            first, size = load_at(p.tap_offsets, tap, I64) + done, minimum(p.depth - done, block_bytes)
            rest = first + size - size % stride
            with loop(first, rest, stride) as k:
                if self.spec.tile.rows > 1:
                    instructions.prefetch(fetched.value)
                sums.update(self.advance, rows, k, weights.value, self.unroll)
                weights.value += self.unroll * self.weights_step
                fetched.value += p.prefetch_step
            with loop(rest, first + size, self.x_step) as k:
                sums.update(self.advance, rows, k, weights.value, 1)
                weights.value += self.weights_step
            summed.value += size
            with when(summed.value >= block_bytes):
                sums.end_block()
                summed.value = constant(0, I64)
        return sums.result()

    def with_remainders(self, p: Any, start: Sums, rows: Sequence[Vector], panel: Vector) -> Sums:
        if not self.spec.remainders:
            return start
        if self.spec.short_runs:
            rows = [rows[0] + r * self.spec.short_runs[1] for r in range(len(start))]
        sums = RunningSums(start)
        with loop(*(load_at(p.remainder_bounds, panel + i, I32).cast(I64) for i in (0, 1))) as number:
            step = p.remainders + number * (8 + self.weights_step)
            tap, k = (load_at(step, i, I32).cast(I64) for i in (0, 1))
            sums.update(self.advance, rows, load_at(p.tap_offsets, tap, I64) + k, step + 8, 1)
        return sums.result()

    def corrections(
        self, p: Any, rows: Sequence[Vector], before: Vector, block_start: Vector
    ) -> list[Vector]:
        """Each row's term. Those of a band's first rows are kept for its later blocks."""
        if not self.spec.row_terms:
            return []
        kept = p.kept_terms + 4 * minimum(before, KEPT_TERMS)
        with when(block_start.eq(0) | (before + len(rows) > KEPT_TERMS)):
            for i, term in enumerate(self._terms(p, rows)):
                store_at(kept, i, term)
        return [load_at(kept, i, I32) for i in range(len(rows))]

    def _terms(self, p: Any, rows: Sequence[Vector]) -> list[Vector]:
        """Whole vectors of x are read, so a band has spare bytes after it."""
        arithmetic, lanes = self.spec.arithmetic, trace.target().lanes
        totals, width = (
            [Variable(constant(0, I32, lanes)) for _ in rows],
            4 * lanes // ITEM_SIZE[arithmetic.x],
        )
        with loop(0, p.taps) as tap, loop(0, p.depth, 4 * lanes) as k:
            mask = load(p.row_mask, k, dtype=arithmetic.weights, lanes=width)
            for total, row in zip(totals, rows, strict=True):
                x = load(row, load_at(p.tap_offsets, tap, I64) + k, dtype=arithmetic.x, lanes=width)
                total.value = self.loop.add_to_term(total.value, x, mask)
        terms = [fold_lanes(total.value, operator.add) for total in totals]
        return [term * p.weight_offset.cast(I32) if self.spec.row_terms == "sums" else term for term in terms]

    def start(self, initial: Vector, panel: Vector, corrections: Sequence[Vector]) -> Sums:
        size = self.spec.tile.columns * ITEM_SIZE[self.spec.arithmetic.accumulator]
        return self.loop.start(initial + panel * size, corrections)


def multiply(spec: MultiplySpec) -> Kernel:
    tile, formula = _Tile(spec), Formula(spec.formula, MultiplyHeader)
    header, lesser, word = common_blocks(MultiplyHeader)
    height, width = spec.tile
    unroll, x_step, weights_step = tile.unroll, tile.x_step, tile.weights_step
    open_plane = block(formula.open)
    open_run, row_addresses = blocks(tile.open_run, tile.row_addresses)
    corrections_of, start, with_remainders = blocks(tile.corrections, tile.start, tile.with_remainders)
    floats = spec.arithmetic.accumulator == F32
    enter = block(instructions.flush_denormals if floats else lambda: constant(0, I64))
    leave = block(instructions.restore_float_mode if floats else lambda mode: None)
    advance, least = tile.advance, tile.loop.fewest
    short = len(spec.short_runs)  # an integer leaves the skeleton as it is
    if short:
        least = spec.short_runs[0] // x_step
    last_steps = partial(advance, count=least) if least < unroll else lambda sums, *_: sums
    fewest_steps = block(tile.short_run if short else last_steps)
    long_sums = spec.long_sums
    sum_in_blocks = block(tile.sum_in_blocks if long_sums else lambda p, sums, *_: sums)

    @block
    def several_steps(sums: Sums, rows: Sequence[Vector], k: Vector, panel: Vector, ahead: Vector) -> Sums:
        if short:
            return sums
        if height > 1:
            instructions.prefetch(ahead)
        return advance(sums, rows, k, panel, unroll)

    @block
    def fetch(p: Any, row: Vector, offset: Vector) -> None:
        instructions.prefetch(p.upcoming + (row * p.upcoming_row >> 8), offset)

    @block
    def upcoming(p: Any, plane: Vector, first: Vector, last: Vector) -> Vector:
        """The planes are groups, which share the rows' source."""
        done = (plane * (last - first)).cast(I32) / p.planes.cast(I32)
        return p.upcoming + ((first + done.cast(I64)) * p.upcoming_row >> 8)

    def column_of(p: Any, panel: Vector) -> Vector:
        return maximum(minimum(p.first_column + panel * width, p.columns - width), 0)

    @block
    def fetch_results(p: Any, operands: Operands, row: Vector, panel: Vector) -> None:
        if not short:
            with when(p.fetches_results.ne(0)), loop(row, row + height) as each:
                formula.prefetch(formula.skip_rows(operands, each), column_of(p, panel), width)

    @block
    def finish(p: Any, operands: Operands, sums: Sums, row: Vector, rows: Vector, panel: Vector) -> None:
        operands = formula.skip_rows(operands, instructions.opaque(row))
        if short:  # the results outweigh x, and stores that miss would hold up the next tile
            later = operands.addresses[0] + operands.row_strides[0] * (_TILES_AHEAD * height)
            size = ITEM_SIZE[formula.dtype]
            for line in range(0, height * width * size, 64):
                instructions.prefetch(later + panel * (height * width * size), line)
        column = column_of(p, panel)
        store_tile(
            formula,
            operands,
            tile.loop.joined(sums),
            rows,
            column,
            columns=p.columns if spec.narrow else None,
        )

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        mode = enter()
        while begin < end:
            batch, first = begin // p.rows, begin % p.rows
            last = lesser(p.rows, first + end - begin)
            outer, plane = batch // p.planes, batch % p.planes
            operands = open_plane(params, bases, outer, plane)
            x = p.x + outer * p.x_outer + plane * p.x_plane
            panels = p.weights + outer * p.weights_outer + plane * p.weights_plane
            block_start = 0
            while block_start < p.panels:
                block_end = lesser(block_start + p.block_panels, p.panels)
                ahead = panels + block_end * p.panel_bytes  # what comes next is fetched meanwhile
                if p.upcoming_row:
                    ahead = upcoming(p, plane, first, last)
                row, run = first, _EvenRows(0, 0)
                while row < last:
                    if row >= run.end:
                        run = open_run(p, x, row, last)
                    rows = row_addresses(p, x, run, row, last)
                    count = lesser((run.end if short else last) - row, height)
                    corrections = corrections_of(p, rows, row - first, block_start)
                    weights = panels + block_start * p.panel_bytes
                    for panel in range(block_start, block_end):
                        fetch_results(p, operands, row, panel)
                        sums = start(p.initial + plane * p.initial_plane, panel, corrections)
                        if long_sums:
                            sums = sum_in_blocks(p, sums, rows, weights, ahead)
                            weights += p.panel_bytes
                            ahead += p.prefetch_step * (p.panel_bytes // (unroll * weights_step))
                        for tap in range(0 if long_sums else p.taps):
                            k = word(p.tap_offsets, tap)
                            if short:
                                fetch(p, row, word(p.tap_offsets, p.taps + tap))
                            stop = k + (least * x_step if short else p.depth)
                            while not short and k + unroll * x_step <= stop:
                                sums = several_steps(sums, rows, k, weights, ahead)
                                k += unroll * x_step
                                weights += unroll * weights_step
                                ahead += p.prefetch_step
                            while k < stop:
                                sums = fewest_steps(sums, rows, k, weights)
                                k += least * x_step
                                weights += least * weights_step
                        finish(p, operands, with_remainders(p, sums, rows, panel), row, count, panel)
                    row += count
                block_start = block_end
            begin += last - first
        leave(mode)
        return 0

    return kernel
