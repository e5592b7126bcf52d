"""The inner loops that microkernels share: a tile of sums takes some steps along the depth."""

from __future__ import annotations

from collections.abc import Sequence

from ....lowering.view import F32, I32, ITEM_SIZE
from ...targets import ARM, Arithmetic, Target, Tile
from ..simd import instructions
from ..simd.instructions import settled
from ..simd.scheduling import Register, Schedule
from ..simd.values import Operand, Vector, load

Sums = Sequence[Sequence[Vector]]  # for each row, its registers
Place = tuple[Vector, Operand]  # a row's address, and bytes into it


class InnerLoop:
    """Each step loads a row of the panel, and multiplies it by one group from each of the tile's rows of x.

    A subclass may keep its sums in any arrangement between `start` and `joined`.
    """

    fewest = 1  # steps that can be taken at once

    def __init__(self, target: Target, arithmetic: Arithmetic, tile: Tile, stored: str) -> None:
        self.target, self.arithmetic, self.tile, self.stored = target, arithmetic, tile, stored
        self.split = arithmetic.lanes_a_column
        self.lanes = min(target.lanes_of(arithmetic.accumulator), tile.columns * self.split)
        self.x_step = ITEM_SIZE[arithmetic.x] * arithmetic.group  # bytes
        self.weights_step = tile.columns * arithmetic.group * ITEM_SIZE[stored]
        self.vector_bytes = self.weights_step * self.lanes // (tile.columns * self.split)
        # On Arm one lane of a register can be a factor as it is, so x is loaded in whole vectors.
        self.by_lane = target.architecture == ARM and self.x_step <= 4
        self.steps_a_vector = 16 // self.x_step
        self.unroll = self.steps_a_vector if self.by_lane else 4 if tile.rows > 1 else 2
        if (
            self.by_lane and target.in_order and arithmetic.x == F32
        ):  # a turn's first loads hide behind nothing
            self.unroll *= 2

    def multiply_add(self, sums: Vector, x: Vector, weights: Vector) -> Vector:
        return instructions.multiply_add(self.arithmetic, sums, x, weights)

    def add_to_term(self, total: Vector, x: Vector, mask: Vector) -> Vector:
        """Takes a whole vector of a row for its term; see `MultiplyHeader.row_mask`."""
        return self.multiply_add(total, x, mask)

    def start(self, initial: Vector, corrections: Sequence[Vector]) -> Sums:
        """`initial` points at what each column starts from. `corrections` are taken off the rows."""

        def vectors(address: Vector) -> list[Vector]:
            return load(address, dtype=self.arithmetic.accumulator, lanes=self.tile.columns).split(self.lanes)

        if self.target.architecture == ARM and not (corrections or self.target.in_order):
            # A copy would take a vector pipe's turn, while the load pipes are idle.
            return [vectors(initial := instructions.opaque(initial)) for _ in range(self.tile.rows)]
        first = vectors(initial)
        return [[v - correction for v in first] for correction in corrections] or [first] * self.tile.rows

    def joined(self, sums: Sums) -> Sums:
        """With a row for each row of the tile, and a lane for each column."""
        return sums

    def advance(
        self, sums: Sums, rows: Sequence[Place], panel: Vector, count: int, reads_on: bool = False
    ) -> Sums:
        """Takes `count` steps. With `reads_on`, a whole vector of x may be read where less is used."""
        if self.by_lane:
            return self._advance_by_lane(sums, rows, panel, count, reads_on)
        sums = list(sums)
        for i in range(count):
            offsets = range(i * self.weights_step, (i + 1) * self.weights_step, self.vector_bytes)
            weights = [self.weights(panel, offset) for offset in offsets]
            for r, (row, k) in enumerate(rows):
                x = self.factor(row, k + i * self.x_step)
                pairs = zip(sums[r], weights, strict=True)
                sums[r] = settled([self.multiply_add(total, x, w) for total, w in pairs])
        return sums

    @property
    def _group_type(self) -> str:
        return I32 if self.arithmetic.group > self.split else self.arithmetic.x

    def factor(self, row: Vector, k: Operand) -> Vector:
        """A group of x in every lane, or a split group in every column's lanes."""
        return self._spread(load(row, k, dtype=self._group_type, lanes=self.split))

    def _spread(self, groups: Vector, lane: int = 0) -> Vector:
        return groups.shuffle([lane + i % self.split for i in range(self.lanes)]).bitcast(self.arithmetic.x)

    def weights(self, panel: Vector, offset: int) -> Vector:
        lanes = self.vector_bytes // ITEM_SIZE[self.stored]
        return self._widened(load(panel, offset, dtype=self.stored, lanes=lanes))

    def _widened(self, stored: Vector) -> Vector:
        if self.arithmetic.weights == F32:
            return instructions.stored_floats(stored)
        return instructions.convert(stored, self.arithmetic.weights)

    def _advance_by_lane(
        self, sums: Sums, rows: Sequence[Place], panel: Vector, count: int, reads_on: bool
    ) -> Sums:
        """A vector of weights meets all rows at once, which leaves more registers for the tile."""
        schedule, size = Schedule(), ITEM_SIZE[self.stored]
        totals = [[Register(value) for value in row] for row in sums]
        load_bytes = next(n for n in (16, self.vector_bytes) if self.weights_step % n == 0)
        lanes = self.vector_bytes // size
        for i in range(count):
            if (lane := i % self.steps_a_vector) == 0:
                read = self.steps_a_vector if reads_on else min(count - i, self.steps_a_vector)
                xs = [schedule.load(row, k + i * self.x_step, self._group_type, read) for row, k in rows]
            for v, offset in enumerate(range(0, self.weights_step, self.vector_bytes)):
                if offset % load_bytes == 0:
                    at = i * self.weights_step + offset
                    loaded = schedule.load(panel, at, self.stored, load_bytes // size, in_halves=True)
                w, first = loaded, offset % load_bytes // size
                if self.stored != self.arithmetic.weights:
                    w = schedule.new(lambda each, at=first: self._widened(each.part(at, lanes)), loaded)
                    first = 0

                def add(
                    total: Vector, x: Vector, weights: Vector, lane: int = lane, at: int = first
                ) -> Vector:
                    return self.multiply_add(total, self._spread(x, lane), weights.part(at, lanes))

                for row, x in zip(totals, xs, strict=True):
                    schedule.update(add, row[v], x, w)
        schedule.emit()
        return [[total.value for total in row] for row in totals]
