"""Convolutions and matrix products."""

import math

from armnn_py import (
    BatchMatMulDescriptor,
    Convolution2dDescriptor,
    Convolution3dDescriptor,
    DepthwiseConvolution2dDescriptor,
    FullyConnectedDescriptor,
    LayerType,
    TensorInfo,
)
from armnn_py.layers.shapes import split_image
from armnn_py.layers.weighted import matrix_axes_last
from armnn_py.layers.window import Window, window_of

from ..program import Operand, Program, lowers
from ..view import View
from .images import channels_last, in_layout
from .moving import padded, real_zero
from .products import Products


@lowers(LayerType.Convolution2d)
def _convolution(
    p: Program, d: Convolution2dDescriptor, out: TensorInfo, x: Operand, w: Operand, *bias: Operand
) -> View:
    image, weights = channels_last(x.view, d.data_layout), channels_last(w.view, d.data_layout)
    products = Products(p, x.info, w.info, math.prod(weights.shape[1:]))
    window, sizes = window_of(d, weights.shape[1:3]), split_image(d.data_layout, out)[1]
    sums = products.convolution(image, weights, window, sizes, d.groups)
    return in_layout(products.finish(sums, out, d.clamp, *bias), d.data_layout)


@lowers(LayerType.Convolution3d)
def _convolution3d(
    p: Program, d: Convolution3dDescriptor, out: TensorInfo, x: Operand, w: Operand, *bias: Operand
) -> View:
    """One 2-D convolution: the planes that a window covers are stacked as channels, group by group."""
    depth, *kernel, per_group, filters = w.view.shape
    window, (batch, sizes, _) = window_of(d, w.view.shape[:3]), split_image(d.data_layout, out, 5)
    pads = [(0, 0), window.pads[0], (0, 0), (0, 0), (0, 0)]
    volume = padded(p, channels_last(x.view, d.data_layout), pads, real_zero(p, x.info))
    by_volume, by_plane, by_row, by_column, by_channel = volume.strides
    stacked = volume.strided(
        (batch, sizes[0], *volume.shape[2:4], d.groups, depth, per_group),
        (
            by_volume,
            by_plane * d.stride_z,
            by_row,
            by_column,
            by_channel * per_group,
            by_plane * d.dilation_z,
            by_channel,
        ),
    )
    image = p.reshape(stacked, (batch * sizes[0], *volume.shape[2:4], d.groups * depth * per_group))
    weights = p.reshape(w.view.transpose((4, 1, 2, 0, 3)), (filters, *kernel, depth * per_group))
    products = Products(p, x.info, w.info, weights.size // filters)
    sums = products.convolution(image, weights, Window(*(field[1:] for field in window)), sizes[1:], d.groups)
    return in_layout(
        products.finish(sums, out, d.clamp, *bias).reshape((batch, *sizes, filters)), d.data_layout
    )


@lowers(LayerType.DepthwiseConvolution2d)
def _depthwise(
    p: Program, d: DepthwiseConvolution2dDescriptor, out: TensorInfo, x: Operand, w: Operand, *bias: Operand
) -> View:
    weights = w.view.reshape(w.view.shape[1:])
    products = Products(p, x.info, w.info, math.prod(weights.shape[:2]))
    window, sizes = window_of(d, weights.shape[:2]), split_image(d.data_layout, out)[1]
    sums = products.depthwise(channels_last(x.view, d.data_layout), weights, window, sizes)
    return in_layout(products.finish(sums, out, d.clamp, *bias), d.data_layout)


@lowers(LayerType.FullyConnected)
def _fully_connected(
    p: Program, d: FullyConnectedDescriptor, out: TensorInfo, x: Operand, w: Operand, *bias: Operand
) -> View:
    weights = w.view.transpose((1, 0)) if d.transpose_weight_matrix else w.view
    depth = weights.shape[0]
    products = Products(p, x.info, w.info, depth)
    sums = products.matmul(p.reshape(x.view, (math.prod(out.shape[:-1]), depth)), weights)
    return products.finish(sums, out, d.clamp, *bias)


@lowers(LayerType.BatchMatMul)
def _batch_matmul(p: Program, d: BatchMatMulDescriptor, out: TensorInfo, x: Operand, y: Operand) -> View:
    a = x.view.transpose(matrix_axes_last(x.info.rank, d.data_layout_x, d.transpose_x or d.adjoint_x))
    b = y.view.transpose(matrix_axes_last(y.info.rank, d.data_layout_y, d.transpose_y or d.adjoint_y))
    products = Products(p, x.info, y.info, a.shape[-1])
    result = products.finish(products.matmul(a, b), out, None)
    last = out.rank - 1
    return (
        result.transpose((*range(last - 2), last - 1, last, last - 2))
        if d.data_layout_x.channels_last
        else result
    )
