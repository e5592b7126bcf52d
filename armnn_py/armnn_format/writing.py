"""A network to the records of a file: in Arm NN 20.08's form if that can express it, else in the newest."""

from __future__ import annotations

import itertools
from typing import Any

from ..core.tensor_info import DataType
from ..graph import Graph, Layer, Tensor
from ..layers import LayerType, UnaryOperation
from ..layers.recurrent import LSTM_TYPES
from ..layers.shapes import split_image
from . import schema
from .conventions import lstm_parameter_names, to_old_depthwise
from .descriptors import descriptor_record
from .restating import needed_layers, restated_graph
from .tensors import Record, constant_record, info_record

_WEIGHTED = (LayerType.Convolution2d, LayerType.DepthwiseConvolution2d, LayerType.FullyConnected)
_KINDS_OF_20_08 = list(schema.LAYERS)[: list(schema.LAYERS).index("Rank") + 1]
# Enums' members that 20.08 lacks, or that its deserializer does not know.
_MEMBERS_AFTER_20_08 = {"Gelu", "L2", "Reflect", "Symmetric"}
_RETIRED_FORMS = (UnaryOperation.Abs, UnaryOperation.Rsqrt)


def graph_record(graph: Graph) -> Record:
    needed = needed_layers(restated_graph(graph).layers)
    return _Writer(newest=any(map(_is_newer_than_20_08, needed))).record(needed)


def _is_newer_than_20_08(layer: Layer) -> bool:
    fields = vars(layer.descriptor).values() if layer.descriptor else ()
    return (
        layer.layer_type.name not in _KINDS_OF_20_08
        or any(getattr(value, "name", None) in _MEMBERS_AFTER_20_08 for value in fields)
        or (layer.layer_type is LayerType.Gather and layer.descriptor.axis != 0)
        or (layer.layer_type is LayerType.FullyConnected and layer.inputs[1].info.axis is not None)
        or (layer.layer_type is LayerType.ElementwiseUnary and _kind(layer) == layer.layer_type.name)
        or any(tensor.info.data_type is DataType.Signed64 for tensor in layer.outputs)
        or (layer.layer_type in _WEIGHTED and any(tensor.value is None for tensor in layer.inputs[1:]))
    )


class _Writer:
    def __init__(self, newest: bool) -> None:
        self._newest = newest

    def record(self, needed: list[Layer]) -> Record:
        """Binding ids count from 0 in the order of the inputs, and of the outputs."""
        slots = {layer: layer.inputs[: len(layer.inputs) - len(self._held_roles(layer))] for layer in needed}
        read = {tensor.producer for inputs in slots.values() for tensor in inputs}
        stored = [layer for layer in needed if layer in read or layer.layer_type is not LayerType.Constant]
        indices = {layer: index for index, layer in enumerate(stored)}
        inputs, outputs = (
            [layer for layer in stored if layer.layer_type is kind]
            for kind in (LayerType.Input, LayerType.Output)
        )
        ids = {layer: number for ends in (inputs, outputs) for number, layer in enumerate(ends)}
        records = []
        for layer in stored:
            base = _base(layer, slots[layer], indices)
            record = (
                {"binding": {"base": base, "id": ids[layer]}} if layer in ids else self._layer(layer, base)
            )
            records.append({"layer": [_kind(layer), record]})
        # At layout 0, recent releases take every Constant layer for old depthwise weights. 20.08 does not
        # read the number, so it is raised if that is free.
        kinds = {layer.layer_type for layer in stored}
        spares_constants = LayerType.Constant in kinds and LayerType.DepthwiseConvolution2d not in kinds
        numbers = ids if self._newest else indices
        return {
            "layers": records,
            "input_ids": [numbers[layer] for layer in inputs],
            "output_ids": [numbers[layer] for layer in outputs],
            "versions": {
                "binding_ids": self._newest,
                "depthwise_layout": self._newest or spares_constants,
                "weights_as_inputs": self._newest,
            },
        }

    def _held_roles(self, layer: Layer) -> list[str]:
        """The names under which the layer stores its last inputs itself."""
        if layer.layer_type in LSTM_TYPES:
            switched_on = (vars(layer.descriptor) if layer.descriptor else {}).get
            roles = lstm_parameter_names(switched_on, projection_bias=False)
            return lstm_parameter_names(switched_on, projection_bias=len(layer.inputs) > 3 + len(roles))
        if (self._newest and layer.layer_type in _WEIGHTED) or not layer.inputs:
            return []
        fields = schema.LAYERS[layer.layer_type.name].fields
        return [name for name in fields if name not in ("base", "descriptor", "binding")][
            : len(layer.inputs) - 1
        ]

    def _layer(self, layer: Layer, base: Record) -> Record:
        roles = self._held_roles(layer)
        held = {
            role: _constant(tensor)
            for role, tensor in zip(roles, layer.inputs[len(layer.inputs) - len(roles) :], strict=True)
        }
        if layer.layer_type is LayerType.Constant:
            held = {"value": _constant(layer.outputs[0])}
            base["outputs"][0]["info"]["is_constant"] = True
        elif layer.layer_type in LSTM_TYPES:
            held = {"parameters": held}
        elif layer.layer_type is LayerType.DepthwiseConvolution2d and held:
            held["weights"] = _old_depthwise_weights(layer)
        return {"base": base, "descriptor": _descriptor(layer), **held}


def _kind(layer: Layer) -> str:
    """20.08 writes ElementwiseUnary but cannot read it. Every release reads the kinds that it replaced."""
    operation = getattr(layer.descriptor, "operation", None)
    return operation.name if operation in _RETIRED_FORMS else layer.layer_type.name


def _base(layer: Layer, inputs: tuple[Tensor, ...], indices: dict[Layer, int]) -> Record:
    sources = [(indices[x.producer], x.producer.outputs.index(x)) for x in inputs]
    return {
        "index": indices[layer],
        "name": layer.name,
        "type": schema.TYPE_NUMBERS[_kind(layer)],
        "inputs": [{"slot": slot, "source": source} for slot, source in enumerate(sources)],
        "outputs": [{"slot": slot, "info": info_record(y.info)} for slot, y in enumerate(layer.outputs)],
    }


def _constant(tensor: Tensor) -> Record:
    assert tensor.value is not None
    return constant_record(tensor.value, tensor.info)


def _old_depthwise_weights(layer: Layer) -> Record:
    x, weights = layer.inputs[:2]
    assert weights.value is not None
    values = to_old_depthwise(weights.value, split_image(layer.descriptor.data_layout, x.info)[2])
    record = constant_record(values, weights.info)
    record["info"] |= {"dimensions": values.shape, "scales_axis": 0}  # as 20.08 labels a scale a channel
    return record


def _descriptor(layer: Layer) -> Record:
    d = layer.descriptor
    if layer.layer_type is LayerType.Concat:
        starts = itertools.accumulate((x.shape[d.axis] for x in layer.inputs[:-1]), initial=0)
        axes = range(layer.outputs[0].info.rank)
        return _origins([[start * (axis == d.axis) for axis in axes] for start in starts], d.axis)
    if layer.layer_type is LayerType.Splitter:
        return {"origins": _origins(d.view_origins, 0), "view_sizes": [{"values": n} for n in d.view_sizes]}
    return descriptor_record(layer.layer_type.name, d)


def _origins(origins: Any, axis: int) -> Record:
    rows = [{"values": origin} for origin in origins]
    return {"axis": axis, "count": len(rows), "rank": len(origins[0]), "view_origins": rows}
