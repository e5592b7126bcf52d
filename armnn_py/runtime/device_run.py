"""A run whose inputs or outputs are arrays on a device. Tensors stand on them, so that nothing is copied."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..backend.device_arrays import DeviceArrays
from ..errors import require
from .arguments import TensorSpec, as_input, outputs_by_slot
from .context import Context

if TYPE_CHECKING:
    from .loaded import LoadedNetwork


def run_on_device(loaded: LoadedNetwork, device: DeviceArrays, values: Sequence[Any], out: Any) -> list[Any]:
    """Inputs may be on either side. All outputs are on the device, and complete when this returns."""
    inputs = [
        _checked(device, f"input {spec.name!r}", value, spec) if device.owns(value) else as_input(value, spec)
        for value, spec in zip(values, loaded.inputs, strict=True)
    ]
    given = {} if out is None else outputs_by_slot(out, loaded.outputs)
    for slot, array in given.items():
        _checked(device, f"out for {loaded.outputs[slot].name!r}", array, loaded.outputs[slot])
    pairs = itertools.combinations(given.values(), 2)
    require(not any(device.overlap(*pair) for pair in pairs), "the arrays in out overlap each other")

    def target(slot: int, shape: tuple[int, ...]) -> Any:
        spec = loaded.outputs[slot]
        array = given[slot] if slot in given else device.empty(shape, spec.dtype)
        require(array.shape == shape, f"out for {spec.name!r} must have shape {shape}, not {array.shape}")
        return array

    if loaded._stateful or loaded._stages:  # state, and what one stage gives the next, are on the host
        values = loaded.run([device.to_host(x) if device.owns(x) else x for x in inputs])
        results = [target(slot, value.shape) for slot, value in enumerate(values)]
        for result, value in zip(results, values, strict=True):
            device.fill(result, value)
        return results
    loaded = loaded._on(device)
    planned = loaded._planned(tuple(array.shape for array in inputs))
    context = loaded._idle_context(planned)
    results = [target(slot, handle.info.shape) for slot, handle in enumerate(context._outputs)]
    _run(context, device, inputs, results)
    planned.idle.append(context)
    return results


def _checked(device: DeviceArrays, role: str, array: Any, spec: TensorSpec) -> Any:
    require(device.owns(array), f"{role} must be on the device, as other arrays of this run are")
    require(array.dtype == spec.dtype, f"{role} must have dtype {spec.dtype}, not {array.dtype}")
    device.prepare(role, array)
    return array


def _run(context: Context, device: DeviceArrays, inputs: Sequence[Any], results: Sequence[Any]) -> None:
    with contextlib.ExitStack() as moved:
        for handle, array in zip(context._inputs, inputs, strict=True):
            if not device.owns(array):
                handle._write(array)
            elif device.can_stand_on(handle, array):
                moved.enter_context(device.standing_on(handle, array))
            else:
                device.write(handle, array)
        copied = []
        for slot, (handle, array) in enumerate(zip(context._outputs, results, strict=True)):
            apart = not any(device.owns(x) and device.overlap(x, array) for x in inputs)
            if slot in context._computed and apart and device.can_stand_on(handle, array):
                moved.enter_context(device.standing_on(handle, array))
            else:
                copied.append((handle, array))
        context._launch()
        for factory in context._factories.values():
            factory.memory.read([])  # waits, and raises what the kernels found
        # An output that is an input is copied before any input is overwritten.
        for handle, array in sorted(copied, key=lambda pair: pair[0] not in context._inputs):
            device.read_into(array, handle)
