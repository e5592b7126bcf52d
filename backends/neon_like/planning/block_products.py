"""Plans products with block-quantized weights. One packing serves any number of rows."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armnn_py.backend.weights import Weight
from armnn_py.core.recipes import Step, shuffled
from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import Size, ceil_divide, is_fixed

from ...lowering.expr import flatten
from ...lowering.primitives import BlockProduct, ExpertProduct, Primitive
from ...lowering.support import LONGEST_SERIAL_SUM
from ...lowering.view import F32, U8, U16, View, name_of
from ..codegen.microkernels.floats import in_16_bits
from ..specs import (
    GROUP_HEAD,
    RECORD_HEAD,
    UNPACKED_HEAD,
    BlockProductHeader,
    BlockProductSpec,
    QuantizeBlocksHeader,
    QuantizeBlocksSpec,
)
from ..targets import ARM, MIXED_DOT, SIGNED_DOT, X86, Arithmetic, Target, Tile
from .builder import Builder, Work, formula_spec
from .packing import aligned

_VECTORS = 2  # of columns in a panel
_MOST_ROWS = 6  # of a tile, each of which needs a register for its address
_WIDENING_PAYS_FROM, _UNPACKING_PAYS_FROM = 16, 8  # rows
_PACKED_AT_ONCE = 1 << 20  # bytes of codes, which bounds the copies that packing makes


@dataclass(eq=False, repr=False)
class QuantizeBlocks(Primitive):
    """`out` is [rows, bytes of a row's records]."""

    x: View
    spec: QuantizeBlocksSpec


def _block_size(p: BlockProduct) -> int:
    return p.codes.shape[2] * 8 // p.bits


def _has_whole_terms(p: BlockProduct, target: Target) -> bool:
    """Arm's kernels multiply a block's term and its zero point in 16 bits."""
    if not (p.quantize_input and target.architecture == ARM and p.bits <= 4):
        return False
    zeros = p.zeros.array() if p.zeros else np.zeros(0)
    are_codes = np.array_equal(zeros, zeros.astype(np.uint8) & 2**p.bits - 1)
    return _block_size(p) % 16 == 0 and _block_size(p) <= 256 and are_codes


def _rows_together(p: BlockProduct) -> Size:
    """Those that have the same weights."""
    return p.group if isinstance(p, ExpertProduct) else p.out.shape[0]


class _BlockWay(NamedTuple):
    """See BlockProductSpec."""

    dot: Arithmetic | None
    whole_terms: bool = False
    grouped_rows: int = 0


def _way(b: Builder, p: BlockProduct) -> _BlockWay:
    """Codes of 8 bits would saturate the multiplies of plain AVX, and are too large for signed ones."""
    target, sources = b.target, [p.codes, *([p.zeros] if p.zeros else [])]
    key = "whole terms", p.bits, p.quantize_input, target.architecture
    if b.program.cached(sources, key, lambda: _has_whole_terms(p, target)):
        unpacks = target.dot and typical(_rows_together(p)) >= _UNPACKING_PAYS_FROM
        return _BlockWay(SIGNED_DOT, True, (2 if "i8mm" in target.features else 1) if unpacks else 0)
    if not p.quantize_input or (p.bits == 8 and target.dot != MIXED_DOT):
        return _BlockWay(None)
    return _BlockWay(target.dot or (MIXED_DOT if target.architecture == X86 else None))


def with_quantized_inputs(b: Builder, primitives: list[Primitive]) -> list[Primitive]:
    """Products that read the same x share its records."""
    steps: list[Primitive] = []
    records: dict[tuple[View, QuantizeBlocksSpec], View] = {}
    for p in primitives:
        if isinstance(p, BlockProduct) and (way := _way(b, p)).dot:
            zero = 1 if way.whole_terms else 0 if p.zeros else 2 ** (p.bits - 1)
            spec = QuantizeBlocksSpec(_block_size(p), zero, together := way.grouped_rows)
            if (p.x, spec) not in records:
                head, rows = GROUP_HEAD // together if together else RECORD_HEAD, p.x.shape[0]
                rows = ceil_divide(rows, together) * together if together else rows
                shape = rows, p.codes.shape[1] * (head + spec.block_size)
                records[p.x, spec] = b.program.empty(shape, U8)
                steps.append(QuantizeBlocks(records[p.x, spec], p.x, spec, layers=p.layers))
            p.x = records[p.x, spec]
        steps.append(p)
    return steps


def quantize_blocks_work(b: Builder, p: QuantizeBlocks) -> Work:
    blocks = p.x.shape[1] // p.spec.block_size
    params = b.params(QuantizeBlocksHeader(b.address(p.x), b.address(p.out), blocks))
    return b.work(p.spec, [params], p.x.size // p.spec.block_size, typical(p.x.size))


def _places(bits: int) -> list[int]:
    """Where BlockProductSpec has each of a word's codes, which the layer has in order."""
    return [code % 4 * 8 // bits + code // 4 for code in range(32 // bits)]


def _regrouped(codes: np.ndarray, bits: int, back: bool = False) -> np.ndarray:
    places = np.argsort(_places(bits)).tolist() if back else _places(bits)
    return codes if bits == 8 else shuffled(codes, places)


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


def _packing_steps(packed: np.ndarray, bits: int) -> list[Step]:
    """`_pack` as a recipe, from the codes. It takes the scales and zeros as they are packed."""
    panels, blocks, words, width, _ = packed["codes"].shape
    heads = packed.view(U8).reshape(panels, blocks, -1)[..., : -4 * words * width]
    return [
        *[("shuffle", _places(bits))] * (bits < 8),
        ("pad", (panels * width, blocks, 4 * words)),
        ("view", "uint32", (panels, width, blocks, words)),
        ("transpose", (0, 2, 3, 1)),
        ("view", "uint8", (panels, blocks, 4 * words * width)),
        ("prepend", heads.copy()),
    ]


def _pack(b: Builder, p: BlockProduct, width: int) -> _Panels:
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
    b.program.note_derivation(panels.array, p.codes, lambda: _packing_steps(panels.array, p.bits))
    for name, view in sources.items():
        if view and view.is_whole and isinstance(view.buffer.value, Weight):
            view.buffer.value.let_go(functools.partial(panels.unpack, name, view.dtype))
    return panels


def block_product_work(b: Builder, p: BlockProduct) -> Work:
    (rows, columns), blocks, width = p.out.shape, p.codes.shape[1], _VECTORS * b.target.lanes
    sources = [view for view in (p.codes, p.scales, p.zeros) if view]
    packed = b.program.cached(sources, ("blocks", p.bits, width), lambda: _pack(b, p, width)).array
    formula, row_bytes = flatten(p.epilogue), p.x.shape[1] * p.x.item_size
    (dot, whole_terms, grouped_rows), depth = _way(b, p), blocks * _block_size(p)
    together, chosen = _rows_together(p), p.chosen if isinstance(p, ExpertProduct) else None
    widens = not dot and typical(together) >= _WIDENING_PAYS_FROM and depth <= LONGEST_SERIAL_SUM
    # A row has its totals in registers and, unless widened, a block's sums. Four more hold weights and x.
    fitting = (b.target.registers - 4) // (_VECTORS if widens else 2 * _VECTORS)
    height = 1 if together == 1 else min(fitting, _MOST_ROWS + 2 * widens)
    if is_fixed(together):  # the last tile computes as many rows as the others
        height = ceil_divide(together, ceil_divide(together, height))
    if whole_terms and together != 1:  # x has a register a row; without `sdot` a block's sums have two each
        height = 6 if grouped_rows == 2 else 4 if b.target.dot else 3
    if grouped_rows:
        widens, height = True, max(height, grouped_rows)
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
        whole_terms,
        grouped_rows,
        chosen is not None,
    )
    band = (
        max(
            b.blocking.records_band // typical(row_bytes) // height,
            16 if grouped_rows else 32 if widens else 4,
        )
        * height
    )
    widened = b.scratch_address(
        (blocks * UNPACKED_HEAD + width * depth if dot else 4 * width * depth) * widens
    )
    panels, experts = ceil_divide(columns, width), b.address(chosen or p.x)
    band = together if chosen else band
    header = BlockProductHeader(
        b.address(p.x), row_bytes, rows, band, columns, blocks, b.keep(packed), panels, widened, experts
    )
    products = typical(p.out.size) * depth
    cycles = products / (b.target.lanes * (4 if dot else 1)) + panels * packed[0].nbytes / 16
    return b.work(spec, [b.params(header, formula, views)], ceil_divide(rows, band) * panels, cycles)
