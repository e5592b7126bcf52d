"""Layers in execution order, with every tensor's shape inferred as it is added."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.description import Description
from ..core.errors import ArmnnError, InvalidArgumentError, NeedsSizes, require
from ..core.resources import limits, over_limit
from ..core.sizes.dims import MEASURED, Dim, Shape, symbol
from ..core.tensor_info import DataType, ElementType, TensorInfo, check_size
from ..layers import LayerType
from ..layers.control import CONTROL, has_free_rank
from ..layers.definition import Definition, Descriptor, definition_of
from ..layers.plumbing import Subnetwork
from .folding import known_value
from .nodes import Layer, Origin, Tensor, gives_size

# What a caller says of an output: nothing, its type, or its type and a shape to check.
Declared: TypeAlias = DataType | ElementType | TensorInfo | None
_SHAPE_READERS = (LayerType.Shape, LayerType.Rank)
_NEVER_STATIC = (LayerType.Input, LayerType.StandIn, LayerType.Debug, LayerType.PreCompiled, *CONTROL)


class Graph:
    """A layer's inputs exist before it, so there are no cycles. The ends include state and measured sizes."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Layer] = {}
        self.initial_state: dict[str, np.ndarray] = {}  # each is an input and an output under its name
        self.description = Description()
        self.stored_bytes = 0  # of the constants given
        self.folded_bytes = 0  # of the values computed from them
        self._labels: set[str] = set()  # of its If and Loop layers

    @property
    def given(self) -> dict[str, Tensor]:
        """The inputs that a caller gives."""
        return {name: tensor for name, tensor in self.inputs.items() if name not in self.initial_state}

    @property
    def results(self) -> dict[str, Tensor]:
        """The outputs that a caller gets."""
        sinks = {name: sink for name, sink in self.outputs.items() if name not in self.initial_state}
        return {name: sink.inputs[0] for name, sink in sinks.items() if not gives_size(sink)}

    @property
    def input_shapes(self) -> dict[str, Shape]:
        return {name: tensor.shape for name, tensor in self.inputs.items()}

    def add_input(self, name: str, info: TensorInfo) -> Tensor:
        require(
            isinstance(name, str) and isinstance(info, TensorInfo), "an input needs a name and a TensorInfo"
        )
        require(name not in self.inputs, f"there is already an input or state named {name!r}")
        self.inputs[name] = self.append(LayerType.Input, None, name, (), [info]).outputs[0]
        return self.inputs[name]

    def add_output(self, name: str, tensor: Tensor) -> None:
        require(isinstance(name, str), f"an output's name must be a string, not {name!r}")
        require(name not in self.outputs, f"there is already an output or state named {name!r}")
        self.outputs[name] = self.append(LayerType.Output, None, name, self.own([tensor]), [])

    def add_layer(
        self,
        layer_type: LayerType,
        inputs: Tensor | Iterable[Tensor],
        descriptor: Descriptor | None = None,
        *,
        outputs: Sequence[Declared] | None = None,
        name: str = "",
    ) -> Layer:
        """Adds a layer. An output that is not declared takes its type from the inputs."""
        definition = definition_of(layer_type)
        name = name or f"{layer_type.name}_{len(self.layers)}"
        try:
            tensors = self.own(inputs if isinstance(inputs, Iterable) else [inputs])
            if any(map(has_free_rank, tensors)):
                raise NeedsSizes("it reads a tensor whose rank differs between the branches of an If")
            descriptor = definition.checked_descriptor(descriptor)
            if layer_type in CONTROL:
                descriptor = self._adopted(descriptor)
            infos = definition.infer(descriptor, [t.info for t in tensors], lambda i: known_value(tensors[i]))
            if outputs is not None:
                require(len(outputs) == len(infos), f"gives {len(infos)} output(s), not {len(outputs)}")
                infos = [_declared(definition, *pair) for pair in zip(infos, outputs, strict=True)]
        except ArmnnError as error:
            raise type(error)(f"{layer_type.name} layer {name!r}: {error}") from None
        return self.append(layer_type, descriptor, name, tensors, infos)

    def _adopted(self, descriptor: Any) -> Any:
        """With a label of its own, and copies of its networks, which their maker may go on changing."""
        if descriptor.label and descriptor.label not in self._labels:
            return descriptor
        label = next(x for n in itertools.count(len(self._labels)) if (x := str(n)) not in self._labels)
        return dataclasses.replace(descriptor._copied(), label=label)

    def measure(self, count: Tensor) -> Dim:
        """A free dimension that each run takes from a tensor of one integer. Later layers may use it."""
        name = f"{MEASURED}{len(self.outputs)}"
        self.add_output(name, count)
        return symbol(name)

    def own(self, tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        tensors = tuple(tensors)
        for tensor in tensors:
            if not (isinstance(tensor, Tensor) and tensor.producer._owner is self):
                raise InvalidArgumentError(f"{tensor!r} is not a tensor of this network")
        return tensors

    def add_frozen(self, value: np.ndarray, info: TensorInfo, name: str = "") -> Tensor:
        """Adds a constant without copying it; nobody may write to it afterwards."""
        value.flags.writeable = False
        tensor = self.append(LayerType.Constant, None, name or "constant", (), [info]).outputs[0]
        tensor.value = value
        self.stored_bytes += value.nbytes
        return tensor

    def append(
        self,
        layer_type: LayerType,
        descriptor: Any,
        name: str,
        inputs: tuple[Tensor, ...],
        infos: Sequence[TensorInfo],
    ) -> Layer:
        layer = Layer(layer_type, descriptor, name, inputs, (), (Origin(name, layer_type),), "", self)
        if len(self.layers) >= limits.layers:
            raise over_limit("layers", "the network has too many layers")
        for info in infos:
            check_size(info, layer)
        static = layer_type in _SHAPE_READERS or (
            layer_type not in _NEVER_STATIC and all(tensor._static for tensor in inputs)
        )
        layer.outputs = tuple(Tensor(info, layer, None, static) for info in infos)
        self.layers.append(layer)
        if layer_type in CONTROL:
            self._labels.add(descriptor.label)
        return layer

    def with_inner_graphs(self) -> Iterator[Graph]:
        """Itself, and then the branches and bodies of its layers, and theirs."""
        yield self
        for layer in self.layers:
            for network in layer.descriptor._networks().values() if layer.layer_type in CONTROL else ():
                yield from graph_of(network).with_inner_graphs()

    def keep(self, wanted: Callable[[Layer], bool]) -> None:
        self.layers = [layer for layer in self.layers if wanted(layer)]


def graph_of(network: Subnetwork) -> Graph:
    return network._graph


def element_of(declared: Declared) -> ElementType:
    if isinstance(declared, TensorInfo):
        return declared.element
    return declared if isinstance(declared, ElementType) else ElementType(declared)  # type: ignore[arg-type]


def _declared(definition: Definition, inferred: TensorInfo, declared: Declared) -> TensorInfo:
    if declared is None:
        return inferred
    if not isinstance(declared, TensorInfo):
        return TensorInfo(inferred.shape, element_of(declared))
    free = (
        definition.any_output_shape and declared.is_fixed and declared.num_elements == inferred.num_elements
    )
    if free or definition.layer_type is LayerType.StandIn:
        return declared
    if not definition.accepts_shape(inferred, declared):
        raise InvalidArgumentError(
            f"its output has shape {inferred.shape}, not the declared {declared.shape}"
        )
    return declared if inferred.rank != declared.rank else TensorInfo(inferred.shape, declared.element)
