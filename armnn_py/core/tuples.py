"""`NamedTuple` for the modules of a warm start. That of `typing` compiles the annotation of each field."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]

if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class _Maker(type):
        def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
            fields = members["__annotations__"]
            defaults = [members.pop(field) for field in fields if field in members]
            made = collections.namedtuple(name, fields, defaults=defaults, module=members["__module__"])
            for key, member in members.items():
                setattr(made, key, member)
            return made

    NamedTuple = type.__new__(_Maker, "NamedTuple", (), {})
