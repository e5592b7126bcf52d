"""Rules for layers that move, reduce and resize. The file stores sizes and axes unsigned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import layers
from ...core.tensor_info import DataType, ElementType
from ...graph import Tensor
from ...layers import LayerType
from ...layers.slicing import strided_walks
from .rule import Restatement, lacks, restates, same_bytes, unchanged


@restates(LayerType.Transpose)
def _transpose(r: Restatement, d: layers.TransposeDescriptor) -> Tensor:
    if r.layer.layer_type is LayerType.Permute and d.dim_mappings:
        return r.emit(LayerType.Permute, r.inputs, r.layer.descriptor)
    return r.emit(r.layer_type, r.inputs, layers.TransposeDescriptor(d.dim_mappings or (0,)))


@restates(LayerType.Concat, LayerType.ChannelShuffle)
def _along_axis(r: Restatement, d: Any) -> Tensor:
    return r.emit(r.layer_type, r.inputs, replace(d, axis=r.axis(d.axis)))


@restates(LayerType.Gather)
def _gather(r: Restatement, d: layers.GatherDescriptor) -> Tensor:
    """Arm NN's indices are Signed32, and 20.08 takes no negative one."""
    (x, indices), axis, int32 = r.inputs, r.axis(d.axis), ElementType(DataType.Signed32)
    if (given := indices.value) is not None:
        size = x.shape[axis]
        lacks(given.min() < -size or given.max() >= size, "with an index out of range")
        indices = r.constant((given % size).astype(np.int32), int32, indices)
    elif indices.info.data_type is not DataType.Signed32:
        indices = r.emit(LayerType.Cast, [indices], None, int32)
    return r.emit(r.layer_type, [x, indices], replace(d, axis=axis))


@restates(LayerType.Stack)
def _stack(r: Restatement, d: layers.StackDescriptor) -> Tensor:
    axis, shape = d.axis % r.layer.outputs[0].info.rank, r.inputs[0].shape
    if r.element.data_type is DataType.Float32:  # Arm NN's Stack takes any type on axis 0 for this one
        return r.emit(r.layer_type, r.inputs, layers.StackDescriptor(axis, len(r.inputs), shape))
    slabs = [r.reshaped(x, (*shape[:axis], 1, *shape[axis:])) for x in r.inputs]
    return r.emit(LayerType.Concat, slabs, layers.ConcatDescriptor(axis))


@restates(LayerType.Slice)
def _slice(r: Restatement, d: layers.SliceDescriptor) -> Tensor:
    box = layers.SliceDescriptor(d.begin or (0,), r.layer.outputs[0].shape or (1,))
    return r.emit(r.layer_type, r.inputs, box)


@restates(LayerType.Splitter)
def _splitter(r: Restatement, d: layers.SplitterDescriptor) -> Sequence[Tensor]:
    """Arm NN's is right only for pieces that follow each other along one axis."""
    (x,), outputs = r.inputs, r.layer.outputs
    boxes = tuple(o or (0,) for o in d.view_origins), tuple(y.shape or (1,) for y in outputs)
    for axis, length in enumerate(x.shape):
        sizes = tuple(shape[axis] for shape in boxes[1])
        split = layers.SplitterDescriptor.along(x.shape, axis, sizes)
        if sum(sizes) == length and split == layers.SplitterDescriptor(*boxes):
            return unchanged(r, split)
    return [
        r.emit(LayerType.Slice, [x], layers.SliceDescriptor(begin, size), y.info.element)
        for begin, size, y in zip(*boxes, outputs, strict=True)
    ]


@restates(LayerType.StridedSlice)
def _strided_slice(r: Restatement, d: layers.StridedSliceDescriptor) -> Tensor:
    """One plain entry an axis, since Arm NN lacks the ellipsis and new axes."""
    walks = strided_walks(d, r.layer.inputs[0].shape)[0]
    if not walks:
        return same_bytes(r, None)
    begin, stride = tuple(walk.start for walk in walks), tuple(walk.step for walk in walks)
    ends = [walk.start + (walk.length - 1) * walk.step + (1 if walk.step > 0 else -1) for walk in walks]
    through_first = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    plain = layers.StridedSliceDescriptor(begin, tuple(ends), stride, end_mask=through_first)
    return r.emit(r.layer_type, r.inputs, plain)


@restates(LayerType.Pad)
def _pad(r: Restatement, d: layers.PadDescriptor) -> Tensor:
    return r.emit(r.layer_type, r.inputs, replace(d, pad_list=d.pad_list or ((0, 0),)))


@restates(LayerType.BroadcastTo, LayerType.Tile)
def _tile(r: Restatement, d: Any) -> Tensor:
    (x,), shape = r.inputs, r.layer.outputs[0].shape or (1,)
    x = r.reshaped(x, (1,) * (len(shape) - x.info.rank) + x.shape)
    multiples = tuple(wanted // size for wanted, size in zip(shape, x.shape, strict=True))
    return r.emit(LayerType.Tile, [x], layers.TileDescriptor(multiples))


@restates(LayerType.Reduce)
def _reduce(r: Restatement, d: layers.ReduceDescriptor) -> Tensor:
    axes = tuple(sorted({r.axis(axis) for axis in d.axis}))
    if d.reduce_operation is layers.ReduceOperation.Mean:
        return r.emit(LayerType.Mean, r.inputs, layers.MeanDescriptor(axes, d.keep_dims))
    return r.emit(r.layer_type, r.inputs, replace(d, axis=axes))


@restates(LayerType.Resize)
def _resize(r: Restatement, d: layers.ResizeDescriptor) -> Tensor:
    """`fixed_point_positions` is dropped: Arm NN runs TFLite's models without it."""
    return r.emit(r.layer_type, r.inputs, replace(d, fixed_point_positions=False))


@restates(LayerType.Quantize)
def _quantize(r: Restatement, d: layers.QuantizeDescriptor) -> Tensor:
    """The rounding of exact halves is dropped: each of Arm NN's backends has its own."""
    return r.emit(r.layer_type, r.inputs)
