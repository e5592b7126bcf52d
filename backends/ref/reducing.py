"""Layers that combine or rank the elements along axes."""

import math

import numpy as np

from armnn_py import (
    ArgMinMaxDescriptor,
    ArgMinMaxFunction,
    CumSumDescriptor,
    LayerType,
    ReduceDescriptor,
    ReduceOperation,
    TensorInfo,
    TopKDescriptor,
)
from armnn_py.layers.quantized import FLOAT32_MAX, multiplier, stored_value
from armnn_py.layers.reducing import reduced_axes

from .table import RefOperand, computes, encode, from_steps, requantize


def _halving_product(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """A float32 product in one fixed order: the first half times the second, until one value is left."""
    kept = [size for axis, size in enumerate(values.shape) if axis not in axes]
    factors = np.moveaxis(values, axes, range(len(axes))).reshape(-1, math.prod(kept))
    factors = np.pad(
        factors, ((0, (1 << (len(factors) - 1).bit_length()) - len(factors)), (0, 0)), constant_values=1
    )
    while len(factors) > 1:
        factors = np.clip(np.multiply(*np.split(factors, 2)), -FLOAT32_MAX, FLOAT32_MAX)
    return factors


@computes(LayerType.Reduce)
def _reduce(d: ReduceDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    axes, operation, data_type = reduced_axes(d, x.info.rank), d.reduce_operation, x.info.data_type
    if operation in (ReduceOperation.Any, ReduceOperation.All):
        return np.asarray((np.any if operation is ReduceOperation.Any else np.all)(x.stored, axes))
    if operation is ReduceOperation.Max:
        lowest = stored_value(-np.inf, data_type).item()
        return requantize(x._replace(stored=x.stored.max(axes, initial=lowest)), out)
    if operation is ReduceOperation.Min:
        highest = stored_value(np.inf, data_type).item()
        return requantize(x._replace(stored=x.stored.min(axes, initial=highest)), out)
    wide = np.float64 if x.real.dtype.kind == "f" else np.int64
    if operation is ReduceOperation.Prod:
        return encode(
            _halving_product(x.real, axes) if data_type.is_quantized else x.real.prod(axes, wide), out
        )
    count = math.prod(x.info.shape[axis] for axis in axes) if operation is ReduceOperation.Mean else 1
    if data_type.is_quantized:
        factor = multiplier(x.info.scale / out.scale / max(count, 1))
        return from_steps(x.steps.sum(axes).astype(np.float32) * factor, out)
    sums = x.real.sum(axes, wide)
    return encode(sums / count if data_type.is_float else (sums - np.fmod(sums, count)) // count, out)


def _keys(x: RefOperand, largest: bool) -> np.ndarray:
    """Values that are smallest for the best elements."""
    if x.info.data_type.is_float:
        return -x.real if largest else x.real
    return ~x.stored if largest else x.stored


@computes(LayerType.ArgMinMax)
def _arg_min_max(d: ArgMinMaxDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    keys = _keys(x, d.function is ArgMinMaxFunction.Max)
    return (
        keys.shape[d.axis] - 1 - np.flip(keys, d.axis).argmin(d.axis)
        if d.select_last
        else keys.argmin(d.axis)
    )


@computes(LayerType.TopK)
def _top_k(d: TopKDescriptor, outs: list[TensorInfo], x: RefOperand) -> list[np.ndarray]:
    keys = _keys(x, d.largest)
    best = np.lexsort((keys, ~np.isnan(keys)), d.axis).take(np.arange(d.k), d.axis)
    return [requantize(x._replace(stored=np.take_along_axis(x.stored, best, d.axis)), outs[0]), best]


@computes(LayerType.CumSum)
def _cumulative_sum(d: CumSumDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    direction = slice(None, None, -1 if d.reverse else 1)
    terms = np.moveaxis(x.real, d.axis, 0)[direction]
    if d.exclusive:
        terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
    sums = terms.cumsum(0, np.float64 if out.data_type.is_float else np.int64)
    return encode(np.moveaxis(sums[direction], 0, d.axis), out)
