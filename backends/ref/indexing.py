"""Layers that address their data by an index tensor."""

import math
from collections.abc import Sequence

import numpy as np

from armnn_py import (
    GatherDescriptor,
    GatherElementsDescriptor,
    GatherNdDescriptor,
    LayerType,
    OneHotDescriptor,
    ScatterNdDescriptor,
    ScatterNdFunction,
    TensorInfo,
)
from armnn_py.core.errors import INDEX_OUT_OF_RANGE, require
from armnn_py.layers.quantized import stored_value

from .table import RefOperand, computes, encode, requantize


def checked_indices(indices: np.ndarray, size: int) -> np.ndarray:
    """Counted from 0."""
    indices = indices.astype(np.int64)
    require(((-size <= indices) & (indices < size)).all(), INDEX_OUT_OF_RANGE)
    return np.where(indices < 0, indices + size, indices)


def _positions(tuples: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Tuples of coordinates, along the last axis, as row-major positions."""
    positions = np.zeros(tuples.shape[:-1], np.int64)
    for axis, size in enumerate(sizes):
        positions = positions * size + checked_indices(tuples[..., axis], size)
    return positions


def _take(data: np.ndarray, batch_dims: int, axes: slice, positions: np.ndarray) -> np.ndarray:
    """Picks along `axes`, taken as one, with each batch's own positions."""
    parts = (slice(batch_dims), slice(batch_dims, axes.start), axes, slice(axes.stop, None))
    blocks = data.reshape([math.prod(data.shape[part]) for part in parts])
    return np.take_along_axis(blocks, positions.reshape(len(blocks), 1, -1, 1), 2)


@computes(LayerType.Gather)
def _gather(d: GatherDescriptor, out: TensorInfo, data: RefOperand, indices: RefOperand) -> np.ndarray:
    axis = d.axis % data.info.rank
    positions = checked_indices(indices.stored, data.info.shape[axis])
    return _take(data.stored, d.batch_dims, slice(axis, axis + 1), positions)


@computes(LayerType.GatherNd)
def _gather_nd(d: GatherNdDescriptor, out: TensorInfo, data: RefOperand, indices: RefOperand) -> np.ndarray:
    axes = slice(d.batch_dims, d.batch_dims + indices.info.shape[-1])
    return _take(data.stored, d.batch_dims, axes, _positions(indices.stored, data.info.shape[axes]))


@computes(LayerType.GatherElements)
def _gather_elements(
    d: GatherElementsDescriptor, out: TensorInfo, data: RefOperand, indices: RefOperand
) -> np.ndarray:
    coordinates: list[np.ndarray] = list(np.indices(indices.info.shape, sparse=True))
    coordinates[d.axis] = checked_indices(indices.stored, data.info.shape[d.axis])
    return data.stored[tuple(coordinates)]


_COMBINE: dict[ScatterNdFunction, np.ufunc] = {
    ScatterNdFunction.Add: np.add,
    ScatterNdFunction.Sub: np.subtract,
    ScatterNdFunction.Mul: np.multiply,
    ScatterNdFunction.Max: np.fmax,
    ScatterNdFunction.Min: np.fmin,
}


@computes(LayerType.ScatterNd)
def _scatter_nd(
    d: ScatterNdDescriptor, out: TensorInfo, data: RefOperand, indices: RefOperand, updates: RefOperand
) -> np.ndarray:
    if not d.input_enabled:
        data = RefOperand(np.full(out.shape, out.offset, out.dtype), out)
    addressed = data.info.shape[: indices.info.shape[-1]]
    positions = _positions(indices.stored, addressed).ravel()
    rows = (math.prod(addressed), math.prod(data.info.shape[len(addressed) :]))
    if d.function is ScatterNdFunction.Update:
        result = requantize(data, out).reshape(rows).copy()
        targets, from_end = np.unique(positions[::-1], return_index=True)  # the last update wins
        result[targets] = requantize(updates, out).reshape(-1, rows[1])[::-1][from_end]
        return result
    before = data.real.reshape(rows)
    result = before.copy()
    _COMBINE[d.function].at(result, positions, updates.real.reshape(-1, rows[1]))
    return encode(np.where(np.isnan(before), before, result), out)


@computes(LayerType.OneHot)
def _one_hot(d: OneHotDescriptor, out: TensorInfo, indices: RefOperand) -> np.ndarray:
    hot = np.moveaxis(indices.stored[..., None] == np.arange(d.depth), -1, d.axis)
    return np.where(hot, stored_value(d.on_value, out.data_type), stored_value(d.off_value, out.data_type))
