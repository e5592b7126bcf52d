"""Sequences and optionals, which exist only while a model is read.

A sequence is a tuple of values, or `Rows` if only a run can tell its length. An empty optional is None.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from ....core.errors import UnsupportedError, require
from ....core.sizes import dims
from ....layers.shapes import checked_axis
from ...builder import GraphBuilder
from ...subnetworks import MOST_UNROLLED_STEPS
from ...values import BOOL, I64, Value, concat, stack
from ..table import operator, operators


@dataclass(frozen=True)
class Rows:
    """A sequence of tensors of one shape, stacked along a first axis."""

    stacked: Value


Sequence: TypeAlias = tuple[Value, ...] | Rows


def stacked(sequence: Sequence) -> Value:
    if isinstance(sequence, Rows):
        return sequence.stacked
    if not sequence or not all(dims.shapes_may_equal(x.shape, sequence[0].shape) for x in sequence):
        raise UnsupportedError(
            "a sequence whose length or positions a run decides needs tensors of one shape"
        )
    return stack(sequence, 0)


def _is_known(sequence: Sequence, position: Value | None) -> bool:
    return not isinstance(sequence, Rows) and (position is None or position.known() is not None)


def _index(rows: Value, position: Value | None, default: dims.Size) -> dims.Size:
    if position is None:
        return default
    index = position.reshape(()).cast(I64)
    return rows.builder.measured((index < 0).where(index + rows.shape[0], index))


@operator("SplitToSequence")
def _split_to_sequence(x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Sequence:
    axis = checked_axis(axis, x.rank)
    total = x.shape[axis]
    if split and split.rank:
        return tuple(x.split(axis, split.sizes()))
    each = split.item() if split else 1
    require(each > 0, f"the pieces' size is {each}")
    # The specification ignores keepdims beside a split, but ONNX Runtime and PyTorch's `unbind` do not.
    keeps_axis, count = keepdims or each != 1, dims.ceil_divide(total, each)
    if each == 1 and not (dims.is_fixed(count) and count <= MOST_UNROLLED_STEPS):
        rows = x.move_axis(axis, 0)
        return Rows(rows.unsqueeze(1 + axis) if keeps_axis else rows)
    if count > MOST_UNROLLED_STEPS:
        raise UnsupportedError(f"{count} pieces are more than the {MOST_UNROLLED_STEPS} that are supported")
    pieces = x.split(axis, [min(each, total - i * each) for i in range(count)])
    return tuple(piece if keeps_axis else piece.squeeze(axis) for piece in pieces)


@operator("SequenceInsert")
def _insert(sequence: Sequence, x: Value, position: Value | None = None) -> Sequence:
    if isinstance(sequence, tuple) and (not sequence or _is_known(sequence, position)):
        index = position.item() if position and sequence else len(sequence)
        require(abs(index) <= len(sequence), f"position {index} is outside the sequence")
        return (*sequence[:index], x, *sequence[index:])
    rows = stacked(sequence)
    length = rows.shape[0]
    index = _index(rows, position, length)
    after = [rows.part(0, index, length - index)] if position else []
    return Rows(concat([rows.part(0, 0, index), x.unsqueeze(0), *after], 0))


@operator("SequenceErase")
def _erase(sequence: Sequence, position: Value | None = None) -> Sequence:
    if isinstance(sequence, tuple) and _is_known(sequence, position):
        kept = list(sequence)
        del kept[position.item() if position else -1]
        return tuple(kept)
    rows = stacked(sequence)
    length = rows.shape[0]
    index = _index(rows, position, length - 1)
    return Rows(concat([rows.part(0, 0, index), rows.part(0, index + 1, length - index - 1)], 0))


@operator("SequenceAt")
def _at(sequence: Sequence, position: Value) -> Value:
    if isinstance(sequence, tuple) and _is_known(sequence, position):
        return sequence[position.item()]
    return stacked(sequence).take(position.reshape(()))


@operator("SequenceLength")
def _length(g: GraphBuilder, sequence: Sequence) -> Value:
    return g.constant(sequence.stacked.shape[0] if isinstance(sequence, Rows) else len(sequence), I64)


@operator("ConcatFromSequence")
def _concat(sequence: Sequence, *, axis: int, new_axis: int = 0) -> Value:
    if not isinstance(sequence, Rows):
        return (stack if new_axis else concat)(sequence, axis)
    rows = sequence.stacked
    axis = checked_axis(axis, rows.rank if new_axis else rows.rank - 1)
    moved = rows.move_axis(0, axis)
    shape = moved.shape
    return (
        moved
        if new_axis
        else moved.reshape((*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))
    )


operators({
    "SequenceEmpty": lambda *, dtype=1: (),
    "SequenceConstruct": lambda *inputs: inputs,
    "Optional": lambda x=None, *, type=None: x,
    "OptionalGetElement": lambda x: x,
    "OptionalHasElement": lambda g, x=None: g.constant(x is not None, BOOL),
})  # fmt: skip
