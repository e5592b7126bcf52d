"""The one way in which passes change a network: a sweep that offers each layer to a rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..layers import LayerType
from ..layers.definition import Descriptor, canonical
from ..network import Declared, Layer, Network, Tensor

# Layers that stay although nothing reads them.
_ROOTS = (LayerType.Input, LayerType.Output, LayerType.Debug, LayerType.Map, LayerType.Unmap)


def meaning(layer: Layer) -> tuple[LayerType, Any]:
    """The layer's type and descriptor, with older spellings such as Addition or Permute resolved."""
    return canonical(layer.layer_type, layer.descriptor)


class Editor:
    """What a rule may ask and do while the sweep stands at `layer`. Earlier layers are already rewritten."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.uses = Counter(tensor for layer in network._layers for tensor in layer.inputs)
        self.layer: Layer

    def feeder(self, tensor: Tensor, *layer_types: LayerType, sole: bool = True) -> Layer | None:
        """The tensor's producer if it means one of these types and, with `sole`, has no other reader."""
        matches = meaning(tensor.producer)[0] in layer_types
        return tensor.producer if matches and (not sole or self.uses[tensor] == 1) else None

    def add(
        self,
        layer_type: LayerType,
        inputs: Tensor | Iterable[Tensor],
        descriptor: Descriptor | None = None,
        *,
        output: Declared = None,
        replaces: Sequence[Layer] = (),
    ) -> Tensor:
        """Adds a layer. It takes the name of the first layer that it replaces, and the origins of all."""
        name = replaces[0].name if replaces else f"{self.layer.name}/{layer_type.name}"
        tensor = self.network.add(layer_type, inputs, descriptor, output=output, name=name)
        if replaces:
            tensor.producer.origins = tuple(dict.fromkeys(o for layer in replaces for o in layer.origins))
        self.uses.update(tensor.producer.inputs)
        return tensor

    def constant(self, value: np.ndarray, info: Declared = None) -> Tensor:
        return self.network.add_constant(value, info, f"{self.layer.name}/constant")

    def _release(self, layer: Layer) -> None:
        """Takes back the reads of a replaced layer, and of those that only it kept alive."""
        pending = [layer]
        while pending:
            for tensor in pending.pop().inputs:
                self.uses[tensor] -= 1
                producer = tensor.producer
                if producer.layer_type not in _ROOTS and not any(self.uses[t] for t in producer.outputs):
                    pending.append(producer)


# Gives the tensor or tensors that replace the layer's outputs, or None to keep the layer.
Rule: TypeAlias = Callable[[Editor, Layer], Tensor | Sequence[Tensor] | None]


def rewrite(network: Network, rule: Rule) -> bool:
    """Sweeps once, in linear time, and says whether anything changed."""
    editor = Editor(network)
    layers, network._layers = network._layers, []
    replacements: dict[Tensor, Tensor] = {}
    for layer in layers:
        if replacements:
            layer.inputs = tuple(replacements.get(tensor, tensor) for tensor in layer.inputs)
        editor.layer = layer
        result = rule(editor, layer)
        if result is None:
            network._layers.append(layer)
            continue
        for old, new in zip(layer.outputs, [result] if isinstance(result, Tensor) else result, strict=True):
            replacements[old] = new
            editor.uses[new] += editor.uses.pop(old, 0)
        editor._release(layer)
    if replacements:
        remove_dead_layers(network)
    return bool(replacements)


def remove_dead_layers(network: Network) -> None:
    alive: set[Layer] = set()
    for layer in reversed(network._layers):
        if layer.layer_type in _ROOTS or layer in alive:
            alive.add(layer)
            alive.update(tensor.producer for tensor in layer.inputs)
    network._keep(alive.__contains__)
