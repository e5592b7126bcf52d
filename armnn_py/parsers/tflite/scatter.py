"""STABLEHLO_SCATTER, which JAX's and PyTorch's converters write for assignments by index."""

from __future__ import annotations

import math

from ...core.errors import UnsupportedError
from ...core.sizes.dims import shapes_may_equal
from ...graph import Tensor
from ...layers import LayerType, ScatterNdDescriptor, ScatterNdFunction
from ..values import BOOL, I64, concat
from .elementwise import STABLEHLO_BINARY
from .node import Node, converts
from .reader import expect

_FUNCTIONS = {
    "ADD": ScatterNdFunction.Add,
    "MAXIMUM": ScatterNdFunction.Max,
    "MINIMUM": ScatterNdFunction.Min,
    "MUL": ScatterNdFunction.Mul,
}


def _function(node: Node, index: int) -> ScatterNdFunction:
    """What the subgraph does with an old value and an update. Without operators it takes the update."""
    subgraphs = node.scope.conversion.file.subgraphs
    expect(0 <= index < len(subgraphs), f"there is no subgraph {index}")
    inputs, outputs, operators = subgraphs[index][1:]
    if not operators and outputs != inputs[:1]:
        return ScatterNdFunction.Update
    if (
        len(operators) == 1
        and operators[0].name in STABLEHLO_BINARY
        and set(operators[0].inputs) == set(inputs)
    ):
        return _FUNCTIONS[STABLEHLO_BINARY[operators[0].name]]
    raise UnsupportedError("an update may only replace, add, multiply, or take the larger or the smaller")


@converts("STABLEHLO_SCATTER")
def _scatter(node: Node) -> Tensor:
    """Each element of the updates gets its place in the flattened input. Those outside it are dropped."""
    o, g = node.options("StablehloScatter"), node.builder
    x, indices, updates = node.value(0).plain(), node.value(1).cast(I64), node.value(2).plain()
    windows, inserted = o.integers("UpdateWindowDims"), o.integers("InsertedWindowDims")
    started, vector_axis = o.integers("ScatterDimsToOperandDims"), o.IndexVectorDim
    function = _function(node, o.UpdateComputationSubgraphIndex)
    indices = indices.unsqueeze(-1) if vector_axis == indices.rank else indices.move_axis(vector_axis, -1)
    spanned = [axis for axis in range(x.rank) if axis not in inserted]
    batch = [axis for axis in range(updates.rank) if axis not in windows]
    fits = len(spanned) == len(windows) == updates.rank - len(batch) and len(batch) == indices.rank - 1
    fits = fits and len(set(started) & set(range(x.rank))) == len(started)
    expect(fits, f"its axes do not fit the shapes {x.shape}, {indices.shape} and {updates.shape}")
    updates = updates.transpose(batch + windows)
    leading = updates.shape[: len(batch)]
    expect(
        shapes_may_equal(indices.shape, (*leading, len(started))), f"the indices cannot be {indices.shape}"
    )
    indices = indices.reshape((*leading, len(started)))
    window = dict(zip(spanned, updates.shape[len(batch) :], strict=True))
    places, inside = g.constant(0, I64), g.constant(True, BOOL)
    for axis, size in enumerate(x.shape):
        coordinates = g.constant(0, I64)
        if axis in started:
            starts = indices.at(started.index(axis), -1)
            coordinates = starts.reshape((*starts.shape, *[1] * len(windows)))
        if axis in window:
            coordinates += g.range(window[axis]).along(len(batch) + spanned.index(axis), updates.rank)
        inside &= (coordinates >= 0) & (coordinates < size)
        places += coordinates * math.prod(x.shape[axis + 1 :])
    places = inside.where(places, x.size).broadcast(updates.shape).reshape((updates.size, 1))
    flat = concat([x.reshape((x.size,)), g.constant([0], x.dtype)], 0)  # the last element takes the dropped
    y = flat.then(
        LayerType.ScatterNd, ScatterNdDescriptor(function), places, updates.reshape((updates.size,))
    )
    return y.part(0, 0, x.size).reshape(x.shape).tensor
