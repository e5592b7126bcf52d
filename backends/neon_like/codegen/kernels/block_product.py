"""Products with block-quantized weights, and the rounding of their x to bytes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ....lowering.view import F32, I8, I32, I64
from ...specs import (
    COUNTING_FLOAT,
    GROUP_HEAD,
    RECORD_HEAD,
    BlockProductHeader,
    BlockProductSpec,
    QuantizeBlocksHeader,
    QuantizeBlocksSpec,
)
from ...targets import ARM
from ..simd import trace
from ..simd.blocks import block
from ..simd.flow import Variable, loop
from ..simd.formulas import Formula, Operands
from ..simd.instructions import (
    round_to_int32,
    settled,
)
from ..simd.values import (
    Vector,
    constant,
    fold_lanes,
    load,
    load_at,
    maximum,
    minimum,
    muladd,
    store,
    where,
)
from .blocks import PanelBlock, Registers
from .common import Kernel, common_blocks
from .neon_blocks import NeonBlock, UnpackedBlock
from .tiles import store_tile

_STEPS_UNROLLED = 4  # a word has at least so many codes


def quantize_blocks(spec: QuantizeBlocksSpec) -> Kernel:
    header, _, _ = common_blocks(QuantizeBlocksHeader)
    lanes = math.gcd(spec.block_size, 2 * trace.target().lanes)

    together, size, on_arm = spec.grouped_rows, spec.block_size, trace.target().architecture == ARM

    def rounded(x: Vector, put: Callable[[Vector, Vector], None]) -> tuple[Vector, Vector]:
        """Gives the block's scale, and minus the sum of its codes."""
        # As integers, NaN and infinity are the largest, and so reach the scale.
        sizes, total = Variable(constant(0, I32, lanes)), Variable(constant(0, I32, lanes))
        with loop(0, size, lanes) as k:
            sizes.value = maximum(sizes.value, load_at(x, k, I32, lanes) & 0x7FFFFFFF)
        largest = fold_lanes(sizes.value, maximum).bitcast(F32)
        factor = where((largest > 1e-36) & (largest < math.inf), 127 / largest, 0)
        with loop(0, size, lanes) as k:
            scaled = load_at(x, k, F32, lanes) * factor
            # Arm rounds the NaN of infinity times 0 to 0 by itself.
            codes = round_to_int32(scaled if on_arm else where(factor > 0, scaled, 0))
            put(k, codes.cast(I8))
            total.value -= codes
        return largest / 127, fold_lanes(total.value, operator.add)

    def into_record(p: Any, number: Vector) -> None:
        record = p.out + number * (RECORD_HEAD + size)
        scale, term = rounded(p.x + number * 4 * size, lambda k, codes: store(codes, record, RECORD_HEAD + k))
        store(scale, record)
        store(term * spec.zero if spec.zero else term.cast(F32), record, 4)

    def into_group(p: Any, number: Vector) -> None:
        row, own = number / p.blocks, 4 // together
        group = p.out + (row / together * p.blocks + number % p.blocks) * (GROUP_HEAD + together * size)
        codes_at, head = group + GROUP_HEAD + row % together * 8, group + row % together * 8
        scale, _ = rounded(p.x + number * 4 * size, lambda k, codes: store(codes, codes_at, k * together))
        scale = (scale.bitcast(I32) & -4).bitcast(F32)
        store(scale.splat(own), head)
        store((scale * -COUNTING_FLOAT).splat(own), head, 16)

    run = block(into_group if together else into_record)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        for number in range(begin, end):
            run(p, number)
        return 0

    return kernel


def block_product(spec: BlockProductSpec) -> Kernel:
    kind = UnpackedBlock if spec.grouped_rows else NeonBlock if spec.whole_terms else PanelBlock
    formula, one, together = Formula(spec.formula, BlockProductHeader), kind(spec), spec.grouped_rows or 1
    header, lesser, _ = common_blocks(BlockProductHeader)
    open_rows, (height, width) = block(formula.open), spec.tile

    def block_at(p: Any, panel: Vector, number: Vector) -> Vector:
        return p.weights + (panel * p.blocks + number) * one.bytes

    @block
    def widen(p: Any, panel: Vector) -> None:
        if spec.widens:
            with loop(0, p.blocks) as number:
                one.widen(block_at(p, panel, number), p.widened + number * one.widened_bytes)

    def add_widened(p: Any, totals: Registers, rows: Sequence[Vector]) -> None:
        with loop(0, p.blocks * spec.block_size, _STEPS_UNROLLED) as first:
            for step in range(_STEPS_UNROLLED):
                weights = [
                    load_at(p.widened, (first + step) * width + v, F32, one.lanes)
                    for v in range(0, width, one.lanes)
                ]
                for row, variables in zip(rows, totals, strict=True):
                    x = load(row, 4 * first, 4 * step, dtype=F32).splat(one.lanes)
                    for total, w in zip(variables, weights, strict=True):
                        (total.value,) = settled([muladd(w, x, total.value)])

    @block
    def run(p: Any, operands: Operands, panel: Vector, first: Vector, end: Vector) -> None:
        """Rows beyond the end repeat the last."""
        rows = [p.x + (minimum(first + i, end - 1) & -together) * p.x_row for i in range(height)]
        totals = [[Variable(constant(0, F32, one.lanes)) for _ in range(one.vectors)] for _ in rows]
        own = panel
        if spec.by_expert:
            own = panel + load(p.experts, first / p.band_rows * 4, dtype=I32).cast(I64) * p.panels
        one.begin()
        if spec.widens and not spec.dot:
            add_widened(p, totals, rows)
        else:
            with loop(0, p.blocks) as number:
                at = p.widened + number * one.widened_bytes if spec.widens else block_at(p, own, number)
                one.add(totals, rows, number * one.x_bytes, at)
        sums, column = one.joined([[total.value for total in row] for row in totals]), panel * width
        store_tile(
            formula, formula.skip_rows(operands, first), sums, end - first, column, columns=p.columns - column
        )

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        operands = open_rows(params, bases)
        first, panel = begin // p.panels * p.band_rows, begin % p.panels
        for _ in range(begin, end):
            row, last = first, lesser(first + p.band_rows, p.rows)
            widen(p, panel)
            while row < last:
                run(p, operands, panel, row, last)
                row += height
            panel += 1
            if panel == p.panels:
                first, panel = last, 0
        return 0

    return kernel
