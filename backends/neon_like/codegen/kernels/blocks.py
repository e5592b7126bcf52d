"""A block of weights with a few bits each: it is unpacked in registers, summed, and then scaled."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ....lowering.view import F32, I8, I16, I32, ITEM_SIZE
from ...specs import (
    RECORD_HEAD,
    BlockProductSpec,
)
from ...targets import CACHE_LINE
from ..simd import trace
from ..simd.flow import Variable, loop
from ..simd.instructions import (
    add_neighbours,
    byte_products,
    multiply_add,
    prefetch,
    settled,
    stored_floats,
)
from ..simd.values import (
    Vector,
    concat,
    constant,
    load,
    load_at,
    muladd,
    store_at,
)

FETCHED_AHEAD = 4096  # bytes
_WORDS_UNROLLED = 4
_CHAINS = 4  # of additions, for each vector of a single row: fewer would wait for each other

Registers = list[list[Variable]]


class PanelBlock:
    """One block of a panel, times the same block of some rows."""

    def __init__(self, spec: BlockProductSpec) -> None:
        self.spec, self.lanes, width = spec, trace.target().lanes, spec.tile.columns
        self.vectors, self.codes_a_word = width // self.lanes, 32 // spec.bits
        self.words = spec.block_size // self.codes_a_word
        self.zeros_at = width * ITEM_SIZE[spec.scales]
        self.words_at = self.zeros_at + (width * ITEM_SIZE[spec.zeros] if spec.zeros else 0)
        self.bytes = self.words_at + 4 * width * self.words
        self.x_bytes = RECORD_HEAD + spec.block_size if spec.dot else 4 * spec.block_size
        self.widened_bytes = 4 * width * spec.block_size
        # Without a dot instruction, the unrolled words are summed in int16: 16 * 15 * 127 fits.
        self.in_shorts = bool(spec.dot) and not trace.target().dot
        single = spec.tile.rows == 1 and not self.in_shorts
        self.chains = _CHAINS // (2 if spec.dot else 1) if single else 1

    def begin(self) -> None:
        """Before a tile's first block."""

    def joined(self, totals: Sequence[Sequence[Vector]]) -> Sequence[Sequence[Vector]]:
        """After its last: with a row for each row of the tile."""
        return totals

    def floats(self, weights: Vector, offset: int, dtype: str) -> list[Vector]:
        size = self.lanes * ITEM_SIZE[dtype]
        return [
            stored_floats(load(weights, offset + v * size, dtype=dtype, lanes=self.lanes))
            for v in range(self.vectors)
        ]

    def _zeros(self, weights: Vector) -> list[Any]:
        spec = self.spec
        return (
            self.floats(weights, self.zeros_at, spec.zeros)
            if spec.zeros
            else [2 ** (spec.bits - 1)] * self.vectors
        )

    def _steps(self, words: list[Vector], code: int, zeros: list[Any]) -> list[Vector]:
        """One code of each word, less its zero point."""
        shift, mask = code % 4 * 8 + code // 4 * self.spec.bits, 2**self.spec.bits - 1
        return [(word >> shift & mask).cast(F32) - zero for word, zero in zip(words, zeros, strict=True)]

    def widen(self, weights: Vector, out: Vector) -> None:
        zeros, scales, width = (
            self._zeros(weights),
            self.floats(weights, 0, self.spec.scales),
            self.spec.tile.columns,
        )
        with loop(0, self.words) as word:
            words = load_at(weights + self.words_at, word * width, I32, width).split(self.lanes)
            for code in range(self.codes_a_word):
                values = map(operator.mul, self._steps(words, code, zeros), scales)
                store_at(out, (word * self.codes_a_word + code) * width, concat(list(values)))

    def _add_word(
        self, sums: Registers, rows: Sequence[Vector], k: Vector, words: list[Vector], zeros: Any
    ) -> None:
        """`k` counts bytes into each row. Chain c of row r is `sums[r + c]`, since one of the two is 0."""
        spec, mask = self.spec, 2**self.spec.bits - 1
        for step in range(8 // spec.bits if spec.dot else self.codes_a_word):
            if spec.dot:
                shifted = [word >> step * spec.bits for word in words]
                weights = [
                    (w if spec.bits == 8 else w & mask * 0x01010101).bitcast(spec.dot.x) for w in shifted
                ]
            else:
                weights = self._steps(words, step, zeros)
            for r, row in enumerate(rows):
                x = load(row, k + 4 * step, dtype=I32 if spec.dot else F32).splat(self.lanes)
                for total, w in zip(sums[r + step % self.chains], weights, strict=True):
                    if self.in_shorts:
                        added = total.value + byte_products(w, x.bitcast(I8))
                    elif spec.dot:
                        added = multiply_add(spec.dot, total.value, w, x.bitcast(I8))
                    else:
                        added = muladd(w, x, total.value)
                    (total.value,) = settled([added])

    def add(self, totals: Registers, rows: Sequence[Vector], x_at: Vector, weights: Vector) -> None:
        spec, lanes, vector_bytes = self.spec, self.lanes, 4 * self.lanes
        zeros = self._zeros(weights)
        starts = [constant(0, I32 if spec.dot else F32, lanes)] * (len(rows) + self.chains - 1)
        if spec.dot and not spec.zeros and not self.in_shorts:
            starts[: len(rows)] = [load(row, x_at + 4, dtype=I32).splat(lanes) for row in rows]
        sums = [[Variable(start) for _ in range(self.vectors)] for start in starts]
        unrolled = math.gcd(self.words, _WORDS_UNROLLED if spec.dot else 1)
        x_step, row_bytes = self.codes_a_word * (1 if spec.dot else 4), self.vectors * vector_bytes
        with loop(0, self.words, unrolled) as first:
            at = weights + self.words_at + first * row_bytes
            for line in range(0, unrolled * row_bytes + self.words_at, CACHE_LINE) if len(rows) == 1 else ():
                prefetch(at, FETCHED_AHEAD + line)
            running = sums
            if self.in_shorts:
                running = [[Variable(constant(0, I16, 2 * lanes)) for _ in row] for row in sums]
            for word in range(unrolled):
                words = [
                    load(at, word * row_bytes + v * vector_bytes, dtype=I32, lanes=lanes)
                    for v in range(self.vectors)
                ]
                self._add_word(
                    running,
                    rows,
                    x_at + (first + word) * x_step + (RECORD_HEAD if spec.dot else 0),
                    words,
                    zeros,
                )
            for total, shorts in zip(chain(*sums), chain(*running), strict=True) if self.in_shorts else ():
                total.value = add_neighbours(total.value, shorts.value)
        scales = self.floats(weights, 0, spec.scales)
        for r, row in enumerate(rows):
            for v, (total, scale) in enumerate(zip(totals[r], scales, strict=True)):
                value = sum((sums[r + c][v].value for c in range(1, self.chains)), sums[r][v].value)
                if self.in_shorts and not spec.zeros:  # only now, as the registers were all taken
                    value += load(row, x_at + 4, dtype=I32)
                value = value.cast(F32)
                if spec.dot and spec.zeros:
                    value = muladd(zeros[v], load(row, x_at + 4, dtype=F32), value)
                total.value = muladd(
                    value, scale * load(row, x_at, dtype=F32) if spec.dot else scale, total.value
                )
