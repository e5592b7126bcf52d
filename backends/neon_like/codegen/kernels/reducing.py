"""Reductions, and the normalizations that reduce each row."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ....lowering.view import F32, I64, ITEM_SIZE
from ...specs import NormalizeHeader, NormalizeSpec, ReduceHeader, ReduceSpec
from ..simd import functions, trace
from ..simd.blocks import block
from ..simd.flow import Variable, fold, long_loop, loop, spans
from ..simd.formulas import Formula, Operands, from_bits
from ..simd.instructions import combine, convert, neutral
from ..simd.values import Vector, constant, intrinsic, load_at, maximum, store_at, where
from .common import Kernel, common_blocks, span_widths


def _fold_row(
    op: str, dtype: str, count: Vector, term: Callable[[Vector, int], Vector], skip_nan: bool = False
) -> Vector:
    lanes, step = trace.target().lanes, maximum if skip_nan else partial(combine, op)
    return fold(count, term, step, neutral(op, dtype), (4 * lanes, min(lanes, 8), 1), op == "sum")


def reduce(spec: ReduceSpec) -> Kernel:
    formula = Formula(spec.formula, ReduceHeader)
    header, lesser, _ = common_blocks(ReduceHeader)
    open_rows = block(formula.open)

    @block
    def run(p: Any, operands: Operands, row: Vector, first: Vector, count: Vector) -> None:
        here, x = formula.skip_rows(operands, row), p.x + row * p.length * p.columns * ITEM_SIZE[spec.x]

        def term(index: Vector, lanes: int) -> Vector:
            return convert(load_at(x, index, spec.x, lanes), spec.accumulator)

        if spec.contiguous:
            return formula.store(here, first, 1, _fold_row(spec.op, spec.accumulator, p.length, term))
        for start, lanes in spans(count, (4 * trace.target().lanes, 8, 1)):
            total = Variable(neutral(spec.op, spec.accumulator, lanes))
            with long_loop(0, p.length, 1, total, spec.op == "sum") as i:
                total.value = combine(spec.op, total.value, term(i * p.columns + first + start, lanes))
            formula.store(here, first + start, lanes, total.value)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        row, column = begin // p.columns, begin % p.columns
        while begin < end:
            count = lesser(p.columns - column, end - begin)
            run(p, operands, row, column, count)
            begin, row, column = begin + count, row + 1, 0
        return 0

    return kernel


def normalize(spec: NormalizeSpec) -> Kernel:
    """Takes several rows at a time, so that short ones share whole vectors of exponentials."""
    formula = Formula(spec.formula, NormalizeHeader)
    header, lesser, _ = common_blocks(NormalizeHeader)
    open_rows = block(formula.open)
    wide = 2 * trace.target().lanes

    def read(p: Any, row: Vector, index: Vector, lanes: int) -> Vector:
        return convert(load_at(p.x, row * p.columns + index, spec.x, lanes), F32)

    def finish(p: Any, operands: Operands, row: Vector, result: Callable[[Vector, int], Vector]) -> None:
        here = formula.skip_rows(operands, row)
        for start, lanes in spans(p.columns, span_widths(formula)):
            formula.store(here, start, lanes, result(start, lanes))

    def standardize(p: Any, operands: Operands, first: Vector, count: Vector) -> None:
        with loop(first, first + count) as row:
            mean = _fold_row("sum", F32, p.columns, partial(read, p, row)) / p.columns.cast(F32)

            def centred(index: Vector, lanes: int) -> Vector:
                return read(p, row, index, lanes) - mean

            squares = _fold_row("sum", F32, p.columns, lambda *at: (value := centred(*at)) * value)
            scale = 1 / intrinsic("sqrt", squares / p.columns.cast(F32) + from_bits(p.parameter, F32))
            finish(p, operands, row, lambda *at: centred(*at) * scale)

    def softmax(p: Any, operands: Operands, first: Vector, count: Vector) -> None:
        logarithm, elements = spec.op == "log_softmax", count * p.columns
        powers = p.buffer + (elements + wide) * 4 if logarithm else p.buffer
        with loop(0, count) as i:

            def scaled(index: Vector, lanes: int) -> Vector:
                return read(p, first + i, index, lanes) * from_bits(p.parameter, F32)

            largest = _fold_row("max", F32, p.columns, scaled, skip_nan=True)  # it still reaches the sum
            for start, lanes in spans(p.columns, (wide, 4, 1)):
                store_at(p.buffer, i * p.columns + start, scaled(start, lanes) - largest)
        store_at(p.buffer, elements, constant(0, F32, wide))
        with loop(constant(0, I64), elements, wide) as start:
            store_at(powers, start, functions.exp_below_overflow(load_at(p.buffer, start, F32, wide)))
        with loop(0, count) as i:

            def buffered(buffer: Vector, index: Vector, lanes: int) -> Vector:
                return load_at(buffer, i * p.columns + index, F32, lanes)

            def small_power(index: Vector, lanes: int) -> Vector:
                return where(buffered(p.buffer, index, lanes).eq(0), 0, buffered(powers, index, lanes))

            if logarithm:  # beside the ones of the largest, small powers would lose their digits
                ties = _fold_row("sum", F32, p.columns, lambda *at: buffered(p.buffer, *at).eq(0).cast(F32))
                shift = functions.log1p(ties - 1 + _fold_row("sum", F32, p.columns, small_power))
                finish(p, operands, first + i, lambda *at: buffered(p.buffer, *at) - shift)
            else:
                scale = 1 / _fold_row("sum", F32, p.columns, partial(buffered, powers))
                finish(p, operands, first + i, lambda *at: buffered(p.buffer, *at) * scale)

    run = block(standardize if spec.op == "standardize" else softmax)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        while begin < end:
            run(p, operands, begin, lesser(p.buffer_rows, end - begin))
            begin += p.buffer_rows
        return 0

    return kernel
