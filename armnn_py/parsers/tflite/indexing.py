"""Operators that address their data by indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...core.sizes.dims import Size
from ...core.tensor_info import DataType, ElementType
from ...graph import Tensor
from ...layers import (
    BroadcastToDescriptor,
    ConcatDescriptor,
    GatherDescriptor,
    GatherElementsDescriptor,
    LayerType,
    OneHotDescriptor,
    RangeDescriptor,
    ReduceOperation,
    ScatterNdDescriptor,
    ScatterNdFunction,
)
from ...layers.shapes import checked_axis, replaced, require_rank
from ..run_time import true_coordinates
from ..unique import unique_rows
from .blocked import block_lookup
from .elementwise import binary
from .node import Node, converts
from .reader import expect

_SEGMENT_FUNCTIONS = {
    "UNSORTED_SEGMENT_MAX": ScatterNdFunction.Max,
    "UNSORTED_SEGMENT_MIN": ScatterNdFunction.Min,
    "UNSORTED_SEGMENT_PROD": ScatterNdFunction.Mul,
    "UNSORTED_SEGMENT_SUM": ScatterNdFunction.Add,
}


def take(node: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return node.add(LayerType.Gather, [x, indices], GatherDescriptor(axis))


def positions(node: Node, length: Size, like: Tensor) -> Tensor:
    """0 to `length - 1`, in the type of an index tensor."""
    return node.add(LayerType.Range, [], RangeDescriptor(length), like.info.element)


def _spread(node: Node, x: Tensor, shape: tuple[Size, ...]) -> Tensor:
    return node.add(LayerType.BroadcastTo, x, BroadcastToDescriptor(shape))


def _along(node: Node, vector: Tensor, axis: int, rank: int) -> Tensor:
    return node.reshaped(vector, replaced((1,) * rank, axis, vector.info.num_elements))


def _indices(node: Node, slot: int) -> Tensor:
    indices = node.input(slot)
    if indices.info.data_type.is_quantized:  # 16-bit indices
        stored = node.retyped(indices, ElementType(indices.info.data_type))
        return node.add(LayerType.Cast, stored, output=DataType.Signed32)
    return indices


@converts("GATHER")
def _gather(node: Node) -> Tensor:
    o, indices = node.options("Gather"), _indices(node, 1)
    batch_dims = o.BatchDims + (indices.info.rank if o.BatchDims < 0 else 0)
    return node.emit(LayerType.Gather, [node.input(), indices], GatherDescriptor(o.Axis, batch_dims))


@converts("GATHER_ND")
def _gather_nd(node: Node) -> Tensor:
    return node.emit(LayerType.GatherNd, [node.input(), _indices(node, 1)])


@converts("EMBEDDING_LOOKUP")
def _embedding_lookup(node: Node) -> Tensor:
    """A quantized table stays quantized; only the rows that are read become floats."""
    if node.stored(1).blocks:
        return block_lookup(node)
    ids, table = node.input(), node.input(1)
    if table.info.data_type is node.output_type().data_type:
        return take(node, node.retyped(table, node.output_type()), ids)
    table = node.weights(1, node.output_type().data_type)
    if table.info.axis is None:
        return node.emit(LayerType.Dequantize, take(node, table, ids))
    if table.info.axis != 0 or any(table.info.offset):
        return take(node, node.emit(LayerType.Dequantize, table), ids)
    rows = node.emit(
        LayerType.Dequantize, take(node, node.retyped(table, ElementType(table.info.data_type)), ids)
    )
    scales = _along(node, node.constant(table.info.scale, rows), 0, table.info.rank)
    return binary(node, "MUL", rows, take(node, scales, ids))


@converts("SCATTER_ND")
def _scatter_nd(node: Node) -> Tensor:
    """Repeated indices add up."""
    indices, updates, shape = node.input(), node.input(1), tuple(node.sizes(2))
    narrow = updates.info.dtype.itemsize == 1  # booleans and 8-bit codes are summed as integers
    if narrow:
        stored = node.retyped(updates, ElementType(updates.info.data_type))
        updates = node.add(LayerType.Cast, stored, output=DataType.Signed32)
    zeros = _spread(node, node.constant(0, updates), shape)
    result = node.add(
        LayerType.ScatterNd, [zeros, indices, updates], ScatterNdDescriptor(ScatterNdFunction.Add)
    )
    return node.add(LayerType.Cast, result, output=node.output_type().data_type) if narrow else result


@converts("SPARSE_TO_DENSE")
def _sparse_to_dense(node: Node) -> Tensor:
    shape = tuple(node.sizes(1))
    indices = node.reshaped(node.input(), (-1, len(shape)))
    values = _spread(node, node.input(2), indices.shape[:1])
    return node.add(LayerType.ScatterNd, [_spread(node, node.scalar(3), shape), indices, values])


@converts(*_SEGMENT_FUNCTIONS)
def _unsorted_segments(node: Node) -> Tensor:
    x, ids, (count,) = node.input(), node.input(1), node.sizes(2, 1)
    function, dtype = _SEGMENT_FUNCTIONS[node.operator], x.info.dtype
    expect(dtype.kind in "fi", f"the data cannot be {x.info}")
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    neutral = {"Max": limits.min, "Min": limits.max, "Mul": 1, "Add": 0}[function.name]
    # Negative ids are dropped: they go to an extra first segment.
    ids = binary(node, "MAXIMUM", binary(node, "ADD", ids, node.constant(1, ids)), node.constant(0, ids))
    start = _spread(node, node.constant(neutral, x), (count + 1, *x.shape[ids.info.rank :]))
    inputs = [start, node.reshaped(ids, (*ids.shape, 1)), x]
    result = node.add(LayerType.ScatterNd, inputs, ScatterNdDescriptor(function))
    return take(node, result, node.add(LayerType.Range, [], RangeDescriptor(count, 1), DataType.Signed32))


@converts("SEGMENT_SUM")
def _sorted_segments(node: Node) -> Tensor:
    x, ids = node.value(0), node.value(1)
    require_rank("the segment ids", ids.tensor.info, 1)
    count = node.builder.measured(ids.reduce(ReduceOperation.Max, [0]).maximum(-1) + 1)
    zeros = x.like(0).broadcast((count, *x.shape[1:]))
    return zeros.then(
        LayerType.ScatterNd, ScatterNdDescriptor(ScatterNdFunction.Add), ids.unsqueeze(1), x
    ).tensor


@converts("WHERE")
def _where(node: Node) -> Tensor:
    return true_coordinates(node.value().plain(), 1).cast(node.output_type().data_type.dtype).tensor


@converts("UNIQUE")
def _unique(node: Node) -> Sequence[Tensor]:
    x = node.value()
    require_rank("the input", x.tensor.info, 1)
    firsts, inverse, _ = unique_rows(x.unsqueeze(1), ascending=False)
    return x.take(firsts).tensor, inverse.cast(node.output_type(1).data_type.dtype).tensor


@converts("ONE_HOT")
def _one_hot(node: Node) -> Tensor:
    descriptor = OneHotDescriptor(node.sizes(1, 1)[0], node.options("OneHot").Axis)
    hot = node.add(LayerType.OneHot, node.input(), descriptor, DataType.Boolean)
    return node.add(LayerType.Select, [hot, node.scalar(2), node.scalar(3)])


@converts("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(node: Node) -> Tensor:
    """The start is held so that the update lies inside the operand."""
    x, update, rank = node.input(), node.input(1), node.input().info.rank
    require_rank("the update", update.info, rank)
    starts = node.reshaped(node.input(2), (rank,))
    if update.shape == x.shape:
        return update
    outer, inner = (node.add(LayerType.Shape, t, output=starts.info.element) for t in (x, update))
    room = binary(node, "SUB", outer, inner)
    starts = binary(node, "MAXIMUM", binary(node, "MINIMUM", starts, room), node.constant(0, starts))
    indexed = 1 + max(axis for axis in range(rank) if update.shape[axis] != x.shape[axis])
    coordinates = []
    for axis in range(indexed):
        start = take(node, starts, node.constant(axis, starts))
        steps = _along(node, positions(node, update.shape[axis], starts), axis, indexed + 1)
        coordinates.append(_spread(node, binary(node, "ADD", steps, start), (*update.shape[:indexed], 1)))
    indices = node.add(LayerType.Concat, coordinates, ConcatDescriptor(-1))
    return node.add(LayerType.ScatterNd, [x, indices, update])


@converts("REVERSE_SEQUENCE")
def _reverse_sequence(node: Node) -> Tensor:
    o, x = node.options("ReverseSequence"), node.input()
    rank = x.info.rank
    axis, batch_axis = checked_axis(o.SeqDim, rank), checked_axis(o.BatchDim, rank)
    expect(axis != batch_axis, "the sequence and batch axes are the same")
    lengths = _along(node, node.input(1), batch_axis, rank)
    steps = _along(node, positions(node, x.shape[axis], lengths), axis, rank)
    mirrored = binary(node, "SUB", binary(node, "SUB", lengths, node.constant(1, lengths)), steps)
    sources = node.add(LayerType.Select, [binary(node, "LESS", steps, lengths), mirrored, steps])
    return node.add(
        LayerType.GatherElements, [x, _spread(node, sources, x.shape)], GatherElementsDescriptor(axis)
    )


@converts("MATRIX_DIAG", "MATRIX_SET_DIAG")
def _matrix_diagonal(node: Node) -> Tensor:
    diagonal = node.input(node.operator == "MATRIX_SET_DIAG")
    expect(diagonal.shape, "the diagonal cannot be a scalar")
    *batch, length = diagonal.shape
    rest = node.input() if node.operator == "MATRIX_SET_DIAG" else node.constant(0, diagonal)
    height, width = rest.shape[-2:] if rest.info.rank >= 2 else (length, length)
    rows, columns = (
        node.add(LayerType.Range, [], RangeDescriptor(n), DataType.Signed32) for n in (height, width)
    )
    on_diagonal = binary(node, "EQUAL", _along(node, rows, 0, 2), columns)
    values = node.reshaped(diagonal, (*batch, length, 1) if height <= width else (*batch, 1, length))
    return node.add(LayerType.Select, [on_diagonal, values, rest])
