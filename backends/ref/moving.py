"""Layers that rearrange elements."""

import numpy as np

from armnn_py import (
    ConcatDescriptor,
    LayerType,
    PadDescriptor,
    PaddingMode,
    ReshapeDescriptor,
    TensorInfo,
    TransposeDescriptor,
)
from armnn_py.layers.quantized import stored_value

from .table import Operand, computes, requantize


@computes(LayerType.Reshape)
def _reshape(d: ReshapeDescriptor, out: TensorInfo, x: Operand) -> np.ndarray:
    return x.stored.reshape(out.shape)


@computes(LayerType.Transpose)
def _transpose(d: TransposeDescriptor, out: TensorInfo, x: Operand) -> np.ndarray:
    return x.stored.transpose(d.dim_mappings)


@computes(LayerType.Concat)
def _concat(d: ConcatDescriptor, out: TensorInfo, *inputs: Operand) -> np.ndarray:
    return np.concatenate([requantize(x, out) for x in inputs], d.axis)


@computes(LayerType.Pad)
def _pad(d: PadDescriptor, out: TensorInfo, x: Operand) -> np.ndarray:
    if x.info.rank == 0:
        return x.stored
    if d.padding_mode is PaddingMode.Constant or out.num_elements == 0:
        return np.pad(x.stored, d.pad_list, constant_values=stored_value(d.pad_value, out.data_type))
    return np.pad(x.stored, d.pad_list, d.padding_mode.name.lower())  # type: ignore[call-overload]
