"""A loaded network: checks a run's arguments, and hands it to the way that this network runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import InvalidArgumentError
from ..core.forking import importing
from ..core.resources import out_of_memory
from .arguments import Run, as_input, output_buffers, outputs_by_slot, specs_of
from .context import Context, Contexts
from .package import CompiledNetwork
from .state import State

if TYPE_CHECKING:
    from .script import Script


class LoadedNetwork:
    def __init__(
        self, network: CompiledNetwork, store: Callable[[], None], state: State | None = None
    ) -> None:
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
        if state and outline.initial_state:
            self._run, self._contexts = state.around(outline, self._run), None
        self._ready: list[Context] = self._contexts.idle if self._contexts else []
        self._device_backends = [backend for backend in network.backends.values() if not backend.host_memory]
        if self._device_backends:
            with importing():
                from .device_run import DeviceRuns

            self._device_runs = DeviceRuns(network, self._contexts or self._run)

    @property
    def graph(self) -> Any:
        return self.compiled.planner().graph

    def wrap(self, around: Callable[[Run], Run]) -> None:
        """Each run whose shapes may be new goes through what `around` gives."""
        self._run = around(self._run)

    def run_named(self, inputs: Mapping[str, Any], out: Any = None) -> dict[str, np.ndarray]:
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
            results = self._run(arrays, buffers)
            if self._unstored and threading.get_ident() in self._unstored:
                self._after_planning(arrays)
            return results
        except MemoryError as error:
            raise out_of_memory(error) from None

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
