"""Which depthwise convolutions go to the sliding kernel, and the form of their weights there."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from armnn_py.core.sizes import typical

from ...lowering.primitives import Depthwise, Pool, Primitive
from ...lowering.view import F16, F32, I8, I16, I32, View
from ..targets import ARM, CACHE_LINE, SIGNED_DOT
from .builder import Builder
from .packing import Panels, pack_constant, packing_steps

_LARGEST_SIDE = 5
_SHORTEST_STRIP = 16  # pixels. Each strip loads the weights and its first columns again.


class SlidingWeights(NamedTuple):
    """See SlidingSpec."""

    scheme: str
    passes: int
    packed: View
    zero: int  # what stands for a real zero in the x that they meet


def panel_width(p: Depthwise) -> int:
    return 4 if p.accumulator == F32 else 8


def _fitting_pixels(b: Builder, p: Depthwise | Pool) -> int:
    """Whose cells and results stay in the first-level cache: a panel uses only a part of each line."""
    cells, pixel = typical(p.window.size[0] * p.window.strides[1]), typical(p.x.shape[-1]) * p.x.item_size
    taken = max(pixel & -pixel, min(pixel, CACHE_LINE))  # lines a power of two apart crowd into few sets
    return b.blocking.image_band // ((cells + 1) * taken) & -4


def strip(b: Builder, p: Depthwise | Pool) -> int:
    return max(_fitting_pixels(b, p), _SHORTEST_STRIP)


def slides(b: Builder, p: Primitive) -> bool:
    if not (type(p) is Depthwise and b.target.architecture == ARM and p.weights.is_constant):
        return False
    (height, width), stride, dilation = p.window.size, p.window.strides[1], p.window.dilations[1]
    small = max(height, width) <= _LARGEST_SIDE and stride <= min(width, 2 if dilation == 1 else 1)
    if not (small and p.x.shape[-1] >= panel_width(p)):
        return False
    if p.accumulator in (F16, F32):  # it saves them loads, which only a core that runs in order waits for
        fits = height * width <= 9 and _fitting_pixels(b, p) >= _SHORTEST_STRIP
        return b.target.in_order and p.x.dtype == p.accumulator and fits
    return p.accumulator == I32 and p.x.item_size == p.weights.item_size == 1


def sliding_weights(b: Builder, p: Depthwise, steps: np.ndarray, panels: Panels) -> SlidingWeights:
    """`steps` is [height, width, channels]. With `sdot`, weights beyond a byte are the sum of two."""
    columns, least, most = steps.swapaxes(0, 1), steps.min(), steps.max()
    if p.accumulator != I32:
        passes, scheme, stored, group = [columns], "floats", p.accumulator, 1
    elif b.target.dot and most <= 2 * 127:
        columns = np.pad(columns, [(0, 0), (0, -len(steps) % 4), (0, 0)])
        clipped = columns.clip(-128, 127)
        passes = [clipped] if least >= -128 and most <= 127 else [clipped, columns - clipped]
        scheme, stored, group = "dots", I8, 4
    else:
        passes, group = [columns], 1
        scheme, stored = ("pairs", I8) if least > -128 and most <= 127 else ("shorts", I16)
    matrix = np.reshape(passes, (-1, group, steps.shape[-1]))
    key = "sliding", scheme, stored, p.weight_offsets.tobytes()
    packed = b.program.derived([p.weights], key, lambda: pack_constant(matrix, panels, stored, group))
    if len(passes) == 1:
        source = p.weights.transpose((2, 1, 0))
        array = packed.array().reshape(panels.panels, steps.shape[1], -1, panels.width * group)
        layout = (1, *steps.shape[::-1]), p.weight_offsets, panels, group
        b.program.note_derivation(array, source, lambda: packing_steps(array, *layout))
    zero = SIGNED_DOT.zero_of(p.x.dtype, p.x_offset) if stored == I8 else p.x_offset
    return SlidingWeights(scheme, len(passes), packed, zero)
