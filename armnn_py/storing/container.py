"""The one container of packages: a head, blobs with checksums, and an index. It grows by appending.

docs/compiled-files.md describes the format.
"""

from __future__ import annotations

import itertools
import json
import os
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from ..backend.memory import ALIGNMENT, aligned_empty
from ..core.errors import ParseError
from ..core.recipes import Step, copy_into, follow
from ..core.resources import limits, over_limit
from ..core.sources import COMPILED_MAGIC
from ..core.tuples import NamedTuple

VERSION = 3
TEXT = np.dtype("S1")  # of a blob that was given as bytes
_HEAD = struct.Struct("<16sIQQI")  # the magic, the version, and the index's extent
_ALONE = 2 << 20  # bytes
_AT_ONCE = 1 << 18  # what has just been read is then summed from the CPU's cache


class DamageError(Exception):
    """Stored bytes are not those that were written."""


class BlobPlace(NamedTuple):
    offset: int
    size: int
    checksum: int  # CRC-32


class Recipe(NamedTuple):
    """In the place of a blob that is not stored, but made from another."""

    size: int
    source: int
    steps: Sequence[Step]  # an array among their arguments is a record, `{"array": [blob, type, shape]}`

    @property
    def needs(self) -> list[int]:
        return [self.source, *(x["array"][0] for step in self.steps for x in step if type(x) is dict)]


class Blobs:
    """Those that are to be written. Equal ones, such as weights that two builds pack alike, become one."""

    def __init__(self) -> None:
        self.contents: list[np.ndarray] = []  # as bytes
        self.arrays: list[np.ndarray] = []  # the same, with their types and shapes
        self.recipes: dict[int, Recipe] = {}  # of those that need not be written
        self._numbers: dict[tuple[int, int], list[int]] = {}  # by size and checksum
        self._places: dict[tuple[int, int], int] = {}  # by address and size, which spares summing them again

    def add(self, content: np.ndarray | bytes) -> int:
        """Gives its number."""
        return self._number(np.frombuffer(content, TEXT) if isinstance(content, bytes) else content, True)

    def number_of(self, array: np.ndarray) -> int | None:
        return None if (number := self._number(array, False)) < 0 else number

    def _number(self, array: np.ndarray, add: bool) -> int:
        array = np.ascontiguousarray(array)
        data = array.reshape(-1).view(np.uint8)
        if (number := self._places.get(place := (data.__array_interface__["data"][0], data.size))) is None:
            alike = self._numbers.setdefault((data.size, zlib.crc32(data.data)), [])
            if (number := next((k for k in alike if np.array_equal(self.contents[k], data)), None)) is None:
                if not add:
                    return -1
                alike.append(number := len(self.contents))
                self.contents.append(data)
                self.arrays.append(array)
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
        extents: list[Any] = []
        for number, data in enumerate(self.contents):
            if recipe := self.recipes.get(number):
                extents.append({"recipe": recipe})
                continue
            extents.append(found.get(number) or BlobPlace(stream.tell(), data.size, checksums[number]))
            if number not in found:
                stream.write(data.data)
        text = json.dumps({**index, "blobs": extents}, separators=(",", ":")).encode()
        text = zlib.compress(text) if self.recipes else text
        place = BlobPlace(stream.tell(), len(text), zlib.crc32(text))
        stream.write(text)
        stream.seek(0)
        stream.write(_HEAD.pack(COMPILED_MAGIC, VERSION, *place))


def read_index(stream: BinaryIO, may_grow: bool = False) -> dict[str, Any]:
    """Its "blobs" are `BlobPlace`s and `Recipe`s. Only a container that `may_grow` has bytes after it."""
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
    text = read_blobs(stream, [extent], [0])[0].tobytes()
    try:
        index = json.loads(text if text.startswith(b"{") else zlib.decompress(text))
        blobs = [Recipe(*x["recipe"]) if type(x) is dict else BlobPlace(*x) for x in index["blobs"]]
        if any(
            x.size < 0 or (type(x) is BlobPlace and not 0 <= x.offset <= extent.offset - x.size)
            for x in blobs
        ):
            raise ValueError("a blob lies outside")
    except (LookupError, TypeError, ValueError, zlib.error) as error:
        raise DamageError(f"its index cannot be read: {error}") from None
    return index | {"blobs": blobs}


def read_blobs(
    stream: BinaryIO, entries: Sequence[BlobPlace | Recipe], numbers: Sequence[int]
) -> dict[int, np.ndarray]:
    """Reads into memory, since a mapping would let a change to the file crash the process.

    Small ones share a block, whose pages are far quicker to get. Large ones can be let go one by one.
    """
    sizes = [entries[number].size for number in numbers]
    shares = [-(-size // ALIGNMENT) * ALIGNMENT if size < _ALONE else 0 for size in sizes]
    block, blobs = aligned_empty(sum(shares)), {}
    recipes = {k: x for k in numbers if type(x := entries[k]) is Recipe}
    if (most := max((x.size for x in entries if type(x) is Recipe), default=0)) > limits.tensor_bytes:
        raise over_limit("tensor_bytes", f"the compiled file has an array of {most} bytes")
    for number, size, start in zip(numbers, sizes, itertools.accumulate(shares, initial=0), strict=False):
        blobs[number] = blob = block[start : start + size] if size < _ALONE else aligned_empty(size)
        if type(entry := entries[number]) is BlobPlace:
            check_blob(stream, entry, blob.data)
    try:
        _Follower(stream, entries, blobs).make(recipes)
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise DamageError(f"a recipe cannot be followed: {error}") from None
    for blob in blobs.values():
        blob.flags.writeable = False
    return blobs


class _Follower:
    """Follows recipes. A blob that only they need is read when the first does, and let go after the last."""

    def __init__(
        self, stream: BinaryIO, entries: Sequence[BlobPlace | Recipe], wanted: Mapping[int, np.ndarray]
    ) -> None:
        """Of the wanted blobs, those that are stored have been read."""
        self._stream, self._entries, self._wanted = stream, entries, wanted
        self._ready = {k: blob for k, blob in wanted.items() if type(entries[k]) is BlobPlace}
        self._uses = Counter[int]()

    def make(self, recipes: Mapping[int, Recipe]) -> None:
        for number in recipes:
            self._count(number)
        for number in sorted(recipes, key=lambda number: recipes[number].source):
            self._get(number)

    def _count(self, number: int) -> None:
        self._uses[number] += 1
        if self._uses[number] == 1 and type(entry := self._entries[number]) is Recipe:
            for need in entry.needs:
                self._count(need)

    def _get(self, number: int) -> np.ndarray:
        if number not in self._ready:
            self._ready[number] = self._made(self._entries[number], self._wanted.get(number))
        self._uses[number] -= 1
        return self._ready[number] if self._uses[number] else self._ready.pop(number)

    def _made(self, entry: BlobPlace | Recipe, blob: np.ndarray | None) -> np.ndarray:
        if isinstance(entry, BlobPlace):
            check_blob(self._stream, entry, (blob := np.empty(entry.size, np.uint8)).data)
            return blob
        steps = [
            tuple(self._array(*x["array"]) if type(x) is dict else x for x in step) for step in entry.steps
        ]
        result = follow(steps, self._get(entry.source), entry.size)
        if blob is None:
            return np.ascontiguousarray(result).reshape(-1).view(np.uint8)
        copy_into(blob.view(result.dtype).reshape(result.shape), result)
        return blob

    def _array(self, number: int, dtype: str, shape: Sequence[int]) -> np.ndarray:
        return self._get(number).view(dtype).reshape(shape)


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
