"""Gives every buffer of CpuAcc pages of its own, between two that may not be touched.

A buffer can lie flush against only one of them, so whatever runs here runs once for each end. A stray read or
write kills the process. `python tests/guard_pages.py [--sweep]` runs the conformance cases so.
"""

import contextlib
import ctypes
import faulthandler
import mmap
import sys
from unittest import mock

import numpy as np
from armnn_backends.neon_like.planning.builder import Builder

import armnn_py as ann
from armnn_py.backend.memory import HostMemory

ENDS = ("start", "end")
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded_bytes(size, end):
    inside = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        block = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    except OSError as error:
        raise MemoryError from error
    for offset in (0, mmap.PAGESIZE + inside):
        if _mprotect(block.ctypes.data + offset, mmap.PAGESIZE, 0):
            raise MemoryError("the process has too many mappings")
    start = mmap.PAGESIZE + (inside - size if end == "end" else 0)
    return np.ndarray(size, np.uint8, block, start)


def guarded_copy(array, end):
    copy = guarded_bytes(array.nbytes, end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextlib.contextmanager
def guarding(end):
    """For what is loaded meanwhile. Tensors and temporaries leave their arenas, to have their own guards."""
    keep, handle = Builder.keep, HostMemory.handle

    def guarded_keep(builder, array):
        assert array.flags.c_contiguous
        return keep(builder, guarded_copy(array, end))

    def guarded_allocate(builder, size):
        return keep(builder, guarded_bytes(size, end))

    def place_apart(builder, schedule):
        builder._addresses = {buffer: builder.allocate(buffer.size) for buffer in schedule.offsets}

    def guarded_handle(memory, info, arena, offset):
        return handle(memory, info, guarded_bytes(info.num_bytes, end), 0)

    with (
        mock.patch.multiple(Builder, keep=guarded_keep, allocate=guarded_allocate, place=place_apart),
        mock.patch.object(HostMemory, "handle", guarded_handle),
    ):
        yield


def main():
    from conformance import check, collect
    from test_conformance import CASES

    faulthandler.enable()
    cases = collect("sweep") if "--sweep" in sys.argv else CASES
    for end in ENDS:
        with guarding(end):
            for name, case in cases.items():
                print(f"guarding the {end} in {name}", flush=True)
                check("CpuAcc", case, ann.BackendOptions())
    print(f"{len(cases)} cases passed at both ends")


if __name__ == "__main__":
    main()
