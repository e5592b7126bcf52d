"""Plans elementwise formulas and copies."""

from __future__ import annotations

import math
from collections.abc import Sequence

from armnn_py.core.sizes import same, typical
from armnn_py.core.sizes.dims import Shape, Size, ceil_divide, is_fixed

from ...lowering.expr import SLOW, Expr, FlatFormula, flatten
from ...lowering.primitives import Map
from ...lowering.view import I16, I32, I64, ITEM_SIZE, U8, View, collapse
from ..abi import Task
from ..specs import Extent, MapSpec, TransposeSpec
from ..targets import Tile
from .builder import Builder, Work, formula_spec, four_axes

_BY_SIZE = {1: U8, 2: I16, 4: I32, 8: I64}
_LONG_SIDE = 64
_SMALL_COPY = 1 << 16  # elements


def formula_cycles(b: Builder, formula: FlatFormula) -> float:
    """For one element."""
    return sum(12 if step.op in SLOW else 0.6 for step in formula.code) / b.target.lanes


def _flattened(value: Expr) -> FlatFormula:
    """All types of one size share the kernels that only move data."""
    formula = flatten(value)
    if len(formula.code) > 1:
        return formula
    return formula._replace(code=(formula.code[0]._replace(dtype=_BY_SIZE[ITEM_SIZE[value.dtype]]),))


def _work(b: Builder, formula: FlatFormula, views: Sequence[View]) -> Work:
    blocks = list(four_axes(views))
    shape = blocks[0][0].shape
    params = [b.params(Extent(*shape[1:]), formula, block) for block in blocks]
    cycles = typical(views[0].size) * (formula_cycles(b, formula) + 4 / max(typical(shape[-1]), 1))
    return b.work(MapSpec(formula_spec(formula, blocks[0])), params, math.prod(shape), cycles, 64)


def map_work(b: Builder, out: View, value: Expr) -> Work:
    """Its units are the elements in the order of the output's memory."""
    formula = _flattened(value)
    return _work(b, formula, collapse([out, *formula.loads]))


def _is_long(size: Size, least: int = _LONG_SIDE) -> bool:
    """A free size counts as long, so that all plans take the same kernel."""
    return not is_fixed(size) or size >= least


def _fixed_first(axes: list[int], shape: Shape) -> list[int]:
    """Each position on the axes before the last four needs parameters of its own."""
    shortest = sorted(axes, key=lambda a: shape[a] if is_fixed(shape[a]) else math.inf)[
        : max(len(shape) - 4, 0)
    ]
    return shortest + [axis for axis in axes if axis not in shortest]


def map_tasks(b: Builder, p: Map) -> list[Task]:
    formula = _flattened(p.value)
    views = collapse([p.out, *formula.loads])
    shape = views[0].shape
    *order, last = range(len(shape))
    if formula.is_copy and views[0].strides[-1] == 1 and 1 in views[1].strides[:-1]:
        down = order.pop(views[1].strides.index(1))
        order = [*_fixed_first(order, shape), down]
        return b.tasks(_transpose(b, formula, [view.transpose([*order, last]) for view in views]))
    order = [*_fixed_first(order, shape), last]
    if len(shape) > 1 and is_fixed(shape[last]) and shape[last] < 4 and _is_long(shape[order[-2]]):
        order[-2:] = order[:-3:-1]
    return b.tasks(_work(b, formula, [view.transpose(order) for view in views]))


def _transpose(b: Builder, formula: FlatFormula, views: Sequence[View]) -> Work:
    blocks = list(four_axes(views))
    out, x = blocks[0]
    (outer, planes, rows, columns), side = out.shape, 16 // out.item_size
    if is_fixed(columns) and columns <= 4 and _is_long(rows, 4 * side) and same(out.strides[-2], columns):
        narrow, tile = "columns", Tile(2 * side, columns)
    elif is_fixed(rows) and rows <= 4 and _is_long(columns, 4 * side) and same(x.strides[-1], rows):
        narrow, tile = "rows", Tile(rows, 2 * side)
    else:
        # Small copies all share one kernel, so that a short sequence compiles nothing new.
        few_columns = (
            is_fixed(columns) and columns < 4 * side and _is_long(rows) and typical(out.size) > _SMALL_COPY
        )
        squares = 2 if out.item_size < 4 or few_columns else 4
        narrow, tile = "", Tile(side, side * (1 if out.item_size == 1 else squares))
    params = [b.params(Extent(planes, rows, columns), formula, block) for block in blocks]
    spec = TransposeSpec(formula_spec(formula, blocks[0]), tile, narrow)
    return b.work(
        spec,
        params,
        outer * planes * ceil_divide(rows, tile.rows),
        typical(views[0].size) * out.item_size / 8,
    )
