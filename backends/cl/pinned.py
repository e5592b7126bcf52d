"""Pinned memory: the host's, which the device reaches without the driver's help.

A large output is read straight into such a block, which the caller then gets on loan. Copying it out again
would take several times as long as the transfer.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import sys
import threading
import weakref

import numpy as np
import pyopencl as cl

from armnn_py import TensorInfo

from .device import Device, owns_driver_objects

SMALLEST_LOAN = 1 << 17  # bytes
_MOST_BLOCKS, _MOST_BYTES = 16, 1 << 27  # of a process. A caller who keeps more outputs gets copies.
_MAP_FIXED = 0x10


class Pinned:
    """Whole pages."""

    def __init__(self, device: Device, size: int) -> None:
        flags, access, page = cl.mem_flags, cl.map_flags.READ | cl.map_flags.WRITE, mmap.PAGESIZE
        self.context, self.size = device.context, -(-size // page) * page
        buffer = cl.Buffer(device.context, flags.READ_WRITE | flags.ALLOC_HOST_PTR, self.size + page)
        mapped = cl.enqueue_map_buffer(device.queue, buffer, access, 0, (buffer.size,), np.uint8)[0]
        self.bytes = mapped[-mapped.ctypes.data % page :][: self.size]
        self.address = self.bytes.ctypes.data
        owns_driver_objects(self)


class _Loan:
    """The base of a lent array, and so alive while that or any view of it is."""

    def __init__(self, block: Pinned, info: TensorInfo) -> None:
        self._block = block
        self.__array_interface__ = np.ndarray(info.shape, info.dtype, block.bytes).__array_interface__


_lock = threading.RLock()
_blocks: dict[Pinned, weakref.ref[_Loan]] = {}
_at_the_fork: list[tuple[Pinned, np.ndarray]] = []


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def lend(device: Device, info: TensorInfo) -> np.ndarray | None:
    size = info.num_bytes
    if sys.platform != "linux" or not SMALLEST_LOAN <= size <= _MOST_BYTES // 2 or not device.lends:
        return None
    with _lock:
        free = [block for block, loan in _blocks.items() if loan() is None]
        block = next((x for x in free if x.context is device.context and size <= x.size < 4 * size), None)
        if block is None:
            lent = [x.size for x in _blocks if x not in free]
            if len(lent) == _MOST_BLOCKS or sum(lent) + size > _MOST_BYTES:
                return None
            while free and (
                len(_blocks) == _MOST_BLOCKS or sum(x.size for x in _blocks) + size > _MOST_BYTES
            ):
                del _blocks[free.pop(0)]
            block = Pinned(device, size + size // 4)  # sizes that vary then share it
            # Drivers hide their pages from a forked child, which would crash on reading the array.
            if _libc().madvise(ctypes.c_void_p(block.address), ctypes.c_size_t(block.size), mmap.MADV_DOFORK):
                device.lends = False
                return None
        _blocks[block] = weakref.ref(loan := _Loan(block, info))
    return np.asarray(loan)


def _before_fork() -> None:
    _lock.acquire()
    _at_the_fork[:] = [(block, block.bytes.copy()) for block, loan in _blocks.items() if loan()]


def _in_the_parent() -> None:
    _at_the_fork.clear()
    _lock.release()


def _in_the_child() -> None:
    """Pinned pages may be shared with the parent, so lent arrays get private ones, as other arrays have."""
    global _lock
    for block, content in _at_the_fork:
        place = ctypes.c_void_p(block.address), ctypes.c_size_t(block.size)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        _libc().mmap(*place, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_long(0))
        block.bytes[:] = content
    _at_the_fork.clear()
    _lock = threading.RLock()


if sys.platform == "linux":
    os.register_at_fork(before=_before_fork, after_in_parent=_in_the_parent, after_in_child=_in_the_child)
