"""A float product whose panels are too deep for the cache takes its depth in parts, one pass for each.

The output holds the sums between the passes, so no two panels may share a column of it.
"""

from __future__ import annotations

from typing import NamedTuple

from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import Size, ceil_divide

from ...lowering import expr as ex
from ...lowering.primitives import MatMul
from ...lowering.support import LONGEST_SERIAL_SUM
from ...lowering.view import F32
from .builder import Builder
from .weights import Multiplied, Packed

_FEWEST_ROWS = 48  # with fewer, a panel is read too seldom to repay the passes over the output
_MOST_PARTS = 1024  # their sums are added one by one
_WHOLE_STEPS = 16  # no part but the last ends within a turn of the inner loop


class DepthPart(NamedTuple):
    formula: ex.FlatFormula
    first: int  # of the steps
    steps: Size


def depth_parts(
    b: Builder, p: Multiplied, weights: Packed, epilogue: ex.Expr, steps: Size
) -> list[DepthPart]:
    whole = [DepthPart(ex.flatten(epilogue), 0, steps)]
    if not (isinstance(p, MatMul) and p.weights.is_constant and weights.microkernel.loop):
        return whole
    packed = weights.parts[0].packed
    panel_bytes = int(steps) * packed.shape[-1] * packed.item_size
    pays = panel_bytes > b.blocking.far_weights and typical(p.out.shape[-2]) >= _FEWEST_ROWS
    is_free = p.out.buffer not in b.windowed and all(x.buffer is not p.out.buffer for x in p.reads())
    if not (pays and is_free and p.accumulator == p.out.dtype == F32):
        return whole
    count = max(
        ceil_divide(panel_bytes, b.blocking.cached_weights), ceil_divide(int(steps), LONGEST_SERIAL_SUM)
    )
    columns = sum(part.panels.panels * part.tile.columns for part in weights.parts)
    if count > _MOST_PARTS or columns != p.out.shape[-1]:
        return whole
    size, sums = ceil_divide(int(steps), _WHOLE_STEPS * count) * _WHOLE_STEPS, ex.result(F32) + ex.load(p.out)
    starts, last = (
        range(0, int(steps), size),
        ex.transform(epilogue, lambda x: sums if x.op == "result" else x),
    )
    formulas = [ex.result(F32), *[sums] * (len(starts) - 2), last]
    return [
        DepthPart(ex.flatten(x), at, min(size, steps - at)) for x, at in zip(formulas, starts, strict=True)
    ]
