"""Convolutions, matrix products, pooling and resizing. Quantized weights of a float layer are dequantized."""

from __future__ import annotations

import struct
from typing import Any

from ...core.errors import UnsupportedError
from ...core.sizes.dims import Shape, Size, apply, is_fixed, maximum
from ...core.tensor_info import DataLayout, ElementType, TensorInfo
from ...graph import Tensor, graph_of
from ...layers import (
    BatchMatMulDescriptor,
    Convolution2dDescriptor,
    Convolution3dDescriptor,
    DepthwiseConvolution2dDescriptor,
    FullyConnectedDescriptor,
    LayerType,
    Pooling2dDescriptor,
    PoolingAlgorithm,
    ResizeDescriptor,
    ResizeMethod,
    TransposeConvolution2dDescriptor,
)
from ...layers.shapes import require_rank
from ...layers.window import Window, same_padding, window_fields
from .blocked import block_fully_connected
from .elementwise import CLAMPS, activated, activation_name
from .node import CUSTOM, Node, converts
from .reader import expect

_SAME, _VALID = 0, 1
_POOLS = {
    "AVERAGE_POOL_2D": PoolingAlgorithm.Average,
    "L2_POOL_2D": PoolingAlgorithm.L2,
    "MAX_POOL_2D": PoolingAlgorithm.Max,
}


def _window(
    padding: int, shape: Shape, size: Shape, strides: Shape, dilations: Shape = (1, 1)
) -> dict[str, Any]:
    """The descriptor fields of a window over a channels-last tensor."""
    expect(padding in (_SAME, _VALID), f"padding {padding} is neither SAME nor VALID")
    expect(len(shape) == len(size) + 2, f"the input must have rank {len(size) + 2}, found shape {shape}")
    axes = zip(shape[1:-1], size, strides, dilations, strict=True)
    pads = tuple(same_padding(*axis) if padding == _SAME else (0, 0) for axis in axes)
    layout = DataLayout.NHWC if len(size) == 2 else DataLayout.NDHWC
    return window_fields(Window(size, strides, dilations, pads)) | {"data_layout": layout}


def _operands(node: Node, rank: int, x_slot: int = 0, bias_slot: int = 2) -> list[Tensor]:
    x = node.input(x_slot)
    operands = [x, *(node.operand(slot, x) for slot in (1, bias_slot) if slot == 1 or node.has(slot))]
    require_rank("the weights", operands[1].info, rank)
    return operands


def _product(
    node: Node, layer_type: LayerType, operands: list[Tensor], kind: Any, activation: int, **fields: Any
) -> Tensor:
    clamp = CLAMPS.get(activation_name(activation))
    result = node.emit(layer_type, operands, kind(clamp=clamp, bias_enabled=len(operands) == 3, **fields))
    return result if clamp else activated(node, result, activation)


def _groups(node: Node, per_group: Size) -> int:
    channels = node.input().shape[-1]
    if not is_fixed(channels):
        channels = sum(node.stored(0).shape[-1:])
    return max(channels // per_group, 1) if is_fixed(per_group) and per_group else 1


@converts("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(node: Node) -> Tensor:
    depthwise = node.operator != "CONV_2D"
    o = node.options("DepthwiseConv2D" if depthwise else "Conv2D")
    x, weights, *_ = operands = _operands(node, 4)
    dilations = o.DilationHFactor, o.DilationWFactor
    fields = _window(o.Padding, x.shape, weights.shape[1:3], (o.StrideH, o.StrideW), dilations)
    layer_type, kind = LayerType.DepthwiseConvolution2d, DepthwiseConvolution2dDescriptor
    if depthwise:
        return _product(node, layer_type, operands, kind, o.FusedActivationFunction, **fields)
    fields["groups"] = _groups(node, weights.shape[3])
    return _product(
        node, LayerType.Convolution2d, operands, Convolution2dDescriptor, o.FusedActivationFunction, **fields
    )


@converts("CONV_3D")
def _convolution_3d(node: Node) -> Tensor:
    o = node.options("Conv3D")
    x, weights, *_ = operands = _operands(node, 5)
    dilations = o.DilationDFactor, o.DilationHFactor, o.DilationWFactor
    fields = _window(o.Padding, x.shape, weights.shape[:3], (o.StrideD, o.StrideH, o.StrideW), dilations)
    return _product(
        node, LayerType.Convolution3d, operands, Convolution3dDescriptor, o.FusedActivationFunction, **fields
    )


def _transposed(
    node: Node, operands: list[Tensor], sizes: Shape, padding: int, strides: Shape, activation: int = 0
) -> Tensor:
    """The pads are those of the convolution that leads from the output back to the input."""
    x, weights = operands[:2]
    shape = (x.shape[0], *sizes, weights.shape[0])
    fields = _window(padding, shape, weights.shape[1:3], strides)
    return _product(
        node, LayerType.TransposeConvolution2d, operands, TransposeConvolution2dDescriptor, activation,
        output_shape_enabled=True, output_shape=shape, **fields,
    )  # fmt: skip


@converts("TRANSPOSE_CONV")
def _transpose_convolution(node: Node) -> Tensor:
    o, operands = node.options("TransposeConv"), _operands(node, 4, x_slot=2, bias_slot=3)
    require_rank("the input", operands[0].info, 4)
    sizes = tuple(node.sizes(0, 4)[1:3])
    return _transposed(node, operands, sizes, o.Padding, (o.StrideH, o.StrideW), o.FusedActivationFunction)


@converts("Convolution2DTransposeBias", table=CUSTOM)
def _transpose_convolution_with_bias(node: Node) -> Tensor:
    """MediaPipe's operator. Its options are a C struct, in which SAME is 1 and VALID is 2."""
    expect(len(node.record.custom_options) >= 12, "its options must hold the padding and two strides")
    padding, stride_w, stride_h = struct.unpack_from("<3i", node.record.custom_options)
    padding, strides = padding - 1, (stride_h, stride_w)
    x, weights, *_ = operands = _operands(node, 4)
    require_rank("the input", x.info, 4)
    axes = zip(x.shape[1:3], weights.shape[1:3], strides, strict=True)
    sizes = tuple(n * stride + (0 if padding == _SAME else maximum(k - stride, 0)) for n, k, stride in axes)
    if len(before := node.stored(0).shape) == len(after := node.stored_output().shape) == 4:
        # Several sizes lead back to the input's, and only the file says which.
        known = zip(x.shape[1:3], before[1:3], after[1:3], sizes, strict=True)
        sizes = tuple(apply("where", apply("equal", n, stored), m, size) for n, stored, m, size in known)
    return _transposed(node, operands, sizes, padding, strides)


@converts("FULLY_CONNECTED")
def _fully_connected(node: Node) -> Tensor:
    o = node.options("FullyConnected")
    if o.WeightsFormat:
        raise UnsupportedError("shuffled weights are not supported")
    if result := block_fully_connected(node, o.KeepNumDims):
        return activated(node, result, o.FusedActivationFunction)
    return _product(
        node, LayerType.FullyConnected, _operands(node, 2), FullyConnectedDescriptor,
        o.FusedActivationFunction, transpose_weight_matrix=True, keep_dims=o.KeepNumDims,
    )  # fmt: skip


@converts("BATCH_MATMUL")
def _batch_matmul(node: Node) -> Tensor:
    o, x = node.options("BatchMatMul"), node.input()
    y = node.operand(1, x)
    if (axis := y.info.axis) and y.value is not None and set(y.shape[:-2]) == {1} and axis >= y.info.rank - 2:
        x = node.reshaped(x, (1,) * (y.info.rank - x.info.rank) + x.shape)
        element = ElementType(y.info.data_type, y.info.scale, y.info.offset, axis + 2 - y.info.rank)
        matrix = y.value.reshape(y.value.shape[-2:])
        y = graph_of(node.network).add_frozen(matrix, TensorInfo(matrix.shape, element), node.name)
    if y.info.axis is not None and y.info.rank == 2 and not o.AdjX:  # only this layer scales per channel
        dense = FullyConnectedDescriptor(transpose_weight_matrix=o.AdjY, keep_dims=True)
        return node.emit(LayerType.FullyConnected, [x, y], dense)
    descriptor = BatchMatMulDescriptor(transpose_x=o.AdjX, transpose_y=o.AdjY)
    if y.info.axis is not None:
        reals = [node.add(LayerType.Dequantize, each) for each in (x, y)]
        return node.emit(LayerType.Quantize, node.add(LayerType.BatchMatMul, reals, descriptor))
    return node.emit(LayerType.BatchMatMul, [x, y], descriptor)


@converts(*_POOLS)
def _pool(node: Node) -> Tensor:
    o, x = node.options("Pool2D"), node.input()
    height, width, strides = o.FilterHeight, o.FilterWidth, (o.StrideH, o.StrideW)
    expect(min(strides) > 0, f"strides must be positive, found {strides}")
    fields = _window(o.Padding, x.shape, (height, width), strides)
    descriptor = Pooling2dDescriptor(
        pool_type=_POOLS[node.operator], pool_height=height, pool_width=width, **fields
    )
    return activated(node, node.emit(LayerType.Pooling2d, x, descriptor), o.FusedActivationFunction)


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(node: Node) -> Tensor:
    bilinear = node.operator == "RESIZE_BILINEAR"
    o = node.options("ResizeBilinear" if bilinear else "ResizeNearestNeighbor")
    height, width = node.sizes(1, 2)
    descriptor = ResizeDescriptor(
        target_height=height,
        target_width=width,
        method=ResizeMethod.Bilinear if bilinear else ResizeMethod.NearestNeighbor,
        data_layout=DataLayout.NHWC,
        align_corners=o.AlignCorners,
        half_pixel_centers=o.HalfPixelCenters,
        fixed_point_positions=bilinear and node.input().info.dtype.kind == "i",
    )
    return node.add(LayerType.Resize, node.input(), descriptor)
