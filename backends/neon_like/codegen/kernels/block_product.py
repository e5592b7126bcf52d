"""Products with weights of a few bits, which are unpacked in registers. Each block is summed, then scaled."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ....lowering.view import F32, I8, I16, I32, ITEM_SIZE
from ...specs import (
    RECORD_HEAD,
    BlockProductHeader,
    BlockProductSpec,
    QuantizeBlocksHeader,
    QuantizeBlocksSpec,
)
from ..simd import trace
from ..simd.blocks import block
from ..simd.flow import Variable, loop
from ..simd.formulas import Formula, Operands
from ..simd.instructions import (
    add_pairs,
    byte_products,
    multiply_add,
    prefetch,
    round_to_int32,
    settled,
    stored_floats,
)
from ..simd.values import (
    Value,
    concat,
    constant,
    fold_lanes,
    load,
    load_at,
    maximum,
    minimum,
    muladd,
    store,
    store_at,
    where,
)
from .common import Kernel, common_blocks
from .tiles import store_tile

_FETCHED_AHEAD = 4096  # bytes
_CACHE_LINE = 64
_WORDS_UNROLLED = 4
_STEPS_UNROLLED = 4  # a word has at least so many codes
_CHAINS = 4  # of additions, for each vector of a single row: fewer would wait for each other

Registers = list[list[Variable]]


def quantize_blocks(spec: QuantizeBlocksSpec) -> Kernel:
    header, _, _ = common_blocks(QuantizeBlocksHeader)
    lanes = math.gcd(spec.block_size, 2 * trace.target().lanes)

    @block
    def run(p: Any, number: Value) -> None:
        x, record = p.x + number * 4 * spec.block_size, p.out + number * (RECORD_HEAD + spec.block_size)
        # As integers, NaN and infinity are the largest, and so reach the scale.
        sizes, total = Variable(constant(0, I32, lanes)), Variable(constant(0, I32, lanes))
        with loop(0, spec.block_size, lanes) as k:
            sizes.value = maximum(sizes.value, load_at(x, k, I32, lanes) & 0x7FFFFFFF)
        largest = fold_lanes(sizes.value, maximum).bitcast(F32)
        factor = where((largest > 1e-36) & (largest < math.inf), 127 / largest, 0)
        with loop(0, spec.block_size, lanes) as k:
            codes = round_to_int32(where(factor > 0, load_at(x, k, F32, lanes) * factor, 0))
            store(codes.cast(I8), record, RECORD_HEAD + k)
            total.value -= codes
        term = fold_lanes(total.value, operator.add)
        store(largest / 127, record)
        store(term * spec.zero if spec.zero else term.cast(F32), record, 4)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        for number in range(begin, end):
            run(p, number)
        return 0

    return kernel


class _Block:
    """One block of a panel, times the same block of some rows."""

    def __init__(self, spec: BlockProductSpec) -> None:
        self.spec, self.lanes, width = spec, trace.target().lanes, spec.tile.columns
        self.vectors, self.codes_a_word = width // self.lanes, 32 // spec.bits
        self.words = spec.block_size // self.codes_a_word
        self.zeros_at = width * ITEM_SIZE[spec.scales]
        self.words_at = self.zeros_at + (width * ITEM_SIZE[spec.zeros] if spec.zeros else 0)
        self.bytes = self.words_at + 4 * width * self.words
        self.x_bytes = RECORD_HEAD + spec.block_size if spec.dot else 4 * spec.block_size
        # Without a dot instruction, the unrolled words are summed in int16: 16 * 15 * 127 fits.
        self.in_shorts = bool(spec.dot) and not trace.target().dot
        single = spec.tile.rows == 1 and not self.in_shorts
        self.chains = _CHAINS // (2 if spec.dot else 1) if single else 1

    def _floats(self, weights: Value, offset: int, dtype: str) -> list[Value]:
        size = self.lanes * ITEM_SIZE[dtype]
        return [
            stored_floats(load(weights, offset + v * size, dtype=dtype, lanes=self.lanes))
            for v in range(self.vectors)
        ]

    def _zeros(self, weights: Value) -> list[Any]:
        spec = self.spec
        return (
            self._floats(weights, self.zeros_at, spec.zeros)
            if spec.zeros
            else [2 ** (spec.bits - 1)] * self.vectors
        )

    def _steps(self, words: list[Value], code: int, zeros: list[Any]) -> list[Value]:
        """One code of each word, less its zero point."""
        shift, mask = code % 4 * 8 + code // 4 * self.spec.bits, 2**self.spec.bits - 1
        return [(word >> shift & mask).cast(F32) - zero for word, zero in zip(words, zeros, strict=True)]

    def widen(self, weights: Value, out: Value) -> None:
        zeros, scales, width = (
            self._zeros(weights),
            self._floats(weights, 0, self.spec.scales),
            self.spec.tile.columns,
        )
        with loop(0, self.words) as word:
            words = load_at(weights + self.words_at, word * width, I32, width).split(self.lanes)
            for code in range(self.codes_a_word):
                values = map(operator.mul, self._steps(words, code, zeros), scales)
                store_at(out, (word * self.codes_a_word + code) * width, concat(list(values)))

    def _add_word(
        self, sums: Registers, rows: Sequence[Value], k: Value, words: list[Value], zeros: Any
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

    def add(self, totals: Registers, rows: Sequence[Value], x_at: Value, weights: Value) -> None:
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
            for line in range(0, unrolled * row_bytes + self.words_at, _CACHE_LINE) if len(rows) == 1 else ():
                prefetch(at, _FETCHED_AHEAD + line)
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
                total.value = add_pairs(total.value, shorts.value)
        scales = self._floats(weights, 0, spec.scales)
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


def block_product(spec: BlockProductSpec) -> Kernel:
    formula, one = Formula(spec.formula, BlockProductHeader), _Block(spec)
    header, lesser, _ = common_blocks(BlockProductHeader)
    open_rows, (height, width) = block(formula.open), spec.tile

    def block_at(p: Any, panel: Value, number: Value) -> Value:
        return p.weights + (panel * p.blocks + number) * one.bytes

    @block
    def widen(p: Any, panel: Value) -> None:
        if spec.widens:
            with loop(0, p.blocks) as number:
                one.widen(block_at(p, panel, number), p.widened + number * (4 * width * spec.block_size))

    def add_widened(p: Any, totals: Registers, rows: Sequence[Value]) -> None:
        with loop(0, p.blocks * spec.block_size, _STEPS_UNROLLED) as first:
            for step in range(_STEPS_UNROLLED):
                weights = [
                    load_at(p.widened, (first + step) * width + v, F32, one.lanes)
                    for v in range(0, width, one.lanes)
                ]
                for row, variables in zip(rows, totals, strict=True):
                    x = load(row, 4 * first, 4 * step, dtype=F32).splat(one.lanes)
                    for total, w in zip(variables, weights, strict=True):
                        (total.value,) = settled([muladd(w, x, total.value)])

    @block
    def run(p: Any, operands: Operands, panel: Value, first: Value, end: Value) -> None:
        """Rows beyond the end repeat the last."""
        rows = [p.x + minimum(first + i, end - 1) * p.x_row for i in range(height)]
        totals = [[Variable(constant(0, F32, one.lanes)) for _ in range(one.vectors)] for _ in rows]
        if spec.widens:
            add_widened(p, totals, rows)
        else:
            with loop(0, p.blocks) as number:
                one.add(totals, rows, number * one.x_bytes, block_at(p, panel, number))
        sums, column = [[total.value for total in row] for row in totals], panel * width
        store_tile(
            formula, formula.skip_rows(operands, first), sums, end - first, column, columns=p.columns - column
        )

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        first, panel = begin // p.panels * p.band_rows, begin % p.panels
        for _ in range(begin, end):
            row, last = first, lesser(first + p.band_rows, p.rows)
            widen(p, panel)
            while row < last:
                run(p, operands, panel, row, last)
                row += height
            panel += 1
            if panel == p.panels:
                first, panel = last, 0
        return 0

    return kernel
