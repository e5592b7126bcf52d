"""Where Arm NN's networks differ from ours, for its files and for the PyArmNN module alike."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.errors import require
from ..core.tensor_info import DataType, ElementType
from ..graph import Graph, Tensor
from ..layers import ConcatDescriptor, LayerType

# Arm NN's optimizer gives this to every QAsymmU8 Softmax, whatever was declared.
SOFTMAX_OUTPUT = ElementType(DataType.QAsymmU8, 1 / 256, 0)

_GATES = ("Input", "Forget", "Cell", "Output")


def lstm_parameter_names(switched_on: Callable[[str], Any], projection_bias: bool) -> list[str]:
    """Arm NN's names for an LSTM's inputs from the fourth on. `switched_on` takes a descriptor's field."""
    gates = _GATES[bool(switched_on("cifg_enabled")) :]
    names = [f"{source}To{gate}Weights" for source in ("Input", "Recurrent") for gate in gates]
    if switched_on("peephole_enabled"):
        names += [f"CellTo{gate}Weights" for gate in gates if gate != "Cell"]
    names += ["CellBias" if gate == "Cell" else f"{gate}GateBias" for gate in gates]
    if switched_on("projection_enabled"):
        names += ["ProjectionWeights"] + ["ProjectionBias"] * projection_bias
    if switched_on("layer_norm_enabled"):
        names += [f"{gate}LayerNormWeights" for gate in gates]
    return names


def from_old_depthwise(weights: np.ndarray) -> np.ndarray:
    """[M, I, H, W], the layout before 21.08, to [1, H, W, I * M]."""
    multiplier, channels, height, width = weights.shape
    return weights.transpose(2, 3, 1, 0).copy().reshape(1, height, width, channels * multiplier)


def to_old_depthwise(weights: np.ndarray, channels: int) -> np.ndarray:
    return weights.reshape(*weights.shape[1:3], channels, -1).transpose(3, 2, 0, 1)


def concatenate_at(
    graph: Graph,
    views: list[tuple[tuple[int, ...], Tensor]],
    element: ElementType,
    name: str,
    axis: int = 0,
) -> Tensor:
    """Concatenates tensors by their origins, which may form a grid. All agree on the axes before `axis`."""
    require(views, f"Concat layer {name!r} has no inputs")
    if axis == len(views[0][0]):
        require(len(views) == 1, f"inputs of Concat layer {name!r} have the same origin")
        require(views[0][1].info.rank == axis, f"the inputs of Concat layer {name!r} must have rank {axis}")
        return views[0][1]
    pieces, end = [], 0
    for start, group in itertools.groupby(
        sorted(views, key=lambda view: view[0]), lambda view: view[0][axis]
    ):
        require(start == end, f"the origins of Concat layer {name!r} leave a gap or overlap on axis {axis}")
        pieces.append(concatenate_at(graph, list(group), element, name, axis + 1))
        end += pieces[-1].shape[axis]
    if len(pieces) == 1 and (axis or pieces[0].info.element == element):
        return pieces[0]
    return graph.add_layer(
        LayerType.Concat, pieces, ConcatDescriptor(axis), outputs=[element], name=name
    ).outputs[0]
