"""A network as a JSON document and named arrays. Descriptors are written field by field."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections import Counter
from typing import Any

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..core.sizes import dims
from ..core.tensor_info import ElementType
from ..graph import Graph, Layer, Tensor, graph_of
from ..layers import LayerType
from ..layers.definition import Descriptor
from ..layers.plumbing import Subnetwork


def check_writes_no_file(layer_type: LayerType, descriptor: Any) -> None:
    """Running a model from elsewhere must not write where that model says."""
    writes = layer_type is LayerType.Debug and descriptor.output_file is not None
    require(not writes, "a Debug layer in a saved network cannot have an output_file")


class GraphWriter:
    def __init__(self, trusted: bool) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._trusted = trusted
        self._array_names: dict[int, str] = {}
        self._dim_indices: dict[dims.Dim, int] = {}
        self._dims: list[Any] = []
        self._atoms: set[dims.Atom] = set()
        self._anonymous: dict[str, int] = {}

    def graph(self, network: Graph) -> dict[str, Any]:
        keys = "metadata", "axis_names", "normalizations", "sounds", "labels", "detector", "damage"
        described = {key: getattr(network.description, key) for key in keys}
        return self._network(network) | {"dims": self._dims} | {k: v for k, v in described.items() if v}

    def _network(self, network: Graph) -> dict[str, Any]:
        numbers: dict[Tensor, int] = {}
        layers = []
        for layer in network.layers:
            layers.append(self._layer(layer) | {"inputs": [numbers[tensor] for tensor in layer.inputs]})
            for tensor in layer.outputs:
                numbers[tensor] = len(numbers)
        # One value repeated, as most states start, is stored once.
        state = {
            name: self._array(value if any(value.strides) or not value.size else np.asarray(value.flat[0]))
            for name, value in network.initial_state.items()
        }
        ends = {"inputs": list(network.inputs), "outputs": list(network.outputs)}
        return {"layers": layers, **ends, "state": state}

    def _layer(self, layer: Layer) -> dict[str, Any]:
        if not self._trusted:
            check_writes_no_file(layer.layer_type, layer.descriptor)
        entry: dict[str, Any] = {"type": layer.layer_type.name, "name": str(layer.name), "outputs": []}
        declares_shapes = layer.layer_type in (LayerType.Input, LayerType.StandIn)
        for tensor in layer.outputs:
            entry["outputs"].append(_element(tensor.info.element))
            if declares_shapes or tensor.info.is_fixed:
                entry["outputs"][-1]["shape"] = self._value(tensor.shape)
            if tensor.value is not None:
                entry["value"] = self._array(tensor.value)
        if layer.descriptor is not None:
            entry["descriptor"] = self._fields(layer.descriptor)
        return entry

    def _array(self, array: np.ndarray) -> str:
        name = self._array_names.setdefault(id(array), str(len(self.arrays)))
        self.arrays[name] = array
        return name

    def _fields(self, descriptor: Descriptor) -> dict[str, Any]:
        return {f.name: self._value(getattr(descriptor, f.name)) for f in dataclasses.fields(descriptor)}

    def _value(self, value: Any) -> Any:
        match value:
            case enum.Enum():
                return {"enum": [type(value).__name__, value.name]}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case tuple():
                return [self._value(item) for item in value]
            case dims.Dim():
                return {"dim": self._dim(value)}
            case ElementType():
                return {"element": _element(value)}
            case Descriptor():
                return {"descriptor": [type(value).__name__, self._fields(value)]}
            case Subnetwork():
                return {"network": self._network(graph_of(value))}
        raise InvalidArgumentError(f"a descriptor that holds a {type(value).__name__} cannot be saved")

    def _dim(self, dim: dims.Dim) -> int:
        """Formulas share their parts, so each is written once, after those that it uses."""
        if dim not in self._dim_indices:
            atoms = dims.atoms_in([dim], self._atoms)
            self._atoms.update(atoms)
            for part in (*(a for atom in atoms for a in atom.arguments if isinstance(a, dims.Dim)), dim):
                if part not in self._dim_indices:
                    terms = [[f, [self._atom(*power) for power in Counter(m).items()]] for m, f in part.terms]
                    self._dim_indices[part] = len(self._dims)
                    self._dims.append(terms)
        return self._dim_indices[dim]

    def _atom(self, atom: dims.Atom, power: int) -> list[Any]:
        arguments = atom.arguments
        if atom.function == "symbol" and arguments[0].startswith("?"):  # numbered by this process
            arguments = (self._anonymous.setdefault(arguments[0], len(self._anonymous)),)
        return [atom.function, self._value(arguments), power]


def _element(element: ElementType) -> dict[str, Any]:
    return {"type": element.data_type.name} | (element.quantization._asdict() if element.quantization else {})
