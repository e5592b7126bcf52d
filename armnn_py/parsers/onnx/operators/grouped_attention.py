"""ONNX Runtime's GroupQueryAttention, in which each sequence of the batch has a length of its own."""

from __future__ import annotations

from ....core.errors import require
from ....core.sizes import dims
from ....core.sizes.dims import Size
from ...builder import GraphBuilder
from ...values import F32, I64, Value, concat
from ..table import operator
from .attention import LOWEST, attend, hiding, in_use, merge_heads, not_later, split_heads, zero_where_blind
from .cache_coding import Coding, coding_of
from .normalizing import rms_normalization
from .rotary import rotated


@operator("com.microsoft.GroupQueryAttention", unused={"qk_output": 0})
def _group_query_attention(
    g: GraphBuilder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_lengths: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    softcap: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    smooth_softmax: int = -1,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> list[Value]:
    """The past may be longer than a sequence's own: after a shorter prompt, or as a buffer of fixed size."""
    require(causal or local_window_size < 0, "local_window_size needs causal attention")
    require(local_window_size > 0 or not sliding_window_cache, "sliding_window_cache needs a window")
    require(bool(q_norm_weight) == bool(k_norm_weight), "q_norm_weight and k_norm_weight go together")
    (batch, count, *_), counts = query.shape, [num_heads, kv_num_heads]
    if key and value:
        groups = [split_heads(query, num_heads), split_heads(key, kv_num_heads)]
        v = split_heads(value, kv_num_heads)
    else:  # queries and keys then stay together, and turn in one step
        *groups, v = split_heads(query, num_heads + 2 * kv_num_heads).split(2, [sum(counts), kv_num_heads])
    if q_norm_weight and k_norm_weight:
        q, k = _apart(groups, counts)
        groups = [
            rms_normalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon),
            rms_normalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon),
        ]
    ends = last_positions.reshape((batch,)).cast(I64) + 1
    total = ends.like(total_length.reshape(()).cast(I64).entries()[0])
    if query_lengths:
        starts = ends - query_lengths.reshape((batch,)).cast(I64)
    else:  # no sequence goes beyond the total
        starts = (ends - (ends - total).maximum(0) - count).maximum(0)
    if do_rotary == 1:
        require(cos and sin, "do_rotary needs the tables of cosines and sines")
        rows = positions.part(1, 0, count) if positions else starts.unsqueeze(1) + g.range(count)
        if positions and not query_lengths:  # a first prompt counts on from the very first one
            rows = total.eq(count).where(rows.part(0, 0, 1).part(1, 0, 1) + g.range(count, rows.dtype), rows)
        angles = [table.take(rows).cast(F32) for table in (cos, sin) if table]
        for index, x in enumerate(groups):
            cosines, sines = (table.part(1, 0, x.shape[1]) for table in angles)
            groups[index] = rotated(x.cast(F32), cosines, sines, rotary_interleaved == 1).cast(x.dtype)
    q, k, v = (x.move_axis(2, 1) for x in (*_apart(groups, counts), v))
    require(
        dims.may_equal(k.shape[2], count) or k.shape[2] == 0, f"{count} queries need as many keys, or none"
    )
    past = [past_key, past_value] if past_key and past_value else []
    codings = [
        coding_of("k_quant_type", k_quant_type, k_scale, kv_cache_bit_width, k),
        coding_of("v_quant_type", v_quant_type, v_scale, kv_cache_bit_width, v),
    ]
    window = local_window_size if sliding_window_cache else 0
    cache = _Cache(past, [k, v], codings, count, starts, ends, window)
    sink = head_sink or (g.constant([0]) if smooth_softmax == 1 else None)
    y = _attended(q, cache, bias, sink, scale, bool(causal), local_window_size, max(softcap, 0))
    return [merge_heads(y), *(cache.presents(total_length) if any(g.node.wanted[1:]) else [])]


def _apart(groups: list[Value], counts: list[int]) -> list[Value]:
    return groups if len(groups) == 2 else groups[0].split(2, counts)


class _Cache:
    """Keys and values: the past ones and the new ones, of which each sequence uses the first.

    A sequence's queries have the positions from its start on, and its keys those before its end. Without new
    keys, another layer has written them all to the past. A cache with a `window` lets its oldest ones go.
    """

    def __init__(
        self,
        past: list[Value],
        new: list[Value],
        codings: list[Coding],
        queries: Size,
        starts: Value,
        ends: Value,
        window: int,
    ) -> None:
        new = [coding.encoded(x) for coding, x in zip(codings, new, strict=True)]
        g, self.starts, self.ends, self._written = starts.builder, starts, ends, new
        self.held, self.added = past[0].shape[2] if past else 0, new[0].shape[2]
        before = starts if self.added == queries else ends - (ends - starts).minimum(self.added)
        self._window = window
        self._first = self._evicted(before, self.held)
        self._kept = before - self._first if window else before
        self.used = [
            g.range(self.held) < self._kept.along(0, 4),
            g.range(self.added) < (ends - starts).along(0, 4),
        ]
        self.new = [in_use(x, self.used[1]) for x in new]
        # The presents are gathered from this copy. Attention reads the past there too, and so makes no other.
        self._joined = [
            concat([in_use(old, self.used[0]), x, _blank(old)], 2) for old, x in zip(past, new, strict=False)
        ]
        self.past = [c.decoded(x.part(2, 0, self.held)) for c, x in zip(codings, self._joined, strict=False)]
        self.new = [coding.decoded(x) for coding, x in zip(codings, self.new, strict=True)]

    def _evicted(self, lengths: Value, room: Size) -> Value:
        """The position in the cache's first row. Each time it is full, all go that lie beyond the window."""
        if not self._window:
            return lengths.like(0)
        together = dims.maximum(room - self._window + 1, 1)
        return -((lengths.like(room) - lengths).minimum(0) // together) * together

    def positions(self) -> Value:
        """Those of the keys in their sequences, [batch, held + added]."""
        g = self.starts.builder
        past = (self._first.along(0, 2) + g.range(self.held)).broadcast((self.starts.size, self.held))
        return concat([past, self.starts.unsqueeze(1) + g.range(self.added)], 1)

    def presents(self, total_length: Value) -> list[Value]:
        """Each sequence's past, then the new ones, then zeros."""
        if not self.past:
            return self._written
        length: Size = dims.maximum(total_length.sizes()[0], self.held)
        if self._window:  # one that is too short for its window grows
            length = dims.apply("where", dims.apply("less", self.held, self._window), length, self.held)
        places, kept = self.starts.builder.range(length), self._kept.unsqueeze(1)
        if self._window:
            places += (self._evicted(self.ends, length) - self._first).unsqueeze(1)
        sources = (places < kept).where(places, (places - kept).minimum(self.added) + self.held)
        return [x.take(sources, 2, batch_dims=1) for x in self._joined]


def _blank(like: Value) -> Value:
    """One position of zeros."""
    return like.like(0).broadcast((*like.shape[:2], 1, like.shape[3]))


def _attended(
    q: Value,
    cache: _Cache,
    bias: Value | None,
    sink: Value | None,
    scale: float,
    causal: bool,
    window: int,
    soft_cap: float,
) -> Value:
    g, (batch, _, count, _), held, new = q.builder, q.shape, cache.held, cache.new
    own, ends = cache.starts.along(0, 4) + g.range(count).unsqueeze(1), cache.ends.along(0, 4)
    # ONNX Runtime has two kernels. The plain one gives zeros to a query that sees nothing, and the other puts
    # padding at the last position.
    plain = causal and not (soft_cap or sink)
    own = own if plain else own.minimum(ends - 1)
    ahead = cache.positions().unsqueeze(1).unsqueeze(1) - own  # of each key, from each query
    masks = [concat([hiding(flags) for flags in cache.used], 3)]
    if causal and cache.added != count:
        masks.append(hiding(ahead <= 0))
    # The layer's own window would count the unused part of the past too.
    layer_window = 0 if cache.past or not plain else min(max(window, 0), 2**30 - 1)
    if window >= 0 and not layer_window:
        masks.append(hiding(ahead > -window))
    if bias:  # its columns are positions in each sequence
        columns = cache.positions().minimum(bias.shape[3] - 1)
        masks.append(bias.broadcast((batch, *bias.shape[1:])).take(columns, 3, batch_dims=1))
    if sink:  # it is one more key, whose value is 0, ahead of the new ones
        new, held = [concat([_blank(x), x], 2) for x in new], held + 1
        masks = [_with_column(mask, cache.held) for mask in masks]
        masks.append(g.range(held + cache.added).eq(cache.held).where(sink.cast(F32).along(1, 4), 0))
    fields = {"causal": causal, "query_offset": held, "window": layer_window, "soft_cap": soft_cap}
    y = attend(q, new[0], new[1], cache.past, masks, scale, **fields)
    if bias and plain:
        y = zero_where_blind(y, [*masks, hiding(not_later(g, count, held + cache.added, held))], LOWEST)
    if window == 0 or (window > 0 and plain):  # padding may lie a whole window beyond the last key
        y = (own - window >= own.minimum(ends - 1)).where(0, y)
    return y


def _with_column(mask: Value, place: Size) -> Value:
    before, after = mask.split(3, [place, mask.shape[3] - place])
    return concat([before, mask.like(0).broadcast((*mask.shape[:3], 1)), after], 3)
