"""Which primitives must wait for which."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armnn_py.core.sizes.dims import is_fixed

from ..lowering.primitives import Loop, Primitive
from ..lowering.view import View

_MOST_LISTED = 4096  # elements whose places are compared one by one
_MOST_TOGETHER = 8


@dataclass(eq=False, repr=False)
class Together(Primitive):
    """Neighbours of which none waits for another. They may run at once, so their tensors share no memory."""

    parts: list[Primitive]

    def writes(self) -> list[View]:
        return [view for p in self.parts for view in p.writes()]

    def reads(self) -> list[View]:
        return [view for p in self.parts for view in p.reads()]


def side_by_side(primitives: list[Primitive]) -> list[Primitive]:
    result: list[Primitive] = []
    for p in primitives:
        last = result[-1] if result else None
        if isinstance(p, Loop):
            result.append(p)
        elif isinstance(last, Together) and len(last.parts) < _MOST_TOGETHER and not must_wait(p, last):
            last.parts.append(p)
        else:
            result.append(Together(p.out, [p]))
    return result


def must_wait(p: Primitive, earlier: Primitive) -> bool:
    pairs = (earlier.writes(), p.writes() + p.reads()), (p.writes(), earlier.reads())
    return any(_overlap(a, b) for written, used in pairs for a in written for b in used)


def _overlap(a: View, b: View) -> bool:
    """True if it cannot be told."""
    if a.buffer is not b.buffer:
        return False
    if a.dtype != b.dtype or not is_fixed(*a.shape, *a.strides, a.offset, *b.shape, *b.strides, b.offset):
        return True
    if max(a.size, b.size) <= _MOST_LISTED:
        places = (x.offset + np.tensordot(x.strides, np.indices(x.shape), 1) for x in (a, b))
        return bool(np.isin(*places).any())
    # Boxes in one tensor are apart if they are along one axis, which shows in the remainders of its period.
    for period in {*a.strides, *b.strides, 1 << 62} - {0}:
        (a_low, a_high), (b_low, b_high) = _remainders(a, abs(period)), _remainders(b, abs(period))
        if a_high < b_low or b_high < a_low:
            return False
    return True


def _remainders(view: View, period: int) -> tuple[int, int]:
    """Bounds of its elements' places, modulo the period."""
    low = view.offset % period
    high = low + sum(
        (size - 1) * (step % period) for size, step in zip(view.shape, view.strides, strict=True)
    )
    return (low, high) if high < period else (0, period - 1)
