"""Convolutions whose groups are no wider than a vector go to the window kernel, several groups a vector.

The multiply would spend a broadcast on every product. Here each turn spreads one channel of every group over
that group's lanes, which is one shuffle or broadcast, and all the taps of a line share it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from armnn_py.core.sizes.dims import is_fixed

from ...lowering.primitives import Convolution, Depthwise, Primitive
from ...lowering.view import F32
from .builder import Builder


@dataclass(eq=False, repr=False)
class InTurns(Depthwise):
    """The weights are [KH, KW, turns, C]."""


def with_narrow_groups(b: Builder, p: Primitive) -> Primitive:
    if not (
        type(p) is Convolution and p.accumulator == F32 and p.weights.is_constant and is_fixed(p.x.shape[3])
    ):
        return p
    w, (channels, *_, turns) = p.weights, p.weights.shape
    if (
        channels != p.x.shape[3]
        or not turns <= b.target.lanes <= channels
        or turns & turns - 1
        or p.groups == 1
    ):
        return p

    fields: dict[str, Any] = vars(p) | {"weights": b.program.copied(w.transpose((1, 2, 3, 0)))}
    del fields["groups"]
    return InTurns(**fields)
