"""Control flow that is decided at load, and the sequences and optionals that go with it.

A sequence is a tuple of values, and an empty optional is None.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .... import dims
from ....errors import UnsupportedError, require
from ....layers.shapes import checked_axis
from ...builder import Builder
from ...values import BOOL, I64, Value, concat, stack
from ..table import operator, operators, sized

if TYPE_CHECKING:
    from ..graphs import Subgraph

_MAX_STEPS = 4096


@operator("If")
def _if(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    return (then_branch if condition.item() else else_branch).run([])


def _steps(count: int) -> range:
    if count > _MAX_STEPS:
        raise UnsupportedError(f"{count} steps are more than the {_MAX_STEPS} that can be unrolled")
    return range(count)


def _stacked(rows: Sequence[Sequence[Value]], axes: Sequence[int]) -> list[Value]:
    if axes and not rows:
        raise UnsupportedError("a loop without steps is not supported")
    return [stack(column, axis) for column, axis in zip(zip(*rows, strict=True), axes, strict=False)]


@operator("Loop")
def _loop(
    g: Builder, most: Value | None, condition: Value | None, *initial: Any, body: Subgraph
) -> list[Any]:
    going, state, rows = condition or g.constant(True, BOOL), list(initial), []
    for step in itertools.count():
        if (most and step >= most.item()) or (condition and not going.item()):
            break
        _steps(step)
        going, *results = body.run([g.constant(step, I64), going, *state])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return state + _stacked(rows, [0] * (len(g.node.wanted) - len(state)))


@operator("Scan")
def _scan(
    g: Builder, *inputs: Value, body: Subgraph, num_scan_inputs: int, **orders: Sequence[int]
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
    length, rows = scanned[0].shape[in_axes[0]], []
    for step in _steps(length):
        walks = zip(scanned, in_axes, in_backward, strict=True)
        results = body.run(
            [*state, *(x.at(length - 1 - step if back else step, axis) for x, axis, back in walks)]
        )
        state = results[: len(state)]
        rows.append(results[len(state) :])
    outputs = zip(_stacked(rows, out_axes), out_axes, out_backward, strict=True)
    return state + [y.sliced({axis: (None, None, -1)}) if back else y for y, axis, back in outputs]


@operator("SplitToSequence")
def _split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> tuple[Value, ...]:
    total = x.shape[checked_axis(axis, x.rank)]
    if split and split.rank:
        return tuple(x.split(axis, split.sizes()))
    each = split.item() if split else 1
    require(each > 0, f"the pieces' size is {each}")
    pieces = x.split(axis, [min(each, total - i * each) for i in _steps(dims.ceil_divide(total, each))])
    return tuple(piece if split or keepdims else piece.squeeze(axis) for piece in pieces)


@operator("SequenceInsert")
def _insert(sequence: tuple[Value, ...], x: Value, position: Value | None = None) -> tuple[Value, ...]:
    index = position.item() if position else len(sequence)
    require(abs(index) <= len(sequence), f"position {index} is outside the sequence")
    return (*sequence[:index], x, *sequence[index:])


@operator("SequenceErase")
def _erase(sequence: tuple[Value, ...], position: Value | None = None) -> tuple[Value, ...]:
    kept = list(sequence)
    del kept[position.item() if position else -1]
    return tuple(kept)


operators({
    "SequenceEmpty": lambda *, dtype=1: (),
    "SequenceConstruct": lambda *inputs: inputs,
    "SequenceAt": lambda sequence, position: sequence[position.item()],
    "SequenceLength": lambda g, sequence: g.constant(len(sequence), I64),
    "ConcatFromSequence": lambda values, *, axis, new_axis=0: (stack if new_axis else concat)(values, axis),
    "Optional": lambda x=None, *, type=None: x,
    "OptionalGetElement": lambda x: x,
    "OptionalHasElement": lambda g, x=None: g.constant(x is not None, BOOL),
})  # fmt: skip
