"""Plans depthwise convolution and pooling onto the window kernel."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from armnn_py.core.sizes import capacity, typical
from armnn_py.core.sizes.dims import Size, is_fixed

from ...lowering import expr as ex
from ...lowering.primitives import Depthwise, Pool
from ...lowering.program import Program
from ...lowering.support import LONGEST_SERIAL_SUM
from ...lowering.view import F16, F32, I16, I32, View
from ..abi import WORD, Address
from ..specs import SlidingSpec, WindowHeader, WindowSpec, table_cells
from ..targets import ARM, WIDENING, Target, Tile
from .builder import Builder, Work, formula_spec
from .groups import InTurns
from .maps import formula_cycles
from .neon_formulas import sum_range, with_bounded_sums
from .packing import Panels, pack_at_run_time, pack_constant, packing_steps, without_bias
from .sliding import panel_width, slides, sliding_weights, strip

_EXACT_IN_FLOAT = 1 << 24
_WIDEST_LINE = 7


def _turns(p: Depthwise | Pool) -> int:
    return p.weights.shape[2] if isinstance(p, InTurns) else 1


def _tile(p: Depthwise | Pool, target: Target) -> Tile:
    """The channels alone decide, since an image's size may be free."""
    channels = p.x.shape[-1]
    tiles, lanes = target.window_tiles(), target.lanes_of(p.accumulator)
    tiles = (Tile(4, 32), *tiles) if lanes > target.lanes else tiles
    fitting = [tile for tile in tiles if _turns(p) <= tile.columns <= channels]
    if not fitting:
        return Tile(4, 1 << min(int(channels).bit_length() - 1, 2))
    return min(fitting, key=lambda t: -(-typical(channels) // t.columns) * (t.columns + lanes / 4))


def _matrix(program: Program, p: Depthwise) -> View:
    return program.reshape(p.weights, (1, math.prod(p.window.size), p.x.shape[-1]))


def pack_run_time_taps(b: Builder, p: Depthwise) -> None:
    program, width = b.program, _tile(p, b.target).columns
    p.weights = pack_at_run_time(program, _matrix(program, p), p.weight_offsets, width, p.accumulator, 1)


def _in_float(epilogue: ex.Expr) -> ex.Expr:
    """For int32 sums that the kernel holds in float32."""
    result = ex.result(F32)
    rounded = result.cast(I32)

    def change(node: ex.Expr) -> ex.Expr:
        if node.op == "result":
            return rounded
        return result if node.op == "cast" and node.dtype == F32 and node.args[0] is rounded else node

    return ex.transform(epilogue, change)


def _weighted(b: Builder, p: Depthwise, tile: Tile) -> tuple[ex.Expr, str, View, int]:
    """The epilogue, the type of the sums, the packed weights and the sums' start."""
    channels, accumulator, packed = int(p.x.shape[-1]), p.accumulator, p.weights
    panels, (epilogue, initial) = Panels(0, -(-channels // tile.columns), tile.columns), without_bias(p)
    if p.weights.is_constant:
        shorts = (
            accumulator == I32 and p.x.item_size == p.weights.item_size == 1 and b.target.shorts == WIDENING
        )
        values = p.weights.array().reshape(1, -1, channels)
        if accumulator not in (F16, F32):
            values = values - p.weight_offsets.astype(np.int64)
        if shorts:
            initial = initial - p.x_offset * values.sum(1)[0]
        elif accumulator == I32 and p.x.item_size == 1:
            # A float multiply-add is one instruction, and exact while every sum stays small.
            reach, correction = 255 * np.abs(values).sum(1)[0], -p.x_offset * values.sum(1)[0]
            if (reach + np.abs(initial + correction)).max() < _EXACT_IN_FLOAT:
                epilogue, accumulator, initial = _in_float(epilogue), F32, initial + correction
            elif 2 * reach.max() < _EXACT_IN_FLOAT:
                epilogue, accumulator, initial = _in_float(p.epilogue), F32, correction
        stored = I16 if shorts else accumulator
        key = ("taps", panels, stored, p.weight_offsets.tobytes())
        packed = b.program.derived([p.weights], key, lambda: pack_constant(values, panels, stored, 1))
        source = p.weights.transpose((-1, *range(len(p.weights.shape) - 1)))
        array, shape, offsets = packed.array(), (1, channels, 1, values.shape[1]), p.weight_offsets
        b.program.note_derivation(array, source, lambda: packing_steps(array, shape, offsets, panels, 1))
    if b.target.architecture == ARM:
        epilogue, initial = with_bounded_sums(epilogue, initial, None)
    return epilogue, accumulator, packed, b.keep(panels.spread(initial.astype(accumulator)))


class _Way(NamedTuple):
    """A kernel, and the fields of `WindowHeader` that depend on it."""

    spec: Any
    formula: ex.FlatFormula
    weights: Address
    initial: int
    taps: int  # of a line
    gap: Size  # pixels between a line's cells
    pixel_gap: Size
    pointers: Size  # words, beside those of the kernel's rows


def _by_tiles(b: Builder, p: Depthwise | Pool) -> _Way:
    window, tile = p.window, _tile(p, b.target)
    if is_fixed(p.positions[2]) and p.positions[2] == 1:  # as for sound, whose time is the height
        tile = Tile(1, tile.columns)
    cells, stride, dilation = int(window.size[1]), window.strides[1], window.dilations[1]
    if isinstance(p, Depthwise):
        epilogue, accumulator, packed, initial = _weighted(b, p, tile)
        op, weights, stored = "weighted", b.address(packed), packed.dtype
    else:
        epilogue, accumulator, initial = p.epilogue, p.accumulator, 0
        op, weights, stored = p.op, Address(0), accumulator
    shares_cells = stride < cells <= _WIDEST_LINE and (stride == 1 or (stride == 2 and dilation == 1))
    taps, step, gap = (cells, stride, dilation) if shares_cells else (1, 1, stride)
    formula, types = ex.flatten(epilogue), (p.x.dtype, stored, accumulator)
    terms = math.prod(window.size) * _turns(p)
    long_sums = p.accumulator == F32 and op != "max" and terms > LONGEST_SERIAL_SUM
    code = formula_spec(formula, [p.out, *formula.loads], tiled=True)
    spec = WindowSpec(code, op, *types, tile, taps, step, long_sums, _turns(p))
    pointers = 8 + window.size[0] * cells // taps * table_cells(spec)
    return _Way(spec, formula, weights, initial, taps, gap, dilation if shares_cells else 1, pointers)


def _sliding(b: Builder, p: Depthwise) -> _Way:
    steps, sums = p.weights.array(), None
    if p.accumulator == I32:
        steps = steps - p.weight_offsets.astype(np.int64)
        sums = sum_range(steps, p.x.dtype, p.x_offset)
    (height, width, channels), stride, dilation = steps.shape, p.window.strides[1], p.window.dilations[1]
    panels = Panels(0, -(-channels // panel_width(p)), panel_width(p))
    scheme, passes, packed, zero = sliding_weights(b, p, steps, panels)
    epilogue, bias = with_bounded_sums(*without_bias(p), sums)
    initial = panels.spread((bias - zero * steps.sum((0, 1)) if zero else bias).astype(p.accumulator))
    formula = ex.flatten(epilogue)
    code = formula_spec(formula, [p.out, *formula.loads], tiled=True)
    spec = SlidingSpec(code, p.x.dtype, packed.dtype, panels.width, scheme, passes, height, width, stride)
    return _Way(spec, formula, b.address(packed), b.keep(initial), width, dilation, dilation, 0)


def _padding(p: Depthwise | Pool) -> float:
    if isinstance(p, Depthwise):
        return p.x_offset
    return 0 if p.op != "max" else -math.inf if p.accumulator in (F16, F32) else np.iinfo(p.x.dtype).min


def window_work(b: Builder, p: Depthwise | Pool, ring_rows: Size | None = None) -> Work:
    """Its units are rows of the output images."""
    (images, height, width, channels), window = p.x.shape, p.window
    way = _sliding(b, p) if isinstance(p, Depthwise) and slides(b, p) else _by_tiles(b, p)
    formula, pixel = way.formula, channels * p.x.item_size
    stride, dilation = window.strides[1], window.dilations[1]
    header = WindowHeader(
        x=b.address(p.x),
        height=height,
        row_bytes=width * pixel,
        ring_rows=images * height if ring_rows is None else ring_rows,
        out_height=p.positions[1],
        out_width=p.positions[2],
        channels=channels,
        stride_y=window.strides[0],
        dilation_y=window.dilations[0],
        top=window.pads[0][0],
        kernel_height=window.size[0],
        stride_x=stride * pixel,
        left=window.pads[1][0] * pixel,
        cell_gap=way.gap * pixel,
        line_gap=dilation * pixel,
        lines_across=int(window.size[1]) // way.taps,
        pixel_gap=way.pixel_gap,
        padding=b.keep(np.full(capacity(channels), _padding(p), p.x.dtype)),
        x_offset=p.x_offset if isinstance(p, Depthwise) else 0,
        weights=way.weights,
        initial=way.initial,
        pointers=b.scratch_address((window.size[0] + way.pointers) * WORD),
        strip=strip(b, p),
    )
    cycles = typical(p.out.size) * (
        typical(math.prod(window.size)) * _turns(p) * 0.7 / b.target.lanes + formula_cycles(b, formula)
    )
    params = b.params(header, formula, [p.out, *formula.loads])
    return b.work(way.spec, [params], images * p.positions[1], cycles)
