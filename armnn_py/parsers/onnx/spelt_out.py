"""Functions that ONNX lacks, and that exporters spell out in a way that breaks at their edges."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..values import Value


def _inputs(value: Value, *operators: str) -> Sequence[Value]:
    """Those of the node that gave the value, if it is one of these operators."""
    operator, inputs = value.builder.made_by.get(value.tensor, ("", ()))
    return inputs if operator in operators else ()


def _is_number(value: Value, number: float) -> bool:
    known = value.known() if value.size == 1 else None
    return known is not None and math.isclose(
        known.item(), number, rel_tol=1e-3 if value.dtype.itemsize == 2 else 1e-5
    )


def _is(value: Value, operators: Sequence[str], operand: Value, number: float) -> bool:
    inputs = _inputs(value, *operators)
    orders = (inputs, inputs[::-1]) if "Add" in operators else (inputs,)
    return bool(inputs) and any(a.tensor is operand.tensor and _is_number(b, number) for a, b in orders)


def atan2_operands(condition: Value, turned: Value, angle: Value) -> tuple[Value, Value] | None:
    """y and x, if these are the inputs of the last Where in `x < 0 ? a + (y > 0 ? pi : -pi) : a`.

    `a` is `Atan(y / x)`. As written, that is NaN at the origin and -pi where y is 0: both are what a real
    signal's first and last Fourier bins have, unless rounding errors in the transform hide it.
    """
    ratio, branches = _inputs(angle, "Atan"), _inputs(turned, "Where")
    if not (ratio and branches and (operands := _inputs(ratio[0], "Div"))):
        return None
    (y, x), (upper, plus, minus) = operands, branches
    fits = (
        _is(condition, ["Less"], x, 0)
        and _is(upper, ["Greater", "GreaterOrEqual"], y, 0)
        and _is(plus, ["Add"], angle, math.pi)
        and (_is(minus, ["Sub"], angle, math.pi) or _is(minus, ["Add"], angle, -math.pi))
    )
    return (y, x) if fits and condition.rank <= angle.rank == turned.rank else None
