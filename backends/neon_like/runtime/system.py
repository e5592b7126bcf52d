"""What linking asks of Linux and Windows: the C library's functions, and memory that may be executed."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import sys
from collections.abc import Callable

from armnn_py import BackendUnavailableError
from armnn_py.core.tuples import NamedTuple


class Pages(NamedTuple):
    """Valid while this object lives, and until `release`."""

    address: int
    release: Callable[[], object]


def denied(reason: str) -> BackendUnavailableError:
    return BackendUnavailableError(f"CpuAcc needs executable memory, which is denied: {reason}")


def function_address(name: str) -> int | None:
    for library in _libraries():
        if function := getattr(library, name, None):
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x8000, 0x04, 0x20

    @functools.cache
    def _libraries() -> list[ctypes.CDLL]:
        """ntdll has `__chkstk`, which a function with a large frame calls."""
        return [ctypes.CDLL(name, use_last_error=True) for name in ("kernel32", "ucrtbase", "ntdll")]

    def executable(image: bytes) -> Pages:
        kernel, size = _libraries()[0], ctypes.c_size_t(len(image))
        kernel.VirtualAlloc.restype = ctypes.c_void_p
        if not (address := kernel.VirtualAlloc(None, size, _COMMIT_AND_RESERVE, _READ_WRITE)):
            raise MemoryError
        start, this_process = ctypes.c_void_p(address), ctypes.c_void_p(-1)
        pages = Pages(address, lambda: kernel.VirtualFree(start, ctypes.c_size_t(0), _RELEASE))
        ctypes.memmove(start, image, len(image))
        if not kernel.VirtualProtect(start, size, _EXECUTE_READ, ctypes.byref(ctypes.c_ulong())):
            reason = ctypes.FormatError(ctypes.get_last_error())
            pages.release()
            raise denied(reason)
        kernel.FlushInstructionCache(this_process, start, size)
        return pages

else:

    @functools.cache
    def _libraries() -> list[ctypes.CDLL]:
        """The C library, with the mathematical functions, which Python itself links."""
        return [ctypes.CDLL(None, use_errno=True)]

    def executable(image: bytes) -> Pages:
        """Linux makes the instruction cache coherent when a fresh page becomes executable."""
        memory = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
        memory.write(image)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        start, size = ctypes.c_void_p(address), ctypes.c_size_t(len(image))
        if _libraries()[0].mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise denied(os.strerror(ctypes.get_errno()))
        return Pages(address, memory.close)
