"""Restates a 3x3 convolution as Winograd's F(2x2) or F(4x4): transform, multiply, transform back."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import Size, ceil_divide, minimum
from armnn_py.layers.window import Window

from ...lowering import expr as ex
from ...lowering.primitives import Convolution, Primitive, Producer
from ...lowering.view import F16, F32, I16, I32, View
from ..abi import Address
from ..specs import (
    EXACT_WINOGRAD,
    WINOGRAD_POINTS,
    ExactWinogradInSpec,
    ExactWinogradOutSpec,
    WinogradHeader,
    WinogradInSpec,
    WinogradOutSpec,
)
from ..targets import ARM
from .builder import Builder, Work, formula_spec
from .maps import formula_cycles
from .weights import Transformed

_FEWEST_CHANNELS = 8
# For each transformed vector, and for each weight, which must be fetched and held.
_FLOAT_CYCLES, _BYTE_CYCLES = (3, 2.0), (1.5, 0.3)
_ARM_FLOAT_CYCLES, _ARM_BYTE_CYCLES = (5, 2.0), (5, 0.8)
_CACHED = 1 << 16  # weights that cost nothing, up to half of them
_MARGIN = 1.25
# Of the time that 16-bit operands take, out of order and in order: an A72 widens the sums in its other pipe.
_BYTE_PAIRS_SHARE = 0.5, 0.75
_POINTWISE = Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))


@dataclass(eq=False, repr=False)
class WinogradIn(Primitive):
    """`out` is [tiles, cells of a transformed tile, channels]."""

    x: View
    convolution: Convolution
    side: int  # of a tile of results


@dataclass(eq=False, repr=False)
class WinogradOut(Producer):
    x: View  # [tiles, cells, columns]
    image: View
    convolution: Convolution
    side: int


def _tiles_along(p: Convolution, axis: int, side: int) -> Size:
    """With dilation d, a tile's pixels are d apart, and d tiles together cover `side * d` positions."""
    size, gap = p.positions[1 + axis], p.window.dilations[axis]
    return (
        ceil_divide(size, side)
        if gap == 1
        else size // (side * gap) * gap + minimum(size % (side * gap), gap)
    )


def _tile_count(p: Convolution, side: int) -> Size:
    return p.positions[0] * _tiles_along(p, 0, side) * _tiles_along(p, 1, side)


def _exact_sides(b: Builder, p: Convolution) -> list[int]:
    """Those with which no input can make a result overflow."""

    def heaviest_filter() -> int:
        steps = p.weights.array().reshape(p.weights.shape[0], -1) - p.weight_offsets.astype(I16)[:, None]
        return int(np.abs(steps).sum(1, np.int64).max())

    reach = 255 * b.program.cached([p.weights], ("heaviest", p.weight_offsets.tobytes()), heaviest_filter)
    return [side for side, (_, _, bits) in EXACT_WINOGRAD.items() if reach << bits < 1 << 31]


def _best_side(b: Builder, p: Convolution) -> int:
    """By estimated cycles; 0 for the direct way."""
    channels, columns, lanes = p.x.shape[-1], p.out.shape[-1], b.target.lanes
    floats = p.accumulator == F32
    at_once = 2 * lanes * (1 if floats or b.target.shorts.group == 1 else 1.5)  # products a cycle
    vector_cycles, weight_cycles = _FLOAT_CYCLES if floats else _BYTE_CYCLES
    direct_share = 1.0  # of the time that the transformed product's kind of multiply would take
    if b.target.architecture == ARM:
        vector_cycles, weight_cycles = _ARM_FLOAT_CYCLES if floats else _ARM_BYTE_CYCLES
        in_halves = p.x.dtype == F16 and b.fast_math and b.target.has_halves
        direct_share = 0.5 if in_halves else 1 if floats else _BYTE_PAIRS_SHARE[b.target.in_order]

    def cycles(side: int) -> float:
        rows, cells = (_tile_count(p, side), (side + 2) ** 2) if side else (p.out.shape[0], 9)
        rows = typical(rows)
        multiplying = (rows + 3) * cells * (channels + 4) * max(columns, lanes) / at_once
        multiplying *= 1 if side else direct_share
        vectors = rows * cells * (channels + columns) / min(lanes, channels, columns) if side else 0
        weights = cells * channels * columns
        return multiplying + vectors * vector_cycles + max(weights / 2, weights - _CACHED) * weight_cycles

    sides = WINOGRAD_POINTS if floats else _exact_sides(b, p)
    return min((0, *sides), key=lambda side: cycles(side) * (_MARGIN if side else 1))


def _suits(b: Builder, p: Convolution) -> bool:
    """Bytes are spread to 16 bits, which would give up a dot instruction for bytes."""
    if p.accumulator == F32:
        return p.x.dtype == p.weights.dtype and not b.uses_bfloat16
    return p.accumulator == I32 and p.x.item_size == p.weights.item_size == 1 and not b.target.dot


def _weight_transform(side: int, exact: bool) -> np.ndarray:
    if exact:
        return np.array(EXACT_WINOGRAD[side][0], np.int16)
    points = [0.0, *(sign * point for point in WINOGRAD_POINTS[side] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    return np.array([*rows, [0, 0, 1]], np.float32)


def with_winograd(b: Builder, p: Primitive) -> list[Primitive]:
    if not (
        type(p) is Convolution
        and (p.window.size, p.window.strides, p.groups) == ((3, 3), (1, 1), 1)
        and _suits(b, p)
        and p.weights.is_constant
        and p.weights.strides[-1] == 1
        and min(p.x.shape[-1], p.out.shape[-1]) >= _FEWEST_CHANNELS
        and (side := _best_side(b, p))
    ):
        return [p]
    tiles, cells, channels, columns = _tile_count(p, side), (side + 2) ** 2, p.x.shape[-1], p.out.shape[-1]
    exact = p.accumulator == I32
    spread = b.program.empty((tiles, cells, channels), I16 if exact else F32)
    sums = b.program.empty((tiles, cells, columns), p.accumulator)
    product = Transformed(
        out=sums.reshape((tiles, cells * columns)),
        accumulator=p.accumulator,
        epilogue=ex.result(p.accumulator),
        x=spread.reshape((1, 1, tiles, cells * channels)),
        weights=p.weights,
        x_offset=0,
        weight_offsets=np.zeros(cells * columns, np.int32),
        window=_POINTWISE,
        positions=(1, 1, tiles),
        groups=cells,
        transform=_weight_transform(side, exact),
        original=p,
        layers=p.layers,
    )
    last = WinogradOut(p.out, p.accumulator, p.epilogue, sums, p.x, p, side, layers=p.layers)
    return [WinogradIn(spread, p.x, p, side, layers=p.layers), product, last]


def _header(b: Builder, p: Convolution, side: int, transformed: Address) -> WinogradHeader:
    header = WinogradHeader(
        x=b.address(p.x),
        height=p.x.shape[1],
        width=p.x.shape[2],
        channels=p.x.shape[3],
        out_height=p.positions[1],
        out_width=p.positions[2],
        columns=p.out.shape[-1],
        top=p.window.pads[0][0],
        left=p.window.pads[1][0],
        gap_y=p.window.dilations[0],
        gap_x=p.window.dilations[1],
        tiles_down=_tiles_along(p, 0, side),
        tiles_across=_tiles_along(p, 1, side),
        transformed=transformed,
        padding=b.keep(np.full(p.x.shape[-1], p.x_offset, p.x.dtype)),
        x_offset=p.x_offset,
    )
    if p.accumulator == I32:
        return header
    filters, rows, cells, _ = (p.weights.item_size * stride for stride in p.weights.strides)
    return header._replace(
        weights=b.address(p.weights), filter_bytes=filters, row_bytes=rows, cell_bytes=cells
    )


def _lanes(b: Builder, view: View) -> int:
    return min(4 * b.target.lanes // view.item_size, 1 << int(view.shape[-1]).bit_length() - 1)


def winograd_in_work(b: Builder, p: WinogradIn) -> Work:
    header = _header(b, p.convolution, p.side, b.address(p.out, writing=True))
    kind = WinogradInSpec if p.out.dtype == F32 else ExactWinogradInSpec
    spec = kind(p.side, _lanes(b, p.out), p.x.dtype)
    return b.work(spec, [b.params(header)], p.out.shape[0], 3 * typical(p.out.size) / spec.lanes)


def winograd_out_work(b: Builder, p: WinogradOut) -> Work:
    header, formula = _header(b, p.convolution, p.side, b.address(p.x)), ex.flatten(p.epilogue)
    views = [p.out, *formula.loads]
    fields = formula_spec(formula, views), p.side, _lanes(b, p.x)
    spec = WinogradOutSpec(*fields, p.image.dtype) if p.accumulator == F32 else ExactWinogradOutSpec(*fields)
    cycles = 2 * typical(p.x.size) / spec.lanes + typical(p.out.size) * formula_cycles(b, formula)
    return b.work(spec, [b.params(header, formula, views)], p.x.shape[0], cycles)
