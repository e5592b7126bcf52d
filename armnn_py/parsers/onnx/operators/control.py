"""If, Loop and Scan. What is known at load is inlined or unrolled; the rest become layers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ....core.errors import ParseError, UnsupportedError, require
from ....core.sizes import dims
from ....graph import Tensor
from ....graph.folding import known_value
from ....layers.control import STEP, has_free_rank
from ....layers.shapes import checked_axis
from ...builder import GraphBuilder
from ...subnetworks import (
    ENDLESS,
    MOST_UNROLLED_STEPS,
    Fork,
    RankChanges,
    add_if,
    add_loop,
    branch_region,
    can_tell,
    cut,
    position,
    recorded,
)
from ...values import BOOL, I64, Value, concat, stack
from ..table import operator, sized
from .sequences import Rows, stacked

if TYPE_CHECKING:
    from ..graphs import GraphAttribute


class DoesNotFit(ParseError):
    """A node's inputs have shapes or values that it cannot take."""


def condition_key(condition: Value) -> Hashable:
    """Its truth or its formula, or else the tensor itself."""
    require(dims.may_equal(condition.size, 1), f"a condition of shape {condition.shape} must be one value")
    known = known_value(condition.tensor)
    return condition.tensor if known is None else known.item()


@operator("If")
def _if(
    g: GraphBuilder, condition: Value, *, then_branch: GraphAttribute, else_branch: GraphAttribute
) -> list[Any]:
    return _decided(
        g, condition_key(condition), lambda truth: (then_branch if truth else else_branch).run([])
    )


def _decided(g: GraphBuilder, key: Hashable, run: Callable[[bool], list[Any]]) -> list[Any]:
    truth = key if isinstance(key, int | float) else g.assumed.get(key)
    if truth is not None:
        return run(bool(truth))
    results = _branched(g, key, run, DoesNotFit)
    if results is None or _ranks_differ(results):
        raise Fork(key)
    return results


def forked(g: GraphBuilder, fork: Fork, rest: Callable[[], list[Any]], scope_start: int | None) -> list[Any]:
    """Translates the rest of a graph, from the node that has raised `fork`, under each of its assumptions.

    If the results still differ, the graph around this one forks. It begins at `scope_start`, if there is one.
    """
    if not can_tell(g, [fork.key]):
        raise UnsupportedError("a rank cannot depend on a size that a loop changes")
    tolerated, found = (DoesNotFit, UnsupportedError), list[list[Any]]()

    def noted(truth: bool) -> list[Any]:
        found.append(rest())
        return found[-1]

    results = _branched(g, fork.key, noted, tolerated)
    differ = results is None or _ranks_differ(results)
    if differ and scope_start is not None and can_tell(g, [fork.key], scope_start):
        raise fork
    if results is None:
        results = _branched(
            g, fork.key, lambda truth: list(map(partial(_alike, g), rest(), *found)), tolerated
        )
    if results is None:
        raise UnsupportedError("the branches of an If give different kinds of value")
    return results


def _ranks_differ(results: Sequence[Any]) -> bool:
    tensors = (x for value in results for x in (value if isinstance(value, tuple) else [value]))
    return any(isinstance(x, Value) and has_free_rank(x.tensor) for x in tensors)


def _branched(
    g: GraphBuilder, key: Any, run: Callable[[bool], list[Any]], tolerated: Any
) -> list[Any] | None:
    """An If layer's results; None if the branches give different kinds of value."""
    kinds = []

    def translate(truth: bool) -> list[Value]:
        g.assumed[key] = truth
        try:
            results = run(truth)
        finally:
            del g.assumed[key]
        kinds.append(list(map(_kind, results)))
        return _tensors(results)

    branches = [branch_region(g, partial(translate, truth), tolerated) for truth in (True, False)]
    if kinds and kinds[0] != kinds[-1]:
        require(len(kinds[0]) == len(kinds[-1]), "the branches give different numbers of outputs")
        return None
    condition = Value(g, key) if isinstance(key, Tensor) else g.constant(key, I64).ne(0)
    return _regrouped(add_if(g, condition, branches), kinds[0])


def _kind(value: Any) -> Any:
    """A sequence's length, or else the value's class."""
    return len(value) if isinstance(value, tuple) else type(value)


def _tensors(values: Sequence[Any]) -> list[Value]:
    groups = (x if isinstance(x, tuple) else [x.stacked if isinstance(x, Rows) else x] for x in values)
    return [x.plain() for group in groups for x in group if x is not None]


def _regrouped(tensors: Sequence[Value], kinds: Sequence[Any]) -> list[Any]:
    """Undoes `_tensors`. Those that are left over follow as they are."""
    rest, values = iter(tensors), list[Any]()
    for kind in kinds:
        if isinstance(kind, int):
            values.append(tuple(itertools.islice(rest, kind)))
        else:
            values.append(Rows(next(rest)) if kind is Rows else next(rest) if kind is Value else None)
    return [*values, *rest]


def _unrolled(
    g: GraphBuilder,
    body: GraphAttribute,
    most: int,
    condition: Value,
    state: list[Any],
    run: Callable[..., list[Any]],
) -> list[Any] | None:
    """None, with nothing added, if a run decides the number of steps or they are too many."""
    start, rows = position(g), list[list[Value]]()
    while (going := len(rows) < most and condition_key(condition)) is True:
        if len(rows) >= MOST_UNROLLED_STEPS or not body.may_inline(1):
            break
        condition, *results = run(g.constant(len(rows), I64), *state)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    if isinstance(going, int) and not going and (rows or len(g.node.wanted) <= len(state)):
        return state + [stack(column, 0) for column in zip(*rows, strict=True)]
    cut(g, start)
    return None


def _looped(
    g: GraphBuilder,
    body: GraphAttribute,
    most: Value,
    condition: Value,
    state: list[Any],
    run: Callable[..., list[Any]],
) -> list[Any]:
    """`run(step, *state)` gives the condition, the state and the rows."""
    require(most.dtype.kind == "i", f"the number of steps must be an integer, not {most.dtype}")
    if most.known() is not None:
        steps = most.item()
        # With a large count the condition may end the loop, which only trying tells.
        tried = steps >= 2**31 - 1 or (steps <= MOST_UNROLLED_STEPS and body.may_inline(steps))
        if tried and (results := _unrolled(g, body, steps, condition, state, run)) is not None:
            return results
    start = position(g)
    try:
        return _loop_layer(g, most, condition, state, run)
    except RankChanges:
        cut(g, start)
    return _first_step_apart(g, most, condition, state, run)


def _first_step_apart(
    g: GraphBuilder, most: Value, condition: Value, state: list[Any], run: Callable[..., list[Any]]
) -> list[Any]:
    """For a value that gets its rank in the first step, as a sum that starts as a scalar 0 does."""
    starts = most.reshape(()) > 0
    key = condition_key(starts if condition_key(condition) is True else starts & condition.reshape(()))
    count, has_rows = len(state), len(g.node.wanted) > len(state)

    def steps(any_taken: bool) -> list[Any]:
        if not any_taken:
            if has_rows or isinstance(key, Tensor):
                raise DoesNotFit("a loop that changes a value's rank must take a step")
            return state
        going, *first = run(g.constant(0, I64), *state)
        later = _loop_layer(g, most - 1, going, first[:count], lambda step, *xs: run(step + 1, *xs))
        rows = zip(first[count:], later[count:], strict=True)
        return later[:count] + [concat([row.unsqueeze(0), others], 0) for row, others in rows]

    return _decided(g, key, steps)


def _loop_layer(
    g: GraphBuilder, most: Value, condition: Value, state: list[Any], run: Callable[..., list[Any]]
) -> list[Any]:
    state = _with_rows(g, state, run)
    kinds = list(map(_kind, state))

    def step(number: Value, *carried: Value) -> list[Value]:
        going, *results = run(number, *_regrouped(carried, kinds))
        if list(map(_kind, results[: len(kinds)])) != kinds:
            raise UnsupportedError("what a loop carries must stay a tensor, a sequence or absent")
        return [going.cast(BOOL), *_tensors(results)]

    return _regrouped(add_loop(g, most, condition, _tensors(state), step), kinds)


def _with_rows(g: GraphBuilder, state: list[Any], run: Callable[..., list[Any]]) -> list[Any]:
    """Sequences whose length a step changes become `Rows`."""
    if not any(isinstance(value, tuple) for value in state):
        return state
    after: list[Any] = []

    def first_step(number: Value) -> list[Value]:
        after.extend(run(number, *state)[1:])
        return []

    recorded(g, [STEP], first_step)
    return [_alike(g, x, x, y) for x, y in zip(state, after[: len(state)], strict=True)]


def _alike(g: GraphBuilder, value: Any, a: Any, b: Any) -> Any:
    """The value as `Rows`, if `a` and `b` are sequences of unequal length. If empty, it gets their shape."""
    if not isinstance(value, tuple) or _kind(a) == _kind(b):
        return value
    if value:
        return Rows(stacked(value))
    other = a or b
    if not isinstance(other, tuple | Rows):
        return value
    shape, like = (
        (other.stacked.shape[1:], other.stacked) if isinstance(other, Rows) else (other[0].shape, other[0])
    )
    if not can_tell(g, shape):
        raise UnsupportedError("a sequence whose length a run decides needs tensors of one shape")
    return Rows(g.constant(0, like.dtype).broadcast((0, *shape)))


@operator("Loop")
def _loop(
    g: GraphBuilder, most: Value | None, condition: Value | None, *state: Any, body: GraphAttribute
) -> list[Any]:
    true = g.constant(True, BOOL)

    def run(step: Value, *carried: Any) -> list[Any]:
        going, *results = body.run([step, true.reshape(condition.shape) if condition else true, *carried])
        return [true if most and not condition else going, *results]

    return _looped(g, body, most or g.constant(ENDLESS, I64), condition or true, list(state), run)


@operator("Scan")
def _scan(
    g: GraphBuilder, *inputs: Value, body: GraphAttribute, num_scan_inputs: int, **orders: Sequence[int]
) -> list[Value]:
    if g.node.opset < 9:
        raise UnsupportedError("Scan is supported from opset 9")
    require(0 < num_scan_inputs <= len(inputs), f"num_scan_inputs is {num_scan_inputs}")
    state, scanned = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    counts = {"input": len(scanned), "output": len(g.node.wanted) - len(state)}
    (in_axes, in_backward), (out_axes, out_backward) = (
        [sized(name, orders.get(name), count, 0) for name in (f"scan_{side}_axes", f"scan_{side}_directions")]
        for side, count in counts.items()
    )
    lengths = [x.shape[checked_axis(axis, x.rank)] for x, axis in zip(scanned, in_axes, strict=True)]
    length, true = next(filter(dims.is_fixed, lengths), lengths[0]), g.constant(True, BOOL)
    require(all(dims.may_equal(length, other) for other in lengths), f"the inputs' lengths are {lengths}")

    def row(x: Value, step: Value, axis: int, backward: int) -> Value:
        if step.known() is not None:
            return x.at(length - 1 - step.item() if backward else step.item(), axis)
        return x.take(step.like(length - 1) - step if backward else step, checked_axis(axis, x.rank))

    def run(step: Value, *carried: Value) -> list[Any]:
        walks = zip(scanned, in_axes, in_backward, strict=True)
        return [true, *body.run([*carried, *(row(x, step, axis, back) for x, axis, back in walks)])]

    results = _looped(g, body, g.constant(length, I64), true, state, run)
    rows = (y.reshape((length, *y.shape[1:])) for y in results[len(state) :])
    outputs = zip(rows, out_axes, out_backward, strict=False)
    return results[: len(state)] + [
        (y.sliced({0: (None, None, -1)}) if back else y).move_axis(0, axis) for y, axis, back in outputs
    ]
