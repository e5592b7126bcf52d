"""Leaves out the nodes that the wanted tensors do not need, which then need not be supported."""

from __future__ import annotations

from collections.abc import Container, Sequence

from onnx import GraphProto, ValueInfoProto

from ...core.errors import require
from .graphs import _in_order, _reads


def cut_model(graph: GraphProto, names: Sequence[str], kept_inputs: Container[str]) -> None:
    needed, nodes, declared = set(names), [], {entry.name: entry for entry in graph.output}
    for node in reversed(list(_in_order(graph.node))):
        if needed.intersection(node.output):
            needed.update(filter(None, _reads(node)))
            nodes.append(node)
    known = {y for x in nodes for y in x.output}
    known.update((x.name for x in graph.input), (x.name for x in graph.initializer))
    for name in names:
        require(name and name in known, f"outputs names {name!r}, but the model has no such tensor")
    inputs = [x for x in graph.input if x.name in needed or x.name in kept_inputs]
    outputs = [declared.get(name) or ValueInfoProto(name=name) for name in names]
    for field, entries in ((graph.node, nodes[::-1]), (graph.input, inputs), (graph.output, outputs)):
        del field[:]
        field.extend(entries)  # type: ignore[arg-type]
