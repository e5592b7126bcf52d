"""Layers whose values follow from shapes and descriptors alone."""

import numpy as np

from armnn_py import FillDescriptor, LayerType, RangeDescriptor, TensorInfo
from armnn_py.layers.generating import range_values
from armnn_py.layers.quantized import stored_value

from .table import RefOperand, computes


@computes(LayerType.Fill)
def _fill(d: FillDescriptor, out: TensorInfo, shape: RefOperand) -> np.ndarray:
    return np.broadcast_to(stored_value(d.value, out.data_type), out.shape)


@computes(LayerType.Range)
def _range(d: RangeDescriptor, out: TensorInfo) -> np.ndarray:
    return range_values(d, out.dtype)


@computes(LayerType.Shape)
def _shape(d: None, out: TensorInfo, x: RefOperand) -> np.ndarray:
    return np.array(x.info.shape, out.dtype)


@computes(LayerType.Rank)
def _rank(d: None, out: TensorInfo, x: RefOperand) -> np.ndarray:
    return np.array(x.info.rank)
