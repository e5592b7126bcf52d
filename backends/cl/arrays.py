"""pyopencl arrays as the inputs and outputs of a run."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl

from armnn_py.backend.memory import ALIGNMENT, TensorHandle
from armnn_py.core.errors import require

from .device import Device, driver_errors
from .memory import ClTensorHandle, allocate


def is_device_array(value: Any) -> bool:
    """`pyopencl.array` is slow to import, and whoever has such an array has imported it."""
    return isinstance(value, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


class ClArrays:
    """The core's `DeviceArrays`. New arrays get the queue of the caller's first one."""

    def __init__(self, backend: Any, device: Device, queue: cl.CommandQueue | None) -> None:
        self.backend, self._device = backend, device
        with driver_errors():
            self._queue = queue or cl.CommandQueue(device.context, device.handle)

    def owns(self, value: Any) -> bool:
        return is_device_array(value)

    def prepare(self, role: str, array: Any) -> None:
        require(array.flags.c_contiguous, f"{role} must be C-contiguous")
        require(array.context == self._device.context, f"{role} is in another context than the other arrays")
        with driver_errors():
            if array.size:
                buffer = array.base_data
                require(isinstance(buffer, cl.MemoryObjectHolder), f"{role} must lie in a buffer, not in SVM")
                inside = 0 <= array.offset <= buffer.size - array.nbytes
                require(inside, f"{role} reaches beyond its buffer of {buffer.size} bytes")
            array.finish()
            if array.queue is not None:
                array.queue.finish()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        from pyopencl.array import Array

        return Array(self._queue, shape, dtype, allocator=lambda size: allocate(self._device, size))

    def to_host(self, array: Any) -> np.ndarray:
        values = np.empty(array.shape, array.dtype)
        if array.size:
            with driver_errors():
                cl.enqueue_copy(self._queue, values, array.base_data, src_offset=array.offset)
        return values

    def fill(self, array: Any, values: np.ndarray) -> None:
        if array.size:
            with driver_errors():
                cl.enqueue_copy(self._queue, array.base_data, values.ravel(), dst_offset=array.offset)
                self._queue.finish()

    def overlap(self, a: Any, b: Any) -> bool:
        if not (a.size and b.size):
            return False
        (a_whole, a_start), (b_whole, b_start) = _place(a), _place(b)
        return a_whole == b_whole and a_start < b_start + b.nbytes and b_start < a_start + a.nbytes

    def write(self, handle: TensorHandle, array: Any) -> None:
        if not isinstance(handle, ClTensorHandle):
            handle._write(self.to_host(array))
        elif array.size:
            self._copy(
                handle.region.buffer, handle.region.offset, array.base_data, array.offset, array.nbytes
            )

    def read_into(self, array: Any, handle: TensorHandle) -> None:
        if not isinstance(handle, ClTensorHandle):
            self.fill(array, handle.read())
        elif array.size:
            self._copy(
                array.base_data, array.offset, handle.region.buffer, handle.region.offset, array.nbytes
            )

    def can_stand_on(self, handle: TensorHandle, array: Any) -> bool:
        """Kernels use aligned vector accesses, and may read an output again."""
        if not (isinstance(handle, ClTensorHandle) and array.size and array.offset % ALIGNMENT == 0):
            return False
        flags = cl.mem_flags
        return not array.base_data.flags & (flags.READ_ONLY | flags.WRITE_ONLY | flags.USE_HOST_PTR)

    @contextlib.contextmanager
    def standing_on(self, handle: TensorHandle, array: Any) -> Iterator[None]:
        assert isinstance(handle, ClTensorHandle)
        home = handle.region.buffer, handle.region.offset
        with driver_errors():
            try:
                handle.region.move_to(array.base_data, array.offset)
                yield
            finally:
                handle.region.move_to(*home)

    def _copy(self, target: cl.Buffer, to: int, source: cl.Buffer, start: int, size: int) -> None:
        """OpenCL refuses a copy between overlapping bytes, so one within a buffer takes a detour."""
        with driver_errors():
            if _whole(source) == _whole(target):
                detour = allocate(self._device, size)
                cl.enqueue_copy(self._queue, detour, source, byte_count=size, src_offset=start).wait()
                source, start = detour, 0
            cl.enqueue_copy(
                self._queue, target, source, byte_count=size, src_offset=start, dst_offset=to
            ).wait()


def _whole(buffer: cl.Buffer) -> int:
    """The same number for a buffer and its sub-buffers."""
    return (buffer.associated_memobject or buffer).int_ptr


def _place(array: Any) -> tuple[int, int]:
    return _whole(array.base_data), array.base_data.offset + array.offset
