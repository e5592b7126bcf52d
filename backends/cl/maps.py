"""Kernels that move elements, or compute each from a few others."""

from __future__ import annotations

import math

from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import is_fixed
from armnn_py.layers.resample import NARROW_BITS, YUV_BITS, YUV_FACTORS

from ..lowering import expr as ex
from ..lowering.primitives import Bilinear, Gather, Map, Resample
from ..lowering.view import F32, I8, I16, I32, I64, View, collapse
from .call import Call, formula_views, in_fewest_axes, power_of_two, tiles, without_axes
from .source import Traits

_AS_BITS = {1: I8, 2: I16, 4: I32, 8: I64}
_SMALLEST_TILED_COPY = 4096


def as_bits(view: View) -> View:
    """Data that only moves needs one kernel for each size of element."""
    return view._replace(dtype=_AS_BITS[view.item_size])


def in_fewest_rows(p: Map) -> tuple[View, ex.Expr, list[View]]:
    """The output, the formula, and the views of both."""
    views = formula_views(p.out, p.value)
    collapsed = collapse(views)
    if p.value.op == "load":
        out, x = map(as_bits, collapsed)
        return out, ex.Expr("load", x.dtype, (), x), [out, x]
    return (
        collapsed[0],
        ex.with_views(p.value, dict(zip(views, collapsed, strict=True)).__getitem__),
        collapsed,
    )


def map_call(p: Map, traits: Traits) -> Call:
    out, value, collapsed = in_fewest_rows(p)
    if value.op == "load":
        x = value.payload
        if (
            traits.gpu
            and typical(out.size) >= _SMALLEST_TILED_COPY
            and out.strides[-1] == 1
            and 1 in x.strides[:-1]
        ):
            return _transpose(out, x, traits)
    call = Call(traits, "map")
    width = call.width_for(collapsed) if out.strides[-1] else 1
    call.define(ONE_ROW=len(out.shape) == 1)
    call.numbers(COLUMNS=out.shape[-1])
    call.finish_with(out, value, width)
    return call.for_items(out.size // width)


def _transpose(out: View, x: View, traits: Traits) -> Call:
    down, last = x.strides.index(1), len(x.shape) - 1
    order = [axis for axis in range(last) if axis != down] + [down, last]
    out, x = out.transpose(order), x.transpose(order)
    *matrices, rows, columns = x.shape
    cells = power_of_two(min(16 * traits.max_group, traits.local_bytes // (2 * x.item_size)))
    side = power_of_two(math.isqrt(cells))
    down, across = (size if is_fixed(size) else max(typical(size), side) for size in (rows, columns))
    if across < down:  # a short side is taken whole, and the other fills the tile
        tile_columns = min(across, side)
        tile_rows = power_of_two(cells // tile_columns)
    else:
        tile_rows = min(down, side)
        tile_columns = power_of_two(cells // tile_rows)
    call = Call(traits, "transpose", group=traits.max_group)
    call.define(TILE_ROWS=tile_rows, TILE_COLUMNS=tile_columns)
    call.local_bytes = tiles(tile_rows * (tile_columns | 1) * x.item_size, 16) * 16
    call.numbers(ROWS=rows, COLUMNS=columns, X_STEP=x.strides[-1], OUT_STEP=out.strides[-2])
    x_matrices, out_matrices = in_fewest_axes([without_axes(x, 2), without_axes(out, 2)])
    call.index_by({"X_MATRIX": x_matrices, "OUT_MATRIX": out_matrices})
    call.tensor("X", x)
    call.tensor("OUT", out)
    call.groups = math.prod(matrices) * tiles(rows, tile_rows) * tiles(columns, tile_columns)
    return call


def bilinear_call(p: Bilinear, traits: Traits) -> Call:
    call = Call(traits, "bilinear")
    width = call.width_for([*formula_views(p.out, p.epilogue), p.x], 4)
    call.accumulates(F32)
    call.offset_of_x(p.x, p.x_offset)
    call.numbers(IN_Y=p.x.shape[1], IN_X=p.x.shape[2], OUT_Y=p.row_low.size, OUT_X=p.column_low.size)
    call.constants(COLUMNS=p.x.shape[3])
    call.tensor("X", p.x, width)
    for table in ("row_low", "row_weight", "column_low", "column_weight"):
        call.tensor(table.upper(), getattr(p, table))
    call.finish_with(p.out, p.epilogue, width)
    return call.for_items(p.out.size // width)


def resample_call(p: Resample, traits: Traits) -> Call:
    call, d = Call(traits, "resample"), p.descriptor
    call.accumulates(I32)
    call.define(CHANNELS=d.channels, PIXEL_FORMAT=d.pixel_format.value, FILL=d.fill)
    call.define(WEIGHT_BITS=d.weight_bits, KEPT_BITS=d.kept_bits, NARROW=d.weight_bits <= NARROW_BITS)
    call.define(YUV_BITS=YUV_BITS, Y_FACTOR=YUV_FACTORS[0][0])
    for channel, (_, of_u, of_v) in enumerate(YUV_FACTORS):
        call.define(**{f"U_FOR_{channel}": of_u, f"V_FOR_{channel}": of_v})
    call.numbers(LENGTH=p.x.shape[1], ROW_TAPS=p.rows.shape[1], COLUMN_TAPS=p.columns.shape[1])
    call.constants(OUT_Y=p.rows.shape[0], OUT_X=p.columns.shape[0])
    for name in ("x", "storage", "rows", "columns"):
        call.tensor(name.upper(), getattr(p, name))
    call.finish_with(p.out, p.epilogue, 1)
    return call.for_items(p.out.size)


def gather_call(p: Gather, traits: Traits) -> Call:
    call = Call(traits, "gather")
    width = call.width_for([p.out, p.x])
    call.numbers(LENGTH=p.x.shape[1], COUNT=p.indices.size, INNER=p.x.shape[2])
    call.tensor("X", as_bits(p.x), width)
    call.tensor("INDICES", p.indices)
    call.tensor("OUT", as_bits(p.out), width)
    call.reports_errors()
    return call.for_items(p.out.size // width)
