"""Fourier transforms, as `lowering/butterflies.py` describes them. Each lane holds a signal of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ....lowering.butterflies import ButterflyPass, Passes, butterfly
from ....lowering.primitives import FourierForm
from ....lowering.view import F32, I32, I64
from ...abi import WORD
from ...specs import FourierHeader, FourierSpec, Signals, Strides
from ..simd import trace
from ..simd.blocks import block
from ..simd.flow import loop
from ..simd.formulas import read_header
from ..simd.values import (
    Operand,
    Vector,
    alike,
    concat,
    constant,
    from_lanes,
    load,
    load_at,
    maximum,
    minimum,
    muladd,
    store,
    transposed_squares,
)
from .common import Kernel

Number = Sequence[Vector]  # a real part, and perhaps an imaginary one


def _product(a: Number, b: Number) -> Number:
    if len(b) == 1:
        return [part * b[0] for part in a]
    if len(a) == 1:
        return _product(b, a)
    return muladd(-a[1], b[1], a[0] * b[0]), muladd(a[1], b[0], a[0] * b[1])


def _transposed(vectors: list[Vector]) -> list[Vector]:
    """Of as many vectors as lanes: first within 128 bits, where shuffles are cheapest, and then of those."""
    lanes, side = len(vectors), len(vectors) // 4
    squares = [transposed_squares(vectors[first : first + 4]) for first in range(0, lanes, 4)]
    for _ in range(side.bit_length() - 1):
        picks = [[4 * quarter + i for quarter in range(odd, 2 * side, 2) for i in range(4)] for odd in (0, 1)]
        pairs = list(zip(squares[::2], squares[1::2], strict=True))
        squares = [
            [a.shuffle(pick, b) for a, b in zip(*pair, strict=True)] for pick in picks for pair in pairs
        ]
    return [vector for square in squares for vector in square]


class _Rows(NamedTuple):
    """A vector's worth of an operand's signals. Lanes beyond the last row repeat it."""

    signals: Signals
    starts: list[Vector]
    step: Vector  # from point to point

    def read(self, first: Vector, count: int) -> list[Number]:
        """So many points, which fill at most one vector of a signal."""
        lanes, parts, order = len(self.starts), self.signals.parts, self.signals.order
        if order == "along":
            floats = count * parts
            rows = [load(start, first * (4 * parts), dtype=F32, lanes=floats) for start in self.starts]
            columns = _transposed([row.shuffle(lane % floats for lane in range(lanes)) for row in rows])
            return [columns[i * parts : (i + 1) * parts] for i in range(count)]
        offsets = [(first + i) * self.step for i in range(count)]
        if order == "across":
            runs = [load(self.starts[0], offset, dtype=F32, lanes=lanes * parts) for offset in offsets]
            return [[run.shuffle(range(part, run.lanes, parts)) for part in range(parts)] for run in runs]
        starts = self.starts[:1] if order == "shared" else self.starts
        return [
            [
                from_lanes([load(start, offset, 4 * part, dtype=F32) for start in starts])
                for part in range(parts)
            ]
            for offset in offsets
        ]

    def write(self, first: Vector, points: Sequence[Number]) -> None:
        lanes, parts = len(self.starts), self.signals.parts
        if self.signals.order == "along":
            columns = [part for point in points for part in point]
            rows = _transposed([columns[lane % len(columns)] for lane in range(lanes)])
            for start, row in zip(self.starts, rows, strict=True):
                store(row.part(0, len(columns)), start, first * (4 * parts))
            return
        for i, point in enumerate(points):
            run = concat(point).shuffle(part * lanes + lane for lane in range(lanes) for part in range(parts))
            pieces = [run] if self.signals.order == "across" else run.split(parts)
            for start, piece in zip(self.starts, pieces, strict=False):
                store(piece, start, (first + i) * self.step)

    def runs(self) -> Iterator[tuple[Vector, int]]:
        """Covers the points with those that are read or written together."""
        order, points, parts = self.signals
        count = len(self.starts) // parts if order == "along" else 1
        with loop(0, points - points % count, count) as first:
            yield first, count
        if points % count:
            yield alike(points - points % count)[0], points % count


class _Slots:
    """A cell is a vector."""

    def __init__(self, p: Any, passes: Passes) -> None:
        self._p, self._passes, self._lanes = p, passes, trace.target().lanes

    def at(self, slot: Operand) -> Vector:
        return self._p.slots + slot * (8 * self._lanes)

    def listed(self, cells: Vector, index: Operand) -> Vector:
        return self._p.slots + load_at(cells, index, I32).cast(I64) * (4 * self._lanes)

    def read(self, address: Vector, parts: int = 2) -> Number:
        return [load(address, 4 * self._lanes * part, dtype=F32, lanes=self._lanes) for part in range(parts)]

    def write(self, address: Vector, number: Number, parts: int = 2) -> None:
        """Missing parts are zeros."""
        for part in range(parts):
            value = number[part] if part < len(number) else constant(0, F32, self._lanes)
            store(value, address, 4 * self._lanes * part)

    def _twiddle(self, index: Operand) -> Number:
        return [load(self._p.twiddles, index * 8, 4 * part, dtype=F32) for part in range(2)]

    def _butterflies(self, one: ButterflyPass, first: Vector, distance: int) -> None:
        """Those of the block that starts at this slot."""
        code = butterfly(one.radix)
        with loop(0, one.span) as position:
            start = self.at(first + position)
            addresses = [start + leg * distance * 8 * self._lanes for leg in range(one.radix)]
            values = [part for address in addresses for part in self.read(address)]
            for scaled, factor, added in code.terms:
                x = values[scaled]
                if added is None:
                    values.append(x * factor)
                elif abs(factor) == 1:
                    values.append(values[added] + x if factor > 0 else values[added] - x)
                else:
                    values.append(muladd(x, factor, values[added]))
            for leg, (real, imaginary) in enumerate(code.results):
                result: Number = values[real], values[imaginary]
                if leg and one.span > 1:
                    result = _product(
                        result, self._twiddle(position * (one.radix - 1) + (one.twiddles + leg - 1))
                    )
                self.write(addresses[leg], result)

    def transform(self) -> None:
        """Each block of the first pass is finished while it is in the first-level cache."""
        (first, *others), pitch = self._passes.each, self._passes.pitch
        self._butterflies(first, alike(0)[0], pitch)
        with loop(0, first.radix * pitch, pitch) as start:
            for one in others:
                with loop(start, start + first.span, one.radix * one.span) as inner:
                    self._butterflies(one, inner, one.span)

    def tangle(self, cells: Vector, inverse: bool) -> None:
        """Forward, the results are twice too large."""
        count = self._passes.size
        first, last = self.listed(cells, 0), self.listed(cells, count)
        real, imaginary = self.read(first)
        if inverse:
            other = self.read(last)[0]
            self.write(first, [real + other, real - other])
        else:
            self.write(first, [(real + imaginary) * 2])
            self.write(last, [(real - imaginary) * 2])
        with loop(1, count // 2 + 1) as index:
            low, high = self.listed(cells, index), self.listed(cells, count - index)
            (a, b), (c, d) = self.read(low), self.read(high)
            turned = _product((a - c, b + d), self._twiddle(index + self._passes.tangle_twiddles))
            real, imaginary = a + c, b - d
            self.write(low, [real + turned[0], imaginary + turned[1]])
            self.write(high, [real - turned[0], turned[1] - imaginary])


def fourier(spec: FourierSpec) -> Kernel:
    lanes, passes, form = trace.target().lanes, Passes(spec.slots), FourierForm(spec.form)

    def rows_of(signals: Signals, position: int, params: Vector, bases: Vector, unit: Vector) -> _Rows:
        p, offset = (
            read_header(FourierHeader, params),
            len(FourierHeader._fields) + position * len(Strides._fields),
        )
        view, groups = read_header(Strides, params, bases, offset * WORD), (p.rows + (lanes - 1)) / lanes
        plane, first = unit / groups, maximum(minimum(unit % groups * lanes, p.rows - lanes), 0)
        start = view.address + plane / p.planes * view.outer + plane % p.planes * view.plane
        starts = [start + minimum(first + lane, p.rows - 1) * view.row for lane in range(lanes)]
        return _Rows(signals, starts, view.column)

    def times(points: list[Number], factors: _Rows | None, first: Vector) -> list[Number]:
        return list(map(_product, points, factors.read(first, len(points)))) if factors else points

    @block
    def fill(params: Vector, bases: Vector, unit: Vector) -> None:
        p = read_header(FourierHeader, params, bases)
        slots, x = _Slots(p, passes), rows_of(spec.x, 1, params, bases, unit)
        before = rows_of(spec.before, 2, params, bases, unit) if spec.before else None
        parts = 1 if form is FourierForm.FROM_REAL else 2
        for first, count in x.runs():
            for i, point in enumerate(times(x.read(first, count), before, first)):
                slots.write(slots.listed(p.inputs, first + i), point, parts)
        with loop(spec.x.points, 2 * passes.size // parts + (form is FourierForm.TO_REAL)) as index:
            slots.write(slots.listed(p.inputs, index), [], parts)

    @block
    def transform(params: Vector, bases: Vector) -> None:
        p = read_header(FourierHeader, params, bases)
        slots = _Slots(p, passes)
        if form is FourierForm.TO_REAL:
            slots.tangle(p.inputs, inverse=True)
        slots.transform()
        if form is FourierForm.FROM_REAL:
            slots.tangle(p.outputs, inverse=False)

    @block
    def drain(params: Vector, bases: Vector, unit: Vector) -> None:
        p = read_header(FourierHeader, params, bases)
        slots, out = _Slots(p, passes), rows_of(spec.out, 0, params, bases, unit)
        after = rows_of(spec.after, 3, params, bases, unit) if spec.after else None
        scale = p.scale.cast(I32).bitcast(F32) * (0.5 if form is FourierForm.FROM_REAL else 1)
        for first, count in out.runs():
            points = [slots.read(slots.listed(p.outputs, first + i), spec.out.parts) for i in range(count)]
            out.write(first, [[muladd(part, scale, 0) for part in y] for y in times(points, after, first)])

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        for unit in range(begin, end):
            fill(params, bases, unit)
            transform(params, bases)
            drain(params, bases, unit)
        return 0

    return kernel
