"""A Debug layer after each input and each computed tensor."""

from ..graph import Graph, Tensor, is_static
from ..layers import DebugDescriptor, LayerType
from ..layers.control import has_free_rank


def add_debug(graph: Graph, output_file: str | None) -> None:
    layers, graph.layers = graph.layers, []
    shown: dict[Tensor, Tensor] = {}
    for guid, layer in enumerate(layers):
        layer.inputs = tuple([shown.get(tensor, tensor) for tensor in layer.inputs])
        graph.layers.append(layer)
        for slot, tensor in enumerate(layer.outputs):
            if has_free_rank(tensor):
                continue
            if not is_static(tensor) and layer.layer_type is not LayerType.Debug and tensor.info.axis is None:
                d = DebugDescriptor(guid, layer.name, slot, output_file)
                debug = graph.add_layer(LayerType.Debug, tensor, d, name=f"{layer.name}/Debug")
                debug.origins, shown[tensor] = (), debug.outputs[0]
