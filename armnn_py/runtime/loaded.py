"""A loaded network: packed weights once, a plan for each input shape, a context for each concurrent run."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend.factory import WeightCache
from ..errors import InvalidArgumentError
from ..input_shapes import public_shape
from ..network import Tensor
from ..optimizer import OptimizedNetwork
from ..tensor_info import Quantization
from .context import Context
from .plan import Plan

MAX_PLANS = 16


class TensorSpec(NamedTuple):
    """An input or output. A free dimension of `shape` is None."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype
    quantization: Quantization | None


def _specs(tensors: Mapping[str, Tensor]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name, public_shape(t.shape), t.info.dtype, t.info.quantization)
        for name, t in tensors.items()
    )


class _Planned(NamedTuple):
    plan: Plan
    idle: list[Context]  # append and pop are atomic, so runs need no lock


class LoadedNetwork:
    def __init__(self, optimized: OptimizedNetwork) -> None:
        self._network = network = optimized._network
        self._backends = optimized._backends
        self.inputs, self.outputs = _specs(network.inputs), _specs(network.outputs)
        self._input_names, self._output_names = dict.fromkeys(network.inputs), list(network.outputs)
        self._dtypes = [spec.dtype for spec in self.inputs]
        self._weights = WeightCache()
        self._plans: dict[tuple, _Planned] = {}  # least recently used first
        self._recent: tuple[Any, Any] = None, None
        self._planning = threading.Lock()
        self._stateful = bool(network._initial_state)
        self._state_lock = threading.Lock()
        self.reset_state()
        if all(tensor.info.is_fixed for tensor in network._inputs.values()):
            planned = self._planned(tuple(tensor.shape for tensor in network._inputs.values()))
            planned.idle.append(Context(planned.plan, self._backends, self._weights))

    def reset_state(self) -> None:
        with self._state_lock:
            self._state = dict(self._network._initial_state)

    def run_named(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise InvalidArgumentError(
                f"inputs must be a dict of name to array, not a {type(inputs).__name__}"
            )
        if inputs.keys() != self._input_names.keys():
            raise InvalidArgumentError(f"the inputs are {list(self._input_names)}, not {list(inputs)}")
        outputs = self.run([inputs[name] for name in self._input_names])
        return dict(zip(self._output_names, outputs))  # noqa: B905 - a keyword call is slow

    def run(self, values: Sequence[Any]) -> list[np.ndarray]:
        """Takes one value an input and gives one new array an output, both in order."""
        if len(values) != len(self._dtypes):
            names = list(self._input_names)
            raise InvalidArgumentError(f"the model takes {len(names)} input(s), {names}, not {len(values)}")
        for value, dtype in zip(values, self._dtypes):  # noqa: B905 - a keyword call is slow
            if type(value) is not np.ndarray or value.dtype != dtype:
                values = list(map(_as_input, values, self.inputs))
                break
        return self._run_with_state(values) if self._stateful else self._run(values)

    def _run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        shapes = tuple([array.shape for array in arrays])
        recent_shapes, planned = self._recent
        if shapes != recent_shapes:
            planned = self._planned(shapes)
        try:
            context = planned.idle.pop()
        except IndexError:
            context = Context(planned.plan, self._backends, self._weights)
        results = context.run(arrays)  # one that raised may have work in flight, and is dropped
        planned.idle.append(context)
        return results

    def _run_with_state(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self._state_lock:
            given = self._state | {spec.name: array for spec, array in zip(self.inputs, arrays, strict=True)}
            outputs = self._run([given[name] for name in self._network._inputs])
            results = dict(zip(self._network._outputs, outputs, strict=True))
            self._state = {name: results.pop(name) for name in self._state}
            return list(results.values())

    def _planned(self, shapes: tuple) -> _Planned:
        with self._planning:
            planned = self._plans.pop(shapes, None)
            if planned is None:
                named = dict(zip(self._network._inputs, shapes, strict=True))
                planned = _Planned(Plan(self._network, self._backends, named), [])
            self._plans[shapes] = planned
            if len(self._plans) > MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._recent = shapes, planned
            return planned


def _as_input(value: Any, spec: TensorSpec) -> np.ndarray:
    """Arrays must have the input's dtype. Python numbers and lists have none, and take it if they fit."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"input {spec.name!r} is not an array: {error}") from None
    if array.dtype.newbyteorder("=") == spec.dtype:
        return array
    if isinstance(value, list | tuple | int | float) and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(spec.dtype)
        if spec.dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    raise InvalidArgumentError(f"input {spec.name!r} must have dtype {spec.dtype}, not {array.dtype}")
