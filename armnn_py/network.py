"""The graph API."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from .core.errors import InvalidArgumentError, require
from .core.sizes.dims import Binding
from .core.tensor_info import DataType, ElementType, TensorInfo, check_size
from .graph import Declared, Graph, Layer, Tensor
from .graph.copying import copied
from .graph.structure import element_of
from .layers import LayerType
from .layers.definition import Descriptor
from .layers.plumbing import Subnetwork


class Network(Subnetwork):
    """A graph under construction. Every tensor's shape is inferred as its layer is added."""

    def __init__(self) -> None:
        self._graph = Graph()

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(self._graph.layers)

    @property
    def inputs(self) -> Mapping[str, Tensor]:
        return MappingProxyType(self._graph.given)

    @property
    def outputs(self) -> Mapping[str, Tensor]:
        return MappingProxyType(self._graph.results)

    def add_input(self, name: str, info: TensorInfo) -> Tensor:
        return self._graph.add_input(name, info)

    def add_output(self, name: str, tensor: Tensor) -> None:
        self._graph.add_output(name, tensor)

    def add_constant(self, value: np.typing.ArrayLike, info: Declared = None, name: str = "") -> Tensor:
        """Adds a copy of the stored values. Python floats, and float64 without `info`, become Float32."""
        array = _stored_array(value, info)
        element = element_of(info) if info is not None else ElementType(DataType.from_dtype(array.dtype))
        shape = info.shape if isinstance(info, TensorInfo) else array.shape
        described = TensorInfo(shape, element)
        require(described.num_elements == array.size, f"constant {name!r}: {array.size} values for {shape}")
        return self._graph.add_frozen(array.reshape(shape), described, name)

    def add_state(self, name: str, info: TensorInfo, initial: np.typing.ArrayLike | None = None) -> Tensor:
        """A tensor that a run takes from the run before; see `update_state`. It starts as real zero."""
        require(isinstance(info, TensorInfo) and info.is_fixed, f"state {name!r} needs a fixed shape")
        require(name not in self._graph.outputs, f"there is already an output or state named {name!r}")
        check_size(info, f"state {name!r}")
        start = _stored_array(info.offset if initial is None else initial, info)
        require(start.size == 1 or start.shape == info.shape, f"state {name!r} must start as {info.shape}")
        tensor = self.add_input(name, info)
        self._graph.initial_state[name] = np.broadcast_to(
            start.reshape(()) if start.size == 1 else start, info.shape
        )
        self.add_output(name, tensor)
        return tensor

    def update_state(self, state: Tensor, value: Tensor) -> None:
        """Makes `value` what the next run finds in `state`."""
        name = self._graph.own([state, value])[0].producer.name
        require(
            name in self._graph.initial_state and self._graph.inputs[name] is state, f"{state} is not a state"
        )
        require(value.info == state.info, f"state {name!r} is {state.info}, not {value.info}")
        self._graph.layers.remove(self._graph.outputs.pop(name))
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
        return self._graph.add_layer(layer_type, inputs, descriptor, outputs=outputs, name=name)

    def save(self, path: str | os.PathLike[str], format: str = "safetensors") -> None:
        """Writes a file that `load` and `parse` read. It appears whole or not at all.

        The default format holds any network. "armnn" is Arm NN's own, which holds only Arm NN's layers.
        """
        from .saving import save  # not at start-up

        save(self._graph, path, format)

    def __reduce__(self) -> tuple[Any, ...]:
        from .saving import to_bytes

        return read_saved, (to_bytes(self._graph), True)  # pickle itself would recurse along the layers

    def _bind(self, binding: Binding | None) -> Network:
        return network_of(copied(self._graph, binding))


def network_of(graph: Graph) -> Network:
    network = Network()
    network._graph = graph
    return network


def read_saved(content: bytes, trusted: bool = False) -> Network:
    from .saving import parse_saved

    return network_of(parse_saved(content, network_of, trusted))


def _stored_array(value: np.typing.ArrayLike, info: Declared) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"the values do not form an array: {error}") from None
    require(array.dtype.kind in "biuf", f"a tensor cannot hold {array.dtype} values")
    if info is not None:
        dtype = element_of(info).data_type.dtype
    else:
        dtype = np.dtype(np.float32) if array.dtype == np.float64 else array.dtype.newbyteorder("=")
    with np.errstate(all="ignore"):
        stored = np.array(array, dtype, order="C")
    exact = dtype.kind == "f" or dtype == array.dtype or np.array_equal(stored, array)
    require(exact, f"the values cannot be stored exactly as {dtype}")
    return stored
