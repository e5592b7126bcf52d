"""Attention that reads keys and values where they lie, and keeps no table of all scores."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from ....lowering.view import F32, I32, I64
from ...abi import WORD
from ...specs import KEY_BLOCK, AttendHeader, AttendSpec, Heads
from ..simd import functions, instructions, trace
from ..simd.blocks import block
from ..simd.flow import Variable, loop
from ..simd.formulas import from_bits, read_header
from ..simd.instructions import settled
from ..simd.values import (
    Vector,
    constant,
    fold_lanes,
    from_lanes,
    lane_numbers,
    load,
    load_at,
    maximum,
    minimum,
    muladd,
    stack_memory,
    store,
    store_at,
    where,
)
from .common import Kernel

_SUMMED_TOGETHER = 512  # keys, whose sum is then added to the total


class _Unit:
    """The tensors, from one batch and one head of the keys on."""

    def __init__(self, spec: AttendSpec, params: Vector, bases: Vector, pair: Vector) -> None:
        self.spec, self.p = spec, (p := read_header(AttendHeader, params, bases))
        start, size = len(AttendHeader._fields) * WORD, len(Heads._fields) * WORD
        tensors = [read_header(Heads, params, bases, start + i * size) for i in range(7)]
        batch, head = pair / p.shared_heads, pair % p.shared_heads
        self.out, self.query, self.mask, *self._cached = (
            x._replace(address=x.address + batch * x.batch + head * (p.group if i < 3 else 1) * x.head)
            for i, x in enumerate(tensors)
        )

    @contextmanager
    def runs(
        self, first: Vector, last: Vector, most: int | Vector
    ) -> Iterator[tuple[Vector, Vector, Heads, Heads]]:
        """A loop over the keys that the positions `first` to `last` see, in runs within the past or the new.

        Gives a run's first key, its length, and the keys and values from there on.
        """
        p, (key, value, past_key, past_value) = self.p, self._cached
        low, high = maximum(first - p.behind, 0), minimum(last + p.ahead + 1, p.keys)
        with loop(0, 2) as part:
            new = part.eq(1)
            origin = where(new, p.past, 0)
            end = minimum(high, where(new, p.keys, p.past))
            with loop(maximum(low, origin), end, most) as start:
                here = []
                for fresh, old in ((key, past_key), (value, past_value)):
                    step = where(new, fresh.position, old.position)
                    address = where(new, fresh.address, old.address) + (start - origin) * step
                    here.append(fresh._replace(address=address, position=step))
                yield start, minimum(end - start, most), here[0], here[1]

    def capped(self, scores: Vector) -> Vector:
        cap = from_bits(self.p.soft_cap, F32)
        return cap * functions.tanh(scores / cap) if self.spec.capped else scores


def _subtracted(largest: Vector) -> Vector:
    """What is taken off the scores. While all are hidden, their powers must be 0 and not NaN."""
    return where(largest.eq(-math.inf), 0, largest)


def _many_queries(spec: AttendSpec, params: Vector, bases: Vector, number: Vector) -> None:
    """The buffer has rows of `width` floats: the queries' depth, a block's scores, and the sums' depth."""
    (height, width), lanes, p = spec.tile, trace.target().lanes, read_header(AttendHeader, params, bases)
    rows, row_bytes = p.queries * p.group, 4 * width
    units = (rows + (width - 1)) / width
    unit, first = _Unit(spec, params, bases, number / units), number % units * width
    queries, scores = p.buffer, p.buffer + p.depth * row_bytes
    sums, count = scores + KEY_BLOCK * row_bytes, minimum(rows - first, width)
    places, masks = stack_memory(4 * width), stack_memory(8 * width)

    def row_of(x: Heads, lane: Vector) -> Vector:
        row = first + minimum(lane, count - 1)
        return x.address + row / p.group * x.position + row % p.group * x.head

    def vectors(address: Vector, row: Vector | int) -> list[Vector]:
        return [load(address, row * row_bytes, 4 * v, dtype=F32, lanes=lanes) for v in range(0, width, lanes)]

    def keep(values: list[Vector], address: Vector, row: Vector | int) -> None:
        for v, value in enumerate(values):
            store(value, address, row * row_bytes, 4 * v * lanes)

    def multiply(tile: list[list[Variable]], factors: list[Vector], others: list[Vector]) -> None:
        for line, factor in zip(tile, factors, strict=True):
            x = load(factor, dtype=F32).splat(lanes)
            for total, other in zip(line, others, strict=True):
                (total.value,) = settled([muladd(x, other, total.value)])

    with loop(0, width) as lane:
        store_at(places, lane, ((first + lane) / p.group + p.query_offset).cast(I32))
        store_at(masks, lane, row_of(unit.mask, lane))
        query = row_of(unit.query, lane)
        with loop(0, p.depth) as d:
            store_at(queries, d * width + lane, load_at(query, d, F32) * from_bits(p.scale, F32))
    zeros = [constant(0, F32, lanes)] * (width // lanes)
    with loop(0, p.width + height) as d:
        keep(zeros, sums, d)
    largest = [Variable(constant(-math.inf, F32, lanes)) for _ in zeros]
    totals = [Variable(zero) for zero in zeros]
    earliest, latest = (row / p.group + p.query_offset for row in (first, first + count - 1))
    with unit.runs(earliest, latest, KEY_BLOCK) as (start, length, keys, values):
        with loop(0, length, height) as top:  # keys beyond the run repeat its last
            lines = [keys.address + minimum(top + i, length - 1) * keys.position for i in range(height)]
            tile = [[Variable(zero) for zero in zeros] for _ in lines]
            with loop(0, p.depth) as d:
                multiply(tile, [line + 4 * d for line in lines], vectors(queries, d))
            for i, line in enumerate(tile):
                keep([total.value for total in line], scores, top + i)
        before = [variable.value for variable in largest]
        with loop(0, length) as key:
            row = list(map(unit.capped, vectors(scores, key)))
            for v, variable in enumerate(largest):
                if spec.masked:
                    starts = (load_at(masks, v * lanes + lane, I64) for lane in range(lanes))
                    row[v] += from_lanes(
                        [load(cell, (start + key) * unit.mask.column, dtype=F32) for cell in starts]
                    )
                ahead = (start + key).cast(I32) - load_at(places, v * lanes, I32, lanes)
                row[v] = where((ahead > p.ahead.cast(I32)) | (ahead < -p.behind.cast(I32)), -math.inf, row[v])
                variable.value = maximum(variable.value, row[v])
            keep(row, scores, key)
        shifts = [_subtracted(variable.value) for variable in largest]
        fading = [
            functions.exp_below_overflow(old - shift) for old, shift in zip(before, shifts, strict=True)
        ]
        added = [Variable(zero) for zero in zeros]
        with loop(0, length) as key:
            powers = [
                functions.exp_below_overflow(s - shift)
                for s, shift in zip(vectors(scores, key), shifts, strict=True)
            ]
            keep(powers, scores, key)
            for variable, power in zip(added, powers, strict=True):
                variable.value += power
        for total, factor, variable in zip(totals, fading, added, strict=True):
            total.value = muladd(total.value, factor, variable.value)
        with loop(0, p.width, height) as top:
            cells = [values.address + 4 * minimum(top + i, p.width - 1) for i in range(height)]
            tile = [[Variable(zero) for zero in zeros] for _ in cells]
            with loop(0, length) as key:
                multiply(tile, [cell + key * values.position for cell in cells], vectors(scores, key))
            for i, line in enumerate(tile):
                earlier = zip(vectors(sums, top + i), fading, line, strict=True)
                keep([muladd(old, factor, total.value) for old, factor, total in earlier], sums, top + i)
    inverses = [1 / total.value for total in totals]
    with loop(0, p.width) as d:
        keep(list(map(operator.mul, vectors(sums, d), inverses)), sums, d)
    with loop(0, count) as lane:
        out = row_of(unit.out, lane)
        with loop(0, p.width) as d:
            store_at(out, d, load_at(sums, d * width + lane, F32))


def _one_position(spec: AttendSpec, params: Vector, bases: Vector, number: Vector) -> None:
    """Bound by reading keys and values. The buffer has a row of scores and a vector more for each head."""
    (summed, heads), lanes, (depth, width) = spec.tile, trace.target().lanes, spec.depths
    p = read_header(AttendHeader, params, bases)
    unit, query = _Unit(spec, params, bases, number / p.queries), number % p.queries
    position = query + p.query_offset
    out, queries, masks = (
        [x.address + query * x.position + head * x.head for head in range(heads)]
        for x in (unit.out, unit.query, unit.mask)
    )
    scores = [p.buffer + 4 * head * (p.keys + lanes) for head in range(heads)]
    scaled = [
        [load_at(q, d, F32, lanes) * from_bits(p.scale, F32) for d in range(0, depth, lanes)] for q in queries
    ]
    with unit.runs(position, position, p.keys) as (start, length, keys, _), loop(0, length) as key:
        line = [load_at(keys.address + key * keys.position, d, F32, lanes) for d in range(0, depth, lanes)]
        for row, parts in zip(scores, scaled, strict=True):
            products = parts[0] * line[0]
            for part, other in zip(parts[1:], line[1:], strict=True):
                products = muladd(part, other, products)
            store_at(row, start + key, fold_lanes(products, operator.add))
    low, high = maximum(position - p.behind, 0), minimum(position + p.ahead + 1, p.keys)
    inverses = []
    for row, mask in zip(scores, masks, strict=True):
        largest, total = Variable(constant(-math.inf, F32, lanes)), Variable(constant(0, F32, lanes))
        with loop(low, high, lanes) as key:
            score = unit.capped(load_at(row, key, F32, lanes))
            if spec.masked:
                cells = (minimum(key + lane, high - 1) * unit.mask.column for lane in range(lanes))
                score += from_lanes([load(mask, cell, dtype=F32) for cell in cells])
            score = where(lane_numbers(lanes, I32) < (high - key).cast(I32), score, -math.inf)
            store_at(row, key, score)
            largest.value = maximum(largest.value, score)
        shift = _subtracted(fold_lanes(largest.value, maximum))
        with loop(low, high, lanes) as key:
            store_at(row, key, power := functions.exp_below_overflow(load_at(row, key, F32, lanes) - shift))
            total.value += power
        inverses.append(1 / fold_lanes(total.value, operator.add))
    for first in range(0, width, summed * lanes):
        columns = range(first, min(first + summed * lanes, width), lanes)
        totals = [[Variable(constant(0, F32, lanes)) for _ in columns] for _ in scores]
        with unit.runs(position, position, _SUMMED_TOGETHER) as (start, length, _, values):
            sums = [[Variable(constant(0, F32, lanes)) for _ in columns] for _ in scores]
            with loop(0, length) as key:
                line = [load_at(values.address + key * values.position, d, F32, lanes) for d in columns]
                for row, variables in zip(scores, sums, strict=True):
                    weight = load_at(row, start + key, F32)
                    for variable, value in zip(variables, line, strict=True):
                        variable.value = muladd(weight, value, variable.value)
            for total, variable in zip(chain(*totals), chain(*sums), strict=True):
                total.value += variable.value
        for address, variables, inverse in zip(out, totals, inverses, strict=True):
            for d, variable in zip(columns, variables, strict=True):
                store_at(address, constant(d, I64), variable.value * inverse)


def attend(spec: AttendSpec) -> Kernel:
    run = block(partial(_one_position if spec.depths else _many_queries, spec))
    enter, leave = block(instructions.flush_denormals), block(instructions.restore_float_mode)

    def kernel(params: int, bases: int, begin: int, end: int) -> int:
        mode = enter()
        for number in range(begin, end):
            run(params, bases, number)
        leave(mode)
        return 0

    return kernel
