"""The best k along an axis, and non-maximum suppression."""

from __future__ import annotations

from typing import Any

from ....lowering.view import F32, I32, I64, ITEM_SIZE
from ...specs import AxisHeader, BestOneSpec, SuppressHeader, SuppressSpec, TopKSpec
from ..simd import trace
from ..simd.blocks import block
from ..simd.flow import Variable, loop, spans, when
from ..simd.formulas import from_bits
from ..simd.values import (
    Operand,
    Vector,
    any_lane,
    constant,
    fold_lanes,
    lane_numbers,
    load,
    load_at,
    maximum,
    minimum,
    store_at,
    where,
)
from .common import Kernel, common_blocks

_LAST = (1 << 32) - 1


def _rank(x: Vector, largest: bool) -> Vector:
    """An integer as wide as x, and of at least 32 bits, that is greater for a better value. NaN is best."""
    wide = ITEM_SIZE[x.dtype] == 8
    dtype = I64 if wide else I32
    if not x.is_float:
        return x.cast(dtype) if largest else ~x.cast(dtype)
    size, best = abs(x).bitcast(dtype), (1 << (63 if wide else 31)) - 1
    return where(x.ne(x), best, where(x < 0 if largest else x > 0, -size, size))


def best_one(spec: BestOneSpec) -> Kernel:
    """Each lane keeps the first best value that it meets."""
    (header, lesser, _), most = common_blocks(AxisHeader), trace.target().lanes

    def scan(p: Any, first: Vector, lanes: int, step: Operand, last: Vector) -> tuple[Vector, Vector]:
        """The ranks and positions among vectors that lie `step` apart, and one that is at `last`."""
        best = Variable(_rank(load_at(p.x, first, spec.x, lanes), spec.largest))
        found = Variable(constant(0, I32, lanes))
        with loop(step, last + step, step) as turn:
            position = minimum(turn, last)
            rank = _rank(load_at(p.x, first + position * p.inner, spec.x, lanes), spec.largest)
            found.value = where(rank > best.value, position.cast(I32), found.value)
            best.value = maximum(best.value, rank)
        return best.value, found.value

    @block
    def along(p: Any, outer: Vector) -> None:
        ranks, starts = scan(p, outer * p.length, most, most, p.length - most)
        positions = where(ranks.eq(fold_lanes(ranks, maximum)), starts + lane_numbers(most, I32), _LAST >> 1)
        store_at(p.out, outer, fold_lanes(positions, minimum))

    @block
    def across(p: Any, outer: Vector, inner: Vector, count: Vector) -> None:
        for start, lanes in spans(count, (most, 1)):
            _, positions = scan(p, outer * p.length * p.inner + inner + start, lanes, 1, p.length - 1)
            store_at(p.out, outer * p.inner + inner + start, positions)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        outer, inner = begin // p.inner, begin % p.inner
        while begin < end:
            count = lesser(p.inner - inner, end - begin)
            if p.inner == 1 and p.length >= most:
                along(p, outer)
            else:
                across(p, outer, inner, count)
            begin, outer, inner = begin + count, outer + 1, 0
        return 0

    return kernel


def top_k(spec: TopKSpec) -> Kernel:
    """Keeps the best k in a heap of (rank, position) pairs with the worst on top, then empties it."""
    header, _, word = common_blocks(AxisHeader)
    put = block(store_at)
    put_position = block(lambda p, index, position: store_at(p.out, index, position.cast(I32)))
    worse = block(lambda rank, at, other, other_at: (rank < other) | (rank.eq(other) & (at > other_at)))
    rank_of = block(lambda p, index: _rank(load_at(p.x, index, spec.x), spec.largest).cast(I64))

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
    """Only the boxes that pass the score go into a heap, and only as many leave it as are looked at."""
    header, _, word = common_blocks(SuppressHeader)
    put, lanes = block(store_at), trace.target().lanes
    put_position = block(lambda table, index, value: store_at(table, index, value.cast(I32)))

    @block
    def gather_candidates(p: Any, scores: Vector) -> Vector:
        """Each as a key that is greater for a better one: its score's rank, then its position inverted."""
        found, least = Variable(constant(0, I64)), from_bits(p.least, F32)

        def take(first: Vector, end: Vector) -> None:
            with loop(first, end) as position, when((score := load_at(scores, position, F32)) > least):
                store_at(p.heap, found.value, _rank(score, largest=True).cast(I64) << 32 | _LAST - position)
                found.value += 1

        whole = p.length & -2 * lanes
        with (
            loop(0, whole, 2 * lanes) as first,
            when(any_lane(load_at(scores, first, F32, 2 * lanes) > least)),
        ):
            take(first, first + 2 * lanes)
        take(whole, p.length)
        return found.value

    @block
    def stands_alone(p: Any, box: Vector, kept: Vector) -> Vector:
        """Whether it overlaps no kept box. It is written after them, and kept if their count grows."""
        own = load(box, dtype=F32, lanes=4).split(1)
        own.append((own[2] - own[0]) * (own[3] - own[1]))
        rows = [p.kept + row * 4 * (p.most + lanes) for row in range(5)]
        alone = Variable(constant(1, I64))
        with loop(0, where(own[4] > 0, kept, 0), lanes) as start:
            other = [load_at(row, start, F32, lanes) for row in rows]
            height, width = (
                maximum(minimum(own[i + 2], other[i + 2]) - maximum(own[i], other[i]), 0) for i in (0, 1)
            )
            common = height * width
            overlaps = common / (own[4] + other[4] - common) > from_bits(p.threshold, F32)
            counted = (lane_numbers(lanes, I32) < (kept - start).cast(I32)) & (other[4] > 0)
            with when(any_lane(overlaps & counted)):
                alone.value = constant(0, I64)
        for row, number in zip(rows, own, strict=True):
            store_at(row, kept, number)
        return alone.value

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        p = header(params, bases)
        for unit in range(begin, end):
            boxes, out = p.boxes + 16 * p.length * (unit // p.sets_an_image), p.out + 4 * unit * p.most
            size = gather_candidates(p, p.scores + 4 * unit * p.length)
            unsorted, kept = size // 2, 0
            while size > 0 and kept < p.most:
                if unsorted > 0:  # makes the heap from its leaves up
                    unsorted -= 1
                    node, key = unsorted, word(p.heap, unsorted)
                else:
                    position = _LAST - (word(p.heap, 0) & _LAST)
                    put_position(out, kept, position)
                    kept += stands_alone(p, boxes + 16 * position, kept)
                    size -= 1
                    node, key = 0, word(p.heap, size)
                while 2 * node + 1 < size:
                    child = 2 * node + 1
                    if child + 1 < size:
                        child += word(p.heap, child + 1) > word(p.heap, child)
                    if key > word(p.heap, child):
                        break
                    put(p.heap, node, word(p.heap, child))
                    node = child
                put(p.heap, node, key)
            for unused in range(kept, p.most):
                put_position(out, unused, -1)
        return 0

    return kernel
