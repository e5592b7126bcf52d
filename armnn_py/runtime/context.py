"""A context: a plan's arenas and workloads, used by one run at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..backend.base import Backend
from ..backend.factory import WeightCache
from ..backend.memory import HostTensorHandle, Memory, TensorHandle
from ..backend.plumbing import copier
from ..backend.workload import Workload
from ..graph import ENDS, Layer, Tensor
from ..layers import LayerType
from ..optimizer.assignment import memory_of, workload_info
from ..profiling import active_profiler
from ..resources import preparing
from .plan import Plan

# From this size on, pointing a workload at the caller's array is cheaper than copying it.
_DIRECT_BYTES = 1 << 15


class Context:
    @preparing()
    def __init__(self, plan: Plan, backends: Mapping[str, Backend], weights: WeightCache) -> None:
        network = plan.network
        self._factories = {key: backend.create_workload_factory(weights) for key, backend in backends.items()}
        memories = {memory_of(factory.backend): factory.memory for factory in self._factories.values()}
        arenas = {key: memories[key].allocate(size) for key, size in plan.arena_sizes.items()}
        self._handles: dict[Tensor, TensorHandle] = {}
        for tensor, offset in plan.offsets.items():
            key = memory_of(backends[tensor.producer.backend])
            self._handles[tensor] = memories[key].handle(tensor.info, arenas[key], offset)
        self._workloads = [self._workload(layer) for layer in network.layers if layer.layer_type not in ENDS]
        self._launches = [workload.launch for workload in self._workloads]
        self._inputs = [self._handles[tensor] for tensor in network.inputs.values()]
        sinks = list(network.outputs.values())
        self._outputs = [self._handle(layer.inputs[0], layer) for layer in sinks]
        self._read = _reader(self._outputs, [self._factories[layer.backend].memory for layer in sinks])
        # A tensor that is an input, a constant or an earlier output as well is copied.
        first_slot = {layer.inputs[0]: slot for slot, layer in reversed(list(enumerate(sinks)))}
        self._computed = [
            slot for tensor, slot in first_slot.items() if tensor.producer.layer_type not in ENDS
        ]
        self._direct_inputs = _direct(self._inputs, range(len(self._inputs)))
        self._direct_outputs = _direct(self._outputs, self._computed)
        self._expected = [(handle.info.shape, handle.info.dtype) for handle in self._inputs]
        # The one input's and the one output's own arrays, where these are small and on the host.
        self._only_input = _only_array(self._inputs)
        self._only_output = _only_array(self._outputs)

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

    def run_if_exact(self, values: Sequence[Any]) -> list[np.ndarray] | None:
        """`run`, if the values are plain arrays of this plan's shapes and types; otherwise None.

        The smallest models run in microseconds, so their case makes no Python call but the launches.
        """
        own, result = self._only_input, self._only_output
        if own is None or result is None or len(values) != 1 or active_profiler.get() is not None:
            if len(values) != len(self._expected):
                return None
            for value, expected in zip(values, self._expected):  # noqa: B905 - a keyword call is slow
                if type(value) is not np.ndarray or (value.shape, value.dtype) != expected:
                    return None
            return self.run(values, {})
        value = values[0]
        if type(value) is not np.ndarray or (value.shape, value.dtype) != self._expected[0]:
            return None
        own[...] = value
        for launch in self._launches:
            launch()
        return [result.copy()]

    def run(self, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        """Takes checked arrays, in the order of the network's inputs. Outputs without a buffer are new."""
        if self._direct_inputs or self._direct_outputs:
            results = self._run_in_place(arrays, buffers)
        else:
            for handle, array in zip(self._inputs, arrays):  # noqa: B905 - a keyword call is slow
                handle._write(array)
            self._launch()
            results = self._read()
        for slot, buffer in buffers.items():
            if results[slot] is not buffer:
                buffer[...] = results[slot]
                results[slot] = buffer
        return results

    def _launch(self) -> None:
        if active_profiler.get() is None:
            for launch in self._launches:
                launch()
        else:
            for workload in self._workloads:
                workload.execute()

    def _run_in_place(
        self, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]
    ) -> list[np.ndarray]:
        try:
            for slot, array in enumerate(arrays):
                if slot in self._direct_inputs and _is_plain(array):
                    self._direct_inputs[slot].point_at(array)
                else:
                    self._inputs[slot]._write(array)
            for slot, direct in self._direct_outputs.items():
                buffer = buffers.get(slot)
                if (
                    buffer is None
                    or not _is_plain(buffer)
                    or any(np.may_share_memory(buffer, a) for a in arrays)
                ):
                    buffer = np.empty_like(direct.own)
                direct.point_at(buffer)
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


def _is_plain(array: np.ndarray) -> bool:
    flags = array.flags
    return type(array) is np.ndarray and flags.c_contiguous and flags.aligned and array.dtype.isnative


def _only_array(handles: Sequence[TensorHandle]) -> np.ndarray | None:
    match handles:
        case [HostTensorHandle() as handle] if handle.info.num_bytes < _DIRECT_BYTES:
            return handle.array
    return None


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
