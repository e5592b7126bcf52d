"""Transposed convolution, as a few ordinary convolutions that multiply no inserted zeros.

Along one axis, output `q * stride + phase` sums every stride-th tap of the kernel. Phases that read the
same input positions share one convolution, as its output channels.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from armnn_py import LayerType, TensorInfo, TransposeConvolution2dDescriptor
from armnn_py.core.sizes.dims import ceil_divide, maximum
from armnn_py.layers.shapes import replaced, split_image
from armnn_py.layers.window import Window, window_of

from ..program import Operand, Program, lowers
from ..view import View, name_of
from .images import channels_last, in_layout
from .moving import real_zero
from .products import Products


class _Phases(NamedTuple):
    """Consecutive phases along one axis, and the convolution that computes them."""

    first: int
    number: int
    positions: int  # outputs of each phase
    taps: int
    last_tap: int  # of the first phase; it meets the earliest input
    start: int  # that input, for the first output; below 0 it lies in padding


def _phases(size: int, kernel: int, stride: int, dilation: int, crop: int) -> Iterator[_Phases]:
    """Stride or dilation is 1."""

    def reach(phase: int) -> tuple[int, int, int]:
        latest_input, first_tap = divmod(phase + crop, stride)
        return latest_input, len(range(first_tap, kernel, stride)), ceil_divide(size - phase, stride)

    for (latest_input, taps, positions), run in itertools.groupby(range(min(stride, size)), reach):
        first, *others = run
        last_tap = (first + crop) % stride + (taps - 1) * stride
        yield _Phases(first, 1 + len(others), positions, taps, last_tap, latest_input - (taps - 1) * dilation)


def _spread(p: Program, image: View, info: TensorInfo, axis: int, stride: int) -> View:
    """With real zeros between the pixels along an axis."""
    size = image.shape[axis]
    cells = p.empty(replaced(image.shape, axis, size, stride), image.dtype)
    p.store(cells.slice(axis + 1, 1, stride - 1), real_zero(p, info))
    p.store(cells.slice(axis + 1, 0, 1).reshape(image.shape), image)
    return cells.reshape(replaced(image.shape, axis, size * stride))


def _phase_sums(
    p: Program, products: Products, image: View, weights: View, window: Window, groups: int, *parts: _Phases
) -> View:
    """As [N, row, row phase, column, column phase, filter]."""
    (rows, columns), (filters, *_, depth) = parts, weights.shape
    by_filter, by_row, by_column, by_channel = weights.strides
    per_group, phases = filters // groups, rows.number * columns.number
    taps = weights.strided(
        (groups, rows.number, columns.number, per_group, rows.taps, columns.taps, depth),
        (
            by_filter * per_group,
            by_row,
            by_column,
            by_filter,
            -by_row * window.strides[0],
            -by_column * window.strides[1],
            by_channel,
        ),
        rows.last_tap * by_row + columns.last_tap * by_column,
    )
    pads = []
    for axis, part, dilation in zip((1, 2), parts, window.dilations, strict=True):
        size, skipped = image.shape[axis], min(max(part.start, 0), image.shape[axis])
        image = image.slice(axis, skipped, size - skipped)
        pads.append(
            (max(-part.start, 0), maximum(part.start + part.positions + (part.taps - 1) * dilation - size, 0))
        )
    sums = products.with_repeated_filters(groups, phases).convolution(
        image,
        p.reshape(taps, (filters * phases, rows.taps, columns.taps, depth)),
        Window((rows.taps, columns.taps), (1, 1), window.dilations, tuple(pads)),
        (rows.positions, columns.positions),
        groups,
    )
    sums = sums.reshape((*sums.shape[:3], *taps.shape[:4])).transpose((0, 1, 4, 2, 5, 3, 6))
    return p.reshape(sums, (*sums.shape[:5], filters))


@lowers(LayerType.TransposeConvolution2d)
def _transpose_convolution(
    p: Program, d: TransposeConvolution2dDescriptor, out: TensorInfo, x: Operand, w: Operand, *bias: Operand
) -> View:
    image, weights = channels_last(x.view, d.data_layout), channels_last(w.view, d.data_layout)
    batch, sizes, filters = split_image(d.data_layout, out)
    window = window_of(d, weights.shape[1:3])
    for axis, (stride, dilation) in enumerate(zip(window.strides, window.dilations, strict=True)):
        if stride > 1 and dilation > 1:
            image = _spread(p, image, x.info, axis + 1, stride)
            window = window._replace(strides=replaced(window.strides, axis, 1))
    products = Products(p, x.info, w.info, weights.size // filters)
    result = p.empty((batch, *sizes, filters), name_of(out.dtype))
    by_image, by_row, by_column, by_filter = result.strides
    crops = [before for before, _ in window.pads]
    for rows, columns in itertools.product(*map(_phases, sizes, *window[:3], crops)):
        sums = _phase_sums(p, products, image, weights, window, d.groups, rows, columns)
        strides = (
            by_image,
            by_row * window.strides[0],
            by_row,
            by_column * window.strides[1],
            by_column,
            by_filter,
        )
        target = result.strided(sums.shape, strides, rows.first * by_row + columns.first * by_column)
        p.store(target, products.finish(sums, out, d.clamp, *bias))
    return in_layout(result, d.data_layout)
