"""FlatBuffers to dicts and lists and back, by a schema given as data. Reading checks every offset."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.errors import ParseError, UnsupportedError

# Tables may share their children, so a small file could describe an endless amount of them.
_MAX_SHARING = 32
_TABLE_COST = 256  # what a table counts as, in bytes: the least that a file spends on one is 8
_FIRST_FIELD = 4  # a vtable starts with its own size and its table's


class Scalar(NamedTuple):
    """`code` is `struct`'s. An enum is read as its number, and `members` names the numbers."""

    code: str
    default: Any = 0
    members: tuple[str, ...] = ()


class Numbers(NamedTuple):
    """A vector of scalars, read as an array that views the file."""

    dtype: str


class Text(NamedTuple):
    """A string in UTF-8."""


class IndexPair(NamedTuple):
    """A struct of two 32-bit unsigned integers, read as a list."""


class FlatTable(NamedTuple):
    """Read as a dict. A `closed` table is refused if it has a field that the schema lacks."""

    fields: dict[str, Kind]
    closed: bool = False


class FlatTables(NamedTuple):
    item: FlatTable


class Union(NamedTuple):
    """Read as [name, dict]. It takes two places in its table: the member's number, from 1, and the member."""

    members: dict[str, FlatTable]
    untagged: int = 0  # the number of a member that comes without one


Kind: TypeAlias = Scalar | Numbers | Text | IndexPair | FlatTable | FlatTables | Union


def decode(content: bytes, root: FlatTable) -> dict[str, Any]:
    """An absent scalar is its default, and any other absent field is None."""
    decoder = _Decoder(content)
    try:
        return decoder.table(decoder.follow(0), root)
    except (struct.error, ValueError):
        raise ParseError("the FlatBuffer is truncated or damaged: an offset leads outside it") from None


class _Decoder:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._allowance = _MAX_SHARING * len(content)

    def _charge(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ParseError("the FlatBuffer is truncated or damaged: it describes more than it holds")

    def _number(self, code: str, at: int) -> Any:
        return struct.unpack_from(f"<{code}", self._content, at)[0]

    def follow(self, at: int) -> int:
        return at + self._number("I", at)

    def _vector(self, at: int, dtype: str) -> np.ndarray:
        values = np.frombuffer(self._content, dtype, self._number("I", at), at + 4)
        self._charge(values.nbytes)
        return values

    def table(self, at: int, table: FlatTable) -> dict[str, Any]:
        vtable = at - self._number("i", at)
        if vtable < 0:
            raise ValueError
        size = max(self._number("H", vtable), _FIRST_FIELD)
        self._charge(max(size, _TABLE_COST))
        offsets = iter(struct.unpack_from(f"<{size // 2}H", self._content, vtable)[2:])
        record = {}
        for name, kind in table.fields.items():
            if isinstance(kind, Union):
                number = self._number("B", at + offset) if (offset := next(offsets, 0)) else 0
                number, offset = number or kind.untagged, next(offsets, 0)
                record[name] = self._member(at + offset, kind, number) if number and offset else None
            elif offset := next(offsets, 0):
                record[name] = self._field(at + offset, kind)
            else:
                record[name] = kind.default if isinstance(kind, Scalar) else None
        if table.closed and any(offsets):
            raise UnsupportedError(f"the file has a newer field than the known {', '.join(table.fields)}")
        return record

    def _member(self, at: int, union: Union, number: int) -> list[Any]:
        names = list(union.members)
        if number > len(names):
            raise UnsupportedError(f"the file has kind number {number}, which is newer than {names[-1]}")
        return [names[number - 1], self.table(self.follow(at), union.members[names[number - 1]])]

    def _field(self, at: int, kind: Kind) -> Any:
        if isinstance(kind, Scalar):
            return self._number(kind.code, at)
        if isinstance(kind, IndexPair):
            return list(struct.unpack_from("<2I", self._content, at))
        at = self.follow(at)
        if isinstance(kind, FlatTable):
            return self.table(at, kind)
        if isinstance(kind, Numbers):
            return self._vector(at, kind.dtype)
        if isinstance(kind, FlatTables):
            count = self._vector(at, "<u4").size
            return [self.table(self.follow(at + 4 + 4 * index), kind.item) for index in range(count)]
        return self._vector(at, "u1").tobytes().decode(errors="replace")


def encode(record: dict[str, Any], root: FlatTable, identifier: bytes) -> bytearray:
    """A field that is missing, None or at its default is left out, so older readers never meet it."""
    import flatbuffers

    builder = flatbuffers.Builder()
    try:
        builder.Finish(_put_table(builder, record, root), identifier)
    except flatbuffers.builder.BuilderSizeError:
        raise UnsupportedError("a FlatBuffer holds at most 2 GiB") from None
    return builder.Output()


def _put_table(builder: Any, record: dict[str, Any], table: FlatTable) -> int:
    given = {name: kind for name, kind in table.fields.items() if record.get(name) is not None}
    children = {name: _put_child(builder, record[name], kind) for name, kind in given.items()}
    builder.StartObject(sum(1 + isinstance(kind, Union) for kind in table.fields.values()))
    slot = 0
    for name, kind in table.fields.items():
        value = record.get(name)
        if isinstance(kind, Union):
            builder.PrependUint8Slot(slot, list(kind.members).index(value[0]) + 1 if value else 0, 0)
            slot += 1
        if value is None:
            pass
        elif isinstance(kind, Scalar):
            stored = struct.pack(f"<{kind.code}", value)
            if stored != struct.pack(f"<{kind.code}", kind.default):
                prepend = builder.PrependUint8 if len(stored) == 1 else builder.PrependUint32
                prepend(int.from_bytes(stored, "little"))
                builder.Slot(slot)
        elif isinstance(kind, IndexPair):
            builder.Prep(4, 8)
            builder.PrependUint32(value[1])
            builder.PrependUint32(value[0])
            builder.Slot(slot)
        else:
            builder.PrependUOffsetTRelativeSlot(slot, children[name], 0)
        slot += 1
    return builder.EndObject()


def _put_child(builder: Any, value: Any, kind: Kind) -> int | None:
    """Writes what lies outside its table, and gives its offset."""
    if isinstance(kind, Text):
        return builder.CreateString(value, errors="replace")
    if isinstance(kind, Numbers):
        return builder.CreateNumpyVector(np.asarray(value, kind.dtype).ravel())
    if isinstance(kind, FlatTable):
        return _put_table(builder, value, kind)
    if isinstance(kind, Union):
        return _put_table(builder, value[1], kind.members[value[0]])
    if isinstance(kind, FlatTables):
        items = [_put_table(builder, item, kind.item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    return None
