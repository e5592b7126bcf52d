"""Collects an executable's tables: segments, parameter words, scratch, routines and steps."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from armnn_py.backend.weights import Weight
from armnn_py.compiler.memory_plan import aligned_size, highest
from armnn_py.core.processor import big_cores
from armnn_py.core.sizes import Traced, never_above, same, typical
from armnn_py.core.sizes.dims import Size, ceil_divide, is_fixed
from armnn_py.core.sizes.formulas import Table

from ...lowering.expr import FlatFormula
from ...lowering.program import Program
from ...lowering.view import ITEM_SIZE, Buffer, View
from ..abi import (
    FIRST_PORT,
    MULTIPLY_ADD,
    READ_WINDOW,
    SCRATCH,
    SCRATCH_BYTES,
    SCRATCH_START,
    WORD,
    WRITE_WINDOW,
    Task,
    in_slot,
)
from ..specs import ALTERNATE, ALTERNATE_BACKWARDS, CONSTANT, CONTIGUOUS, STRIDED, FormulaSpec
from ..tables import OWN_WORDS, Tables
from ..targets import Target
from .blocking import blocking_for
from .routines import Assembler, Number, Pointer, maximum, minimum

# In cycles. A smaller task costs more to hand over than it saves; larger ones are cut up for stealing.
_SMALLEST_TASK = 5_000
_LARGE_TASK = 100_000
_MOST_TASKS_A_THREAD = 4
_LITTLE_SLOWDOWN = 4  # about the most that a little core takes longer than a big one
# After a shared step, one thread would fetch the others' data. A task then need only repay dealing them all.
_DEALING_A_TASK = 1_000
# Reading a byte that another core has just written costs as much as so many bytes of constant weights.
HANDOVER_COST = 4
_WORKSPACE = -1  # the last port


class Work(NamedTuple):
    """`calls(begin, end, read_window, write_window)` adds a range of its units to the routine at hand."""

    units: Size
    cycles: float  # a rough guess, at the example size
    calls: Callable[[Number, Number, Number, Number], None]
    granule: int = 1  # ranges best start at multiples of this


class Builder:
    def __init__(self, program: Program, target: Target, threads: int, fast_math: bool) -> None:
        self.program, self.target, self.threads = program, target, threads
        self.fast_math, self.uses_bfloat16 = fast_math, fast_math and target.has_bfloat16
        self.blocking = blocking_for(target, threads)
        self._big_threads = min(threads, (not target.system and len(big_cores())) or threads)
        self.words: list[Any] = [0, 0]  # sizes and pointers; see SCRATCH_START
        self.code = Assembler(self.words)
        self.cycles = 0.0  # of the tasks so far
        self.windowed: set[Buffer] = set()  # of these only a part exists at a time, in the scratch
        self.packed_at_run_time: dict[Any, Any] = {}  # by primitive
        self.next_weights: dict[Any, View] = {}  # likewise: those to fetch ahead
        self._segments: list[Any] = []
        self._pointers: dict[Any, Pointer] = {}  # by an array's id, or by a spec with its type
        self._ports = {_WORKSPACE: FIRST_PORT}
        self._offsets: dict[Buffer, Size] = {}
        self._scratch_used: list[Size] = [0]  # by each step
        self._steps: list[tuple[tuple[Any, ...] | None, list[Task]]] = []

    def place(self, offsets: dict[Buffer, Size], size: Size) -> None:
        self._offsets, self.words[SCRATCH_START] = offsets, size

    def keep(self, array: np.ndarray) -> Any:
        """A pointer to a constant."""
        return self._segment(id(array), array)

    def address(self, view: View, writing: bool = False) -> Any:
        """What a header's `Address` takes."""
        buffer, offset = view.buffer, view.offset * ITEM_SIZE[view.dtype]
        if buffer in self.windowed:
            return in_slot(WRITE_WINDOW if writing else READ_WINDOW) + offset
        if buffer.value is not None:
            return self.keep(
                buffer.value.resident() if isinstance(buffer.value, Weight) else buffer.value
            ).plus(offset)
        if buffer.port is None:
            return in_slot(FIRST_PORT) + self._offsets[buffer] + offset
        return in_slot(self._ports.setdefault(buffer.port, FIRST_PORT + len(self._ports))) + offset

    def scratch(self, size: Size) -> Size:
        """An offset into each thread's scratch, for the current step."""
        offset = self._scratch_used[-1]
        self._scratch_used[-1] += aligned_size(size)
        return offset

    def scratch_address(self, size: Size) -> Any:
        return in_slot(SCRATCH) + self.scratch(size)

    def params(
        self, header: Sequence[Any], formula: FlatFormula | None = None, views: Sequence[View] = ()
    ) -> Any:
        """Adds words, and points at them. `views`, of up to four axes, are a formula's output and loads."""
        words, start = self.words, len(self.words) * WORD
        words += header
        for position, view in enumerate(views):
            size = ITEM_SIZE[view.dtype]
            words.append(self.address(view, writing=position == 0))
            words += [0] * (4 - len(view.strides)) + [stride * size for stride in view.strides]
        if formula:
            words += map(self.address, formula.tables)
            words += formula.scalars
        return Pointer(OWN_WORDS, start)

    def work(
        self, spec: Any, params: Sequence[Pointer], units: Size, cycles: float, granule: int = 1
    ) -> Work:
        """One kernel, that does `units` for each block of parameters in turn. These are evenly spaced."""
        assert is_fixed(*spec, *getattr(spec, "tile", ())), "a kernel cannot depend on a free size"
        kernel, code = self._segment((type(spec), spec), spec), self.code

        def calls(begin: Number, end: Number, read: Number, write: Number) -> None:
            if len(params) == 1:
                return code.call(kernel, params[0], begin, end, read, write)
            first = code.variable(begin)
            with code.loop(first // units, (code.variable(end) + (units - 1)) // units) as block:
                here = code.compute(MULTIPLY_ADD, block, params[1].offset - params[0].offset, params[0])
                before = block * units
                code.call(kernel, here, maximum(first - before, 0), minimum(end - before, units), read, write)

        return Work(units * len(params), cycles, calls, granule)

    def task_count(self, cycles: float, most_a_thread: int = _MOST_TASKS_A_THREAD) -> int:
        """A little core gets only tasks so small that it is done with one before the big cores run out."""
        threads = self._big_threads
        if threads < self.threads and cycles >= (fine := _LITTLE_SLOWDOWN * self.threads) * _SMALLEST_TASK:
            return fine
        if threads == 1:
            return 1
        most_a_thread = most_a_thread if threads == self.threads else 1
        each = min(max(int(cycles / threads / _LARGE_TASK), 1), most_a_thread)
        was_shared = self._steps and len(self._steps[-1][1]) > 1
        least = threads if was_shared and cycles / threads >= _DEALING_A_TASK * threads else 1
        return max(min(threads * each, int(cycles / _SMALLEST_TASK)), least)

    def tasks(self, work: Work, count: int | None = None, is_share: bool = False) -> list[Task]:
        """Even shares of whole granules, with one routine. It works free ones out from their numbers.

        `is_share` says that other works have tasks in the same step.
        """
        self.cycles += work.cycles
        granules = ceil_divide(work.units, work.granule)
        count = max(min(count or self.task_count(work.cycles), typical(granules)), 1)
        count = count if is_share else self.without_stragglers(count)

        def edge(share: Number) -> Number:
            return minimum(share * granules // count * work.granule, work.units)

        routine, begin, end = self.code.start()
        edges: Sequence[int] = range(count + 1)
        if count == 1:
            work.calls(0, work.units, 0, 0)
        elif is_fixed(granules, work.units):
            edges = list(map(edge, edges))
            work.calls(begin, end, 0, 0)
        else:
            work.calls(edge(begin), edge(end), 0, 0)
        self.code.finish()
        return [Task(routine, *pair) for pair in itertools.pairwise(edges)]

    def without_stragglers(self, count: int) -> int:
        """A step that has had to take fewer tasks than `task_count` gave is left to the big cores."""
        is_coarse = self._big_threads < self.threads and count < _LITTLE_SLOWDOWN * self._big_threads
        return min(count, self._big_threads) if is_coarse else count

    def add_step(self, layers: tuple[Any, ...] | None, tasks: list[Task]) -> None:
        self._steps.append((layers, tasks))
        self._scratch_used.append(0)

    @contextlib.contextmanager
    def loop(self, turns: Size) -> Iterator[None]:
        """Round the steps that are added meanwhile. One more step sets the words that depend on the turn."""
        code, trace, head, first_word = self.code, self.program.trace, len(self._steps), len(self.words)
        self.add_step(None, [])
        before = self.cycles
        yield
        self.cycles += (self.cycles - before) * (typical(turns) - 1)
        moving = []
        for position, word in enumerate(self.words[first_word:], first_word):
            start, step = trace.by_turn(word.offset if isinstance(word, Pointer) else word)
            if type(step) is Traced or step:
                self.words[position] = 0
                moving.append(
                    (position, step, word._replace(offset=start) if isinstance(word, Pointer) else start)
                )
        turn = code.word(len(self.words))
        self.words.append(0)
        self._steps[head][1].append(Task(code.start()[0], 0, 0))
        turn.assign(-1)
        code.finish(len(self._steps))
        self.add_step(None, [Task(code.start()[0], 0, 0)])
        code.write(MULTIPLY_ADD, turn, turn, 1, 1)
        with code.when_below(turn, turns):
            for position, step, start in moving:
                code.write(MULTIPLY_ADD, code.word(position), turn, step, start)
            code.finish(head + 1)
        code.finish()

    def finish(self) -> tuple[Tables, Size]:
        """With the bytes of the workspace."""
        threads = min(self.threads, max([len(tasks) for _, tasks in self._steps], default=1))
        words = self.words
        words[SCRATCH_BYTES] = highest(self._scratch_used)
        tables = Tables(
            threads=threads,
            words=Table.of(self.program.trace, [w.offset if type(w) is Pointer else w for w in words]),
            segment_of_word=np.array([w.segment if type(w) is Pointer else 0 for w in words], np.int32),
            segments=tuple(self._segments),
            code=np.array(self.code.fields, np.int32),
            registers=self.code.most_registers,
            tasks=np.array([task for _, tasks in self._steps for task in tasks], np.int64),
            steps=np.cumsum([0, *(len(tasks) for _, tasks in self._steps)], dtype=np.int64),
            step_layers=tuple(layers for layers, _ in self._steps),
            ports=tuple(self._ports),
        )
        return tables, words[SCRATCH_START] + threads * words[SCRATCH_BYTES]

    def _segment(self, key: Any, content: Any) -> Pointer:
        if key not in self._pointers:
            self._segments.append(content)
            self._pointers[key] = Pointer(OWN_WORDS + len(self._segments))
        return self._pointers[key]

    @contextlib.contextmanager
    def bands(
        self, begin: Number, end: Number, units: Size, most: Size, granule: int
    ) -> Iterator[tuple[Number, Number]]:
        """A loop over a range of the units, in bands of about one size.

        That size is a multiple of the granule, and less than a granule above `most`.
        """
        if never_above(units, most):
            with self.code.when_below(begin, end):
                yield begin, end
            return
        length = end - begin
        if not is_fixed(length, most):  # a few instructions cost less than as many formulas for each new size
            length = self.code.variable(length)
        size = ceil_divide(ceil_divide(length, maximum(ceil_divide(length, most), 1)), granule) * granule
        with self.code.loop(begin, end, size) as start:
            yield start, minimum(start + size, end)


def formula_spec(formula: FlatFormula, views: Sequence[View], tiled: bool = False) -> FormulaSpec:
    """Only kernels with a register tile gain from knowing which loads are the same in every row."""
    kinds = {0: CONSTANT if views[0].shape[-1] > 1 else CONTIGUOUS, 1: CONTIGUOUS}
    kinds |= {2: ALTERNATE, -2: ALTERNATE_BACKWARDS}  # as the parts of complex numbers have
    along_columns = tuple([kinds.get(view.strides[-1], STRIDED) for view in views])
    along_rows = (True, *[not tiled or view.strides[-2] != 0 for view in views[1:]])
    byte_tables = bool(formula.tables) and all(t.item_size == 1 and same(t.size, 256) for t in formula.tables)
    return FormulaSpec(formula.code, along_columns, along_rows, byte_tables)


def four_axes(views: Sequence[View]) -> Iterator[list[View]]:
    """For each position on the axes before the last four, which fixes the sizes of those.

    The shapes agree but for their last two axes.
    """
    extra = len(views[0].shape) - 4
    if extra <= 0:
        yield [
            View(v.buffer, v.dtype, (1,) * -extra + v.shape, (0,) * -extra + v.strides, v.offset)
            for v in views
        ]
        return
    for position in itertools.product(*map(range, views[0].shape[:extra])):
        shifts = [sum(map(operator.mul, position, view.strides)) for view in views]
        yield [
            v.strided(v.shape[extra:], v.strides[extra:], shift)
            for v, shift in zip(views, shifts, strict=True)
        ]
