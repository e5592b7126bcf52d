"""Plans attention onto its kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import ceil_divide, is_fixed

from ...lowering.primitives import Attend
from ...lowering.view import View
from ..specs import KEY_BLOCK, AttendHeader, AttendSpec, Heads
from ..targets import Tile
from .builder import Builder, Work
from .others import float_bits

_ALL = 2**31 - 1  # positions
_MOST_HEADS_TOGETHER = 8
_DEEPEST_UNROLLED = 256
_FEW_QUERIES = 2  # up to here, lanes of queries would be mostly empty


def _heads(b: Builder, view: View | None) -> Sequence[Any]:
    return (
        Heads(b.address(view), *(4 * stride for stride in view.strides)) if view else [0] * len(Heads._fields)
    )


def attend_work(b: Builder, p: Attend) -> Work:
    (batch, heads, queries, depth), (_, shared, new, width), d = p.query.shape, p.value.shape, p.descriptor
    group, past, lanes = heads // shared, p.past_key.shape[2] if p.past_key else 0, b.target.lanes
    registers = b.target.registers
    depths: tuple[int, ...]
    few = is_fixed(queries, group, depth, width) and queries <= _FEW_QUERIES and group <= _MOST_HEADS_TOGETHER
    if few and depth % lanes == width % lanes == 0 and max(depth, width) <= _DEEPEST_UNROLLED:
        # So many vectors of each head's sums fit the registers beside a row of the values.
        tile, depths = Tile(max((registers - 2) // (group + 1), 1), group), (depth, width)
        units, buffer = queries, 4 * group * (past + new + lanes)
    else:
        tile, depths = Tile(registers // 4, 3 * lanes), ()
        units = ceil_divide(queries * group, tile.columns)
        buffer = 4 * tile.columns * (depth + KEY_BLOCK + width + tile.rows)
    header = AttendHeader(
        shared_heads=shared,
        group=group,
        queries=queries,
        past=past,
        keys=past + new,
        depth=depth,
        width=width,
        query_offset=d.query_offset,
        ahead=0 if d.causal else _ALL,
        behind=d.window - 1 if d.window else _ALL,
        scale=float_bits(d.scale),
        soft_cap=float_bits(d.soft_cap),
        buffer=b.scratch_address(buffer),
    )
    views = p.out, p.query, p.mask, p.key, p.value, p.past_key, p.past_value
    params = b.params([*header, *(word for view in views for word in _heads(b, view))])
    spec = AttendSpec(tile, depths, p.mask is not None, bool(d.soft_cap))
    cycles = typical(batch * heads * queries * (past + new) * (depth + width)) / lanes
    return b.work(spec, [params], batch * shared * units, cycles)
