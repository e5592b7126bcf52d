"""Winograd's transforms for bytes, in integers, for the points 0, +-1 (, +-2) and infinity.

x less its offset is spread in int16. Sums wrap in int32, and come back as a multiple of the true sum; the
planner has seen to it that this multiple, less its odd factor, fits.
"""

from __future__ import annotations

from typing import Any

from ....lowering.view import I16, I32
from ...specs import EXACT_WINOGRAD, ExactWinogradInSpec, ExactWinogradOutSpec, WinogradHeader
from ..simd.blocks import block
from ..simd.flow import loop, spans
from ..simd.formulas import Formula, Operands
from ..simd.values import Vector, concat, load_at, minimum, stack_memory, store_at
from .common import Kernel
from .winograd import Line, corner, gathered_tile, over_tiles, results_inside, spread_tile


def _spread(d: Line) -> Line:
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    first, last = ((d[i] - d[i + 2] << 2) + (d[i + 4] - d[i + 2]) for i in (0, 1))
    near, far = (d[4] - (d[2] << 2), d[3] - (d[1] << 2)), (d[4] - d[2], d[3] - d[1] << 1)
    return [first, near[0] + near[1], near[0] - near[1], far[0] + far[1], far[0] - far[1], last]


def _gathered(m: Line) -> Line:
    """With the factors of 4 for which the weights have no room."""
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    even, odd = (m[1] + m[2] << 2, m[3] + m[4]), (m[1] - m[2] << 2, m[3] - m[4] << 1)
    return [
        m[0] + even[0] + even[1],
        odd[0] + odd[1],
        even[0] + (even[1] << 2),
        odd[0] + (odd[1] + m[5] << 2),
    ]


def exact_winograd_in(spec: ExactWinogradInSpec) -> Kernel:
    @block
    def run(p: Any, _: Vector, tile: Vector) -> None:
        def steps(pixel: Vector, channel: Vector) -> Vector:
            return load_at(pixel, channel, spec.dtype, spec.lanes).cast(I16) - p.x_offset.cast(I16)

        spread_tile(p, tile, spec.side, spec.lanes, (spec.dtype, I16), steps, _spread)

    return over_tiles(run, block(lambda params, bases: params))


def exact_winograd_out(spec: ExactWinogradOutSpec) -> Kernel:
    formula, side, n, lanes = Formula(spec.formula, WinogradHeader), spec.side, spec.side + 2, spec.lanes
    _, odd_factor, bits = EXACT_WINOGRAD[side]

    @block
    def run(p: Any, operands: Operands, tile: Vector) -> None:
        image, top, left = corner(p, tile, side)
        rows, columns = results_inside(p, top, left, side)
        sums, pitch = p.transformed + tile * p.columns * (4 * n * n), p.columns * 4
        results = stack_memory(4 * lanes * side * side)
        operands = formula.skip_rows(operands, (image * p.out_height + top) * p.out_width + left)
        for column, _lanes in spans(p.columns, [lanes]):
            for at, value in gathered_tile(sums + column * 4, pitch, side, lanes, I32, _gathered, _gathered):
                store_at(results, at, value * pow(odd_factor, -1, 1 << 32) >> bits)
            with loop(0, rows) as y:
                picked = [minimum(columns - 1, x) for x in range(side)]
                found = concat([load_at(results, (y * side + x) * lanes, I32, lanes) for x in picked])
                places = [
                    formula.skip_rows(operands, y * p.gap_y * p.out_width + x * p.gap_x) for x in picked
                ]
                formula.store_rows(places, column, lanes, found)

    return over_tiles(run, block(formula.open))
