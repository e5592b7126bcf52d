"""A decoded file to a network."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import layers
from ..core.errors import ArmnnError, UnsupportedError, require
from ..core.sizes import dims
from ..core.tensor_info import DataType, ElementType, TensorInfo
from ..graph import Graph, Tensor
from ..layers import LayerType
from ..layers.recurrent import LSTM_TYPES
from . import schema
from .conventions import SOFTMAX_OUTPUT, concatenate_at, from_old_depthwise, lstm_parameter_names
from .descriptors import read_descriptor
from .tensors import Record, stored_element, stored_shape, stored_values

# Kinds that the format has retired, each as the layer type and fields that replaced it.
_RETIRED: dict[str, tuple[LayerType, dict[str, Any]]] = {
    "Abs": (LayerType.ElementwiseUnary, {"operation": layers.UnaryOperation.Abs}),
    "Rsqrt": (LayerType.ElementwiseUnary, {"operation": layers.UnaryOperation.Rsqrt}),
    "Equal": (LayerType.Comparison, {"operation": layers.ComparisonOperation.Equal}),
    "Greater": (LayerType.Comparison, {"operation": layers.ComparisonOperation.Greater}),
    "ResizeBilinear": (LayerType.Resize, {"method": layers.ResizeMethod.Bilinear}),
    "Merger": (LayerType.Concat, {}),
}
_INT32 = ElementType(DataType.Signed32)


class ReadGraph(NamedTuple):
    """A network with the binding ids of its inputs and outputs."""

    graph: Graph
    input_ids: dict[str, int]
    output_ids: dict[str, int]


class _StoredLayer:
    """One layer's record, with its slots in order."""

    def __init__(self, entry: Record) -> None:
        require(entry["layer"], "a layer is empty")
        self.kind, self.record = entry["layer"]
        is_end = self.kind in ("Input", "Output")
        base = (self.record["binding"] if is_end else self.record)["base"]
        self.binding_id: int = self.record["binding"]["id"] if is_end else 0
        self.index: int = base["index"]
        self.name: str = (base["name"] or "").replace("\0", "")
        self.inputs, self.outputs = (self._in_order(base[side] or []) for side in ("inputs", "outputs"))
        require(all(slot["source"] for slot in self.inputs), f"{self} has an input that is not connected")
        require(all(slot["info"] for slot in self.outputs), f"{self} has an output that is not described")

    def _in_order(self, slots: list[Record]) -> list[Record]:
        slots = sorted(slots, key=lambda slot: slot["slot"])
        numbers = [slot["slot"] for slot in slots]
        require(numbers == list(range(len(slots))), f"{self} has slots numbered {numbers}")
        return slots

    def __str__(self) -> str:
        return f"{self.kind} layer {self.name!r}"


def read_graph(file: Record) -> ReadGraph:
    return _ArmnnReader(file).read()


class _ArmnnReader:
    def __init__(self, file: Record) -> None:
        self._file = file
        self._versions = file["versions"] or {}
        for feature, version in self._versions.items():
            if version > 1:
                raise UnsupportedError(f"the file has version {version} of {feature}; 0 and 1 are known")
        self._layers = [_StoredLayer(entry) for entry in file["layers"] or []]
        self._graph = Graph()
        self._tensors: dict[tuple[int, int], Tensor] = {}  # by layer index and output slot

    def read(self) -> ReadGraph:
        inputs, outputs = self._ends("Input", "input_ids"), self._ends("Output", "output_ids")
        for name, layer in inputs.items():
            require(len(layer.outputs) == 1, f"{layer} has {len(layer.outputs)} outputs")
            info = layer.outputs[0]["info"]
            if (shape := stored_shape(info)) is None:
                raise UnsupportedError(f"the file does not give the rank of input {name!r}")
            self._tensors[layer.index, 0] = self._graph.add_input(
                name, TensorInfo(shape, stored_element(info))
            )
        for layer in _in_execution_order(self._layers):
            if layer.kind not in ("Input", "Output"):
                self._add(layer)
        for name, layer in outputs.items():
            require(len(layer.inputs) == 1, f"{layer} has {len(layer.inputs)} inputs")
            self._graph.add_output(name, self._source(layer, layer.inputs[0]))
        ids = ({name: layer.binding_id for name, layer in ends.items()} for ends in (inputs, outputs))
        return ReadGraph(self._graph, *ids)

    def _ends(self, kind: str, field: str) -> dict[str, _StoredLayer]:
        """By name. One that has none, or that of an earlier one, is named after its binding id."""
        by_id = self._versions.get("binding_ids")
        found = {x.binding_id if by_id else x.index: x for x in reversed(self._layers) if x.kind == kind}
        named: dict[str, _StoredLayer] = {}
        for number in [] if self._file[field] is None else self._file[field].tolist():
            require(number in found, f"{field} names {number}, which is no {kind} layer or comes twice")
            layer = found.pop(number)
            name = layer.name or f"{kind.lower()}_{layer.binding_id}"
            while name in named:
                name += f"_{layer.binding_id}"
            named[name] = layer
        return named

    def _source(self, layer: _StoredLayer, slot: Record) -> Tensor:
        index, output = slot["source"]
        require(
            (index, output) in self._tensors, f"{layer} reads output {output} of layer {index}: none such"
        )
        tensor = self._tensors[index, output]
        if not slot["is_overridden"]:
            return tensor
        # The reader sees the same bytes under another description.
        shape = _fixed_shape(slot["info"]) or tensor.shape
        if tensor.value is not None:
            return self._constant(tensor.value, shape, stored_element(slot["info"]), tensor.producer.name)
        return self._reshaped(tensor, shape, stored_element(slot["info"]))

    def _reshaped(self, tensor: Tensor, shape: dims.Shape, element: ElementType) -> Tensor:
        if tensor.info == TensorInfo(shape, element):
            return tensor
        descriptor, name = layers.ReshapeDescriptor(shape), tensor.producer.name
        return self._graph.add_layer(
            LayerType.Reshape, tensor, descriptor, outputs=[element], name=name
        ).outputs[0]

    def _constant(self, values: np.ndarray, shape: dims.Shape, element: ElementType, name: str) -> Tensor:
        info = TensorInfo(shape, element)
        fits = (values.dtype, values.size) == (info.dtype, info.num_elements)
        require(fits, f"constant {name!r} holds {values.size} {values.dtype} values, but is used as {info}")
        return self._graph.add_frozen(values.reshape(shape), info, name)

    def _held(self, layer: _StoredLayer, role: str, constant: Record | None) -> Tensor:
        require(constant, f"it lacks its {role}")
        assert constant is not None
        values, axis = stored_values(constant), None
        if layer.kind == "DepthwiseConvolution2d" and role == "weights" and values.ndim == 4:
            values = values if self._versions.get("depthwise_layout") else from_old_depthwise(values)
            axis = 3  # scales go by output channel, whatever the file says
        element = stored_element(constant["info"], axis)
        return self._constant(values, values.shape, element, f"{layer.name}:{role}")

    def _in_new_layout(self, weights: Tensor) -> Tensor:
        """Depthwise weights that come through a slot. Arm NN reorders only those of a Constant layer."""
        if weights.value is None or weights.info.rank != 4:
            return weights
        values, info = from_old_depthwise(weights.value), weights.info
        element = info.element if info.axis is None else ElementType(info.data_type, info.scale, 0, 3)
        return self._constant(values, values.shape, element, weights.producer.name)

    def _held_inputs(self, layer: _StoredLayer, layer_type: LayerType) -> list[Tensor]:
        """The constants that the layer stores itself, in the order of our inputs."""
        record, fields = layer.record, layer.record.get("descriptor") or {}
        if layer_type in LSTM_TYPES:
            record = record["parameters"] or {}
            roles = lstm_parameter_names(fields.get, bool(record.get("ProjectionBias")))
        elif "weights" in record:
            # Releases moved weights to slots one kind of layer at a time, all under one version number.
            roles = ["weights"] + ["biases"] * fields.get("bias_enabled", 0) if len(layer.inputs) < 2 else []
        else:
            roles = [role for role in record if role not in ("base", "descriptor")]
        return [self._held(layer, role, record.get(role)) for role in roles]

    def _add(self, layer: _StoredLayer) -> None:
        inputs = [self._source(layer, slot) for slot in layer.inputs]
        try:
            results = self._results(layer, inputs)
            require(len(results) == len(layer.outputs), f"it has {len(results)} output(s)")
            for slot, (tensor, stored) in enumerate(zip(results, layer.outputs, strict=True)):
                self._tensors[layer.index, slot] = self._as_stored(layer, tensor, stored["info"])
        except ArmnnError as error:
            named = repr(layer.name) in str(error)
            raise type(error)(str(error) if named else f"{layer}: {error}") from None

    def _as_stored(self, layer: _StoredLayer, tensor: Tensor, info: Record) -> Tensor:
        """Arm NN lets a stored shape differ from the inferred one in axes of size 1."""
        shape = _fixed_shape(info)
        if shape is None or dims.shapes_may_equal(shape, tensor.shape):
            return tensor
        squeezed = ([size for size in each if size != 1] for each in (shape, tensor.shape))
        require(
            layer.kind == "FullyConnected" or dims.shapes_may_equal(*map(tuple, squeezed)),
            f"its output has shape {tensor.shape}, not the stored {shape}",
        )
        return self._reshaped(tensor, shape, tensor.info.element)

    def _results(self, layer: _StoredLayer, inputs: list[Tensor]) -> Sequence[Tensor]:
        graph, record, name = self._graph, layer.record.get("descriptor"), layer.name
        layer_type, overrides = _RETIRED.get(layer.kind) or (LayerType[layer.kind], {})
        require(layer.outputs or layer_type is LayerType.StandIn, "it has no output")
        infos = [slot["info"] for slot in layer.outputs]
        declared: list[Any] = [stored_element(info) for info in infos]
        shape = _fixed_shape(infos[0]) if infos else None
        match layer_type:
            case LayerType.Constant:
                values = stored_values(layer.record["value"])
                return [self._constant(values, shape or values.shape, declared[0], name)]
            case LayerType.Concat:
                origins = _rows(record["view_origins"])
                ranks = [x.info.rank for x in inputs]
                require(list(map(len, origins)) == ranks, f"origins {origins} do not fit ranks {ranks}")
                if not all(x.info.is_fixed for x in inputs):  # origins mean nothing then
                    descriptor = layers.ConcatDescriptor(record["axis"])
                    return graph.add_layer(
                        layer_type, inputs, descriptor, outputs=declared, name=name
                    ).outputs
                return [concatenate_at(graph, list(zip(origins, inputs, strict=True)), declared[0], name)]
            case LayerType.Splitter:
                boxes = _rows(record["origins"]["view_origins"]), _rows(record["view_sizes"])
                split = layers.SplitterDescriptor(*boxes)
                return graph.add_layer(layer_type, inputs, split, outputs=declared, name=name).outputs
            case LayerType.Reshape if shape:
                overrides = {"target_shape": shape}
            case LayerType.Reshape:  # -1 was stored as an unsigned number
                overrides = {"target_shape": tuple(record["target_shape"].view(np.int32).tolist())}
            case LayerType.TransposeConvolution2d if shape:  # the descriptor's own is not stored
                overrides = {"output_shape_enabled": True, "output_shape": shape}
            case LayerType.DepthwiseConvolution2d if inputs[1:] and not self._versions.get(
                "depthwise_layout"
            ):
                inputs = [inputs[0], self._in_new_layout(inputs[1]), *inputs[2:]]
            case LayerType.Fill if shape:  # whatever the input holds
                inputs = [self._constant(np.array(shape, np.int32), (len(shape),), _INT32, name)]
            case LayerType.Softmax if declared[0].data_type is DataType.QAsymmU8:
                declared = [SOFTMAX_OUTPUT]
            case LayerType.StandIn:
                declared = [
                    TensorInfo(stored_shape(i) or (), e) for i, e in zip(infos, declared, strict=True)
                ]
            case LayerType.UnidirectionalSequenceLstm if len(declared) == 1:  # at first it gave no states
                declared = [None, None, *declared]
        descriptor = read_descriptor(layer.kind, layer_type, record, **overrides)
        inputs = inputs + self._held_inputs(layer, layer_type)
        results = graph.add_layer(layer_type, inputs, descriptor, outputs=declared, name=name).outputs
        return results[len(declared) - len(infos) :]


def _fixed_shape(info: Record) -> tuple[Any, ...] | None:
    """None if any of it is open. An empty shape that is not marked as a scalar's was never set."""
    shape = stored_shape(info)
    return shape if (shape and None not in shape) or info["dimensionality"] == schema.SCALAR else None


def _rows(tables: list[Record]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(table["values"].tolist()) for table in tables)


def _in_execution_order(stored: list[_StoredLayer]) -> Iterator[_StoredLayer]:
    """The file's order, except that a layer waits for those that it reads."""
    places = {layer.index: place for place, layer in enumerate(stored)}
    require(len(places) == len(stored), "two layers have the same index")
    awaited = [{slot["source"][0] for slot in layer.inputs} & places.keys() for layer in stored]
    readers: dict[int, list[int]] = {index: [] for index in places}
    for place, sources in enumerate(awaited):
        for index in sources:
            readers[index].append(place)
    ready = [place for place, sources in enumerate(awaited) if not sources]
    while ready:
        layer = stored[heapq.heappop(ready)]
        yield layer
        for place in readers[layer.index]:
            awaited[place].remove(layer.index)
            if not awaited[place]:
                heapq.heappush(ready, place)
    require(not any(awaited), "the layers form a cycle")
