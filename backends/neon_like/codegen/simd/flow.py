"""Branches and loops inside a block, for code whose shape depends on the kernel's spec."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from . import trace
from .values import Operand, Vector, alike, emit, fold_lanes, minimum, where

_BLOCK = 32  # terms of a reduction that are added between two carries


class Variable:
    def __init__(self, initial: Vector) -> None:
        module = trace.module()
        self._initial, self._cell = initial, "%" + module.fresh_name()
        module.allocations.append(f"{self._cell} = alloca {initial.type}")
        self.value = initial

    @property
    def value(self) -> Vector:
        return emit(f"load {self._initial.type}, ptr {self._cell}", self._initial.dtype, self._initial.lanes)

    @value.setter
    def value(self, value: Vector) -> None:
        trace.statement(f"store {value}, ptr {self._cell}")


@contextmanager
def when(condition: Vector, after: str | None = None) -> Iterator[None]:
    """`after` is a label to go on at, in place of what follows."""
    then, otherwise = trace.module().fresh_name(), trace.module().fresh_name()
    trace.statement(f"br {condition}, label %{then}, label %{otherwise}\n{then}:")
    yield
    trace.statement(f"br label %{after or otherwise}\n{otherwise}:")


@contextmanager
def _label(at_start: bool) -> Iterator[str]:
    name = trace.module().fresh_name()
    if at_start:
        trace.statement(f"br label %{name}\n{name}:")
    yield name
    if not at_start:
        trace.statement(f"br label %{name}\n{name}:")


@contextmanager
def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Vector]:
    counter = Variable(alike(start)[0])
    with _label(at_start=True) as head, when((index := counter.value) < stop, after=head):
        yield index
        counter.value = index + step


@contextmanager
def while_below(counter: Variable, stop: Operand) -> Iterator[None]:
    """The body moves the counter."""
    with _label(at_start=True) as head, when(counter.value < stop, after=head):
        yield


def first_few(count: Vector, most: int) -> Iterator[int]:
    """Unrolls `range(count)` for 1 <= count <= most. A value from one turn may be used in later ones."""
    with ExitStack() as nested:
        for index in range(most):
            if index:
                nested.enter_context(when(count > index))
            yield index


def spans(count: Vector, widths: Sequence[int]) -> Iterator[tuple[Vector, int]]:
    """Covers `range(count)` with vectors of the first width that fits, giving each one's start and lanes.

    The last vector moves left to end with the range, so nothing outside is touched and some is done twice.
    """
    with _label(at_start=False) as done:
        for lanes in widths:
            with when(count >= lanes, after=done), loop(0, count, lanes) as start:
                yield (minimum(start, count - lanes) if lanes > 1 else start), lanes


def carry(total: Vector, running: Vector) -> tuple[Vector, Vector]:
    """Moves a block's float sum into the total. What the total cannot hold stays, to start the next block.

    A long sum is then as exact as that of one block.
    """
    moved = total + running
    return moved, where(abs(moved) < math.inf, running - (moved - total), 0)


@contextmanager
def long_loop(start: Operand, stop: Vector, step: int, running: Variable, summing: bool) -> Iterator[Vector]:
    """A `loop` whose body updates `running`. With `summing` it adds, from 0, and floats go in blocks."""
    if not (summing and running.value.is_float):
        with loop(start, stop, step) as index:
            yield index
        return
    total = Variable(running.value)
    with loop(start, stop, _BLOCK * step) as first:
        with when(first > start):
            total.value, running.value = carry(total.value, running.value)
        with loop(first, minimum(first + _BLOCK * step, stop), step) as index:
            yield index
    running.value += total.value


def fold(
    count: Vector,
    term: Callable[[Vector, int], Vector],
    combine: Callable[[Vector, Vector], Vector],
    neutral: Vector,
    widths: Sequence[int],
    summing: bool = False,
) -> Vector:
    """Combines `term(start, lanes)` over `range(count)`. The widths are falling powers of two, down to 1."""
    total, start = Variable(neutral), alike(0)[0]
    for lanes in widths:
        stop = count & -lanes
        with when(start < stop):
            partial = Variable(neutral.splat(lanes))
            with long_loop(start, stop, lanes, partial, summing and lanes == widths[0]) as index:
                partial.value = combine(partial.value, term(index, lanes))
            total.value = combine(total.value, fold_lanes(partial.value, combine))
        start = stop
    return total.value
