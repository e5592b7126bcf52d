"""Scaled dot-product attention."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..core.errors import require
from ..core.sizes import dims
from ..core.sizes.dims import Size
from ..core.tensor_info import TensorInfo
from .definition import Descriptor, Infos, define
from .layer_type import LayerType
from .shapes import broadcast, require_rank, require_shape
from .type_rules import NARROW_FLOAT, one_of

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AttentionDescriptor(Descriptor):
    """`softmax(cap(scale * query @ key.T) + mask) @ value`, each [batch, heads, positions, depth].

    The inputs are query, key and value, then past keys and values, which come before the new ones, then a
    mask that broadcasts to the scores. Neighbouring heads of the query share a head of the keys. A query that
    sees no key gives NaN, or 0 if there are no keys.
    """

    scale: float = 1.0
    causal: bool = False  # hides the keys after a query's position
    query_offset: Size = 0  # the first query's position among the keys
    window: int = 0  # if not 0, hides the keys that lie so far or further before a query's position
    soft_cap: float = 0.0  # if not 0, a score s becomes `soft_cap * tanh(s / soft_cap)`
    past_enabled: bool = False
    mask_enabled: bool = False


def attention_inputs(d: AttentionDescriptor, inputs: Sequence[T]) -> tuple[T, list[T], list[T], T | None]:
    """The query, the keys and the values in the order of their positions, and the mask."""
    query, *pairs = inputs[: 5 if d.past_enabled else 3]
    return query, pairs[-2::-2], pairs[::-2], inputs[-1] if d.mask_enabled else None


def _types(d: AttentionDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    for slot, info in enumerate(inputs):
        yield from one_of(f"input {slot}", info, NARROW_FLOAT)
    yield from one_of("output", outputs[0], NARROW_FLOAT)


@define(LayerType.Attention, AttentionDescriptor, inputs=(3, 6), types=_types)
def _attention(d: AttentionDescriptor, *inputs: TensorInfo) -> TensorInfo:
    wanted = 3 + 2 * d.past_enabled + d.mask_enabled
    require(
        len(inputs) == wanted, f"past_enabled and mask_enabled ask for {wanted} inputs, found {len(inputs)}"
    )
    numbers = (
        dims.is_fixed(d.scale, d.soft_cap, d.window) and math.isfinite(d.scale) and 0 <= d.soft_cap < math.inf
    )
    require(
        numbers and 0 <= d.window < 2**30, "scale, soft_cap and window must be finite, the last two from 0"
    )
    near = dims.may_reach(d.query_offset, -(2**30)) and dims.may_reach(2**30, d.query_offset)
    require(near, f"query_offset {d.query_offset} is out of range")
    query, keys, values, mask = attention_inputs(d, inputs)
    for role, info in [("the query", query), *(("keys and values", x) for x in keys + values)]:
        require_rank(role, info, 4)
    (batch, heads, queries, depth), shared, width = query.shape, keys[-1].shape[1], values[-1].shape[3]
    grouped = dims.may_reach(shared, 1) and dims.may_equal(heads, heads // shared * shared)
    require(grouped, f"{heads} heads of the query cannot share {shared} of the keys")
    for key, value in zip(keys, values, strict=True):
        require_shape("the keys", key, (batch, shared, key.shape[2], depth))
        require_shape("the values", value, (batch, shared, key.shape[2], width))
    if mask is not None:
        scores = batch, heads, queries, sum(key.shape[2] for key in keys)
        fits = dims.shapes_may_equal(broadcast(scores, mask.shape), scores)
        require(fits, f"a mask of {mask.shape} does not stretch to the scores' {scores}")
    return query.with_shape((batch, heads, queries, width))
