"""Operators that read or write by index."""

from __future__ import annotations

from .... import layers
from ....core.errors import require
from ....core.sizes import dims
from ....layers import LayerType, ScatterNdFunction
from ....layers.shapes import checked_axis
from ...builder import GraphBuilder
from ...values import I64, Value, stack
from ..table import choice, operator, operators

operators({
    "Gather": lambda x, indices, *, axis=0: x.take(indices, axis),
    "GatherElements": lambda x, indices, *, axis=0: gather_elements(x, indices, axis),
    "GatherND": lambda x, indices, *, batch_dims=0: x.then(
        LayerType.GatherNd, layers.GatherNdDescriptor(batch_dims), indices
    ),
})  # fmt: skip

_REDUCTIONS = {
    "none": ScatterNdFunction.Update,
    "add": ScatterNdFunction.Add,
    "mul": ScatterNdFunction.Mul,
    "max": ScatterNdFunction.Max,
    "min": ScatterNdFunction.Min,
}


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    return x.then(LayerType.GatherElements, layers.GatherElementsDescriptor(axis), indices)


@operator("ScatterND")
def scatter(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if reduction == "mean":
        dtype = x.dtype
        x, updates = (v.floating() if dtype.kind == "f" else v.cast(I64) for v in (x, updates))
        counts = scatter(
            x.like(1).broadcast(x.shape), indices, x.like(1).broadcast(updates.shape), reduction="add"
        )
        sums = scatter(x, indices, updates, reduction="add")
        return (sums / counts if x.dtype.kind == "f" else sums // counts).cast(dtype)
    descriptor = layers.ScatterNdDescriptor(choice("reduction", reduction, _REDUCTIONS))
    data, changes = (v.plain() if reduction == "none" else v.widened() for v in (x, updates))
    return data.then(LayerType.ScatterNd, descriptor, indices, changes).cast(x.dtype)


@operator("ScatterElements", "Scatter")
def _scatter_elements(
    g: GraphBuilder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    require(indices.rank == x.rank, f"indices {indices.shape} and data {x.shape} differ in rank")
    coordinates = [g.range(size, indices.dtype).along(i, x.rank) for i, size in enumerate(indices.shape)]
    coordinates[checked_axis(axis, x.rank)] = indices
    rows = stack([c.broadcast(indices.shape).reshape((indices.size,)) for c in coordinates], 1)
    require(dims.shapes_may_equal(updates.shape, indices.shape), "indices and updates differ in shape")
    return scatter(x, rows, updates.reshape((updates.size,)), reduction=reduction)


@operator("TensorScatter")
def _tensor_scatter(
    g: GraphBuilder,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = checked_axis(axis, cache.rank)
    positions = g.range(update.shape[axis]).along(axis, cache.rank)
    positions = positions + starts.along(0, cache.rank) if starts else positions
    if choice("mode", mode, {"linear": False, "circular": True}):
        positions = positions % cache.shape[axis]
    return _scatter_elements(g, cache, positions.broadcast(update.shape), update, axis=axis)


@operator("OneHot")
def _one_hot(g: GraphBuilder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    (classes,), indices = depth.cast(I64).sizes(), indices.cast(I64)
    indices = (indices < 0).where(indices + classes, indices)  # ONNX Runtime does so in opset 9 too
    hot = indices.unsqueeze(axis).eq(g.range(classes).along(axis, indices.rank + 1))
    return hot.where(values.at(1), values.at(0))


@operator("ReverseSequence")
def _reverse_sequence(
    g: GraphBuilder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    steps, ends = g.range(x.shape[time_axis]).along(time_axis, x.rank), lengths.along(batch_axis, x.rank)
    return gather_elements(x, (steps < ends).where(ends - 1 - steps, steps).broadcast(x.shape), time_axis)
