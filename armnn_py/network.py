"""The graph API: layers in execution order, with every tensor's shape inferred as it is added."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .dims import MEASURED, Binding, Dim, Shape, symbol
from .errors import ArmnnError, InvalidArgumentError, require
from .folding import known_value
from .layers import LayerType
from .layers.definition import Definition, Descriptor, definition_of
from .resources import limits, over_limit
from .tensor_info import DataType, ElementType, TensorInfo, check_size

# What a caller says of an output: nothing, its type, or its type and a shape to check.
Declared: TypeAlias = DataType | ElementType | TensorInfo | None


class Origin(NamedTuple):
    """A layer of the network as the user built it."""

    name: str
    layer_type: LayerType


@dataclass(eq=False, repr=False)
class Tensor:
    """An output of a layer. `value` is set for constants."""

    info: TensorInfo
    producer: Layer
    value: np.ndarray | None = None
    _static: bool = False  # follows from constants and shapes alone
    _known: np.ndarray | None = None  # kept by `known_value`

    @property
    def shape(self) -> Shape:
        return self.info.shape

    def __repr__(self) -> str:
        return f"Tensor({self.producer.name!r}, {self.info!r})"


@dataclass(eq=False, repr=False)
class Layer:
    layer_type: LayerType
    descriptor: Any
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...] = ()
    origins: tuple[Origin, ...] = ()  # the layers whose work this one does
    backend: str = ""  # set by `optimize`
    _network: Network | None = field(default=None)

    def __repr__(self) -> str:
        return f"{self.layer_type.name} layer {self.name!r}"


class Network:
    """A graph under construction. A layer's inputs exist before it, so there are no cycles."""

    def __init__(self) -> None:
        self._layers: list[Layer] = []
        self._inputs: dict[str, Tensor] = {}
        self._outputs: dict[str, Layer] = {}
        self._initial_state: dict[str, np.ndarray] = {}  # each is an input and an output under its name
        self._stored_bytes = 0  # of the constants given
        self._folded_bytes = 0  # of the values computed from them

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(self._layers)

    @property
    def inputs(self) -> Mapping[str, Tensor]:
        return MappingProxyType({k: v for k, v in self._inputs.items() if k not in self._initial_state})

    @property
    def outputs(self) -> Mapping[str, Tensor]:
        public = {k: v.inputs[0] for k, v in self._outputs.items() if not gives_size(v)}
        return MappingProxyType({k: v for k, v in public.items() if k not in self._initial_state})

    def add_input(self, name: str, info: TensorInfo) -> Tensor:
        require(
            isinstance(name, str) and isinstance(info, TensorInfo), "an input needs a name and a TensorInfo"
        )
        require(name not in self._inputs, f"there is already an input or state named {name!r}")
        self._inputs[name] = self._append(LayerType.Input, None, name, (), [info]).outputs[0]
        return self._inputs[name]

    def add_output(self, name: str, tensor: Tensor) -> None:
        require(isinstance(name, str), f"an output's name must be a string, not {name!r}")
        require(name not in self._outputs, f"there is already an output or state named {name!r}")
        self._outputs[name] = self._append(LayerType.Output, None, name, self._own([tensor]), [])

    def add_constant(self, value: np.typing.ArrayLike, info: Declared = None, name: str = "") -> Tensor:
        """Adds a copy of the stored values. Python floats, and float64 without `info`, become Float32."""
        array = _stored_array(value, info)
        element = _element_of(info) if info is not None else ElementType(DataType.from_dtype(array.dtype))
        shape = info.shape if isinstance(info, TensorInfo) else array.shape
        described = TensorInfo(shape, element)
        require(described.num_elements == array.size, f"constant {name!r}: {array.size} values for {shape}")
        return self._add_frozen(array.reshape(shape), described, name)

    def add_state(self, name: str, info: TensorInfo, initial: np.typing.ArrayLike | None = None) -> Tensor:
        """A tensor that a run takes from the run before; see `update_state`. It starts as real zero."""
        require(isinstance(info, TensorInfo) and info.is_fixed, f"state {name!r} needs a fixed shape")
        require(name not in self._outputs, f"there is already an output or state named {name!r}")
        check_size(info, f"state {name!r}")
        start = _stored_array(info.offset if initial is None else initial, info)
        require(start.size == 1 or start.shape == info.shape, f"state {name!r} must start as {info.shape}")
        tensor = self.add_input(name, info)
        self._initial_state[name] = np.broadcast_to(
            start.reshape(()) if start.size == 1 else start, info.shape
        )
        self.add_output(name, tensor)
        return tensor

    def update_state(self, state: Tensor, value: Tensor) -> None:
        """Makes `value` what the next run finds in `state`."""
        name = self._own([state, value])[0].producer.name
        require(name in self._initial_state and self._inputs[name] is state, f"{state} is not a state")
        require(value.info == state.info, f"state {name!r} is {state.info}, not {value.info}")
        self._layers.remove(self._outputs.pop(name))
        self.add_output(name, value)

    def add(
        self,
        layer_type: LayerType,
        inputs: Tensor | Iterable[Tensor],
        descriptor: Descriptor | None = None,
        *,
        output: Declared = None,
        name: str = "",
    ) -> Tensor:
        """Adds a layer that has one output, and gives that. See `add_layer`."""
        return self.add_layer(layer_type, inputs, descriptor, outputs=[output], name=name).outputs[0]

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
        name = name or f"{layer_type.name}_{len(self._layers)}"
        try:
            tensors = self._own(inputs if isinstance(inputs, Iterable) else [inputs])
            descriptor = definition.checked_descriptor(descriptor)
            infos = definition.infer(descriptor, [t.info for t in tensors], lambda i: known_value(tensors[i]))
            if outputs is not None:
                require(len(outputs) == len(infos), f"gives {len(infos)} output(s), not {len(outputs)}")
                infos = [_declared(definition, *pair) for pair in zip(infos, outputs, strict=True)]
        except ArmnnError as error:
            raise type(error)(f"{layer_type.name} layer {name!r}: {error}") from None
        return self._append(layer_type, descriptor, name, tensors, infos)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that `load` and `parse` read. It appears whole or not at all."""
        from .saving import save

        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from .saving import parse_saved, to_bytes

        return parse_saved, (to_bytes(self), True)  # pickle itself would recurse along the layers

    def _measure(self, count: Tensor) -> Dim:
        """A free dimension that each run takes from a tensor of one integer. Later layers may use it."""
        name = f"{MEASURED}{len(self._outputs)}"
        self.add_output(name, count)
        return symbol(name)

    def _own(self, tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        tensors = tuple(tensors)
        for tensor in tensors:
            if not (isinstance(tensor, Tensor) and tensor.producer._network is self):
                raise InvalidArgumentError(f"{tensor!r} is not a tensor of this network")
        return tensors

    def _add_frozen(self, value: np.ndarray, info: TensorInfo, name: str = "") -> Tensor:
        """Adds a constant without copying it; nobody may write to it afterwards."""
        value.flags.writeable = False
        tensor = self._append(LayerType.Constant, None, name or "constant", (), [info]).outputs[0]
        tensor.value = value
        self._stored_bytes += value.nbytes
        return tensor

    def _append(
        self,
        layer_type: LayerType,
        descriptor: Any,
        name: str,
        inputs: tuple[Tensor, ...],
        infos: Sequence[TensorInfo],
    ) -> Layer:
        layer = Layer(layer_type, descriptor, name, inputs, (), (Origin(name, layer_type),), "", self)
        if len(self._layers) >= limits.layers:
            raise over_limit("layers", "the network has too many layers")
        for info in infos:
            check_size(info, layer)
        static = layer_type in _SHAPE_READERS or (
            layer_type not in _NEVER_STATIC and all(tensor._static for tensor in inputs)
        )
        layer.outputs = tuple(Tensor(info, layer, None, static) for info in infos)
        self._layers.append(layer)
        return layer

    def _adopt(
        self,
        layer: Layer,
        inputs: Iterable[Tensor],
        descriptor: Any = None,
        infos: Sequence[TensorInfo] | None = None,
    ) -> Layer:
        """Adds a copy of another network's layer, with another descriptor and outputs if they are given."""
        infos = [tensor.info for tensor in layer.outputs] if infos is None else infos
        copy = self._append(
            layer.layer_type, descriptor or layer.descriptor, layer.name, tuple(inputs), infos
        )
        copy.origins, copy.backend = layer.origins, layer.backend
        if layer.layer_type is LayerType.Constant:
            copy.outputs[0].value = layer.outputs[0].value
        elif layer.layer_type is LayerType.Input:
            self._inputs[layer.name] = copy.outputs[0]
        elif layer.layer_type is LayerType.Output:
            self._outputs[layer.name] = copy
        return copy

    def _adopt_bound(self, layer: Layer, inputs: list[Tensor], binding: Binding, seen: dict) -> Layer:
        """`_adopt` with values for the free dimensions. A layer like one in `seen` is not checked again."""
        infos = [tensor.info for tensor in layer.outputs]
        if layer.layer_type in (LayerType.Constant, LayerType.Output):
            return self._adopt(layer, inputs)
        if layer.layer_type is LayerType.Input:
            return self._adopt(
                layer, inputs, None, [info.with_shape(map(binding, info.shape)) for info in infos]
            )
        definition = definition_of(layer.layer_type)
        shapes = tuple([x.info.shape for x in inputs]), tuple([info.shape for info in infos])
        key = (
            layer
            if definition.known_inputs(layer.descriptor)
            else (layer.layer_type, layer.descriptor, shapes)
        )
        if key not in seen:
            descriptor = layer.descriptor and layer.descriptor._bind(binding)
            declared: list[Declared] = [info if info.is_fixed else info.element for info in infos]
            checked = self.add_layer(layer.layer_type, inputs, descriptor, outputs=declared, name=layer.name)
            self._layers.pop()
            seen[key] = (
                None if descriptor is layer.descriptor else descriptor,
                [y.info for y in checked.outputs],
            )
        descriptor, bound = seen[key]
        infos = [
            b if a.element == b.element else a.with_shape(b.shape) for a, b in zip(infos, bound, strict=True)
        ]
        return self._adopt(layer, inputs, descriptor, infos)

    def _bind(self, binding: Binding | None) -> Network:
        """A copy that shares the constants' values. With a binding, every shape is inferred anew."""
        copy = Network()
        copies: dict[Tensor, Tensor] = {}
        seen: dict[Any, Any] = {}
        for layer in self._layers:
            inputs = [copies[tensor] for tensor in layer.inputs]
            adopted = (
                copy._adopt_bound(layer, inputs, binding, seen) if binding else copy._adopt(layer, inputs)
            )
            copies.update(zip(layer.outputs, adopted.outputs, strict=True))
        copy._inputs = {name: copy._inputs[name] for name in self._inputs}
        copy._outputs = {name: copy._outputs[name] for name in self._outputs}
        copy._initial_state = dict(self._initial_state)
        copy._stored_bytes = self._stored_bytes
        return copy

    def _keep(self, wanted: Callable[[Layer], bool]) -> None:
        self._layers = [layer for layer in self._layers if wanted(layer)]


def gives_size(layer: Layer) -> bool:
    """Whether the layer is an output that `Network._measure` added."""
    return layer.layer_type is LayerType.Output and layer.name.startswith(MEASURED)


_SHAPE_READERS = (LayerType.Shape, LayerType.Rank)
_NEVER_STATIC = (LayerType.Input, LayerType.StandIn, LayerType.Debug, LayerType.PreCompiled)


def _element_of(declared: Declared) -> ElementType:
    if isinstance(declared, TensorInfo):
        return declared.element
    return declared if isinstance(declared, ElementType) else ElementType(declared)  # type: ignore[arg-type]


def _declared(definition: Definition, inferred: TensorInfo, declared: Declared) -> TensorInfo:
    if declared is None:
        return inferred
    if not isinstance(declared, TensorInfo):
        return TensorInfo(inferred.shape, _element_of(declared))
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


def _stored_array(value: np.typing.ArrayLike, info: Declared) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"the values do not form an array: {error}") from None
    require(array.dtype.kind in "biuf", f"a tensor cannot hold {array.dtype} values")
    if info is not None:
        dtype = _element_of(info).data_type.dtype
    else:
        dtype = np.dtype(np.float32) if array.dtype == np.float64 else array.dtype.newbyteorder("=")
    with np.errstate(all="ignore"):
        stored = np.array(array, dtype, order="C")
    exact = dtype.kind == "f" or dtype == array.dtype or np.array_equal(stored, array)
    require(exact, f"the values cannot be stored exactly as {dtype}")
    return stored
