"""Depthwise convolution on Arm: a small window slides along a row, with a few channels at a time.

The weights stay in registers, and each column of the image is loaded and prepared once for all the windows
that hold it. Padding is read from one spare pixel.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ....lowering.view import I8, I16, I32, I64, ITEM_SIZE, U8
from ...specs import SlidingSpec, WindowHeader
from ...targets import SIGNED_DOT
from ..simd import trace
from ..simd.blocks import block
from ..simd.flow import Variable, while_below
from ..simd.formulas import Formula, Operands
from ..simd.instructions import long_products, multiply_add, opaque, pinned
from ..simd.values import Vector, concat, load, load_at, minimum, muladd, store_at, where
from .common import Kernel, common_blocks

_MOST_KEPT = 12  # registers of weights; more are loaded where they are used
Column = list[Vector]


def _signed(x: Vector) -> Vector:
    return (x ^ 0x80).cast(I8) if x.dtype == U8 else x


def _interleaved(a: Vector, b: Vector) -> Vector:
    return a.shuffle((i // 2 + i % 2 * a.lanes for i in range(2 * a.lanes)), b)


class _Dots:
    """A lane holds up to four rows of one channel, for `sdot`."""

    weight_bytes, pixels = 16, 2  # of a register; and those whose sums are under way together

    @staticmethod
    def prepared(cells: Sequence[Vector]) -> Column:
        column: Column = []
        for first in range(0, len(cells), 4):
            a, b, c, d = (cells[min(first + i, len(cells) - 1)] for i in range(4))
            upper, lower = (_kept_apart(_interleaved(*pair)).bitcast(I16) for pair in ((a, b), (c, d)))
            column += map(_signed, _interleaved(upper, lower).bitcast(a.dtype).split(16))
        return column

    @staticmethod
    def summed(start: Sequence[Vector], factors: Sequence[tuple[Vector, Vector]]) -> list[Vector]:
        sums = list(start)
        for i, (x, w) in enumerate(factors):
            sums[i % 2] = multiply_add(SIGNED_DOT, sums[i % 2], x, w)
        return sums


class _Pairs:
    """Two products are summed in 16 bits, which no weight above -128 can overflow."""

    weight_bytes, pixels = 8, 2

    @staticmethod
    def prepared(cells: Sequence[Vector]) -> Column:
        return list(map(_signed, cells))

    @staticmethod
    def summed(start: Sequence[Vector], factors: Sequence[tuple[Vector, Vector]]) -> list[Vector]:
        sums = list(start)
        for i in range(0, len(factors), 2):
            first, *second = (long_products(*pair) for pair in factors[i : i + 2])
            halves = sum(second, first).split(4)
            sums = [_kept_apart(total + half.cast(I32)) for total, half in zip(sums, halves, strict=True)]
        return sums


class _Shorts:
    """For weights of nine bits."""

    weight_bytes, pixels = 16, 2

    @staticmethod
    def prepared(cells: Sequence[Vector]) -> Column:
        return [_kept_apart(cell.cast(I16)) for cell in cells]

    @staticmethod
    def summed(start: Sequence[Vector], factors: Sequence[tuple[Vector, Vector]]) -> list[Vector]:
        sums = list(start)
        for x, w in factors:
            products = (x.cast(I32) * w.cast(I32)).split(4)
            sums = [_kept_apart(total + product) for total, product in zip(sums, products, strict=True)]
        return sums


class _Floats:
    """A pixel has one register of sums."""

    weight_bytes, pixels = 16, 4

    @staticmethod
    def prepared(cells: Sequence[Vector]) -> Column:
        return list(cells)

    @staticmethod
    def summed(start: Sequence[Vector], factors: Sequence[tuple[Vector, Vector]]) -> list[Vector]:
        (total,) = start
        for x, w in factors:
            total = muladd(x, w, total)
        return [total]


def _kept_apart(value: Vector) -> Vector:
    """LLVM would regroup sums and shuffles into more instructions."""
    return pinned(value, movable=True)


_SCHEMES: dict[str, Any] = {"dots": _Dots, "pairs": _Pairs, "shorts": _Shorts, "floats": _Floats}


class _ColumnReader:
    """Gives the image's columns in turn, from one that may lie in the padding."""

    def __init__(self, spec: SlidingSpec, p: Any, across: Vector, channel: Vector) -> None:
        self._spec, self._p, self.across = spec, p, Variable(across)
        offset = channel * ITEM_SIZE[spec.x]
        self._padding = p.padding + offset
        rows = [load_at(p.pointers, i, I64) for i in range(spec.height)]
        self._rows = [row + offset for row in rows]
        self._ends = [where(row.eq(0), 0, p.row_bytes) for row in rows]
        self.end = functools.reduce(minimum, self._ends)  # columns before this have no padding

    def next(self, is_inside: bool = False) -> Column:
        across = opaque(self.across.value, movable=True)  # or LLVM keeps an address for each cell
        self.across.value = across + self._p.cell_gap
        cells = []
        for row, end in zip(self._rows, self._ends, strict=True):
            place = (row, across) if is_inside else (where(across.below(end), row + across, self._padding),)
            cells.append(load(*place, dtype=self._spec.x, lanes=self._spec.channels))
        return _SCHEMES[self._spec.scheme].prepared(cells)


def sliding(spec: SlidingSpec) -> Kernel:
    formula, scheme = Formula(spec.formula, WindowHeader), _SCHEMES[spec.scheme]
    header, lesser, _ = common_blocks(WindowHeader)
    open_rows, width = block(formula.open), spec.channels
    in_column = 2 * -(-spec.height // 4) if scheme is _Dots else spec.height
    vectors, size = spec.passes * spec.width * in_column, scheme.weight_bytes
    accumulator = spec.x if scheme is _Floats else I32
    # `sdot` overwrites its start. Out of order, loading that again beats copying it.
    loads_starts = scheme is _Dots and not trace.target().in_order

    @block
    def point_at_rows(p: Any, out_row: Vector) -> None:
        """Notes each kernel row's address, or 0 for padding."""
        image, top = out_row / p.out_height, out_row % p.out_height * p.stride_y - p.top
        for i in range(spec.height):
            y = top + i * p.dilation_y
            address = p.x + (image * p.height + y) % p.ring_rows * p.row_bytes
            store_at(p.pointers, i, where(y.below(p.height), address, 0))

    @block
    def slide(p: Any, operands: Operands, row: Vector, first: Vector, end: Vector, panel: Vector) -> None:
        """Over the pixels from `first` on that are `pixel_gap` apart."""
        channel = minimum(panel * width, p.channels - width)
        reader, pixel = _ColumnReader(spec, p, first * p.stride_x - p.left, channel), Variable(first)
        address, initial = (
            p.weights + panel * (vectors * size),
            p.initial + panel * (ITEM_SIZE[accumulator] * width),
        )

        def weights() -> list[Vector]:
            lanes = size // ITEM_SIZE[spec.weights]
            return [load(address, i * size, dtype=spec.weights, lanes=lanes) for i in range(vectors)]

        def starts(at: Vector) -> list[Vector]:
            return load(at, dtype=accumulator, lanes=width).split(16 // ITEM_SIZE[accumulator])

        def some_pixels(is_inside: bool) -> None:
            columns, sums = [[x.value for x in column] for column in kept], []
            factors = kept_weights or weights()
            for _ in range(scheme.pixels):
                columns += [reader.next(is_inside) for _ in range(spec.stride)]
                window = [x for column in columns for x in column] * spec.passes
                own = starts(opaque(initial)) if loads_starts else start
                sums.append(concat(scheme.summed(own, list(zip(window, factors, strict=True)))))
                columns = columns[spec.stride :]
            for variables, column in zip(kept, columns, strict=True):
                for variable, x in zip(variables, column, strict=True):
                    variable.value = x
            # Pixels beyond the end are stored in the first one's place, before that.
            left = pixel.value
            places = [formula.skip_rows(operands, opaque(row + left, movable=True))]
            for i in range(1, scheme.pixels):
                if is_inside:
                    places.insert(0, formula.skip_rows(places[0], p.pixel_gap))
                else:
                    gap = p.pixel_gap * i
                    places.insert(0, formula.skip_rows(places[-1], where(left + gap < end, gap, 0)))
            pixel.value = left + p.pixel_gap * scheme.pixels
            formula.store_rows(places, channel, width, concat(sums[::-1]), shared if is_inside else {})

        kept_weights, start = weights() if vectors <= _MOST_KEPT else [], starts(initial)
        kept = [[Variable(x) for x in reader.next()] for _ in range(spec.width - spec.stride)]
        shared: dict[int, Vector] = {}
        # After four pixels, the kept columns are back in their registers.
        across, whole = reader.across.value, (end - 3 * p.pixel_gap - first) * p.stride_x
        limit = minimum(across + whole, reader.end - (4 * spec.stride - 1) * p.cell_gap)
        with while_below(reader.across, where(across < 0, across, limit)):
            for _ in range(4 // scheme.pixels):
                some_pixels(is_inside=True)
        with while_below(pixel, end):
            some_pixels(is_inside=False)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        for out_row in range(begin, end):
            point_at_rows(p, out_row)
            first = 0
            while first < p.out_width:
                last = lesser(first + p.strip, p.out_width)
                for phase in range(first, lesser(first + p.pixel_gap, last)):
                    for panel in range((p.channels + width - 1) // width):
                        slide(p, operands, out_row * p.out_width, phase, last, panel)
                first = last
        return 0

    return kernel
