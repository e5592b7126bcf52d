"""Tensor handles, and the memory that they come from."""

from __future__ import annotations

import abc
import contextlib
import ctypes
import mmap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import InvalidArgumentError
from ..core.tensor_info import TensorInfo
from ..core.tuples import NamedTuple

if TYPE_CHECKING:
    from ..core.sizes.dims import Size
    from .base import Backend

ALIGNMENT = 128  # bytes; suits cache lines, vectors and GPU loads
_MAPPED_BYTES = 1 << 20


def aligned_size(size: Size) -> Size:
    return (size + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT


def memory_of(backend: Backend) -> str:
    return "host" if backend.host_memory else backend.id


def checked_array(role: str, array: np.typing.ArrayLike, info: TensorInfo) -> np.ndarray:
    """The value as an array of the tensor's shape and type. Nothing is converted but byte order."""
    array = np.asarray(array)
    if array.dtype != info.dtype and array.dtype.newbyteorder("=") != info.dtype:
        raise InvalidArgumentError(f"{role} must have dtype {info.dtype}, not {array.dtype}")
    if array.shape != info.shape:
        raise InvalidArgumentError(f"{role} must have shape {info.shape}, not {array.shape}")
    return array


def aligned_empty(size: int, huge_pages: bool = True) -> np.ndarray:
    """Uninitialized bytes at an aligned address. Large blocks are mapped, so the system gets them back."""
    try:
        if size >= _MAPPED_BYTES:
            pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
            with contextlib.suppress(AttributeError, OSError):  # only some Linux kernels have them
                pages.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE)
            return np.frombuffer(pages, np.uint8)
        block = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, OSError, OverflowError, ValueError) as error:
        raise InvalidArgumentError(f"{size} bytes of memory cannot be allocated") from error
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]


class Mirror:
    """A device's copy of a `GrowingArray`, which has its first `valid` positions."""

    copy: Any = None
    valid = 0


class GrowingArray(np.ndarray):
    """An input [..., positions, size] of which a run reads `filled` positions, most of them as the last did.

    A memory that knows this may keep them in the `mirror`. For any other it is an array like all.
    """

    filled = 0
    mirror: Mirror | None = None


class TensorHandle(abc.ABC):
    """Where a backend keeps one tensor."""

    def __init__(self, info: TensorInfo) -> None:
        self.info = info

    def write(self, array: np.typing.ArrayLike) -> None:
        """Copies stored values in."""
        self._write(checked_array("the tensor", array, self.info))

    @abc.abstractmethod
    def _write(self, array: np.ndarray) -> None:
        """`write`, for an array that has been checked."""

    @abc.abstractmethod
    def read(self) -> np.ndarray:
        """The stored values as a new array, once the workloads launched so far have finished."""


class HostTensorHandle(TensorHandle):
    """A tensor in host memory. Between runs `array` may be replaced, so kernels look it up each time."""

    def __init__(self, info: TensorInfo, array: np.ndarray, _address: int = 0) -> None:
        self.info, self.array = info, array
        self._address = ctypes.c_int64(_address or array.ctypes.data)  # native code reads this cell

    def _bind(self, array: np.ndarray) -> None:
        self.array = array
        self._address.value = array.ctypes.data

    def _write(self, array: np.ndarray) -> None:
        self.array[...] = array

    def read(self) -> np.ndarray:
        return self.array.copy()


class Memory(abc.ABC):
    """Makes a backend's tensor handles."""

    @abc.abstractmethod
    def allocate(self, size: int) -> Any:
        """An arena of `size` bytes."""

    @abc.abstractmethod
    def handle(self, info: TensorInfo, arena: Any, offset: int) -> TensorHandle:
        """A tensor inside an arena, at an offset that is a multiple of 128."""

    def constant(self, info: TensorInfo, value: np.ndarray) -> TensorHandle:
        handle = self.handle(info, self.allocate(info.num_bytes), 0)
        handle.write(value)
        return handle

    def move(self, handle: Any, info: TensorInfo, arena: Any, offset: int) -> None:
        """Makes a handle another tensor. Only the memory of a backend that compiles is asked to."""
        raise NotImplementedError

    def _write_inputs(self, handles: Sequence[TensorHandle], arrays: Sequence[np.ndarray]) -> None:
        """All inputs of a run, checked. Nothing else in the arena is in use yet."""
        for handle, array in zip(handles, arrays):  # noqa: B905 - a keyword call is slow
            handle._write(array)

    def read(self, handles: Sequence[TensorHandle]) -> list[np.ndarray]:
        """Reads several tensors; a device can do so with one wait."""
        return [handle.read() for handle in handles]


class HostArena(NamedTuple):
    block: np.ndarray
    address: int  # numpy takes longer to tell it than to make an array


class HostMemory(Memory):
    def allocate(self, size: int) -> HostArena:
        block = aligned_empty(size)
        return HostArena(block, block.ctypes.data)

    def handle(self, info: TensorInfo, arena: HostArena, offset: int) -> HostTensorHandle:
        offset = 0 if 0 in info.shape else offset
        return HostTensorHandle(
            info, np.ndarray(info.shape, info.dtype, arena.block, offset), arena.address + offset
        )

    def move(self, handle: HostTensorHandle, info: TensorInfo, arena: HostArena, offset: int) -> None:
        offset = 0 if 0 in info.shape else offset
        handle.info, handle.array = info, np.ndarray(info.shape, handle.array.dtype, arena.block, offset)
        handle._address.value = arena.address + offset

    def constant(self, info: TensorInfo, value: np.ndarray) -> HostTensorHandle:
        return HostTensorHandle(info, value)
