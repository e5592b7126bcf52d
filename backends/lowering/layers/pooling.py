"""Pooling and Resize."""

import functools
import math

import numpy as np

from armnn_py import (
    DataType,
    LayerType,
    PaddingMethod,
    Pooling2dDescriptor,
    PoolingAlgorithm,
    ResizeDescriptor,
    ResizeMethod,
    TensorInfo,
)
from armnn_py.layers.pooling import pooling_window
from armnn_py.layers.quantized import multiplier
from armnn_py.layers.resize import sample_positions
from armnn_py.layers.shapes import split_image
from armnn_py.layers.window import Window

from .. import expr as ex
from ..encoding import encode, from_steps, requantize
from ..primitives import Bilinear, Pool
from ..program import Operand, Program, lowers
from ..view import F32, I32, I64, View
from .images import channels_last, in_layout, trimmed


def pool(
    p: Program, op: str, image: View, window: Window, outputs: tuple[int, ...], accumulator: str
) -> View:
    """The window's "sum" or "max" over a channels-last image with two or three spatial axes."""
    batch, *sizes, channels = image.shape
    if image.size == 0:
        return p.constant(np.zeros((), accumulator)).broadcast((batch, *outputs, channels))
    window = trimmed(window, tuple(sizes), outputs)[1]
    whole = window.spans == window.size == tuple(sizes) and not any(before for before, _ in window.pads)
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


def window_cells(
    window: Window, sizes: tuple[int, ...], outputs: tuple[int, ...], padding: bool
) -> np.ndarray:
    """How many cells each window has inside the image (and its padding), as [*outputs, 1]."""
    counts = []
    for size, count, (kernel, stride, dilation, (before, after)) in zip(
        sizes, outputs, zip(*window, strict=True), strict=True
    ):
        low, high = (0, before + size + after) if padding else (before, before + size)
        starts = np.arange(count) * stride
        reached_low, reached_high = (
            np.clip(-((starts - edge) // dilation), 0, kernel) for edge in (low, high)
        )
        counts.append(reached_high - reached_low)
    return functools.reduce(np.multiply.outer, counts)[..., None]


@lowers(LayerType.Pooling2d, LayerType.Pooling3d)
def _pooling(p: Program, d: Pooling2dDescriptor, out: TensorInfo, x: Operand) -> View:
    x = x.viewed(channels_last(x.view, d.data_layout))
    sizes, outputs = x.view.shape[1:-1], split_image(d.data_layout, out, out.rank)[1]
    window, quantized = pooling_window(d, sizes), out.data_type.is_quantized
    cells = window_cells(window, sizes, outputs, padding=False)
    if d.pool_type is PoolingAlgorithm.Max:
        largest = pool(p, "max", x.view, window, outputs, I32 if quantized else F32)
        value = ex.load(largest)
        if not cells.all():
            value = ex.where(p.numbers(cells > 0), value, ex.scalar(x.info.offset, value.dtype))
        stored = p.map(largest.shape, value.saturate(x.view.dtype) if quantized else value.cast(x.view.dtype))
        return in_layout(p.map(largest.shape, requantize(x.viewed(stored), out)), d.data_layout)
    divisors = np.maximum(
        window_cells(window, sizes, outputs, d.padding_method is PaddingMethod.IgnoreValue), 1
    )
    root = d.pool_type is PoolingAlgorithm.L2
    largest_term = (1 << 8 * x.view.item_size) ** (2 if root else 1)
    accumulator = F32 if not quantized else I32 if largest_term * int(cells.max()) < 2**31 else I64
    terms = x.view
    if root:
        value = x.steps.cast(accumulator) if quantized else x.real
        terms = p.map(terms.shape, value * value)
    sums = pool(p, "sum", terms, window, outputs, accumulator)
    value = ex.load(sums)
    if not quantized:
        value = value / p.numbers(divisors.astype(np.float32))
        value = encode(ex.apply("sqrt", value) if root else value, out)
    elif root:
        factors = multiplier(x.info.scale / out.scale / np.sqrt(divisors))
        value = from_steps(ex.apply("sqrt", value.cast(F32)) * p.numbers(factors), out)
    else:
        steps = value - p.numbers((cells * x.info.offset).astype(accumulator))
        value = from_steps(steps.cast(F32) * p.numbers(multiplier(x.info.scale / out.scale / divisors)), out)
    return in_layout(p.map(sums.shape, value), d.data_layout)


@lowers(LayerType.Resize)
def _resize(p: Program, d: ResizeDescriptor, out: TensorInfo, x: Operand) -> View:
    image = channels_last(x.view, d.data_layout)
    batch, height, width, channels = image.shape
    shape = (batch, d.target_height, d.target_width, channels)
    rows, columns = sample_positions(d, height, d.target_height), sample_positions(d, width, d.target_width)
    if d.method is ResizeMethod.NearestNeighbor:
        pixels = p.reshape(
            p.map(image.shape, requantize(x.viewed(image), out)), (batch, height * width, channels)
        )
        picked = p.gather(pixels, 1, p.constant(np.add.outer(rows.low * width, columns.low)))
        return in_layout(picked, d.data_layout)
    if x.info.data_type is DataType.BFloat16:
        image = p.map(image.shape, x.viewed(image).real)
    tables = map(p.constant, (rows.low, rows.weight, columns.low, columns.weight))
    value = ex.load(p.produce(Bilinear, shape, F32, p.dense(image), x.info.offset, *tables))
    if out.data_type.is_quantized:
        value = from_steps(value * ex.scalar(multiplier(x.info.scale / out.scale), F32), out)
    else:
        value = encode(value, out)
    return in_layout(p.map(shape, value), d.data_layout)
