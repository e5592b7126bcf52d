"""The one way in which passes change a graph: a sweep that offers each layer to a rule."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.sizes.dims import Size
from ..core.tensor_info import ElementType, TensorInfo
from ..graph import Declared, Graph, Layer, Origin, Tensor
from ..graph.nodes import drop_values
from ..layers import LayerType, ReshapeDescriptor
from ..layers.control import CONTROL
from ..layers.definition import DEFINITIONS, Descriptor, canonical

# Layers that stay although nothing reads them. Later layers may use the sizes that an If or Loop measures.
ROOTS = (LayerType.Input, LayerType.Output, LayerType.Debug, LayerType.Map, LayerType.Unmap, *CONTROL)
CONVOLUTIONS = (
    LayerType.Convolution2d, LayerType.TransposeConvolution2d, LayerType.DepthwiseConvolution2d,
    LayerType.Convolution3d,
)  # fmt: skip
WEIGHTED = (*CONVOLUTIONS, LayerType.FullyConnected)


def meaning(layer: Layer) -> tuple[LayerType, Any]:
    """The layer's type and descriptor, with older spellings such as Addition or Permute resolved."""
    return canonical(layer.layer_type, layer.descriptor)


class Editor:
    """What a rule may ask and do while the sweep stands at `layer`. Earlier layers are already rewritten.

    A rule adds nothing unless it goes on to replace the layer.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.layers = graph.layers  # as the sweep found them
        self.uses = Counter(tensor for layer in graph.layers for tensor in layer.inputs)
        self.layer: Layer
        self.seen: dict[Hashable, Any] = {}  # a rule's own notes, for one sweep
        self.successors: dict[Layer, Layer] = {}  # the new layer that does an old one's work
        self._heirs: dict[Layer, Layer] = {}  # of the removed layers, in the order of their removal

    def feeder(self, tensor: Tensor, *layer_types: LayerType, sole: bool = True) -> Layer | None:
        """The tensor's producer if it means one of these types and, with `sole`, has no other reader."""
        matches = meaning(tensor.producer)[0] in layer_types
        return tensor.producer if matches and (not sole or self.uses[tensor] == 1) else None

    def is_alive(self, layer: Layer) -> bool:
        return layer not in self._heirs

    def add(
        self,
        layer_type: LayerType,
        inputs: Tensor | Iterable[Tensor],
        descriptor: Descriptor | None = None,
        *,
        output: Declared = None,
        replaces: Layer | None = None,
    ) -> Tensor:
        return self.add_layer(layer_type, inputs, descriptor, [output], replaces).outputs[0]

    def add_layer(
        self,
        layer_type: LayerType,
        inputs: Tensor | Iterable[Tensor],
        descriptor: Descriptor | None,
        outputs: Sequence[Declared],
        replaces: Layer | None = None,
    ) -> Layer:
        """The new layer takes over the name and the origins of the one that it `replaces`.

        The origins of other layers that become needless go to the producer of the rule's result.
        """
        name = replaces.name if replaces else f"{self.layer.name}/{layer_type.name}"
        layer = self.graph.add_layer(layer_type, inputs, descriptor, outputs=outputs, name=name)
        layer.origins = ()
        if replaces:
            self.successors[replaces] = layer
        self.uses.update(layer.inputs)
        return layer

    def redo(
        self, layer: Layer, inputs: Iterable[Tensor], descriptor: Descriptor | None = None
    ) -> tuple[Tensor, ...]:
        """The layer again, on other inputs. A new descriptor belongs to its `meaning`."""
        layer_type, descriptor = (
            (meaning(layer)[0], descriptor) if descriptor else (layer.layer_type, layer.descriptor)
        )
        outputs = [tensor.info.element for tensor in layer.outputs]
        return self.add_layer(layer_type, inputs, descriptor, outputs, layer).outputs

    def reshape(self, tensor: Tensor, shape: Sequence[Size]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        return self.add(LayerType.Reshape, tensor, ReshapeDescriptor(tuple(shape)))

    def constant(self, value: np.ndarray, element: ElementType) -> Tensor:
        """Copies the array only if its type or its order differs."""
        stored = np.asarray(value, element.data_type.dtype, order="C")
        return self.graph.add_frozen(stored, TensorInfo(stored.shape, element), f"{self.layer.name}/constant")

    def once(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        """`make()`, shared with the other layers that ask for this key."""
        if key not in self.seen or not self.is_alive(self.seen[key].producer):
            self.seen[key] = make()
        return self.seen[key]

    def _remove(self, layer: Layer, heir: Layer) -> None:
        """Takes back the reads of a replaced layer, and of those that only it kept alive."""
        pending = [layer]
        while pending:
            removed = pending.pop()
            self._heirs[removed] = self.successors.get(removed, heir)
            drop_values(removed)
            for tensor in removed.inputs:
                self.uses[tensor] -= 1
                producer = tensor.producer
                if producer.layer_type not in ROOTS and not any(map(self.uses.get, producer.outputs)):
                    pending.append(producer)

    def _pass_on_origins(self, layers: Sequence[Layer]) -> None:
        """Once a sweep: a chain that collapses into one layer would copy its origins at every link."""
        for removed, heir in reversed(self._heirs.items()):
            self._heirs[removed] = self._heirs.get(heir, heir)
        origins: dict[Layer, list[Origin]] = defaultdict(list)
        for layer in layers:
            if layer.layer_type is not LayerType.Constant:
                origins[self._heirs.get(layer, layer)] += layer.origins
        for heir in set(self._heirs.values()):
            heir.origins = tuple(origins[heir])


# Gives the tensor or tensors that replace the layer's outputs, or None to keep the layer.
Rule: TypeAlias = Callable[[Editor, Layer], Tensor | Sequence[Tensor] | None]


class Pass(NamedTuple):
    rule: Rule
    layer_types: frozenset[LayerType]  # those that the rule is offered
    needs: frozenset[LayerType]  # a network without any of these is not swept


def _with_spellings(layer_types: Iterable[LayerType]) -> frozenset[LayerType]:
    wanted = set(layer_types)
    for layer_type, definition in DEFINITIONS.items():
        if definition.spells and definition.spells(definition.checked_descriptor(None))[0] in wanted:
            wanted.add(layer_type)
    return frozenset(wanted)


def rewrites(*layer_types: LayerType, needs: Iterable[LayerType] = ()) -> Callable[[Rule], Pass]:
    """Makes a rule a pass over the layers that mean one of these types."""
    return lambda rule: Pass(rule, _with_spellings(layer_types), _with_spellings(needs or layer_types))


def rewrite(graph: Graph, one: Pass) -> bool:
    """Sweeps once, in linear time, and says whether anything changed."""
    editor = Editor(graph)
    layers, graph.layers = graph.layers, []
    replacements: dict[Tensor, Tensor] = {}
    for layer in layers:
        if replacements:
            layer.inputs = tuple([replacements.get(tensor, tensor) for tensor in layer.inputs])
        editor.layer = layer
        result = one.rule(editor, layer) if layer.layer_type in one.layer_types else None
        if result is None:
            graph.layers.append(layer)
            continue
        for old, new in zip(layer.outputs, [result] if isinstance(result, Tensor) else result, strict=True):
            if old.info.is_fixed or old.info.rank != new.info.rank:  # its shape may have been declared
                new = editor.reshape(new, old.shape)
            replacements[old] = new
            editor.uses[new] += editor.uses.pop(old, 0)
        editor._remove(
            layer, max(map(replacements.__getitem__, layer.outputs), key=editor.uses.__getitem__).producer
        )
    if replacements:
        editor._pass_on_origins(layers)
        remove_dead_layers(graph)
    return bool(replacements)


def remove_dead_layers(graph: Graph) -> None:
    alive: set[Layer] = set()
    for layer in reversed(graph.layers):
        if layer in alive or layer.layer_type in ROOTS:
            alive.add(layer)
            alive.update([tensor.producer for tensor in layer.inputs])
        else:
            drop_values(layer)
    graph.keep(alive.__contains__)
