"""Chooses how a product is multiplied (arithmetic and tiles), and packs its weights for that."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from armnn_py.backend.weights import Weight
from armnn_py.dims import ceil_divide
from armnn_py.layers.quantized import to_bfloat16

from ...lowering.primitives import Convolution, MatMul
from ...lowering.view import F16, F32, I8, I16, I64, U16, Buffer, View, name_of
from ..targets import (
    AMX_BYTES,
    AMX_TILE,
    BFLOAT_PAIRS,
    FLOAT,
    INT32,
    INT64,
    MIXED_DOT,
    PAIRS,
    SIGNED_MATRIX,
    Arithmetic,
    Target,
    Tile,
)
from . import amx
from .builder import Builder
from .packing import Panels, in_16_bits, pack_at_run_time, pack_constant, pack_split, unpack_constant
from .remainders import Remainders, few_remainders
from .sources import image_taps, staged_zero

Multiplied = MatMul | Convolution

_CROSSING_PAYS_FROM = 32  # depth and columns
_JOINING_STEPS = 3  # what adding up the lanes of a vector costs, in multiplies
_MOST_PACKED_TWICE = 256 << 10  # bytes. More come from beyond the second-level cache, whatever their panels.


@dataclass(eq=False, repr=False)
class Transformed(Convolution):
    """Has one group for each row of `transform`, which mixes the cells of the weights' window."""

    transform: np.ndarray
    original: Convolution


class Part(NamedTuple):
    tile: Tile
    panels: Panels
    packed: View
    remainders: tuple[np.ndarray, np.ndarray] | None = None  # as `Remainders.packed` gives them


class Packed(NamedTuple):
    arithmetic: Arithmetic
    stored: str
    parts: list[Part]
    column_terms: np.ndarray | int = 0  # taken off each column's sums
    row_terms: str = ""  # see MultiplySpec
    offset: int = 0  # that the packed weights still have
    remainders: Remainders | None = None  # what they lack

    @property
    def is_for_amx(self) -> bool:
        return self.parts[0].tile == AMX_TILE


def matrix_shape(p: Multiplied) -> tuple[int, int, int]:
    """Taps, depth and columns, of one group."""
    if isinstance(p, MatMul):
        return 1, p.x.shape[-1], p.out.shape[-1]
    return *image_taps(p), p.out.shape[-1] // p.groups


def _batch_of_matrices(w: View) -> View:
    """As [*batch, 1 tap, depth, columns], with size 1 where the batch repeats them."""
    batch = [size if stride else 1 for size, stride in zip(w.shape[:-2], w.strides, strict=False)]
    return w.strided((*batch, 1, *w.shape[-2:]), (*w.strides[:-2], 0, *w.strides[-2:]))


def _values(p: Multiplied) -> np.ndarray:
    """Constant weights as [*batch, taps, depth, columns]."""
    if isinstance(p, MatMul):
        return _batch_of_matrices(p.weights).array()
    (taps, depth, columns), values = matrix_shape(p), p.weights.array()
    if isinstance(p, Transformed):
        values = values.reshape(columns, -1, depth).swapaxes(0, 1)
        if p.accumulator == F32:
            values = p.transform @ values.reshape(-1, columns * depth)
        else:  # exactly, for they stay below 2 ** 14
            steps = values - p.original.weight_offsets.astype(F32)[:, None]
            values = (p.transform @ steps.reshape(-1, columns * depth)).astype(I16)
    return values.reshape(p.groups, columns, taps, depth).transpose(0, 2, 3, 1)


def _offsets(p: Multiplied) -> np.ndarray:
    return p.weight_offsets.reshape((p.groups, 1, 1, -1) if isinstance(p, Convolution) else -1)


def _plain_arithmetic(p: Multiplied, target: Target) -> Arithmetic:
    """One that needs nothing worked out from the weights."""
    if p.accumulator in (F32, I64):
        return FLOAT if p.accumulator == F32 else INT64
    short_x = p.x.item_size == 1 or (p.x.dtype == I16 and p.x_offset == 0)
    return target.shorts if short_x and p.weights.item_size == 1 else INT32


def _tiles(target: Target, arithmetic: Arithmetic, one_row: bool) -> tuple[Tile, ...]:
    if arithmetic == INT64:
        return (Tile(2, 4),)
    if arithmetic == SIGNED_MATRIX:
        return target.matrix_tiles
    if one_row:
        return (*(Tile(1, vectors * target.lanes) for vectors in (8, 4, 2, 1)), Tile(1, 4))
    if arithmetic == MIXED_DOT and not target.dot:
        return target.saturating_tiles
    return target.short_tiles if arithmetic == PAIRS else target.tiles


@functools.lru_cache(1024)
def _cover(tiles: tuple[Tile, ...], target: Target, columns: int, steps: int) -> list[tuple[Tile, Panels]]:
    """The cheapest panels of one width, and then of a second for what is left."""

    narrow = 1 if target.has_masks else 24  # storing a part of a tile

    def cost(tile: Tile, count: int) -> float:
        vectors = -(-tile.columns // target.lanes)
        # In multiplies a row: bound by them, by loads or by their latency.
        each = max(vectors, 1 + vectors / tile.rows, 8 / tile.rows) * (1 + 0.04 * tiles.index(tile))
        return count * (steps * each + 2 * vectors + 2 + (narrow if tile.columns > columns else 0))

    options = []
    for tile in tiles:
        whole, rest = divmod(columns, tile.columns)
        options.append(
            (cost(tile, whole + bool(rest)), [(tile, Panels(0, whole + bool(rest), tile.columns))])
        )
        for second in tiles if whole and rest else ():
            first, last = (
                Panels(0, whole, tile.columns),
                Panels(columns - rest, -(-rest // second.columns), second.columns),
            )
            if second.columns <= columns:  # a second kernel must be worth its compilation
                options.append(
                    (1.04 * (cost(tile, whole) + cost(second, last.panels)), [(tile, first), (second, last)])
                )
    return min(options, key=lambda option: option[0])[1]


def pack_run_time_weights(b: Builder, p: Multiplied) -> Packed:
    """Emits the maps that pack them. The tile depends on no size that may be free."""
    arithmetic, (taps, depth, columns) = _plain_arithmetic(p, b.target), matrix_shape(p)
    tile = next(tile for tile in _tiles(b.target, arithmetic, p.out.shape[-2] == 1) if tile.columns <= 32)
    if isinstance(p, Convolution):
        matrix = b.program.reshape(p.weights, (p.groups, columns, taps, depth)).transpose((0, 2, 3, 1))
    else:
        matrix = _batch_of_matrices(p.weights)
    p.weights = pack_at_run_time(
        b.program, matrix, _offsets(p), tile.columns, arithmetic.weights, arithmetic.group
    )
    panels = Panels(0, ceil_divide(columns, tile.columns), tile.columns)
    return Packed(arithmetic, arithmetic.weights, [Part(tile, panels, p.weights)])


def _steps(p: Multiplied) -> np.ndarray:
    """8-bit weights less their offsets."""
    return _values(p) - _offsets(p).astype(np.int16) if p.weight_offsets.any() else _values(p)


def _crossed_products(steps: np.ndarray) -> np.ndarray:
    fours = np.moveaxis(steps, -1, -3).reshape(*steps.shape[:-3], steps.shape[-1], -1, 4)
    low, high = (np.einsum("...k,...k", fours[..., i], fours[..., i + 2], dtype=np.int32) for i in (0, 1))
    return low + high


def _for_bytes(b: Builder, p: Multiplied, steps: np.ndarray, one_row: bool, on_amx: bool) -> Packed:
    """The fastest exact way for constant 8-bit weights, still without its parts."""
    target, (_, depth, columns), offsets = b.target, matrix_shape(p), p.weight_offsets
    one_matrix = isinstance(p, Convolution) or not any(p.weights.strides[:-2])
    crossing_pays = not one_row and depth % 4 == 0 and min(depth, columns) >= _CROSSING_PAYS_FROM
    small_x = p.x.item_size == 1 or isinstance(p, Transformed)  # its sum with a weight fits int16
    least, most = int(steps.min()), int(steps.max())
    fit_a_byte, fit_seven_bits = least >= -128 and most < 128, least >= -64 and most <= 64
    dot, remainders = AMX_BYTES.get(p.x.dtype) if on_amx else target.dot, None
    if target.saturating_tiles and p.x.item_size == 1:
        if not fit_seven_bits and steps.size == math.prod(steps.shape[-3:]):
            width = _tiles(target, MIXED_DOT, one_row)[0].columns
            remainders = few_remainders(steps.reshape(steps.shape[-3:]), width)
        dot = MIXED_DOT if fit_seven_bits or remainders else None
    if dot and p.x.item_size == 1 and one_matrix:
        terms = np.int32(staged_zero(p, dot)) * steps.sum((-3, -2), np.int32)
        if remainders:
            return Packed(dot, I8, [], terms, remainders=remainders)
        if fit_a_byte:
            by_matrices = target.matrix_tiles and not one_row and depth % SIGNED_MATRIX.group == 0
            return Packed(SIGNED_MATRIX if by_matrices else dot, I8, [], terms)
        if (offsets == offsets[0]).all():
            return Packed(dot, I8, [], terms, "sums", int(offsets[0]) - 128 * (p.weights.dtype != I8))
    elif one_row and fit_a_byte:  # bound by reading the weights
        return Packed(target.shorts, I8, [])
    elif target.crossed_tiles and small_x and one_matrix and crossing_pays:
        return Packed(PAIRS, I16, [], _crossed_products(steps), "crossed")
    return Packed(target.shorts, I16, [])


def _split_lanes(b: Builder, p: Multiplied) -> Packed | None:
    """Few columns of floats would leave lanes idle. These take further steps of the depth instead."""
    (taps, depth, columns), lanes = map(int, matrix_shape(p)), b.target.lanes
    width = columns if 2 * columns == 3 * lanes else 1 << (columns - 1).bit_length()
    group = math.gcd(depth, lanes // math.gcd(width, lanes))
    vectors = -(-width * group // lanes)
    direct, split = taps * depth * -(-width // lanes), (taps * depth / group + _JOINING_STEPS) * vectors
    if group == 1 or width * group < 4 or split > 0.9 * direct:
        return None
    tile = Tile(8 if 9 * vectors < b.target.registers else 4, width)
    part = Part(tile, Panels(0, 1, width), b.program.constant(pack_split(_values(p), width, group)))
    return Packed(FLOAT._replace(group=group), F32, [part])


def _let_go_of_source(p: Multiplied, way: Packed) -> None:
    """If the panels hold all of a large constant exactly, they become its only copy."""
    w, source = p.weights, p.weights.buffer.value
    whole = isinstance(source, Weight) and w.transpose(w.memory_order()).is_whole and w.offset == 0
    if not whole or isinstance(p, Transformed):
        return
    shape, offsets = _values(p).shape, _offsets(p) - (way.offset if way.row_terms == "sums" else 0)
    parts = [(part.packed.array(), part.panels) for part in way.parts]
    # Nothing here leads back to the source.
    layout = w[1:], isinstance(p, MatMul)
    source.let_go(functools.partial(_unpacked, parts, shape, way.stored, way.remainders, offsets, *layout))


def _unpacked(
    parts: list[tuple[np.ndarray, Panels]],
    shape: tuple[int, ...],
    stored: str,
    remainders: Remainders | None,
    offsets: np.ndarray,
    layout: tuple[Any, ...],
    is_matrix: bool,
) -> np.ndarray:
    matrix = np.empty(shape, np.uint32 if stored == U16 else np.promote_types(stored, layout[0]))
    for packed, panels in parts:
        # AMX has the taps joined.
        unpack_constant(packed, panels, stored, matrix.reshape(*shape[:-3], packed.shape[-3], -1, shape[-1]))
    if remainders:
        remainders.add_to(matrix)
    values = (matrix << 16).view(F32) if stored == U16 else matrix + offsets if offsets.any() else matrix
    flat = np.empty(matrix.size, layout[0])
    target = View(Buffer(flat.nbytes, value=flat), *layout).array()
    target[...] = (values if is_matrix else values.transpose(0, 3, 1, 2)).reshape(target.shape)
    return flat


def _is_large(p: Multiplied) -> bool:
    return p.weights.size * p.weights.item_size > _MOST_PACKED_TWICE


def _has_one_row(b: Builder, p: Multiplied) -> bool:
    return p.out.shape[-2] == 1 and not (b.program.trace.ranges and _is_large(p))


def _is_on_amx(b: Builder, p: Multiplied) -> bool:
    taps, depth, columns = map(int, matrix_shape(p))
    return not _has_one_row(b, p) and amx.pays(b, p, taps * depth, columns)


def in_bfloat16(b: Builder, p: Multiplied) -> bool:
    """Intel's vector instructions for it are slower than those for float32."""
    if not (b.uses_bfloat16 and p.accumulator == F32 and p.weights.is_constant):
        return False
    return _is_on_amx(b, p) if b.target.has_amx else int(matrix_shape(p)[1]) % 2 == 0


def pack_constant_weights(b: Builder, p: Multiplied) -> Packed:
    """Once a model. A single row gets wider panels, unless large weights may meet many rows too."""
    target, (taps, depth, columns), single = b.target, map(int, matrix_shape(p)), p.out.shape[-2] == 1
    large, free, one_row = _is_large(p), bool(b.program.trace.ranges), _has_one_row(b, p)
    # Reading them may be what a run waits for. Many rows instead pay a little for widening them.
    streamed = large and isinstance(p, MatMul) and (single or free or p.weights.dtype == F16)
    on_amx = _is_on_amx(b, p)

    def pack() -> Packed:
        arithmetic, in_pairs = _plain_arithmetic(p, target), in_bfloat16(b, p)
        if arithmetic == FLOAT and not (one_row or large or in_pairs) and (split := _split_lanes(b, p)):
            return split
        rounded = in_pairs or (b.uses_bfloat16 and streamed and p.weights.dtype == F32)
        if rounded:
            way = Packed(BFLOAT_PAIRS if in_pairs else FLOAT, U16, [])
            values = to_bfloat16(_values(p).astype(F32))
        elif arithmetic == FLOAT and streamed and (halves := in_16_bits(_values(p))) is not None:
            way, values = Packed(FLOAT, name_of(halves.dtype), []), halves
        elif arithmetic == target.shorts:
            steps = _steps(p)
            way = _for_bytes(b, p, steps, one_row, on_amx)
            values = steps + np.int16(way.offset) if way.row_terms == "sums" else steps
            values = way.remainders.taken_from(values) if way.remainders else values
        else:
            way = Packed(arithmetic, arithmetic.weights, [])
            values = _values(p) - _offsets(p) if p.weight_offsets.any() else _values(p)
        group = way.arithmetic.group
        tiles = (
            target.crossed_tiles if way.row_terms == "crossed" else _tiles(target, way.arithmetic, one_row)
        )
        cover = _cover(tiles, target, columns, taps * -(-depth // group))
        if on_amx and way.arithmetic in (BFLOAT_PAIRS, *AMX_BYTES.values()):
            values, cover = amx.with_taps_joined(values, way.stored), [amx.cover(columns)]
        for tile, panels in cover:
            packed = b.program.constant(pack_constant(values, panels, way.stored, group))
            lacking = way.remainders.packed(panels, columns) if way.remainders else None
            way.parts.append(Part(tile, panels, packed, lacking))
        if not rounded:
            _let_go_of_source(p, way)
        return way

    own_offsets = (p.original if isinstance(p, Transformed) else p).weight_offsets
    offsets = own_offsets.tobytes() if own_offsets.any() else b""
    layout = type(p).__name__, getattr(p, "groups", 1), taps, depth, columns, one_row, streamed, on_amx
    numbers = p.x.dtype, p.x_offset, p.accumulator, offsets, b.uses_bfloat16
    way = b.program.cached([p.weights], ("panels", target.name, layout, numbers), pack)
    rows = 2 if way.arithmetic == SIGNED_MATRIX else 1
    if single and not way.is_for_amx:
        return way._replace(parts=[x._replace(tile=Tile(rows, x.tile.columns)) for x in way.parts])
    return way
