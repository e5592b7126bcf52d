"""Convolutions and matrix products. Quantized sums are taken in float64, where they are exact."""

from typing import Any

import numpy as np

from armnn_py import (
    BatchMatMulDescriptor,
    Convolution2dDescriptor,
    Convolution3dDescriptor,
    DepthwiseConvolution2dDescriptor,
    FullyConnectedDescriptor,
    LayerType,
    TensorInfo,
    TransposeConvolution2dDescriptor,
)
from armnn_py.layers.quantized import product_multipliers
from armnn_py.layers.shapes import split_image
from armnn_py.layers.weighted import matrix_axes_last
from armnn_py.layers.window import window_of

from .table import RefOperand, computes, encode, from_steps
from .windows import channels_last, in_layout, taps

_LONGEST_FLOAT32_SUM = 4096


def _factors(x: RefOperand, depth: int) -> np.ndarray:
    """For sums of `depth` products. Long float sums would lose digits in float32."""
    if x.info.data_type.is_quantized:
        return x.steps.astype(np.float64)
    return x.real.astype(np.float64) if x.info.data_type.is_float and depth > _LONGEST_FLOAT32_SUM else x.real


def _finish(
    sums: np.ndarray, clamp: Any, out: TensorInfo, x: RefOperand, w: RefOperand, *bias: RefOperand
) -> np.ndarray:
    """Adds the bias to channels-last sums, and stores them."""
    quantized = x.info.data_type.is_quantized
    sums = sums.astype(np.int64) if quantized else sums
    for operand in bias:
        sums = sums + operand.real.ravel()
    if quantized and out.data_type.is_quantized:
        return from_steps(sums.astype(np.float32) * product_multipliers(x.info, w.info, out), out, clamp)
    return encode(sums if clamp is None else np.clip(sums, *x.number(clamp)), out)


def _mix_channels(pixels: np.ndarray, weights: np.ndarray, groups: int) -> np.ndarray:
    """[..., I] times [O, I / groups], group by group."""
    rows = pixels.reshape(int(np.prod(pixels.shape[:-1])), groups, weights.shape[1]).transpose(1, 0, 2)
    columns = weights.reshape(groups, len(weights) // groups, weights.shape[1]).transpose(0, 2, 1)
    return (rows @ columns).transpose(1, 0, 2).reshape(*pixels.shape[:-1], len(weights))


@computes(LayerType.Convolution2d, LayerType.Convolution3d)
def _convolution(
    d: Convolution2dDescriptor | Convolution3dDescriptor,
    out: TensorInfo,
    x: RefOperand,
    w: RefOperand,
    *bias: RefOperand,
) -> np.ndarray:
    batch, sizes, filters = split_image(d.data_layout, out, out.rank)
    depth = w.stored.size // filters
    if isinstance(d, Convolution3dDescriptor):
        weights = np.moveaxis(_factors(w, depth), -1, 0)
    else:
        weights = channels_last(_factors(w, depth), d.data_layout)
    sums = np.zeros((batch, *sizes, filters), weights.dtype)
    image = channels_last(_factors(x, depth), d.data_layout)
    for cell, positions, pixels in taps(window_of(d, weights.shape[1:-1]), image.shape[1:-1], sizes):
        sums[positions] += _mix_channels(image[pixels], weights[:, *cell], d.groups)
    return in_layout(_finish(sums, d.clamp, out, x, w, *bias), d.data_layout)


@computes(LayerType.DepthwiseConvolution2d)
def _depthwise(
    d: DepthwiseConvolution2dDescriptor, out: TensorInfo, x: RefOperand, w: RefOperand, *bias: RefOperand
) -> np.ndarray:
    batch, sizes, filters = split_image(d.data_layout, out)
    depth = w.stored.size // filters
    image, (weights,) = channels_last(_factors(x, depth), d.data_layout), _factors(w, depth)
    image = np.repeat(image, filters // image.shape[-1], axis=-1)
    sums = np.zeros((batch, *sizes, filters), weights.dtype)
    for cell, positions, pixels in taps(window_of(d, weights.shape[:2]), image.shape[1:-1], sizes):
        sums[positions] += image[pixels] * weights[cell]
    return in_layout(_finish(sums, d.clamp, out, x, w, *bias), d.data_layout)


@computes(LayerType.TransposeConvolution2d)
def _transpose_convolution(
    d: TransposeConvolution2dDescriptor, out: TensorInfo, x: RefOperand, w: RefOperand, *bias: RefOperand
) -> np.ndarray:
    batch, sizes, filters = split_image(d.data_layout, out)
    image, weights = (channels_last(_factors(t, w.stored.size // filters), d.data_layout) for t in (x, w))
    sums = np.zeros((batch, *sizes, filters), weights.dtype)
    # The window slides over the output, with one position for each input pixel.
    for cell, positions, pixels in taps(window_of(d, weights.shape[1:3]), sizes, image.shape[1:3]):
        sums[pixels] += _mix_channels(image[positions], weights[:, *cell], d.groups)
    return in_layout(_finish(sums, d.clamp, out, x, w, *bias), d.data_layout)


@computes(LayerType.FullyConnected)
def _fully_connected(
    d: FullyConnectedDescriptor, out: TensorInfo, x: RefOperand, w: RefOperand, *bias: RefOperand
) -> np.ndarray:
    depth = w.info.shape[1 if d.transpose_weight_matrix else 0]
    weights = _factors(w, depth).T if d.transpose_weight_matrix else _factors(w, depth)
    rows = _factors(x, depth).reshape(int(np.prod(out.shape[:-1])), depth)
    return _finish(rows @ weights, d.clamp, out, x, w, *bias)


@computes(LayerType.BatchMatMul)
def _batch_matmul(d: BatchMatMulDescriptor, out: TensorInfo, x: RefOperand, y: RefOperand) -> np.ndarray:
    x_axes = matrix_axes_last(x.info.rank, d.data_layout_x, d.transpose_x or d.adjoint_x)
    y_axes = matrix_axes_last(y.info.rank, d.data_layout_y, d.transpose_y or d.adjoint_y)
    depth = x.info.shape[x_axes[-1]]
    a, b = _factors(x, depth).transpose(x_axes), _factors(y, depth).transpose(y_axes)
    result = _finish(a @ b, None, out, x, y)
    return np.moveaxis(result, -3, -1) if d.data_layout_x.channels_last else result
