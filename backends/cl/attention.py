"""Attention in one launch, without a table of scores: the layer, and products with a softmax between."""

from __future__ import annotations

import math
from dataclasses import dataclass

from armnn_py import AttentionDescriptor
from armnn_py.core.sizes import same, same_sizes, typical
from armnn_py.core.sizes.dims import is_fixed

from ..lowering import expr as ex
from ..lowering.expr import Expr
from ..lowering.primitives import Attend, MatMul, Primitive, Softmax, private_buffers
from ..lowering.view import F16, F32, ITEM_SIZE, View
from .call import (
    WIDEST_ACCESS,
    Call,
    access_width,
    formula_views,
    in_fewest_axes,
    power_of_two,
    tiles,
    without_axes,
)
from .source import Traits

_BLOCK = 512  # keys
_DEEPEST = 128  # that tensor cores take; beyond it the tiled products win too
_MOST_PRODUCTS_PER_UNIT = 1 << 19  # in float32, beyond this the tiled products win
_MOST_STORED_SCORES = 1 << 26  # unless their table would be as large as this
_LOCAL_BYTES = 16384
_STAGING_BYTES = 40960
_FEWEST_MMA_QUERIES = 8
_FEWEST_TEAM_WARPS = 4  # for each unit
_CYCLES_A_BLOCK, _CYCLES_A_PRODUCT = 1500, 8  # roughly: on tensor cores, and in a work-item


@dataclass(eq=False, repr=False)
class FusedHeads(Primitive):
    """`epilogue(weight(softmax(beta * score(query @ keys.T))) @ values)`, for each of many matrices.

    Keys and values are [*matrices, positions, depth], in one or two parts. `weight` is None if it changes
    nothing. With a descriptor, queries see only the keys that it allows.
    """

    query: View
    keys: list[View]
    values: list[View]
    score: Expr
    beta: float
    weight: Expr | None
    epilogue: Expr
    descriptor: AttentionDescriptor | None = None
    guarded: bool = False  # a row whose weights are NaN gives zeros

    def reads(self) -> list[View]:
        return [*super().reads(), *self.keys, *self.values]

    def _can_be_staged(self, traits: Traits, dtype: str) -> bool:
        views, width = [self.query, *self.keys, *self.values], WIDEST_ACCESS // ITEM_SIZE[dtype]
        return (
            traits.staging
            and traits.local_bytes >= _STAGING_BYTES
            and traits.max_group >= 128
            and self.weight is None
            and all(x.dtype == dtype and same(x.strides[-1], 1) for x in views)
            and all(access_width([x], width) == width for x in views)
            and is_fixed(self.query.shape[-1], self.out.shape[-1])
        )

    def fits_tensor_cores(self, traits: Traits) -> bool:
        return (
            traits.mma
            and self._can_be_staged(traits, F16)
            and max(self.query.shape[-1], self.out.shape[-1]) <= _DEEPEST
            and typical(self.query.shape[-2]) >= _FEWEST_MMA_QUERIES
        )

    def fits_teams(self, traits: Traits) -> bool:
        """A warp takes 32 rows through all keys, so it takes many rows to fill the device."""
        *matrices, queries, depth = self.query.shape
        columns, warps = self.out.shape[-1], typical(math.prod(matrices) * (queries // 32))
        return (
            self._can_be_staged(traits, F32)
            and depth % 16 == columns % 16 == 0
            and depth + columns <= _DEEPEST
            and warps >= _FEWEST_TEAM_WARPS * traits.units
        )


def as_heads(p: Attend) -> FusedHeads:
    """The heads that share their keys are one more axis of matrices."""
    d, (batch, heads, *_), shared = p.descriptor, p.query.shape, p.key.shape[1]
    matrices = batch, shared, heads // shared

    def repeated(*parts: View | None) -> list[View]:
        return [x.strided((*matrices, *x.shape[2:]), (*x.strides[:2], 0, *x.strides[2:])) for x in parts if x]

    score = ex.result(F32) * ex.scalar(d.scale, F32)
    if d.soft_cap:
        score = ex.scalar(d.soft_cap, F32) * ex.apply("tanh", score / ex.scalar(d.soft_cap, F32))
    if p.mask:
        score = score + ex.load(p.mask).cast(F32)
    query, result = p.query.reshape((*matrices, *p.query.shape[2:])), ex.result(F32).cast(p.out.dtype)
    keys, values = repeated(p.past_key, p.key), repeated(p.past_value, p.value)
    return FusedHeads(p.out, query, keys, values, score, 1.0, None, result, d, layers=p.layers)


def fuse_attention(primitives: list[Primitive], traits: Traits) -> list[Primitive]:
    if not (traits.gpu and traits.local_bytes >= _LOCAL_BYTES and traits.group >= 32):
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
            and (heads := _joined(scores, softmax, mix))
            and _pays(heads, traits)
        ):
            changes |= {scores: None, softmax: None, mix: heads}
    return [kept for p in primitives if (kept := changes.get(p, p)) is not None]


def _joined(scores: MatMul, softmax: Softmax, mix: MatMul) -> FusedHeads | None:
    in_floats = scores.accumulator == mix.accumulator == F32
    if not in_floats or softmax.log or not same(scores.out.shape[-2], mix.x.shape[-2]):
        return None
    keys = scores.weights.transpose((*range(len(scores.weights.shape) - 2), -1, -2))
    guarded = _zeroes_nan(softmax.epilogue)
    weight = None if guarded or _unrounded(softmax.epilogue).op == "result" else softmax.epilogue
    formulas = scores.epilogue, softmax.beta, weight, mix.epilogue
    layers = tuple(dict.fromkeys(scores.layers + softmax.layers + mix.layers))
    return FusedHeads(mix.out, scores.x, [keys], [mix.weights], *formulas, guarded=guarded, layers=layers)


def _unrounded(value: Expr) -> Expr:
    while value.op == "cast" and value.dtype in (F16, F32):
        value = value.args[0]
    return value


def _zeroes_nan(weight: Expr) -> bool:
    """Whether it is `where(w != w, 0, w)`, which PyTorch writes for the queries that see no key."""
    if (choice := _unrounded(weight)).op != "where" or choice.args[0].op != "ne":
        return False
    condition, zero, w = map(_unrounded, choice.args)
    is_zero = zero.op in ("literal", "scalar") and zero.payload == 0
    return is_zero and all(_unrounded(x).op == "result" for x in (*condition.args, w))


def _pays(p: FusedHeads, traits: Traits) -> bool:
    keys, depths = p.keys[0].shape[-2], [typical(x.shape[-1]) for x in (p.query, p.out)]
    scores = typical(math.prod(p.query.shape[:-1]) * keys)
    small = scores * sum(depths) <= _MOST_PRODUCTS_PER_UNIT * traits.units
    return (
        p.fits_tensor_cores(traits)
        or p.fits_teams(traits)
        or (
            max(depths) <= _DEEPEST
            and (small or scores >= _MOST_STORED_SCORES)
            and (not p.weight or keys <= _BLOCK)
        )
    )


def _width(views: list[View], most: int) -> int:
    widest = min(most, WIDEST_ACCESS // max(view.item_size for view in views))
    return access_width(views, widest) if all(same(view.strides[-1], 1) for view in views) else 1


def heads_call(p: FusedHeads, traits: Traits) -> Call:
    (*matrices, queries, depth), columns = p.query.shape, p.out.shape[-1]
    keys = sum(key.shape[-2] for key in p.keys)
    if p.fits_tensor_cores(traits):
        many = typical(math.prod(matrices) * tiles(queries, 64)) >= traits.units // 4
        call = Call(traits, "mma", "staging", "heads", "attention_mma", group=128 if many else 64)
        call.define(BLOCK=(block := 64 if depth + columns <= _DEEPEST else 32))
        call.local_bytes, call.registers = 64 * block * (tiles(depth, 16) + tiles(columns, 16) + 1), 128
        call.cycles = _CYCLES_A_BLOCK * tiles(typical(keys), block)
        k_width, v_width, out_width = 8, 8, access_width(formula_views(p.out, p.epilogue), 2)
        call.groups = math.prod(matrices) * tiles(queries, call.group // 2)
    elif p.fits_teams(traits):
        call = Call(traits, "staging", "heads", "attention_teams", group=128)
        call.define(BLOCK=32)
        call.local_bytes, call.registers, call.cycles = 256 * (depth + columns), 255, math.inf
        k_width, v_width, out_width = 4, 4, access_width(formula_views(p.out, p.epilogue), 4)
        call.groups = math.prod(matrices) * tiles(queries, call.group)
    else:
        # A CPU driver gets teams of one, and so few barriers.
        rows = 4 if typical(queries) > 1 or not traits.gpu else 1
        group = min(traits.max_group, 4) if not traits.gpu else traits.group if rows > 1 else traits.max_group
        rows, call = min(rows, group), Call(traits, "team", "heads", "attention", group=group)
        k_width, v_width, out_width = (
            _width([p.query, *p.keys], 8 if traits.gpu else 1),
            _width(p.values, 4),
            1,
        )
        lanes = min(power_of_two(2 * typical(columns) // v_width - 1), group) if traits.gpu else group
        block = _BLOCK if traits.local_bytes >= _LOCAL_BYTES else _BLOCK // 16
        call.define(QUERIES=rows, TEAM=group // rows, SPACING=1, LANES=lanes, BLOCK=block)
        call.local_bytes, call.registers = 4 * rows * max(block, group * v_width) + 16, 64
        call.cycles = max(call.cycles, _CYCLES_A_PRODUCT * typical(keys * (depth + columns)) * rows / group)
        call.groups = math.prod(matrices) * tiles(queries, rows) * tiles(columns, lanes * v_width)
    call.accumulates(F32)
    call.constants(DEPTH=depth, COLUMNS=columns)
    call.numbers(M=queries, KEYS=keys, BETA=float(p.beta))
    if d := p.descriptor:
        call.numbers(QUERY_OFFSET=d.query_offset)
        call.constants(WINDOW=d.window, CAUSAL=int(d.causal))
    views = [("Q", p.query, k_width), ("K", p.keys[-1], k_width), ("V", p.values[-1], v_width)]
    if len(p.keys) > 1:
        call.numbers(PAST=p.keys[0].shape[-2])
        views += [("PAST_K", p.keys[0], k_width), ("PAST_V", p.values[0], v_width)]
    for name, view, width in views:
        call.tensor(name, view, width)
        call.numbers(**{f"{name}_STEP": view.strides[-2]})
        call.index_by({f"{name}_MATRIX": in_fewest_axes([without_axes(view, 2)])[0]})
    call.constants(K_STEP_ALONG=p.keys[-1].strides[-1], V_STEP_ALONG=p.values[-1].strides[-1])
    call.continues_with("score", p.score)
    call.define(GUARDED=p.guarded)
    if p.weight:
        call.define(WEIGHTS=True)
        call.continues_with("weight", p.weight)
    call.finish_with(p.out, p.epilogue, out_width)
    return call
