"""Collects what a workload's kernels need: addresses, parameter words and scratch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from armnn_py.backend.memory import ALIGNMENT, aligned_empty

from ...lowering.expr import Formula
from ...lowering.program import Program
from ...lowering.schedule import Schedule
from ...lowering.view import ITEM_SIZE, Buffer, View
from ..codegen.code_cache import kernel_address
from ..specs import (
    CONSTANT,
    CONTIGUOUS,
    FIRST_HANDLE,
    READ_WINDOW,
    SCRATCH,
    SLOT_SHIFT,
    STRIDED,
    WORD,
    WRITE_WINDOW,
    Address,
    Call,
    FormulaSpec,
)
from ..targets import Target

# In cycles. A smaller task costs more to hand over than it saves; larger ones are cut up for stealing.
_SMALLEST_TASK = 5_000
_LARGE_TASK = 100_000
_MOST_TASKS_A_THREAD = 4
# Reading a byte that another core has just written costs as much as so many bytes of constant weights.
HANDOVER_COST = 4


class Step(NamedTuple):
    layers: tuple[Any, ...]
    tasks: list[list[Call]]


class Work(NamedTuple):
    """`calls(begin, end, read_window, write_window)` does a range of its units."""

    units: int
    cycles: float  # a rough guess
    calls: Callable[[int, int, int, int], list[Call]]
    granule: int = 1  # ranges best start at multiples of this

    def ranges(self, count: int) -> Iterator[tuple[int, int]]:
        granules = -(-self.units // self.granule)
        count = min(count, granules)
        edges = [min(granules * i // count * self.granule, self.units) for i in range(count + 1)]
        return itertools.pairwise(edges)

    def tasks(self, count: int) -> list[list[Call]]:
        return [self.calls(begin, end, 0, 0) for begin, end in self.ranges(count)]


class Builder:
    def __init__(self, program: Program, target: Target, threads: int, fast_math: bool) -> None:
        self.program, self.target, self.threads = program, target, threads
        self.uses_bfloat16 = fast_math and "avx512bf16" in target.features
        self.words: list[int] = []
        self.handles: list[Any] = []
        self.kept: list[Any] = []
        self.scratch_size = 0
        self.windowed: set[Buffer] = set()  # of these only a part exists at a time, in the scratch
        self.packed_at_run_time: dict[Any, Any] = {}  # by primitive
        self._addresses: dict[Buffer, int] = {}
        self._scratch_used = 0

    def place(self, schedule: Schedule) -> None:
        arena = self.allocate(schedule.arena_size)
        self._addresses = {buffer: arena + offset for buffer, offset in schedule.offsets.items()}

    def keep(self, array: np.ndarray) -> int:
        """Gives the array's address, which holds as long as the workload lives."""
        self.kept.append(array)
        return array.__array_interface__["data"][0]

    def allocate(self, size: int) -> int:
        return self.keep(aligned_empty(size))

    def address(self, view: View, writing: bool = False) -> Address:
        buffer = view.buffer
        if buffer in self.windowed:
            base = (WRITE_WINDOW if writing else READ_WINDOW) << SLOT_SHIFT
        elif buffer in self._addresses:
            base = self._addresses[buffer]
        elif buffer.value is not None:
            base = self._addresses[buffer] = self.keep(buffer.value)
        else:
            base = self._addresses[buffer] = FIRST_HANDLE + len(self.handles) << SLOT_SHIFT
            self.handles.append(buffer.handle)
        return Address(base + view.offset * ITEM_SIZE[view.dtype])

    def begin_step(self) -> None:
        self._scratch_used = 0

    def scratch(self, size: int) -> int:
        """An offset into each thread's scratch, for the current step."""
        offset = self._scratch_used
        self._scratch_used += -(-size // ALIGNMENT) * ALIGNMENT
        self.scratch_size = max(self.scratch_size, self._scratch_used)
        return offset

    def scratch_address(self, size: int) -> Address:
        return Address((SCRATCH << SLOT_SHIFT) + self.scratch(size))

    def params(
        self, header: Sequence[int], formula: Formula | None = None, views: Sequence[View] = ()
    ) -> int:
        """`views` are the formula's output and loads, with up to four axes."""
        words, start = self.words, len(self.words) * WORD
        words += header
        for position, view in enumerate(views):
            size = ITEM_SIZE[view.dtype]
            words.append(self.address(view, writing=position == 0))
            words += [0] * (4 - len(view.strides)) + [stride * size for stride in view.strides]
        if formula:
            words += map(self.address, formula.tables)
            words += formula.scalars
        return start

    def work(self, spec: Any, params: Sequence[int], units: int, cycles: float, granule: int = 1) -> Work:
        """One kernel, that does `units` for each block of parameters in turn."""
        kernel = kernel_address(spec, self.target)

        def calls(begin: int, end: int, read: int, write: int) -> list[Call]:
            return [
                Call(kernel, params[i], max(begin - i * units, 0), min(end - i * units, units), read, write)
                for i in range(begin // units, -(-end // units))
            ]

        return Work(units * len(params), cycles, calls, granule)

    def task_count(self, cycles: float, most_a_thread: int = _MOST_TASKS_A_THREAD) -> int:
        if self.threads == 1:
            return 1
        each = min(max(int(cycles / self.threads / _LARGE_TASK), 1), most_a_thread)
        return max(min(self.threads * each, int(cycles / _SMALLEST_TASK)), 1)

    def tasks(self, work: Work) -> list[list[Call]]:
        return work.tasks(self.task_count(work.cycles))


def even_bands(begin: int, end: int, most: int, granule: int) -> Iterator[tuple[int, int]]:
    """Of about one size, which is a multiple of the granule and less than a granule above `most`."""
    size = -(-(end - begin) // -(-(end - begin) // most))
    size = -(-size // granule) * granule
    return ((start, min(start + size, end)) for start in range(begin, end, size))


def formula_spec(formula: Formula, views: Sequence[View], tiled: bool = False) -> FormulaSpec:
    """Only kernels with a register tile gain from knowing which loads are the same in every row."""
    kinds = {0: CONSTANT if views[0].shape[-1] > 1 else CONTIGUOUS, 1: CONTIGUOUS}
    along_columns = tuple([kinds.get(view.strides[-1], STRIDED) for view in views])
    along_rows = (True, *[not tiled or view.strides[-2] != 0 for view in views[1:]])
    return FormulaSpec(formula.code, along_columns, along_rows)


def four_axes(views: Sequence[View]) -> Iterator[list[View]]:
    """For each position on the axes before the last four. The shapes agree but for their last two axes."""
    extra = len(views[0].shape) - 4
    if extra <= 0:
        yield [
            View(v.buffer, v.dtype, (1,) * -extra + v.shape, (0,) * -extra + v.strides, v.offset)
            for v in views
        ]
        return
    for position in np.ndindex(views[0].shape[:extra]):
        shifts = [sum(map(int.__mul__, position, view.strides)) for view in views]
        yield [
            v.strided(v.shape[extra:], v.strides[extra:], shift)
            for v, shift in zip(views, shifts, strict=True)
        ]
