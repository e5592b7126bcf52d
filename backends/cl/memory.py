"""Tensors in device memory, and their way to and from the host."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyopencl as cl

from armnn_py import DataType, InvalidArgumentError, TensorInfo
from armnn_py.backend.memory import GrowingArray, Memory, TensorHandle
from armnn_py.runtime.memory_plan import aligned_size

from .device import Device, driver_errors, owns_driver_objects

_MOST_STAGED_BYTES = 1 << 27  # pinned memory is scarce
_BYTES_A_THREAD = 2 << 20  # fewer are copied before it is awake
_PIECE_BYTES = 5 << 18  # the device fetches one piece while the host fills the next
_MOST_COPYING_THREADS = 4  # one core copies several times slower than the bus


class Region:
    """A place in device memory. It can be moved, and takes the kernels that use it along."""

    def __init__(self, buffer: cl.Buffer, offset: int = 0, identity: object = None) -> None:
        self.buffer, self.offset = buffer, offset
        self.identity = identity or object()  # stands for the buffer without keeping it alive
        self.users: dict[Any, Sequence[Region]] = {}  # instances, each with the regions of all its ports

    def move_to(self, buffer: cl.Buffer, offset: int, identity: object = None) -> None:
        self.buffer, self.offset, self.identity = buffer, offset, identity or object()
        for instance, regions in self.users.items():
            instance.follow(regions)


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
        self._threads = min(threads, _MOST_COPYING_THREADS)
        self._copiers = ThreadPoolExecutor(_MOST_COPYING_THREADS - 1)
        with driver_errors():
            self.queue = cl.CommandQueue(device.context, device.handle)
        self.unchecked = False  # a kernel that may set `status` has been launched
        self._pinned = np.empty(0, np.uint8)  # which the device reaches without the driver's help
        self._pinned_used = 0
        self._transfers: list[cl.Event] = []  # such an event waits when it is dropped
        owns_driver_objects(self)

    @functools.cached_property
    def status(self) -> ClTensorHandle:
        """Set by a kernel that meets an index out of range."""
        zero = np.zeros((), np.int32)
        return self.constant(_STATUS_INFO, zero)

    @functools.cached_property
    def counter(self) -> cl.Buffer:
        """Counts the work-groups of a chain that have started, and those that are done. See `chain.cl`."""
        return allocate(self.device, 512, np.zeros(512, np.uint8))

    @functools.cached_property
    def timing_queue(self) -> cl.CommandQueue:
        """Timestamps slow a queue down, so profiling and tuning have their own."""
        return cl.CommandQueue(
            self.device.context, self.device.handle, cl.command_queue_properties.PROFILING_ENABLE
        )

    def allocate(self, size: int) -> Region:
        return Region(allocate(self.device, size))

    def handle(self, info: TensorInfo, arena: Region, offset: int) -> ClTensorHandle:
        return ClTensorHandle(info, Region(arena.buffer, offset, arena.identity), self)

    def _move(self, handle: ClTensorHandle, info: TensorInfo, arena: Region, offset: int) -> None:
        handle.info, region = info, handle.region
        region.buffer, region.offset, region.identity = arena.buffer, offset, arena.identity
        handle.home = None

    def constant(self, info: TensorInfo, value: np.ndarray) -> ClTensorHandle:
        return self.handle(info, Region(allocate(self.device, info.num_bytes, value)), 0)

    def _shared_out(self, work: Callable[[], None], threads: int) -> None:
        """Runs it here, and on the helpers that wake in time. They end with this object."""
        helping = []
        with contextlib.suppress(RuntimeError):  # a pool takes no work once the main thread has ended
            for _ in range(min(threads, self._threads) - 1):
                helping.append(self._copiers.submit(work))
        try:
            work()
        finally:
            for helper in helping:
                if not helper.cancel():
                    helper.result()

    def _wait(self) -> None:
        self.queue.finish()
        self._transfers.clear()
        self._pinned_used = 0

    def _staging(self, size: int) -> np.ndarray | None:
        """Pinned bytes, the caller's until the next wait. One block serves tensors of all sizes."""
        if size > _MOST_STAGED_BYTES:
            return None
        if (end := self._pinned_used + size) > self._pinned.size:
            self._wait()
            if (wanted := min(2 * end, _MOST_STAGED_BYTES)) > self._pinned.size:
                flags, access = cl.mem_flags, cl.map_flags.READ | cl.map_flags.WRITE
                buffer = cl.Buffer(self.device.context, flags.READ_WRITE | flags.ALLOC_HOST_PTR, wanted)
                self._pinned = cl.enqueue_map_buffer(self.queue, buffer, access, 0, (wanted,), np.uint8)[0]
        start = self._pinned_used
        self._pinned_used += aligned_size(size)
        return self._pinned[start : start + size]

    def upload(self, region: Region, data: np.ndarray) -> None:
        """Starts an upload of bytes, which may change once this returns."""
        if data.size == 0:
            return
        with driver_errors():
            staging = self._staging(data.size)
            if staging is None:
                cl.enqueue_copy(self.queue, region.buffer, data, dst_offset=region.offset)
                return

            starts = iter(range(0, data.size, _PIECE_BYTES))

            def send_pieces() -> None:
                for start in starts:
                    piece, offset = staging[start : start + _PIECE_BYTES], region.offset + start
                    piece[:] = data[start : start + _PIECE_BYTES]
                    self._transfers.append(
                        cl.enqueue_copy(
                            self.queue, region.buffer, piece, dst_offset=offset, is_blocking=False
                        )
                    )
                    self.queue.flush()

            if (threads := data.size // _BYTES_A_THREAD) > 1:
                self._shared_out(send_pieces, threads)
            else:
                send_pieces()

    def mirrored(self, array: GrowingArray) -> Region:
        """The array's copy on this device, once what it lacks is on its way there."""
        mirror, room, line = array.mirror, array.shape[-2], array.shape[-1] * array.itemsize
        assert mirror is not None
        if not mirror.copy or mirror.copy[:2] != (self.device, array.shape):
            mirror.copy, mirror.valid = (self.device, array.shape, self.allocate(array.nbytes)), 0
            owns_driver_objects(mirror)
        region, new = mirror.copy[2], np.asarray(array)[..., mirror.valid : array.filled, :]
        if new.size:
            with driver_errors():
                staging = self._staging(new.nbytes)
                dense = np.ndarray(new.shape, new.dtype, staging)
                dense[...] = new
                width = new.shape[-2] * line
                self._transfers.append(
                    cl.enqueue_copy(
                        self.queue, region.buffer, dense, is_blocking=False,
                        buffer_origin=(mirror.valid * line, 0), host_origin=(0, 0),
                        region=(width, new.nbytes // width),
                        buffer_pitches=(room * line,), host_pitches=(width,),
                    )
                )  # fmt: skip
        mirror.valid = array.filled
        return region

    def read(self, handles: Sequence[Any]) -> list[np.ndarray]:
        """Waits once, for the tensors and for the status of the kernels before them."""
        checking, self.unchecked = self.unchecked, False
        handles = [*handles, self.status] if checking else handles
        starts = [0, *itertools.accumulate([aligned_size(handle.info.num_bytes) for handle in handles])]
        arrays = []
        with driver_errors():
            staging = self._staging(starts[-1])
            for handle, start in zip(handles, starts, strict=False):
                info, region = handle.info, handle.region
                array = np.ndarray(info.shape, info.dtype, staging, 0 if staging is None else start)
                if array.size:
                    self._transfers.append(
                        cl.enqueue_copy(
                            self.queue, array, region.buffer, src_offset=region.offset, is_blocking=False
                        )
                    )
                arrays.append(array)
            self._wait()
        if checking and arrays.pop():
            self.upload(self.status.region, np.zeros(4, np.uint8))
            raise InvalidArgumentError("an index is out of range")
        return arrays if staging is None else [array.copy() for array in arrays]


_STATUS_INFO = TensorInfo((), DataType.Signed32)


class ClTensorHandle(TensorHandle):
    def __init__(self, info: TensorInfo, region: Region, memory: ClMemory) -> None:
        super().__init__(info)
        self.region, self.memory = region, memory
        self.home: tuple[cl.Buffer, int, object] | None = None  # its own place, while it stands on a mirror
        owns_driver_objects(self)

    def _write(self, array: np.ndarray) -> None:
        region = self.region
        if type(array) is GrowingArray and array.mirror:
            copy = self.memory.mirrored(array)
            self.home = self.home or (region.buffer, region.offset, region.identity)
            region.move_to(copy.buffer, 0, copy.identity)
            return
        if self.home:
            region.move_to(*self.home)
            self.home = None
        self.memory.upload(
            self.region, np.ascontiguousarray(array, self.info.dtype).reshape(-1).view(np.uint8)
        )

    def read(self) -> np.ndarray:
        return self.memory.read([self])[0]
