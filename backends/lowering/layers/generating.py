"""Layers whose values follow from shapes and descriptors alone: constants of the plan."""

import numpy as np

from armnn_py import FillDescriptor, LayerType, RangeDescriptor, TensorInfo
from armnn_py.layers.generating import range_values

from ..program import Operand, Program, lowers
from ..view import View


@lowers(LayerType.Fill)
def _fill(p: Program, d: FillDescriptor, out: TensorInfo, shape: Operand) -> View:
    return p.filled(out.shape, d.value, out.data_type)


@lowers(LayerType.Range)
def _range(p: Program, d: RangeDescriptor, out: TensorInfo) -> View:
    return p.constant(range_values(d, out.dtype))


@lowers(LayerType.Shape)
def _shape(p: Program, d: None, out: TensorInfo, x: Operand) -> View:
    return p.constant(np.array(x.info.shape, out.dtype))


@lowers(LayerType.Rank)
def _rank(p: Program, d: None, out: TensorInfo, x: Operand) -> View:
    return p.constant(np.array(x.info.rank, out.dtype))
