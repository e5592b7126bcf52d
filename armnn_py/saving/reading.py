"""A saved graph to a network. It goes through the graph API, so every layer is validated as it is added."""

from __future__ import annotations

import collections
import enum
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import layers
from ..core.description import Audio, Description, DetectionOutputs, Normalization
from ..core.errors import UnsupportedError, require
from ..core.resources import limits, over_limit
from ..core.sizes import dims
from ..core.tensor_info import DataLayout, DataType, ElementType, TensorInfo
from ..graph import Graph, Tensor
from ..layers import LayerType
from ..layers.definition import Descriptor, definition_of
from ..layers.plumbing import Subnetwork
from .writing import check_writes_no_file

T = TypeVar("T")
_CLASSES = {name: getattr(layers, name) for name in layers.__all__} | {
    "DataLayout": DataLayout,
    "DataType": DataType,
}
_MAX_DEGREE = 32  # of a size's formula, which keeps working it out cheap


class _Formula(NamedTuple):
    size: dims.Size
    degree: int = 0


def _item(items: Sequence[T], index: Any, what: str) -> T:
    require(type(index) is int and 0 <= index < len(items), f"{what} {index!r} is used before it is defined")
    return items[index]


def _named(table: Mapping[str, T], name: Any, what: str) -> T:
    if name not in table:
        raise UnsupportedError(f"the saved network uses the {what} {name!r}, which this release lacks")
    return table[name]


def _element(entry: Any) -> ElementType:
    data_type = _named(DataType.__members__, entry["type"], "data type")
    return ElementType(data_type, entry.get("scale"), entry.get("offset", 0), entry.get("axis"))


class GraphReader:
    def __init__(
        self, arrays: Mapping[str, np.ndarray], wrap: Callable[[Graph], Subnetwork], trusted: bool
    ) -> None:
        self._wrap = wrap
        self._arrays = arrays
        self._trusted = trusted
        self._depth = 0  # of networks inside layers
        self._formulas: list[_Formula] = []
        self._anonymous: dict[int, dims.Dim] = collections.defaultdict(dims.symbol)

    def network(self, graph: Any) -> Graph:
        for terms in graph.get("dims", ()):
            self._formulas.append(self._formula(terms))
        network = Graph()
        tensors: list[Tensor] = []
        for entry in graph["layers"]:
            tensors += self._add(network, entry, [_item(tensors, n, "tensor") for n in entry["inputs"]])
        network.inputs = _in_order(network.inputs, graph["inputs"], "inputs")
        network.outputs = _in_order(network.outputs, graph["outputs"], "outputs")
        for name, array_name in graph["state"].items():
            info, start = network.inputs[name].info, self._arrays[array_name]
            kept = info.is_fixed and network.outputs[name].inputs[0].info == info
            require(kept and start.dtype == info.dtype, f"state {name!r} must start and stay as {info}")
            network.initial_state[name] = np.broadcast_to(start, info.shape)
        network.description = _description(graph)
        return network

    def _inner_network(self, graph: Any) -> Graph:
        self._depth += 1
        if self._depth > limits.nesting:
            raise over_limit("nesting", "networks inside layers nest too deeply")
        network = self.network(graph)
        self._depth -= 1
        return network

    def _add(self, network: Graph, entry: Any, inputs: list[Tensor]) -> Sequence[Tensor]:
        layer_type, name = _named(LayerType.__members__, entry["type"], "layer type"), entry["name"]
        require(isinstance(name, str), f"a layer is named {name!r}")
        outputs: list[Any] = [
            TensorInfo(self._value(output["shape"]), _element(output))
            if "shape" in output
            else _element(output)
            for output in entry["outputs"]
        ]
        if layer_type is LayerType.Output:
            network.add_output(name, *inputs)
            return ()
        if layer_type is LayerType.Input:
            return [network.add_input(name, *outputs)]
        if layer_type is LayerType.Constant:
            (info,), value = outputs, self._arrays[entry["value"]]
            require(
                (value.shape, value.dtype) == (info.shape, info.dtype), f"constant {name!r} is not {info}"
            )
            return [network.add_frozen(value, info, name)]
        definition = definition_of(layer_type)
        fields = entry.get("descriptor")
        descriptor = None if fields is None else self._descriptor(definition.descriptor_type, fields)
        layer = network.add_layer(layer_type, inputs, descriptor, outputs=outputs, name=name)
        if not self._trusted:
            check_writes_no_file(layer_type, layer.descriptor)
        return layer.outputs

    def _descriptor(self, kind: Any, fields: Any) -> Descriptor:
        require(isinstance(kind, type) and issubclass(kind, Descriptor), "a descriptor is out of place")
        for name in fields:
            _named(kind.__dataclass_fields__, name, f"{kind.__name__} field")
        return kind(**{name: self._value(value) for name, value in fields.items()})

    def _value(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(map(self._value, value))
            case {"enum": [kind, member]}:
                members: type[enum.Enum] = _named(_CLASSES, kind, "enum")
                return _named(members.__members__, member, kind)
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"dim": index}:
                return _item(self._formulas, index, "dimension").size
            case {"element": entry}:
                return _element(entry)
            case {"descriptor": [kind, fields]}:
                return self._descriptor(_named(_CLASSES, kind, "descriptor"), fields)
            case {"network": graph}:
                return self._wrap(self._inner_network(graph))
        require(not isinstance(value, dict), f"{value!r:.80} is not a value")
        require(not isinstance(value, int) or value.bit_length() <= 64, "an integer has more than 64 bits")
        return value

    def _formula(self, terms: Any) -> _Formula:
        products, degree = [], 0
        for factor, powers in terms:
            atoms = [(*self._atom(function, arguments), power) for function, arguments, power in powers]
            whole = type(self._value(factor)) is int and all(type(n) is int and n > 0 for *_, n in atoms)
            require(whole, "a size's formula needs whole factors and powers")
            degree = max(degree, sum(atom_degree * power for _, atom_degree, power in atoms))
            require(degree <= _MAX_DEGREE, "a size's formula is too large")
            products.append(([atom for atom, _, power in atoms for _ in range(power)], factor))
        return _Formula(dims.from_terms(products), degree)

    def _atom(self, function: str, arguments: Any) -> tuple[dims.Atom, int]:
        """Gives the atom and its degree."""
        if function == "symbol":
            (name,) = arguments
            require(isinstance(name, str | int), f"a free dimension is named {name!r}")
            symbol = name if isinstance(name, str) else dims.symbol_name(self._anonymous[name])
            return dims.Atom(function, (symbol,)), 1
        parts = [
            _item(self._formulas, part["dim"], "dimension") if isinstance(part, dict) else _Formula(part)
            for part in arguments
        ]
        numbers = all(isinstance(p.size, dims.Dim) or math.isfinite(self._value(p.size)) for p in parts)
        require(numbers, f"{function} takes numbers")
        _named(dims.FUNCTIONS, function, "size function")(*[1] * len(parts))  # raises on a wrong count
        atom = dims.Atom(function, tuple(part.size for part in parts))
        return atom, max(1, *(part.degree for part in parts))


def _in_order(ends: dict[str, T], names: list[str], what: str) -> dict[str, T]:
    require(sorted(names) == sorted(ends), f"the list of {what} does not match the layers")
    return {name: ends[name] for name in names}


def _description(graph: Any) -> Description:
    metadata = dict(graph.get("metadata", {}))
    axis_names = {name: tuple(names) for name, names in graph.get("axis_names", {}).items()}
    labels = {name: tuple(names) for name, names in graph.get("labels", {}).items()}
    detector = DetectionOutputs(*graph["detector"]) if "detector" in graph else None
    texts = [*metadata.values(), damage := graph.get("damage", ""), *(detector or ())[:5]]
    texts += [name for names in axis_names.values() for name in names if name is not None]
    texts += [name for names in labels.values() for name in names]
    require(all(isinstance(text, str) for text in texts), "a name or entry is not text")
    sounds = {name: Audio(*map(int, numbers)) for name, numbers in graph.get("sounds", {}).items()}
    normalizations = {
        name: Normalization(tuple(map(float, mean)), tuple(map(float, std)))
        for name, (mean, std) in graph.get("normalizations", {}).items()
    }
    return Description(metadata, {}, axis_names, {}, normalizations, sounds, labels, detector, damage)
