"""Arm's `smmla` and `bfmmla`: eight bytes of two rows by eight bytes of two columns, into 2x2 sums."""

from __future__ import annotations

from collections.abc import Sequence

from ....lowering.view import F32, I8, I32, I64, U16
from ...targets import SIGNED_DOT, Arithmetic, tiles_of
from ..simd import instructions, trace
from ..simd.instructions import as_bfloats, neon
from ..simd.scheduling import Register, Schedule
from ..simd.values import Vector, concat
from .bfloat_pairs import may_round, rounded
from .byte_dots import in_bytes
from .loops import InnerLoop, Place, Sums
from .record import Microkernel, Problem

SIGNED_SQUARES, _BFLOAT_SQUARES = Arithmetic(I8, I8, 8, I32), Arithmetic(U16, U16, 4, F32)


def squared(sums: Sums) -> Sums:
    """Between rows and squares, either way. Two rows of four columns make two squares, which are kept in
    the places of those rows.
    """
    return [
        [a.shuffle(picks, b) for a, b in zip(sums[r], sums[r + 1], strict=True)]
        for r in range(0, len(sums), 2)
        for picks in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]


class SquaresLoop(InnerLoop):
    def multiply_add(self, sums: Vector, x: Vector, weights: Vector) -> Vector:
        if sums.dtype == I32:
            return neon("smmla.v4i32.v16i8", sums, sums, x, weights)
        operands = str(sums), as_bfloats(x), as_bfloats(weights)
        return Vector(trace.call(sums.type, "llvm.aarch64.neon.bfmmla", *operands), F32, 4)

    def add_to_term(self, total: Vector, x: Vector, mask: Vector) -> Vector:
        return instructions.multiply_add(SIGNED_DOT, total, x, mask)

    def start(self, initial: Vector, corrections: Sequence[Vector]) -> Sums:
        return squared(super().start(initial, corrections))

    def joined(self, sums: Sums) -> Sums:
        return squared(sums)

    def advance(
        self, sums: Sums, rows: Sequence[Place], panel: Vector, count: int, reads_on: bool = False
    ) -> Sums:
        schedule, dtype = Schedule(), self.arithmetic.x
        squares = [[Register(value) for value in row] for row in sums]
        for i in range(count):
            halves = [schedule.load(row, k + 8 * i, I32, 2) for row, k in rows]
            xs = [
                schedule.new(lambda *pair: concat(pair).bitcast(dtype), *halves[r : r + 2])
                for r in range(0, len(rows), 2)
            ]
            for pair in range(self.tile.columns // 2):
                loaded = schedule.load(panel, i * self.weights_step + 16 * pair, I64, 2)
                for r, x in enumerate(xs):
                    schedule.update(self._add, squares[2 * r + pair % 2][pair // 2], x, loaded)
        schedule.emit()
        return [[square.value for square in row] for row in squares]

    def _add(self, total: Vector, x: Vector, weights: Vector) -> Vector:
        return self.multiply_add(total, x, weights.bitcast(x.dtype))


def _has_pairs(p: Problem, feature: str, arithmetic: Arithmetic) -> bool:
    """A single row would leave half of each instruction idle."""
    return feature in p.target.features and not p.one_row and p.depth % arithmetic.group == 0


_TILES = tiles_of("6x16 6x12 8x8 8x4")

BYTES = Microkernel(
    "byte squares",
    lambda p: p.is_of_bytes and _has_pairs(p, "i8mm", SIGNED_SQUARES),
    SIGNED_SQUARES,
    lambda p: in_bytes(p, SIGNED_SQUARES),
    lambda *_: _TILES,
    SquaresLoop,
    least_rows=2,
)
BFLOATS = Microkernel(
    "bfloat squares",
    lambda p: may_round(p) and _has_pairs(p, "bf16", _BFLOAT_SQUARES),
    _BFLOAT_SQUARES,
    rounded,
    lambda *_: _TILES,
    SquaresLoop,
    least_rows=2,
)
