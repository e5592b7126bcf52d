"""Convolutions of images with three channels, whose pixels no aligned access could read."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armnn_py.core.sizes import same

from ..lowering import expr as ex
from ..lowering.expr import Expr
from ..lowering.feeding import Uses
from ..lowering.primitives import Convolution, Map, Primitive
from ..lowering.program import Program
from ..lowering.view import F32, View
from .call import Call
from .source import Traits


@dataclass(eq=False, repr=False)
class Interleave(Primitive):
    """Dense `out` [..., 4] gets the three channels of `value`, whose loads have any strides, and a zero."""

    value: Expr


def with_four_channels(primitives: list[Primitive], program: Program) -> list[Primitive]:
    """Where a map makes the image anyway, as from a channels-first input, it adds a channel on the way."""
    uses, changes = Uses(primitives), dict[Primitive, Primitive | None]()

    def source(view: View, reader: Primitive) -> tuple[Map, Expr] | None:
        """The map that only `reader` needs, and its formula for the view, which has all of its elements."""
        p, order = next(iter(uses.writers[view.buffer]), None), view.memory_order()
        reads = [x for x in reader.reads() if x.buffer is view.buffer]
        if not (isinstance(p, Map) and uses.may_wait(p) and uses.readers[view.buffer] == [reader]):
            return None
        whole = view.transpose(order)
        views = (
            {x: new for x in ex.loaded(p.value) if (new := x.try_reshape(whole.shape))}
            if whole.is_whole
            else {}
        )
        if len(reads) > 1 or view.dtype != p.out.dtype or not 0 < len(views) == len(ex.loaded(p.value)):
            return None
        return p, ex.with_views(p.value, lambda x: views[x].transpose(np.argsort(order).tolist()))

    for p in primitives:
        if not (isinstance(p, Convolution) and p.accumulator == F32 and p.weights.is_constant):
            continue
        if p.weights.shape[3] != 3 or not same(p.groups, 1) or not (found := source(p.x, p)):
            continue
        (last, value), w = found, p.weights
        layers = last.layers
        if value.op == "load" and (earlier := source(value.payload, last)):
            changes[earlier[0]], value, layers = None, earlier[1], earlier[0].layers + layers
        p.x = program.empty((*p.x.shape[:3], 4), p.x.dtype)
        p.weights = _with_zero_channel(w, program)
        changes[last] = Interleave(p.x, value, layers=tuple(dict.fromkeys(layers)))
    return [kept for p in primitives if (kept := changes.get(p, p)) is not None]


def _with_zero_channel(w: View, program: Program) -> View:
    return program.derived([w], "four channels", lambda: np.pad(w.array(), [(0, 0)] * 3 + [(0, 1)]))


def interleave_call(p: Interleave, traits: Traits) -> Call:
    call = Call(traits, "interleave")
    call.computes("X", p.value, 1)
    call.tensor("OUT", p.out, 4)
    return call.for_items(p.out.size // 4)
