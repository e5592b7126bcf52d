"""A plan: a network, compiled for a range of input shapes, with each tensor's place in memory.

It is data. Unless a backend knows only fixed shapes, it refers to no graph, and can be stored.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..backend.weights import WeightCache
from ..backend.workload import Label, Workload
from ..core.errors import InvalidArgumentError
from ..core.forking import OwnsLocks, no_fork
from ..core.resources import MOST_ELEMENTS, limits, over_limit
from ..core.sizes.formulas import Formulas
from ..core.tensor_info import TensorInfo
from ..core.tuples import NamedTuple

if TYPE_CHECKING:
    from ..backend.executable import Executable
    from .script import Script

Shapes: TypeAlias = tuple[tuple[int, ...], ...]  # of the inputs, in order
_BYTES_A_LAYER = 4096  # of Python objects, roughly
_clock = itertools.count(1)


class ArenaBlock(NamedTuple):
    """A tensor or a workspace in an arena."""

    info: TensorInfo  # gives the type
    memory: str
    start: int  # a layout's values from here to `end` are its offset and then its shape
    end: int


class Constant(NamedTuple):
    info: TensorInfo
    value: np.ndarray


Port: TypeAlias = int | Constant  # a block's number


class Operation(NamedTuple):
    """What becomes one workload."""

    backend: str
    label: Label
    inputs: tuple[Port, ...]
    outputs: tuple[int, ...]  # and then an executable's workspace
    executable: Executable | None
    build: Callable[..., Workload] | None = None  # without an executable, it makes a workload for each shape


class Layout(NamedTuple):
    """A plan's numbers for one set of input shapes."""

    plan: Plan
    sizes: list[int]  # of the symbols
    values: tuple[int, ...]  # of the plan's formulas

    @property
    def arena_sizes(self) -> dict[str, int]:
        return dict(zip(self.plan.memories, self.values, strict=False))

    def check_limits(self) -> None:
        if (need := max(self.values[: len(self.plan.memories)], default=0)) > limits.arena_bytes:
            raise over_limit(
                "arena_bytes", f"a run needs {need} bytes for the tensors that are alive together"
            )
        if self.plan.has_peaks:
            size, elements = self.values[-2:]
            if size > limits.tensor_bytes:
                raise over_limit("tensor_bytes", f"a tensor is too large, as it takes {size} bytes")
            if elements > MOST_ELEMENTS:
                raise InvalidArgumentError(f"a tensor has more than {MOST_ELEMENTS} elements")


class Plan:
    def __init__(
        self,
        symbols: Sequence[tuple[str, int, int]],
        formulas: Formulas,
        memories: Sequence[str],
        blocks: Sequence[ArenaBlock],
        operations: Sequence[Operation],
        inputs: Sequence[int],
        outputs: Sequence[tuple[Port, str]],
        has_peaks: bool = False,
        is_compiled: bool = True,
        weights: WeightCache | None = None,
    ) -> None:
        self.symbols = symbols  # each one's name, and the input and axis that it is read from
        self.formulas = formulas  # the size of each memory's arena, and then the blocks' numbers
        self.memories, self.blocks, self.operations, self.inputs = memories, blocks, operations, inputs
        self.outputs = outputs  # with the backend that each is read from
        self.has_peaks = has_peaks  # the formulas end with the largest tensor's bytes, and the most elements
        self.is_compiled = is_compiled  # then nothing is built for one size
        self.weights = weights or WeightCache()  # keeps what was derived for it
        self.retired = self._evaluated = False
        self.last_used = 0
        self.is_kept = False  # one that was prepared, or came in a compiled file, is never dropped
        self._input_spans = [slice(blocks[number].start + 1, blocks[number].end) for number in inputs]

    def layout(self, shapes: Shapes) -> Layout | None:
        """None if the plan does not serve these shapes."""
        try:
            sizes = [shapes[slot][axis] for _, slot, axis in self.symbols]
        except IndexError:
            return None
        if not self._evaluated and not self.formulas.reaches(sizes):  # most stored plans are never used
            return None
        self._evaluated, values = True, self.formulas.evaluate(sizes)
        if values is None or shapes != tuple([values[span] for span in self._input_spans]):
            return None
        return Layout(self, sizes, values)

    def held_bytes(self) -> dict[int, int]:
        """Of each object that it keeps alive, by id."""
        held = {id(self): _BYTES_A_LAYER * (len(self.blocks) + 16)}
        for operation in self.operations:
            held |= operation.executable.held_bytes() if operation.executable else {}
        return held


class Plans(OwnsLocks):
    """Those of one stage. Finding one takes no lock, so it never waits for one that is being made."""

    def __init__(
        self,
        make: Callable[[Shapes], Plan],
        plans: Iterable[Plan] = (),
        check: Callable[[Shapes], None] | None = None,
    ) -> None:
        """`check` refuses shapes that are plainly wrong, without a compiler."""
        super().__init__()
        self._make, self._check = make, check
        self.all = list(plans)  # it is replaced, and never changed
        # Each runs the stage in pieces, for the axes' ranges: input, axis, first size, last size and step.
        self.general: tuple[tuple[Script, tuple[tuple[int, ...], ...]], ...] = ()
        self.is_foreseeable = True  # until `foresee` finds the stage too heavy
        self._latest: Callable[[], Plan | None] = lambda: None

    def add(self, plan: Plan) -> None:
        with self._lock:
            self.all = [*self.all, plan]

    def find(self, shapes: Shapes) -> Layout | None:
        if (latest := self._latest()) and not latest.retired and (layout := latest.layout(shapes)):
            return layout
        for plan in self.all:
            if plan is not latest and (layout := plan.layout(shapes)):
                self._latest = weakref.ref(plan)
                return layout
        return None

    def general_for(self, shapes: Shapes) -> Script | None:
        """The script of a general plan that serves these shapes, unless a tuned plan does."""
        with contextlib.suppress(IndexError):  # a rank is wrong
            for script, ranges in () if self.find(shapes) else self.general:
                if all(
                    shapes[k][axis] in range(first, last + 1, step) for k, axis, first, last, step in ranges
                ):
                    return script
        return None

    def layout(self, shapes: Shapes) -> Layout:
        if (layout := self.find(shapes)) is None:
            if self._check:
                self._check(shapes)
            with no_fork(), self._lock:
                if (layout := self.find(shapes)) is None:
                    layout = (plan := self._make(shapes)).layout(shapes)
                    if layout is None:
                        raise InvalidArgumentError(f"inputs of shapes {shapes} do not fit the model")
                    plan.last_used = next(_clock)
                    self.all = _within_limit([*self.all, plan])
        layout.plan.last_used = next(_clock)
        return layout


def _within_limit(plans: list[Plan]) -> list[Plan]:
    """What only the less recent ones hold, apart from packed weights, stays within `limits.idle_bytes`."""
    latest, *others = sorted(plans, key=lambda plan: plan.last_used, reverse=True)
    held = latest.held_bytes()
    most = sum(held.values()) + latest.weights.bytes_for_others() + limits.idle_bytes
    for plan in others:
        if not plan.is_kept:
            held |= plan.held_bytes()
            plan.retired = sum(held.values()) > most
    return [plan for plan in plans if not plan.retired]
