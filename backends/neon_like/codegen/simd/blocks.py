"""Blocks: Python functions over traced values that a Numba kernel calls as intrinsics.

Integers, booleans and headers cross as Numba's own types. Vectors, and tuples of them, cross as a bundle
that a kernel can only keep and pass on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ....lowering.view import BOOL, I64
from . import trace
from .values import Vector, type_text


class Leaf(NamedTuple):
    dtype: str
    lanes: int


class Group(NamedTuple):
    kind: Any  # a named tuple's class, or None
    members: tuple[Form, ...]


Form: TypeAlias = Leaf | Group
INTEGER, BOOLEAN = Leaf(I64, 1), Leaf(BOOL, 1)


def _form(value: Any) -> Form:
    if isinstance(value, Vector):
        return Leaf(value.dtype, value.lanes)
    return Group(type(value) if hasattr(value, "_fields") else None, tuple(map(_form, value)))


def _flat(value: Any) -> list[Any]:
    if isinstance(value, Vector | Leaf):
        return [value]
    return [
        leaf for member in (value.members if isinstance(value, Group) else value) for leaf in _flat(member)
    ]


def _filled(form: Form, names: Iterator[str]) -> Any:
    if isinstance(form, Leaf):
        return Vector(next(names), *form)
    members = [_filled(member, names) for member in form.members]
    return form.kind(*members) if form.kind else members


def is_header(form: Form | None) -> bool:
    return isinstance(form, Group) and bool(form.kind) and all(member == INTEGER for member in form.members)


def is_bundle(form: Form | None) -> bool:
    return form not in (None, INTEGER, BOOLEAN) and not is_header(form)


def llvm_type(form: Form | None) -> str:
    if is_header(form):
        return f"[{len(_flat(form))} x i64]"
    members = ", ".join(type_text(*leaf) for leaf in _flat(form or ()))
    return "{" + members + "}" if is_bundle(form) else members or "void"


class Block:
    """It belongs to the kernel that is being compiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def define(self, name: str, forms: Sequence[Form]) -> Form | None:
        """As an LLVM function of such arguments. Gives its result's form."""
        parameters, arguments = [], []
        for position, form in enumerate(forms):
            parameters.append(parameter := f"{llvm_type(form)} %a{position}")
            names = [f"%a{position}"]
            if parameter[0] in "{[":
                names = [trace.instruction(f"extractvalue {parameter}, {i}") for i in range(len(_flat(form)))]
            arguments.append(_filled(form, iter(names)))
        result = self._function(*arguments)
        result_form = None if result is None else _form(result)
        text = llvm_type(result_form)
        if text[0] in "{[":
            packed = "poison"
            for position, value in enumerate(_flat(result)):
                packed = trace.instruction(f"insertvalue {text} {packed}, {value}, {position}")
            result = f"{text} {packed}"
        trace.statement(f"ret {'void' if result is None else result}")
        trace.module().define(f"{text} @{name}({', '.join(parameters)}) alwaysinline")
        return result_form


def block(function: Callable[..., Any]) -> Any:
    """Only a kernel that has it as a free variable can call it."""
    return Block(function)


def blocks(*functions: Callable[..., Any]) -> list[Any]:
    return [block(function) for function in functions]
