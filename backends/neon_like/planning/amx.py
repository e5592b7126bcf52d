"""Which products go to AMX, and the form that their weights have there."""

from __future__ import annotations

import math

import numpy as np

from armnn_py.dims import ceil_divide, is_fixed

from ...lowering.primitives import Product
from ...lowering.view import F32, I32, ITEM_SIZE
from ..targets import AMX_STEP, AMX_TILE, Tile
from .builder import Builder
from .packing import Panels

# Below these, vectors are done by the time that x is gathered and the sums are through memory.
_LEAST_DEPTH = {I32: 64, F32: 24}
_FEWEST_ROWS = 8
_MOST_DEPTH = 1 << 14  # a tile of x must fit the second-level cache


def pays(b: Builder, p: Product, depth: int, columns: int) -> bool:
    """Of constant weights. Free rows count as many, so that all plans share one packing."""
    suits = b.uses_bfloat16 if p.accumulator == F32 else p.accumulator == I32 and p.x.item_size == 1
    if not (b.target.has_amx and suits):
        return False
    rows = math.prod(p.out.shape[:-1])
    many = bool(b.program.trace.ranges) or not is_fixed(rows) or rows >= _FEWEST_ROWS
    return many and columns >= AMX_TILE.columns and _LEAST_DEPTH[p.accumulator] <= depth <= _MOST_DEPTH


def with_taps_joined(weights: np.ndarray, stored: str) -> np.ndarray:
    """[..., taps, depth, columns] as one tap of whole steps."""
    *batch, taps, depth, columns = weights.shape
    joined = weights.reshape(*batch, 1, taps * depth, columns)
    missing = -taps * depth % (AMX_STEP // ITEM_SIZE[stored])
    return np.pad(joined, [*[(0, 0)] * (joined.ndim - 2), (0, missing), (0, 0)]) if missing else joined


def cover(columns: int) -> tuple[Tile, Panels]:
    return AMX_TILE, Panels(0, ceil_divide(columns, AMX_TILE.columns), AMX_TILE.columns)
