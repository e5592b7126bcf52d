"""What the kernels with a register tile do with it when it is full."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from ....lowering.view import ITEM_SIZE
from ...targets import ARM
from ..microkernels.loops import Sums
from ..simd import trace
from ..simd.flow import Variable, carry, first_few, loop, spans, when
from ..simd.formulas import Formula, Operands
from ..simd.values import (
    Operand,
    Vector,
    concat,
    constant,
    first_lanes,
    load_at,
    minimum,
    stack_memory,
    store,
)
from .common import SHORT_FORMULA, side_by_side


class RunningSums:
    """A tile that a loop within a block updates."""

    def __init__(self, start: Sums) -> None:
        self._running = [[Variable(register) for register in row] for row in start]

    def update(self, step: Callable[..., Sums], *operands: Any) -> None:
        """`step(sums, *operands)` gives the new sums."""
        sums = step([[variable.value for variable in row] for row in self._running], *operands)
        for variable, value in zip(chain(*self._running), chain(*sums), strict=True):
            variable.value = value

    def result(self) -> Sums:
        return [[variable.value for variable in row] for row in self._running]


class LongSums(RunningSums):
    """A tile of float sums that go in blocks. Its totals wait in memory while the registers sum a block."""

    def __init__(self, start: Sums) -> None:
        super().__init__(start)
        self._totals = [[Variable(constant(0, x.dtype, x.lanes)) for x in row] for row in start]

    def _pairs(self) -> list[list[tuple[Variable, Variable]]]:
        return [list(zip(*rows, strict=True)) for rows in zip(self._totals, self._running, strict=True)]

    def end_block(self) -> None:
        for total, running in chain(*self._pairs()):
            total.value, running.value = carry(total.value, running.value)

    def result(self) -> Sums:
        return [[total.value + running.value for total, running in row] for row in self._pairs()]


def store_tile(
    formula: Formula,
    operands: Operands,
    sums: Sums,
    rows: Vector,
    column: Vector,
    row_gap: Operand = 1,
    columns: Vector | None = None,
) -> None:
    """Passes the first `rows` rows through the epilogue; with `columns`, only so many of each."""
    results = [concat(row) for row in sums]
    width, dtype = results[0].lanes, results[0].dtype
    masked = formula.takes_masks and width > 1
    shared: dict[int, dict[int, Vector]] = defaultdict(dict)

    def store_rows(places: Sequence[Operands], values: Sequence[Vector]) -> None:
        """In powers of two: LLVM packs other widths badly."""
        start = 0
        while start < width:
            lanes = 1 << (width - start).bit_length() - 1
            result = concat([value.part(start, lanes) for value in values])
            mask = first_lanes(columns - start, lanes) if masked and columns is not None else None
            formula.store_rows(places, column + start, lanes, result, shared[start], mask)
            start += lanes

    def from_memory(count: Vector | None) -> None:
        row_bytes, end = width * ITEM_SIZE[dtype], minimum(rows, len(results))
        spilled = stack_memory(len(results) * row_bytes)
        for position, result in enumerate(results):
            store(result, spilled, position * row_bytes)
        fitting = min(max(side_by_side(formula) // width, 1), len(results))
        together = 1 << fitting.bit_length() - 1 if count is None else 1
        with loop(0, end, together) as first:
            picked = [first, *(minimum(first + i, end - 1) for i in range(1, together))]
            places = [formula.skip_rows(operands, row * row_gap) for row in picked]
            if count is None:
                store_rows(places, [load_at(spilled, row * width, dtype, width) for row in picked])
                return
            here, source = places[0], spilled + first * row_bytes
            for start, lanes in spans(count, [lanes for lanes in (16, 4, 1) if lanes < width]):
                formula.store(here, column + start, lanes, load_at(source, start, dtype, lanes))

    def store_each(numbers: Iterable[int]) -> None:
        here = operands
        for row in numbers:
            store_rows([here], [results[row]])
            here = formula.skip_rows(here, row_gap)

    def whole() -> None:
        if formula.weight > SHORT_FORMULA or formula.has_polynomial:
            return from_memory(None)
        if trace.target().architecture != ARM or len(results) == 1:
            return store_each(first_few(rows, len(results)))
        # Without branches between them, one row's first instructions can fill the waits of another's last.
        with when(rows >= len(results)):
            store_each(range(len(results)))
        shared.clear()
        with when(rows < len(results)):
            from_memory(None)

    if columns is None or masked:
        return whole()
    with when(columns >= width):
        whole()
    with when(columns < width):
        from_memory(columns)
