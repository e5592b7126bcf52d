"""A loaded network: checks a run's arguments, and hands it to the way that this network runs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import InvalidArgumentError
from ..core.forking import importing
from ..core.profiling import active_profiler
from ..core.resources import out_of_memory
from .arguments import Run, as_input, output_buffers, outputs_by_slot, specs_of
from .context import Contexts
from .package import CompiledNetwork
from .quick import run_if_exact
from .state import NO_STATE, Slots, State
from .stopping import active_stop

if TYPE_CHECKING:
    from ..graph import Graph
    from .script import Script

_profiler, _stop = active_profiler.get, active_stop.get


class LoadedNetwork:
    """Any number of streams share it: each run comes with its stream's state."""

    def __init__(self, network: CompiledNetwork, store: Callable[[], None]) -> None:
        """`store` is called after a run that has made a plan."""
        self.compiled, outline = network, network.outline
        self.inputs, self.outputs = specs_of(outline.given), specs_of(outline.results)
        self._input_names, self._output_names = list(outline.given), list(outline.results)
        self._only_input: Any = self._input_names[0] if len(self._input_names) == 1 else object()
        self._store, self._unstored = store, network.unstored
        self._contexts: Contexts | None = None
        if outline.script:
            self._run: Run = _scripted(outline.script, network)
        else:
            fixed = outline.shapes_of_only_plan
            self._contexts = Contexts(
                network.stages[0], network.backends, network.weights, fixed, list(outline.outputs)
            )
            self._run = (
                self._contexts.run if fixed is not None else _with_general_plan(self._contexts, network)
            )
        self._slots, self._has_state = Slots.of(outline), bool(outline.initial_state)
        self._device_backends = [backend for backend in network.backends.values() if not backend.host_memory]
        if self._device_backends:
            with importing():
                from .device_run import DeviceRuns

            self._device_runs = DeviceRuns(network)

    @property
    def graph(self) -> Graph:
        return self.compiled.planner().graph

    def wrap(self, around: Callable[[Run], Run]) -> None:
        """Each run whose shapes may be new goes through what `around` gives."""
        self._run = around(self._run)

    def run_named(
        self, inputs: Mapping[str, object], out: Any = None, state: State = NO_STATE
    ) -> dict[str, np.ndarray]:
        if (
            type(inputs) is dict and len(inputs) == 1 and self._only_input in inputs
        ):  # the usual case, quickly
            values = [inputs[self._only_input]]
        elif type(inputs) is dict or isinstance(inputs, Mapping):
            values = []
            for name in self._input_names:  # a comprehension is a call, and calls count here
                if name in inputs:
                    values.append(inputs[name])
            if not len(values) == len(inputs) == len(self._input_names):
                raise InvalidArgumentError(f"the inputs are {self._input_names}, not {list(inputs)}")
        else:
            raise InvalidArgumentError(
                f"inputs must be a dict of name to array, not a {type(inputs).__name__}"
            )
        outputs = self.run(values, out, state)
        if len(outputs) == 1:
            return {self._output_names[0]: outputs[0]}
        return dict(zip(self._output_names, outputs))  # noqa: B905 - a keyword call is slow

    def run(self, values: Sequence[Any], out: Any = None, state: State = NO_STATE) -> list[np.ndarray]:
        """Takes one value an input and gives one array an output, both in order."""
        try:
            contexts = self._contexts
            if contexts and (entry := contexts.entry) and not (_profiler() or _stop()):
                if entry.new_output and len(values) == 1:
                    result = entry.new_output() if out is None else out
                    if entry.run(state.block, values[0], result):
                        return [result]
                elif out is None:
                    copies = list(map(np.ndarray.copy, entry.outputs))
                    if entry.run(state.block, *values, *copies):
                        return copies
            if out is None and (results := self._run_if_exact(values, {}, state)) is not None:
                return results
            run = functools.partial(state.run, self._run, self._slots) if self._has_state else self._run
            if len(values) != len(self.inputs):
                names = self._input_names
                raise InvalidArgumentError(
                    f"the model takes {len(names)} input(s), {names}, not {len(values)}"
                )
            for backend in self._device_backends:
                given = () if out is None else outputs_by_slot(out, self.outputs).values()
                if device := backend._device_arrays([*values, *given]):
                    runner = run if self._has_state else self._contexts or run
                    return self._device_runs.run(device, runner, values, out)
            arrays = list(map(as_input, values, self.inputs))
            buffers = {} if out is None else output_buffers(out, self.outputs)
            if buffers and (results := self._run_if_exact(arrays, buffers, state)) is not None:
                return results
            results = run(arrays, buffers)
            if self._unstored and threading.get_ident() in self._unstored:
                self._after_planning(arrays)
            return results
        except MemoryError as error:
            raise out_of_memory(error) from None

    def _run_if_exact(
        self, values: Sequence[Any], buffers: Mapping[int, np.ndarray], state: State
    ) -> list[np.ndarray] | None:
        if not self._contexts:
            return None
        if not self._has_state:
            return run_if_exact(self._contexts, self._slots, values, buffers, state)
        with state._lock:
            return run_if_exact(self._contexts, self._slots, values, buffers, state)

    def ran_by_entry(self, arrays: Sequence[np.ndarray], state: State) -> bool:
        """Tries a run on the inputs and then the outputs, which must not overlap each other."""
        entry = self._contexts.entry if self._contexts else None
        return entry is not None and not (_profiler() or _stop()) and entry.run(state.block, *arrays)

    def _after_planning(self, arrays: Sequence[np.ndarray]) -> None:
        self.compiled.foresee([x.shape for x in arrays])
        self._store()


def _scripted(script: Script, network: CompiledNetwork) -> Run:
    with importing():
        from .stages import Stages

    return Stages(script, network).run


def _with_general_plan(contexts: Contexts, network: CompiledNetwork) -> Run:
    plans, general = network.stages[0], dict[int, Run]()

    def run(arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        if not (plans.general and (script := plans.general_for(tuple([x.shape for x in arrays])))):
            return contexts.run(arrays, buffers)
        in_pieces = general.get(id(script)) or general.setdefault(id(script), _scripted(script, network))
        return in_pieces(arrays, buffers)

    return run
