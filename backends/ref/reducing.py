"""Layers that combine or rank the elements along axes."""

import math

import numpy as np

from armnn_py import LayerType, ReduceDescriptor, ReduceOperation, TensorInfo
from armnn_py.layers.quantized import multiplier, stored_value
from armnn_py.layers.reducing import reduced_axes

from .table import Operand, computes, encode, from_steps, requantize


@computes(LayerType.Reduce)
def _reduce(d: ReduceDescriptor, out: TensorInfo, x: Operand) -> np.ndarray:
    axes, operation, data_type = reduced_axes(d, x.info.rank), d.reduce_operation, x.info.data_type
    if operation in (ReduceOperation.Any, ReduceOperation.All):
        return np.asarray((np.any if operation is ReduceOperation.Any else np.all)(x.stored, axes))
    if operation is ReduceOperation.Max:
        return requantize(
            x._replace(stored=x.stored.max(axes, initial=stored_value(-np.inf, data_type)[()])), out
        )
    if operation is ReduceOperation.Min:
        return requantize(
            x._replace(stored=x.stored.min(axes, initial=stored_value(np.inf, data_type)[()])), out
        )
    wide = np.float64 if x.real.dtype.kind == "f" else np.int64
    if operation is ReduceOperation.Prod:
        return encode(x.real.prod(axes, wide), out)
    count = math.prod(x.info.shape[axis] for axis in axes) if operation is ReduceOperation.Mean else 1
    if data_type.is_quantized:
        factor = multiplier(x.info.scale / out.scale / max(count, 1))
        return from_steps(x.steps.sum(axes).astype(np.float32) * factor, out)
    sums = x.real.sum(axes, wide)
    return encode(sums / count if data_type.is_float else (sums - np.fmod(sums, count)) // count, out)
