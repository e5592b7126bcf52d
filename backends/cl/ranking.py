"""Kernels that rank: the best few of a line, and non-maximum suppression."""

from __future__ import annotations

from dataclasses import dataclass

from armnn_py.core.sizes import typical

from ..lowering.primitives import Primitive, Suppress, TopK
from ..lowering.program import Program
from ..lowering.view import I32, View
from .call import Call, tiles
from .reductions import in_teams
from .source import Traits

_MOST_PICKED = 16  # a team reads the whole line for each result, so more are sorted
_FIRST_SPAN = 128  # elements, which rank themselves by counting
_MERGED = 8  # spans that a pass joins


@dataclass(eq=False, repr=False)
class Rank(Primitive):
    """One pass of a merge sort along x [outer, length, inner].

    A line is cut into *spans*. `order` has the positions of each span's `best` elements, best first, from the
    span's own start on; without it, spans are single elements. `out` has the same for the longer spans.
    """

    x: View
    largest: bool
    best: int
    order: View | None
    span: int
    out_span: int


@dataclass(eq=False, repr=False)
class SuppressInOrder(Primitive):
    """`Suppress`, given each row's positions from the best score to the worst."""

    suppress: Suppress
    order: View

    def reads(self) -> list[View]:
        return [*self.suppress.reads(), self.order]


def in_passes(p: TopK, program: Program) -> list[Primitive]:
    """The last pass joins all spans that are left, so the number of passes is right for any length."""
    best, length = p.out.shape[1], p.x.shape[1]
    if typical(best) <= _MOST_PICKED:
        return [p]
    passes: list[Primitive] = []
    order, span, out_span = None, 1, _FIRST_SPAN
    while 2 * out_span < typical(length):
        out = program.empty(p.x.shape, I32)
        passes.append(Rank(out, p.x, p.largest, best, order, span, out_span, layers=p.layers))
        order, span, out_span = out, out_span, out_span * _MERGED
    return [*passes, Rank(p.out, p.x, p.largest, best, order, span, length, layers=p.layers)]


def after_ranking(p: Suppress, program: Program) -> list[Primitive]:
    order = program.empty((*p.scores.shape, 1), I32)
    ranking = TopK(order, p.scores.reshape(order.shape), True, layers=p.layers)
    return [*in_passes(ranking, program), SuppressInOrder(p.out, p, order, layers=p.layers)]


def _along_lines(call: Call, p: TopK | Rank) -> Call:
    call.define(LARGEST=p.largest)
    call.numbers(LENGTH=p.x.shape[1], OUT_LENGTH=p.out.shape[1])
    call.constants(INNER=p.x.shape[2])
    call.tensor("X", p.x)
    call.tensor("OUT", p.out)
    return call


def top_k_call(p: TopK, traits: Traits) -> Call:
    outer, length, inner = p.x.shape
    return _along_lines(in_teams(traits, ("entries", "top_k"), outer * inner, tiles(length, 4), inner), p)


def rank_call(p: Rank, traits: Traits) -> Call:
    call = _along_lines(Call(traits, "entries", "rank"), p)
    call.numbers(BEST=p.best, OUT_SPAN=p.out_span)
    if p.order:
        call.define(MERGED=_MERGED if traits.gpu else 1)
        call.numbers(SPAN=p.span)
        call.tensor("ORDER", p.order)
    return call.for_items(p.x.size)


def suppress_call(p: SuppressInOrder, traits: Traits) -> Call:
    boxes, scores, call = p.suppress.boxes, p.suppress.scores, Call(traits, "suppress")
    sets, count = scores.shape
    call.numbers(COUNT=count, MOST=p.out.shape[1], SETS_AN_IMAGE=sets // boxes.shape[0])
    call.numbers(LEAST=float(p.suppress.least), THRESHOLD=float(p.suppress.threshold))
    call.tensor("BOXES", boxes)
    call.tensor("SCORES", scores)
    call.tensor("ORDER", p.order)
    call.tensor("OUT", p.out)
    call.rereads, call.groups = True, sets
    call.local_bytes = 16 * tiles(20 * call.group + 4 * (call.group + 1) * tiles(call.group, 32) + 4, 16)
    return call
