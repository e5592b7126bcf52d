"""Float32 by fused multiply-adds, on every target."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from armnn_py.layers.quantized import to_bfloat16

from ....lowering.view import F16, F32, U16, name_of
from ...targets import FLOAT, Target, Tile
from ..simd.values import Vector, concat, constant, load
from .loops import InnerLoop, Sums
from .record import Microkernel, Packing, Problem, rows_or_one

_JOINING_STEPS = 3  # what adding up the lanes of a vector costs, in multiplies


def in_16_bits(values: np.ndarray) -> np.ndarray | None:
    """As float16 or as their upper halves, if that loses nothing: many models are trained in 16 bits."""
    if values.dtype == F16:
        return values
    corner, bits = values[..., :8, :8], values.view(np.uint32)  # a few values rule most matrices out
    if not (corner.view(np.uint32) & 0xFFFF).any() and not (bits & 0xFFFF).any():
        return (bits >> 16).astype(U16)
    if np.array_equal(corner, corner.astype(F16)) and np.array_equal(values, halves := values.astype(F16)):
        return halves
    return None


def _pack(p: Problem) -> Packing:
    """Weights that a run waits for are kept narrow, and widened in the loop."""
    if p.streamed and p.fast_math and p.target.has_bfloat16 and p.weights == F32:
        return Packing(to_bfloat16(p.steps), U16, exact=False)
    if p.streamed and (halves := in_16_bits(p.steps)) is not None:
        return Packing(halves, name_of(halves.dtype))
    return Packing(p.steps, F32)


def _pack_split(p: Problem) -> Packing | None:
    """Few columns would leave lanes idle. These take further steps of the depth instead."""
    depth, columns, lanes = int(p.depth), int(p.columns), p.target.lanes
    width = columns if 2 * columns == 3 * lanes else 1 << (columns - 1).bit_length()
    group = math.gcd(depth, lanes // math.gcd(width, lanes))
    vectors = -(-width * group // lanes)
    direct, split = p.taps * depth * -(-width // lanes), (p.taps * depth / group + _JOINING_STEPS) * vectors
    if group == 1 or width * group < 4 or split > 0.9 * direct:
        return None
    tile = Tile(8 if 9 * vectors < p.target.registers else 4, width)
    return Packing(p.steps, F32, exact=False, group=group, tiles=(tile,))


class SplitLoop(InnerLoop):
    """A column has several lanes. It takes no corrections."""

    def start(self, initial: Vector, corrections: Sequence[Vector]) -> Sums:
        """A column's first lane has what it starts from."""
        (rows, columns), dtype = self.tile, self.arithmetic.accumulator
        picks = [columns if i % self.split else i // self.split for i in range(columns * self.split)]
        sums = load(initial, dtype=dtype, lanes=columns).shuffle(picks, constant(0, dtype, columns))
        return [sums.split(self.lanes)] * rows

    def joined(self, sums: Sums) -> Sums:
        """Rows are added up together, in full vectors."""
        vectors = [vector for row in sums for vector in row]
        for _ in range(self.split.bit_length() - 1):
            vectors += vectors[-1:] * (len(vectors) % 2)
            evens, odds = range(0, 2 * self.lanes, 2), range(1, 2 * self.lanes, 2)
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
        width, every = self.tile.columns, concat(vectors)
        return [[every.part(r * width, width)] for r in range(len(sums))]


full_tiles = rows_or_one(Target.full_tiles)

FLOATS = Microkernel("floats", lambda p: p.accumulator == F32, FLOAT, _pack, full_tiles, InnerLoop)
SPLIT_FLOATS = Microkernel(
    "split floats",
    lambda p: p.accumulator == F32 and p.is_constant and not (p.one_row or p.large),
    FLOAT,
    _pack_split,
    full_tiles,
    SplitLoop,
)
