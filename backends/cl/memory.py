"""Tensors in device memory, and their way to and from the host."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyopencl as cl

from armnn_py import DataType, InvalidArgumentError, TensorInfo
from armnn_py.backend.memory import Memory, TensorHandle

from .call import Pointer
from .device import Device, driver_errors, owns_driver_objects

_MOST_STAGED_BYTES = 1 << 26  # pinned memory is scarce
_PIECE_BYTES = 1 << 22  # the device fetches one piece while the host fills the next
_MOST_COPYING_THREADS = 4  # one core copies several times slower than the bus


class Region:
    """A place in device memory. It can be moved, and takes the kernels that use it along."""

    def __init__(self, buffer: cl.Buffer, offset: int = 0) -> None:
        self.buffer, self.offset = buffer, offset
        self.users: list[tuple[cl.Kernel, Pointer]] = []

    def move_to(self, buffer: cl.Buffer, offset: int) -> None:
        self.buffer, self.offset = buffer, offset
        for user in self.users:
            self.bind(*user)

    def bind(self, kernel: cl.Kernel, pointer: Pointer) -> None:
        position, item_size, first, start = pointer
        start.vector[start.lane] = self.offset // item_size + first
        kernel.set_arg(position, self.buffer)
        kernel.set_arg(start.position, start.vector)


def allocate(device: Device, size: int, value: np.ndarray | None = None) -> cl.Buffer:
    if size > device.largest_buffer:
        raise InvalidArgumentError(
            f"{size} bytes cannot be allocated on {device.handle.name}, which allows {device.largest_buffer}"
        )
    with driver_errors():
        if value is None or size == 0:
            return cl.Buffer(device.context, cl.mem_flags.READ_WRITE, max(size, 1))
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(device.context, flags, hostbuf=np.ascontiguousarray(value))


class ClMemory(Memory):
    """Has the queue that its tensors' transfers and workloads run on, in order."""

    def __init__(self, device: Device, threads: int) -> None:
        self.device = device
        self._copiers = ThreadPoolExecutor(min(threads, _MOST_COPYING_THREADS)) if threads > 1 else None
        with driver_errors():
            self.queue = cl.CommandQueue(device.context, device.handle)
        self.unchecked = False  # a kernel that may set `status` has been launched
        owns_driver_objects(self)

    @functools.cached_property
    def status(self) -> ClTensorHandle:
        """Set by a kernel that meets an index out of range."""
        zero = np.zeros((), np.int32)
        return ClTensorHandle(
            _STATUS_INFO, Region(allocate(self.device, zero.nbytes, zero)), self.queue, None
        )

    @functools.cached_property
    def timing_queue(self) -> cl.CommandQueue:
        """Timestamps slow a queue down, so profiling and tuning have their own."""
        return cl.CommandQueue(
            self.device.context, self.device.handle, cl.command_queue_properties.PROFILING_ENABLE
        )

    def allocate(self, size: int) -> cl.Buffer:
        return allocate(self.device, size)

    def handle(self, info: TensorInfo, arena: cl.Buffer, offset: int) -> ClTensorHandle:
        return ClTensorHandle(info, Region(arena, offset), self.queue, self)

    def constant(self, info: TensorInfo, value: np.ndarray) -> TensorHandle:
        return self.handle(info, allocate(self.device, info.num_bytes, value), 0)

    def in_parallel(self, copy: Callable[[int], int], starts: range) -> Iterator[int]:
        """As `map`. Threads start when they are first needed, and end with this object."""
        if self._copiers and len(starts) > 2:
            with contextlib.suppress(RuntimeError):  # a pool takes no work once the main thread has ended
                return self._copiers.map(copy, starts)
        return map(copy, starts)

    def read(self, handles: Sequence[Any]) -> list[np.ndarray]:
        """Waits once, for the tensors and for the status of the kernels before them."""
        checking, self.unchecked = self.unchecked, False
        with driver_errors():
            # An event of a transfer waits when it is dropped, so all are kept until the queue is idle.
            transfers = [handle.fetch() for handle in ([*handles, self.status] if checking else handles)]
            self.queue.finish()
        if checking and transfers.pop()[0]:
            self.status.upload(np.zeros(4, np.uint8), map)
            raise InvalidArgumentError("an index is out of range")
        return [array if array.base is None else array.copy() for array, _ in transfers]


_STATUS_INFO = TensorInfo((), DataType.Signed32)


class ClTensorHandle(TensorHandle):
    def __init__(self, info: TensorInfo, region: Region, queue: cl.CommandQueue, memory: Any) -> None:
        super().__init__(info)
        self.region, self.memory, self._queue = region, memory, queue
        self._uploads: list[cl.Event] = []
        owns_driver_objects(self)

    @functools.cached_property
    def _staging(self) -> np.ndarray | None:
        """Pinned bytes, which the device reaches without the driver's help."""
        size = self.info.num_bytes
        if not 0 < size <= _MOST_STAGED_BYTES:
            return None
        buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        return cl.enqueue_map_buffer(self._queue, buffer, access, 0, (size,), np.uint8)[0]

    def _write(self, array: np.ndarray) -> None:
        data = np.ascontiguousarray(array, self.info.dtype).reshape(-1).view(np.uint8)
        self.upload(data, self.memory.in_parallel)

    def upload(self, data: np.ndarray, apply: Callable[[Callable[[int], int], range], Iterator[int]]) -> None:
        """Starts an upload of bytes, which may change once this returns."""
        buffer, offset = self.region.buffer, self.region.offset
        with driver_errors():
            self._uploads.clear()  # waits for them
            staging = self._staging
            if staging is None:
                if data.size:
                    cl.enqueue_copy(self._queue, buffer, data, dst_offset=offset)
                return

            def stage(start: int) -> int:
                staging[start : start + _PIECE_BYTES] = data[start : start + _PIECE_BYTES]
                return start

            for start in apply(stage, range(0, data.size, _PIECE_BYTES)):
                piece = staging[start : start + _PIECE_BYTES]
                self._uploads.append(
                    cl.enqueue_copy(self._queue, buffer, piece, dst_offset=offset + start, is_blocking=False)
                )
                self._queue.flush()

    def fetch(self) -> tuple[np.ndarray, cl.Event | None]:
        """Starts a download. The array is a new one, or a view of the staging memory."""
        info, staging = self.info, self._staging
        array = (
            np.empty(info.shape, info.dtype)
            if staging is None
            else staging.view(info.dtype).reshape(info.shape)
        )
        if array.size == 0:
            return array, None
        region = self.region
        return array, cl.enqueue_copy(
            self._queue, array, region.buffer, src_offset=region.offset, is_blocking=False
        )

    def read(self) -> np.ndarray:
        return self.memory.read([self])[0]
