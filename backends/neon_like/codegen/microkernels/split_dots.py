"""AVX-512's dot products for one vector of columns. Each column takes two lanes, and so eight bytes a step.

One vector a row would load x for every multiply, and would have too few sums under way.
"""

from __future__ import annotations

from ....lowering.view import I8, I32, U8
from ...targets import MIXED_DOT, Arithmetic, Tile
from ..simd import instructions
from ..simd.values import Vector
from .byte_dots import in_bytes
from .floats import SplitLoop
from .record import Microkernel, Problem

_EIGHT_BYTES, _TILE = Arithmetic(U8, I8, 8, I32), Tile(8, 16)
_PAYS_FROM = 64  # products of a result, which repay adding its lanes up


def _suits(p: Problem) -> bool:
    if not (
        p.is_of_bytes and p.target.dot == MIXED_DOT and p.target.lanes == _TILE.columns and not p.one_row
    ):
        return False
    return 8 < p.columns <= _TILE.columns and p.depth % 8 == 0 and p.taps * p.depth >= _PAYS_FROM


class _SplitDotLoop(SplitLoop):
    def multiply_add(self, sums: Vector, x: Vector, weights: Vector) -> Vector:
        return instructions.multiply_add(MIXED_DOT, sums, x, weights)


SPLIT_DOTS = Microkernel(
    "split dots",
    _suits,
    _EIGHT_BYTES,
    lambda p: in_bytes(p, _EIGHT_BYTES) if p.fits_a_byte else None,
    lambda *_: (_TILE,),
    _SplitDotLoop,
    cost=2,
)
