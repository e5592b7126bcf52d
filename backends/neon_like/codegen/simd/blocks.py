"""Blocks: Python functions over traced values that a Numba kernel calls as intrinsics.

Integers, booleans and headers cross as Numba's own types. Vectors, and tuples of them, cross as a bundle
that a kernel can only keep and pass on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from ....lowering.view import BOOL, I64
from . import trace
from .values import Value, type_text


class _Leaf(NamedTuple):
    dtype: str
    lanes: int


class _Group(NamedTuple):
    kind: Any  # a named tuple's class, or None
    members: tuple[_Leaf | _Group, ...]


def _form(value: Any) -> _Leaf | _Group:
    if isinstance(value, Value):
        return _Leaf(value.dtype, value.lanes)
    return _Group(type(value) if hasattr(value, "_fields") else None, tuple(map(_form, value)))


def _flat(value: Any) -> list[Any]:
    if isinstance(value, Value | _Leaf):
        return [value]
    return [
        leaf for member in (value.members if isinstance(value, _Group) else value) for leaf in _flat(member)
    ]


def _filled(form: _Leaf | _Group, names: Iterator[str]) -> Any:
    if isinstance(form, _Leaf):
        return Value(next(names), *form)
    members = [_filled(member, names) for member in form.members]
    return form.kind(*members) if form.kind else members


class _Text(ir.Type):
    def __init__(self, text: str) -> None:
        self._text = text

    def _to_string(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)

    def __hash__(self) -> int:
        return hash(self._text)


class _Bundle(types.Type):
    def __init__(self, form: _Leaf | _Group) -> None:
        self.form = form
        self.text = "{" + ", ".join(type_text(*leaf) for leaf in _flat(form)) + "}"
        super().__init__(f"Bundle{form}")


@register_model(_Bundle)
class _BundleModel(models.PrimitiveModel):
    def __init__(self, manager: Any, bundle: _Bundle) -> None:
        super().__init__(manager, bundle, _Text(bundle.text))


_INTEGER = _Leaf(I64, 1)
_SCALARS = {_INTEGER: types.int64, _Leaf(BOOL, 1): types.boolean}


def _numba_type(form: _Leaf | _Group) -> Any:
    if isinstance(form, _Group) and form.kind and all(member == _INTEGER for member in form.members):
        return types.NamedUniTuple(types.int64, len(form.members), form.kind)
    return _SCALARS.get(form) or _Bundle(form)  # type: ignore[arg-type]


def _layout(numba_type: Any) -> tuple[_Leaf | _Group, str]:
    """The values in a type, and its LLVM type."""
    if isinstance(numba_type, _Bundle):
        return numba_type.form, numba_type.text
    if isinstance(numba_type, types.NamedUniTuple):
        return _Group(
            numba_type.instance_class, (_INTEGER,) * numba_type.count
        ), f"[{numba_type.count} x i64]"
    (leaf,) = (leaf for leaf, scalar in _SCALARS.items() if scalar == numba_type)
    return leaf, type_text(*leaf)


def _trace(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> tuple[str, Any]:
    """Defines an LLVM function. Gives its name and its result's type."""
    parameters, arguments = [], []
    for position, (form, text) in enumerate(map(_layout, argument_types)):
        parameters.append(parameter := f"{text} %a{position}")
        names = [f"%a{position}"]
        if text[0] in "{[":
            names = [trace.instruction(f"extractvalue {parameter}, {i}") for i in range(len(_flat(form)))]
        arguments.append(_filled(form, iter(names)))
    result = function(*arguments)
    result_type = types.none if result is None else _numba_type(_form(result))
    text = "void" if result is None else _layout(result_type)[1]
    if text[0] in "{[":
        packed = "poison"
        for position, value in enumerate(_flat(result)):
            packed = trace.instruction(f"insertvalue {text} {packed}, {value}, {position}")
        result = f"{text} {packed}"
    trace.statement(f"ret {'void' if result is None else result}")
    name = f"block.{trace.module().fresh_name()}"
    trace.module().define(f"{text} @{name}({', '.join(parameters)}) alwaysinline")
    return name, result_type


def blocks(*functions: Callable[..., Any]) -> list[Callable[..., Any]]:
    return [block(function) for function in functions]


def block(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an intrinsic. It belongs to the kernel that is being compiled."""
    traced: dict[tuple[Any, ...], tuple[str, Any]] = {}

    def typer(typing_context: Any, *given: Any) -> Any:
        argument_types = tuple(map(types.unliteral, given))
        if argument_types not in traced:
            traced[argument_types] = _trace(function, argument_types)
        name, result_type = traced[argument_types]

        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            arguments = cgutils.unpack_tuple(builder, packed[0]) if argument_types else []
            returned = ir.VoidType() if result_type is types.none else context.get_value_type(result_type)
            prototype = ir.FunctionType(returned, [argument.type for argument in arguments])
            result = builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)
            return context.get_dummy_value() if result_type is types.none else result

        return result_type(types.StarArgTuple.from_types(argument_types)), generate

    return intrinsic(typer)
