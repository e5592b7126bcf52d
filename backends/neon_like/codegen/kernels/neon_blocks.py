"""Block products of bytes on Arm, for codes of up to 4 bits with whole zero points.

Integer sums start from a float's bits, in whose last places they then count. So one subtraction makes floats
of them, where a conversion has a quarter of that throughput.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ....lowering.view import F32, I8, I16, I32, U8
from ...specs import COUNTING_FLOAT, GROUP_HEAD, RECORD_HEAD, ROUNDER, UNPACKED_HEAD, BlockProductSpec
from ...targets import SIGNED_DOT
from ..microkernels.squares import squared
from ..simd import trace
from ..simd.flow import Variable, loop
from ..simd.instructions import add_neighbours, long_products, multiply_add, neon, opaque, prefetch
from ..simd.scheduling import Register, Schedule
from ..simd.values import Vector, concat, constant, load, muladd, stack_memory, store
from .blocks import FETCHED_AHEAD, PanelBlock, Registers

_RUN = 32  # codes whose products can be summed in 16 bits: two lanes of sixteen


def _bits_of(number: float) -> int:
    return int(np.float32(number).view(I32))


def _codes(word: Vector, step: int, bits: int) -> Vector:
    codes = word.bitcast(U8) >> step * bits
    return (codes if (step + 1) * bits == 8 else codes & 2**bits - 1).cast(I8)


def _dot_by_lane(lane: int, sums: Vector, x: Vector, weights: Vector) -> Vector:
    return multiply_add(SIGNED_DOT, sums, x.bitcast(I32).shuffle([lane] * 4).bitcast(I8), weights)


def _products(half: int, x: Vector, weights: Vector) -> Vector:
    return long_products(x.part(8 * half, 8), weights.part(8 * half, 8))


class _Starts:
    """Copies of a constant. Out of order they are loaded, since a move would take a vector pipe's turn."""

    def __init__(self, number: float) -> None:
        self._value, self._address = constant(_bits_of(number), I32, 4), stack_memory(16)
        store(self._value, self._address)

    def __call__(self) -> Vector:
        if trace.target().in_order:
            return self._value
        return load(opaque(self._address), dtype=I32, lanes=4)


class NeonBlock(PanelBlock):
    """For few rows, or a core without `sdot`: the codes are unpacked in registers."""

    def begin(self) -> None:
        self._start = _Starts(ROUNDER)

    def _whole_zeros(self, weights: Vector) -> Vector:
        spec, width = self.spec, self.spec.tile.columns
        if spec.zeros:
            return load(weights, self.zeros_at, dtype=U8, lanes=width)
        return constant(2 ** (spec.bits - 1), U8, width)

    def _add_run(self, sums: Registers, rows: Sequence[Vector], words: Vector, length: int) -> None:
        schedule, bits, steps = Schedule(), self.spec.bits, 8 // self.spec.bits
        totals = [[Register(total.value) for total in row] for row in sums]
        shorts: dict[tuple[int, int, int], Register] = {}
        for quad in range(length // 4):
            if quad % 4 == 0:
                xs = [schedule.load(row, 4 * quad, I8, 16) for row in rows]
            if quad % steps == 0:
                first = quad // steps * self.vectors
                loaded = [schedule.load(words, 16 * (first + v), I8, 16) for v in range(self.vectors)]
            unpack = functools.partial(_codes, step=quad % steps, bits=bits)
            codes = [schedule.new(unpack, word) for word in loaded]
            if trace.target().dot:
                for row, x in zip(totals, xs, strict=True):
                    for total, w in zip(row, codes, strict=True):
                        schedule.update(functools.partial(_dot_by_lane, quad % 4), total, x, w)
                continue
            spread = [
                schedule.new(lambda x, at=quad % 4: x.bitcast(I32).shuffle([at] * 4).bitcast(I8), x)
                for x in xs
            ]
            for r, v, half in np.ndindex(len(rows), self.vectors, 2):  # a half has two columns
                products = functools.partial(_products, half)
                if quad:
                    add = functools.partial(lambda more, total, *both: total + more(*both), products)
                    schedule.update(add, shorts[r, v, half], spread[r], codes[v])
                else:
                    shorts[r, v, half] = schedule.new(products, spread[r], codes[v])
        halves = [(totals[r][v], shorts[r, v, 0], shorts[r, v, 1]) for r, v, half in shorts if half]
        for _, low, high in halves:
            schedule.update(lambda a, b: neon("addp.v8i16", a, a, b), low, high)
        for total, low, _ in halves:
            schedule.update(add_neighbours, total, low)
        schedule.emit()
        for variables, row in zip(sums, totals, strict=True):
            for variable, total in zip(variables, row, strict=True):
                variable.value = total.value

    def add(self, totals: Registers, rows: Sequence[Vector], x_at: Vector, weights: Vector) -> None:
        size, run = self.spec.block_size, math.gcd(self.spec.block_size, _RUN)
        sums = [[Variable(self._start()) for _ in range(self.vectors)] for _ in rows]
        run_bytes = run * self.spec.bits // 8 * self.spec.tile.columns
        with loop(0, size // run) as number:
            words = weights + self.words_at + number * run_bytes
            for line in range(0, run_bytes + self.words_at, 64) if len(rows) == 1 else ():
                prefetch(words, FETCHED_AHEAD + line)
            self._add_run(sums, [row + x_at + RECORD_HEAD + number * run for row in rows], words, run)
        zeros, scales = (
            self._whole_zeros(weights).cast(I16).split(4),
            self.floats(weights, 0, self.spec.scales),
        )
        for row, row_totals, row_sums in zip(rows, totals, sums, strict=True):
            head = load(row, x_at, dtype=F32, lanes=2)
            x_scale, term = head.shuffle([0] * 4), head.bitcast(I16).shuffle([2] * 4)
            for total, each, zero, scale in zip(row_totals, row_sums, zeros, scales, strict=True):
                whole = each.value + neon("smull.v4i32", each.value, zero, term)
                total.value = muladd(whole.bitcast(F32) - ROUNDER, scale * x_scale, total.value)


class UnpackedBlock(NeonBlock):
    """For many rows: a panel is first made bytes without zero points, as `sdot` or `smmla` takes them.

    x is in groups; see QuantizeBlocksSpec. A group of two rows has its totals as squares until `joined`.
    """

    def __init__(self, spec: BlockProductSpec) -> None:
        super().__init__(spec)
        self.together = spec.grouped_rows
        self.x_bytes = GROUP_HEAD + self.together * spec.block_size
        self.widened_bytes = UNPACKED_HEAD + spec.block_size * spec.tile.columns

    def begin(self) -> None:
        self._start = _Starts(COUNTING_FLOAT)

    def _arranged(self, rows: Sequence[Sequence[Vector]]) -> Sequence[Sequence[Vector]]:
        return squared(rows) if self.together == 2 else rows

    def widen(self, weights: Vector, out: Vector) -> None:
        """The totals of row r and place v meet each step's vector number `v * together + r % together`."""
        spec, width, together = self.spec, self.spec.tile.columns, self.together
        unit = float(np.spacing(np.float32(COUNTING_FLOAT)))
        scales = self._arranged([[x * (1 / unit) for x in self.floats(weights, 0, spec.scales)]] * together)
        store(concat([x for place in zip(*scales, strict=True) for x in place]), out)
        zeros = self._whole_zeros(weights).shuffle(i // 4 for i in range(4 * width)).cast(I8).split(16)
        with loop(0, self.words) as number:
            words = load(weights + self.words_at, number * (4 * width), dtype=I8, lanes=4 * width).split(16)
            steps = [
                concat(
                    [_codes(word, step, spec.bits) - zero for word, zero in zip(words, zeros, strict=True)]
                )
                for step in range(8 // spec.bits)
            ]
            if together == 2:  # a column's eight codes follow each other
                order = [i // 2 + i % 2 * width for i in range(2 * width)]
                pairs = zip(steps[::2], steps[1::2], strict=True)
                steps = [a.bitcast(I32).shuffle(order, b.bitcast(I32)).bitcast(I8) for a, b in pairs]
            store(concat(steps), out + UNPACKED_HEAD, number * (self.codes_a_word * width))

    def add(self, totals: Registers, rows: Sequence[Vector], x_at: Vector, weights: Vector) -> None:
        together, run = self.together, math.gcd(self.spec.block_size, _RUN)
        groups, count = [row + x_at for row in rows[::together]], self.vectors * together
        places = [
            (g * together + i % together, i // together) for g in range(len(groups)) for i in range(count)
        ]
        sums = [Variable(self._start()) for _ in places]
        with loop(0, self.spec.block_size, run) as k:
            schedule, running = Schedule(), [Register(each.value) for each in sums]
            x_rows = [group + GROUP_HEAD + k * together for group in groups]
            panel = weights + UNPACKED_HEAD + k * self.spec.tile.columns
            for step in range(run // (4 * together)):
                if together == 2 or step % 4 == 0:
                    xs = [schedule.load(x, 4 * together**2 * step, I8, 16) for x in x_rows]
                add = _add_square if together == 2 else functools.partial(_dot_by_lane, step % 4)
                for i in range(count):
                    w = schedule.load(panel, 16 * (step * count + i), I8, 16, in_halves=True)
                    for g, x in enumerate(xs):
                        schedule.update(add, running[g * count + i], x, w)
            schedule.emit()
            for variable, register in zip(sums, running, strict=True):
                variable.value = register.value
        scales = load(weights, dtype=F32, lanes=4 * count).split(4)
        for number, ((r, v), each) in enumerate(zip(places, sums, strict=True)):
            group = groups[number // count]
            if number % count == 0:
                x_scale = load(group, dtype=F32, lanes=4)
            scaled = muladd(each.value.bitcast(F32), x_scale, load(opaque(group), 16, dtype=F32, lanes=4))
            totals[r][v].value = muladd(scaled, scales[number % count], totals[r][v].value)

    def joined(self, totals: Sequence[Sequence[Vector]]) -> Sequence[Sequence[Vector]]:
        return self._arranged(totals)


def _add_square(sums: Vector, x: Vector, weights: Vector) -> Vector:
    return neon("smmla.v4i32.v16i8", sums, sums, x, weights)
