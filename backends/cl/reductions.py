"""Kernels that combine the elements along an axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from armnn_py.core.sizes import same, typical

from ..lowering import expr as ex
from ..lowering.primitives import CumSum, Primitive, Producer, Reduce, Softmax, Standardize
from ..lowering.program import Program
from ..lowering.view import F32, I32, I64, View
from .call import Call, formula_views, power_of_two, tiles
from .source import Traits

_LONGEST_SHARE = 1024  # of one work-item: longer float sums lose digits
_SHORTEST_SCAN = 64  # a work-group shares longer running sums, if their order does not matter


@dataclass(eq=False)
class PartialReduce(Reduce):
    """Reduces each `part` elements of the axis into a row of their own."""

    part: int


@dataclass(eq=False, repr=False)
class Rescale(Producer):
    """Each element's result is `statistic` of the sum of its row of x. `out` may have more axes of rows."""

    x: View
    statistic: ex.Expr


def in_stages(p: Reduce, program: Program, traits: Traits) -> list[Primitive]:
    """A long reduction as two, the first of which has more results to share out."""
    rows, length, columns = p.x.shape
    busy = typical(rows * columns) >= traits.items_a_unit * traits.units or not traits.gpu
    if typical(length) <= (4 * _LONGEST_SHARE if busy or columns == 1 else _LONGEST_SHARE):
        return [p]
    part = _LONGEST_SHARE if busy or columns == 1 else _LONGEST_SHARE // 4
    partial = program.empty((rows, tiles(length, part), columns), p.accumulator)
    out = partial.reshape((partial.size // columns, columns))
    first = PartialReduce(out, p.accumulator, ex.result(p.accumulator), p.op, p.x, part, layers=p.layers)
    p.x = partial
    return [first, *in_stages(p, program, traits)]


def in_teams(traits: Traits, files: tuple[str, ...], teams: int, length: int, neighbours: int = 1) -> Call:
    """A team for each line of `length` accesses. So many `neighbours` among the lines lie side by side."""
    spacing = size = 1
    length = typical(length)
    if traits.gpu:
        spacing = min(power_of_two(neighbours), 16, traits.max_group)
        wanted = max(traits.items_a_unit * traits.units // typical(teams), 32 // spacing)
        size = power_of_two(min(wanted, 2 * length - 1, traits.max_group // spacing))
    call = Call(traits, "team", *files, group=max(traits.group, size * spacing))
    call.define(TEAM=size, SPACING=spacing)
    call.numbers(TEAMS=teams)
    call.groups = tiles(teams, call.group // size)
    return call


def reduce_call(p: Reduce, traits: Traits, x: ex.Expr | None = None) -> Call:
    _, length, columns = p.x.shape
    part = p.part if isinstance(p, PartialReduce) else length
    call = in_teams(traits, ("reduce",), p.out.size, tiles(part, 4), columns)
    call.accumulates(p.accumulator, p.op)
    call.numbers(
        LENGTH=length,
        COLUMNS=columns,
        PART=part,
        PARTS=tiles(length, part) if isinstance(p, PartialReduce) else 1,
    )
    call.takes_x(p.x, x, 1)
    if x:
        call.define(ALONG_ROWS=same(columns, 1))
    call.finish_with(p.out, p.epilogue, 1)
    return call


def normalize_call(
    p: Softmax | Standardize | Rescale,
    traits: Traits,
    x: ex.Expr | None = None,
    first: Callable[[Call], None] | None = None,
) -> Call:
    """`first` adds what the kernel does before, to its own rows."""
    rows, columns = p.x.shape
    width = Call(traits).width_for([*formula_views(p.out, p.epilogue), p.x, *(ex.loaded(x) if x else [])], 4)
    call = in_teams(traits, ("normalize",), rows, columns // width)
    if first:
        first(call)
    call.accumulates(F32)
    if isinstance(p, Softmax):
        call.define(SOFTMAX=True, LOGARITHM=p.log)
        call.numbers(BETA=float(p.beta))
    elif isinstance(p, Rescale):
        call.define(RESCALE=True)
        call.continues_with("statistic", p.statistic)
    else:
        call.numbers(EPSILON=float(p.eps))
    (call.numbers if isinstance(p, Softmax) else call.constants)(COLUMNS=columns)
    call.takes_x(p.x, x, width)
    call.finish_with(p.out, p.epilogue, width)
    return call


def cumsum_call(p: CumSum, traits: Traits) -> Call:
    outer, length, inner = p.x.shape
    shared = traits.gpu and p.x.dtype in (I32, I64) and same(inner, 1) and typical(length) >= _SHORTEST_SCAN
    call = Call(traits, "scan", group=traits.max_group) if shared else Call(traits, "cumsum")
    call.accumulates(p.x.dtype)
    call.numbers(LENGTH=length, INNER=inner)
    call.tensor("X", p.x)
    call.tensor("OUT", p.out)
    if not shared:
        return call.for_items(outer * inner)
    call.groups, call.local_bytes = outer, 16 * tiles(call.group * p.x.item_size, 16)
    return call
