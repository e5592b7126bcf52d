"""Bilinear resizing. Two source rows are kept at the output's width, and each output row mixes them."""

from __future__ import annotations

from typing import Any

from ....lowering.view import F16, F32, I32, I64
from ...specs import BilinearHeader, BilinearSpec
from ..simd import trace
from ..simd.blocks import block
from ..simd.flow import loop, spans
from ..simd.formulas import Formula, Operands
from ..simd.instructions import convert
from ..simd.values import Vector, load_at, minimum, store_at
from .common import Kernel, common_blocks, span_widths


def bilinear(spec: BilinearSpec) -> Kernel:
    formula = Formula(spec.formula, BilinearHeader)
    header, lesser, _ = common_blocks(BilinearHeader)
    open_rows = block(formula.open)
    widest = trace.target().lanes
    source_row = block(lambda p, y: load_at(p.row_low, y, I32).cast(I64))

    def read(p: Any, index: Vector, lanes: int) -> Vector:
        x = load_at(p.x, index, spec.x, lanes)
        return convert(x if spec.x in (F16, F32) else x.cast(I32) - p.x_offset.cast(I32), F32)

    @block
    def widen(p: Any, row: Vector, buffer: Vector) -> None:
        with loop(0, p.out_width) as pixel:
            low, weight = load_at(p.column_low, pixel, I32).cast(I64), load_at(p.column_weight, pixel, F32)
            left, right = ((row * p.width + x) * p.channels for x in (low, minimum(low + 1, p.width - 1)))
            for start, lanes in spans(p.channels, list(dict.fromkeys((widest, widest // 2, 2, 1)))):
                a, b = read(p, left + start, lanes), read(p, right + start, lanes)
                store_at(buffer, pixel * p.channels + start, a + (b - a) * weight)

    @block
    def mix(p: Any, operands: Operands, out_row: Vector, y: Vector, top: Vector, bottom: Vector) -> None:
        weight = load_at(p.row_weight, y, F32)
        with loop(0, p.runs) as run:
            here = formula.skip_rows(operands, out_row * p.runs + run)
            for start, lanes in spans(p.run_length, span_widths(formula)):
                a, b = (load_at(row, run * p.run_length + start, F32, lanes) for row in (top, bottom))
                formula.store(here, start, lanes, a + (b - a) * weight)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        top, bottom = p.buffer, p.buffer + 4 * p.out_width * p.channels
        top_holds, bottom_holds = -1, -1
        for out_row in range(begin, end):
            image, y = out_row // p.out_height, out_row % p.out_height
            low = source_row(p, y)
            low, high = image * p.height + low, image * p.height + lesser(low + 1, p.height - 1)
            if low != top_holds and low == bottom_holds:
                top, bottom, top_holds, bottom_holds = bottom, top, bottom_holds, top_holds
            while top_holds != low or bottom_holds != high:
                if top_holds != low:
                    row, buffer, top_holds = low, top, low
                else:
                    row, buffer, bottom_holds = high, bottom, high
                widen(p, row, buffer)
            mix(p, operands, out_row, y, top, bottom)
        return 0

    return kernel
