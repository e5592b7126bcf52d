"""Networks in which data decides a size. They run in stages, each planned once its sizes are known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import dims
from ..backend.base import Backend
from ..errors import InvalidArgumentError, require
from ..graph import Graph, Layer, Tensor, gives_size
from ..graph.copying import Copier
from ..input_shapes import fixed_dimensions
from ..layers import LayerType
from ..tensor_info import DataType, TensorInfo
from .arguments import Run
from .context import Contexts


class _Stage(NamedTuple):
    run: Run  # takes `reads`, and then an empty array [size, 0] for each of `symbols`
    reads: list[Tensor]
    symbols: list[str]
    writes: list[Tensor]
    sizes: list[Layer]  # the outputs that it ends with


class Stages:
    def __init__(self, network: Graph, backends: Mapping[str, Backend]) -> None:
        self._inputs = network.inputs
        self._declared = {name: tensor.shape for name, tensor in network.inputs.items()}
        self._results = [sink.inputs[0] for sink in network.outputs.values() if not gives_size(sink)]
        parts = _parts(network)
        last_read = {x: index for index, (layers, _) in enumerate(parts) for y in layers for x in y.inputs}
        names = (dims.symbol_name(size) for shape in self._declared.values() for size in shape)
        symbols = list(dict.fromkeys(filter(None, names)))
        self._stages: list[_Stage] = []
        for index, (layers, sizes) in enumerate(parts):
            stage, reads, copies = _network_of(layers, symbols)
            made = [tensor for layer in layers for tensor in layer.outputs]
            kept = [tensor for tensor in made if last_read.get(tensor, index) > index]
            ends = self._results if index == len(parts) - 1 else [sink.inputs[0] for sink in sizes]
            writes = list(dict.fromkeys(kept + ends))
            for slot, tensor in enumerate(writes):
                stage.add_output(str(slot), copies[tensor])
                stage.outputs[str(slot)].backend = tensor.producer.backend
            self._stages.append(_Stage(Contexts(stage, backends).run, reads, symbols, writes, sizes))
            symbols = symbols + [sink.name for sink in sizes]

    def run(self, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        binding = fixed_dimensions(
            self._declared, {n: x.shape for n, x in zip(self._inputs, arrays, strict=True)}
        )
        sizes = {name: binding(dims.symbol(name)) for name in self._stages[0].symbols}
        values: dict[Tensor, Any] = dict(zip(self._inputs.values(), arrays, strict=True))
        for stage in self._stages:
            carriers = [np.empty((sizes[name], 0), bool) for name in stage.symbols]
            values.update(
                zip(stage.writes, stage.run([values[x] for x in stage.reads] + carriers, {}), strict=True)
            )
            for sink in stage.sizes:
                sizes[sink.name] = size = values[sink.inputs[0]].item()
                if not 0 <= size < 2**31:
                    raise InvalidArgumentError(f"{sink.inputs[0].producer} gives {size} as a size")
        results = [
            values[x].copy() if x in self._results[:k] else values[x] for k, x in enumerate(self._results)
        ]
        for slot, buffer in buffers.items():
            require(buffer.shape == results[slot].shape, f"out must have shape {results[slot].shape}")
            buffer[...] = results[slot]
            results[slot] = buffer
        return results


def _parts(network: Graph) -> list[tuple[list[Layer], list[Layer]]]:
    """Each stage's layers, and those among them that give sizes. The last stage has the other outputs."""
    parts: list[tuple[list[Layer], list[Layer]]] = [([], [])]
    sinks = []
    for layer in network.layers:
        if gives_size(layer):
            parts[-1][0].append(layer)
            parts[-1][1].append(layer)
        elif layer.layer_type is LayerType.Output:
            sinks.append(layer)
        elif layer.layer_type not in (LayerType.Input, LayerType.Constant):
            if parts[-1][1]:
                parts.append(([], []))
            parts[-1][0].append(layer)
    if parts[-1][1]:
        parts.append(([], []))
    parts[-1][0].extend(sinks)
    return parts


def _network_of(layers: list[Layer], symbols: list[str]) -> tuple[Graph, list[Tensor], dict[Tensor, Tensor]]:
    """A network without outputs, the tensors that are its first inputs, and the copy of each tensor."""
    copier = Copier()
    for layer in layers:
        copier.with_sources(layer.inputs)
        if layer.layer_type is not LayerType.Output:
            copier.copy(layer)
    stage, reads, copies = copier.graph, copier.reads, copier.copies
    for name in symbols:
        carrier = stage.add_input(f"size {name}", TensorInfo((name, 0), DataType.Boolean))
        carrier.producer.backend = layers[0].backend
    return stage, reads, copies
