"""Layers that rearrange elements. Most are only another view of their input."""

from collections.abc import Sequence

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

from ..encoding import requantize
from ..program import Operand, Program, lowers
from ..view import View, name_of


@lowers(LayerType.Reshape)
def _reshape(p: Program, d: ReshapeDescriptor, out: TensorInfo, x: Operand) -> View:
    return p.reshape(x.view, out.shape)


@lowers(LayerType.Transpose)
def _transpose(p: Program, d: TransposeDescriptor, out: TensorInfo, x: Operand) -> View:
    return x.view.transpose(d.dim_mappings)


@lowers(LayerType.Concat)
def _concat(p: Program, d: ConcatDescriptor, out: TensorInfo, *inputs: Operand) -> View:
    result, start = p.empty(out.shape, name_of(out.dtype)), 0
    for x in inputs:
        length = x.view.shape[d.axis]
        same = x.info.quantization == out.quantization
        p.store(result.slice(d.axis, start, length), x.view if same else requantize(x, out))
        start += length
    return result


def padded(p: Program, view: View, pads: Sequence[tuple[int, int]], filler: View) -> View:
    """A copy with the one element of `filler` around it."""
    if not any(map(any, pads)):
        return view
    result = inside = p.empty(
        [size + sum(pair) for size, pair in zip(view.shape, pads, strict=True)], view.dtype
    )
    for axis, (size, (before, after)) in enumerate(zip(view.shape, pads, strict=True)):
        p.store(inside.slice(axis, 0, before), filler)
        p.store(inside.slice(axis, before + size, after), filler)
        inside = inside.slice(axis, before, size)
    p.store(inside, view)
    return result


@lowers(LayerType.Pad)
def _pad(p: Program, d: PadDescriptor, out: TensorInfo, x: Operand) -> View:
    if d.padding_mode is PaddingMode.Constant:
        return padded(p, x.view, d.pad_list, p.filled((), d.pad_value, out.data_type))
    view = x.view
    for axis, pair in enumerate(d.pad_list):
        if any(pair):
            positions = np.arange(view.shape[axis], dtype=np.int32)
            sources = np.pad(positions, pair, d.padding_mode.name.lower())  # type: ignore[call-overload]
            view = p.gather(view, axis, p.constant(sources))
    return view
