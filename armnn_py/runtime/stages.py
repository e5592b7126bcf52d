"""Networks in which data decides a size, a branch or a number of steps.

Such a network is cut into stages of plain layers, each of which runs as a network of its own. Between them
values are host arrays, in one list a run. A size is there too, as an empty array [size, 0].
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import dims
from ..backend.base import Backend
from ..backend.weights import WeightCache
from ..errors import InvalidArgumentError, require
from ..graph import ENDS, Graph, Layer, Tensor, gives_size, graph_of
from ..graph.copying import Copier
from ..graph.free_sizes import bare_symbols, decides, used_symbols
from ..input_shapes import fixed_dimensions
from ..layers import LayerType
from ..layers.control import CONTROL, symbols_in
from ..resources import limits, over_limit, preparing
from ..tensor_info import DataType, TensorInfo
from .context import Contexts

Values: TypeAlias = list[Any]  # the first is the run's count of loop steps, in a list
Step: TypeAlias = Callable[[Values], None]
_BOOL = np.dtype(bool)


def needs_stages(graph: Graph) -> bool:
    return any(map(decides, graph.layers))


class Stages:
    def __init__(self, graph: Graph, backends: Mapping[str, Backend], weights: WeightCache) -> None:
        self._declared = graph.input_shapes
        self._program = _Program(graph, backends, weights)
        self._ranks = [len(shape) for shape in self._declared.values()]
        sizes = [size for shape in self._declared.values() for size in shape]
        # Among the sizes of all inputs in a row: where each must be found again, or else what it must be.
        self._first = [sizes.index(size) for size in sizes]
        self._fixed = [(index, size) for index, size in enumerate(sizes) if isinstance(size, int)]
        self._checked: list[tuple[int, ...]] | None = None

    def run(self, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        if (shapes := [array.shape for array in arrays]) != self._checked:
            self._check(shapes)
        results = self._program.run([0], arrays)
        taken = set(map(id, arrays))  # an input, a constant or an earlier output may have been passed through
        for slot, result in enumerate(results):
            if id(result) in taken or not result.flags.writeable:
                results[slot] = np.array(result, result.dtype.newbyteorder("="), order="C")
            taken.add(id(result))
        for slot, buffer in buffers.items():
            require(buffer.shape == results[slot].shape, f"out must have shape {results[slot].shape}")
        for slot, buffer in buffers.items():
            buffer[...] = results[slot]
            results[slot] = buffer
        return results

    def _check(self, shapes: list[tuple[int, ...]]) -> None:
        sizes = [size for shape in shapes for size in shape]
        if (
            list(map(len, shapes)) != self._ranks
            or [sizes[index] for index in self._first] != sizes
            or any(sizes[index] != size for index, size in self._fixed)
        ):
            fixed_dimensions(
                self._declared, dict(zip(self._declared, shapes, strict=True))
            )  # names the fault
        self._checked = shapes


class _Program:
    """A graph as steps over a list of values."""

    @preparing()
    def __init__(self, graph: Graph, backends: Mapping[str, Backend], weights: WeightCache) -> None:
        self._backends, self._weights = backends, weights
        self._slots: dict[Tensor | str, int] = {x: 1 + k for k, x in enumerate(graph.inputs.values())}
        self._start: Values = []  # what follows the inputs: constants, and None for what a run computes
        self._steps: list[Step] = []
        self._last_use: dict[int, int] = {}  # of each slot, as a number of steps
        self._axes = bare_symbols(graph.inputs.values())  # where each size can be read
        parts = list(_parts(graph))
        last_read = {x: index for index, part in enumerate(parts) for y in part for x in y.inputs}
        ends = [sink.inputs[0] for sink in graph.outputs.values() if not gives_size(sink)]  # state too
        last_read |= dict.fromkeys(ends, len(parts))
        for index, part in enumerate(parts):
            first = part[0]
            if first.layer_type in CONTROL:
                self._add_control(first)
            elif gives_size(first):
                self._steps.append(_measuring(first, self._slot(first.inputs[0]), self._slot(first.name)))
            else:
                self._add_stage(part, [y for x in part for y in x.outputs if last_read.get(y, index) > index])
        self._results = list(map(self._slot, ends))
        self._free_early()

    def run(self, count: list[int], arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
        values: Values = [count, *arrays, *self._start]
        for step in self._steps:
            step(values)
        return [values[slot] for slot in self._results]

    def _slot(self, key: Tensor | str) -> int:
        """Of a tensor or a size that the next step uses."""
        if key not in self._slots:
            self._slots[key] = len(self._slots) + 1
            self._start.append(None if isinstance(key, str) or key.value is None else _frozen(key))
        self._last_use[self._slots[key]] = len(self._steps)
        return self._slots[key]

    def _free_early(self) -> None:
        """A long chain of stages would otherwise hold all that has passed between them."""
        done: dict[int, list[int]] = {}
        for key, slot in self._slots.items():
            large = isinstance(key, Tensor) and not (key.info.is_fixed and key.info.num_bytes < 1 << 16)
            if large and self._last_use.get(slot, len(self._steps)) < len(self._steps) - 1:
                done.setdefault(self._last_use[slot], []).append(slot)
        for index in sorted(done, reverse=True):
            self._steps.insert(index + 1, _freeing(done[index]))

    def _size_slots(self, names: Sequence[str]) -> list[int]:
        """Adds a step for each size that has to be read from an array's shape first."""
        for name in names:
            if name not in self._slots:
                require(name in self._axes, f"no input has the free dimension {name}")
                tensor, axis = self._axes[name]
                self._steps.append(_reading_size(self._slot(tensor), axis, self._slot(name)))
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
        self._steps.append(_running(Contexts(stage, self._backends, self._weights), reads, writes))

    def _add_control(self, layer: Layer) -> None:
        d, given = layer.descriptor, list[str]()
        for size in d.sizes:
            name = dims.symbol_name(size)
            names = sorted(symbols_in([size]))
            sources = self._size_slots(names)
            if name is None:
                name = d._size_name(-1, len(given))
                self._steps.append(_computing_size(size, names, sources, self._slot(name)))
            given.append(name)
        reads = [*map(self._slot, layer.inputs), *map(self._slot, given)]
        writes = list(map(self._slot, layer.outputs))
        inner = [_Inner(layer, getattr(d, x), self._backends, self._weights) for x in d._NETWORK_FIELDS]
        if layer.layer_type is LayerType.If:
            self._steps.append(_branching(layer, inner, reads, writes))
        else:
            self._steps.append(_Looping(layer, inner[0], reads, writes))
        for slot, tensor in enumerate(layer.outputs):
            self._axes |= {d._size_name(slot, axis): (tensor, axis) for axis in range(tensor.info.rank)}


class _Inner:
    """A layer's network. It is compiled when a run first gets to it."""

    def __init__(self, layer: Layer, network: Any, backends: Mapping[str, Backend], weights: WeightCache):
        self._layer, self._network, self._backends, self._weights = layer, network, backends, weights

    @functools.cached_property
    def run(self) -> Callable[[list[int], Iterable[np.ndarray]], list[np.ndarray]]:
        if isinstance(self._network, str):
            raise InvalidArgumentError(f"{self._layer} takes a branch that cannot run: {self._network}")
        return _Program(graph_of(self._network), self._backends, self._weights).run


def _parts(graph: Graph) -> Iterator[list[Layer]]:
    """Runs of plain layers; and alone, each layer that decides something."""
    plain: list[Layer] = []
    for layer in graph.layers:
        if decides(layer):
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


def _single(layer: Layer, role: str, array: np.ndarray) -> Any:
    if array.size != 1:
        raise InvalidArgumentError(f"{layer}: {role} must be one value, not of shape {array.shape}")
    return array.item()


def _running(contexts: Contexts, reads: list[int], writes: list[int]) -> Step:
    run = contexts.run

    def step(values: Values) -> None:
        for slot, result in zip(writes, run([values[slot] for slot in reads], {})):  # noqa: B905 - it is slow
            values[slot] = result

    return step


def _freeing(slots: list[int]) -> Step:
    def step(values: Values) -> None:
        for slot in slots:
            values[slot] = None

    return step


def _measuring(sink: Layer, source: int, target: int) -> Step:
    layer = sink.inputs[0].producer

    def step(values: Values) -> None:
        values[target] = _carrier(layer, _single(layer, "a size", values[source]))

    return step


def _reading_size(source: int, axis: int, target: int) -> Step:
    def step(values: Values) -> None:
        shape = values[source].shape
        require(axis < len(shape), "a size is read from a tensor whose rank varies")
        values[target] = np.empty((shape[axis], 0), _BOOL)

    return step


def _computing_size(size: dims.Size, names: list[str], sources: list[int], target: int) -> Step:
    def step(values: Values) -> None:
        binding = dims.Binding({name: len(values[slot]) for name, slot in zip(names, sources, strict=True)})
        values[target] = _carrier(size, binding(size))

    return step


def _carrier(source: object, size: Any) -> np.ndarray:
    if type(size) is not int or not 0 <= size < 2**31:
        raise InvalidArgumentError(f"{source} gives {size} as a size")
    return np.empty((size, 0), _BOOL)


def _branching(layer: Layer, branches: list[_Inner], reads: list[int], writes: list[int]) -> Step:
    (condition, *operands), (then, otherwise) = reads, branches

    def step(values: Values) -> None:
        branch = then if _single(layer, "the condition", values[condition]) else otherwise
        for slot, result in zip(writes, branch.run(values[0], [values[slot] for slot in operands])):  # noqa: B905
            values[slot] = result

    return step


class _Looping:
    def __init__(self, layer: Layer, body: _Inner, reads: list[int], writes: list[int]) -> None:
        self._layer, self._body, self._reads, self._writes = layer, body, reads, writes

    def __call__(self, values: Values) -> None:
        layer, count, carried = self._layer, values[0], self._layer.descriptor.carried
        most, condition, *operands = (values[slot] for slot in self._reads)
        most, going = _single(layer, "the number of steps", most), _single(layer, "the condition", condition)
        columns: list[list[np.ndarray]] = [[] for _ in self._writes[carried:]]
        step = held = 0
        while going and step < most:
            count[0] += 1
            if count[0] > limits.loop_steps:
                raise over_limit("loop_steps", f"{layer}: the run's loops take too many steps")
            condition, *results = self._body.run(count, [np.array(step, np.int64), *operands])
            going, operands[:carried] = _single(layer, "the condition", condition), results[:carried]
            for column, row in zip(columns, results[carried:]):  # noqa: B905
                column.append(row)
                held += row.nbytes
            if held > limits.tensor_bytes:
                raise over_limit("tensor_bytes", f"{layer}: its rows take too many bytes")
            step += 1
        stacked = [self._stacked(slot, rows, operands) for slot, rows in enumerate(columns, carried)]
        for slot, result in zip(self._writes, operands[:carried] + stacked, strict=True):
            values[slot] = result

    def _stacked(self, slot: int, rows: list[np.ndarray], operands: list[np.ndarray]) -> np.ndarray:
        info = self._layer.outputs[slot].info
        if rows:
            shapes = sorted({row.shape for row in rows})
            require(len(shapes) == 1, f"{self._layer}: the rows of output {slot} have shapes {shapes[:2]}")
            return np.array(rows, info.dtype)
        # Without a step, a row has the sizes that follow from the operands', and else none.
        body = graph_of(self._layer.descriptor.body)
        arrays = dict(zip(list(body.inputs.values())[1:], operands, strict=True))
        sizes = {name: arrays[x].shape[axis] for name, (x, axis) in bare_symbols(arrays).items()}
        row = map(dims.Binding(sizes), list(body.results.values())[1 + slot].shape)
        return np.empty((0, *(max(size, 0) if isinstance(size, int) else 0 for size in row)), info.dtype)
