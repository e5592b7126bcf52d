"""Resample. Source rows are filtered side by side, one in each lane, so that no pixel is shuffled alone.

A stretch of those rows is transposed into a *window*, where a vector has one byte of each. The filtered
pixels are transposed back into *lines*, which are kept for the output rows that weigh them. Both are caches
that are filled when a tap misses them, so any table is right, and a rising one is fast.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armnn_py import PixelFormat
from armnn_py.core.picture import Storage
from armnn_py.layers.resample import NARROW_BITS, YUV_BITS, YUV_FACTORS

from ....lowering.view import I16, I32, I64, U8, U16
from ...specs import RESAMPLE_LINES as LINES
from ...specs import RESAMPLE_ROWS as ROWS
from ...specs import RESAMPLE_WINDOW as WINDOW
from ...specs import ResampleHeader, ResampleSpec
from ...targets import PAIRS, X86
from ..simd import trace
from ..simd.blocks import block
from ..simd.flow import Variable, loop, spans, when, while_below
from ..simd.formulas import Formula, read_header
from ..simd.instructions import multiply_add, narrowed, opaque, prefetch, saturate, widened
from ..simd.values import (
    Vector,
    concat,
    constant,
    load,
    load_at,
    maximum,
    minimum,
    stack_memory,
    store,
    store_at,
    transposed_squares,
    where,
)
from .common import Kernel

_QUARTER = 16  # bytes: interleaving is one instruction within each such part of a register
_BLOCK = 64  # bytes: the most of a row that is transposed at once
_PENDING = 32  # lines that one pass over an output row may weigh
_THIRDS = {"Interleaved": 3, "NV12": 1, "YUYV": 2}  # of a window, that a row's own bytes come to
_NO_ROW = 1 << 40


def _width() -> int:
    """The bytes of a vector that is transposed. Taking more than two parts apart again would cost more."""
    return _QUARTER * (2 if trace.target().lanes >= 8 else 1)


def _integer(number: int) -> Variable:
    return Variable(constant(number, I64))


def _tap(table: Vector, number: Vector) -> tuple[Vector, Vector]:
    """Its row or column, and its weight."""
    return load(table, 8 * number, dtype=I32).cast(I64), load(table, 8 * number, 4, dtype=I32)


def _as_multiplied(spec: ResampleSpec, weight: Vector) -> Vector:
    return weight.cast(I16) if spec.weight_bits <= NARROW_BITS else weight


class _Sums(Variable):
    """Takes two taps at a time. Pixels are unsigned, and below 2 ** 15.

    On x86 the two are interleaved for one multiply. That is cheap only within 16 bytes, and so leaves the
    lanes in another order. For Arm, LLVM finds the widening multiply by itself.
    """

    def __init__(self, spec: ResampleSpec, lanes: int) -> None:
        super().__init__(constant(0, I32, lanes))
        self._spec, target = spec, trace.target()
        is_paired = spec.weight_bits <= NARROW_BITS and target.architecture == X86
        self._register = target.lanes if is_paired and lanes % (2 * target.lanes) == 0 else 0
        self._order = list(range(lanes))
        if self._register:
            self._order.sort(key=lambda k: (k // (2 * target.lanes), k % 8 // 4))

    def add(self, pixels: Sequence[Vector], weights: Sequence[Vector]) -> None:
        (a, b), register = (x.cast(I16) for x in pixels), self._register
        if not register:
            for x, weight in zip((a, b), weights, strict=True):
                self.value += x.cast(I32) * _as_multiplied(self._spec, weight).cast(I32)
            return
        both = (weights[0] & 0xFFFF | weights[1] << 16).splat(register).bitcast(I16)
        totals, picks = [], [k + j for k in self._order[: 2 * register] for j in (0, 2 * register)]
        for total, x, y in zip(*(each.split(2 * register) for each in (self.value, a, b)), strict=True):
            pairs = x.shuffle(picks, y).split(2 * register)
            totals += [
                multiply_add(PAIRS, *part, both) for part in zip(total.split(register), pairs, strict=True)
            ]
        self.value = concat(totals)

    def in_order(self, derived: Vector) -> Vector:
        """`derived` is computed from the sums lane by lane."""
        return derived.shuffle(map(self._order.index, range(derived.lanes))) if self._register else derived


class _Window:
    """A stretch of the rows that are side by side. `offset` counts the bytes of a row."""

    def __init__(self, spec: ResampleSpec, p: Any, at: Storage) -> None:
        self._spec, self._p, self._at = spec, p, at
        self._is_yuv = spec.pixel_format != PixelFormat.Interleaved.name
        self.step = 3 if self._is_yuv else at.column_step
        self.rows, self._sources = stack_memory(8 * ROWS), stack_memory(8 * ROWS)
        self._start, self._reach, last = _integer(0), _integer(0), _integer(0)
        with loop(0, p.out_width * p.column_taps) as tap:
            last.value = maximum(last.value, _tap(p.columns, tap)[0] * self.step)
        self._last, self._fetched = last.value, _integer(0)

    def clear(self) -> None:
        self._reach.value = constant(0, I64)

    def address(self, x: Vector, offset: Vector, first: Vector) -> Vector:
        """Of a pixel's first vector. `first` is the offset of the earliest one that is still wanted."""
        with when(~self.holds(offset)):
            self._fill(x, offset, where((offset - first).below(WINDOW // 2), first, offset))
        return self._p.window + ROWS * (offset - self._start.value)

    def fetch_ahead(self, offset: Vector) -> None:
        """Asks for as much of each row's next window as `offset` has come in this one, and a little more.

        Asked for all at once, while rows are transposed, the cache lines would hold that work up.
        """
        span = WINDOW // 3 * _THIRDS[self._spec.pixel_format]
        come = minimum(offset - self._start.value + 2 * _BLOCK, WINDOW)
        with while_below(self._fetched, come * (span * ROWS // _BLOCK) / WINDOW):
            lane, line = self._fetched.value & ROWS - 1, self._fetched.value >> ROWS.bit_length() - 1
            for k in range(4):
                prefetch(load_at(self._sources, lane + k, I64), span + _BLOCK * line)
            self._fetched.value += 4

    def holds(self, offset: Vector) -> Vector:
        return (offset - self._start.value).below(self._reach.value)

    def _fill(self, x: Vector, offset: Vector, start: Vector) -> None:
        p, channels = self._p, self._spec.channels
        if not self._is_yuv:
            length = self._length(maximum(self._last, offset) + channels - start, WINDOW)
            self._transpose(x, start, length, p.window)
        else:
            first, most = start / 3 & -2, WINDOW // 3
            pixels = self._length(maximum(self._last, offset) / 3 + 1 - first, most)
            start, length = 3 * first, 3 * pixels
            if self._spec.pixel_format == PixelFormat.NV12.name:
                self._transpose(x, first, pixels, p.raw + ROWS * most, chroma=True)
                self._transpose(x, first, pixels, p.raw)
                self._convert(pixels, 1, (0, 1, most, most + 1))
            else:
                self._transpose(x, 2 * first, 2 * pixels, p.raw)
                self._convert(pixels, 2, (0, 2, 1, 3))
        self._fetched.value = constant(0, I64)
        self._start.value, self._reach.value = start, length - (channels - 1)

    def _length(self, wanted: Vector, most: int) -> Vector:
        return where(wanted.below(most), wanted + (_BLOCK - 1) & -_BLOCK, most)

    def _transpose(
        self, x: Vector, start: Vector, length: Vector, target: Vector, chroma: bool = False
    ) -> None:
        p, at, width = self._p, self._at, _width()
        with loop(0, ROWS) as lane:
            row = load_at(self.rows, lane, I64)
            first = at.start + (at.chroma_row + (row >> 1) if chroma else row) * at.row_step + start
            store_at(self._sources, lane, x + first)
            with when((first < 0) | (first > p.length - length)):  # bytes outside x are zeros
                spare = p.spare + WINDOW * lane
                store_at(self._sources, lane, spare)
                with loop(0, length, _BLOCK) as index:
                    store(constant(0, U8, _BLOCK), spare, index)
                with when((first > -length) & (first < p.length)):
                    skipped = maximum(-first, 0)
                    for index, lanes in spans(minimum(length, p.length - first) - skipped, (_QUARTER, 1)):
                        store(load(x, first + skipped, index, dtype=U8, lanes=lanes), spare, skipped, index)
        with loop(0, length, _QUARTER) as index, loop(0, ROWS, width) as lane:
            rows = [
                load(load_at(self._sources, lane + k, I64), index, dtype=U8, lanes=_QUARTER)
                for k in range(width)
            ]
            for column, vector in enumerate(
                transposed_squares([concat(rows[k::_QUARTER]) for k in range(_QUARTER)])
            ):
                store(vector, target, ROWS * index + lane, ROWS * column)

    def _convert(self, pixels: Vector, bytes_a_pixel: int, places: tuple[int, ...]) -> None:
        """`places` are those of the two Ys, U and V of a pair of pixels, among its raw bytes."""
        p = self._p
        with loop(0, pixels, 2) as pixel:
            *ys, u, v = (
                load(p.raw, ROWS * bytes_a_pixel * pixel, ROWS * place, dtype=U8, lanes=ROWS)
                for place in places
            )
            u, v = widened(u) - 128, widened(v) - 128
            tints = [u * of_u + v * of_v + (1 << YUV_BITS - 1) for _, of_u, of_v in YUV_FACTORS]
            for k, y in enumerate(ys):
                grey = widened(maximum(y, 16) - 16) * YUV_FACTORS[0][0]
                for channel, tint in enumerate(tints):
                    color = narrowed(grey + tint >> YUV_BITS)
                    store(color, p.window, 3 * ROWS * pixel, ROWS * (3 * k + channel))


class _Lines:
    """Source rows at the output's width, as int16. A row's number decides which line can hold it."""

    def __init__(self, spec: ResampleSpec, p: Any) -> None:
        self._spec, self._p, self._held = spec, p, stack_memory(8 * LINES)
        self._at: Any = Storage._make(
            load_at(p.storage, k, I32).cast(I64) for k in range(len(Storage._fields))
        )
        self._window = _Window(spec, p, self._at)
        self.length = p.out_width * spec.channels

    def clear(self) -> None:
        with loop(0, LINES) as line:
            store_at(self._held, line, constant(_NO_ROW, I64))

    def address(self, x: Vector, tap: Vector, last_tap: Vector) -> Vector:
        """Of the line for a tap of the rows. Rows for the taps up to `last_tap` may be filtered with it."""
        row = _tap(self._p.rows, tap)[0]
        with when(self.lacks(row)):
            self._choose_rows(row, tap, last_tap)
            self._filter(x)
            self._transpose_back()
        return self._line(row)

    def lacks(self, row: Vector) -> Vector:
        return load_at(self._held, row & LINES - 1, I64).ne(row)

    def _line(self, row: Vector) -> Vector:
        return self._p.lines + self._p.line_bytes * (row & LINES - 1)

    def _choose_rows(self, first: Vector, tap: Vector, last_tap: Vector) -> None:
        """The next ones that are wanted, as long as they take no line from each other."""
        rows, count, ahead = self._window.rows, _integer(0), Variable(tap)
        with loop(0, ROWS) as lane:
            store_at(rows, lane, first)
        with while_below(ahead, last_tap):
            row, weight = _tap(self._p.rows, ahead.value)
            ahead.value += 1
            with when(weight.ne(0) & self.lacks(row)):
                is_near = (row - first).below(LINES)
                with when(is_near):
                    store_at(self._held, row & LINES - 1, row)
                    store_at(rows, count.value, row)
                    count.value += 1
                with when(~is_near | count.value.eq(ROWS)):
                    ahead.value = last_tap

    def _filter(self, x: Vector) -> None:
        spec, p, window = self._spec, self._p, self._window
        dropped, taps = spec.weight_bits - spec.kept_bits, p.column_taps
        is_mirrored = _tap(p.columns, (p.out_width - 1) * taps)[0] < _tap(p.columns, constant(0, I64))[0]
        window.clear()
        with loop(0, p.out_width) as turn:
            pixel = where(is_mirrored, p.out_width - 1 - turn, turn)
            first = _tap(p.columns, pixel * taps)[0] * window.step
            sums = [_Sums(spec, ROWS) for _ in range(spec.channels)]
            lacking = Variable(constant(1 << spec.weight_bits, I32))
            tap, end = Variable(pixel * taps), (pixel + 1) * taps
            with while_below(tap, end):
                column, weight = _tap(p.columns, tap.value)
                source = window.address(x, column * window.step, first)
                tap.value += 1
                # The next tap goes along, unless it needs another window.
                other_source, other_weight = Variable(source), Variable(constant(0, I32))
                with when(tap.value < end):
                    other_column, its_weight = _tap(p.columns, tap.value)
                    with when(window.holds(other_column * window.step)):
                        other_source.value = source + ROWS * window.step * (other_column - column)
                        other_weight.value, tap.value = its_weight, opaque(tap.value + 1)
                sources, weights = (source, other_source.value), (weight, other_weight.value)
                for channel, total in enumerate(sums):
                    total.add([load(each, ROWS * channel, dtype=U8, lanes=ROWS) for each in sources], weights)
                for each in weights:
                    lacking.value -= _as_multiplied(spec, each).cast(I32)
            window.fetch_ahead(first)
            start = lacking.value * spec.fill + (1 << dropped - 1)
            for channel, total in enumerate(sums):
                value = total.in_order(saturate(total.value + start >> dropped, I16))
                place = where(self._at.reverses.ne(0), spec.channels - 1 - channel, channel)
                value = minimum(maximum(value, 0), 255 << spec.kept_bits)
                store_at(p.filtered, ROWS * (pixel * spec.channels + place), value)

    def _transpose_back(self) -> None:
        p, side, width = self._p, _QUARTER // 2, _width() // 2
        lines = stack_memory(8 * ROWS)
        with loop(0, ROWS) as lane:
            store_at(lines, lane, self._line(load_at(self._window.rows, lane, I64)))
        with loop(0, ROWS, width) as lane, loop(0, self.length, side) as index:
            vectors = [load_at(p.filtered, ROWS * (index + k) + lane, I16, width) for k in range(side)]
            for k, vector in enumerate(transposed_squares(vectors)):
                for half, part in enumerate(vector.split(side)):
                    store_at(load_at(lines, lane + (side * half + k), I64), index, part)


class _PendingLines:
    """The lines that an output row weighs. They are summed in registers, in the one pass that writes the row.

    Those that must make way first, for a fill or for more taps, are added to `sums`, which else holds zeros.
    """

    def __init__(self, spec: ResampleSpec, p: Any, length: Vector) -> None:
        self._spec, self._sums, self._length = spec, p.sums, length
        self._lines, self._weights = stack_memory(8 * (_PENDING + 1)), stack_memory(4 * (_PENDING + 1))
        self.count, self._has_sums = _integer(0), _integer(1)
        self.clear()

    def clear(self) -> None:
        with when(self._has_sums.value.ne(0)), loop(0, self._length, ROWS) as index:
            store_at(self._sums, index, constant(0, I32, ROWS))
        self.count.value = self._has_sums.value = constant(0, I64)

    def append(self, line: Vector, weight: Vector) -> None:
        for k, each in enumerate((weight, constant(0, I32))):  # an odd one pairs with itself
            store_at(self._lines, self.count.value + k, line)
            store_at(self._weights, self.count.value + k, each)
        self.count.value += 1

    def total(self, index: Vector, lanes: int) -> Vector:
        sums = _Sums(self._spec, lanes)
        with loop(0, self.count.value, 2) as k:
            pixels = [load_at(load_at(self._lines, k + j, I64), index, U16, lanes) for j in (0, 1)]
            sums.add(pixels, [load_at(self._weights, k + j, I32) for j in (0, 1)])
        return sums.in_order(sums.value) + load_at(self._sums, index, I32, lanes)

    def make_way(self) -> None:
        with when(self.count.value > 0):
            with loop(0, self._length, ROWS) as index:
                store_at(self._sums, index, self.total(index, ROWS))
            self.count.value, self._has_sums.value = constant(0, I64), constant(1, I64)


def resample(spec: ResampleSpec) -> Kernel:
    formula, fill = Formula(spec.formula, ResampleHeader), spec.fill << spec.kept_bits

    @block
    def rows(params: Vector, bases: Vector, begin: Vector, end: Vector) -> None:
        p = read_header(ResampleHeader, params, bases)
        operands, lines = formula.open(params, bases), _Lines(spec, p)
        pending = _PendingLines(spec, p, lines.length)
        with loop(begin, end) as out_row:
            image, y = out_row / p.out_height, out_row % p.out_height
            with when(y.eq(0) | out_row.eq(begin)):
                lines.clear()
            last_tap = minimum(p.out_height, y + end - out_row) * p.row_taps
            lacking = Variable(constant(1 << spec.weight_bits, I32))
            with loop(y * p.row_taps, (y + 1) * p.row_taps) as tap:
                row, weight = _tap(p.rows, tap)
                with when(weight.ne(0)):
                    with when(lines.lacks(row) | pending.count.value.eq(_PENDING)):
                        pending.make_way()
                    pending.append(lines.address(p.x + image * p.length, tap, last_tap), weight)
                    lacking.value -= _as_multiplied(spec, weight).cast(I32)
            here, start = formula.skip_rows(operands, out_row), lacking.value * fill
            for index, lanes in spans(lines.length, (4 * trace.target().lanes, 8, 1)):
                formula.store(here, index, lanes, pending.total(index, lanes) + start)
            pending.clear()

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        rows(params, bases, begin, end)
        return 0

    return kernel
