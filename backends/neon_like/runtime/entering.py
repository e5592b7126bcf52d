"""Makes an `EntrySpec` kernel a builtin function, which Python calls far sooner than one of ctypes."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from .. import abi
from ..tables import Walker
from .loading import kernel_address

_FASTCALL = 0x80  # as CPython's stable ABI has it
_CONTIGUOUS, _WRITEABLE = 0x1, 0x400  # and these as numpy's has


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definition(function: int) -> _MethodDefinition:
    """Like its kernel, it stays for the life of the process."""
    return _MethodDefinition(b"run", function, _FASTCALL, None)


def is_possible() -> bool:
    """Objects must lie as `abi.py` says. A Python without the GIL has longer heads."""
    return sys.implementation.name == "cpython" and object.__basicsize__ == abi.ARRAY_DATA


def entry(
    walker: Walker,
    job: np.ndarray,
    gate: ctypes.c_uint64,
    tensors: Sequence[tuple[np.ndarray | None, np.ndarray | None]],
    owner: object,
) -> tuple[Callable[..., bool], int]:
    """Gives the function, which keeps `owner` alive, and what `gate` must hold for it to run.

    Each of its arguments is copied to a tensor before the walk, or from one after it, or both.
    """
    assert walker.entry
    shapes, arguments = [], []
    for before, after in tensors:
        like = after if before is None else before
        assert like is not None
        shapes.append(shape := np.array(like.shape, np.int64))
        flags = _CONTIGUOUS if after is None else _CONTIGUOUS | _WRITEABLE
        places = (0 if x is None else x.ctypes.data for x in (before, after))
        arguments.append(
            abi.EntryArgument(id(like.dtype), like.ndim, shape.ctypes.data, flags, like.nbytes, *places)
        )
    listed = np.array(arguments, np.uint64)
    header = abi.EntryHeader(
        gate=ctypes.addressof(gate),
        argument_count=len(arguments),
        arguments=listed.ctypes.data,
        array_type=id(np.ndarray),
        job=job.ctypes.data,
        walk=kernel_address(walker.walk),
        copy=_function(ctypes.memmove),
        to_bool=_function(ctypes.pythonapi.PyBool_FromLong),
    )
    table = np.array(header, np.uint64)
    # Its last argument is meant for the name of a module, and takes any object.
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
        _function(ctypes.pythonapi.PyCFunction_NewEx)
    )
    definition = ctypes.addressof(_definition(kernel_address(walker.entry)))
    return new(definition, table, (shapes, listed, job, gate, tensors, owner)), table.ctypes.data


def _function(wrapped: object) -> int:
    return ctypes.cast(wrapped, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
