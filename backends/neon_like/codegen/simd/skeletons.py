"""A skeleton: what Numba makes of a kernel's loops, with gaps for all that a spec decides.

Numba takes longer than the rest of a compilation, and all kernels of a kind have the same loops. So it runs
once a kind, and each spec fills the gaps: the blocks' code, the bundles' types and the free integers.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from .blocks import BOOLEAN, INTEGER, Block, Form, is_bundle, is_header, llvm_type

FIRST_GAP = 0x7A5E << 48  # Numba sees this, plus its number, in place of a kernel's free integer
_BUNDLE = re.compile(r"\[\d+ x i77\]")  # and such a type, which no code has, in place of a bundle's
PLAIN_TYPES: dict[str, Form | None] = {"int": INTEGER, "bool": BOOLEAN, "none": None}


class BlockCall(NamedTuple):
    """Types go by name: a key of PLAIN_TYPES, a header's, or a bundle's stand-in."""

    variable: int  # among the kernel's free ones
    arguments: list[str]
    result: str


class Skeleton(NamedTuple):
    text: str  # LLVM assembly
    function: str
    calls: list[BlockCall]  # call n is of `block.n`, and its arguments' types are earlier calls' results


def free_variables(kernel: Any) -> list[Any]:
    return [cell.cell_contents for cell in kernel.__closure__ or ()]


def kind_of(kernel: Any) -> str:
    """All that Numba's output depends on, but for the types that the blocks give."""
    variables = [type(x).__name__ if type(x) in (Block, int) else x for x in free_variables(kernel)]
    return f"{kernel.__module__} {kernel.__qualname__} {kernel.__code__.co_firstlineno} {variables}"


def type_name(form: Any) -> str:
    """Of a form that is no bundle."""
    if is_header(form):
        return f"{form.kind.__name__}{form.kind._fields}"
    return next(name for name, plain in PLAIN_TYPES.items() if plain == form)


def filled(skeleton: Skeleton, kernel: Any) -> str | None:
    """Its text for this kernel, whose blocks it traces. None if their types do not fit together as there."""
    variables, forms = free_variables(kernel), dict[str, Any](PLAIN_TYPES)
    for number, (variable, arguments, result) in enumerate(skeleton.calls):
        form = variables[variable].define(f"block.{number}", [forms[name] for name in arguments])
        fits = _BUNDLE.match(result) if is_bundle(form) else result == type_name(form)
        if not fits or forms.setdefault(result, form) != form:
            return None
    text = _BUNDLE.sub(lambda name: llvm_type(forms[name[0]]), skeleton.text)
    for number, value in enumerate(variables):
        if type(value) is int:
            text = text.replace(str(FIRST_GAP + number), str(value))
    return text
