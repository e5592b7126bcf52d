"""Restates formulas in the instructions that NEON has. Every 8-bit result keeps its bits.

Arm's rounding and narrowing saturate, so a quantized result needs no clamp in floats, and its offset is added
in 16 bits. Converting between floats and integers has a quarter of an addition's throughput on many cores.
Where the weights bound the sums, both conversions become additions of `ROUNDER`, whose bits count in ones.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from armnn_py.core.sizes.dims import is_fixed

from ...lowering import expr as ex
from ...lowering.expr import Expr
from ...lowering.primitives import Convolution, Depthwise, Map, MatMul, Primitive, Producer, in_order
from ...lowering.view import F16, F32, I16, I32, ITEM_SIZE
from ..specs import ROUNDER, ROUNDER_BITS
from ..targets import ARM
from .builder import Builder
from .requantizing import clamp_of, number_of, reach_of, rounding_of

_COUNTS_IN_ONES = 1 << 22  # to either side of ROUNDER
_FITS_A_SHORT = 32_000  # with an offset


class SumRange(NamedTuple):
    """For each column, what no x can take its sum of products beyond."""

    low: np.ndarray
    high: np.ndarray


def sum_range(steps: np.ndarray, x: str, x_offset: int) -> SumRange:
    """Of weights [*batch, taps, depth, columns], less their offsets."""
    rising = np.maximum(steps, 0).sum((-3, -2), np.int64).reshape(-1)
    falling = steps.sum((-3, -2), np.int64).reshape(-1) - rising
    least, most = min(np.iinfo(x).min - x_offset, 0), max(np.iinfo(x).max - x_offset, 0)
    return SumRange(least * rising + most * falling, most * rising + least * falling)


def _is_number(node: Expr) -> bool:
    if node.op not in ("literal", "scalar") or not is_fixed(node.payload):
        return False
    return not np.isnan(np.array(node.payload, f"i{ITEM_SIZE[node.dtype]}").view(node.dtype))


def _in_one_instruction(node: Expr) -> Expr:
    """A float's clamp by a number. NaN must give the first operand; -0 beside 0 may give either."""
    if node.op not in ("max", "min") or node.dtype not in (F16, F32):
        return node
    if _is_number(node.args[1]):
        return Expr(f"nan_{node.op}", node.dtype, node.args)
    if node.op == "max" and _is_number(node.args[0]) and node.args[1].op in ("add", "sub", "mul", "div"):
        return Expr("number_max", node.dtype, node.args)  # which would pass a signalling NaN on
    return node


def _shorts(value: Expr, offset: int, reach: float) -> Expr:
    """`round(value) + offset` as int16, saturated."""
    if reach >= _FITS_A_SHORT:
        shorts = value.round().saturate(I16)
        return ex.apply("saturating_add", shorts, ex.scalar(offset, I16)) if offset else shorts
    if offset % 2 == 0:  # an odd one would turn the ties
        return (value + ex.scalar(ROUNDER + offset, F32)).bitcast(I32).cast(I16)
    return (value + ROUNDER).bitcast(I32).cast(I16) + ex.scalar(offset, I16)


def _narrowed(node: Expr, reaches: dict[Expr, float]) -> Expr:
    if node.op != "saturate" or ITEM_SIZE[node.dtype] != 1:
        return node
    whole = node.args[0]
    if not (rounding := (whole.args[0], 0) if whole.op == "round" else rounding_of(whole)):
        return node
    value, offset, limits = rounding[0], int(rounding[1]), np.iinfo(node.dtype)
    low, high = limits.min, limits.max
    clamp = clamp_of(value, number_first=True)
    if clamp and reach_of(clamp[0], reaches) < math.inf:  # no NaN, which the clamp would make the lowest
        value = clamp[0]
        low, high = (int(np.clip(np.rint(limit) + offset, low, high)) for limit in clamp[1:])
    codes = _shorts(value, offset, reach_of(value, reaches)).saturate(node.dtype)
    codes = ex.maximum(codes, ex.scalar(low, node.dtype)) if low > limits.min else codes
    return ex.minimum(codes, ex.scalar(high, node.dtype)) if high < limits.max else codes


def _restated(formula: Expr, reaches: dict[Expr, float]) -> Expr:
    return ex.transform(ex.transform(formula, lambda node: _narrowed(node, reaches)), _in_one_instruction)


def _multipliers(node: Expr) -> np.ndarray | float | None:
    """One for each column, or for all."""
    if node.op == "load" and node.payload.is_constant and not any(node.payload.strides[:-1]):
        return node.payload.strided(node.payload.shape[-1:], node.payload.strides[-1:]).array()
    return number_of(node)


def with_bounded_sums(epilogue: Expr, bias: np.ndarray, sums: SumRange | None) -> tuple[Expr, np.ndarray]:
    """A product's epilogue without its bias, and what its sums then start from."""
    nodes = ex.nodes(epilogue)
    readers = [node for node in nodes if any(arg.op == "result" for arg in node.args)]
    if sums is None or [(node.op, node.dtype) for node in readers] != [("cast", F32)]:
        return _restated(epilogue, {}), bias
    (converted,), reaches = readers, dict[Expr, float]()
    sizes = np.maximum(abs(sums.low + bias), abs(sums.high + bias))
    exact = converted
    if sizes.max() < _COUNTS_IN_ONES:
        exact, bias = converted.args[0].bitcast(F32) - ROUNDER, bias + ROUNDER_BITS
    reaches[exact] = float(sizes.max())

    def change(node: Expr) -> Expr:
        factors = _multipliers(node.args[1]) if node.op == "mul" and node.args[0] is exact else None
        if factors is not None and (reach := float((sizes * np.abs(factors)).max())) < 2.0**127:
            reaches[node] = reach + 1
        return exact if node is converted else _narrowed(node, reaches)

    return ex.transform(ex.transform(epilogue, change), _in_one_instruction), bias


def restate_for_neon(b: Builder, primitives: list[Primitive]) -> None:
    """Products with weights call `with_bounded_sums` once these are packed."""
    for p in in_order(primitives) if b.target.architecture == ARM else ():
        if isinstance(p, Map):
            p.value = _restated(p.value, {})
        elif isinstance(p, Producer) and not isinstance(p, MatMul | Convolution | Depthwise):
            p.epilogue = _restated(p.epilogue, {})
