"""Rotary position embedding, as one formula over views."""

from __future__ import annotations

from .... import dims
from ....dims import Size
from ....errors import require
from ...builder import Builder
from ...values import Value, concat, stack
from ..table import operator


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


@operator("com.microsoft.RotaryEmbedding", in_float32=True)
def _rotary_embedding(
    g: Builder,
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
    require(x.rank in (3, 4) and cos.rank == 2, f"shapes {x.shape} and {cos.shape} do not fit")
    if x.rank == 4:
        heads = x.move_axis(1, 2)
    else:
        count = num_heads or x.shape[2] // (2 * cos.shape[1])
        heads = x.reshape((*x.shape[:2], count, x.shape[2] // count))
    if positions.rank < 2:  # the first one alone
        positions = (positions.reshape(()) + g.range(heads.shape[1], positions.dtype)).unsqueeze(0)
    pairs = rotary_embedding_dim // 2 or cos.shape[1]
    cos, sin = (_in_rows_of(table, pairs).take(positions) for table in (cos, sin))
    y = rotated(heads, cos, sin, interleaved == 1)
    return y.move_axis(2, 1) if x.rank == 4 else y.reshape(x.shape)
