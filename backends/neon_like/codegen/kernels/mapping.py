"""Formulas over strided operands, and the blocked copy that transposes."""

from __future__ import annotations

from ....lowering.view import ITEM_SIZE
from ...specs import Extent, MapSpec, TransposeSpec
from ..simd.blocks import block
from ..simd.flow import loop, spans
from ..simd.formulas import Formula, Operands
from ..simd.values import Vector, concat, load, store, transposed_squares
from .common import Kernel, common_blocks, span_widths


def elementwise(spec: MapSpec) -> Kernel:
    formula = Formula(spec.formula, Extent)
    header, lesser, _ = common_blocks(Extent)
    open_plane, skip_rows = block(formula.open), block(formula.skip_rows)

    @block
    def run(operands: Operands, first: Vector, count: Vector) -> None:
        for start, lanes in spans(count, span_widths(formula)):
            formula.store(operands, first + start, lanes)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        row, column = begin // p.columns, begin % p.columns
        plane, row = row // p.rows, row % p.rows
        outer, plane = plane // p.planes, plane % p.planes
        while begin < end:
            operands = skip_rows(open_plane(params, bases, outer, plane), row)
            while row < p.rows and begin < end:
                count = lesser(p.columns - column, end - begin)
                run(operands, column, count)
                operands = skip_rows(operands, 1)
                begin, row, column = begin + count, row + 1, 0
            row, plane = 0, plane + 1
            if plane == p.planes:
                outer, plane = outer + 1, 0
        return 0

    return kernel


def transpose(spec: TransposeSpec) -> Kernel:
    formula = Formula(spec.formula, Extent)
    header, lesser, _ = common_blocks(Extent)
    open_plane = block(formula.open)
    rows, columns = spec.tile
    dtype, size = formula.dtype, ITEM_SIZE[formula.dtype]
    side = 16 // size  # shuffles are cheap within 128 bits
    group = max(256 // size // rows, 1)  # strips that go across together, to use up the lines that they load

    @block
    def copy_tile(operands: Operands, row: Vector, column: Vector) -> None:
        out_row, x_column = operands.row_strides[0], operands.column_strides[1]
        out = operands.addresses[0] + row * out_row + column * size
        x = operands.addresses[1] + column * x_column + row * size
        if spec.narrow == "rows":
            block_of_x = load(x, dtype=dtype, lanes=rows * columns)
            for i in range(rows):
                store(block_of_x.shuffle(range(i, rows * columns, rows)), out, out_row * i)
        elif spec.narrow == "columns":
            block_of_x = concat([load(x, x_column * j, dtype=dtype, lanes=rows) for j in range(columns)])
            store(block_of_x.shuffle([j * rows + i for i in range(rows) for j in range(columns)]), out)
        else:
            for first in range(0, rows, side):
                parts = [load(x, x_column * j, first * size, dtype=dtype, lanes=side) for j in range(columns)]
                for i, vector in enumerate(transposed_squares([concat(parts[j::side]) for j in range(side)])):
                    store(vector, out, out_row * (first + i))

    @block
    def copy_elements(operands: Operands, first: Vector, end: Vector, width: Vector) -> None:
        with loop(first, end) as row, loop(0, width) as column:
            formula.store(formula.skip_rows(operands, row), column, 1)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        strips = (p.rows + rows - 1) // rows
        while begin < end:
            plane, first = begin // strips, begin % strips
            count = lesser(lesser(strips - first, end - begin), group)
            operands = open_plane(params, bases, plane // p.planes, plane % p.planes)
            column = 0
            if p.rows < rows or p.columns < columns:
                copy_elements(operands, first * rows, lesser((first + count) * rows, p.rows), p.columns)
                column = p.columns
            while column < p.columns:
                for strip in range(first, first + count):
                    copy_tile(
                        operands, lesser(strip * rows, p.rows - rows), lesser(column, p.columns - columns)
                    )
                column += columns
            begin += count
        return 0

    return kernel
