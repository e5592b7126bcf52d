"""Cutting a graph to the tensors that a caller wants."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.errors import require
from .free_sizes import bare_symbols, used_symbols
from .nodes import gives_size
from .structure import Graph


def cut_to(graph: Graph, names: Sequence[str]) -> None:
    """Each name is an output's, or a layer's that has one output. Inputs that they do not need go too."""
    tensors = {x.name: x.outputs[0] for x in graph.layers if len(x.outputs) == 1} | graph.results
    for name in names:
        require(name in tensors, f"outputs names {name!r}, but the model has no such tensor")
    ends = graph.outputs.items()
    graph.outputs = {name: sink for name, sink in ends if name in graph.initial_state or gives_size(sink)}
    for name in names:
        graph.add_output(name, tensors[name])
    needed = set(graph.outputs.values())
    for layer in reversed(graph.layers):
        if layer in needed:
            needed.update(x.producer for x in layer.inputs)
    unread = [x for x in graph.given.values() if x.producer not in needed]
    layers = graph.layers
    graph.keep(needed.__contains__)
    # An input stays if only its shape is needed.
    lacking = used_symbols(graph) - bare_symbols(x for x in graph.inputs.values() if x not in unread).keys()
    needed.update(tensor.producer for name, (tensor, _) in bare_symbols(unread).items() if name in lacking)
    needed.update(graph.inputs[name].producer for name in graph.initial_state)
    graph.layers = [layer for layer in layers if layer in needed]
    graph.inputs = {name: x for name, x in graph.inputs.items() if x.producer in needed}
