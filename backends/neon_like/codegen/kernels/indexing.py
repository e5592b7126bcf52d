"""Gather, scatter and running sums."""

from __future__ import annotations

from typing import Any

from ....lowering.view import I32, I64, ITEM_SIZE
from ...abi import STATUS, WORD
from ...specs import AxisHeader, CumSumSpec, GatherSpec, IndexHeader, ScatterSpec
from ..simd.blocks import block
from ..simd.flow import Variable, carry, loop, spans
from ..simd.formulas import Formula, Operands, fail
from ..simd.values import Vector, constant, load, load_at, minimum, store_at
from .common import Kernel, common_blocks

_SERIAL_TERMS = 1024  # a running sum of no more has the roundings of a plain loop, as in other engines


def gather(spec: GatherSpec) -> Kernel:
    header, _, _ = common_blocks(IndexHeader)
    index_at = block(lambda p, i: load_at(p.indices, i, spec.index_type).cast(I64))
    stop = block(lambda bases: fail(load(bases, STATUS * WORD)))

    @block
    def copy(p: Any, source: Vector, unit: Vector) -> None:
        for start, lanes in spans(p.inner, (64 // ITEM_SIZE[spec.item], 4, 1)):
            store_at(p.out, unit * p.inner + start, load_at(p.x, source * p.inner + start, spec.item, lanes))

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        outer, position = begin // p.picks, begin % p.picks
        for unit in range(begin, end):
            index = index_at(p, position)
            if index < -p.length or index >= p.length:
                stop(bases)
                break
            copy(p, outer * p.length + (index + p.length if index < 0 else index), unit)
            position += 1
            if position == p.picks:
                outer, position = outer + 1, 0
        return 0

    return kernel


def scatter(spec: ScatterSpec) -> Kernel:
    """The formula's result is the update, and its one load, if any, is the output itself."""
    formula = Formula(spec.formula, IndexHeader)
    header, _, _ = common_blocks(IndexHeader)
    open_rows = block(formula.open)

    @block
    def update(p: Any, operands: Operands, position: Vector, begin: Vector, end: Vector) -> None:
        here = formula.skip_rows(operands, load_at(p.indices, position, I32).cast(I64))
        for start, stop, lanes in ((begin, end - 7, 8), (end - (end - begin & 7), end, 1)):
            with loop(start, stop, lanes) as column:
                value = load_at(p.x, position * p.inner + column, formula.dtype, lanes)
                formula.store(here, column, lanes, value)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        for position in range(p.picks):
            update(p, operands, position, begin, end)
        return 0

    return kernel


def cumulative_sum(spec: CumSumSpec) -> Kernel:
    header, _, _ = common_blocks(AxisHeader)

    @block
    def run(p: Any, first: Vector) -> None:
        for start, lanes in spans(p.inner, (16, 1)):
            total, running = (Variable(constant(0, spec.x, lanes)) for _ in range(2))
            with loop(0, p.length, _SERIAL_TERMS) as block_start:
                with loop(block_start, minimum(block_start + _SERIAL_TERMS, p.length)) as i:
                    index = first + i * p.inner + start
                    running.value += load_at(p.x, index, spec.x, lanes)
                    store_at(p.out, index, total.value + running.value)
                if total.value.is_float:
                    total.value, running.value = carry(total.value, running.value)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        for outer in range(begin, end):
            run(p, outer * p.length * p.inner)
        return 0

    return kernel
