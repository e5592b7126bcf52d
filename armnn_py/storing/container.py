"""The one container of packages: a head, blobs with checksums, and an index. It grows by appending.

docs/compiled-files.md describes the format.
"""

from __future__ import annotations

import itertools
import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..backend.memory import ALIGNMENT, aligned_empty
from ..core.errors import ParseError
from ..core.sources import COMPILED_MAGIC

VERSION = 2
_HEAD = struct.Struct("<16sIQQI")  # the magic, the version, and the index's extent
_ALONE = 2 << 20  # bytes
_AT_ONCE = 1 << 18  # what has just been read is then summed from the CPU's cache


class DamageError(Exception):
    """Stored bytes are not those that were written."""


class BlobPlace(NamedTuple):
    offset: int
    size: int
    checksum: int  # CRC-32


class Blobs:
    """Those that are to be written. Equal ones, such as weights that two builds pack alike, become one."""

    def __init__(self) -> None:
        self.contents: list[np.ndarray] = []
        self._numbers: dict[tuple[int, int], list[int]] = {}  # by size and checksum
        self._places: dict[tuple[int, int], int] = {}  # by address and size, which spares summing them again

    def add(self, content: np.ndarray | bytes) -> int:
        """Gives its number."""
        array = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if (number := self._places.get(place := (data.__array_interface__["data"][0], data.size))) is None:
            alike = self._numbers.setdefault((data.size, zlib.crc32(data.data)), [])
            if (number := next((k for k in alike if np.array_equal(self.contents[k], data)), None)) is None:
                alike.append(number := len(self.contents))
                self.contents.append(data)
                self._places[place] = number
        return number

    def found_in(self, stream: BinaryIO, extents: Iterable[BlobPlace]) -> dict[int, BlobPlace]:
        """Those that a container has already, by their numbers."""
        return {
            number: extent
            for extent in extents
            for number in self._numbers.get(extent[1:], ())
            if _holds(stream, extent, self.contents[number])
        }

    def write(self, stream: BinaryIO, index: Mapping[str, Any], found: Mapping[int, BlobPlace] = {}) -> None:
        """Appends all that was not `found`, and the index. The head points at that only once it is whole."""
        stream.seek(max(stream.seek(0, os.SEEK_END), _HEAD.size))
        checksums = {number: key[1] for key, numbers in self._numbers.items() for number in numbers}
        extents = []
        for number, data in enumerate(self.contents):
            extents.append(found.get(number) or BlobPlace(stream.tell(), data.size, checksums[number]))
            if number not in found:
                stream.write(data.data)
        text = json.dumps({**index, "blobs": extents}).encode()
        place = BlobPlace(stream.tell(), len(text), zlib.crc32(text))
        stream.write(text)
        stream.seek(0)
        stream.write(_HEAD.pack(COMPILED_MAGIC, VERSION, *place))


def read_index(stream: BinaryIO, may_grow: bool = False) -> dict[str, Any]:
    """Its "blobs" are `BlobPlace`s. Only a container that `may_grow` has bytes after its index."""
    head = stream.read(_HEAD.size)
    if not head.startswith(COMPILED_MAGIC):
        raise ParseError(
            "this is no compiled file: `armnn-py compile --output` makes one, and `load` reads models"
        )
    if len(head) < _HEAD.size:
        raise DamageError("it is cut short")
    _, version, *place = _HEAD.unpack(head)
    if not 1 <= version <= VERSION:
        raise ParseError(f"the compiled file has version {version}, and this release reads 1 to {VERSION}")
    extent = BlobPlace(*place)
    if (rest := stream.seek(0, os.SEEK_END) - extent.offset - extent.size) < 0 or (rest and not may_grow):
        raise DamageError("it does not have the length that it states")
    index = json.loads(read_blobs(stream, [extent])[0].tobytes())
    return index | {"blobs": [BlobPlace(*entry) for entry in index["blobs"]]}


def read_blobs(stream: BinaryIO, extents: Sequence[BlobPlace]) -> list[np.ndarray]:
    """Reads into memory, since a mapping would let a change to the file crash the process.

    Small ones share a block, whose pages are far quicker to get. Large ones can be let go one by one.
    """
    sizes = [-(-x.size // ALIGNMENT) * ALIGNMENT if x.size < _ALONE else 0 for x in extents]
    block, blobs = aligned_empty(sum(sizes)), []
    for extent, start in zip(extents, itertools.accumulate(sizes, initial=0), strict=False):
        blob = block[start : start + extent.size] if extent.size < _ALONE else aligned_empty(extent.size)
        check_blob(stream, extent, blob.data)
        blob.flags.writeable = False
        blobs.append(blob)
    return blobs


def check_blob(stream: BinaryIO, extent: BlobPlace, target: memoryview | None = None) -> None:
    checksum = 0
    for part in _parts(stream, extent, target):
        checksum = zlib.crc32(part, checksum)
    if checksum != extent.checksum:
        raise DamageError("a checksum is wrong")


def _holds(stream: BinaryIO, extent: BlobPlace, data: np.ndarray) -> bool:
    parts = enumerate(_parts(stream, extent))
    return all(part.tobytes() == data[k * _AT_ONCE :][:_AT_ONCE].tobytes() for k, part in parts)


def _parts(stream: BinaryIO, extent: BlobPlace, target: memoryview | None = None) -> Iterator[memoryview]:
    """Without a target, one small buffer is filled again and again."""
    target = memoryview(bytearray(min(extent.size, _AT_ONCE))) if target is None else target
    stream.seek(extent.offset)
    for done in range(0, extent.size, _AT_ONCE):
        part = target[done % len(target) :][: min(_AT_ONCE, extent.size - done)]
        if stream.readinto(part) != len(part):  # type: ignore[attr-defined]
            raise DamageError("it is cut short")
        yield part
