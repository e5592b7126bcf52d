"""MediaPipe's pooling that tells where each maximum was, and its inverse.

A place is a float: the cell's number within its window, row by row.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from ...core.errors import UnsupportedError
from ...graph import Tensor
from ...layers import ArgMinMaxDescriptor, ArgMinMaxFunction, LayerType, ReduceOperation
from ...layers.shapes import require_rank
from ...layers.window import Window, same_padding
from ..values import F32, I32, Value
from .elementwise import activated
from .node import CUSTOM, Node, converts
from .reader import expect

_SAME, _VALID = 1, 2
_TRUNCATION_MARGIN = 0.1  # MediaPipe adds this to each place


def _options(node: Node) -> tuple[Window, bool, int]:
    """From a C struct: the window without pads, whether its padding is SAME, and the activation."""
    expect(len(node.record.custom_options) >= 24, "its options must hold padding, window and activation")
    padding, stride_w, stride_h, width, height, activation = struct.unpack_from(
        "<6i", node.record.custom_options
    )
    expect(padding in (_SAME, _VALID), f"padding {padding} is neither SAME nor VALID")
    require_rank("the input", node.input().info, 4)
    window = Window((height, width), (stride_h, stride_w), (1, 1), ((0, 0), (0, 0)))
    window.validate()
    return window, padding == _SAME, activation


@converts("MaxPoolingWithArgmax2D", table=CUSTOM)
def _pool_with_places(node: Node) -> Sequence[Tensor]:
    (window, same, activation), g, x = _options(node), node.builder, node.value()
    if same:
        window = window._replace(pads=tuple(map(same_padding, x.shape[1:3], window.size, window.strides)))
    counts, seen = window.output_sizes(x.shape[1:3]), x.pad([(0, 0), *window.pads, (0, 0)], -math.inf)
    for axis in (1, 0):
        starts = g.range(counts[axis], delta=window.strides[axis])
        seen = seen.take(starts.unsqueeze(1) + g.range(window.size[axis]), 1 + axis)
    cells = seen.move_axis(2, 3).reshape((x.shape[0], *counts, math.prod(window.size), x.shape[3]))
    places = cells.then(LayerType.ArgMinMax, ArgMinMaxDescriptor(ArgMinMaxFunction.Max, 3))
    largest = activated(node, cells.reduce(ReduceOperation.Max, [3], keep=False).tensor, activation)
    return largest, (places.cast(F32) + _TRUNCATION_MARGIN).tensor


@converts("MaxUnpooling2D", table=CUSTOM)
def _unpool(node: Node) -> Tensor:
    window, x, places = _options(node)[0], node.value(0), node.value(1)
    if window.strides != window.size or places.dtype != F32:
        raise UnsupportedError(
            "only MediaPipe's form is supported: float places, and strides equal to the window"
        )
    (batch, height, width, channels), (rows, columns) = x.shape, window.size

    def by_cell(value: Value) -> Value:
        return value.reshape((batch, height, 1, width, 1, channels))

    cells = node.builder.range(rows * columns, I32).reshape((rows, 1, columns, 1))
    spread = by_cell(places.cast(I32)).eq(cells).where(by_cell(x), 0)
    return spread.reshape((batch, height * rows, width * columns, channels)).tensor
