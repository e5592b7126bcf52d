"""Branches and loops inside a block, for code whose shape depends on the kernel's spec."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from . import trace
from .values import Operand, Value, alike, emit, fold_lanes, minimum


class Variable:
    def __init__(self, initial: Value) -> None:
        module = trace.module()
        self._initial, self._cell = initial, "%" + module.fresh_name()
        module.allocations.append(f"{self._cell} = alloca {initial.type}")
        self.value = initial

    @property
    def value(self) -> Value:
        return emit(f"load {self._initial.type}, ptr {self._cell}", self._initial.dtype, self._initial.lanes)

    @value.setter
    def value(self, value: Value) -> None:
        trace.statement(f"store {value}, ptr {self._cell}")


@contextmanager
def when(condition: Value, after: str | None = None) -> Iterator[None]:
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
def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    counter = Variable(alike(start)[0])
    with _label(at_start=True) as head, when((index := counter.value) < stop, after=head):
        yield index
        counter.value = index + step


def first_few(count: Value, most: int) -> Iterator[int]:
    """Unrolls `range(count)` for 1 <= count <= most. A value from one turn may be used in later ones."""
    with ExitStack() as nested:
        for index in range(most):
            if index:
                nested.enter_context(when(count > index))
            yield index


def spans(count: Value, widths: Sequence[int]) -> Iterator[tuple[Value, int]]:
    """Covers `range(count)` with vectors of the first width that fits, giving each one's start and lanes.

    The last vector moves left to end with the range, so nothing outside is touched and some is done twice.
    """
    with _label(at_start=False) as done:
        for lanes in widths:
            with when(count >= lanes, after=done), loop(0, count, lanes) as start:
                yield (minimum(start, count - lanes) if lanes > 1 else start), lanes


def fold(
    count: Value,
    term: Callable[[Value, int], Value],
    combine: Callable[[Value, Value], Value],
    neutral: Value,
    widths: Sequence[int],
) -> Value:
    """Combines `term(start, lanes)` over `range(count)`. The widths are falling powers of two, down to 1."""
    total, start = Variable(neutral), alike(0)[0]
    for lanes in widths:
        stop = count & -lanes
        with when(start < stop):
            partial = Variable(neutral.splat(lanes))
            with loop(start, stop, lanes) as index:
                partial.value = combine(partial.value, term(index, lanes))
            total.value = combine(total.value, fold_lanes(partial.value, combine))
        start = stop
    return total.value
