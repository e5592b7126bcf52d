"""Intel's matrix unit. Its kernel is `kernels/amx_multiply.py`, and `planning/amx_products.py` feeds it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....lowering.view import F32, I8, I32, ITEM_SIZE, U8
from ...targets import AMX_STEP, AMX_TILE, Arithmetic
from .bfloat_pairs import BFLOAT_PAIRS, may_round, rounded
from .byte_dots import in_bytes
from .record import Microkernel, Packing, Problem

# Below these, vectors are done by the time that x is gathered and the sums are through memory.
_LEAST_DEPTH = {I32: 64, F32: 24}
_MOST_DEPTH = 1 << 14  # a tile of x must fit the second-level cache


def _pays(p: Problem) -> bool:
    if not p.target.has_amx or p.one_row or not p.many_rows:
        return False
    return p.columns >= AMX_TILE.columns and _LEAST_DEPTH[p.accumulator] <= p.taps * p.depth <= _MOST_DEPTH


def _with_taps_joined(packing: Packing | None) -> Packing | None:
    """The weights become one tap of whole steps."""
    if packing is None:
        return None
    *batch, taps, depth, columns = packing.values.shape
    joined = packing.values.reshape(*batch, 1, taps * depth, columns)
    if missing := -taps * depth % (AMX_STEP // ITEM_SIZE[packing.stored]):
        joined = np.pad(joined, [*[(0, 0)] * (joined.ndim - 2), (0, missing), (0, 0)])
    return packing._replace(values=joined)


def _on_amx(
    name: str, suits: Callable[[Problem], bool], arithmetic: Arithmetic, pack: Callable[..., Packing | None]
) -> Microkernel:
    return Microkernel(
        name,
        lambda p: suits(p) and _pays(p),
        arithmetic,
        lambda p: _with_taps_joined(pack(p)),
        lambda target, one_row: (AMX_TILE,),
        loop=None,
    )


def _bytes(x: str) -> Microkernel:
    dot = Arithmetic(x, I8, 4, I32)
    return _on_amx(f"amx {x}", lambda p: p.is_of_bytes and p.x == x, dot, lambda p: in_bytes(p, dot))


BFLOATS = _on_amx("amx bfloats", may_round, BFLOAT_PAIRS, rounded)
UNSIGNED_BYTES, SIGNED_BYTES = _bytes(U8), _bytes(I8)
