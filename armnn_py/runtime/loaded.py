"""A loaded network: checks a run's arguments, and hands it to the way that this network runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..backend.weights import WeightCache
from ..errors import InvalidArgumentError
from ..optimizer import OptimizedNetwork
from ..resources import out_of_memory
from .arguments import Run, as_input, output_buffers, outputs_by_slot, specs_of
from .context import Context, Contexts
from .device_run import DeviceRuns
from .stages import Stages, needs_stages
from .state import State


class LoadedNetwork:
    def __init__(self, optimized: OptimizedNetwork, weights: WeightCache | None = None) -> None:
        """Networks that have the same `weights` pack the constants that they share once."""
        self.weights = weights or WeightCache()
        self.graph, self.backends = graph, backends = optimized._graph, optimized._backends
        self.inputs, self.outputs = specs_of(graph.given), specs_of(graph.results)
        self._input_names, self._output_names = list(graph.given), list(graph.results)
        self._device_backends = [backend for backend in backends.values() if not backend.host_memory]
        self._contexts = None if needs_stages(graph) else Contexts(graph, backends, self.weights)
        self._run: Run = self._contexts.run if self._contexts else Stages(graph, backends, self.weights).run
        self.state = State(graph, self._run)
        if graph.initial_state:
            self._run, self._contexts = self.state.run, None
        self._ready: list[Context] = self._contexts.idle if self._contexts else []
        self._device_runs = DeviceRuns(graph, backends, self._contexts or self._run)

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
                    results = context.frame.run_if_exact(values)
                    ready.append(context)
                    if len(ready) > 1 and self._contexts:
                        self._contexts.trim()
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
                    return self._device_runs.run(device, values, out)
            arrays = list(map(as_input, values, self.inputs))
            buffers = {} if out is None else output_buffers(out, self.outputs)
            return self._run(arrays, buffers)
        except MemoryError as error:
            raise out_of_memory(error) from None
