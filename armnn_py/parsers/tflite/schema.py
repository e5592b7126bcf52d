"""Reading through the generated classes of the `tflite` package."""

from __future__ import annotations

import contextlib
import importlib
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from ...core.errors import ParseError

_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4), 4  # a vtable without fields, and the table that points at it
_NEWER = {"TensorType": {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}}  # than the package


class Bounded(np.ndarray):
    """A file's bytes for the generated classes, which would take a string that its end cuts short."""

    def __getitem__(self, span: Any) -> Any:
        if span.stop >= len(self):  # a whole one ends with a null
            raise IndexError("a string lies outside the file")
        return self.data[span]


@cache
def generated(name: str) -> Any:
    return getattr(importlib.import_module(f"tflite.{name}"), name)


@cache
def names_of(enum: str) -> dict[int, str]:
    members = vars(generated(enum)).items()
    return {value: name for name, value in members if not name.startswith("_")} | _NEWER.get(enum, {})


def view(name: str, table: Any) -> Any:
    """A union's table as the named class. Without a table every field has its default."""
    result = generated(name)()
    result.Init(*(_EMPTY_TABLE if table is None else (table.Bytes, table.Pos)))
    return result


@contextlib.contextmanager
def reading(what: str = "the TFLite file") -> Iterator[None]:
    """Turns what flatbuffers raises on an offset that leaves the file into a ParseError."""
    try:
        yield
    except (struct.error, AssertionError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ParseError(f"{what} is truncated or damaged ({error})") from None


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


class OperatorOptions:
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
