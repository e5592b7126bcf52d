"""The LLVM function that a block is being traced into."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...targets import Target


class Module:
    """The blocks of one kernel, as LLVM assembly."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.allocations: list[str] = []
        self.body: list[str] = []
        self._numbers = itertools.count()

    def fresh_name(self) -> str:
        return f"v{next(self._numbers)}"

    def define(self, signature: str) -> None:
        """Closes the current function."""
        body = "\n".join(self.allocations + self.body)
        self.functions.append(f"define {signature} nounwind {{\n{body}\n}}")
        self.allocations, self.body = [], []

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *self.functions])


_open: ContextVar[Module] = ContextVar("open module")


@contextmanager
def tracing(target: Target) -> Iterator[Module]:
    token = _open.set(Module(target))
    try:
        yield module()
    finally:
        _open.reset(token)


def module() -> Module:
    return _open.get()


def target() -> Target:
    return _open.get().target


def statement(text: str) -> None:
    _open.get().body.append(text)


def instruction(text: str) -> str:
    """Gives the name of the result."""
    name = "%" + _open.get().fresh_name()
    statement(f"{name} = {text}")
    return name


def call(result: str, function: str, *arguments: str, flags: str = "") -> str:
    """Calls an LLVM intrinsic. Each argument is its type, a space and its value."""
    types = ", ".join(a[: a.index(">") + 1] if a[0] == "<" else a.split()[0] for a in arguments)
    module().declarations[function] = f"declare {result} @{function}({types})"
    text = f"call {flags} {result} @{function}({', '.join(arguments)})"
    if result != "void":
        return instruction(text)
    statement(text)
    return ""
