"""PyArmNN's argument types and errors: what its C++ fields accept, and how they refuse."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from ..core.errors import ArmnnError

T = TypeVar("T")


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    try:
        yield
    except ArmnnError as error:
        raise RuntimeError(str(error)) from error


def instance(kind: type[T], value: Any) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"a {kind.__name__} is needed, not a {type(value).__name__}")
    return value


def _in_range(value: Any, low: int, high: int) -> int:
    if not low <= instance(int, value) <= high:
        raise OverflowError(f"{value} is not between {low} and {high}")
    return int(value)


def signed(value: Any) -> int:
    return _in_range(value, -(2**31), 2**31 - 1)


def unsigned(value: Any) -> int:
    return _in_range(value, 0, 2**32 - 1)


def real(value: Any) -> float:
    """Rounded to float32."""
    number = float(value) if isinstance(value, int) else instance(float, value)
    if math.isfinite(number) and abs(number) > float(np.finfo(np.float32).max):
        raise OverflowError(f"{value} does not fit a float32")
    return struct.unpack("f", struct.pack("f", number))[0]


def flag(value: Any) -> bool:
    return instance(bool, value)


def text(value: Any) -> str:
    return instance(str, value)


def list_of(kind: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    def convert(values: Any) -> list[T]:
        try:
            return [kind(value.item() if isinstance(value, np.generic) else value) for value in values]
        except OverflowError as error:
            raise TypeError(str(error)) from None

    return convert


def pair(values: Any) -> tuple[int, ...]:
    if len(values) != 2:
        raise TypeError(f"a pair is needed, not {values!r}")
    return tuple(list_of(unsigned)(values))


class Field(Generic[T]):
    """An `m_` attribute that checks what it is given. A list is read as a copy, as a C++ vector is."""

    def __init__(self, convert: Callable[[Any], T], default: Any) -> None:
        self._convert, self._default = convert, default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: object, owner: type) -> Any:
        if record is None:
            return self
        if self._name not in vars(record):
            self.__set__(record, self._default)
        value = vars(record)[self._name]
        return list(value) if isinstance(value, list) else value

    def __set__(self, record: object, value: Any) -> None:
        try:
            vars(record)[self._name] = self._convert(value)
        except (OverflowError, TypeError) as error:
            raise type(error)(f"{type(record).__name__}.{self._name}: {error}") from None


class Record:
    """A C++ struct of `Field`s. Its constructor takes the first few of `_positional`."""

    _positional: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *values: Any) -> None:
        if len(values) > len(self._positional):
            raise TypeError(f"{type(self).__name__} takes at most {len(self._positional)} argument(s)")
        for name, value in zip(self._positional, values, strict=False):
            setattr(self, name, value)

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in dir(type(self)) if name.startswith("m_")}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in self._values().items())})"
