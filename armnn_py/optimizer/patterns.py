"""Finds formulas that an exporter has spelt out in elementwise layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ..core.tensor_info import DataType
from ..graph import Layer, Tensor
from ..layers import ActivationFunction, BinaryOperation, LayerType, UnaryOperation
from ..layers.type_rules import NARROW_FLOAT
from .rewriting import meaning

Found: TypeAlias = dict[str, Tensor]
# Gives each way in which the tensor fits, as the named tensors found so far.
Pattern: TypeAlias = Callable[[Tensor, Found], Iterator[Found]]

ELEMENTWISE = (
    LayerType.ElementwiseBinary, LayerType.Comparison, LayerType.LogicalBinary, LayerType.Prelu,
    LayerType.Select,
)  # fmt: skip
_COMMUTATIVE = (BinaryOperation.Add, BinaryOperation.Mul, BinaryOperation.SqDiff)


def operation_of(layer: Layer) -> Any:
    """A float layer's function, operation or reduction, if it has one. Float64 is left as written."""
    element = layer.outputs[0].info.element
    if element.data_type not in NARROW_FLOAT or any(
        tensor.info.element != element for tensor in layer.inputs
    ):
        return None
    layer_type, d = meaning(layer)
    if layer_type is LayerType.Activation:
        return None if d.function is ActivationFunction.TanH and (d.a, d.b) != (1, 1) else d.function
    if layer_type is LayerType.ElementwiseUnary and layer.inputs[0].shape != layer.outputs[0].shape:
        return None
    return getattr(d, "operation", None) or getattr(d, "reduce_operation", None)


def scalar_of(tensor: Tensor) -> float | None:
    """The value of a float constant with one element."""
    known = tensor.value is not None and tensor.value.size == 1 and tensor.info.data_type in NARROW_FLOAT
    return tensor.value.item() if known else None  # type: ignore[union-attr]


def with_constant(layer: Layer) -> tuple[Tensor, Tensor] | None:
    """A binary layer's operands as (data, constant), if it is written so or may be."""
    a, b = layer.inputs
    if b.value is not None:
        return a, b
    return (b, a) if a.value is not None and meaning(layer)[1].operation in _COMMUTATIVE else None


def named(name: str, pattern: Pattern | None = None) -> Pattern:
    """Any tensor, or one that fits `pattern`; the same one wherever the name appears."""

    def match(tensor: Tensor, found: Found) -> Iterator[Found]:
        if found.get(name, tensor) is tensor:
            more = found | {name: tensor}
            yield from pattern(tensor, more) if pattern else [more]

    return match


def number(value: float) -> Pattern:
    """A constant. Irrational ones are written with as few as five digits."""

    def match(tensor: Tensor, found: Found) -> Iterator[Found]:
        tolerance = 1e-3 if tensor.info.data_type is DataType.Float16 else 2e-5
        written = scalar_of(tensor)
        if written is not None and math.isclose(written, value, rel_tol=tolerance * bool(value * 2 % 1)):
            yield found

    return match


def either(*patterns: Pattern) -> Pattern:
    return lambda tensor, found: (more for pattern in patterns for more in pattern(tensor, found))


def op(operation: Any, *operands: Pattern) -> Pattern:
    def match(tensor: Tensor, found: Found) -> Iterator[Found]:
        layer = tensor.producer
        if len(layer.inputs) == len(operands) and operation_of(layer) is operation:
            yield from _all(operands, layer.inputs, found)
            if operation in _COMMUTATIVE:
                yield from _all(operands, layer.inputs[::-1], found)

    return match


def _all(patterns: Sequence[Pattern], tensors: Sequence[Tensor], found: Found) -> Iterator[Found]:
    for more in patterns[0](tensors[0], found):
        yield from _all(patterns[1:], tensors[1:], more) if len(patterns) > 1 else [more]


def add(a: Pattern, b: Pattern) -> Pattern:
    return op(BinaryOperation.Add, a, b)


def sub(a: Pattern, b: Pattern) -> Pattern:
    return op(BinaryOperation.Sub, a, b)


def mul(a: Pattern, b: Pattern, c: Pattern | None = None) -> Pattern:
    """Three factors may be grouped in any way."""
    if c is None:
        return op(BinaryOperation.Mul, a, b)
    return either(mul(mul(a, b), c), mul(mul(a, c), b), mul(mul(b, c), a))


def div(a: Pattern, b: Pattern) -> Pattern:
    return op(BinaryOperation.Div, a, b)


def square(x: Pattern) -> Pattern:
    return either(op(BinaryOperation.Power, x, number(2)), mul(x, x), op(ActivationFunction.Square, x))


def sqrt(x: Pattern) -> Pattern:
    return either(op(UnaryOperation.Sqrt, x), op(ActivationFunction.Sqrt, x))
