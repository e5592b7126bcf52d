"""What the recurrent layers share: gates side by side, and the walk over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armnn_py.core.sizes.dims import Size
from armnn_py.layers.quantized import along_axis

from .. import expr as ex
from ..expr import Expr
from ..numbers import sized
from ..program import Operand, Program
from ..view import F32, View

# Takes a step's slice of the inputs' sums, the state before it, and places for the new one. h comes first.
Step = Callable[[View, Sequence[View], Sequence[View]], None]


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


def split_gates(sums: View, count: int) -> list[Expr]:
    units = sums.shape[-1] // count
    return [ex.load(sums.slice(1, index * units, units)) for index in range(count)]


def clip(x: Expr, threshold: float) -> Expr:
    if not threshold:
        return x
    return ex.minimum(ex.maximum(x, ex.scalar(-threshold, F32)), ex.scalar(threshold, F32))


def over_time(
    p: Program, d: Any, step: Step, inputs: View, state: Sequence[View], lengths: Sequence[Operand]
) -> tuple[View, Sequence[View]]:
    """Gives every step's output and the last state.

    Each part of the state has a history [steps + 1, batch, size], so that a step writes beside what it reads.
    """
    if not d.time_major:
        inputs = inputs.transpose((1, 0, 2))
    steps, (batch, size) = inputs.shape[0], state[0].shape
    if steps == 0:
        return p.empty((0, batch, size) if d.time_major else (batch, 0, size), state[0].dtype), state

    def at(view: View, time: Size) -> View:
        return view.slice(0, time, 1).reshape(view.shape[1:])

    if steps == 1 and not lengths:
        last = [p.empty(start.shape, start.dtype) for start in state]
        step(at(inputs, 0), state, last)
        return last[0].reshape((1, batch, size) if d.time_major else (batch, 1, size)), last
    histories = [p.empty((steps + 1, *start.shape), start.dtype) for start in state]
    for history, start in zip(histories, state, strict=True):
        p.store(at(history, steps if d.reverse else 0), start)
    with p.loop(steps) as turn:
        time = steps - 1 - turn if d.reverse else turn
        before, after = (
            [at(history, time + later) for history in histories] for later in (d.reverse, not d.reverse)
        )
        new = [p.empty(view.shape, view.dtype) for view in after] if lengths else after
        step(at(inputs, time), before, new)
        for target, value, old in zip(after, new, before, strict=True) if lengths else ():
            length = ex.load(lengths[0].view.reshape((batch, 1)))
            p.store(target, ex.where(length > sized(time, length.dtype), ex.load(value), ex.load(old)))
    sequence = histories[0].slice(0, int(not d.reverse), steps)
    if lengths:
        length = ex.load(lengths[0].view.reshape((batch, 1)))
        active = length > p.counting((steps, 1, 1), length.dtype)
        sequence = p.map(sequence.shape, ex.where(active, ex.load(sequence), 0))
    last = [at(history, 0 if d.reverse else steps) for history in histories]
    return sequence if d.time_major else sequence.transpose((1, 0, 2)), last
