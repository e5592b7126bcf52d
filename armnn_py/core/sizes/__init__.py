"""Sizes as formulas with an example value, so that one plan serves many.

A `Traced` size computes like an int. Whatever is asked of it is answered for the example, and recorded as a
*guard*, so code that knows nothing of this is right at every size that passes the guards. The functions here
ask less, and so let more sizes pass. They all take plain ints too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .tracing import REACH, Trace, Traced, bounds, resolved

__all__ = [
    "REACH", "Trace", "Traced", "capacity", "common_factor", "divides", "exceeds", "is_multiple", "loose",
    "never_above", "same", "same_sizes", "settled", "typical",
]  # fmt: skip
_STATED_CAPACITY = 1 << 17  # a table that long costs less than a further plan would


def typical(size: Any) -> Any:
    """The example, without a guard: for a choice that is right at any size, and only faster at some."""
    return size.example if type(size) is Traced else size


def same(a: Any, b: Any) -> bool:
    """`a == b` where False is always safe, and so needs no guard: formulas that meet by chance differ."""
    if type(a) is not Traced and type(b) is not Traced:
        return a == b
    a, b = resolved(a), resolved(b)
    return a is b if Traced in (type(a), type(b)) else a == b


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def divides(divisor: Any, size: Any) -> bool:
    """`size % divisor == 0` where False is always safe."""
    return typical(size) % typical(divisor) == 0 and size % divisor == 0


def never_above(a: Any, b: Any) -> bool:
    """Whether `a <= b` at all the sizes that a plan may serve."""
    return bounds(a - b)[1] <= 0


def common_factor(*sizes: Any) -> int:
    """The greatest number that divides them all, whatever their symbols are."""
    factors: list[int] = []
    for size in map(resolved, sizes):
        factors += [factor for _, factor in size.terms] if type(size) is Traced else [size]
    return math.gcd(*factors)


def is_multiple(size: Any, factor: int) -> bool:
    return common_factor(size, factor) == factor


def capacity(size: Any) -> int:
    """A number that the size does not exceed, for a table of which a run uses the start."""
    if type(size := resolved(size)) is not Traced:
        return size
    reach = max(REACH * max(typical(size), 4), _STATED_CAPACITY if size.trace.stated else 0)
    most = int(min(bounds(size)[1], reach))
    fits = size <= most  # the guard
    assert fits
    return most


def exceeds(size: Any, most: int, limit: str) -> bool:
    """`size > most`, for this limit's `most`. It needs no guard: a plan checks its limits at each size."""
    if type(size) is Traced and size.example <= most:
        size.trace.peaks.setdefault(limit, {})[size] = None
        return False
    return size > most


def settled(size: Any) -> Any:
    """0 and 1 as ints, since empty tensors and broadcasting set them apart. A formula is then above 1."""
    size = resolved(size)
    return size if type(size) is not Traced or size > 1 else int(size)


def loose(size: Any) -> Any:
    """A count that passes for neither 0 nor 1 without a guard, for a loop that is right with those too."""
    size = resolved(size)
    return size.trace.apply("loose", size) if type(size) is Traced else size
