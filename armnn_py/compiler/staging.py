"""Cuts a graph into stages of plain layers, each a network of its own, and a script for what lies between."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.errors import require
from ..core.resources import preparing
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from ..graph import ENDS, Graph, Layer, Tensor, gives_size, graph_of
from ..graph.copying import Copier
from ..graph.free_sizes import bare_symbols, decides, is_scripted, padded_axis, used_symbols
from ..layers import LayerType
from ..layers.control import CONTROL, symbols_in
from ..runtime.script import (
    Action,
    Branch,
    ComputeSize,
    Cut,
    Free,
    Measure,
    ReadSize,
    RunLoop,
    RunStage,
    Script,
)


@preparing()
def staged(graph: Graph) -> tuple[Script | None, list[Graph], list[Graph]]:
    """Gives the script, the stages, and the graph that each is a part of: this one, a branch or a body."""
    if not any(map(decides, graph.layers)):
        return None, [graph], [graph]
    stages, owners = list[Graph](), list[Graph]()
    return _ScriptWriter(graph, list(_parts(graph)), stages, owners).script, stages, owners


def in_parts(graph: Graph, parts: list[list[Layer]], stages: list[Graph]) -> Script:
    """Adds a stage for each of these runs of plain layers."""
    return _ScriptWriter(graph, parts, stages, []).script


class _ScriptWriter:
    def __init__(
        self, graph: Graph, parts: list[list[Layer]], stages: list[Graph], owners: list[Graph]
    ) -> None:
        self._graph, self._stages, self._owners = graph, stages, owners
        self._slots: dict[Tensor | str, int] = {x: 1 + k for k, x in enumerate(graph.inputs.values())}
        self._start: list[np.ndarray | None] = []
        self._actions: list[Action] = []
        self._last_use: dict[int, int] = {}  # of each slot, as a number of actions
        self._axes = bare_symbols(graph.inputs.values())  # where each size can be read
        last_read = {x: index for index, part in enumerate(parts) for y in part for x in y.inputs}
        ends = [sink.inputs[0] for sink in graph.outputs.values() if not gives_size(sink)]  # state too
        last_read |= dict.fromkeys(ends, len(parts))
        for index, part in enumerate(parts):
            first = part[0]
            if first.layer_type in CONTROL:
                self._add_control(first)
            elif gives_size(first):
                self._actions.append(
                    Measure(
                        str(first.inputs[0].producer), self._slot(first.inputs[0]), self._slot(first.name)
                    )
                )
            elif (axis := padded_axis(first)) is not None:
                (x,), (y,) = first.inputs, first.outputs
                (size,) = self._size_slots(sorted(symbols_in(y.shape)))
                self._actions.append(Cut(self._slot(x), axis, size, self._slot(y)))
            else:
                self._add_stage(part, [y for x in part for y in x.outputs if last_read.get(y, index) > index])
        results = list(map(self._slot, ends))
        self._free_early()
        self.script = Script(self._start, self._actions, results)

    def _slot(self, key: Tensor | str) -> int:
        """Of a tensor or a size that the next action uses."""
        if key not in self._slots:
            self._slots[key] = len(self._slots) + 1
            self._start.append(None if isinstance(key, str) or key.value is None else _frozen(key))
        self._last_use[self._slots[key]] = len(self._actions)
        return self._slots[key]

    def _free_early(self) -> None:
        """A long chain of stages would otherwise hold all that has passed between them."""
        done: dict[int, list[int]] = {}
        for key, slot in self._slots.items():
            large = isinstance(key, Tensor) and not (key.info.is_fixed and key.info.num_bytes < 1 << 16)
            if large and self._last_use.get(slot, len(self._actions)) < len(self._actions) - 1:
                done.setdefault(self._last_use[slot], []).append(slot)
        for index in sorted(done, reverse=True):
            self._actions.insert(index + 1, Free(done[index]))

    def _size_slots(self, names: Sequence[str]) -> list[int]:
        """Adds an action for each size that has to be read from an array's shape first."""
        for name in names:
            if name not in self._slots:
                require(name in self._axes, f"no input has the free dimension {name}")
                tensor, axis = self._axes[name]
                self._actions.append(ReadSize(self._slot(tensor), axis, self._slot(name)))
        return list(map(self._slot, names))

    def _add_stage(self, layers: list[Layer], kept: list[Tensor]) -> None:
        copier = Copier()
        for layer in layers:
            copier.with_sources(layer.inputs)
            copier.copy(layer)
        stage = copier.graph
        names = sorted(used_symbols(stage) - bare_symbols(stage.inputs.values()).keys())
        for name in names:
            carrier = stage.add_input(f"size {name}", TensorInfo((name, 0), DataType.Boolean))
            carrier.producer.backend = layers[0].backend
        for slot, tensor in enumerate(kept):
            stage.add_output(str(slot), copier.copies[tensor])
            stage.outputs[str(slot)].backend = tensor.producer.backend
        sizes = self._size_slots(names)
        reads, writes = [*map(self._slot, copier.reads), *sizes], list(map(self._slot, kept))
        shapes, fixed = stage.input_shapes.values(), all(x.info.is_fixed for x in stage.inputs.values())
        self._actions.append(RunStage(len(self._stages), reads, writes, tuple(shapes) if fixed else None))
        self._stages.append(stage)
        self._owners.append(self._graph)

    def _inner_script(self, graph: Graph) -> Script:
        return _ScriptWriter(graph, list(_parts(graph)), self._stages, self._owners).script

    def _add_control(self, layer: Layer) -> None:
        d, given = layer.descriptor, list[str]()
        for size in d.sizes:
            name = dims.symbol_name(size)
            names = sorted(symbols_in([size]))
            sources = self._size_slots(names)
            if name is None:
                name = d._size_name(-1, len(given))
                self._actions.append(
                    ComputeSize(size, list(zip(names, sources, strict=True)), self._slot(name))
                )
            given.append(name)
        reads = [*map(self._slot, layer.inputs), *map(self._slot, given)]
        writes = list(map(self._slot, layer.outputs))
        networks = [getattr(d, name) for name in d._NETWORK_FIELDS]
        inner: list[Any] = [x if isinstance(x, str) else self._inner_script(graph_of(x)) for x in networks]
        if layer.layer_type is LayerType.If:
            self._actions.append(Branch(str(layer), inner, reads, writes))
        else:
            body = graph_of(d.body)
            rows = [y.info for y in body.results.values()][1 + d.carried :]
            operands = list(body.inputs.values())[1:]
            symbols = [(name, operands.index(x), axis) for name, (x, axis) in bare_symbols(operands).items()]
            self._actions.append(RunLoop(str(layer), inner[0], d.carried, reads, writes, rows, symbols))
        for slot, tensor in enumerate(layer.outputs):
            self._axes |= {d._size_name(slot, axis): (tensor, axis) for axis in range(tensor.info.rank)}


def _parts(graph: Graph) -> Iterator[list[Layer]]:
    """Runs of plain layers; and alone, each layer that the script stands for."""
    plain: list[Layer] = []
    for layer in graph.layers:
        if is_scripted(layer):
            if plain:
                yield plain
            plain = []
            yield [layer]
        elif layer.layer_type not in ENDS:
            plain.append(layer)
    if plain:
        yield plain


def _frozen(constant: Tensor) -> np.ndarray:
    array = np.asarray(constant.value).view()
    array.flags.writeable = False
    return array
