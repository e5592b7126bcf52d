"""Frozen dataclasses that are generated on first use.

A model uses a handful of the seventy descriptors, and generating them all is a tenth of a warm start.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import FrozenInstanceError, dataclass
from typing import Any, NoReturn, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)
_GENERATED = ("__init__", "__dataclass_fields__", "__match_args__")


class _Placeholder:
    def __init__(self, name: str, generate: Callable[[], type]) -> None:
        self._name, self._generate = name, generate

    def __get__(self, instance: object, owner: type) -> Any:
        value = vars(self._generate())[self._name]
        return value.__get__(instance, owner) if callable(value) else value


def _refuse(descriptor: object, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot assign to field {name!r}")


@dataclass_transform(frozen_default=True)
def descriptor_class(*, kw_only: bool = False) -> Callable[[Class], Class]:
    """Equality, hash and repr are inherited."""

    def defer(cls: Class) -> Class:
        namespace = vars(cls) | {"__doc__": cls.__doc__ or cls.__name__}  # making one up is slow

        def generate() -> type:
            # Made on a twin, so that no other thread finds the class without a constructor.
            twin: Any = type(cls.__name__, cls.__bases__, namespace)
            dataclass(frozen=True, kw_only=kw_only, eq=False, repr=False)(twin)
            for name in _GENERATED:
                setattr(cls, name, vars(twin)[name])
            return cls

        for name in _GENERATED:
            setattr(cls, name, _Placeholder(name, generate))
        for name in ("__setattr__", "__delattr__"):
            setattr(cls, name, _refuse)
        return cls

    return defer
