"""Errors that are both an ArmnnError and the builtin exception that LiteRT raises in the same place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..core.errors import ArmnnError, InvalidArgumentError, ParseError, UnsupportedError


class BadFileError(ParseError, ValueError):
    pass


class BadValueError(InvalidArgumentError, ValueError):
    pass


class BadCallError(InvalidArgumentError, RuntimeError):
    pass


class UnsupportedModelError(UnsupportedError, RuntimeError):
    pass


class RunError(ArmnnError, RuntimeError):
    pass


_TWINS = {
    ParseError: BadFileError,
    InvalidArgumentError: BadCallError,
    UnsupportedError: UnsupportedModelError,
}


def twin_of(error: ArmnnError) -> ArmnnError:
    return _TWINS.get(type(error), RunError)(str(error))


@contextlib.contextmanager
def as_litert() -> Iterator[None]:
    try:
        yield
    except ArmnnError as error:
        raise twin_of(error) from None


def check(condition: object, message: str) -> None:
    if not condition:
        raise BadValueError(message)
