"""A run whose inputs or outputs are arrays on a device. Tensors stand on them, so that nothing is copied."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..backend.device_arrays import DeviceArrays
from ..backend.weights import WeightCache
from ..core.errors import require
from .arguments import Run, TensorSpec, as_input, outputs_by_slot, specs_of
from .context import Contexts
from .frame import Frame
from .package import CompiledNetwork
from .plan import Plans

if TYPE_CHECKING:
    from ..backend.base import Backend


class DeviceRuns:
    """State, and what one stage gives the next, are on the host: such a graph comes with its `Run` alone."""

    def __init__(self, network: CompiledNetwork) -> None:
        self._network, self._backends = network, network.backends
        self._inputs, self._outputs = specs_of(network.outline.given), specs_of(network.outline.results)
        self._twin: tuple[Backend, Contexts] | None = None

    def run(self, device: DeviceArrays, runner: Contexts | Run, values: Sequence[Any], out: Any) -> list[Any]:
        """Inputs may be on either side. All outputs are on the device, and complete when this returns."""
        inputs = [
            _checked(device, f"input {spec.name!r}", value, spec)
            if device.owns(value)
            else as_input(value, spec)
            for value, spec in zip(values, self._inputs, strict=True)
        ]
        given = {} if out is None else outputs_by_slot(out, self._outputs)
        for slot, array in given.items():
            _checked(device, f"out for {self._outputs[slot].name!r}", array, self._outputs[slot])
        pairs = itertools.combinations(given.values(), 2)
        require(not any(device.overlap(*pair) for pair in pairs), "the arrays in out overlap each other")

        def target(slot: int, shape: tuple[int, ...]) -> Any:
            spec = self._outputs[slot]
            array = given[slot] if slot in given else device.empty(shape, spec.dtype)
            require(array.shape == shape, f"out for {spec.name!r} must have shape {shape}, not {array.shape}")
            return array

        if not isinstance(runner, Contexts):
            values = runner([device.to_host(x) if device.owns(x) else x for x in inputs], {})
            results = [target(slot, value.shape) for slot, value in enumerate(values)]
            for result, value in zip(results, values, strict=True):
                device.fill(result, value)
            return results
        contexts = runner if device.backend in self._backends.values() else self._twin_on(device.backend)
        context = contexts.take(tuple(array.shape for array in inputs))
        results = [target(slot, handle.info.shape) for slot, handle in enumerate(context.frame.outputs)]
        _run(context.frame, device, inputs, results)
        contexts.give_back(context)
        return results

    def _twin_on(self, backend: Backend) -> Contexts:
        """The same graph, loaded where the caller's arrays are."""
        twin = self._twin
        if twin is None or twin[0] is not backend:
            backends, weights = {**self._backends, backend.id: backend}, WeightCache()
            planner = self._network.planner()._replace(backends=backends, weights=weights)
            twin = self._twin = (
                backend,
                Contexts(Plans(functools.partial(planner.plan, 0)), backends, weights),
            )
        return twin[1]


def _checked(device: DeviceArrays, role: str, array: Any, spec: TensorSpec) -> Any:
    require(device.owns(array), f"{role} must be on the device, as other arrays of this run are")
    require(array.dtype == spec.dtype, f"{role} must have dtype {spec.dtype}, not {array.dtype}")
    device.prepare(role, array)
    return array


def _run(frame: Frame, device: DeviceArrays, inputs: Sequence[Any], results: Sequence[Any]) -> None:
    with contextlib.ExitStack() as moved:
        for handle, array in zip(frame.inputs, inputs, strict=True):
            if not device.owns(array):
                handle._write(array)
            elif device.can_stand_on(handle, array):
                moved.enter_context(device.standing_on(handle, array))
            else:
                device.write(handle, array)
        copied = []
        for slot, (handle, array) in enumerate(zip(frame.outputs, results, strict=True)):
            apart = not any(device.owns(x) and device.overlap(x, array) for x in inputs)
            if slot in frame.computed and apart and device.can_stand_on(handle, array):
                moved.enter_context(device.standing_on(handle, array))
            else:
                copied.append((handle, array))
        frame.launch()
        for factory in frame.factories.values():
            factory.memory.read([])  # waits, and raises what the kernels found
        # An output that is an input is copied before any input is overwritten.
        for handle, array in sorted(copied, key=lambda pair: pair[0] not in frame.inputs):
            device.read_into(array, handle)
