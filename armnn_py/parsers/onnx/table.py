"""The table of operators. An operator is a function of its inputs, with its attributes as keywords."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ...core.errors import ParseError, UnsupportedError
from ..blocks import unpacked
from ..builder import GraphBuilder
from ..values import F16, F32, Value

Function = TypeVar("Function", bound=Callable[..., Any])
T = TypeVar("T")
_READ_NIBBLES = ("uantizeLinear", "GatherBlockQuantized")
# Between a QuantizeLinear and its DequantizeLinear, ONNX Runtime's optimizer leaves these on the codes.
_MOVE_CODES = (
    "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Reshape", "Slice",
    "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze",
)  # fmt: skip


@dataclass
class Unsigned16:
    """A UINT16 tensor, which no DataType holds, as int16 values that are lower by 32768."""

    signed: Value


@dataclass
class Nibbles:
    """An INT4 or UINT4 initializer, as the file holds it: two elements a byte, the first in the low bits."""

    packed: np.ndarray
    shape: tuple[int, ...]
    signed: bool

    def elements(self) -> np.ndarray:
        codes = unpacked(self.packed, 4)[: math.prod(self.shape)].reshape(self.shape)
        return np.asarray((codes << 4).view(np.int8) >> 4) if self.signed else codes


class UseBody(Exception):
    """An operator leaves this node to the function body in its schema."""


class Operator:
    """If the function's first parameter is named `g`, it is given the builder."""

    def __init__(
        self, name: str, function: Callable[..., Any], in_float32: bool, unused: Mapping[str, Any]
    ) -> None:
        self._name, self._function, self._in_float32, self._unused = name, function, in_float32, unused

    def __call__(self, builder: GraphBuilder, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        code = self._function.__code__
        attributes = {key: x for key, x in attributes.items() if (key, x) not in self._unused.items()}
        keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        if not code.co_flags & inspect.CO_VARKEYWORDS and (unknown := attributes.keys() - set(keywords)):
            raise UnsupportedError(f"the attributes {sorted(map(str, unknown))} are not supported")
        if self._name in _MOVE_CODES and inputs and isinstance(inputs[0], Unsigned16):
            data = len(inputs) if self._name == "Concat" else 1
            if all(isinstance(x, Unsigned16) for x in inputs[:data]):
                signed = [x.signed for x in inputs[:data]] + inputs[data:]
                return list(map(Unsigned16, self(builder, signed, attributes)))
        if not self._name.endswith("uantizeLinear") and any(isinstance(x, Unsigned16) for x in inputs):
            raise UnsupportedError("tensors of type UINT16 may only be quantized, moved and dequantized")
        if not self._name.endswith(_READ_NIBBLES) and any(isinstance(x, Nibbles) for x in inputs):
            raise UnsupportedError("tensors of type INT4 and UINT4 may only be dequantized")
        given = inputs
        halves = self._in_float32 and inputs[0].dtype == F16
        inputs = [x.cast(F32) if x and x.dtype == F16 else x for x in inputs] if halves else inputs
        arguments = [builder, *inputs] if code.co_varnames[:1] == ("g",) else inputs
        result = self._function(*arguments, **attributes)
        results = list(result) if isinstance(result, list) else [result]
        results = [x.narrowed(F16) if x and x.dtype == F32 else x for x in results] if halves else results
        if results and isinstance(results[0], Value):
            builder.made_by.setdefault(results[0].tensor, (self._name, given))
        return results


# Operators of other domains go by "domain.Name". Several outputs are a list; a sequence is a tuple.
OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str, in_float32: bool = False, unused: Mapping[str, Any] = {}
) -> Callable[[Function], Function]:
    """`in_float32` is for formulas of several steps, which float16 would round after each.

    `unused` has the defaults of the attributes that the function does not take, where ONNX has no schema.
    """

    def register(function: Function) -> Function:
        OPERATORS.update({name: Operator(name, function, in_float32, unused) for name in names})
        return function

    return register


def operators(functions: dict[str, Callable[..., Any]], in_float32: bool = False) -> None:
    for name, function in functions.items():
        operator(name, in_float32=in_float32)(function)


def choice(attribute: str, value: Any, options: dict[Any, T]) -> T:
    if value not in options:
        raise UnsupportedError(f"{attribute} {value!r} is not supported, only {list(options)}")
    return options[value]


def sized(attribute: str, values: Any, count: int, default: int) -> tuple[int, ...]:
    """An attribute that has one entry an axis."""
    if values and len(values) != count:
        raise ParseError(f"{attribute} must have {count} entries, found {values}")
    return tuple(values or [default] * count)
