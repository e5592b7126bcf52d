"""Plans products with block-quantized weights. One packing serves any number of rows."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armnn_py.backend.weights import Weight
from armnn_py.dims import ceil_divide
from armnn_py.sizes import typical

from ...lowering.expr import flatten
from ...lowering.primitives import BlockProduct, Primitive
from ...lowering.support import LONGEST_SERIAL_SUM
from ...lowering.view import F32, U8, U16, View, name_of
from ..specs import (
    RECORD_HEAD,
    BlockProductHeader,
    BlockProductSpec,
    QuantizeBlocksHeader,
    QuantizeBlocksSpec,
)
from ..targets import MIXED_DOT, Arithmetic, Target, Tile
from .builder import Builder, Work, formula_spec
from .packing import aligned, in_16_bits

_VECTORS = 2  # of columns in a panel
_MOST_ROWS = 6  # of a tile, each of which needs a register for its address
_WIDENING_PAYS_FROM = 16  # rows
_BAND_BYTES = 128 << 10  # of x, which stay in the second-level cache while the panels go by
_PACKED_AT_ONCE = 1 << 20  # bytes of codes, which bounds the copies that packing makes


@dataclass(eq=False, repr=False)
class QuantizeBlocks(Primitive):
    """`out` is [rows, bytes of a row's records]."""

    x: View
    spec: QuantizeBlocksSpec


def _block_size(p: BlockProduct) -> int:
    return p.codes.shape[2] * 8 // p.bits


def _dot(p: BlockProduct, target: Target) -> Arithmetic | None:
    """Codes of 8 bits would saturate the multiplies of plain AVX, and are too large for signed ones."""
    if not p.quantize_input or (p.bits == 8 and target.dot != MIXED_DOT):
        return None
    return target.dot or (MIXED_DOT if target.saturating_tiles else None)


def with_quantized_inputs(b: Builder, primitives: list[Primitive]) -> list[Primitive]:
    """Products that read the same x share its records."""
    steps: list[Primitive] = []
    records: dict[tuple[View, QuantizeBlocksSpec], View] = {}
    for p in primitives:
        if isinstance(p, BlockProduct) and _dot(p, b.target):
            spec = QuantizeBlocksSpec(_block_size(p), 0 if p.zeros else 2 ** (p.bits - 1))
            if (p.x, spec) not in records:
                shape = p.x.shape[0], p.codes.shape[1] * (RECORD_HEAD + spec.block_size)
                records[p.x, spec] = b.program.empty(shape, U8)
                steps.append(QuantizeBlocks(records[p.x, spec], p.x, spec, layers=p.layers))
            p.x = records[p.x, spec]
        steps.append(p)
    return steps


def quantize_blocks_work(b: Builder, p: QuantizeBlocks) -> Work:
    params = b.params(QuantizeBlocksHeader(b.address(p.x), b.address(p.out)))
    return b.work(p.spec, [params], p.x.size // p.spec.block_size, typical(p.x.size))


def _regrouped(codes: np.ndarray, bits: int, back: bool = False) -> np.ndarray:
    """Between the layer's order of a word's codes and BlockProductSpec's. The last axis has its bytes."""
    if bits == 8:
        return codes
    each, words = 8 // bits, np.ascontiguousarray(codes).view("<u4")
    moved = np.zeros_like(words)
    for code in range(4 * each):
        shifts = code * bits, code % 4 * 8 + code // 4 * bits
        moved |= (words >> np.uint32(shifts[back]) & np.uint32(2**bits - 1)) << np.uint32(shifts[not back])
    return moved.view(np.uint8)


class _Panels(NamedTuple):
    """Of a structured array [panels, blocks], whose fields have a last axis of columns, or of their bytes."""

    array: np.ndarray
    columns: int
    bits: int

    def unpack(self, name: str, dtype: str) -> np.ndarray:
        field = self.array[name]
        if name == "codes":
            field = _regrouped(field, self.bits, back=True).transpose(0, 3, 1, 2, 4)
        else:
            field = field.swapaxes(1, 2)
            field = (field.astype(np.uint32) << 16).view(F32) if field.dtype == U16 else field
        return field.reshape(field.shape[0] * field.shape[1], -1)[: self.columns].astype(dtype)


def _pack(p: BlockProduct, width: int) -> _Panels:
    sources = {"scales": p.scales, "zeros": p.zeros, "codes": p.codes}
    arrays = {name: view.array() for name, view in sources.items() if view}
    if (halves := in_16_bits(arrays["scales"])) is not None:  # as those of a model trained in 16 bits are
        arrays["scales"] = halves
    (columns, blocks, size), fields = p.codes.shape, [("scales", name_of(arrays["scales"].dtype), (width,))]
    if p.zeros:
        whole = np.array_equal(arrays["zeros"], arrays["zeros"].astype(np.uint8))
        fields.append(("zeros", U8 if whole else p.zeros.dtype, (width,)))
    record = np.dtype([*fields, ("codes", U8, (size // 4, width, 4))])
    panels = _Panels(aligned((ceil_divide(columns, width), blocks), record), columns, p.bits)
    step = max(_PACKED_AT_ONCE // (width * blocks * size), 1)
    for first in range(0, len(panels.array), step):
        for name, array in arrays.items():
            part = array[first * width : (first + step) * width]
            part = np.pad(part, [(0, -len(part) % width)] + [(0, 0)] * (part.ndim - 1))
            if name == "codes":
                part = _regrouped(part.reshape(-1, width, blocks, size // 4, 4), p.bits).transpose(
                    0, 2, 3, 1, 4
                )
            else:
                part = part.reshape(-1, width, blocks).swapaxes(1, 2)
            panels.array[name][first : first + step] = part
    for name, view in sources.items():
        if view and view.is_whole and isinstance(view.buffer.value, Weight):
            view.buffer.value.let_go(functools.partial(panels.unpack, name, view.dtype))
    return panels


def block_product_work(b: Builder, p: BlockProduct) -> Work:
    (rows, columns), blocks, width = p.out.shape, p.codes.shape[1], _VECTORS * b.target.lanes
    sources = [view for view in (p.codes, p.scales, p.zeros) if view]
    packed = b.program.cached(sources, ("blocks", p.bits, width), lambda: _pack(p, width)).array
    formula, dot, row_bytes = flatten(p.epilogue), _dot(p, b.target), p.x.shape[1] * p.x.item_size
    depth = blocks * _block_size(p)
    widens = not dot and typical(rows) >= _WIDENING_PAYS_FROM and depth <= LONGEST_SERIAL_SUM
    # A row has its totals in registers and, unless widened, a block's sums. Four more hold weights and x.
    fitting = (b.target.registers - 4) // (_VECTORS if widens else 2 * _VECTORS)
    height = 1 if rows == 1 else min(fitting, _MOST_ROWS + 2 * widens)
    views = [p.out, *formula.loads]
    zeros = name_of(packed.dtype["zeros"].base) if p.zeros else ""
    spec = BlockProductSpec(
        formula_spec(formula, views, tiled=True),
        Tile(height, width),
        p.bits,
        _block_size(p),
        name_of(packed.dtype["scales"].base),
        zeros,
        dot,
        widens,
    )
    band = max(_BAND_BYTES // typical(row_bytes) // height, 32 if widens else 4) * height
    widened = b.scratch_address(4 * width * depth * widens)
    header = BlockProductHeader(
        b.address(p.x), row_bytes, rows, band, columns, blocks, b.keep(packed), len(packed), widened
    )
    products = typical(p.out.size) * depth
    cycles = products / (b.target.lanes * (4 if dot else 1)) + packed.nbytes / 16
    return b.work(spec, [b.params(header, formula, views)], ceil_divide(rows, band) * len(packed), cycles)
