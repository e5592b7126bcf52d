"""Rotary position embedding, as one formula over views."""

from __future__ import annotations

import numpy as np

from ....core.errors import require
from ....core.sizes import dims
from ....core.sizes.dims import Size
from ...builder import GraphBuilder
from ...values import Value, concat, stack
from ..table import choice, operator


def rotated(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turns pairs of x [batch, positions, heads, size] by the angles [batch or 1, positions, pairs].

    A pair is two neighbours if `interleaved`, and else one element of each half. Later elements stay.
    """
    *leading, size = x.shape
    pairs = cos.shape[-1]
    require(dims.may_reach(size, 2 * pairs), f"{pairs} angles do not fit heads of size {size}")
    axis, split = (4, (pairs, 2)) if interleaved else (3, (2, pairs))
    turned = x.part(3, 0, 2 * pairs).reshape((*leading, *split))
    cos, sin = cos.unsqueeze(2), sin.unsqueeze(2)
    partners = turned.sliced({axis: (None, None, -1)})
    y = (turned * cos.unsqueeze(axis) + partners * stack([-sin, sin], axis)).reshape((*leading, 2 * pairs))
    return y if size == 2 * pairs else concat([y, x.part(3, 2 * pairs, size - 2 * pairs)], 3)


def _in_rows_of(table: Value, pairs: Size) -> Value:
    """ONNX Runtime steps through a table by the number of pairs that turn, even if its rows are longer."""
    rows, width = table.shape
    if width == pairs:
        return table
    return table.reshape((table.size,)).part(0, 0, rows * pairs).reshape((rows, pairs))


def _heads_of(x: Value, cos: Value, num_heads: int) -> Value:
    """As [batch, positions, heads, size]."""
    require(x.rank in (3, 4) and cos.rank == 2, f"shapes {x.shape} and {cos.shape} do not fit")
    if x.rank == 4:
        return x.move_axis(1, 2)
    count = num_heads or x.shape[2] // (2 * cos.shape[1])
    return x.reshape((*x.shape[:2], count, x.shape[2] // count))


@operator("com.microsoft.RotaryEmbedding", in_float32=True)
def _rotary_embedding(
    g: GraphBuilder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,  # which only lets there be more positions than the tables have rows
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # which ONNX Runtime does not apply either
) -> Value:
    heads = _heads_of(x, cos, num_heads)
    if positions.rank < 2:  # the first one alone
        positions = (positions.reshape(()) + g.range(heads.shape[1], positions.dtype)).unsqueeze(0)
    pairs = rotary_embedding_dim // 2 or cos.shape[1]
    cos, sin = (_in_rows_of(table, pairs).take(positions) for table in (cos, sin))
    y = rotated(heads, cos, sin, interleaved == 1)
    return y.move_axis(2, 1) if x.rank == 4 else y.reshape(x.shape)


@operator("com.microsoft.MRotaryEmbedding", in_float32=True)
def _multimodal_rotary_embedding(
    g: GraphBuilder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: list[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """A token has positions in time, height and width. Each turns its own section of the pairs."""
    heads = _heads_of(x, cos, num_heads)
    pairs = rotary_embedding_dim // 2 or cos.shape[1]
    fits = len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) == pairs <= cos.shape[1]
    require(fits, f"mrope_section {mrope_section} does not divide {pairs} pairs in three")
    require(positions.shape[:-2] == (3,), f"positions of shape {positions.shape} are not three streams")
    turns = np.arange(pairs) % 3
    alternating = np.where(np.arange(pairs) < 3 * np.take(mrope_section, turns), turns, 0)
    streams = choice("mrope_layout", mrope_layout, {0: np.repeat(range(3), mrope_section), 1: alternating})

    def angles(table: Value) -> Value:
        time, height, width = (_in_rows_of(table, pairs).take(positions.at(i)) for i in range(3))
        return g.stored(streams == 0).where(time, g.stored(streams == 1).where(height, width)) * scale

    y = rotated(heads, angles(cos), angles(sin), interleaved == 1)
    return y.move_axis(2, 1) if x.rank == 4 else y.reshape(x.shape)
