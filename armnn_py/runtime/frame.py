"""A frame: a plan's tensors and workloads in a context's arenas, for one layout at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..backend.memory import HostMemory, HostTensorHandle, Memory, TensorHandle
from ..backend.workload import Workload
from ..core.profiling import active_profiler
from ..core.sizes.dims import Binding
from .plan import Constant, Layout, Operation, Port
from .spare import MAPPED_ANEW_BYTES, Spare
from .stopping import active_stop

if TYPE_CHECKING:
    from ..backend.executable import Instance
    from ..backend.factory import WorkloadFactory

# From this size on, pointing a workload at the caller's array is cheaper than copying it.
DIRECT_BYTES = 1 << 15


class Frame:
    def __init__(
        self,
        layout: Layout,
        factories: Mapping[str, WorkloadFactory],
        arenas: Mapping[str, tuple[Memory, Any]],
        instances: Sequence[Instance | None],
    ) -> None:
        self.layout, self.factories, plan, values = layout, factories, layout.plan, layout.values
        self._handles: list[TensorHandle] = []
        for info, key, start, end in plan.blocks:
            memory, arena = arenas[key]
            self._handles.append(memory.handle(info._sized(values[start + 1 : end]), arena, values[start]))
        self._ports: dict[Instance, list[TensorHandle]] = {}
        self._workloads = list(map(self._workload, plan.operations, instances))
        # Python enters a bound method sooner than an object that is called.
        self._launches = [cast(Any, x.launch).__call__ for x in self._workloads]
        self.only_instance = instances[0] if len(instances) == 1 else None
        self.inputs = [self._handles[number] for number in plan.inputs]
        memories = [arenas[plan.blocks[number].memory][0] for number in plan.inputs]
        alike = memories and all(memory is memories[0] for memory in memories)
        self._write_inputs = (memories[0] if alike else HostMemory())._write_inputs
        self.outputs = [self._handle(*output) for output in plan.outputs]
        self._read = _reader(self.outputs, [factories[backend].memory for _, backend in plan.outputs])
        # A tensor that is an input, a constant or an earlier output as well is copied.
        ports = reversed(list(enumerate(port for port, _ in plan.outputs)))
        first_slot = {port: slot for slot, port in ports if isinstance(port, int)}
        self.computed = [slot for port, slot in first_slot.items() if port not in plan.inputs]
        self._note_sizes()

    def resize(self, layout: Layout, arenas: Mapping[str, tuple[Memory, Any]]) -> None:
        """To another layout of the same plan, if that `is_compiled`: its workloads follow their handles."""
        before, values, self.layout = self.layout.values, layout.values, layout
        for handle, (info, key, start, end) in zip(self._handles, layout.plan.blocks):  # noqa: B905
            if values[start:end] != before[start:end]:
                memory, arena = arenas[key]
                memory.move(handle, info._sized(values[start + 1 : end]), arena, values[start])
        self._note_sizes()

    def _note_sizes(self) -> None:
        self._direct_inputs = _direct(self.inputs, range(len(self.inputs)))
        self._direct_outputs = _direct(self.outputs, self.computed)

    def _handle(self, port: Port, reader: str) -> TensorHandle:
        return (
            self.factories[reader].memory.constant(*port)
            if isinstance(port, Constant)
            else self._handles[port]
        )

    def _workload(self, operation: Operation, instance: Instance | None) -> Workload:
        factory = self.factories[operation.backend]
        inputs = [self._handle(port, operation.backend) for port in operation.inputs]
        outputs = [self._handles[number] for number in operation.outputs]
        if instance:
            self._ports[instance] = [*inputs, *outputs]
            return Workload(instance, *operation.label, factory.backend)
        assert operation.build
        return operation.build(factory, inputs, outputs, self._binding if self.layout.sizes else None)

    @functools.cached_property
    def _binding(self) -> Binding:
        plan, sizes, _ = self.layout
        return Binding({name: size for (name, _, _), size in zip(plan.symbols, sizes, strict=True)})

    def activate(self) -> None:
        """A plan's instances serve all its frames in a context, one at a time."""
        for instance, ports in self._ports.items():
            instance.bind(self.layout.sizes, ports)

    def deactivate(self) -> None:
        for direct in self._direct_outputs.values():
            direct.spare = None

    def run(self, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        """Takes checked arrays, in the order of the network's inputs. Outputs without a buffer are new."""
        if self._direct_inputs or self._direct_outputs:
            results = self._run_in_place(arrays, buffers)
        else:
            self._write_inputs(self.inputs, arrays)
            self.launch()
            results = self._read()
        for slot, buffer in buffers.items():
            if results[slot] is not buffer:
                buffer[...] = results[slot]
                results[slot] = buffer
        return results

    def launch(self) -> None:
        if stop := active_stop.get():
            stop.execute(self._workloads)
        elif active_profiler.get() is None:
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
                    self.inputs[slot]._write(array)
            for slot, direct in self._direct_outputs.items():
                buffer = buffers.get(slot)
                if (
                    buffer is None
                    or not _is_plain(buffer)
                    or any(np.may_share_memory(buffer, a) for a in arrays)
                ):
                    buffer = direct.new_array()
                direct.point_at(buffer)
            self.launch()
            if not self._direct_outputs:
                return self._read()
            return [
                self._direct_outputs[slot].handle.array if slot in self._direct_outputs else handle.read()
                for slot, handle in enumerate(self.outputs)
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
        self.spare: Spare | None = None

    def new_array(self) -> np.ndarray:
        if self.own.nbytes < MAPPED_ANEW_BYTES:
            return np.empty_like(self.own)
        if self.spare is None or self.spare.is_lent():
            self.spare = Spare(self.own)
        return self.spare.lend()

    def restore(self) -> None:
        self.handle.array = self.own
        self.handle._address.value = self._own_address


def _is_plain(array: np.ndarray) -> bool:
    flags = array.flags
    return type(array) is np.ndarray and flags.c_contiguous and flags.aligned and array.dtype.isnative


def _direct(handles: Sequence[TensorHandle], slots: Sequence[int]) -> dict[int, _Direct]:
    return {
        slot: _Direct(handle)
        for slot in slots
        if isinstance(handle := handles[slot], HostTensorHandle) and handle.array.nbytes >= DIRECT_BYTES
    }


def _reader(handles: list[TensorHandle], memories: list[Memory]) -> Callable[[], list[np.ndarray]]:
    if all(memory is memories[0] for memory in memories):
        return lambda: memories[0].read(handles)
    return lambda: [handle.read() for handle in handles]
