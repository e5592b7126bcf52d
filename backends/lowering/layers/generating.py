"""Layers whose values follow from shapes and descriptors alone."""

from dataclasses import replace

import numpy as np

from armnn_py import FillDescriptor, LayerType, RangeDescriptor, TensorInfo
from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import is_fixed
from armnn_py.layers.generating import range_values

from ..encoding import encode
from ..numbers import sized
from ..program import Operand, Program, lowers
from ..view import F32, I64, View, name_of


@lowers(LayerType.Fill)
def _fill(p: Program, d: FillDescriptor, out: TensorInfo, shape: Operand) -> View:
    return p.filled(out.shape, d.value, out.data_type)


@lowers(LayerType.Range)
def _range(p: Program, d: RangeDescriptor, out: TensorInfo) -> View:
    (length,), dtype, numbers = out.shape, name_of(out.dtype), (d.start, d.delta)
    if not is_fixed(*numbers):
        if all(
            isinstance(typical(n), int) or (is_fixed(n) and n % 1 == 0 and abs(n) < 2**31) for n in numbers
        ):
            start, delta = (sized(int(n) if is_fixed(n) else n, I64) for n in numbers)
            value = start + p.counting((length,), I64) * delta
            return p.map(out.shape, encode(value, out) if out.data_type.is_float else value.cast(dtype))
        if length == 1 and dtype == F32:
            return p.map(out.shape, sized(d.start, F32))
    return p.leading(length, lambda count: range_values(replace(d, length=count), out.dtype))


@lowers(LayerType.Shape)
def _shape(p: Program, d: None, out: TensorInfo, x: Operand) -> View:
    if x.info.is_fixed:
        return p.constant(np.array(x.info.shape, out.dtype))
    sizes = p.empty(out.shape, name_of(out.dtype))
    for axis, size in enumerate(x.info.shape):
        p.store(sizes.slice(0, axis, 1), sized(size, sizes.dtype))
    return sizes


@lowers(LayerType.Rank)
def _rank(p: Program, d: None, out: TensorInfo, x: Operand) -> View:
    return p.constant(np.array(x.info.rank, out.dtype))
