"""Runs a script, and the stages that it names."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..core.resources import limits, over_limit, preparing
from ..core.sizes import dims
from .context import Contexts
from .package import CompiledNetwork
from .script import Branch, ComputeSize, Cut, Free, Measure, ReadSize, RunLoop, RunStage, Script
from .stopping import active_stop

Values: TypeAlias = list[Any]  # the first is the run's count of loop steps, in a list
Act: TypeAlias = Callable[[Values], None]  # carries out an action
_BOOL = np.dtype(bool)


class Stages:
    """Runs a whole network by a script: its own, or its general plan."""

    def __init__(self, script: Script, network: CompiledNetwork) -> None:
        self._outline, declared = network.outline, [info.shape for info in network.outline.inputs.values()]
        self._program = _Program(script, network)
        self._ranks = [len(shape) for shape in declared]
        sizes = [size for shape in declared for size in shape]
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
            self._outline.check(tuple(shapes))
        self._checked = shapes


class _Program:
    """A script's actions as functions."""

    @preparing()
    def __init__(self, script: Script, network: CompiledNetwork) -> None:
        self._start, self._results = script.start, script.results
        self._actions = [_MAKERS[type(action)](action, network) for action in script.actions]

    def run(self, count: list[int], arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
        values: Values = [count, *arrays, *self._start]
        for action in self._actions:
            action(values)
        return [values[slot] for slot in self._results]


class _Inner:
    """A layer's network. It is compiled when a run first gets to it."""

    def __init__(self, what: str, script: Script | str, network: CompiledNetwork) -> None:
        self._what, self._script, self._network = what, script, network

    @functools.cached_property
    def run(self) -> Callable[[list[int], Iterable[np.ndarray]], list[np.ndarray]]:
        if isinstance(self._script, str):
            raise InvalidArgumentError(f"{self._what} takes a branch that cannot run: {self._script}")
        return _Program(self._script, self._network).run


def _single(what: str, role: str, array: np.ndarray) -> float:
    if array.size != 1:
        raise InvalidArgumentError(f"{what}: {role} must be one value, not of shape {array.shape}")
    return array.item()


def _running(action: RunStage, network: CompiledNetwork) -> Act:
    stage, reads, writes, fixed = action
    plans, general = network.stages[stage], dict[int, _Program]()
    tuned = Contexts(plans, network.backends, network.weights, fixed).run

    def in_pieces(arrays: list[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        if (script := plans.general_for(tuple([x.shape for x in arrays]))) is None:
            return tuned(arrays, buffers)
        program = general.get(id(script)) or general.setdefault(id(script), _Program(script, network))
        return program.run([0], arrays)

    def act(values: Values) -> None:
        run = in_pieces if plans.general else tuned
        for slot, result in zip(writes, run([values[slot] for slot in reads], {})):  # noqa: B905 - it is slow
            values[slot] = result

    return act


def _freeing(action: Free, _: object) -> Act:
    (slots,) = action

    def act(values: Values) -> None:
        for slot in slots:
            values[slot] = None

    return act


def _measuring(action: Measure, _: object) -> Act:
    what, source, target = action

    def act(values: Values) -> None:
        values[target] = _carrier(what, _single(what, "a size", values[source]))

    return act


def _reading_size(action: ReadSize, _: object) -> Act:
    source, axis, target = action

    def act(values: Values) -> None:
        shape = values[source].shape
        require(axis < len(shape), "a size is read from a tensor whose rank varies")
        values[target] = np.empty((shape[axis], 0), _BOOL)

    return act


def _computing_size(action: ComputeSize, _: object) -> Act:
    size, sources, target = action

    def act(values: Values) -> None:
        values[target] = _carrier(
            size, dims.Binding({name: len(values[slot]) for name, slot in sources})(size)
        )

    return act


def _cutting(action: Cut, _: object) -> Act:
    source, axis, size, target = action
    before = (slice(None),) * axis

    def act(values: Values) -> None:
        values[target] = values[source][(*before, slice(len(values[size])))].copy()

    return act


def _carrier(source: object, size: object) -> np.ndarray:
    if type(size) is not int or not 0 <= size < 2**31:
        raise InvalidArgumentError(f"{source} gives {size} as a size")
    return np.empty((size, 0), _BOOL)


def _branching(action: Branch, network: CompiledNetwork) -> Act:
    what, branches, (condition, *operands), writes = action
    then, otherwise = (_Inner(what, script, network) for script in branches)

    def act(values: Values) -> None:
        branch = then if _single(what, "the condition", values[condition]) else otherwise
        for slot, result in zip(writes, branch.run(values[0], [values[slot] for slot in operands])):  # noqa: B905
            values[slot] = result

    return act


class _Looping:
    def __init__(self, action: RunLoop, network: CompiledNetwork) -> None:
        self._action, self._body = action, _Inner(action.what, action.body, network)

    def __call__(self, values: Values) -> None:
        (what, _, carried, reads, writes, _, _), count = self._action, values[0]
        most, condition, *operands = (values[slot] for slot in reads)
        most, going = _single(what, "the number of steps", most), _single(what, "the condition", condition)
        columns: list[list[np.ndarray]] = [[] for _ in writes[carried:]]
        step, held, stop = 0, 0, active_stop.get()
        while going and step < most:
            if stop:
                stop.check()
            count[0] += 1
            if count[0] > limits.loop_steps:
                raise over_limit("loop_steps", f"{what}: the run's loops take too many steps")
            condition, *results = self._body.run(count, [np.array(step, np.int64), *operands])
            going, operands[:carried] = _single(what, "the condition", condition), results[:carried]
            for column, row in zip(columns, results[carried:]):  # noqa: B905
                column.append(row)
                held += row.nbytes
            if held > limits.tensor_bytes:
                raise over_limit("tensor_bytes", f"{what}: its rows take too many bytes")
            step += 1
        stacked = [self._stacked(slot, rows, operands) for slot, rows in enumerate(columns, carried)]
        for slot, result in zip(writes, operands[:carried] + stacked, strict=True):
            values[slot] = result

    def _stacked(self, slot: int, rows: list[np.ndarray], operands: list[np.ndarray]) -> np.ndarray:
        action = self._action
        info = action.rows[slot - action.carried]
        if rows:
            shapes = sorted({row.shape for row in rows})
            require(len(shapes) == 1, f"{action.what}: the rows of output {slot} have shapes {shapes[:2]}")
            return np.array(rows, info.dtype)
        return np.empty(shape_without_rows(action, info.shape, [x.shape for x in operands]), info.dtype)


def shape_without_rows(loop: RunLoop, row: dims.Shape, operands: Sequence[dims.Shape]) -> tuple[int, ...]:
    """Without a step, a row has the sizes that follow from the operands', and else none."""
    sizes = map(dims.Binding({name: operands[k][axis] for name, k, axis in loop.symbols}), row)
    return (0, *(max(size, 0) if isinstance(size, int) else 0 for size in sizes))


_MAKERS: dict[type, Callable[[Any, CompiledNetwork], Act]] = {
    RunStage: _running,
    Free: _freeing,
    Measure: _measuring,
    ReadSize: _reading_size,
    ComputeSize: _computing_size,
    Cut: _cutting,
    Branch: _branching,
    RunLoop: _Looping,
}
