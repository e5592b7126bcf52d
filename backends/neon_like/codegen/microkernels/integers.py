"""Integers that are widened before they are multiplied, which is exact for any operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ....lowering.view import F32, I8, I16, I32, I64, ITEM_SIZE
from ...targets import PAIRS, WIDENING, Arithmetic, Target, Tile, tiles_of
from ..simd.instructions import settled
from ..simd.values import Vector
from .floats import full_tiles
from .loops import InnerLoop, Place, Sums
from .record import Microkernel, Packing, Problem, as_they_are, rows_or_one

_INT32, _INT64 = Arithmetic(I32, I32, 1, I32), Arithmetic(I64, I64, 1, I64)
_CROSSING_PAYS_FROM = 32  # depth and columns


def _in_shorts(arithmetic: Arithmetic) -> Callable[[Problem], bool]:
    def suits(p: Problem) -> bool:
        short_x = ITEM_SIZE[p.x] == 1 or (p.x == I16 and p.x_offset == 0)
        return (
            p.target.shorts == arithmetic and p.accumulator == I32 and short_x and ITEM_SIZE[p.weights] == 1
        )

    return suits


def _pack_shorts(p: Problem) -> Packing:
    """A single row is bound by reading the weights."""
    return Packing(p.steps, I8 if p.one_row and p.fits_a_byte else I16)


def _paired_tiles(target: Target) -> tuple[Tile, ...]:
    """`vpmaddwd` needs a register for its products."""
    return tiles_of("6x16 3x24 8x8 8x4") if target.lanes == 8 else target.full_tiles()


def _suits_crossing(p: Problem) -> bool:
    """On plain AVX2, adding is cheaper than multiplying."""
    if not (_in_shorts(PAIRS)(p) and p.target.lanes == 8 and not p.target.dot and p.is_constant):
        return False
    pays = not p.one_row and p.depth % 4 == 0 and min(p.depth, p.columns) >= _CROSSING_PAYS_FROM
    return pays and p.small_x and p.one_matrix


def _pack_crossed(p: Problem) -> Packing:
    fours = np.moveaxis(p.steps, -1, -3).reshape(*p.steps.shape[:-3], p.steps.shape[-1], -1, 4)
    low, high = (np.einsum("...k,...k", fours[..., i], fours[..., i + 2], dtype=np.int32) for i in (0, 1))
    return Packing(p.steps, I16, low + high, "crossed")


class _CrossedLoop(InnerLoop):
    """Pairs are multiplied as `(x0 + w1) * (x1 + w0)`, which halves the multiplies.

    That adds `x0 * x1`, which is the row's term, and `w0 * w1`, the column's.
    """

    fewest = 2

    def add_to_term(self, total: Vector, x: Vector, mask: Vector) -> Vector:
        others = x.bitcast(I32).shuffle([lane ^ 1 for lane in range(total.lanes)]).bitcast(x.dtype)
        return self.multiply_add(total, x, others & mask)

    def advance(
        self, sums: Sums, rows: Sequence[Place], panel: Vector, count: int, reads_on: bool = False
    ) -> Sums:
        sums = list(sums)
        for i in range(0, count, 2):
            offsets = range(i * self.weights_step, (i + 1) * self.weights_step, self.vector_bytes)
            weights = [[self.weights(panel, at + j * self.weights_step) for j in (0, 1)] for at in offsets]
            for r, (row, k) in enumerate(rows):
                x0, x1 = (self.factor(row, k + (i + j) * self.x_step) for j in (0, 1))
                sums[r] = [
                    settled([self.multiply_add(total, x0 + w1, x1 + w0)])[0]
                    for total, (w0, w1) in zip(sums[r], weights, strict=True)
                ]
        return sums


CROSSED_SHORTS = Microkernel(
    "crossed shorts", _suits_crossing, PAIRS, _pack_crossed, lambda *_: tiles_of("4x16 8x8"), _CrossedLoop
)
PAIRED_SHORTS = Microkernel(
    "paired shorts", _in_shorts(PAIRS), PAIRS, _pack_shorts, rows_or_one(_paired_tiles), InnerLoop
)
WIDENED_SHORTS = Microkernel(
    "widened shorts", _in_shorts(WIDENING), WIDENING, _pack_shorts, full_tiles, InnerLoop
)
WORDS = Microkernel(
    "words", lambda p: p.accumulator not in (F32, I64), _INT32, as_they_are(_INT32), full_tiles, InnerLoop
)
LONG_WORDS = Microkernel(
    "long words",
    lambda p: p.accumulator == I64,
    _INT64,
    as_they_are(_INT64),
    lambda *_: (Tile(2, 4),),
    InnerLoop,
)
