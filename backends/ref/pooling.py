"""Pooling and Resize."""

import functools

import numpy as np

from armnn_py import (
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

from .table import RefOperand, computes, encode, from_steps, requantize
from .windows import channels_last, in_layout, pooled


def _cells_with_padding(
    size: int, count: int, kernel: int, stride: int, dilation: int, pads: tuple[int, int]
) -> np.ndarray:
    """Along one axis, for each position. What Ceiling adds beyond the padding does not count."""
    return np.minimum(np.ceil((size + sum(pads) - np.arange(count) * stride) / dilation), kernel)


@computes(LayerType.Pooling2d, LayerType.Pooling3d)
def _pooling(d: Pooling2dDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    sizes, outputs = (split_image(d.data_layout, info, out.rank)[1] for info in (x.info, out))
    window = pooling_window(d, sizes)
    cells = pooled(np.ones((1, *sizes, 1), np.int64), window, outputs)
    if d.pool_type is PoolingAlgorithm.Max:
        largest = pooled(channels_last(x.real, d.data_layout), window, outputs, np.maximum, -np.inf)
        return in_layout(encode(np.where(cells, largest, 0), out), d.data_layout)
    if d.padding_method is PaddingMethod.IgnoreValue:
        cells = functools.reduce(np.multiply.outer, map(_cells_with_padding, sizes, outputs, *window))[
            ..., None
        ]
    cells = np.maximum(cells, 1)
    quantized, root = out.data_type.is_quantized, d.pool_type is PoolingAlgorithm.L2
    values = channels_last(x.steps if quantized else x.real.astype(np.float64), d.data_layout)
    sums = pooled(values * values if root else values, window, outputs)
    if not quantized:
        result = encode(np.sqrt(sums / cells) if root else sums / cells, out)
    elif root:
        factor = multiplier(x.info.scale / out.scale / np.sqrt(cells))
        result = from_steps(np.sqrt(sums.astype(np.float32)) * factor, out)
    else:
        result = from_steps(sums.astype(np.float32) * multiplier(x.info.scale / out.scale / cells), out)
    return in_layout(result, d.data_layout)


@computes(LayerType.Resize)
def _resize(d: ResizeDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    height, width = split_image(d.data_layout, x.info)[1]
    rows, columns = sample_positions(d, height, d.target_height), sample_positions(d, width, d.target_width)
    if d.method is ResizeMethod.NearestNeighbor:
        image = channels_last(requantize(x, out), d.data_layout)
        return in_layout(image[:, rows.low][:, :, columns.low], d.data_layout)
    quantized = out.data_type.is_quantized
    image = channels_last(x.steps.astype(np.float32) if quantized else x.real, d.data_layout)
    left, right = image[:, :, columns.low], image[:, :, columns.high]
    image = left + (right - left) * columns.weight[:, None]
    top, bottom = image[:, rows.low], image[:, rows.high]
    image = in_layout(top + (bottom - top) * rows.weight[:, None, None], d.data_layout)
    return from_steps(image * multiplier(x.info.scale / out.scale), out) if quantized else encode(image, out)
