"""The tiled multiply behind convolutions, fully connected layers and matrix products.

A tile of sums stays in registers while k runs over the depth: each step loads a row of a panel of weights,
and multiplies it by one element (or group) from each of the tile's rows of x.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from ....lowering.view import F32, I32, I64, ITEM_SIZE, U16
from ...specs import MultiplyHeader, MultiplySpec
from ..simd import instructions, trace
from ..simd.blocks import block, blocks
from ..simd.flow import Variable, loop, when
from ..simd.formulas import Formula, Operands
from ..simd.instructions import multiply_add, settled
from ..simd.values import Value, constant, fold_lanes, load, load_at, maximum, minimum, where
from .common import Kernel, common_blocks
from .tiles import LongSums, Sums, store_tile

_BLOCK_STEPS = 1024  # of a long sum, between two carries


class _Tile:
    def __init__(self, spec: MultiplySpec) -> None:
        self.spec, self.arithmetic = spec, spec.arithmetic
        self.lanes = min(trace.target().lanes, spec.tile.columns)
        self.x_step = ITEM_SIZE[self.arithmetic.x] * self.arithmetic.group  # bytes, for one k
        self.vector_bytes = self.lanes * self.arithmetic.group * ITEM_SIZE[spec.stored_weights]
        self.weights_step = self.vector_bytes * spec.tile.columns // self.lanes
        self.by_lane = instructions.multiplies_by_lane() and self.x_step <= 4
        self.unroll = 16 // self.x_step if self.by_lane else 4 if spec.tile.rows > 1 else 2

    def row_addresses(self, p: Any, x: Value, first: Value, end: Value) -> list[Value]:
        """Rows beyond the end repeat the last."""
        rows = [minimum(first + i, end - 1) for i in range(self.spec.tile.rows)]
        starts = [Variable(x) for _ in rows]
        with when(p.line_rows.ne(0)):
            line, image = ((first.cast(I32) / n.cast(I32)).cast(I64) for n in (p.line_rows, p.image_rows))
            start = x + line * p.line_skip + image * p.image_skip
            line_end, image_end = (line + 1) * p.line_rows, (image + 1) * p.image_rows
            for variable in starts:
                variable.value = start
            with when(rows[-1] >= line_end):
                for variable, row in zip(starts[1:], rows[1:], strict=True):
                    new_line, new_image = row >= line_end, row >= image_end
                    start += where(new_line, p.line_skip, 0) + where(new_image, p.image_skip, 0)
                    line_end += where(new_line, p.line_rows, 0)
                    image_end += where(new_image, p.image_rows, 0)
                    variable.value = start
        return [start.value + row * p.x_row for start, row in zip(starts, rows, strict=True)]

    def _factors(self, row: Value, k: Value, count: int = 1) -> Value:
        """Consecutive groups of x, one in each lane."""
        return load(row, k, dtype=self.arithmetic.x if self.arithmetic.group == 1 else I32, lanes=count)

    def _spread(self, factors: Value, lane: int = 0) -> Value:
        return factors.shuffle([lane] * self.lanes).bitcast(self.arithmetic.x)

    def _weights(self, address: Value, offset: int) -> Value:
        lanes = self.lanes * self.arithmetic.group
        stored = load(address, offset, dtype=self.spec.stored_weights, lanes=lanes)
        if (stored.dtype, self.arithmetic.weights) == (U16, F32):
            return (stored.cast(I32) << 16).bitcast(F32)
        return instructions.convert(stored, self.arithmetic.weights)

    def advance(self, sums: Sums, rows: Sequence[Value], k: Value, panel: Value, count: int) -> Sums:
        factors, sums = [self._factors(row, k, count) for row in rows if self.by_lane], list(sums)
        for i in range(count):
            offsets = range(i * self.weights_step, (i + 1) * self.weights_step, self.vector_bytes)
            weights = [self._weights(panel, offset) for offset in offsets]
            for r, row in enumerate(rows):
                x = (
                    self._spread(factors[r], i)
                    if factors
                    else self._spread(self._factors(row, k + i * self.x_step))
                )
                pairs = zip(sums[r], weights, strict=True)
                sums[r] = settled([multiply_add(self.arithmetic, total, x, w) for total, w in pairs])
        return sums

    def advance_crossed(self, sums: Sums, rows: Sequence[Value], k: Value, panel: Value, count: int) -> Sums:
        sums = list(sums)
        for i in range(0, count, 2):
            offsets = range(i * self.weights_step, (i + 1) * self.weights_step, self.vector_bytes)
            weights = [[self._weights(panel, at + j * self.weights_step) for j in (0, 1)] for at in offsets]
            for r, row in enumerate(rows):
                x0, x1 = (self._spread(self._factors(row, k + (i + j) * self.x_step)) for j in (0, 1))
                sums[r] = [
                    settled([multiply_add(self.arithmetic, total, x0 + w1, x1 + w0)])[0]
                    for total, (w0, w1) in zip(sums[r], weights, strict=True)
                ]
        return sums

    def sum_in_blocks(self, p: Any, start: Sums, rows: Sequence[Value], panel: Value, ahead: Value) -> Sums:
        """The kernel's loops over taps and depth, for long float sums."""
        sums, block_bytes, stride = LongSums(start), _BLOCK_STEPS * self.x_step, self.unroll * self.x_step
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

    def corrections(self, p: Any, rows: Sequence[Value]) -> list[Value]:
        """Each row's term. Whole vectors of x are read, so a band has spare bytes after it."""
        if not self.spec.row_terms:
            return []
        arithmetic, lanes = self.arithmetic, trace.target().lanes
        totals, width = [Variable(constant(0, I32, lanes)) for _ in rows], lanes * arithmetic.group
        with loop(0, p.taps) as tap, loop(0, p.depth, 4 * lanes) as k:
            mask = load(p.row_mask, k, dtype=arithmetic.weights, lanes=width)
            for total, row in zip(totals, rows, strict=True):
                x, factor = (
                    load(row, load_at(p.tap_offsets, tap, I64) + k, dtype=arithmetic.x, lanes=width),
                    mask,
                )
                if self.spec.row_terms == "crossed":
                    factor = (
                        x.bitcast(I32).shuffle([lane ^ 1 for lane in range(lanes)]).bitcast(x.dtype) & mask
                    )
                total.value = multiply_add(arithmetic, total.value, x, factor)
        terms = [fold_lanes(total.value, operator.add) for total in totals]
        return [term * p.weight_offset.cast(I32) if self.spec.row_terms == "sums" else term for term in terms]

    def start(self, initial: Value, panel: Value, corrections: Sequence[Value]) -> Sums:
        rows, columns = self.spec.tile
        vectors = load_at(initial, panel * columns, self.arithmetic.accumulator, columns).split(self.lanes)
        return [[v - correction for v in vectors] for correction in corrections] or [vectors] * rows


def multiply(spec: MultiplySpec) -> Kernel:
    tile, formula = _Tile(spec), Formula(spec.formula, MultiplyHeader)
    header, lesser, word = common_blocks(MultiplyHeader)
    height, width = spec.tile
    unroll, x_step, weights_step = tile.unroll, tile.x_step, tile.weights_step
    open_plane, skip_rows = block(formula.open), block(formula.skip_rows)
    row_addresses, corrections_of, start = blocks(tile.row_addresses, tile.corrections, tile.start)
    floats = spec.arithmetic.accumulator == F32
    enter = block(instructions.flush_denormals if floats else lambda: constant(0, I64))
    leave = block(instructions.restore_float_mode if floats else lambda mode: None)
    advance, least = (tile.advance_crossed, 2) if spec.row_terms == "crossed" else (tile.advance, 1)
    fewest_steps = block(partial(advance, count=least))
    long_sums = spec.long_sums
    sum_in_blocks = block(tile.sum_in_blocks if long_sums else lambda p, sums, *_: sums)

    @block
    def several_steps(sums: Sums, rows: Sequence[Value], k: Value, panel: Value, ahead: Value) -> Sums:
        if height > 1:
            instructions.prefetch(ahead)
        return advance(sums, rows, k, panel, unroll)

    @block
    def finish(p: Any, operands: Operands, sums: Sums, rows: Value, panel: Value) -> None:
        column = maximum(minimum(p.first_column + panel * width, p.columns - width), 0)
        store_tile(formula, operands, sums, rows, column, columns=p.columns if spec.narrow else None)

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
                row = first
                while row < last:
                    rows = row_addresses(p, x, row, last)
                    corrections = corrections_of(p, rows)
                    here = skip_rows(operands, row)
                    weights = panels + block_start * p.panel_bytes
                    for panel in range(block_start, block_end):
                        sums = start(p.initial + plane * p.initial_plane, panel, corrections)
                        if long_sums:
                            sums = sum_in_blocks(p, sums, rows, weights, ahead)
                            weights += p.panel_bytes
                            ahead += p.prefetch_step * (p.panel_bytes // (unroll * weights_step))
                        for tap in range(0 if long_sums else p.taps):
                            k = word(p.tap_offsets, tap)
                            stop = k + p.depth
                            while k + unroll * x_step <= stop:
                                sums = several_steps(sums, rows, k, weights, ahead)
                                k += unroll * x_step
                                weights += unroll * weights_step
                                ahead += p.prefetch_step
                            while k < stop:
                                sums = fewest_steps(sums, rows, k, weights)
                                k += least * x_step
                                weights += least * weights_step
                        finish(p, here, sums, last - row, panel)
                    row += height
                block_start = block_end
            begin += last - first
        leave(mode)
        return 0

    return kernel
