"""Products with block-quantized weights, and attention that keeps no table of scores."""

from __future__ import annotations

from armnn_py.sizes import typical

from ..lowering.primitives import Attend, BlockProduct
from ..lowering.view import F32, I32, View
from .call import Call, tiles
from .reductions import in_teams
from .source import Traits

MOST_BLOCK_ROWS = 8  # each reads the codes again; more repay widening them for a tiled product
_MOST_SUMS = 64  # of a work-item, in registers; a team pays for each with its barriers
_SUMS_IN_A_TEAM = 16
_MANY_QUERIES = 256  # for each unit: enough to fill the device with teams of few


def block_product_call(p: BlockProduct, traits: Traits) -> Call:
    (rows, columns), (_, blocks, size) = p.out.shape, p.codes.shape
    call = in_teams(traits, "block_product", rows * columns, blocks * size // 4)
    call.accumulates(F32)
    call.define(BITS=p.bits, BLOCK=size * 8 // p.bits)
    call.constants(BLOCKS=blocks)
    call.numbers(ROWS=rows)
    call.tensor("X", p.x, call.width_for([p.x], 4))
    call.tensor("CODES", View.of(p.codes.buffer, I32, (p.codes.size // 4,)))
    call.tensor("SCALES", p.scales)
    if p.zeros:
        call.tensor("ZEROS", p.zeros)
    call.finish_with(p.out, p.epilogue, 1)
    return call


def attend_call(p: Attend, traits: Traits) -> Call:
    (batch, heads, queries, depth), (_, shared, new, width), d = p.query.shape, p.value.shape, p.descriptor
    past = p.past_key.shape[2] if p.past_key else 0
    many = typical(batch * heads * queries) >= _MANY_QUERIES * traits.units or not traits.gpu
    part = min(typical(width), _MOST_SUMS if many else _SUMS_IN_A_TEAM)
    call = in_teams(traits, "attend", batch * heads * queries * tiles(width, part), tiles(past + new, 4))
    call.accumulates(F32)
    call.define(PART=part)
    call.constants(DEPTH=depth, WIDTH=width, HEADS=heads, GROUP_HEADS=heads // shared)
    call.numbers(QUERIES=queries, PAST=past, KEYS=past + new, QUERY_OFFSET=d.query_offset, WINDOW=d.window)
    call.numbers(CAUSAL=int(d.causal), SCALE=float(d.scale), SOFT_CAP=float(d.soft_cap))
    views = {"OUT": p.out, "QUERY": p.query, "KEY": p.key, "VALUE": p.value}
    views |= {"PAST_KEY": p.past_key or p.key, "PAST_VALUE": p.past_value or p.value}
    if p.mask:
        views["MASK"] = p.mask
        call.numbers(MASK_KEY=p.mask.strides[3])
    for name, view in views.items():
        call.tensor(name, view)
        call.numbers(
            **{
                f"{name}_{axis}": step
                for axis, step in zip(("BATCH", "HEAD", "POSITION"), view.strides, strict=False)
            }
        )
    return call
