"""Blocks and choices that most kernels share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ....lowering.view import I64
from ..simd import trace
from ..simd.blocks import block
from ..simd.formulas import Formula, read_header
from ..simd.values import load_at, minimum

Kernel = Callable[[int, int, int, int], int]

SHORT_FORMULA = 24  # instructions; longer ones are not unrolled


def common_blocks(header: Any) -> tuple[Callable[..., Any], ...]:
    """`header(params, bases)`, `lesser(a, b)` and `word(address, index)`."""
    return block(partial(read_header, header)), block(minimum), block(partial(load_at, dtype=I64))


def side_by_side(formula: Formula) -> int:
    """The lanes that should go through a formula together: a polynomial's steps wait for each other."""
    target = trace.target()
    vectors = 8 if target.registers == 32 else 4
    return vectors * target.lanes if formula.has_polynomial else 1


def span_widths(formula: Formula) -> tuple[int, ...]:
    """For `spans`. Bytes are packed best from four registers; a long formula has no registers to spare."""
    lanes = trace.target().lanes
    if formula.weight <= 1:
        return tuple(dict.fromkeys(max(size // formula.narrowest, 1) for size in (64, 16, 4, 1)))
    if formula.weight > 4 * SHORT_FORMULA:
        return lanes, 1
    if formula.narrowest == 1 and formula.weight <= 3:
        return 64, 16, 4, 1  # bound by memory: a whole line of bytes a turn
    wide = lanes * (4 if formula.narrowest == 1 and formula.weight <= SHORT_FORMULA else 2)
    return wide, min(8, wide // 2), 1
