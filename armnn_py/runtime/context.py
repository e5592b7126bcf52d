"""A context: a plan's arenas and workloads, used by one run at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..backend.base import Backend
from ..backend.factory import WeightCache
from ..backend.memory import HostTensorHandle, Memory, TensorHandle
from ..backend.plumbing import copier
from ..backend.workload import Workload
from ..layers import LayerType
from ..network import Layer, Tensor
from ..optimizer.assignment import ENDS, memory_of, workload_info
from ..profiling import active_profiler
from .plan import Plan

# From this size on, pointing a workload at the caller's array is cheaper than copying it.
_DIRECT_BYTES = 1 << 15


class Context:
    def __init__(self, plan: Plan, backends: Mapping[str, Backend], weights: WeightCache) -> None:
        network = plan.network
        self._factories = {key: backend.create_workload_factory(weights) for key, backend in backends.items()}
        memories = {memory_of(factory.backend): factory.memory for factory in self._factories.values()}
        arenas = {key: memories[key].allocate(size) for key, size in plan.arena_sizes.items()}
        self._handles: dict[Tensor, TensorHandle] = {}
        for tensor, offset in plan.offsets.items():
            key = memory_of(backends[tensor.producer.backend])
            self._handles[tensor] = memories[key].handle(tensor.info, arenas[key], offset)
        self._workloads = [self._workload(layer) for layer in network._layers if layer.layer_type not in ENDS]
        self._launches = [workload.launch for workload in self._workloads]
        self._inputs = [self._handles[tensor] for tensor in network._inputs.values()]
        sinks = list(network._outputs.values())
        self._outputs = [self._handle(layer.inputs[0], layer) for layer in sinks]
        self._read = _reader(self._outputs, [self._factories[layer.backend].memory for layer in sinks])
        # A tensor that is an input, a constant or an earlier output as well is copied.
        first_slot = {layer.inputs[0]: slot for slot, layer in reversed(list(enumerate(sinks)))}
        computed = [slot for tensor, slot in first_slot.items() if tensor.producer.layer_type not in ENDS]
        self._direct_inputs = _direct(self._inputs, range(len(self._inputs)))
        self._direct_outputs = _direct(self._outputs, computed)

    def _handle(self, tensor: Tensor, reader: Layer) -> TensorHandle:
        if tensor.value is None:
            return self._handles[tensor]
        return self._factories[reader.backend].memory.constant(tensor.info, tensor.value)

    def _workload(self, layer: Layer) -> Workload:
        factory = self._factories[layer.backend]
        inputs = [self._handle(tensor, layer) for tensor in layer.inputs]
        outputs = [self._handles[tensor] for tensor in layer.outputs]
        names = tuple(origin.name for origin in layer.origins)
        if layer.layer_type is LayerType.MemCopy:  # between memories, so no backend's own
            return Workload(copier(inputs[0], outputs[0]), "CopyMemGeneric_Execute", names, factory.backend)
        return factory._build(
            layer.layer_type, layer.descriptor, inputs, outputs, workload_info(layer), names
        )

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Takes checked arrays, in the order of the network's inputs, and gives new ones."""
        if self._direct_inputs or self._direct_outputs:
            return self._run_in_place(arrays)
        for handle, array in zip(self._inputs, arrays):  # noqa: B905 - a keyword call is slow
            handle._write(array)
        self._launch()
        return self._read()

    def _launch(self) -> None:
        if active_profiler.get() is None:
            for launch in self._launches:
                launch()
        else:
            for workload in self._workloads:
                workload.execute()

    def _run_in_place(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            for slot, (handle, array) in enumerate(zip(self._inputs, arrays, strict=True)):
                direct = self._direct_inputs.get(slot)
                if direct and array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
                    direct.point_at(array)
                else:
                    handle._write(array)
            for direct in self._direct_outputs.values():
                direct.point_at(np.empty_like(direct.own))
            self._launch()
            if not self._direct_outputs:
                return self._read()
            return [
                self._direct_outputs[slot].handle.array if slot in self._direct_outputs else handle.read()
                for slot, handle in enumerate(self._outputs)
            ]
        finally:
            for direct in (*self._direct_inputs.values(), *self._direct_outputs.values()):
                direct.restore()


class _Direct:
    """A host tensor that can stand on an array of the caller's for one run."""

    def __init__(self, handle: HostTensorHandle) -> None:
        self.handle = handle
        self.point_at = handle._bind
        self.own = handle.array
        self._own_address = handle._address.value

    def restore(self) -> None:
        self.handle.array = self.own
        self.handle._address.value = self._own_address


def _direct(handles: Sequence[TensorHandle], slots: Sequence[int]) -> dict[int, _Direct]:
    return {
        slot: _Direct(handle)
        for slot in slots
        if isinstance(handle := handles[slot], HostTensorHandle) and handle.info.num_bytes >= _DIRECT_BYTES
    }


def _reader(handles: list[TensorHandle], memories: list[Memory]) -> Callable[[], list[np.ndarray]]:
    if all(memory is memories[0] for memory in memories):
        return lambda: memories[0].read(handles)
    return lambda: [handle.read() for handle in handles]
