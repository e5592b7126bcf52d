"""Counts that data decides stay with the backend, so that a run need not return to Python for each.

Tensors with such a count of rows are padded. Where the most that they can have would be much work, they get
room for fewer, and an If sends the runs that overflow it through the layers as they were, stage by stage.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..backend.base import Room
from ..core.sizes import dims
from ..graph import Graph, Tensor, gives_size
from ..graph.copying import Copier
from ..layers import IfDescriptor, LayerType, SliceDescriptor
from ..layers.control import CONTROL
from ..network import network_of
from .padding import CannotPadError, Padded, Padding
from .rewriting import remove_dead_layers


def keep_counts(graph: Graph, room: Room) -> Graph:
    """Gives a graph of one stage, and perhaps an If after it; or else the same graph."""
    if not any(map(gives_size, graph.layers)) or any(x.layer_type in CONTROL for x in graph.layers):
        return graph
    for rows in (room.rows, room.rows // 4):  # wide rows may fit if there are fewer
        try:
            padding = Padding(graph, room._replace(rows=rows))
        except CannotPadError:
            continue
        padded, results = padding.copier.graph, padding.results
        outputs = _or_by_stages(padding, padding.fits) if padding.fits else _cut(padded, results)
        for name, tensor in outputs.items():
            padded.add_output(name, tensor)
        padded.inputs = {name: padded.inputs[name] for name in graph.inputs}
        padded.initial_state, padded.description = dict(graph.initial_state), graph.description
        padded.stored_bytes += graph.stored_bytes
        remove_dead_layers(padded)
        return padded
    return graph


def _cut(graph: Graph, results: Mapping[str, Padded]) -> dict[str, Tensor]:
    """Each without its dead rows. The runtime does that as it hands them over."""
    sizes = {
        count: graph.measure(count) for count in dict.fromkeys(x.live for x in results.values()) if count
    }
    outputs = {}
    for name, (tensor, axis, count) in results.items():
        if count:
            shape: dims.Shape = (*tensor.shape[:axis], sizes[count], *tensor.shape[axis + 1 :])
            layer = graph.add_layer(LayerType.Slice, tensor, SliceDescriptor((0,) * len(shape), shape))
            layer.origins, (tensor,) = (), layer.outputs
        outputs[name] = tensor
    return outputs


def _or_by_stages(padding: Padding, fits: Tensor) -> dict[str, Tensor]:
    """Both branches take what the layers after a count read, and then the padded results and their counts."""
    late = {name: x for name, x in padding.results.items() if padding.source.outputs[name] in padding.late}
    staged = Copier()
    for layer in (x for x in padding.source.layers if x in padding.late):
        staged.with_sources(layer.inputs)
        staged.copy(layer)
    sinks = staged.graph.outputs
    staged.graph.outputs = {name: sinks[name] for name in padding.source.outputs if name in sinks}
    made = list(dict.fromkeys(tensor for x in late.values() for tensor in (x.tensor, x.live) if tensor))
    _add_inputs(staged.graph, made)
    operands, passing = [*(padding.copier.copies[x] for x in staged.reads), *made], Graph()
    inner = _add_inputs(passing, operands)
    results = {
        name: Padded(inner[x], axis, count and inner[count]) for name, (x, axis, count) in late.items()
    }
    for name, tensor in _cut(passing, results).items():
        passing.add_output(name, tensor)
    branches = IfDescriptor(network_of(passing), network_of(staged.graph))
    choice = padding.copier.graph.add_layer(LayerType.If, [fits, *operands], branches, name="counts fit")
    choice.origins = ()
    return {name: x.tensor for name, x in padding.results.items()} | dict(
        zip(late, choice.outputs, strict=True)
    )


def _add_inputs(graph: Graph, tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    return {x: graph.add_input(str(len(graph.inputs)), x.info) for x in tensors}
