"""How a product on AMX reaches its x, and what it keeps in which cache."""

from __future__ import annotations

import itertools
import math
from typing import Any

from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import Size, ceil_divide, is_fixed

from ...lowering.primitives import Convolution, MatMul, Primitive
from ...lowering.view import ITEM_SIZE
from ..specs import AMX_SHARE_BITS, AmxMultiplySpec, FormulaSpec
from ..targets import AMX_ROWS, AMX_STEP, AMX_TILE
from .builder import Builder
from .chains import BandChain
from .products import Multiply, packed_weights
from .sources import Needs
from .weights import Multiplied, Part

_NEAR_BAND, _FAR_BAND = 16 << 10, 512 << 10  # bytes of x, for the first-level cache and for the second
_CYCLES_A_STEP = 80 / math.prod(AMX_TILE)  # for each result; 64 if the registers never waited for loads
_LEAST_FILLED = 0.75  # of a register's rows; below this, gathering x pays


class AmxMultiply(Multiply):
    def _prepare(self) -> float:
        packed, size = self._weights.parts[0].packed, ITEM_SIZE[self._weights.arithmetic.x]
        self._panel_bytes = math.prod(packed.shape[-3:]) * packed.item_size
        self._group, self._near = 1, self._weight_bytes <= self._b.blocking.far_weights
        self._row_bytes = self._panel_bytes // AMX_TILE.columns
        band = 4 * AMX_TILE.rows if self._near else _FAR_BAND * self._taps // self._row_bytes
        self._find_x(Needs(self._weights.arithmetic, 1, AMX_TILE.rows, max(band, AMX_TILE.rows), False))
        skips, whole_steps = self._source.skips, self._depth * size % AMX_STEP == 0
        line = typical(skips.line_rows) if typical(skips.line_skip) or typical(skips.image_skip) else AMX_ROWS
        height = ceil_divide(line, ceil_divide(line, AMX_ROWS))
        self._gathers = bool(self._weights.row_terms) or not whole_steps or height < _LEAST_FILLED * AMX_ROWS
        self._height = AMX_ROWS if self._gathers or not is_fixed(skips.line_rows) else height
        self._granule = 2 * self._height
        self._band = self._band_fields()
        return self._row_bytes / AMX_STEP * _CYCLES_A_STEP

    def _band_fields(self) -> dict[str, Any]:
        """Weights that come from beyond the cache want a band of many rows."""
        row_bytes = self._row_bytes // self._taps
        if self._gathers:  # with room for zeros and a term. An odd number of lines spreads over the cache.
            row_bytes = (self._row_bytes + 2 * AMX_STEP) | AMX_STEP
        room = _NEAR_BAND if self._near and self._gathers else _FAR_BAND
        needed = ceil_divide(typical(self._rows), self._granule)
        bands = ceil_divide(needed, max(room // (self._granule * row_bytes), 1))
        rows = ceil_divide(needed, bands) * self._granule
        fields = {"band_rows": rows, "strip_rows": self._height}
        if self._gathers:
            fields |= {"gathered": self._b.scratch_address(rows * row_bytes), "gathered_row": row_bytes}
        return fields

    def _fetching(self, part: Part, rows: Size, count: Size) -> dict[str, Any]:
        """A band's tiles share out the fetching of the next block."""
        steps, rows = self._row_bytes // AMX_STEP, min(typical(rows), self._band["band_rows"])
        is_cold = not self._near or typical(self._rows) <= 4 * rows
        return self._band | {
            "block_panels": min(max(self._b.blocking.weights // self._panel_bytes, 1), typical(count)),
            "prefetch_step": ceil_divide(AMX_TILE.columns * self._granule, rows) * AMX_STEP * is_cold,
            "upcoming": self._b.address(self._b.next_weights.get(self._p, part.packed)),
            "finished_a_step": ceil_divide(AMX_TILE.rows << AMX_SHARE_BITS, steps),
        }

    def _spec(self, formula: FormulaSpec, part: Part) -> Any:
        return AmxMultiplySpec(formula, self._weights.arithmetic, self._weights.row_terms)


def link_products(b: Builder, steps: list[Primitive]) -> None:
    """Tells each product on AMX of the next one's weights. With threads, nobody knows who will need which."""
    if not b.target.has_amx or b.threads > 1:
        return
    links = [p for step in steps for p in (step.links if isinstance(step, BandChain) else [step])]
    products = [p for p in links if isinstance(p, MatMul | Convolution) and p not in b.packed_at_run_time]
    for p, following in itertools.pairwise(products):
        b.next_weights[p] = packed_weights(b, following).parts[0].packed


def planned(b: Builder, p: Multiplied) -> Multiply:
    weights = packed_weights(b, p)
    return (Multiply if weights.microkernel.loop else AmxMultiply)(b, p, weights)
