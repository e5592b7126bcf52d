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
from armnn_backends.neon_like.runtime.instance import CpuInstance

import armnn_py as ann
from armnn_py.backend.executable import workspace_info
from armnn_py.backend.memory import HostArena, HostMemory
from armnn_py.core.sizes.formulas import Formulas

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
    """For what is loaded and sized meanwhile. Tensors and temporaries leave their arenas for own guards."""
    keep, handle, place, bind = Builder.keep, HostMemory.handle, Builder.place, CpuInstance.bind
    temporaries = {}  # their sizes, by the address of each executable's code

    def guarded_keep(builder, array):
        assert array.flags.c_contiguous
        return keep(builder, guarded_copy(array, end))

    def place_apart(builder, offsets, size):
        """Each temporary becomes a port, numbered back from the workspace."""
        for port, buffer in enumerate(offsets):
            buffer.port = -2 - port
        builder.temporaries = Formulas.of(builder.program.trace, [buffer.size for buffer in offsets])
        place(builder, {}, 0)

    def finish_noting_temporaries(builder, finish=Builder.finish):
        tables, workspace = finish(builder)
        temporaries[tables.code.ctypes.data] = builder.temporaries
        return tables, workspace

    def guarded_handle(memory, info, arena, offset):
        block = guarded_bytes(info.num_bytes, end)
        return handle(memory, info, HostArena(block, block.ctypes.data), 0)

    def guarded_move(memory, handle, info, arena, offset, move=HostMemory.move):
        block = guarded_bytes(info.num_bytes, end)
        move(memory, handle, info, HostArena(block, block.ctypes.data), 0)

    def bind_apart(instance, sizes, ports):
        infos = map(workspace_info, reversed(temporaries[instance._tables.code.ctypes.data].evaluate(sizes)))
        instance.apart = [guarded_handle(HostMemory(), info, None, 0) for info in infos]
        bind(instance, sizes, [*ports[:-1], *instance.apart, ports[-1]])

    with (
        mock.patch.multiple(Builder, keep=guarded_keep, place=place_apart, finish=finish_noting_temporaries),
        mock.patch.multiple(HostMemory, handle=guarded_handle, move=guarded_move),
        mock.patch.object(CpuInstance, "bind", bind_apart),
    ):
        yield


def main():
    from backend.test_conformance import CASES
    from conformance import check, collect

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
