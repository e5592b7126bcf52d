"""One row times a matrix that each run gives, as when a new token attends to cached keys and values.

Each element of the matrix is used once, so packing it would cost several times the product itself.
"""

from __future__ import annotations

import dataclasses

from armnn_py.core.sizes.dims import is_fixed

from ...lowering import expr as ex
from ...lowering.primitives import MatMul, Primitive
from ...lowering.view import F32, View
from ..codegen.microkernels.floats import FLOATS
from ..targets import Tile
from .builder import Builder
from .packing import Panels, pack_at_run_time
from .weights import Packed, Part

_MOST_VECTORS = 12  # of sums in a tile's one row; every target has sixteen registers


def _used_once(p: Primitive) -> bool:
    return (
        isinstance(p, MatMul)
        and p.x.dtype == p.weights.dtype == F32
        and not p.weights.is_constant
        and p.out.shape[-2] == 1
        and all(
            stride != 0 or size == 1 for size, stride in zip(p.weights.shape, p.weights.strides, strict=True)
        )
    )


def _transposed(view: View) -> View:
    rank = len(view.shape)
    return view.transpose((*range(rank - 2), rank - 1, rank - 2))


def with_roles_swapped(p: Primitive) -> Primitive:
    """A matrix whose columns are runs, as keys are, becomes x, which is read in place."""
    if not (isinstance(p, MatMul) and _used_once(p) and p.weights.strides[-2] == 1):
        return p
    return dataclasses.replace(
        p,
        out=_transposed(p.out),
        x=_transposed(p.weights),
        weights=_transposed(p.x),
        epilogue=ex.with_views(p.epilogue, _transposed),
        weight_offsets=p.weight_offsets[:1],
    )


def one_panel(b: Builder, p: Primitive) -> Packed | None:
    """Run-time weights that need no wide panels: a single column, or a matrix that is a panel as it lies."""
    if not (isinstance(p, MatMul) and p.x.dtype == p.weights.dtype == F32 and is_fixed(p.out.shape[-1])):
        return None
    w, lanes = p.weights, b.target.lanes
    *batch, depth, columns = w.shape
    matrix = w.strided((*batch, 1, depth, columns), (*w.strides[:-2], 0, *w.strides[-2:]))
    if columns == 1:
        tile = b.target.full_tiles()[-1]
        p.weights = panel = pack_at_run_time(b.program, matrix, p.weight_offsets, tile.columns, F32, 1)
    elif (
        columns % lanes == 0
        and columns <= _MOST_VECTORS * lanes
        and _used_once(p)
        and w.strides[-2:] == (columns, 1)
    ):
        tile, panel = (
            Tile(1, columns),
            w.strided((*batch, 1, 1, depth, columns), (*w.strides[:-2], 0, 0, columns, 1)),
        )
    else:
        return None
    return Packed(FLOATS.name, FLOATS.arithmetic, F32, [Part(tile, Panels(0, 1, tile.columns), panel)])
