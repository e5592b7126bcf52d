"""Attention through a state of fixed size."""

from collections.abc import Iterator

from ..core.errors import require
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from .definition import Infos, define
from .layer_type import LayerType
from .shapes import require_rank, require_shape
from .type_rules import one_of


def _types(d: None, inputs: Infos, outputs: Infos) -> Iterator[str]:
    for role, infos in (("input", inputs), ("output", outputs)):
        for slot, info in enumerate(infos):
            yield from one_of(f"{role} {slot}", info, (DataType.Float32,))


@define(LayerType.LinearAttention, inputs=6, outputs=2, types=_types)
def _linear_attention(
    d: None,
    query: TensorInfo,
    key: TensorInfo,
    value: TensorInfo,
    gate: TensorInfo,
    rate: TensorInfo,
    state: TensorInfo,
) -> list[TensorInfo]:
    """Gives a result for each query, and the last state.

    The state S is [batch, heads, depth, width], and all else is [batch, positions, heads, size]. Neighbouring
    heads of the query share a head of the state. At each position, S's rows are multiplied by the gate,
    S gains `outer(key, value - rate * key @ S)`, and the result is `query @ S`.
    """
    require_rank("the query", query, 4)
    require_rank("the state", state, 4)
    (batch, length, heads, _), (_, shared, depth, width) = query.shape, state.shape
    require(dims.may_reach(shared, 1) and dims.may_reach(depth, 1), f"the state {state.shape} is empty")
    grouped = dims.may_equal(heads, heads // shared * shared)
    require(grouped, f"{heads} heads of the query cannot share {shared} of the state")
    require_shape("the query", query, (batch, length, heads, depth))
    require_shape("the state", state, (batch, shared, depth, width))
    for role, info, size in (
        ("key", key, depth),
        ("value", value, width),
        ("gate", gate, depth),
        ("rate", rate, 1),
    ):
        require_shape(f"the {role}", info, (batch, length, shared, size))
    return [query.with_shape((batch, length, heads, width)), state]
