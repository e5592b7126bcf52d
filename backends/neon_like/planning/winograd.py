"""Restates a float 3x3 convolution as Winograd's F(2x2) or F(4x4): transform, multiply, transform back."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from armnn_py.dims import Size, ceil_divide, minimum
from armnn_py.layers.window import Window
from armnn_py.sizes import typical

from ...lowering import expr as ex
from ...lowering.primitives import Convolution, Primitive, Producer
from ...lowering.view import F32, View
from ..abi import Address
from ..specs import WINOGRAD_POINTS, WinogradHeader, WinogradInSpec, WinogradOutSpec
from .builder import Builder, Work, formula_spec
from .maps import formula_cycles
from .weights import Transformed

_FEWEST_CHANNELS = 8
_WEIGHT_CYCLES = 2.0
_MARGIN = 1.25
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


def _best_side(b: Builder, p: Convolution) -> int:
    """By estimated cycles; 0 for the direct way."""
    channels, columns, lanes = p.x.shape[-1], p.out.shape[-1], b.target.lanes

    def cycles(side: int) -> float:
        rows, cells = (_tile_count(p, side), (side + 2) ** 2) if side else (p.out.shape[0], 9)
        rows = typical(rows)
        multiplying = (rows + 3) * cells * (channels + 4) * max(columns, lanes) / (2 * lanes)
        transforming = rows * cells * (channels + columns) * 3 / min(lanes, channels, columns) if side else 0
        return (
            multiplying + transforming + cells * channels * columns * _WEIGHT_CYCLES
        )  # more weights to fetch and to hold

    return min((0, *WINOGRAD_POINTS), key=lambda side: cycles(side) * (_MARGIN if side else 1))


def _weight_transform(side: int) -> np.ndarray:
    points = [0.0, *(sign * point for point in WINOGRAD_POINTS[side] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    line = np.array([*rows, [0, 0, 1]])
    return np.kron(line, line).astype(np.float32)


def with_winograd(b: Builder, p: Primitive) -> list[Primitive]:
    if not (
        type(p) is Convolution
        and (p.window.size, p.window.strides, p.groups) == ((3, 3), (1, 1), 1)
        and p.x.dtype == p.weights.dtype == F32
        and p.weights.is_constant
        and p.weights.strides[-1] == 1
        and min(p.x.shape[-1], p.out.shape[-1]) >= _FEWEST_CHANNELS
        and not b.uses_bfloat16
        and (side := _best_side(b, p))
    ):
        return [p]
    tiles, cells, channels, columns = _tile_count(p, side), (side + 2) ** 2, p.x.shape[-1], p.out.shape[-1]
    spread, sums = (
        b.program.empty((tiles, cells, channels), F32),
        b.program.empty((tiles, cells, columns), F32),
    )
    product = Transformed(
        out=sums.reshape((tiles, cells * columns)),
        accumulator=F32,
        epilogue=ex.result(F32),
        x=spread.reshape((1, 1, tiles, cells * channels)),
        weights=p.weights,
        x_offset=0,
        weight_offsets=np.zeros(cells * columns, np.int32),
        window=_POINTWISE,
        positions=(1, 1, tiles),
        groups=cells,
        transform=_weight_transform(side),
        original=p,
        layers=p.layers,
    )
    last = WinogradOut(p.out, F32, p.epilogue, sums, p.x, p, side, layers=p.layers)
    return [WinogradIn(spread, p.x, p, side, layers=p.layers), product, last]


def _header(b: Builder, p: Convolution, side: int, transformed: Address) -> WinogradHeader:
    return WinogradHeader(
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
        padding=b.keep(np.zeros(p.x.shape[-1], np.float32)),
        weights=b.address(p.weights),
        filter_bytes=4 * p.weights.strides[0],
        row_bytes=4 * p.weights.strides[1],
        cell_bytes=4 * p.weights.strides[2],
    )


def _lanes(b: Builder, channels: int) -> int:
    return min(b.target.lanes, 1 << int(channels).bit_length() - 1)


def winograd_in_work(b: Builder, p: WinogradIn) -> Work:
    header = _header(b, p.convolution, p.side, b.address(p.out, writing=True))
    spec = WinogradInSpec(p.side, _lanes(b, p.x.shape[-1]))
    return b.work(spec, [b.params(header)], p.out.shape[0], 3 * typical(p.out.size) / spec.lanes)


def winograd_out_work(b: Builder, p: WinogradOut) -> Work:
    header, formula = _header(b, p.convolution, p.side, b.address(p.x)), ex.flatten(p.epilogue)
    views = [p.out, *formula.loads]
    spec = WinogradOutSpec(formula_spec(formula, views), p.side, _lanes(b, p.out.shape[-1]))
    cycles = 2 * typical(p.x.size) / spec.lanes + typical(p.out.size) * formula_cycles(b, formula)
    return b.work(spec, [b.params(header, formula, views)], p.x.shape[0], cycles)
