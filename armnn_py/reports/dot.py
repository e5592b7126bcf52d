"""A network as a Graphviz drawing."""

from __future__ import annotations

import re

from ..graph import Graph
from ..layers import LayerType


def _escaped(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r'([\\"{}|<>])', r"\\\1", printable).replace("&", "&amp;")


def to_dot(network: Graph) -> str:
    """Nodes show name, type and backend; edges show the tensor. Constants are listed in their reader."""
    drawn = [layer for layer in network.layers if layer.layer_type is not LayerType.Constant]
    numbers = {layer: number for number, layer in enumerate(drawn)}
    lines = ["digraph Optimized {", '    node [shape="record"];', "    edge [fontsize=8];"]
    for layer, number in numbers.items():
        rows = [f"LayerName : {origin.name}" for origin in layer.origins]
        rows += [f"LayerType : {layer.layer_type.name}", f"BackendID : {layer.backend}"]
        rows += [f"Constant : {tensor.info}" for tensor in layer.inputs if tensor.value is not None]
        details = "".join(_escaped(row) + r"\l" for row in rows)
        lines.append(f'    {number} [label="{{{layer.layer_type.name}|{details}}}"];')
        lines += [
            f'    {numbers[tensor.producer]} -> {number} [label="{_escaped(str(tensor.info))}"];'
            for tensor in layer.inputs
            if tensor.value is None
        ]
    return "\n".join([*lines, "}\n"])
