"""The best k along an axis, and non-maximum suppression."""

from __future__ import annotations

from typing import Any

from ....lowering.view import F32, I32, I64
from ...specs import AxisHeader, SuppressHeader, SuppressSpec, TopKSpec
from ..simd.blocks import block
from ..simd.formulas import from_bits
from ..simd.values import Value, load_at, maximum, minimum, store_at, where
from .common import Kernel, common_blocks


def top_k(spec: TopKSpec) -> Kernel:
    """Keeps the best k in a heap of (rank, position) pairs with the worst on top, then empties it."""
    header, _, word = common_blocks(AxisHeader)
    put = block(store_at)
    put_position = block(lambda p, index, position: store_at(p.out, index, position.cast(I32)))
    worse = block(lambda rank, at, other, other_at: (rank < other) | (rank.eq(other) & (at > other_at)))

    @block
    def rank_of(p: Any, index: Value) -> Value:
        """An integer that is greater for a better value."""
        x = load_at(p.x, index, spec.x)
        if not x.is_float:
            return x.cast(I64) if spec.largest else ~x.cast(I64)
        size = abs(x).bitcast(I32 if spec.x == F32 else I64).cast(I64)
        return where(x.ne(x), (1 << 63) - 1, where(x < 0 if spec.largest else x > 0, -size, size))

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        for unit in range(begin, end):
            outer, inner = unit // p.inner, unit % p.inner
            first = outer * p.length * p.inner + inner
            for turn in range(p.length + p.k):
                node, size = 0, p.k
                if turn < p.k:  # fills the heap from its leaves up
                    node = position = p.k - 1 - turn
                    rank = rank_of(p, first + position * p.inner)
                elif turn < p.length:
                    position, rank = turn, rank_of(p, first + turn * p.inner)
                    if rank <= word(p.heap, 0):
                        continue
                else:
                    size = p.length + p.k - 1 - turn
                    put_position(p, (outer * p.k + size) * p.inner + inner, word(p.heap, 1))
                    rank, position = word(p.heap, 2 * size), word(p.heap, 2 * size + 1)
                while 2 * node + 1 < size:
                    child = 2 * node + 1
                    pair = p.heap + 16 * child
                    if child + 1 < size:
                        child += worse(word(pair, 2), word(pair, 3), word(pair, 0), word(pair, 1))
                    child_rank, child_position = word(p.heap, 2 * child), word(p.heap, 2 * child + 1)
                    if worse(rank, position, child_rank, child_position):
                        break
                    put(p.heap, 2 * node, child_rank)
                    put(p.heap, 2 * node + 1, child_position)
                    node = child
                put(p.heap, 2 * node, rank)
                put(p.heap, 2 * node + 1, position)
        return 0

    return kernel


def suppress(spec: SuppressSpec) -> Kernel:
    header, _, _ = common_blocks(SuppressHeader)
    get = block(lambda table, index: load_at(table, index, I32).cast(I64))
    put = block(lambda table, index, value: store_at(table, index, value.cast(I32)))

    @block
    def overlap(p: Any, first: Value, second: Value) -> Value:
        a, b = (load_at(p.boxes, 4 * box, F32, 4).split(1) for box in (first, second))
        area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
        height, width = (maximum(minimum(a[i + 2], b[i + 2]) - maximum(a[i], b[i]), 0) for i in (0, 1))
        common = height * width
        return (
            (area_a > 0) & (area_b > 0) & (common / (area_a + area_b - common) > from_bits(p.threshold, F32))
        )

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        for unit in range(begin, end):
            order, out = p.order + 4 * unit * p.candidates, p.out + 4 * unit * p.most
            kept = 0
            for position in range(p.candidates):
                box = get(order, position)
                if box < 0 or kept == p.most:
                    break
                other = 0
                while other < kept and not overlap(p, box, get(order, get(out, other))):
                    other += 1
                if other == kept:
                    put(out, kept, position)
                    kept += 1
            for unused in range(kept, p.most):
                put(out, unused, -1)
        return 0

    return kernel
