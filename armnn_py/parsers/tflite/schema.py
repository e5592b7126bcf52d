"""The generated classes of the `tflite` package, loaded one at a time.

`import tflite` executes all of its nearly 200 modules; a model needs about 20.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import os
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

import flatbuffers
import numpy as np

from ...errors import ParseError

_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4), 4  # a vtable without fields, and the table that points at it
_INT32, _UINT16 = struct.Struct("<i").unpack_from, struct.Struct("<H").unpack_from
_UINT32, _dtype = struct.Struct("<I").unpack_from, cache(flatbuffers.number_types.to_numpy_type)


class _Table(flatbuffers.Table):
    """Reads fields faster than the library's own, and notices a string that the file's end cuts short."""

    __slots__ = ()

    def Offset(self, field: int) -> int:
        vtable = self.Pos - _INT32(self.Bytes, self.Pos)[0]
        if vtable < 0:
            raise IndexError("a table lies before the file's start")
        return _UINT16(self.Bytes, vtable + field)[0] if field < _UINT16(self.Bytes, vtable)[0] else 0

    def Get(self, flags: Any, offset: int) -> Any:
        return flags.packer_type.unpack_from(self.Bytes, offset)[0]

    def GetVectorAsNumpy(self, flags: Any, offset: int) -> np.ndarray:
        start = self.Pos + offset + _UINT32(self.Bytes, self.Pos + offset)[0]
        return np.frombuffer(self.Bytes, _dtype(flags), _UINT32(self.Bytes, start)[0], start + 4)

    def String(self, offset: int) -> bytes:
        start = offset + _INT32(self.Bytes, offset)[0] + 4
        length = _INT32(self.Bytes, start - 4)[0]
        if not (start >= 4 and 0 <= length < len(self.Bytes) - start):
            raise IndexError("a string lies outside the file")
        return self.Bytes[start : start + length]


_FLATBUFFERS = SimpleNamespace(**vars(flatbuffers) | {"table": SimpleNamespace(Table=_Table)})


@cache
def _folder() -> str:
    package: Any = importlib.util.find_spec("tflite")
    return os.path.dirname(package.origin)


@cache
def _module(name: str) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(
        f"tflite.{name}", os.path.join(_folder(), f"{name}.py")
    )
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    spec.loader.exec_module(module)
    return module


def _import(name: str, *arguments: Any) -> Any:
    """The generated modules import each other; this keeps that from running the package's `__init__`."""
    if name.startswith("tflite."):
        return _module(name.removeprefix("tflite."))
    return _FLATBUFFERS if name == "flatbuffers" else __import__(name, *arguments)


def generated(name: str) -> Any:
    return getattr(_module(name), name)


@cache
def names_of(enum: str) -> dict[int, str]:
    return {value: name for name, value in vars(generated(enum)).items() if not name.startswith("_")}


def view(name: str, table: Any) -> Any:
    """A union's table as the named class. Without a table every field has its default."""
    result = generated(name)()
    result.Init(*(_EMPTY_TABLE if table is None else (table.Bytes, table.Pos)))
    return result


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Turns what flatbuffers raises on an offset that leaves the file into a ParseError."""
    try:
        yield
    except (struct.error, AssertionError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ParseError(f"the TFLite file is truncated or damaged ({error})") from None


def flexible_numbers(content: bytes, keys: Iterable[str]) -> dict[str, float]:
    """The numbers that a FlexBuffer map, the usual form of custom options, has under the given keys."""
    from flatbuffers import flexbuffers

    with reading():
        entries, numbers = flexbuffers.GetRoot(content).AsMap, {}
        for key in keys:
            with contextlib.suppress(KeyError):
                entry = entries[key]
                numbers[key] = float(entry.AsBool) if entry.IsBool else entry.AsFloat
        return numbers


class Options:
    """An operator's options table: `options.StrideW` is the value of that field."""

    def __init__(self, name: str, table: Any) -> None:
        with reading():
            self._table = view(name, table)

    def __getattr__(self, field: str) -> Any:
        accessor = getattr(self._table, field)
        with reading():
            return accessor()

    def integers(self, field: str) -> list[int]:
        return getattr(self, f"{field}AsNumpy").tolist() if getattr(self, f"{field}Length") else []
