"""Convolutions and matrix products."""

import math

from armnn_py import (
    BatchMatMulDescriptor,
    Convolution2dDescriptor,
    DepthwiseConvolution2dDescriptor,
    FullyConnectedDescriptor,
    LayerType,
    TensorInfo,
)
from armnn_py.layers.shapes import split_image
from armnn_py.layers.weighted import matrix_axes_last
from armnn_py.layers.window import window_of

from ..program import Operand, Program, lowers
from ..view import View
from .images import channels_last, in_layout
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
