"""The element type of a file's tensor, and a constant's values."""

from __future__ import annotations

import math

import numpy as np

from ...core.errors import InvalidArgumentError, ParseError, UnsupportedError
from ...core.tensor_info import DataType, ElementType
from .reader import Sparsity, TensorRecord, expect

_DATA_TYPES = {
    "FLOAT32": DataType.Float32,
    "FLOAT64": DataType.Float64,
    "FLOAT16": DataType.Float16,
    "BFLOAT16": DataType.BFloat16,
    "INT32": DataType.Signed32,
    "INT64": DataType.Signed64,
    "BOOL": DataType.Boolean,
    "UINT8": DataType.QAsymmU8,
    "INT8": DataType.QAsymmS8,
    "INT4": DataType.QAsymmS8,
    "UINT4": DataType.QAsymmU8,
    "INT2": DataType.QAsymmS8,
    "INT16": DataType.QSymmS16,
}
PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}  # these types are for constants, which are unpacked at load
_DEAD_CHANNEL_SCALE = np.float32(1e-30)  # stands in for the scale 0 of a channel whose weights are all 0
_MOST_AXES = 64  # numpy's; a network has a lower limit of its own
_MAX_SPARSE_GROWTH = 1 << 12  # dense elements for each stored one


def element_type(tensor: TensorRecord, *, scaled_integers: bool = False) -> ElementType:
    """A bias has the scale of its layer's accumulator, so 32- and 64-bit scales count only on request."""
    if (
        tensor.refusal
        or tensor.type not in _DATA_TYPES
        or (tensor.type in PACKED_BITS and not tensor.data.size)
    ):
        reason = tensor.refusal or f"type {tensor.type} is not supported"
        raise UnsupportedError(f"tensor {tensor.name!r}: {reason}")
    data_type, scales = _DATA_TYPES[tensor.type], tensor.scales
    scaled = data_type.is_quantized or (scaled_integers and data_type.dtype.kind == "i")
    if not (scaled and scales.any()):
        return ElementType(data_type)
    if scales.size > 1:
        scales = np.where(scales == 0, _DEAD_CHANNEL_SCALE, scales)
    axis = 0 if len(tensor.shape) == 1 else tensor.quantized_dimension  # old biases name their weights' axis
    try:
        return ElementType(data_type, scales, tensor.zero_points if tensor.zero_points.size else 0, axis)
    except InvalidArgumentError as error:
        raise ParseError(f"tensor {tensor.name!r}: {error}") from None


def checked_shape(tensor: TensorRecord) -> tuple[int, ...]:
    expect(min(tensor.shape, default=0) >= 0, f"tensor {tensor.name!r} has a negative size")
    expect(len(tensor.shape) <= _MOST_AXES, f"tensor {tensor.name!r} has rank {len(tensor.shape)}")
    expect(math.prod(filter(None, tensor.shape)) < 1 << 56, f"tensor {tensor.name!r} is too large to address")
    return tensor.shape


def constant_value(tensor: TensorRecord, dtype: np.dtype) -> np.ndarray:
    """A view of the file's bytes, unless they are packed, sparse or unaligned."""
    shape, data = checked_shape(tensor), tensor.data
    positions = tensor.sparsity and _sparse_positions(tensor, tensor.sparsity)
    count = math.prod(shape) if positions is None else positions.size
    bits = PACKED_BITS.get(tensor.type, 8 * dtype.itemsize)
    size = (count * bits + 7) // 8
    expect(
        data.size >= size, f"tensor {tensor.name!r} of shape {shape} needs {size} bytes, found {data.size}"
    )
    values = data[:size].view(np.uint8 if dtype.kind == "b" else dtype)
    if bits < 8:  # a byte's lowest bits come first
        highest = np.stack([values << shift for shift in range(8 - bits, -1, -bits)], axis=1)
        values = (highest >> (8 - bits)).ravel()[:count]
    values = values != 0 if dtype.kind == "b" else np.require(values, requirements="A")
    if positions is None:
        return values.reshape(shape)
    dense = np.zeros(shape, dtype)
    dense.reshape(-1)[positions] = values
    return dense


def _sparse_positions(tensor: TensorRecord, sparsity: Sparsity) -> np.ndarray:
    """Where each stored value lies in the flattened dense tensor."""
    shape, (order, blocked, levels) = list(tensor.shape), sparsity
    rank, damaged = len(shape), f"tensor {tensor.name!r} has inconsistent sparsity parameters"
    expect(len(levels) == rank + len(blocked) and sorted(order) == list(range(len(levels))), damaged)
    expect(len(set(blocked)) == len(blocked) and all(0 <= axis < rank for axis in blocked), damaged)
    if math.prod(shape) > _MAX_SPARSE_GROWTH * max(tensor.data.size, _MAX_SPARSE_GROWTH):
        raise UnsupportedError(f"sparse tensor {tensor.name!r} is too large for the values that it stores")
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for axis in blocked:  # a blocked axis is split in two, and the inner part becomes a new last axis
        block = levels[order.index(len(shape))].size
        expect(block > 0 and shape[axis] % block == 0, damaged)
        shape.append(block)
        strides.append(strides[axis])
        shape[axis] //= block
        strides[axis] *= block
    positions = np.zeros(1, np.int64)
    for axis, (size, segments, indices) in zip(order, levels, strict=True):
        if segments is None or indices is None:
            expect(size == shape[axis] and positions.size * size <= math.prod(shape), damaged)
            positions = (positions[:, None] + np.arange(size) * strides[axis]).ravel()
            continue
        counts: np.ndarray = np.diff(segments.astype(np.int64))
        expect(segments.size == positions.size + 1 and (counts >= 0).all(), damaged)
        expect(counts.sum() == indices.size and ((indices >= 0) & (indices < shape[axis])).all(), damaged)
        positions = np.repeat(positions, counts) + indices.astype(np.int64) * strides[axis]
    return positions
