"""Depthwise convolution and pooling."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import is_fixed

from ..lowering import expr as ex
from ..lowering.primitives import Depthwise, Map, Pool, Primitive
from ..lowering.program import Program
from ..lowering.view import F32, I16
from .call import Call, formula_views, tiles
from .source import Traits

_MOST_UNROLLED_TAPS = 49
_WIDEST_UNROLLED_SPAN = 16


class Share(NamedTuple):
    """What one work-item computes."""

    pixels: int
    channels: int
    group: int


def with_plain_weights(p: Depthwise, program: Program) -> list[Primitive]:
    """The kernel takes dense weights without offsets. Those that arrive at run time get a launch for that."""
    w, offsets = p.weights, p.weight_offsets
    dtype = w.dtype if p.accumulator == F32 else I16 if w.item_size == 1 else p.accumulator
    if w.is_constant:
        key = "depthwise", dtype, offsets.tobytes()
        p.weights = program.derived([w], key, lambda: np.subtract(w.array(), offsets).astype(dtype))
        return [p]
    if w.is_dense and p.accumulator == F32:
        return [p]
    value = ex.load(w)
    if p.accumulator != F32:
        # A free number of channels has one offset, repeated for the most channels that the plan serves.
        offset = ex.with_views(program.numbers(offsets.astype(p.accumulator)), lambda v: v.broadcast(w.shape))
        value = (value.cast(p.accumulator) - offset).cast(dtype)
    p.weights = program.empty(w.shape, dtype)
    return [Map(p.weights, value, layers=p.layers), p]


def _is_small(p: Depthwise | Pool, pixels: int) -> bool:
    span = (pixels - 1) * p.window.strides[1] + p.window.spans[1]
    return (
        is_fixed(span, *p.window.size, *p.window.strides)
        and math.prod(p.window.size) <= _MOST_UNROLLED_TAPS
        and span <= _WIDEST_UNROLLED_SPAN
    )


def shares(p: Depthwise, traits: Traits) -> list[Share]:
    """The default first: the largest share that leaves the device enough work-items."""
    if not traits.gpu:
        return [Share(1, 1, traits.group)]
    views = [*formula_views(p.out, p.epilogue), p.x, p.weights]
    widths = {Call(traits).width_for(views, most) for most in (2, 4, 8)}
    found = [
        Share(pixels, width, traits.group)
        for pixels in (1, 2, 4)
        for width in sorted(widths)
        if pixels == 1 or _is_small(p, pixels)
    ]
    most = max(typical(p.out.size) / (512 * traits.units), 2)
    return sorted(found, key=lambda s: (abs(math.log2(s.pixels * s.channels / most)), -s.channels))


def window_call(p: Depthwise | Pool, traits: Traits, share: Share | None = None) -> Call:
    call = Call(traits, "window", group=share.group if share else None)
    pixels, width = share[:2] if share else (1, call.width_for([*formula_views(p.out, p.epilogue), p.x], 8))
    images, height, across = p.positions
    call.define(PIXELS=pixels, SMALL_WINDOW=traits.gpu and _is_small(p, pixels))
    call.slides(p.x, p.window, p.positions)
    call.constants(COLUMNS=p.x.shape[3])
    call.tensor("X", p.x, width)
    if isinstance(p, Depthwise):
        call.accumulates(p.accumulator)
        call.offset_of_x(p.x, p.x_offset)
        call.tensor("W", p.weights, width)
    else:
        call.accumulates(p.accumulator, p.op)
    call.finish_with(p.out, p.epilogue, width)
    return call.for_items(images * height * tiles(across, pixels) * p.x.shape[3] // width)
