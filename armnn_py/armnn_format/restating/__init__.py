"""A network restated in the layers and forms that Arm NN has, with the same results.

Arm NN has no rank 0, so a scalar has shape [1] here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.errors import UnsupportedError
from ...core.tensor_info import TensorInfo
from ...graph import Graph, Layer, Tensor
from ...graph.folding import known_value
from ...layers import LayerType
from .. import schema
from . import elementwise, moving, spectral, weighted  # noqa: F401 - they register their rules
from .rule import Restatement, lacks

_MOST_AXES = 5


def needed_layers(
    layers: list[Layer], stop_at: Callable[[Tensor], bool] = lambda tensor: False
) -> list[Layer]:
    """The inputs, the outputs, and the layers that lead to an output."""
    wanted = {layer for layer in layers if layer.layer_type in (LayerType.Input, LayerType.Output)}
    for layer in reversed(layers):
        if layer in wanted and not (layer.outputs and all(map(stop_at, layer.outputs))):
            wanted.update(tensor.producer for tensor in layer.inputs)
    return [layer for layer in layers if layer in wanted]


def _is_known(tensor: Tensor) -> bool:
    return known_value(tensor) is not None


def restated_graph(graph: Graph) -> Graph:
    """What follows from constants and shapes is stored as a constant, whichever layers computed it."""
    if graph.initial_state:
        raise UnsupportedError(f"the .armnn format has no state, such as {next(iter(graph.initial_state))!r}")
    if free := [name for name, tensor in graph.given.items() if not tensor.info.is_fixed]:
        raise UnsupportedError(f"the .armnn format needs fixed shapes: parse with input_shapes for {free}")
    restated = Graph()
    tensors: dict[Tensor, Tensor] = {}
    lacking: dict[str, list[str]] = {}
    for layer in needed_layers(graph.layers, _is_known):
        if layer.layer_type is LayerType.Output:
            continue
        try:
            results = _restate(restated, layer, tensors)
        except UnsupportedError as error:
            lacking.setdefault(f"{layer.layer_type.name} {error}".strip(), []).append(layer.name)
            # Stand-ins, so that the layers after it are judged too.
            results = [
                restated.add_input(f"\0{len(restated.layers)}", _with_axis(y.info)) for y in layer.outputs
            ]
        tensors.update(zip(layer.outputs, results, strict=True))
    if lacking:
        listed = "; ".join(
            f"{what} ({names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''})"
            for what, names in lacking.items()
        )
        raise UnsupportedError(f"the .armnn format lacks these layers: {listed}")
    for name, tensor in graph.results.items():
        restated.add_output(name, tensors[tensor])
    return restated


def _with_axis(info: TensorInfo) -> TensorInfo:
    return info.with_shape(info.shape or (1,))


def _restate(restated: Graph, layer: Layer, tensors: dict[Tensor, Tensor]) -> list[Tensor]:
    for info in (tensor.info for tensor in layer.outputs):
        lacks(not info.is_fixed, "with a size that data decides")
        lacks(info.rank > _MOST_AXES, f"with more than {_MOST_AXES} axes")
        lacks(0 in info.shape, "with an empty tensor")
        lacks(max(info.shape, default=0) >= 1 << 31, "with an axis of 2**31 or more")
        lacks(info.data_type.name not in schema.DATA_TYPE.members, f"of {info.data_type.name}")
        lacks(info.axis is not None and any(info.offset), "with an offset a channel")
    if layer.layer_type is LayerType.Input:
        return [restated.add_input(layer.name, _with_axis(layer.outputs[0].info))]
    if all(map(_is_known, layer.outputs)):
        infos = [_with_axis(tensor.info) for tensor in layer.outputs]
        values: list[Any] = [known_value(tensor) for tensor in layer.outputs]
        return [
            restated.add_frozen(v.reshape(i.shape), i, layer.name) for v, i in zip(values, infos, strict=True)
        ]
    inputs = [tensors[tensor] for tensor in layer.inputs]
    lacks(not all(x.info.is_fixed and 0 not in x.shape for x in inputs), "after an empty or unsized tensor")
    return Restatement(restated, layer, inputs).results()
