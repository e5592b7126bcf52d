"""Blobs: the bytes of arrays and object files, each with a checksum."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from ..backend.memory import ALIGNMENT, aligned_empty

_ALONE = 2 << 20  # bytes
_AT_ONCE = 1 << 18  # what has just been read is then summed from the CPU's cache


class DamageError(Exception):
    """Stored bytes are not those that were written."""


class Extent(NamedTuple):
    offset: int
    size: int
    checksum: int  # CRC-32


def bytes_of(content: np.ndarray | bytes) -> np.ndarray:
    if isinstance(content, bytes):
        return np.frombuffer(content, np.uint8)
    return np.ascontiguousarray(content).reshape(-1).view(np.uint8)


def write_blob(stream: BinaryIO, content: np.ndarray | bytes) -> Extent:
    data = bytes_of(content).data
    extent = Extent(stream.tell(), len(data), zlib.crc32(data))
    stream.write(data)
    return extent


def read_blob(stream: BinaryIO, extent: Extent) -> np.ndarray:
    """Into memory of its own. A mapping would let a change to the file crash the process."""
    return read_blobs([(stream, extent)])[0]


def read_blobs(sources: Sequence[tuple[BinaryIO, Extent]]) -> list[np.ndarray]:
    """Small ones share a block, whose pages are far quicker to get. Large ones can be let go one by one."""
    sizes = [-(-x.size // ALIGNMENT) * ALIGNMENT if x.size < _ALONE else 0 for _, x in sources]
    block, blobs = aligned_empty(sum(sizes)), []
    for (stream, extent), start in zip(sources, itertools.accumulate(sizes, initial=0), strict=False):
        blobs.append(
            blob := block[start : start + extent.size] if extent.size < _ALONE else aligned_empty(extent.size)
        )
        _read(stream, extent, blob.data)
        blob.flags.writeable = False
    return blobs


def check_blob(stream: BinaryIO, extent: Extent) -> None:
    _read(stream, extent, memoryview(bytearray(min(extent.size, _AT_ONCE))))


def _read(stream: BinaryIO, extent: Extent, target: memoryview) -> None:
    """A shorter target is filled again and again."""
    stream.seek(extent.offset)
    checksum = 0
    for done in range(0, extent.size, _AT_ONCE):
        part = target[done % len(target) :][: min(_AT_ONCE, extent.size - done)]
        if stream.readinto(part) != len(part):  # type: ignore[attr-defined]
            raise DamageError("it is cut short")
        checksum = zlib.crc32(part, checksum)
    if checksum != extent.checksum:
        raise DamageError("a checksum is wrong")
