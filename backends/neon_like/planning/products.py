"""Plans convolutions and matrix products onto the tiled multiply."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ...lowering.expr import flatten
from ...lowering.primitives import Convolution, MatMul
from ...lowering.support import LONGEST_SERIAL_SUM
from ...lowering.view import F32, ITEM_SIZE
from ..specs import Call, MultiplyHeader, MultiplySpec
from .builder import HANDOVER_COST, Builder, Work, formula_spec, four_axes
from .maps import formula_cycles
from .packing import without_bias
from .sources import Needs, image_source, matrix_source
from .weights import Multiplied, Packed, Part, matrix_shape, pack_constant_weights

_BLOCK_BYTES = 96 << 10  # of weights: this and the next block fit the second-level cache


class Multiply:
    """A product's packed weights and staged x, from which work over any share of its columns is made."""

    def __init__(self, b: Builder, p: Multiplied) -> None:
        self._b, self._p = b, p
        self._weights: Packed = b.packed_at_run_time.get(p) or pack_constant_weights(b, p)
        arithmetic, parts = self._weights.arithmetic, self._weights.parts
        self._groups = p.groups if isinstance(p, Convolution) else 1
        self._taps, self._depth, self._columns = matrix_shape(p)
        self._rows, self._steps = p.out.size // p.out.shape[-1], -(-self._depth // arithmetic.group)
        epilogue, bias = without_bias(p)
        self._formula = flatten(epilogue)
        terms = np.reshape(self._weights.column_terms, -1) if np.ndim(self._weights.column_terms) else 0
        self._initial = (bias - terms).reshape(self._groups, -1)
        self._weight_bytes = sum(part.packed.buffer.size for part in parts)
        self._panels, self._granule = sum(part.panels.panels for part in parts), parts[0].tile.rows
        vector = 4 * b.target.lanes // ITEM_SIZE[arithmetic.x]
        needs = Needs(
            arithmetic,
            vector if self._weights.row_terms else arithmetic.group,
            self._granule,
            self._granule * (32 if self._weight_bytes > 2 * _BLOCK_BYTES else 4),
        )
        self._source = matrix_source(b, p, needs) if isinstance(p, MatMul) else image_source(b, p, needs)
        per_result = self._taps * self._steps / (2 * b.target.lanes) + formula_cycles(b, self._formula)
        self._cycles = p.out.size * per_result + self._weight_bytes / 32

    def _row_mask(self) -> int:
        """What a run of x is multiplied with, or masked by, for its row's term."""
        if not self._weights.row_terms:
            return 0
        mask = np.zeros(self._depth + 4 * self._b.target.lanes, self._weights.arithmetic.weights)
        mask[: self._depth] = np.resize(
            [1] if self._weights.row_terms == "sums" else [-1, -1, 0, 0], self._depth
        )
        return self._b.keep(mask)

    def _kernel_work(self, part: Part, first: int, count: int) -> Work:
        """For `count` of the part's panels. Its units are rows, group after group."""
        b, source, weights, (tile, panels, packed) = self._b, self._source, self._weights, part
        views, size = [self._p.out, *self._formula.loads], ITEM_SIZE[weights.arithmetic.x]
        if isinstance(self._p, Convolution):
            views = [v.reshape((self._rows, self._groups, self._columns)).transpose((1, 0, 2)) for v in views]
        panel_items, initial = math.prod(packed.shape[-3:]), panels.spread(self._initial)
        panel_bytes = panel_items * packed.item_size
        matrices = packed.strided(
            (*packed.shape[:-4], 1, 1), (*packed.strides[:-4], 0, 0), first * panel_items
        )
        # While the rows go by, the turns of the inner loop fetch the next block between them.
        turns = -(-views[0].shape[-2] // tile.rows) * self._taps * self._steps / 4
        params = []
        for x, w, *block in four_axes([source.x, matrices.broadcast((*views[0].shape[:-2], 1, 1)), *views]):
            header = MultiplyHeader(
                planes=block[0].shape[1],
                rows=block[0].shape[2],
                columns=self._columns,
                x=b.address(x),
                x_outer=x.strides[0] * size,
                x_plane=x.strides[1] * size,
                x_row=x.strides[2] * size,
                row_offsets=0 if source.row_offsets is None else b.keep(source.row_offsets),
                tap_offsets=b.keep(source.tap_offsets),
                taps=self._taps,
                depth=self._steps * weights.arithmetic.group * size,
                weights=b.address(w),
                weights_outer=w.strides[0] * packed.item_size,
                weights_plane=w.strides[1] * packed.item_size,
                initial=b.keep(initial) + first * tile.columns * initial.itemsize,
                initial_plane=initial.strides[0] if self._groups > 1 else 0,
                first_column=panels.first_column + first * tile.columns,
                panels=count,
                panel_bytes=panel_bytes,
                block_panels=max(_BLOCK_BYTES // panel_bytes, 1),
                prefetch_step=min(math.ceil(panel_bytes / turns), 64),
                row_mask=self._row_mask(),
                weight_offset=weights.offset,
            )
            params.append(b.params(header, self._formula, block))
        narrow = self._columns < tile.columns or not packed.is_constant
        formula = formula_spec(self._formula, views, tiled=True)
        long_sums = self._p.accumulator == F32 and self._taps * self._depth > LONGEST_SERIAL_SUM
        spec = MultiplySpec(
            formula, weights.arithmetic, tile, weights.stored, narrow, weights.row_terms, long_sums
        )
        return b.work(spec, params, math.prod(block[0].shape[:3]), 0)

    def work(self, panels: range | None = None, groups: range | None = None) -> Work:
        """Its units are the rows of the output."""
        kernels, panels, groups, before = [], panels or range(self._panels), groups or range(self._groups), 0
        for part in self._weights.parts:
            first, end = max(panels.start - before, 0), min(panels.stop - before, part.panels.panels)
            if first < end:
                kernels.append(self._kernel_work(part, first, end - first))
            before += part.panels.panels

        def calls(begin: int, end: int, read: int, write: int) -> list[Call]:
            listed = []
            for band in self._source.bands(begin, end, read):
                listed += band.calls
                spans = [(group * self._rows + band.begin, group * self._rows + band.end) for group in groups]
                if band.end - band.begin == self._rows:
                    spans = [(spans[0][0], spans[-1][1])]
                for span, kernel in itertools.product(spans, kernels):
                    listed += kernel.calls(*span, band.window, write)
            return listed

        return Work(self._rows, self._cycles, calls, self._granule)

    def tasks(self) -> list[list[Call]]:
        """Threads share whichever is smaller, x or the weights, and split the other."""
        threads, x_bytes = self._b.threads, self._p.x.size * ITEM_SIZE[self._weights.arithmetic.x]
        if self._rows >= 4 * self._granule * threads:
            x_bytes *= HANDOVER_COST
        by_columns = self._weight_bytes > x_bytes and self._p.weights.is_constant
        count = self._b.task_count(self._cycles, 2 if by_columns and self._source.staged else 4)
        if by_columns and self._groups >= count:
            works = [self.work(groups=share) for share in _shares(self._groups, count)]
        else:
            across = min(count, self._panels) if by_columns else 1
            if self._panels < 4 * threads and self._panels % threads:
                across = math.gcd(self._panels, across)
            across = min(max(across, -(-count * self._granule // self._rows)), self._panels, count)
            works = [self.work(share) for share in _shares(self._panels, across)]
        return [task for work in works for task in work.tasks(max(count // len(works), 1))]


def _shares(total: int, count: int) -> list[range]:
    return [range(total * i // count, total * (i + 1) // count) for i in range(count)]
