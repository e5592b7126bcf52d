"""Pooling."""

import math

import numpy as np

from armnn_py import (
    LayerType,
    PaddingMethod,
    Pooling2dDescriptor,
    PoolingAlgorithm,
    TensorInfo,
)
from armnn_py.core.sizes import same_sizes
from armnn_py.layers.pooling import pooling_window
from armnn_py.layers.shapes import split_image
from armnn_py.layers.window import Window

from .. import expr as ex
from ..encoding import encode, from_steps, requantize
from ..numbers import fits_int32
from ..primitives import Pool
from ..program import Operand, Program, lowers
from ..view import F32, I32, I64, View
from .cells import Cells
from .images import channels_last, in_layout, trimmed


def pool(
    p: Program, op: str, image: View, window: Window, outputs: tuple[int, ...], accumulator: str
) -> View:
    """The window's "sum" or "max" over a channels-last image with two or three spatial axes."""
    batch, *sizes, channels = image.shape
    if image.size == 0:
        return p.constant(np.zeros((), accumulator)).broadcast((batch, *outputs, channels))
    window = trimmed(window, tuple(sizes), outputs)[1]
    whole = (
        window.spans == window.size
        and same_sizes(window.size, sizes)
        and not any(before for before, _ in window.pads)
    )
    if whole and math.prod(outputs) == 1:
        return p.reduce(op, image, range(1, len(sizes) + 1), accumulator)
    if len(sizes) == 2:
        positions = (batch, outputs[0], outputs[1])
        return p.produce(Pool, (*positions, channels), accumulator, op, p.dense(image), window, positions)
    # Both operations are separable: pool each plane, then along the depth.
    planes = p.reshape(image, (batch * sizes[0], *sizes[1:], channels))
    planes = pool(p, op, planes, Window(*(field[1:] for field in window)), outputs[1:], accumulator)
    pixels = outputs[1] * outputs[2]
    (size, stride, dilation, pads) = (field[0] for field in window)
    depthwise = Window((size, 1), (stride, 1), (dilation, 1), (pads, (0, 0)))
    stacked = p.reshape(planes, (batch, sizes[0], pixels, channels))
    return p.reshape(
        pool(p, op, stacked, depthwise, (outputs[0], pixels), accumulator), (batch, *outputs, channels)
    )


@lowers(LayerType.Pooling2d, LayerType.Pooling3d)
def _pooling(p: Program, d: Pooling2dDescriptor, out: TensorInfo, x: Operand) -> View:
    x = x.viewed(channels_last(x.view, d.data_layout))
    sizes, outputs = x.view.shape[1:-1], split_image(d.data_layout, out, out.rank)[1]
    window, quantized = pooling_window(d, sizes), out.data_type.is_quantized
    if d.pool_type is PoolingAlgorithm.Max:
        largest = pool(p, "max", x.view, window, outputs, I32 if quantized else F32)
        value = ex.load(largest)
        # A window that starts inside the image or overlaps its start cannot lie wholly in padding.
        axes = zip(sizes, outputs, window.strides, window.dilations, window.spans, window.pads, strict=True)
        touching = all(
            d == 1 and pad < span and (n - 1) * s < pad + size for size, n, s, d, span, (pad, _) in axes
        )
        if not touching and (inside := Cells(p, window, sizes, outputs, padding=False).any_inside()):
            value = ex.where(inside, value, ex.scalar(x.info.offset, value.dtype))
        stored = p.map(largest.shape, value.saturate(x.view.dtype) if quantized else value.cast(x.view.dtype))
        return in_layout(p.map(largest.shape, requantize(x.viewed(stored), out)), d.data_layout)
    cells = counted = Cells(p, window, sizes, outputs, d.padding_method is PaddingMethod.IgnoreValue)
    if quantized and d.padding_method is PaddingMethod.IgnoreValue:
        cells = Cells(p, window, sizes, outputs, padding=False)
    root = d.pool_type is PoolingAlgorithm.L2
    largest_term = (1 << 8 * x.view.item_size) ** (2 if root else 1)
    accumulator = F32 if not quantized else I32 if fits_int32(largest_term * cells.most) else I64
    terms = x.view
    if root:
        value = x.steps.cast(accumulator) if quantized else x.real
        terms = p.map(terms.shape, value * value)
    sums = pool(p, "sum", terms, window, outputs, accumulator)
    value = ex.load(sums)
    if not quantized:
        value = value / counted.divisors()
        value = encode(ex.apply("sqrt", value) if root else value, out)
    elif root:
        factors = counted.multipliers(x.info.scale / out.scale, np.sqrt)
        value = from_steps(ex.apply("sqrt", value.cast(F32)) * factors, out)
    else:
        steps = value - cells.times(x.info.offset, accumulator)
        value = from_steps(steps.cast(F32) * counted.multipliers(x.info.scale / out.scale, np.asarray), out)
    return in_layout(p.map(sums.shape, value), d.data_layout)
