"""Operators that reshape, join, cut, pad and repeat tensors, and those that make them from shapes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ...core.sizes import dims
from ...core.sizes.dims import Shape, Size
from ...core.tensor_info import DataLayout
from ...graph import Tensor, is_static
from ...graph.folding import known_value
from ...layers import (
    BatchToSpaceNdDescriptor,
    BroadcastToDescriptor,
    ConcatDescriptor,
    LayerType,
    PadDescriptor,
    PaddingMode,
    RangeDescriptor,
    ReshapeDescriptor,
    SliceDescriptor,
    SpaceToBatchNdDescriptor,
    SpaceToDepthDescriptor,
    SplitterDescriptor,
    StackDescriptor,
    StridedSliceDescriptor,
    TileDescriptor,
    TransposeDescriptor,
)
from ...layers.shapes import checked_axis, replaced
from ...layers.slicing import strided_walks
from ..axes import around, axes_in, axis_in, picked, spread, transposed, with_ones
from ..run_time import inferred, stepped
from ..subnetworks import axes_of_one
from ..values import Value
from .elementwise import activated, binary
from .indexing import positions, take
from .node import Node, converts
from .reader import expect


def _reshape_to(node: Node, shape: Sequence[Size]) -> Tensor:
    return node.emit(LayerType.Reshape, node.input(), ReshapeDescriptor(tuple(shape)))


def _broadcast(node: Node, x: Tensor, shape: Sequence[Size]) -> Tensor:
    return node.add(LayerType.BroadcastTo, x, BroadcastToDescriptor(tuple(shape)))


@converts("RESHAPE")
def _reshape(node: Node) -> Tensor:
    if node.has(1) and len(node.stored(1).shape) == 1 and node.stored(1).type in ("INT32", "INT64"):
        sizes = node.sizes(1, signed=True)
        return _reshape_to(node, sizes if is_static(node.input(1)) else inferred(sizes, node.value().size))
    shape = node.options("Reshape").integers("NewShape")
    if not shape and node.input().info.num_elements != 1:  # some converters state it only on the output
        shape = list(node.stored_output().shape)
    return _reshape_to(node, () if shape == [0] else shape)  # old files write a scalar's shape as [0]


@converts("SQUEEZE")
def _squeeze(node: Node) -> Tensor:
    shape = node.input().shape
    axes = {checked_axis(axis, len(shape)) for axis in node.options("Squeeze").integers("SqueezeDims")}
    axes = axes or set(axes_of_one(shape, node.scope.conversion.assumed))
    expect(all(dims.may_equal(shape[axis], 1) for axis in axes), f"axes {sorted(axes)} of {shape} are not 1")
    return _reshape_to(node, [size for axis, size in enumerate(shape) if axis not in axes])


@converts("EXPAND_DIMS")
def _expand_dims(node: Node) -> Tensor:
    shape = node.input().shape
    return _reshape_to(node, with_ones(shape, [axis_in(node.value(1), len(shape) + 1)]))


@converts("TRANSPOSE")
def _transpose(node: Node) -> Tensor:
    x = node.input()
    axes = tuple(axes_in(node.value(1), x.info.rank))
    if not dims.is_fixed(*axes):
        return transposed(node.value(), axes).tensor
    return node.emit(LayerType.Transpose, x, TransposeDescriptor(axes))


@converts("CONCATENATION")
def _concatenation(node: Node) -> Tensor:
    o = node.options("Concatenation")
    result = node.emit(LayerType.Concat, node.inputs(), ConcatDescriptor(o.Axis))
    return activated(node, result, o.FusedActivationFunction)


@converts("PACK")
def _pack(node: Node) -> Tensor:
    return node.emit(LayerType.Stack, node.inputs(), StackDescriptor(node.options("Pack").Axis))


def _pieces(node: Node, x: Tensor, axis: Size, sizes: Shape) -> Sequence[Tensor]:
    total = picked(x.shape, axis)
    expect(dims.may_equal(sum(sizes), total), f"axis {axis} of {x.shape} does not split into {sizes}")
    if not dims.is_fixed(axis):
        pieces = _pieces(node, around(Value(node.builder, x), axis).tensor, 1, sizes)
        return [node.reshaped(y, tuple(spread([axis], [y.shape[1]], x.shape))) for y in pieces]
    x = node.reshaped(x, replaced(x.shape, axis, sum(sizes)))  # checks in each run that nothing is left over
    return node.emit_all(LayerType.Splitter, [x], SplitterDescriptor.along(x.shape, axis, sizes))


@converts("SPLIT")
def _split(node: Node) -> Sequence[Tensor]:
    x, count = node.input(1), max(len(node.record.outputs), 1)
    axis = axis_in(node.value(0), x.info.rank)
    return _pieces(node, x, axis, (picked(x.shape, axis) // count,) * count)


@converts("SPLIT_V")
def _split_v(node: Node) -> Sequence[Tensor]:
    x, sizes = node.input(), node.sizes(1, len(node.record.outputs), signed=True)
    axis = axis_in(node.value(2), x.info.rank)
    expect(sizes.count(-1) <= 1, f"axis {axis} of {x.shape} does not split into {sizes}")
    rest = dims.maximum(picked(x.shape, axis) - sum(sizes) - 1, 0)
    return _pieces(node, x, axis, _with_rest(node.input(1), sizes, [rest] * len(sizes)))


def _with_rest(source: Tensor, sizes: Sequence[Size], rests: Sequence[Size]) -> Shape:
    """-1 stands for the rest. Only a size that data decides may turn out to be -1 in a run."""
    return tuple(
        size
        if is_static(source) and size != -1
        else dims.apply("where", dims.apply("equal", size, -1), rest, size)
        for size, rest in zip(sizes, rests, strict=True)
    )


@converts("UNPACK")
def _unpack(node: Node) -> Sequence[Tensor]:
    x, count = node.input(), len(node.record.outputs)
    axis = checked_axis(node.options("Unpack").Axis, x.info.rank)
    pieces = _pieces(node, x, axis, (1,) * count)
    return [node.reshaped(piece, replaced(x.shape, axis)) for piece in pieces]


@converts("SLICE")
def _slice(node: Node) -> Tensor:
    x = node.input()
    sizes = node.sizes(2, x.info.rank, signed=True)
    if is_static(node.input(1)) or not is_static(node.input(2)) or -1 in sizes:
        starts = tuple(node.sizes(1, x.info.rank))
        rests = [size - start for size, start in zip(x.shape, starts, strict=True)]
        return node.emit(LayerType.Slice, x, SliceDescriptor(starts, _with_rest(node.input(2), sizes, rests)))
    begin = node.reshaped(node.input(1), (x.info.rank,))
    for axis, size in enumerate(sizes):  # the start arrives at run time
        start = take(node, begin, node.constant(axis, begin))
        x = take(node, x, binary(node, "ADD", positions(node, size, begin), start), axis)
    return x


def _ends_from_starts(d: StridedSliceDescriptor, shape: Shape) -> StridedSliceDescriptor:
    """With `offset`, an end counts from where its walk really starts: after wrapping, clamping and masks."""
    walks, ends = strided_walks(d, shape)[0], list(d.end)
    entries = [i for i in range(len(ends)) if not (d.new_axis_mask | d.ellipsis_mask) >> i & 1]
    for position, i in enumerate(entries):
        after_ellipsis = d.ellipsis_mask & ((1 << i) - 1)
        axis = position - len(entries) if after_ellipsis else position
        end = ends[i] + walks[axis].start
        ends[i] = dims.apply("where", dims.apply("less", end, 0), -shape[axis] - 1, end)  # it does not wrap
    return dataclasses.replace(d, end=tuple(ends))


@converts("STRIDED_SLICE")
def _strided_slice(node: Node) -> Tensor:
    o, begin = node.options("StridedSlice"), node.sizes(1, signed=True)
    descriptor = StridedSliceDescriptor(
        tuple(begin), tuple(node.sizes(2, len(begin), signed=True)), tuple(node.integers(3)),
        o.BeginMask, o.EndMask, o.ShrinkAxisMask, o.EllipsisMask, o.NewAxisMask,
    )  # fmt: skip
    if o.Offset:
        descriptor = _ends_from_starts(descriptor, node.input().shape)
    return node.emit(LayerType.StridedSlice, node.input(), descriptor)


@converts("PAD", "PADV2")
def _pad(node: Node) -> Tensor:
    x = node.input()
    pads = node.pairs(1, x.info.rank)
    if not node.has(2):
        expect(x.info.axis is None, "the input cannot be quantized per axis")
        return node.emit(LayerType.Pad, x, PadDescriptor(pads, x.info.offset))
    filler = node.scalar(2)
    value = known_value(filler)
    if value is not None and value.dtype.kind in "fiu":
        return node.emit(LayerType.Pad, x, PadDescriptor(pads, value.item()))
    inside = _broadcast(node, node.network.add_constant(True), x.shape)
    inside, x = (node.add(LayerType.Pad, tensor, PadDescriptor(pads)) for tensor in (inside, x))
    return node.emit(LayerType.Select, [inside, x, filler])


@converts("MIRROR_PAD")
def _mirror_pad(node: Node) -> Tensor:
    x, number = node.input(), node.options("MirrorPad").Mode
    expect(number in (0, 1), f"mode {number} is neither REFLECT nor SYMMETRIC")
    mode = PaddingMode.Symmetric if number else PaddingMode.Reflect
    return node.emit(LayerType.Pad, x, PadDescriptor(node.pairs(1, x.info.rank), padding_mode=mode))


@converts("TILE")
def _tile(node: Node) -> Tensor:
    return node.emit(LayerType.Tile, node.input(), TileDescriptor(tuple(node.sizes(1))))


@converts("BROADCAST_TO")
def _broadcast_to(node: Node) -> Tensor:
    return _broadcast(node, node.input(), node.sizes(1))


@converts("REVERSE_V2")
def _reverse(node: Node) -> Tensor:
    return node.emit(LayerType.ReverseV2, [node.input(), node.input(1)])


@converts("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _space_and_depth(node: Node) -> Tensor:
    layer_type = LayerType.SpaceToDepth if node.operator == "SPACE_TO_DEPTH" else LayerType.DepthToSpace
    return node.emit(
        layer_type, node.input(), SpaceToDepthDescriptor(node.options(layer_type.name).BlockSize)
    )


@converts("SPACE_TO_BATCH_ND")
def _space_to_batch(node: Node) -> Tensor:
    block = tuple(node.integers(1))
    descriptor = SpaceToBatchNdDescriptor(block, node.pairs(2, len(block)), DataLayout.NHWC)
    return node.emit(LayerType.SpaceToBatchNd, node.input(), descriptor)


@converts("BATCH_TO_SPACE_ND")
def _batch_to_space(node: Node) -> Tensor:
    block = tuple(node.integers(1))
    descriptor = BatchToSpaceNdDescriptor(block, node.pairs(2, len(block)), DataLayout.NHWC)
    return node.emit(LayerType.BatchToSpaceNd, node.input(), descriptor)


@converts("SHAPE", "RANK")
def _shape(node: Node) -> Tensor:
    return node.emit(LayerType.Shape if node.operator == "SHAPE" else LayerType.Rank, node.input())


@converts("BROADCAST_ARGS")
def _broadcast_args(node: Node) -> Tensor:
    shapes = [node.reshaped(node.input(slot), (-1,)) for slot in (0, 1)]
    rank = max(shape.shape[0] for shape in shapes)
    for slot, shape in enumerate(shapes):
        if missing := rank - shape.shape[0]:
            ones = _broadcast(node, node.constant(1, shape), (missing,))
            shapes[slot] = node.add(LayerType.Concat, [ones, shape])
    a, b = shapes
    return node.emit(LayerType.Select, [binary(node, "EQUAL", a, node.constant(1, a)), b, a])


@converts("FILL")
def _fill(node: Node) -> Tensor:
    return _broadcast(node, node.scalar(1), node.sizes(0))


@converts("ZEROS_LIKE")
def _zeros_like(node: Node) -> Tensor:
    x = node.input()
    return _broadcast(node, node.constant(x.info.offset, x), x.shape)


@converts("RANGE")
def _range(node: Node) -> Tensor:
    floats = node.output_type().data_type.is_float
    ends_are_sizes = not floats and all(known_value(node.input(slot)) is not None for slot in (0, 1))
    if not (node.is_known(2) and (ends_are_sizes or (node.is_known(0) and node.is_known(1)))):
        return stepped(*map(node.value, range(3))).tensor
    if floats:
        start, limit, delta = map(node.number, range(3))
        with np.errstate(all="ignore"):
            steps = (np.float32(limit) - np.float32(start)) / np.float32(delta)
        expect(math.isfinite(steps), f"there is no range from {start} to {limit} in steps of {delta}")
        length = math.ceil(steps)
    else:
        (start,), (limit,), delta = node.sizes(0, 1), node.sizes(1, 1), node.integer(2)
        expect(delta, "the step is 0")
        length = -((start - limit) // delta)
    return node.emit(LayerType.Range, [], RangeDescriptor(length, start, delta))
