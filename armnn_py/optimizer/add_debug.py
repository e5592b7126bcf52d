"""A Debug layer after each input and each computed tensor."""

from ..layers import DebugDescriptor, LayerType
from ..network import Network, Tensor


def add_debug(network: Network, output_file: str | None) -> None:
    layers, network._layers = network._layers, []
    shown: dict[Tensor, Tensor] = {}
    for guid, layer in enumerate(layers):
        layer.inputs = tuple([shown.get(tensor, tensor) for tensor in layer.inputs])
        network._layers.append(layer)
        for slot, tensor in enumerate(layer.outputs):
            if not tensor._static and layer.layer_type is not LayerType.Debug and tensor.info.axis is None:
                d = DebugDescriptor(guid, layer.name, slot, output_file)
                debug = network.add_layer(LayerType.Debug, tensor, d, name=f"{layer.name}/Debug")
                debug.origins, shown[tensor] = (), debug.outputs[0]
