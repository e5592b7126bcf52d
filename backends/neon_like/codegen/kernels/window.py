"""Depthwise convolution and pooling: a tile of neighbouring pixels by channels, fed line by line.

Cells are reached through a table of pointers, made once a tile, in which padding points at one spare pixel.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from ....lowering.view import F16, F32, I16, I64, ITEM_SIZE
from ...abi import WORD
from ...specs import WindowHeader, WindowSpec, table_cells
from ..microkernels.loops import Sums
from ..simd import instructions, trace
from ..simd.blocks import block
from ..simd.flow import Variable, loop
from ..simd.formulas import Formula, Operands
from ..simd.instructions import combine, convert, neutral, settled
from ..simd.values import (
    Vector,
    constant,
    lane_numbers,
    load,
    load_at,
    minimum,
    muladd,
    store,
    store_at,
    where,
)
from .common import Kernel, common_blocks
from .tiles import LongSums, store_tile

_BLOCK_LINES = 64  # of a long sum, between two carries


def window(spec: WindowSpec) -> Kernel:
    formula = Formula(spec.formula, WindowHeader)
    header, lesser, _ = common_blocks(WindowHeader)
    open_rows = block(formula.open)
    pixels, width = spec.tile
    weighted, accumulator = spec.op == "weighted", spec.accumulator
    lanes = min(width, trace.target().lanes_of(accumulator))
    cells, line_bytes = (pixels - 1) * spec.step + spec.taps, table_cells(spec) * WORD
    x_size = ITEM_SIZE[spec.x]
    line_weights = spec.taps * spec.turns * width * ITEM_SIZE[spec.weights]
    floats = weighted and spec.x == F32
    enter = block(instructions.flush_denormals if floats else lambda: constant(0, I64))
    leave = block(instructions.restore_float_mode if floats else lambda mode: None)

    @block
    def point_at_rows(p: Any, out_row: Vector) -> Vector:
        """Puts each kernel row's address, or 0, before the table of cells. Gives that table."""
        image, top = out_row / p.out_height, out_row % p.out_height * p.stride_y - p.top
        with loop(0, p.kernel_height) as i:
            y = top + i * p.dilation_y
            address = p.x + (image * p.height + y) % p.ring_rows * p.row_bytes
            store_at(p.pointers, i, where(y.below(p.height), address, 0))
        return p.pointers + (p.kernel_height * WORD + 63 & -64)

    @block
    def point_at_cells(p: Any, table: Vector, first_pixel: Vector) -> None:
        line, offsets = Variable(table), lane_numbers(table_cells(spec), I64) * p.cell_gap
        with loop(0, p.kernel_height) as i:
            row = load_at(p.pointers, i, I64)
            with loop(0, p.lines_across) as j:
                across = offsets + (first_pixel * p.stride_x - p.left + j * p.line_gap)
                inside = (across >= 0) & (across < where(row.eq(0), 0, p.row_bytes))
                store(where(inside, across + row, p.padding), line.value)
                line.value += line_bytes

    @block
    def start(p: Any, panel: Vector) -> Sums:
        if weighted:
            return [load_at(p.initial, panel * width, accumulator, width).split(lanes)] * pixels
        return [[neutral(spec.op, accumulator, lanes)] * (width // lanes)] * pixels

    def read_cell(p: Any, address: Vector, offset: Vector, turn: int) -> Iterator[Vector]:
        together = min(width, 2 * lanes) if spec.weights == I16 else lanes
        for first in range(0, width, together):
            x = load(address, offset, first * x_size, dtype=spec.x, lanes=together)
            if spec.turns == lanes > 1 and spec.x == F32:  # LLVM would load more, and shuffle it
                yield load(address, offset, (first + turn) * x_size, dtype=F32).splat(lanes)
            elif spec.turns > 1:
                yield convert(x, accumulator).shuffle(lane & -spec.turns | turn for lane in range(lanes))
            elif spec.weights == I16:
                yield from (half.cast(accumulator) for half in settled([x.cast(I16)])[0].split(lanes))
            elif weighted and accumulator not in (F16, F32):
                yield x.cast(accumulator) - p.x_offset.cast(accumulator)
            else:
                yield convert(x, accumulator)

    def add_line(p: Any, sums: Sums, line: Vector, offset: Vector, weights: Vector) -> Sums:
        for turn in range(spec.turns):
            # Loading the cells again is cheaper than keeping them.
            again = instructions.opaque(line) if turn else line
            sums = add_turn(p, sums, again, offset, weights, turn)
            sums = [settled(row) for row in sums] if spec.turns > 1 else sums
        return sums

    def add_turn(p: Any, before: Sums, line: Vector, offset: Vector, weights: Vector, turn: int) -> Sums:
        sums = [list(row) for row in before]
        taps = [
            load_at(weights, (tap * spec.turns + turn) * width, spec.weights, width).split(lanes)
            if weighted
            else []
            for tap in range(spec.taps)
        ]
        for cell in range(cells):
            readers = [
                (i, cell - i * spec.step) for i in range(pixels) if 0 <= cell - i * spec.step < spec.taps
            ]
            for part, x in enumerate(read_cell(p, load_at(line, cell, I64), offset, turn)):
                for i, tap in readers:
                    total = sums[i][part]
                    if weighted:
                        sums[i][part] = muladd(x, taps[tap][part].cast(accumulator), total)
                    else:
                        sums[i][part] = combine(spec.op, total, x)
        return sums

    def sum_in_blocks(p: Any, start: Sums, table: Vector, offset: Vector, weights: Vector) -> Sums:
        sums, lines = LongSums(start), p.kernel_height * p.lines_across
        with loop(0, lines, _BLOCK_LINES) as first:
            with loop(first, minimum(first + _BLOCK_LINES, lines)) as line:
                sums.update(
                    partial(add_line, p), table + line * line_bytes, offset, weights + line * line_weights
                )
            sums.end_block()
        return sums.result()

    # A turn of the kernel's innermost loop takes one line, or all lines of a long sum.
    long_sums, take_turn = spec.long_sums, block(sum_in_blocks if spec.long_sums else add_line)

    @block
    def finish(p: Any, operands: Operands, sums: Sums, pixel: Vector, count: Vector, channel: Vector) -> None:
        store_tile(
            formula,
            formula.skip_rows(operands, instructions.opaque(pixel)),
            sums,
            count,
            channel,
            p.pixel_gap,
        )

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        lines = p.kernel_height * p.lines_across
        turns, turn_weights = (1, lines * line_weights) if long_sums else (lines, line_weights)
        reach = (cells - 1) * p.cell_gap + (p.lines_across - 1) * p.line_gap
        mode = enter()
        for out_row in range(begin, end):
            table, made_for = point_at_rows(p, out_row), -1
            top = out_row % p.out_height * p.stride_y - p.top
            whole_rows = top >= 0 and top + (p.kernel_height - 1) * p.dilation_y < p.height
            for phase in range(
                lesser(p.pixel_gap, p.out_width)
            ):  # a dilated window shares cells so far apart
                pixel, count = phase, (p.out_width - phase + p.pixel_gap - 1) // p.pixel_gap
                while count > 0:
                    # Between the image's sides, the last tile's table serves again, with a shift.
                    first = pixel * p.stride_x - p.left
                    inside = whole_rows and first >= 0 and first + reach < p.row_bytes
                    if not (inside and made_for >= 0):
                        point_at_cells(p, table, pixel)
                        made_for = first if inside else -1
                    shift = first - made_for if inside else 0
                    weights, panel = p.weights, 0
                    while panel * width < p.channels:
                        channel = lesser(panel * width, p.channels - width)
                        sums = start(p, panel)
                        for line in range(turns):
                            sums = take_turn(
                                p, sums, table + line * line_bytes, shift + channel * x_size, weights
                            )
                            weights += turn_weights
                        finish(p, operands, sums, out_row * p.out_width + pixel, count, channel)
                        panel += 1
                    pixel, count = pixel + pixels * p.pixel_gap, count - pixels
        leave(mode)
        return 0

    return kernel
