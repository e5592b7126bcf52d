"""Plans convolutions and matrix products onto the tiled multiply."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from armnn_py.layers.quantized import to_bfloat16

from ...lowering.expr import flatten
from ...lowering.primitives import Convolution, MatMul
from ...lowering.program import Program
from ...lowering.view import F32, I8, I16, I64, ITEM_SIZE, View
from ..specs import Call, MultiplyHeader, MultiplySpec
from ..targets import BFLOAT_PAIRS, FLOAT, INT32, INT64, PAIRS, Arithmetic, Target, Tile
from .builder import Builder, Work, formula_spec, four_axes
from .maps import formula_cycles
from .packing import Panels, pack_at_run_time, pack_constant, without_bias
from .sources import image_source, image_taps, matrix_source, staged_zero

_BLOCK_BYTES = 96 << 10  # of weights: this and the next block fit the second-level cache

Multiplied = MatMul | Convolution


class _Weights(NamedTuple):
    """What is known of constant weights of an integer type."""

    sums: np.ndarray  # of each column, less the offset
    fit_a_byte: bool  # when the offset is taken off


def _matrix_shape(p: Multiplied) -> tuple[int, int, int]:
    """Taps, depth and columns, of one group."""
    if isinstance(p, MatMul):
        return 1, p.x.shape[-1], p.out.shape[-1]
    return *image_taps(p), p.out.shape[-1] // p.groups


def _matrix(program: Program, p: Multiplied) -> View:
    """The weights as [*batch, taps, depth, columns], with size 1 where the batch repeats them."""
    taps, depth, columns = _matrix_shape(p)
    if isinstance(p, Convolution):
        return program.reshape(p.weights, (p.groups, columns, taps, depth)).transpose((0, 2, 3, 1))
    w = p.weights
    batch = [size if stride else 1 for size, stride in zip(w.shape[:-2], w.strides, strict=False)]
    return w.strided((*batch, 1, depth, columns), (*w.strides[:-2], 0, *w.strides[-2:]))


def _offsets(p: Multiplied) -> np.ndarray:
    return p.weight_offsets.reshape((p.groups, 1, 1, -1) if isinstance(p, Convolution) else -1)


def _plain_arithmetic(p: Multiplied, target: Target) -> Arithmetic:
    """One that needs nothing worked out from the weights."""
    if p.accumulator in (F32, I64):
        return FLOAT if p.accumulator == F32 else INT64
    short_x = p.x.item_size == 1 or (p.x.dtype == I16 and p.x_offset == 0)
    return target.shorts if short_x and p.weights.item_size == 1 else INT32


def _tiles(target: Target, arithmetic: Arithmetic, rows: int) -> tuple[Tile, ...]:
    if arithmetic == INT64:
        return (Tile(2, 4),)
    if rows == 1:
        return (*(Tile(1, vectors * target.lanes) for vectors in (8, 4, 2, 1)), Tile(1, 4))
    return target.short_tiles if arithmetic == PAIRS else target.tiles


@functools.lru_cache(1024)
def _cover(tiles: tuple[Tile, ...], lanes: int, columns: int, steps: int) -> list[tuple[Tile, Panels]]:
    """The cheapest panels of one width, and then of a second for what is left."""

    def cost(tile: Tile, count: int) -> float:
        vectors = -(-tile.columns // lanes)
        # In multiplies a row: bound by them, by loads or by their latency.
        each = max(vectors, 1 + vectors / tile.rows, 8 / tile.rows) + 0.02 * tiles.index(tile) + 0.1 / vectors
        return count * (steps * each + 2 * vectors + 2 + (24 if tile.columns > columns else 0))

    options = []
    for tile in tiles:
        whole, rest = divmod(columns, tile.columns)
        options.append(
            (cost(tile, whole + bool(rest)), [(tile, Panels(0, whole + bool(rest), tile.columns))])
        )
        for second in tiles if whole and rest else ():
            count = -(-rest // second.columns)
            parts = [
                (tile, Panels(0, whole, tile.columns)),
                (second, Panels(columns - rest, count, second.columns)),
            ]
            if second.columns <= columns:  # a second kernel must be worth its compilation
                options.append((1.04 * (cost(tile, whole) + cost(second, count)), parts))
    return min(options, key=lambda option: option[0])[1]


def _run_time_tile(p: Multiplied, target: Target, arithmetic: Arithmetic) -> Tile:
    """It depends on no size that may be free, so that a new shape needs no new kernel."""
    return next(tile for tile in _tiles(target, arithmetic, p.out.shape[-2]) if tile.columns <= 32)


def pack_run_time_weights(b: Builder, p: Multiplied) -> None:
    arithmetic = _plain_arithmetic(p, b.target)
    matrix, width = _matrix(b.program, p), _run_time_tile(p, b.target, arithmetic).columns
    p.weights = pack_at_run_time(b.program, matrix, _offsets(p), width, arithmetic.weights, arithmetic.group)
    b.packed_for[p.weights.buffer] = arithmetic


class Multiply:
    """A product's packed weights and staged x, from which work over any share of its columns is made."""

    def __init__(self, b: Builder, p: Multiplied) -> None:
        self._b, self._p = b, p
        self._groups = p.groups if isinstance(p, Convolution) else 1
        taps, depth, self._columns = _matrix_shape(p)
        self._rows = p.out.size // p.out.shape[-1]
        epilogue, bias = without_bias(p)
        self._formula, self._initial = flatten(epilogue), bias.reshape(self._groups, -1)
        self._arithmetic = b.packed_for.get(p.weights.buffer) or _plain_arithmetic(p, b.target)
        self._stored, self._weight_offset = self._arithmetic.weights, 0
        if p.weights.is_constant:
            self._parts = self._pack_constants()
        else:
            tile = _run_time_tile(p, b.target, self._arithmetic)
            self._parts = [(tile, Panels(0, p.weights.shape[-4], tile.columns), p.weights)]
        self._steps = -(-depth // self._arithmetic.group)
        self.weight_bytes = sum(packed.buffer.size for *_, packed in self._parts)
        self._granule = self._parts[0][0].rows
        least_rows = self._granule * (32 if self.weight_bytes > 2 * _BLOCK_BYTES else 4)
        if isinstance(p, MatMul):
            self.source = matrix_source(b, p, self._arithmetic, self._granule, least_rows)
        else:
            self.source = image_source(b, p, self._arithmetic, self._granule, least_rows)
        per_result = taps * self._steps / (2 * b.target.lanes) + formula_cycles(b, self._formula)
        self.cycles = p.out.size * per_result + self.weight_bytes / 32
        self.panels = sum(panels.panels for _, panels, _ in self._parts)

    def _pack_constants(self) -> list[tuple[Tile, Panels, View]]:
        b, p = self._b, self._p
        program, offsets, (taps, depth, columns) = b.program, _offsets(p), _matrix_shape(p)
        identity = (taps, self._groups, offsets.tobytes() if offsets.any() else b"")
        matrix = functools.cache(lambda: self._constant_matrix())
        shift: np.ndarray | int = offsets if offsets.any() else 0
        if self._arithmetic == b.target.shorts:

            def survey() -> _Weights:
                steps = matrix() - offsets.astype(np.int16) if offsets.any() else matrix()
                return _Weights(
                    steps.sum((-3, -2), np.int32), bool(steps.min() >= -128 and steps.max() < 128)
                )

            known = functools.cache(lambda: program.cached([p.weights], ("survey", *identity), survey))
            signed_bytes = p.weights.dtype == I8 and not offsets.any()
            single_batch = isinstance(p, Convolution) or not any(p.weights.strides[:-2])
            if b.target.dot and p.x.item_size == 1 and single_batch:
                if known().fit_a_byte:
                    self._arithmetic = b.target.dot
                elif (offsets == offsets.flat[0]).all():
                    shift = 0 if p.weights.dtype == I8 else 128
                    self._arithmetic, self._weight_offset = b.target.dot, int(offsets.flat[0]) - shift
                sums = known().sums.reshape(self._groups, -1)
                self._initial = self._initial - np.int32(staged_zero(p, self._arithmetic)) * sums
                self._stored = self._arithmetic.weights
            elif p.out.shape[-2] == 1 and (signed_bytes or known().fit_a_byte):  # bound by reading them
                self._stored = I8
        elif (
            b.fast_math and self._arithmetic == FLOAT and "avx512bf16" in b.target.features and depth % 2 == 0
        ):
            self._arithmetic, self._stored = BFLOAT_PAIRS, BFLOAT_PAIRS.weights
        arithmetic = self._arithmetic

        def pack(panels: Panels) -> np.ndarray:
            values = matrix() - np.asarray(shift, np.int32) if np.any(shift) else matrix()
            if arithmetic == BFLOAT_PAIRS:
                values = to_bfloat16(values)
            return pack_constant(values, panels, self._stored, arithmetic.group)

        tiles = _tiles(b.target, arithmetic, p.out.shape[-2])
        key = (arithmetic, self._stored, *identity)
        return [
            (tile, panels, program.derived([p.weights], (panels, *key), functools.partial(pack, panels)))
            for tile, panels in _cover(tiles, b.target.lanes, columns, taps * -(-depth // arithmetic.group))
        ]

    def _constant_matrix(self) -> np.ndarray:
        p, (taps, depth, columns) = self._p, _matrix_shape(self._p)
        if isinstance(p, MatMul):
            return _matrix(self._b.program, p).array()
        return p.weights.array().reshape(p.groups, columns, taps, depth).transpose(0, 2, 3, 1)

    def _kernel_work(self, tile: Tile, panels: Panels, packed: View, first: int, count: int) -> Work:
        """For `count` of these panels. Its units are rows, group after group."""
        b, source, arithmetic, size = self._b, self.source, self._arithmetic, ITEM_SIZE[self._arithmetic.x]
        views = [self._p.out, *self._formula.loads]
        if isinstance(self._p, Convolution):
            views = [v.reshape((self._rows, self._groups, self._columns)).transpose((1, 0, 2)) for v in views]
        panel_items = math.prod(packed.shape[-3:])
        panel_bytes, batch = panel_items * packed.item_size, views[0].shape[:-2]
        weights = packed.strided(
            (*packed.shape[:-4], 1, 1), (*packed.strides[:-4], 0, 0), first * panel_items
        )
        initial = panels.spread(self._initial)
        ones = 0
        if self._weight_offset:
            column = np.ones((len(source.tap_offsets), source.x.shape[-1], 1), I8)
            ones = b.keep(pack_constant(column, Panels(0, 1, 1), I8, arithmetic.group))
        block_panels = max(_BLOCK_BYTES // panel_bytes, 1)
        # While the rows go by, the turns of the inner loop fetch the next block between them.
        row_tiles = -(-views[0].shape[-2] // tile.rows)
        turn_bytes = 4 * panel_bytes // (len(source.tap_offsets) * self._steps)
        params = []
        for x, w, *block in four_axes([source.x, weights.broadcast((*batch, 1, 1)), *views]):
            header = MultiplyHeader(
                *block[0].shape[1:],
                b.address(x),
                *(stride * size for stride in x.strides[:3]),
                0 if source.row_offsets is None else b.keep(source.row_offsets),
                b.keep(source.tap_offsets),
                len(source.tap_offsets),
                self._steps * arithmetic.group * size,
                b.address(w),
                *(stride * packed.item_size for stride in w.strides[:2]),
                b.keep(initial) + first * tile.columns * initial.itemsize,
                initial.strides[0] if self._groups > 1 else 0,
                panels.first_column + first * tile.columns,
                count,
                panel_bytes,
                block_panels,
                min(-(-turn_bytes // row_tiles), 64),
                ones,
                self._weight_offset,
            )
            params.append(b.params(header, self._formula, block))
        narrow = self._columns < tile.columns or not packed.is_constant
        formula = formula_spec(self._formula, views, tiled=True)
        spec = MultiplySpec(formula, arithmetic, tile, self._stored, narrow, bool(self._weight_offset))
        return b.work(spec, params, math.prod(block[0].shape[:3]), 0)

    def work(self, first_panel: int = 0, end_panel: int | None = None) -> Work:
        """Its units are the rows of the output."""
        kernels, end_panel, before = [], self.panels if end_panel is None else end_panel, 0
        for tile, panels, packed in self._parts:
            first, end = max(first_panel - before, 0), min(end_panel - before, panels.panels)
            if first < end:
                kernels.append(self._kernel_work(tile, panels, packed, first, end - first))
            before += panels.panels

        def calls(begin: int, end: int, read: int, write: int) -> list[Call]:
            listed = []
            for band in self.source.bands(begin, end, read):
                listed += band.calls
                for base in range(0, self._groups * self._rows, self._rows):
                    for kernel in kernels:
                        listed += kernel.calls(base + band.begin, base + band.end, band.window, write)
            return listed

        return Work(self._rows, self.cycles, calls, self._granule)

    def tasks(self) -> list[list[Call]]:
        """Threads share whichever is smaller, x or the weights, and split the other."""
        by_columns = self.weight_bytes > self._p.x.size * ITEM_SIZE[self._arithmetic.x]
        count = self._b.task_count(self.cycles, 2 if by_columns and self.source.staged else 4)
        row_tiles = -(-self._rows // self._granule)
        across = min(count, self.panels) if by_columns and self._p.weights.is_constant else 1
        if across > 1 and self.panels < 4 * self._b.threads and self.panels % self._b.threads:
            across = math.gcd(self.panels, count)
        across = min(max(across, -(-count // row_tiles)), self.panels)
        edges = [self.panels * i // across for i in range(across + 1)]
        return [
            task
            for i in range(across)
            for task in self.work(*edges[i : i + 2]).tasks(max(count // across, 1))
        ]


def plan_product(b: Builder, p: Multiplied) -> list[list[Call]]:
    return Multiply(b, p).tasks()
