"""Bytes on Arm cores without `sdot`: `smull` and `smlal2` sum two products in 16 bits, and `sadalp` widens.

A step takes eight bytes of a row, which are four pairs, p0 to p3. Spread as `p0 p1 p0 p1 | p2 p3 p2 p3` they
meet one vector of weights for four columns, and with neighbours swapped a second. So each column's lane sees
every pair, though x is never broadcast and the sums are never added across lanes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....lowering.view import I8, I16, I32
from ...targets import ARM, Arithmetic, Target, Tile
from ..simd.instructions import add_neighbours, long_products
from ..simd.scheduling import Register, Schedule
from ..simd.values import Vector
from .byte_dots import in_bytes
from .floats import full_tiles
from .loops import InnerLoop, Place, Sums
from .record import Microkernel, Packing, Problem

_EIGHT_BYTES = Arithmetic(I8, I8, 8, I32)
_INSTRUCTIONS = 6  # for eight products in each of four sums; widened operands take eight
_ORDER = tuple(
    8 * column + 4 * half + 2 * ((column + turn) % 2) + byte
    for turn in (0, 1)
    for half in (0, 1)
    for column in range(4)
    for byte in (0, 1)
)


def _suits(p: Problem) -> bool:
    """Not where the zeros that fill a short run up would cost more than is gained."""
    if not (p.is_of_bytes and p.target.architecture == ARM and not p.target.dot):
        return False
    return _INSTRUCTIONS * -(-p.depth // 8) < p.depth


def _pack(p: Problem) -> Packing | None:
    """Only -128 times -128, twice, overflows 16 bits. The two products are four apart in a step."""
    packing = in_bytes(p, _EIGHT_BYTES)
    if packing is None or p.extremes[0] + packing.offset > -128:
        return packing
    lowest = packing.values == -128
    in_first_half = (np.arange(p.depth - 4) % 8 < 4)[:, None]
    return None if (lowest[..., :-4, :] & lowest[..., 4:, :] & in_first_half).any() else packing


def _low_products(weights: Vector, x: Vector) -> Vector:
    return long_products(x.part(0, 8), weights.part(0, 8))


def _with_high_products(shorts: Vector, weights: Vector, x: Vector) -> Vector:
    return shorts + long_products(x.part(8, 8), weights.part(8, 8))


def _spread(pairs: Vector) -> Vector:
    return pairs.shuffle((0, 0, 1, 1)).bitcast(I8)


def _swapped(x: Vector) -> Vector:
    return x.bitcast(I16).shuffle(lane ^ 1 for lane in range(8)).bitcast(I8)


class _BytePairLoop(InnerLoop):
    def __init__(self, target: Target, arithmetic: Arithmetic, tile: Tile, stored: str) -> None:
        super().__init__(target, arithmetic, tile, stored)
        self.unroll = 1 if tile.rows * tile.columns >= 32 else 2

    def multiply_add(self, sums: Vector, x: Vector, weights: Vector) -> Vector:
        return add_neighbours(sums, _with_high_products(_low_products(weights, x), weights, x))

    def advance(
        self, sums: Sums, rows: Sequence[Place], panel: Vector, count: int, reads_on: bool = False
    ) -> Sums:
        schedule, totals = Schedule(), [[Register(value) for value in row] for row in sums]
        first: list[tuple[Register, Register, Register, Register]] = []  # products that have been begun
        second: list[tuple[Register, Register]] = []  # and those that only want widening

        def move_on() -> None:
            """Three products are under way at a time, so that none waits for its own last instruction."""
            waiting = second.pop() if second else None
            if first:
                total, shorts, w, x = first.pop()
                schedule.update(_with_high_products, shorts, w, x)
                second.append((total, shorts))
            if waiting:
                schedule.update(add_neighbours, *waiting)

        for i in range(count):
            xs = [schedule.load(row, k + 8 * i, I32, 2) for row, k in rows]
            for turn, arranged in enumerate((_spread, _swapped)):
                xs = [schedule.new(arranged, x) for x in xs]
                for v in range(len(totals[0])):
                    w = schedule.load(panel, i * self.weights_step + 32 * v + 16 * turn, I8, 16, True)
                    for row, x in zip(totals, xs, strict=True):
                        shorts = schedule.new(_low_products, w, x)
                        move_on()
                        first.append((row[v], shorts, w, x))
        move_on()
        move_on()
        schedule.emit()
        return [[total.value for total in row] for row in totals]


BYTE_PAIRS = Microkernel(
    "byte pairs", _suits, _EIGHT_BYTES, _pack, full_tiles, _BytePairLoop, cost=_INSTRUCTIONS, order=_ORDER
)
