"""Chooses a product's microkernel and tiles, and packs its weights for them."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from armnn_py.backend.weights import Weight
from armnn_py.core.recipes import Step, mixed
from armnn_py.core.sizes.dims import ceil_divide, is_fixed

from ...lowering.primitives import Convolution, MatMul
from ...lowering.view import F16, F32, I16, I32, U16, Buffer, View
from ..codegen.microkernels import MICROKERNELS, suitable
from ..codegen.microkernels.record import Lacking, Microkernel, Packing, Problem
from ..targets import ARM, Arithmetic, Tile
from .builder import Builder
from .neon_formulas import SumRange, sum_range
from .packing import Panels, pack_at_run_time, pack_constant, packing_steps, unpack_constant
from .sources import image_taps

Multiplied = MatMul | Convolution

_MANY_ROWS = 8
_MOST_PACKED_TWICE = 256 << 10  # bytes. More come from beyond the second-level cache, whatever their panels.


@dataclass(eq=False, repr=False)
class Transformed(Convolution):
    """Has one group for each cell of a tile. `transform` mixes the weights' window across, and then down."""

    transform: np.ndarray
    original: Convolution


class Part(NamedTuple):
    tile: Tile
    panels: Panels
    packed: View
    remainders: tuple[np.ndarray, np.ndarray] | None = None  # as `Lacking.packed` gives them


class Packed(NamedTuple):
    """The fields after the parts are those of `Packing`."""

    name: str  # of the microkernel; packings are pickled
    arithmetic: Arithmetic
    stored: str
    parts: list[Part]
    column_terms: np.ndarray | int = 0
    row_terms: str = ""
    offset: int = 0
    sums: SumRange | None = None  # where the epilogue gains from knowing it

    @property
    def microkernel(self) -> Microkernel:
        return MICROKERNELS[self.name]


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
        values = values.transpose(1, 2, 0, 3).astype(F32 if p.accumulator == F32 else I16, "C")
        if p.accumulator != F32:  # exactly, for they stay below 2 ** 14
            values -= p.original.weight_offsets.astype(I16)[:, None]
        values = mixed(mixed(values, 1, p.transform), 0, p.transform)
    return values.reshape(p.groups, columns, taps, depth).transpose(0, 2, 3, 1)


def _offsets(p: Multiplied) -> np.ndarray:
    return p.weight_offsets.reshape((p.groups, 1, 1, -1) if isinstance(p, Convolution) else -1)


def _problem(b: Builder, p: Multiplied) -> Problem:
    """With free sizes, large weights may meet one row or many, and all plans share one packing."""
    constant, free, single = p.weights.is_constant, bool(b.program.trace.ranges), p.out.shape[-2] == 1
    large = constant and p.weights.size * p.weights.item_size > _MOST_PACKED_TWICE
    taps, depth, columns = map(int, matrix_shape(p)) if constant else matrix_shape(p)
    rows = math.prod(p.out.shape[:-1])
    # x86 widens halves beside its multiplies. Arm would lose a third of its speed.
    stays_narrow = p.weights.dtype == F16 and b.target.architecture != ARM
    return Problem(
        target=b.target,
        fast_math=b.fast_math,
        x=p.x.dtype,
        x_offset=p.x_offset,
        weights=p.weights.dtype,
        offsets=_offsets(p),
        accumulator=p.accumulator,
        taps=taps,
        depth=depth,
        columns=columns,
        one_row=single and not (free and large),
        many_rows=free or not is_fixed(rows) or rows >= _MANY_ROWS,
        large=large,
        streamed=large and isinstance(p, MatMul) and (single or free or stays_narrow),
        one_matrix=constant and (isinstance(p, Convolution) or not any(p.weights.strides[:-2])),
        small_x=p.x.item_size == 1 or isinstance(p, Transformed),
        read=functools.partial(_values, p) if constant else None,
    )


@functools.lru_cache(1024)
def _cover(
    tiles: tuple[Tile, ...], lanes: int, masks: bool, columns: int, steps: float
) -> list[tuple[Tile, Panels]]:
    """The cheapest panels of one width, and then of a second for what is left."""

    narrow = 1 if masks else 24  # storing a part of a tile

    def cost(tile: Tile, count: int) -> float:
        vectors = -(-tile.columns // lanes)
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
    problem, (taps, depth, columns) = _problem(b, p), matrix_shape(p)
    microkernel = next(suitable(problem))
    arithmetic = microkernel.arithmetic
    tile = next(tile for tile in microkernel.tiles(b.target, problem.one_row) if tile.columns <= 32)
    if isinstance(p, Convolution):
        matrix = b.program.reshape(p.weights, (p.groups, columns, taps, depth)).transpose((0, 2, 3, 1))
    else:
        matrix = _batch_of_matrices(p.weights)
    p.weights = pack_at_run_time(
        b.program, matrix, _offsets(p), tile.columns, arithmetic.weights, arithmetic.group
    )
    panels = Panels(0, ceil_divide(columns, tile.columns), tile.columns)
    return Packed(microkernel.name, arithmetic, arithmetic.weights, [Part(tile, panels, p.weights)])


def _let_go_of_source(p: Multiplied, way: Packed, lacking: Lacking | None) -> None:
    """If the panels hold all of a large constant exactly, they become its only copy."""
    w, source = p.weights, p.weights.buffer.value
    whole = isinstance(source, Weight) and w.transpose(w.memory_order()).is_whole and w.offset == 0
    if not whole or isinstance(p, Transformed):
        return
    shape, offsets = _values(p).shape, _offsets(p) - (way.offset if way.row_terms == "sums" else 0)
    parts = [(part.packed.array(), part.panels) for part in way.parts]
    # Nothing here leads back to the source.
    layout = w[1:], isinstance(p, MatMul)
    source.let_go(
        functools.partial(
            _unpacked, parts, shape, way.stored, way.microkernel.order, lacking, offsets, *layout
        )
    )


def _unpacked(
    parts: list[tuple[np.ndarray, Panels]],
    shape: tuple[int, ...],
    stored: str,
    order: tuple[int, ...],
    lacking: Lacking | None,
    offsets: np.ndarray,
    layout: tuple[Any, ...],
    is_matrix: bool,
) -> np.ndarray:
    matrix = np.empty(shape, np.uint32 if stored == U16 else np.promote_types(stored, layout[0]))
    for packed, panels in parts:
        # AMX has the taps joined.
        unpack_constant(packed, panels, order, matrix.reshape(*shape[:-3], packed.shape[-3], -1, shape[-1]))
    if lacking:
        lacking.add_to(matrix)
    values = (matrix << 16).view(F32) if stored == U16 else matrix + offsets if offsets.any() else matrix
    flat = np.empty(matrix.size, layout[0])
    target = View(Buffer(flat.nbytes, value=flat), *layout).array()
    target[...] = (values if is_matrix else values.transpose(0, 3, 1, 2)).reshape(target.shape)
    return flat


def _note_derivation(b: Builder, p: Multiplied, packing: Packing, packed: np.ndarray, *layout: Any) -> None:
    """`layout` is the last arguments of `packing_steps`. A transform comes last, as it adds cells."""
    (taps, depth, columns), source, last = map(int, matrix_shape(p)), p.weights, list[Step]()
    offsets = _offsets(p) - (packing.offset if packing.row_terms == "sums" else 0)
    if isinstance(p, Transformed):
        source, offsets = source.transpose((1, 2, 0, 3)), p.original.weight_offsets
        cells = "view", packed.dtype.name, (3, 3, packed.size // p.groups)
        last = [cells, ("mix", 1, p.transform), ("mix", 0, p.transform)]
    elif isinstance(p, MatMul):
        rank = len((source := _batch_of_matrices(source)).shape)
        source = source.transpose((*range(rank - 3), rank - 1, rank - 3, rank - 2))
    if packing.stored == U16 and source.dtype == F32:  # their upper halves
        source = View(
            source.buffer, U16, source.shape, tuple(2 * x for x in source.strides), 2 * source.offset + 1
        )
    shape = int(source.size) // (columns * taps * depth), columns, taps, depth
    b.program.note_derivation(packed, source, lambda: packing_steps(packed, shape, offsets, *layout) + last)


def in_bfloat16(b: Builder, p: Multiplied) -> bool:
    return b.uses_bfloat16 and next(suitable(_problem(b, p))).arithmetic.x == U16


def _packed(b: Builder, p: Multiplied, problem: Problem) -> Packed:
    target, columns = b.target, int(problem.columns)
    microkernel, packing = next((x, packing) for x in suitable(problem) if (packing := x.pack(problem)))
    arithmetic = microkernel.arithmetic._replace(group=packing.group or microkernel.arithmetic.group)
    tiles = packing.tiles or microkernel.tiles(target, problem.one_row)
    lanes = target.lanes_of(arithmetic.accumulator)
    steps = problem.taps * -(-problem.depth // arithmetic.group) * microkernel.cost * lanes / target.lanes
    parts = []
    for tile, panels in _cover(tiles, lanes, target.has_masks, columns, steps):
        packed = pack_constant(packing.values, panels, packing.stored, arithmetic.group, microkernel.order)
        _note_derivation(b, p, packing, packed, panels, arithmetic.group, microkernel.order)
        lacking = packing.lacking.packed(panels.starts(columns), tile.columns) if packing.lacking else None
        parts.append(Part(tile, panels, b.program.constant(packed), lacking))
    bounded = target.architecture == ARM and p.accumulator == I32 and problem.is_of_bytes
    sums = sum_range(problem.steps, p.x.dtype, p.x_offset) if bounded else None
    terms = packing.column_terms, packing.row_terms, packing.offset
    way = Packed(microkernel.name, arithmetic, packing.stored, parts, *terms, sums)
    if packing.exact:
        _let_go_of_source(p, way, packing.lacking)
    return way


def pack_constant_weights(b: Builder, p: Multiplied) -> Packed:
    """Once a model. Targets that differ only in their order of instructions share it."""
    problem, own_offsets = _problem(b, p), (p.original if isinstance(p, Transformed) else p).weight_offsets
    names = tuple([each.name for each in suitable(problem)])
    sizes = problem.taps, problem.depth, problem.columns, problem.one_row, problem.streamed
    numbers = p.x.dtype, p.x_offset, own_offsets.tobytes() if own_offsets.any() else b"", b.fast_math
    key = "panels", b.target.features, names, type(p).__name__, getattr(p, "groups", 1), sizes, numbers
    way = b.program.cached([p.weights], key, lambda: _packed(b, p, problem))
    if p.out.shape[-2] == 1 and way.microkernel.loop:
        rows = way.microkernel.least_rows
        return way._replace(parts=[x._replace(tile=Tile(rows, x.tile.columns)) for x in way.parts])
    return way
