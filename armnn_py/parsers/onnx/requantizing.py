"""Quantizing a float result whose operands were dequantized: its layer is added again, on the integers.

The float layer stays behind, and is dropped as dead unless something else reads it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from ...core.tensor_info import DataType, ElementType, TensorInfo
from ...graph import Layer, Tensor
from ...layers import LayerType, QuantizeDescriptor, ReduceOperation, Rounding
from ...layers.elementwise import clamp_of
from ...layers.quantized import along_axis
from ...layers.weighted import WeightedDescriptor, output_channel_axis
from ..builder import GraphBuilder
from ..values import F32, Value

# These only move stored values, so they may come before or after a conversion.
_MOVERS = (
    LayerType.Reshape, LayerType.Transpose, LayerType.Slice, LayerType.StridedSlice, LayerType.DepthToSpace,
    LayerType.SpaceToDepth, LayerType.Gather, LayerType.Tile, LayerType.BroadcastTo,
)  # fmt: skip
_ON_CODES = (
    LayerType.Activation, LayerType.BatchMatMul, LayerType.Concat, LayerType.ElementwiseBinary,
    LayerType.Pooling2d, LayerType.Pooling3d, LayerType.Prelu, LayerType.Resize, LayerType.Softmax,
)  # fmt: skip
_MOST_MOVES = 8
_BIAS_ERROR = (
    1 / 32
)  # the most that rounding a bias to the accumulator's steps may move a result, in its steps


def quantized(x: Value, element: ElementType) -> Value:
    g, key = x.builder, (x.tensor, element)
    if key not in g.quantized:
        moves, source = _moves(x.tensor)
        result = _in_integers(g, source.producer, element) if x.dtype == F32 else None
        if result is None:
            result = x.then(LayerType.Quantize, QuantizeDescriptor(Rounding.HalfToEven), output=element)
        else:
            result = _replayed(result, moves)
        g.quantized[key] = result
    return g.quantized[key]


def _moves(tensor: Tensor) -> tuple[list[Layer], Tensor]:
    """The moving layers that lead to the tensor, first to last, and what they start from."""
    moves: list[Layer] = []
    while tensor.producer.layer_type in _MOVERS and len(moves) < _MOST_MOVES:
        moves.insert(0, tensor.producer)
        tensor = tensor.producer.inputs[0]
    return moves, tensor


def _again(layer: Layer, inputs: Sequence[Value], descriptor: object, element: ElementType | None) -> Value:
    g = inputs[0].builder
    tensors = [x.tensor for x in inputs]
    return Value(g, g.network.add(layer.layer_type, tensors, descriptor, output=element, name=layer.name))  # type: ignore[arg-type]


def _replayed(x: Value, moves: Sequence[Layer]) -> Value:
    for layer in moves:
        x = _again(layer, [x, *(Value(x.builder, t) for t in layer.inputs[1:])], layer.descriptor, None)
    return x


def _codes(g: GraphBuilder, tensor: Tensor, channel_axis: int | None = None) -> Value | None:
    """The integers that the tensor was dequantized from, if their scales run along no other axis."""
    moves, source = _moves(tensor)
    if source.producer.layer_type is not LayerType.Dequantize:
        return None
    codes = Value(g, source.producer.inputs[0])
    info = codes.tensor.info
    if info.axis is None:
        return _replayed(codes, moves)
    if channel_axis is None or codes.tensor.value is None:
        return None
    if not moves:
        return codes if info.axis == channel_axis else None
    numbered = g.constant(along_axis(range(len(info.scale)), info, np.int32), np.dtype(np.int32))
    stored, channels = (_replayed(x, moves).known() for x in (codes.plain(), numbered.broadcast(info.shape)))
    if stored is None or channels is None or not channels.size:
        return None
    channels = np.moveaxis(channels, channel_axis, 0).reshape(channels.shape[channel_axis], -1)
    if (channels != channels[:, :1]).any():
        return None
    scales, offsets = (np.array(values)[channels[:, 0]] for values in (info.scale, info.offset))
    return g.stored(stored, ElementType(info.data_type, scales, offsets, channel_axis))


def _in_integers(g: GraphBuilder, layer: Layer, element: ElementType) -> Value | None:
    kind, d = layer.layer_type, layer.descriptor
    if kind is LayerType.Dequantize:
        return Value(g, layer.inputs[0]) if layer.inputs[0].info.element == element else None
    if kind is LayerType.Activation and (clamp := clamp_of(d)) and clamp[0] <= clamp[1]:
        moves, source = _moves(layer.inputs[0])
        if (product := _weighted(g, source.producer, element, clamp)) is not None:
            return _replayed(product, moves)
    if isinstance(d, WeightedDescriptor):
        return _weighted(g, layer, element, None)
    if kind in _ON_CODES or (kind is LayerType.Reduce and d.reduce_operation is ReduceOperation.Mean):
        operands = [x for x in (_codes(g, tensor) for tensor in layer.inputs) if x is not None]
        types = {x.dtype for x in operands} | {element.data_type.dtype}
        alike = len(types) == 1 or (kind is LayerType.BatchMatMul and {t.itemsize for t in types} == {1})
        if len(operands) == len(layer.inputs) and alike:
            return _again(layer, operands, d, element)
    return None


def _weighted(
    g: GraphBuilder, layer: Layer, element: ElementType, clamp: tuple[float, float] | None
) -> Value | None:
    d = layer.descriptor
    if not isinstance(d, WeightedDescriptor):
        return None
    x, weights = _codes(g, layer.inputs[0]), _codes(g, layer.inputs[1], output_channel_axis(d))
    if x is None or weights is None or not all(t.tensor.info.data_type.is_quantized for t in (x, weights)):
        return None
    inputs, tolerance = [x, weights], TensorInfo((), element).scale * _BIAS_ERROR
    for tensor in layer.inputs[2:]:
        bias = _bias(g, tensor, x.tensor.info.scale * np.array(weights.tensor.info.scale), tolerance)
        if bias is None:
            return None
        inputs.append(bias)
    return _again(layer, inputs, dataclasses.replace(d, clamp=clamp), element)


def _bias(g: GraphBuilder, tensor: Tensor, step: np.ndarray, tolerance: float) -> Value | None:
    """The bias in steps of the accumulator, if they are fine enough."""
    codes = _codes(g, tensor, tensor.info.rank - 1)
    if codes is not None and codes.dtype == np.int32:
        info = codes.tensor.info
        if not np.any(info.offset) and np.allclose(info.scale, step, rtol=1e-6, atol=0):
            return codes.plain()
    real = Value(g, tensor).known()
    if real is None:
        return None
    steps = np.rint(real.ravel() / step)
    if not ((np.abs(steps) < 2**31) & (np.abs(steps * step - real.ravel()) <= tolerance)).all():
        return None
    return g.stored(steps.astype(np.int32), ElementType(DataType.Signed32))
