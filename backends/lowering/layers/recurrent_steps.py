"""What the recurrent layers share: gates side by side, and the walk over time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from armnn_py import TensorInfo, UnsupportedError, WorkloadInfo
from armnn_py.layers.quantized import along_axis
from armnn_py.layers.recurrent import step_order

from .. import expr as ex
from ..expr import Expr
from ..program import Operand, Program
from ..view import F32, View
from .products import Products

# Takes a step's slice of the inputs' sums and the state before it. Gives the new state; h comes first.
Step = Callable[..., Sequence[Expr]]
_FLOATS = TensorInfo(())
_MOST_STEPS = 16384  # each takes a millisecond or so to plan


def sequence_refusals(d: Any, info: WorkloadInfo) -> Iterator[str]:
    if info.inputs[0].rank == 3:
        yield from _too_long(info.inputs[0].shape[not d.time_major])


def _too_long(steps: object) -> Iterator[str]:
    if isinstance(steps, int) and steps > _MOST_STEPS:
        yield f"a sequence of {steps} steps is too long to unroll (at most {_MOST_STEPS}); use CpuRef"


def joined(p: Program, operands: Sequence[Operand], real: bool) -> View:
    """The gates' tensors, one after the other along axis 0: as float32, or as they are stored."""
    views, first = [x.view for x in operands], operands[0].view
    if len(views) == 1 and (first.dtype == F32 or not real):
        return first

    def scale(x: Operand) -> np.ndarray:
        return along_axis(x.info.scale, x.info, np.float32)

    def on_host(x: Operand) -> np.ndarray:
        stored = x.view.array()
        return (stored - along_axis(x.info.offset, x.info, np.float32)).astype(np.float32) * scale(x)

    if all(view.is_constant for view in views):
        key = ("joined", real, *(x.info.element for x in operands))
        return p.derived(
            views, key, lambda: np.concatenate([on_host(x) if real else x.view.array() for x in operands])
        )
    rows = first.shape[0]
    result = p.empty((rows * len(views), *first.shape[1:]), F32 if real else first.dtype)
    for index, x in enumerate(operands):
        value = x.real if real else x.stored
        if value.dtype != result.dtype:  # an integer bias with a scale
            value = value.cast(F32) * p.numbers(scale(x))
        p.store(result.slice(0, index * rows, rows), value)
    return result


def float_sums(p: Program, x: View, weights: View) -> Expr:
    """x [..., K] times weights [N, K]."""
    return ex.load(Products(p, _FLOATS, _FLOATS, x.shape[-1]).matmul(x, weights.transpose((1, 0))))


def split_gates(sums: View, count: int) -> list[Expr]:
    units = sums.shape[-1] // count
    return [ex.load(sums.slice(1, index * units, units)) for index in range(count)]


def clip(x: Expr, threshold: float) -> Expr:
    if not threshold:
        return x
    return ex.minimum(ex.maximum(x, ex.scalar(-threshold, F32)), ex.scalar(threshold, F32))


def unroll(
    p: Program, d: Any, step: Step, inputs: View, state: Sequence[View], lengths: Sequence[Operand]
) -> tuple[View, Sequence[View]]:
    """Gives every step's output and the last state. A step reads h from where the one before stored it."""
    axis, (batch, size) = int(not d.time_major), state[0].shape
    for reason in _too_long(inputs.shape[axis]):  # a free length is known only now
        raise UnsupportedError(reason)
    sequence = p.empty((*inputs.shape[:2], size), state[0].dtype)

    def at(view: View, time: int) -> View:
        return view.slice(axis, time, 1).reshape((batch, view.shape[2]))

    for time in step_order(d, inputs.shape[axis]):
        new = step(at(inputs, time), *state)
        if lengths:
            length = ex.load(lengths[0].view.reshape((batch, 1)))
            active = length > ex.scalar(time, length.dtype)
            state = [
                p.map(old.shape, ex.where(active, value, ex.load(old)))
                for value, old in zip(new, state, strict=True)
            ]
            p.store(at(sequence, time), ex.where(active, ex.load(state[0]), 0))
        else:
            others = [p.map(old.shape, value) for value, old in zip(new[1:], state[1:], strict=True)]
            state = [p.store(at(sequence, time), new[0]), *others]
    return sequence, state
