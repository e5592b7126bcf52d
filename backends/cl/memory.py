"""Tensors in device memory, and their way to and from the host."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyopencl as cl

from armnn_py import ArmnnError, DataType, InvalidArgumentError, TensorInfo
from armnn_py.backend.memory import GrowingArray, Memory, TensorHandle, aligned_size

from .device import Device, driver_errors, owns_driver_objects, require_own_process
from .driver import check, enqueue_read, enqueue_write
from .pinned import Pinned, lend

_SMALL_BYTES = 1 << 16  # moving so many takes about as long as one more command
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
            mappable = cl.mem_flags.ALLOC_HOST_PTR if device.unified else 0
            return cl.Buffer(device.context, cl.mem_flags.READ_WRITE | mappable, max(size, 1))
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(device.context, flags, hostbuf=np.ascontiguousarray(value))


class ClMemory(Memory):
    """Has the queue that its tensors' transfers and workloads run on, in order.

    Transfers pass through pinned memory, and small neighbours share one. Where memory is unified, the host
    reads and writes large tensors in place instead.
    """

    def __init__(self, device: Device, threads: int) -> None:
        self.device = device
        self._threads = min(threads, _MOST_COPYING_THREADS)
        self._copiers = ThreadPoolExecutor(_MOST_COPYING_THREADS - 1)
        with driver_errors():
            self.queue = cl.CommandQueue(device.context, device.handle)
        self.unchecked = False  # a kernel that may set `status` has been launched
        self._queue = self.queue.int_ptr
        self._pinned: Pinned | None = None
        self._pinned_used = 0
        self._transfers: list[Any] = []  # what must live until the next wait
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

    def move(self, handle: ClTensorHandle, info: TensorInfo, arena: Region, offset: int) -> None:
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
        with driver_errors():
            self.queue.finish()
        self._transfers.clear()
        self._pinned_used = 0

    def _staging(self, size: int) -> tuple[np.ndarray, int]:
        """Bytes and their address, the caller's until the next wait. One block serves all sizes."""
        require_own_process()
        if size > _MOST_STAGED_BYTES:
            self._transfers.append(unpinned := np.empty(size, np.uint8))
            return unpinned, unpinned.ctypes.data
        if self._pinned is None or self._pinned_used + size > self._pinned.size:
            wanted = min(2 * (self._pinned_used + size) + 1, _MOST_STAGED_BYTES)
            self._wait()
            if self._pinned is None or wanted > self._pinned.size:
                with driver_errors():
                    self._pinned = Pinned(self.device, wanted)
        start = self._pinned_used
        self._pinned_used += aligned_size(size)
        return self._pinned.bytes[start : start + size], self._pinned.address + start

    def _send(self, buffer: cl.Buffer, offset: int, size: int, address: int) -> None:
        check(enqueue_write(self._queue, buffer.int_ptr, False, offset, size, address, 0, None, None))

    def _fetch(self, buffer: cl.Buffer, offset: int, size: int, address: int) -> None:
        check(enqueue_read(self._queue, buffer.int_ptr, False, offset, size, address, 0, None, None))

    @contextlib.contextmanager
    def _mapped(self, region: Region, size: int, access: int) -> Iterator[np.ndarray]:
        with driver_errors():
            mapped = cl.enqueue_map_buffer(self.queue, region.buffer, access, region.offset, size, np.uint8)[
                0
            ]
            try:
                yield mapped
            finally:
                mapped.base.release(self.queue)

    def upload(self, region: Region, data: np.ndarray) -> None:
        """Starts an upload of bytes, which may change once this returns."""
        if data.size > _SMALL_BYTES and self.device.unified:
            with self._mapped(region, data.size, cl.map_flags.WRITE_INVALIDATE_REGION) as mapped:
                mapped[:] = data
        elif data.size > _MOST_STAGED_BYTES:
            with driver_errors():
                cl.enqueue_copy(self.queue, region.buffer, data, dst_offset=region.offset)
        elif data.size:
            (staging, address), starts = self._staging(data.size), iter(range(0, data.size, _PIECE_BYTES))

            def send_pieces() -> None:
                for start in starts:
                    piece = staging[start : start + _PIECE_BYTES]
                    piece[:] = data[start : start + _PIECE_BYTES]
                    self._send(region.buffer, region.offset + start, piece.size, address + start)
                    if piece.size > _SMALL_BYTES:
                        with driver_errors():
                            self.queue.flush()

            if (threads := data.size // _BYTES_A_THREAD) > 1:
                self._shared_out(send_pieces, threads)
            else:
                send_pieces()

    def _write_inputs(self, handles: Sequence[Any], arrays: Sequence[np.ndarray]) -> None:
        """The small ones go first, since their transfer also overwrites whatever lies between them."""
        pairs = list(zip(handles, arrays, strict=True))
        small = [(x, array) for x, array in pairs if _is_small(array) and not x.home]
        if span := _span([handle for handle, _ in small]):
            buffer, first, size = span
            staging, address = self._staging(size)
            for handle, array in small:
                np.ndarray(array.shape, handle.info.dtype, staging, handle.region.offset - first)[...] = array
            self._send(buffer, first, size, address)
            pairs = [(x, array) for x, array in pairs if x.home or not _is_small(array)]
        for handle, array in pairs:
            handle._write(array)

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
                dense = np.ndarray(new.shape, new.dtype, self._staging(new.nbytes)[0])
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
        arrays: dict[ClTensorHandle, np.ndarray] = {}
        staged = []
        for handle in dict.fromkeys(handles):
            if (size := handle.info.num_bytes) <= _SMALL_BYTES or not self._read_directly(
                handle, size, arrays
            ):
                staged.append((handle, size))
        if span := _span([handle for handle, _ in staged]):
            staging, address = self._staging(span[2])
            self._fetch(*span, address)
            starts = [handle.region.offset - span[1] for handle, _ in staged]
        else:
            *starts, total = itertools.accumulate([aligned_size(size) for _, size in staged], initial=0)
            staging, address = self._staging(total)
            for (handle, size), start in zip(staged, starts, strict=True):
                if size:
                    self._fetch(handle.region.buffer, handle.region.offset, size, address + start)
        self._wait()
        views = {
            x: np.ndarray(x.info.shape, x.info.dtype, staging, k)
            for (x, _), k in zip(staged, starts, strict=True)
        }
        results = [views[x].copy() if x in views else arrays[x] for x in handles]
        if len(arrays) + len(views) < len(handles):  # outputs that are one tensor are not one array
            results = [array.copy() for array in results]
        if checking and results.pop():
            self.upload(self.status.region, np.zeros(4, np.uint8))
            raise InvalidArgumentError("an index is out of range")
        return results

    def _read_directly(self, handle: ClTensorHandle, size: int, arrays: dict[Any, np.ndarray]) -> bool:
        """Into an array that the caller can keep, if there is a way. It is complete after the next wait."""
        info, region = handle.info, handle.region
        if self.device.unified:
            with self._mapped(region, size, cl.map_flags.READ) as mapped:
                arrays[handle] = mapped.view(info.dtype).reshape(info.shape).copy()
            return True
        with driver_errors():
            array = np.empty(info.shape, info.dtype) if size > _MOST_STAGED_BYTES else lend(self.device, info)
        if array is not None:
            self._transfers.append(array)
            self._fetch(region.buffer, region.offset, size, array.ctypes.data)
            arrays[handle] = array
        return array is not None

    def __del__(self) -> None:
        """A run that has raised may leave transfers under way, whose memory must not go before them."""
        if getattr(self, "_pinned_used", 0) or getattr(self, "_transfers", None):
            with contextlib.suppress(ArmnnError, SystemExit):
                self._wait()


def _is_small(array: np.ndarray) -> bool:
    return 0 < array.nbytes <= _SMALL_BYTES and type(array) is np.ndarray


def _span(handles: Sequence[ClTensorHandle]) -> tuple[cl.Buffer, int, int] | None:
    """The buffer, offset and size of one transfer for them all, if that is no slower than one for each."""
    if not handles or any(x.region.identity is not handles[0].region.identity for x in handles):
        return None
    first = min([x.region.offset for x in handles])
    size = max([x.region.offset + x.info.num_bytes for x in handles]) - first
    return (handles[0].region.buffer, first, size) if 0 < size <= _SMALL_BYTES * len(handles) else None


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
