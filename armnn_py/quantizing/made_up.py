"""Inputs for a language model that came without samples.

Random tokens do not make sense, but they show which channels are strong and which move together, and that is
most of what rounding needs to know.
"""

from __future__ import annotations

import numpy as np

from ..graph import Graph
from ..layers import LayerType
from ..runtime.arguments import TensorSpec, specs_of
from .samples import Feed

_TEXTS, _LENGTH = 32, 96


def made_up_feeds(graph: Graph) -> list[Feed]:
    """None unless the inputs are tokens and what usually goes with them."""
    ids, rng = graph.given.get("input_ids"), np.random.default_rng(0)
    tables = [
        x.inputs[0].shape[0] for x in graph.layers if x.layer_type is LayerType.Gather and x.inputs[1] is ids
    ]
    if ids is None or ids.info.rank != 2 or not tables or not isinstance(tables[0], int):
        return []
    shape = tuple(
        size if isinstance(size, int) else usual for size, usual in zip(ids.shape, (1, _LENGTH), strict=True)
    )
    feeds = []
    for _ in range(_TEXTS):
        # Tokenizers number the common tokens first, and words follow Zipf's law.
        tokens = np.floor(float(tables[0]) ** rng.uniform(0.4, 1, shape))
        feed = {spec.name: _values(spec, tokens) for spec in specs_of(graph.given)}
        feeds.append({name: values for name, values in feed.items() if values is not None})
    return feeds if feeds[0].keys() == graph.given.keys() else []


def _values(spec: TensorSpec, tokens: np.ndarray) -> np.ndarray | None:
    if spec.name.startswith("past") and len(spec.shape) == 4 and spec.shape[1] and spec.shape[3]:
        return np.zeros((len(tokens), spec.shape[1], 0, spec.shape[3]), spec.dtype)
    usual = {
        "input_ids": tokens,
        "attention_mask": 1,
        "token_type_ids": 0,
        "position_ids": np.arange(tokens.shape[1]),
    }
    return np.full(tokens.shape, usual[spec.name], spec.dtype) if spec.name in usual else None
