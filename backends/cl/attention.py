"""A product, a softmax and a second product in one launch, where the launches cost more than the sums."""

from __future__ import annotations

import math
from dataclasses import dataclass

from armnn_py.sizes import same, same_sizes, typical

from ..lowering.primitives import MatMul, Primitive, Producer, Softmax, private_buffers
from ..lowering.view import F32, View
from .call import WIDEST_ACCESS, Call, access_width, in_fewest_axes, tiles, without_axes
from .source import Traits

_QUERIES = 4  # of a work-group
_MOST_KEYS = 512
_MOST_PRODUCTS_PER_UNIT = 1 << 19  # beyond this the tiled products win
_LOCAL_BYTES = 16384


@dataclass(eq=False)
class Attention(Primitive):
    """`mix` reads the output of `softmax`, which reads that of `scores`. Neither is stored."""

    scores: MatMul
    softmax: Softmax
    mix: MatMul

    def reads(self) -> list[View]:
        inner = self.scores.out.buffer, self.softmax.out.buffer
        parts = self.scores, self.softmax, self.mix
        return [view for part in parts for view in part.reads() if view.buffer not in inner]


def fuse_attention(primitives: list[Primitive], traits: Traits) -> list[Primitive]:
    if not (traits.gpu and traits.local_bytes >= _LOCAL_BYTES and traits.group >= 8 * _QUERIES):
        return primitives
    private, writers = private_buffers(primitives), {p.out.buffer: p for p in primitives}

    def private_source(x: View) -> Primitive | None:
        """What writes x, if nothing else touches it and both sides see the same rows in the same order."""
        if x.buffer not in private or (source := writers.get(x.buffer)) is None:
            return None
        out = source.out
        return (
            source
            if x.is_whole and x.dtype == out.dtype and same_sizes(x.shape[-1:], out.shape[-1:])
            else None
        )

    changes: dict[Primitive, Primitive | None] = {}
    for mix in primitives:
        if (
            isinstance(mix, MatMul)
            and isinstance(softmax := private_source(mix.x), Softmax)
            and isinstance(scores := private_source(softmax.x), MatMul)
            and scores not in changes
            and _is_small_attention(scores, softmax, mix, traits)
        ):
            layers = tuple(dict.fromkeys(scores.layers + softmax.layers + mix.layers))
            changes |= {
                scores: None,
                softmax: None,
                mix: Attention(mix.out, scores, softmax, mix, layers=layers),
            }
    return [kept for p in primitives if (kept := changes.get(p, p)) is not None]


def _is_small_attention(scores: MatMul, softmax: Softmax, mix: MatMul, traits: Traits) -> bool:
    parts: tuple[Producer, ...] = scores, softmax, mix
    depths = scores.x.shape[-1], mix.out.shape[-1]
    return (
        all(part.accumulator == F32 for part in parts)
        and not softmax.log
        and same(scores.out.shape[-2], mix.x.shape[-2])
        and max(map(typical, depths)) <= _MOST_KEYS // 4
        and typical(scores.out.size * sum(depths)) <= _MOST_PRODUCTS_PER_UNIT * traits.units
        and scores.out.shape[-1] <= _MOST_KEYS
    )


def attention_call(p: Attention, traits: Traits) -> Call:
    call = Call(traits, "team", "attention")
    q, k, v = p.scores.x, p.scores.weights, p.mix.weights
    *matrices, queries, keys = p.scores.out.shape
    k_rows = k.transpose((*range(len(matrices)), -1, -2))
    widest = WIDEST_ACCESS // max(q.item_size, k.item_size)
    width = access_width([q, k_rows], widest) if q.strides[-1] == k_rows.strides[-1] == 1 else 1
    call.accumulates(F32)
    call.define(QUERIES=_QUERIES, MOST_KEYS=_MOST_KEYS, TEAM=call.group // _QUERIES, SPACING=1)
    call.constants(DEPTH=q.shape[-1], COLUMNS=v.shape[-1])
    call.numbers(M=queries, KEYS=keys, BETA=float(p.softmax.beta), Q_STEP=q.strides[-2])
    call.numbers(
        K_STEP=k.strides[-1], K_STEP_DEPTH=k.strides[-2], V_STEP=v.strides[-2], V_STEP_COLUMN=v.strides[-1]
    )
    for name, view, lanes in ("Q", q, width), ("K", k, width), ("V", v, 1):
        call.tensor(name, view, lanes)
        call.index_by({f"{name}_MATRIX": in_fewest_axes([without_axes(view, 2)])[0]})
    call.continues_with("score", p.scores.epilogue)
    call.continues_with("weight", p.softmax.epilogue)
    call.finish_with(p.out, p.mix.epilogue, 1)
    call.groups = math.prod(matrices) * tiles(queries, _QUERIES)
    return call
