"""`fast_math` on Arm cores with float16 arithmetic: eight lanes of products and of sums."""

from __future__ import annotations

from ....lowering.view import F16
from ...targets import Arithmetic, Target, Tile, tiles_of
from .loops import InnerLoop
from .record import Microkernel, Problem, as_they_are, single_rows

_HALVES = Arithmetic(F16, F16, 1, F16)


def _suits(p: Problem) -> bool:
    """`planning/halves.py` decides which products sum in float16."""
    return p.accumulator == F16


def _tiles(target: Target, one_row: bool) -> tuple[Tile, ...]:
    return single_rows(target.lanes_of(F16)) if one_row else tiles_of("5x32 6x24 8x16 8x8 8x4")


HALVES = Microkernel("halves", _suits, _HALVES, as_they_are(_HALVES), _tiles, InnerLoop, cost=0.5)
