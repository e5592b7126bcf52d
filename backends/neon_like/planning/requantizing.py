"""Shortens the formulas of quantized layers that have been fused. Every result keeps its bits.

Between two such layers a value is rounded, given its offset, saturated, and made a float of steps again. All
of that can stay in floats. And where the operands' ranges are known, a clamp before a saturation is idle.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from armnn_py.core.sizes.dims import is_fixed

from ...lowering import expr as ex
from ...lowering.expr import Expr
from ...lowering.view import F32, I32, ITEM_SIZE
from ..specs import ROUNDER

_ROUNDS_SAFELY = 2.0**30
_SLACK = 1 + 2.0**-20  # for the roundings of one operation
_MOST_INSPECTED = 1 << 16  # elements of a constant


def number_of(node: Expr) -> float | None:
    if node.op not in ("literal", "scalar") or node.dtype not in (F32, I32) or not is_fixed(node.payload):
        return None
    return np.int32(node.payload).view(node.dtype).item()


def reach_of(node: Expr, known: dict[Expr, float]) -> float:
    """No value is larger in magnitude. Infinite if one may be NaN."""
    if node not in known:
        found = _own_reach(node, lambda argument: reach_of(argument, known))
        known[node] = found if found < 2.0**127 else math.inf
    return known[node]


def _adds_rounder(node: Expr) -> bool:
    return number_of(node.args[1]) == ROUNDER


def _own_reach(node: Expr, reach: Callable[[Expr], float]) -> float:
    if (number := number_of(node)) is not None:
        return abs(number)
    if node.op == "load" and node.dtype == F32:
        view = node.payload.unrepeated()
        return (
            float(np.abs(view.array()).max())
            if view.is_constant and view.size <= _MOST_INSPECTED
            else math.inf
        )
    found = math.inf
    if clamp := clamp_of(node, number_first=node.dtype == F32):
        found = max(abs(clamp[1]), abs(clamp[2]))
    elif node.op == "sub" and node.args[0].op == "add" and all(map(_adds_rounder, (node, node.args[0]))):
        found = reach(node.args[0].args[0]) * _SLACK + 2
    elif node.op in ("add", "sub", "mul"):
        found = (math.prod if node.op == "mul" else sum)(map(reach, node.args)) * _SLACK
    elif node.op in ("max", "min", "cast", "round"):
        found = max(map(reach, node.args)) * _SLACK + (node.op == "round")
    return min(found, 2.0 ** (8 * ITEM_SIZE[node.dtype])) if np.dtype(node.dtype).kind in "iu" else found


def clamp_of(node: Expr, number_first: bool) -> tuple[Expr, float, float] | None:
    """The operand and its limits. With the lower one first, NaN gives that."""
    if node.op == "min" and node.args[0].op == "max":
        operand, limit = node.args[0].args[:: -1 if number_first else 1]
        if (
            (low := number_of(limit)) is not None
            and (high := number_of(node.args[1])) is not None
            and low <= high
        ):
            return operand, low, high
    return None


def rounding_of(node: Expr) -> tuple[Expr, float] | None:
    """The float and the offset of `round(float) + offset`."""
    if node.op == "add" and node.args[0].op == "round" and (offset := number_of(node.args[1])) is not None:
        return node.args[0].args[0], offset
    return None


class _Shortener:
    def __init__(self) -> None:
        self._reaches: dict[Expr, float] = {}

    def __call__(self, node: Expr) -> Expr:
        if node.op == "cast" and node.dtype == F32:
            return self._steps_in_floats(node.args[0]) or node
        if node.op == "saturate":
            return self._without_clamp(node) or node
        return node

    def _steps_in_floats(self, steps: Expr) -> Expr | None:
        clamp = clamp_of(steps.args[0], number_first=False) if steps.op == "sub" else None
        if not (clamp and (rounded := rounding_of(clamp[0])) and rounded[1] == number_of(steps.args[1])):
            return None
        (value, offset), (_, low, high) = rounded, clamp
        own = clamp_of(value, number_first=True)
        if not (own and low - offset <= own[1] and own[2] <= high - offset):
            value = ex.minimum(ex.maximum(ex.scalar(low - offset, F32), value), ex.scalar(high - offset, F32))
        whole = value + ROUNDER - ROUNDER
        return whole if reach_of(whole, self._reaches) < ROUNDER / 4 else None

    def _without_clamp(self, node: Expr) -> Expr | None:
        if not (
            (rounded := rounding_of(node.args[0])) and (clamp := clamp_of(rounded[0], number_first=True))
        ):
            return None
        (value, low, high), offset, limits = clamp, rounded[1], np.iinfo(node.dtype)
        if (low + offset, high + offset) != (limits.min, limits.max):
            return None
        if reach_of(value, self._reaches) >= _ROUNDS_SAFELY:
            return None
        return (value.round() + node.args[0].args[1]).saturate(node.dtype)


def _without_zero(node: Expr) -> Expr:
    """Unsigned codes have no offset after a ReLU."""
    is_idle = node.op in ("add", "sub") and node.dtype == I32 and number_of(node.args[1]) == 0
    return node.args[0] if is_idle else node


def shortened(formula: Expr) -> Expr:
    if not any(node.op == "round" for node in ex.nodes(formula)):
        return formula
    return ex.transform(ex.transform(formula, _Shortener()), _without_zero)
