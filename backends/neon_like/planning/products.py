"""Plans convolutions and matrix products onto the tiled multiply."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from armnn_py.dims import Size, ceil_divide, is_fixed
from armnn_py.sizes import typical

from ...lowering.expr import flatten
from ...lowering.primitives import Convolution, MatMul
from ...lowering.support import LONGEST_SERIAL_SUM
from ...lowering.view import F32, ITEM_SIZE
from ..abi import Task
from ..specs import AmxMultiplySpec, MultiplyHeader, MultiplySpec
from ..targets import AMX_STEP, AMX_TILE
from . import amx
from .builder import HANDOVER_COST, Builder, Work, formula_spec, four_axes
from .maps import formula_cycles
from .packing import without_bias
from .routines import Number, is_known_equal
from .sources import Needs, Planar, image_source, matrix_source, planes_of
from .stems import is_stem
from .weights import Multiplied, Packed, Part, Transformed, matrix_shape, pack_constant_weights

_BLOCK_BYTES = 96 << 10  # of weights: this and the next block fit the second-level cache
# A band of x reads all the weights. So many tiles of rows repay that, from the cache and from beyond it.
_TILES_A_BAND, _TILES_A_BAND_OF_LARGE_WEIGHTS = 4, 32
_STEPS_A_PREFETCH = 4  # the inner loop's unrolling
_CACHE_LINE = 64
_BEYOND_THE_CACHE = 384 << 10  # bytes of x
_MOST_UNROLLED = 36  # multiplies for each row of a tile
_WEIGHT_BYTES_A_CYCLE = 32
_FEW_SHARES = 4  # of tiles or panels for each thread: with fewer, an uneven split leaves threads idle


class Multiply:
    """A product's packed weights and staged x, from which work over any share of its columns is made."""

    def __init__(self, b: Builder, p: Multiplied) -> None:
        self._b, self._p = b, p
        self._weights: Packed = b.packed_at_run_time.get(p) or pack_constant_weights(b, p)
        arithmetic, parts = self._weights.arithmetic, self._weights.parts
        self._groups = p.groups if isinstance(p, Convolution) else 1
        self._taps, self._depth, self._columns = matrix_shape(p)
        on_amx = self._weights.is_for_amx
        self._group = 1 if on_amx else arithmetic.group  # elements of x that are read together
        self._rows, self._steps = math.prod(p.out.shape[:-1]), ceil_divide(self._depth, self._group)
        epilogue, bias = without_bias(p)
        self._formula = flatten(epilogue)
        terms = np.reshape(self._weights.column_terms, -1) if np.ndim(self._weights.column_terms) else 0
        self._initial = (bias - terms).reshape(self._groups, -1)
        self._weight_bytes = sum(typical(part.packed.buffer.size) for part in parts)
        self._granule = parts[0].tile.rows
        # A row's term is summed over whole vectors of x.
        vector = 4 * b.target.lanes // ITEM_SIZE[arithmetic.x]
        cached = self._weight_bytes <= 2 * _BLOCK_BYTES
        needs = Needs(
            arithmetic,
            vector if self._weights.row_terms and not on_amx else self._group,
            self._granule,
            self._granule * (_TILES_A_BAND if cached else _TILES_A_BAND_OF_LARGE_WEIGHTS),
            short_runs := not on_amx and self._has_short_runs(),
        )
        self._source = matrix_source(b, p, needs) if isinstance(p, MatMul) else image_source(b, p, needs)
        self._short_runs: tuple[int, ...] = ()
        if short_runs:
            size = ITEM_SIZE[arithmetic.x]
            self._short_runs = (
                int(self._steps * arithmetic.group * size),
                int(self._source.x.strides[-2] * size),
            )
        # A core multiplies two vectors a cycle.
        multiplying, self._amx_fields = typical(self._taps * self._steps) / (2 * b.target.lanes), {}
        if on_amx:
            panel_bytes = math.prod(parts[0].packed.shape[-3:]) * parts[0].packed.item_size
            multiplying = panel_bytes / (AMX_TILE.columns * AMX_STEP) * amx.CYCLES_A_STEP
            self._amx_fields = amx.header_fields(b, self._rows, panel_bytes, self._weight_bytes)
        per_result = multiplying + formula_cycles(b, self._formula)
        self._cycles = typical(p.out.size) * per_result + self._weight_bytes / _WEIGHT_BYTES_A_CYCLE

    def _has_short_runs(self) -> bool:
        """A first convolution's few channels make runs that are over before a loop has got going."""
        p, weights = self._p, self._weights
        if not (isinstance(p, Convolution) and p.weights.is_constant) or weights.row_terms or p.groups > 1:
            return False
        vectors = max(ceil_divide(part.tile.columns, self._b.target.lanes) for part in weights.parts)
        few = self._taps * self._depth <= LONGEST_SERIAL_SUM and self._steps * vectors <= _MOST_UNROLLED
        return few and is_stem(p)

    def _upcoming(self) -> tuple[Any, Size]:
        """See MultiplyHeader. Staging or transforming a large image would otherwise wait for memory."""
        p = self._p
        image = p.original if isinstance(p, Transformed) else p
        x, cached = image.x, self._weight_bytes <= 2 * _BLOCK_BYTES
        if not (
            isinstance(image, Convolution) and cached and typical(x.size) * x.item_size > _BEYOND_THE_CACHE
        ):
            return 0, 0
        planes = planes_of(image)
        lines_ahead = 4 * image.window.spans[0] // planes  # a band's, and those that its last windows reach
        start = x.strided((), (), lines_ahead * x.strides[1])
        return self._b.address(start), 256 * (x.size // planes) * x.item_size // self._rows

    def _tap_offsets(self) -> list[Size]:
        """With short runs, the taps share the lines of the source that a tile moves on by."""
        p, offsets = self._p, self._source.tap_offsets
        if not self._short_runs:
            return offsets
        if isinstance(p, Planar):
            places = (divmod(tap, p.x.shape[2]) for tap in range(self._taps))
            return offsets + [line * _CACHE_LINE + plane * p.x.strides[2] * 4 for line, plane in places]
        return offsets + [2 * _CACHE_LINE * tap for tap in range(self._taps)]

    def _row_mask(self) -> int:
        """What a run of x is multiplied with, or masked by, for its row's term. Zeros follow the run."""
        if not self._weights.row_terms:
            return 0
        depth = int(self._depth)
        mask = np.zeros(depth + 4 * self._b.target.lanes, self._weights.arithmetic.weights)
        mask[:depth] = np.resize([1] if self._weights.row_terms == "sums" else [-1, -1, 0, 0], depth)
        return self._b.keep(mask)

    def _kernel_work(self, part: Part, first: int, count: Size) -> Work:
        """For `count` of the part's panels. Its units are rows, group after group."""
        b, source, weights, (tile, panels, packed) = self._b, self._source, self._weights, part
        views, size = [self._p.out, *self._formula.loads], ITEM_SIZE[weights.arithmetic.x]
        if isinstance(self._p, Convolution):  # its groups become the batch
            views = [v.reshape((self._rows, self._groups, self._columns)).transpose((1, 0, 2)) for v in views]
        if not is_fixed(panels.panels):  # the sums start from zeros, of which there are enough for any size
            panels = panels._replace(panels=ceil_divide(self._initial.shape[1], tile.columns))
        panel_items, initial = math.prod(packed.shape[-3:]), panels.spread(self._initial)
        panel_bytes = panel_items * packed.item_size
        # Where each matrix of the batch has its first panel, as a view for `four_axes` to walk.
        matrices = packed.strided(
            (*packed.shape[:-4], 1, 1), (*packed.strides[:-4], 0, 0), first * panel_items
        )
        # While the rows go by, the turns of the inner loop fetch the next block between them.
        turns = (
            typical(ceil_divide(views[0].shape[-2], tile.rows) * self._taps * self._steps) / _STEPS_A_PREFETCH
        )
        (upcoming, upcoming_row), fetched = self._upcoming(), typical(panel_bytes)
        if typical(upcoming_row):
            fetched = typical(upcoming_row) * typical(self._rows) // (256 * self._groups * typical(count))
        tap_offsets, row_mask, params = b.params(self._tap_offsets()), self._row_mask(), []
        for x, w, *block in four_axes([source.x, matrices.broadcast((*views[0].shape[:-2], 1, 1)), *views]):
            header = MultiplyHeader(
                planes=block[0].shape[1],
                rows=block[0].shape[2],
                columns=self._columns,
                x=b.address(x),
                x_outer=x.strides[0] * size,
                x_plane=x.strides[1] * size,
                x_row=x.strides[2] * size,
                **source.skips._asdict(),
                tap_offsets=tap_offsets,
                taps=self._taps,
                depth=self._steps * self._group * size,
                weights=b.address(w),
                weights_outer=w.strides[0] * packed.item_size,
                weights_plane=w.strides[1] * packed.item_size,
                initial=b.keep(initial).plus(first * tile.columns * initial.itemsize),
                initial_plane=initial.strides[0] if self._groups > 1 else 0,
                first_column=panels.first_column + first * tile.columns,
                panels=count,
                panel_bytes=panel_bytes,
                block_panels=max(_BLOCK_BYTES // typical(panel_bytes), 1),
                prefetch_step=min(math.ceil(fetched / turns), _CACHE_LINE),
                upcoming=upcoming,
                upcoming_row=upcoming_row,
                row_mask=row_mask,
                weight_offset=weights.offset,
            )._replace(**self._amx_fields)
            params.append(b.params(header, self._formula, block))
        narrow = not packed.is_constant or self._columns < tile.columns
        formula = formula_spec(self._formula, views, tiled=True)
        long_sums = self._p.accumulator == F32 and self._taps * self._depth > LONGEST_SERIAL_SUM
        spec: Any = MultiplySpec(
            formula,
            weights.arithmetic,
            tile,
            weights.stored,
            narrow,
            weights.row_terms,
            long_sums,
            self._short_runs,
        )
        if weights.is_for_amx:
            spec = AmxMultiplySpec(formula, weights.arithmetic, weights.row_terms)
        return b.work(spec, params, math.prod(block[0].shape[:3]), 0)

    def work(self, panels: range | None = None, groups: range | None = None) -> Work:
        """Its units are the rows of the output. `panels` count through the parts."""
        kernels, groups, before = [], groups or range(self._groups), 0
        for part in self._weights.parts:
            count = part.panels.panels
            if panels is None:
                kernels.append(self._kernel_work(part, 0, count))
            elif (first := max(panels.start - before, 0)) < (end := min(panels.stop - before, count)):
                kernels.append(self._kernel_work(part, first, end - first))
            before += count
        rows, code = self._rows, self._b.code

        def calls(begin: Number, end: Number, read: Number, write: Number) -> None:
            with self._source.bands(begin, end, read) as (start, stop, window):
                whole = is_known_equal(start, 0) and is_known_equal(
                    stop, rows
                )  # then one call takes all groups
                with code.loop(groups.start, groups.start + 1 if whole else groups.stop) as group:
                    before = group * rows
                    span = before + start, groups.stop * rows if whole else before + stop
                    for kernel in kernels:
                        kernel.calls(*span, window, write)

        return Work(rows, self._cycles, calls, self._granule)

    def tasks(self) -> list[Task]:
        """Threads share whichever is smaller, x or the weights, and split the other."""
        b, rows, panels = self._b, typical(self._rows), sum(x.panels.panels for x in self._weights.parts)
        x_bytes = typical(self._p.x.size) * ITEM_SIZE[self._weights.arithmetic.x]
        if rows >= _FEW_SHARES * self._granule * b.threads:  # the step before has split its rows too
            x_bytes *= HANDOVER_COST
        by_columns = self._weight_bytes > x_bytes and self._p.weights.is_constant
        # Each share of the columns stages x again.
        count = b.task_count(self._cycles, 2 if by_columns and self._source.staged else 4)
        if count == 1 or not is_fixed(panels):
            works = [self.work()]
        elif by_columns and self._groups >= count:
            works = [self.work(groups=share) for share in _shares(self._groups, count)]
        else:
            across = min(count, panels) if by_columns else 1
            if panels < _FEW_SHARES * b.threads and panels % b.threads:  # only equal shares will do
                across = math.gcd(panels, across)
            # Too few rows to give each task a tile: the columns make up for them.
            across = min(max(across, ceil_divide(count * self._granule, rows)), panels, count)
            works = [self.work(share) for share in _shares(panels, across)]
        return [task for work in works for task in b.tasks(work, max(count // len(works), 1))]


def _shares(total: int, count: int) -> list[range]:
    return [range(total * i // count, total * (i + 1) // count) for i in range(count)]
