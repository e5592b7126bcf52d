"""Serving another package's module names with a drop-in, for programs that cannot be edited."""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

LOAD_OPTIONS = (
    "backends", "threads", "precision", "fast_math", "device", "tune", "tuning_file",
    "cache", "trust_compiled",
)  # fmt: skip


def set_load_options(defaults: dict[str, Any], given: Mapping[str, Any]) -> None:
    if unknown := [key for key in given if key not in LOAD_OPTIONS]:
        raise TypeError(f"install takes {', '.join(LOAD_OPTIONS)}, not {unknown}")
    defaults.clear()
    defaults.update(given)


class _Finder:
    """Nothing enters `sys.modules` until a program imports it: libraries look there to see what is in use."""

    def __init__(self) -> None:
        self.makers: dict[str, Callable[[ModuleType], ModuleType]] = {}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in self.makers else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, empty: ModuleType) -> None:
        sys.modules[empty.__name__] = self.makers[empty.__name__](empty)


_first, _last = _Finder(), _Finder()


def serve(name: str, ours: str) -> None:
    """From now on, importing `name` gives the module `ours`, whatever is installed."""
    if (known := sys.modules.get(name)) and known.__name__ != ours:
        warnings.warn(f"{name} is imported already: the modules that have it keep it", stacklevel=3)
        for other in [x for x in sys.modules if f"{x}.".startswith(f"{name}.")]:
            del sys.modules[other]
    _first.makers[name] = lambda empty: importlib.import_module(ours)
    if _first not in sys.meta_path:
        sys.meta_path.insert(0, _first)
    if known:
        importlib.import_module(name)  # which also sets it in its parent


def stand_in(name: str, members: Mapping[str, Any]) -> None:
    """Where no package `name` is installed, one appears with only these members and the served modules."""

    def filled(package: ModuleType) -> ModuleType:
        def submodule(member: str) -> ModuleType:
            if (full := f"{name}.{member}") in _first.makers or full in _last.makers:
                return importlib.import_module(full)
            raise AttributeError(f"{name} is not installed, and armnn_py's stand-in for it has no {member!r}")

        vars(package).update(members, __getattr__=submodule)
        return package

    _last.makers[name] = filled
    if _last not in sys.meta_path:
        sys.meta_path.append(_last)
