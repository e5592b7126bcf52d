"""Plans convolutions and matrix products onto the tiled multiply."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import Size, ceil_divide, is_fixed

from ...lowering.expr import flatten
from ...lowering.primitives import Convolution, MatMul
from ...lowering.support import LONGEST_SERIAL_SUM
from ...lowering.view import F16, F32, ITEM_SIZE
from ..abi import Task
from ..specs import KEPT_TERMS, FormulaSpec, MultiplyHeader, MultiplySpec
from ..targets import ARM, CACHE_LINE, Tile
from .builder import HANDOVER_COST, Builder, Work, formula_spec, four_axes
from .depth_parts import DepthPart, depth_parts
from .maps import formula_cycles
from .neon_formulas import with_bounded_sums
from .packing import without_bias
from .routines import Number, is_known_equal
from .sources import Needs, Planar, image_source, matrix_source, planes_of
from .stems import is_stem
from .weights import Multiplied, Packed, Part, Transformed, matrix_shape, pack_constant_weights

# A band of x reads all the weights. So many tiles of rows repay that, from the cache and from beyond it.
_TILES_A_BAND, _TILES_A_BAND_OF_LARGE_WEIGHTS = 4, 32
_TILES_A_TASK_OF_FAR_WEIGHTS = 20
_LONGEST_SERIAL_SUMS = {F32: LONGEST_SERIAL_SUM, F16: 1024}
_FAR_RESULTS = 1 << 20  # bytes, of the output and of what the epilogue loads
_MOST_UNROLLED = 36  # multiplies for each row of a tile
_WEIGHT_BYTES_A_CYCLE = 32
_ANOTHER_KERNEL = 1.04
_FEW_SHARES = 4  # of tiles or panels for each thread: with fewer, an uneven split leaves threads idle


def packed_weights(b: Builder, p: Multiplied) -> Packed:
    return b.packed_at_run_time.get(p) or pack_constant_weights(b, p)


class Multiply:
    """A product's packed weights and staged x, from which work over any share of its columns is made."""

    def __init__(self, b: Builder, p: Multiplied, weights: Packed) -> None:
        self._b, self._p, self._weights = b, p, weights
        self._groups = p.groups if isinstance(p, Convolution) else 1
        self._taps, self._depth, self._columns = matrix_shape(p)
        self._rows = math.prod(p.out.shape[:-1])
        epilogue, bias = without_bias(p)
        if b.target.architecture == ARM:
            epilogue, bias = with_bounded_sums(epilogue, bias, weights.sums)
        self._formula = flatten(epilogue)
        terms = np.reshape(weights.column_terms, -1) if np.ndim(weights.column_terms) else 0
        self._initial = (bias - terms).reshape(self._groups, -1)
        self._weight_bytes = sum(typical(part.packed.buffer.size) for part in weights.parts)
        self._group = weights.arithmetic.group  # elements of x that are read together
        self._short_runs: tuple[int, ...] = ()
        per_result = self._prepare() + formula_cycles(b, self._formula)
        self._depth_parts = depth_parts(b, p, weights, epilogue, self._steps)
        self._cycles = typical(p.out.size) * per_result + self._weight_bytes / _WEIGHT_BYTES_A_CYCLE

    @property
    def _steps(self) -> Size:
        return ceil_divide(self._depth, self._group)

    def _prepare(self) -> float:
        """Settles the tiles and the source of x. Gives the cycles that one result's products take."""
        weights, lanes, short_runs = self._weights, self._b.target.lanes, self._has_short_runs()
        parts = [part._replace(tile=self._fitted(part.tile, short_runs)) for part in weights.parts]
        self._weights, self._granule = weights._replace(parts=parts), parts[0].tile.rows
        size, cached = ITEM_SIZE[weights.arithmetic.x], self._weight_bytes <= self._b.blocking.cached_weights
        together = 4 * lanes // size if weights.row_terms else self._group  # a term sums whole vectors of x
        band = self._granule * (_TILES_A_BAND if cached else _TILES_A_BAND_OF_LARGE_WEIGHTS)
        self._find_x(Needs(weights.arithmetic, together, self._granule, band, short_runs))
        if short_runs:
            self._short_runs = int(self._steps * self._group * size), int(self._source.x.strides[-2] * size)
        instructions = typical(self._taps * self._steps) * weights.microkernel.cost
        return instructions / (2 * lanes)  # a core multiplies two vectors a cycle

    def _find_x(self, needs: Needs) -> None:
        b, p = self._b, self._p
        self._source = matrix_source(b, p, needs) if isinstance(p, MatMul) else image_source(b, p, needs)

    def _has_short_runs(self) -> bool:
        """A first convolution's few channels make runs that are over before a loop has got going."""
        p, weights = self._p, self._weights
        if not (isinstance(p, Convolution) and p.weights.is_constant) or weights.row_terms or p.groups > 1:
            return False
        columns = max(part.tile.columns for part in weights.parts)
        vectors = ceil_divide(columns * weights.microkernel.cost, self._b.target.lanes)
        few = self._taps * self._depth <= LONGEST_SERIAL_SUM and self._steps * vectors <= _MOST_UNROLLED
        return few and is_stem(p)

    def _fitted(self, tile: Tile, short_runs: bool) -> Tile:
        """With the rows that leave least of the last tile empty, if that is worth another kernel.

        Short runs need no register for a row's address, so their tiles can be as high as the sums allow.
        """
        p, target, arithmetic = self._p, self._b.target, self._weights.arithmetic
        vectors = ceil_divide(tile.columns * arithmetic.lanes_a_column, target.lanes)
        rows = p.out.shape[-2]
        if tile.rows <= (least := self._weights.microkernel.least_rows):
            return tile
        if short_runs and target.has_masks and isinstance(p, Convolution) and arithmetic.lanes_a_column == 1:
            rows, heights = p.positions[2], range(tile.rows, min((target.registers - 2) // vectors, 17))
        else:
            heights = range(tile.rows - least, tile.rows + 1, least)
        if not is_fixed(rows):
            return tile

        def cost(height: int) -> float:
            other = 1 if height == tile.rows else _ANOTHER_KERNEL
            return ceil_divide(rows, height) * (height + (4 / vectors if short_runs else 0.3)) * other

        return Tile(min(heights, key=cost, default=tile.rows), tile.columns)

    def _upcoming(self) -> tuple[Any, Size]:
        """See MultiplyHeader. Staging or transforming a large image would otherwise wait for memory."""
        p = self._p
        image = p.original if isinstance(p, Transformed) else p
        x, cached = image.x, self._weight_bytes <= self._b.blocking.cached_weights
        if not (
            isinstance(image, Convolution)
            and cached
            and typical(x.size) * x.item_size > self._b.blocking.far_image
        ):
            return 0, 0
        planes = planes_of(image)
        lines_ahead = 4 * image.window.spans[0] // planes  # a band's, and those that its last windows reach
        start = x.strided((), (), lines_ahead * x.strides[1])
        return self._b.address(start), 256 * (x.size // planes) * x.item_size // self._rows

    def _results_are_far(self) -> bool:
        views = [self._p.out, *self._formula.loads]
        stored = [view.unrepeated() for view in views if view.buffer not in self._b.windowed]
        return sum(typical(view.size) * view.item_size for view in stored) > _FAR_RESULTS

    def _tap_offsets(self) -> list[Size]:
        """With short runs, the taps share the lines of the source that a tile moves on by."""
        p, offsets = self._p, self._source.tap_offsets
        if not self._short_runs:
            return offsets
        if isinstance(p, Planar):
            places = (divmod(tap, p.x.shape[2]) for tap in range(self._taps))
            return offsets + [line * CACHE_LINE + plane * p.x.strides[2] * 4 for line, plane in places]
        return offsets + [2 * CACHE_LINE * tap for tap in range(self._taps)]

    def _row_mask(self) -> int:
        """What a run of x is multiplied with, or masked by, for its row's term. Zeros follow the run."""
        if not self._weights.row_terms:
            return 0
        depth = int(self._depth)
        mask = np.zeros(depth + 4 * self._b.target.lanes, self._weights.arithmetic.weights)
        mask[:depth] = np.resize([1] if self._weights.row_terms == "sums" else [-1, -1, 0, 0], depth)
        return self._b.keep(mask)

    def _fetching(self, part: Part, rows: Size, count: Size) -> dict[str, Any]:
        """Of a header. While the rows go by, the turns of the inner loop share out the next block."""
        panel_bytes = typical(math.prod(part.packed.shape[-3:])) * part.packed.item_size
        way = self._weights
        assert way.microkernel.loop
        unroll = way.microkernel.loop(self._b.target, way.arithmetic, part.tile, way.stored).unroll
        turns = typical(ceil_divide(rows, part.tile.rows) * self._taps * self._steps) / unroll
        (upcoming, upcoming_row), fetched = self._upcoming(), panel_bytes
        if typical(upcoming_row):
            fetched = typical(upcoming_row) * typical(self._rows) // (256 * self._groups * typical(count))
        return {
            "block_panels": max(self._b.blocking.weights // panel_bytes, 1),
            "prefetch_step": min(math.ceil(fetched / turns), CACHE_LINE),
            "upcoming": upcoming,
            "upcoming_row": upcoming_row,
        }

    def _spec(self, formula: FormulaSpec, part: Part) -> Any:
        (name, arithmetic, stored, _, _, row_terms, *_), tile = self._weights, part.tile
        narrow = not part.packed.is_constant or self._columns < tile.columns
        longest = _LONGEST_SERIAL_SUMS.get(self._p.accumulator)
        long_sums = longest is not None and len(self._depth_parts) == 1 and self._taps * self._depth > longest
        extras = row_terms, long_sums, self._short_runs, part.remainders is not None
        return MultiplySpec(formula, name, arithmetic, tile, stored, narrow, *extras)

    def _kernel_work(self, part: Part, first: int, count: Size, each: DepthPart) -> Work:
        """For `count` of the part's panels. Its units are rows, group after group."""
        b, source, weights, (tile, panels, packed, _) = self._b, self._source, self._weights, part
        views, size = [self._p.out, *each.formula.loads], ITEM_SIZE[weights.arithmetic.x]
        if isinstance(self._p, Convolution):  # its groups become the batch
            views = [v.reshape((self._rows, self._groups, self._columns)).transpose((1, 0, 2)) for v in views]
        if not is_fixed(panels.panels):  # the sums start from zeros, of which there are enough for any size
            panels = panels._replace(panels=ceil_divide(self._initial.shape[1], tile.columns))
        starts = np.zeros_like(self._initial) if each.first else self._initial
        panel_items, initial = math.prod(packed.shape[-3:]), panels.spread(starts)
        panel_bytes = panel_items * packed.item_size
        skipped = each.first * packed.shape[-1]
        # Where each matrix of the batch has its first panel, as a view for `four_axes` to walk.
        matrices = packed.strided(
            (*packed.shape[:-4], 1, 1), (*packed.strides[:-4], 0, 0), first * panel_items + skipped
        )
        fields = self._fetching(part, views[0].shape[-2], count)
        if len(self._depth_parts) > 1:  # only within a block do the panels follow each other
            fields["block_panels"] = 1
        fields["fetches_results"] = int(self._results_are_far())
        fields["kept_terms"] = b.scratch_address(4 * (KEPT_TERMS + tile.rows) * bool(weights.row_terms))
        if part.remainders:
            bounds, steps = map(b.keep, part.remainders)
            fields |= {"remainder_bounds": bounds.plus(4 * first), "remainders": steps}
        tap_offsets = b.params([at + each.first * self._group * size for at in self._tap_offsets()])
        row_mask, params = self._row_mask(), []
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
                depth=each.steps * self._group * size,
                weights=b.address(w),
                weights_outer=w.strides[0] * packed.item_size,
                weights_plane=w.strides[1] * packed.item_size,
                initial=b.keep(initial).plus(first * tile.columns * initial.itemsize),
                initial_plane=initial.strides[0] if self._groups > 1 else 0,
                first_column=panels.first_column + first * tile.columns,
                panels=count,
                panel_bytes=panel_bytes,
                row_mask=row_mask,
                weight_offset=weights.offset,
                **fields,
            )
            params.append(b.params(header, each.formula, block))
        spec = self._spec(formula_spec(each.formula, views, tiled=True), part)
        return b.work(spec, params, math.prod(block[0].shape[:3]), 0)

    def work(self, panels: range | None = None, groups: range | None = None) -> Work:
        """Its units are the rows of the output. `panels` count through the parts."""
        kernels, groups, before = [], groups or range(self._groups), 0
        for part in self._weights.parts:
            count = part.panels.panels
            if panels is None:
                kernels += [self._kernel_work(part, 0, count, each) for each in self._depth_parts]
            elif (first := max(panels.start - before, 0)) < (end := min(panels.stop - before, count)):
                kernels += [self._kernel_work(part, first, end - first, each) for each in self._depth_parts]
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
        # Each share of the rows reads all the weights. From beyond the cache, only many rows repay that.
        far = self._weight_bytes > b.blocking.far_weights and self._groups == 1
        most_down = rows // (_TILES_A_TASK_OF_FAR_WEIGHTS * self._granule) if far else rows
        if min(most_down, rows // (_FEW_SHARES * self._granule)) >= b.threads:
            x_bytes *= HANDOVER_COST  # the step before has split its rows too
        by_columns = self._weight_bytes > x_bytes and self._p.weights.is_constant
        # Each share of the columns stages x again.
        count = b.task_count(self._cycles, 2 if by_columns and self._source.staged else 4)
        if not by_columns:
            count = min(count, max(most_down // b.threads, 1) * b.threads)
        count = b.without_stragglers(count)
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
        each = max(count // len(works), 1)
        return [task for work in works for task in b.tasks(work, each, is_share=len(works) > 1)]


def _shares(total: int, count: int) -> list[range]:
    return [range(total * i // count, total * (i + 1) // count) for i in range(count)]
