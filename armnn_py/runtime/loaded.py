"""A loaded network: packed weights once, a plan for each input shape, a context for each concurrent run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend.device_arrays import DeviceArrays
from ..backend.factory import WeightCache
from ..errors import InvalidArgumentError
from ..forking import OwnsLocks
from ..graph import Graph, gives_size
from ..optimizer import OptimizedNetwork
from ..resources import out_of_memory
from .arguments import TensorSpec, as_input, output_buffers, outputs_by_slot, specs_of
from .context import Context
from .device_run import run_on_device
from .plan import Plan
from .stages import Stages

__all__ = ["LoadedNetwork", "TensorSpec"]
MAX_PLANS = 16


class _Planned(NamedTuple):
    plan: Plan
    idle: list[Context]  # append and pop are atomic, so runs need no lock


class LoadedNetwork(OwnsLocks):
    def __init__(self, optimized: OptimizedNetwork) -> None:
        super().__init__()
        self._network = network = optimized._graph
        self._backends = optimized._backends
        self.inputs, self.outputs = specs_of(network.given), specs_of(network.results)
        self._input_names, self._output_names = list(network.given), list(network.results)
        self._weights = WeightCache()
        self._device_backends = [backend for backend in self._backends.values() if not backend.host_memory]
        self._twin: LoadedNetwork | None = None
        self._plans: dict[tuple, _Planned] = {}  # least recently used first
        self._recent: tuple[Any, Any] = None, None
        self._ready: list[Context] = []  # the recent plan's idle contexts, unless there is state
        self._stateful = bool(network.initial_state)
        self.reset_state()
        self._stages: Stages | None = None
        if any(map(gives_size, network.outputs.values())):
            self._stages = Stages(network, self._load_stage)
        elif all(tensor.info.is_fixed for tensor in network.inputs.values()):
            planned = self._planned(tuple(tensor.shape for tensor in network.inputs.values()))
            planned.idle.append(Context(planned.plan, self._backends, self._weights))

    def _make_locks(self) -> None:
        self._planning, self._state_lock = threading.Lock(), threading.Lock()

    def _load_stage(self, stage: Graph) -> Callable[[Sequence[Any]], list[np.ndarray]]:
        return LoadedNetwork(OptimizedNetwork(stage, self._backends, [])).run

    def reset_state(self) -> None:
        with self._state_lock:
            self._state = dict(self._network.initial_state)

    def run_named(self, inputs: Mapping[str, Any], out: Any = None) -> dict[str, np.ndarray]:
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise InvalidArgumentError(
                f"inputs must be a dict of name to array, not a {type(inputs).__name__}"
            )
        values = []
        for name in self._input_names:  # a comprehension is a call, and calls count here
            if name in inputs:
                values.append(inputs[name])
        if not len(values) == len(inputs) == len(self._input_names):
            raise InvalidArgumentError(f"the inputs are {self._input_names}, not {list(inputs)}")
        outputs = self.run(values, out)
        if len(outputs) == 1:
            return {self._output_names[0]: outputs[0]}
        return dict(zip(self._output_names, outputs))  # noqa: B905 - a keyword call is slow

    def run(self, values: Sequence[Any], out: Any = None) -> list[np.ndarray]:
        """Takes one value an input and gives one array an output, both in order."""
        try:
            ready = self._ready
            if ready and out is None:
                try:
                    context = ready.pop()
                except IndexError:  # another thread took it
                    pass
                else:
                    results = context.run_if_exact(values)
                    ready.append(context)
                    if results is not None:
                        return results
            if len(values) != len(self.inputs):
                names = self._input_names
                raise InvalidArgumentError(
                    f"the model takes {len(names)} input(s), {names}, not {len(values)}"
                )
            for backend in self._device_backends:
                given = () if out is None else outputs_by_slot(out, self.outputs).values()
                if device := backend._device_arrays([*values, *given]):
                    return run_on_device(self, device, values, out)
            arrays = list(map(as_input, values, self.inputs))
            buffers = {} if out is None else output_buffers(out, self.outputs)
            return self._run_with_state(arrays, buffers) if self._stateful else self._run(arrays, buffers)
        except MemoryError as error:
            raise out_of_memory(error) from None

    def _run(self, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        if self._stages:
            return self._stages.run(arrays, buffers)
        shapes = tuple([array.shape for array in arrays])
        recent_shapes, planned = self._recent
        if shapes != recent_shapes:
            planned = self._planned(shapes)
        for slot, buffer in buffers.items():
            name, sink = list(planned.plan.network.outputs.items())[slot]
            if buffer.shape != (shape := sink.inputs[0].shape):
                raise InvalidArgumentError(f"out for {name!r} must have shape {shape}, not {buffer.shape}")
        context = self._idle_context(planned)
        results = context.run(arrays, buffers)  # one that raised may have work in flight, and is dropped
        planned.idle.append(context)
        return results

    def _idle_context(self, planned: _Planned) -> Context:
        try:
            return planned.idle.pop()
        except IndexError:
            return Context(planned.plan, self._backends, self._weights)

    def _on(self, device: DeviceArrays) -> LoadedNetwork:
        """This network, or a twin that is loaded where the caller's arrays are."""
        if device.backend in self._device_backends:
            return self
        twin = self._twin
        if twin is None or device.backend not in twin._device_backends:
            backends = {**self._backends, device.backend.id: device.backend}
            twin = self._twin = LoadedNetwork(OptimizedNetwork(self._network, backends, []))
        return twin

    def _run_with_state(
        self, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]
    ) -> list[np.ndarray]:
        every_output = self._network.outputs
        if buffers:
            buffers = {list(every_output).index(self._output_names[k]): v for k, v in buffers.items()}
        with self._state_lock:
            given = self._state.copy()
            given.update(zip(self._input_names, arrays))  # noqa: B905 - a keyword call is slow
            outputs = self._run([given[name] for name in self._network.inputs], buffers)
            results = dict(zip(every_output, outputs))  # noqa: B905
            self._state = {name: results.pop(name) for name in self._state}
            return list(results.values())

    def _planned(self, shapes: tuple) -> _Planned:
        with self._planning:
            planned = self._plans.pop(shapes, None)
            if planned is None:
                named = dict(zip(self._network.inputs, shapes, strict=True))
                planned = _Planned(Plan(self._network, self._backends, named), [])
            self._plans[shapes] = planned
            if len(self._plans) > MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._recent = shapes, planned
            if not self._stateful:
                self._ready = planned.idle
            return planned
