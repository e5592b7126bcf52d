"""Equal constants become one array. Each branch folds its own copy of the weights that branches share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from ..backend.weights import LARGE_BYTES
from ..graph import Graph

_SAMPLES = 64  # bytes that tell most different constants apart


def share_constants(graphs: Iterable[Graph]) -> None:
    known: dict[Hashable, list[np.ndarray]] = {}
    for tensor in (y for graph in graphs for layer in graph.layers for y in layer.outputs):
        if (value := tensor.value) is not None and value.nbytes >= LARGE_BYTES:
            data = _bytes(value)
            alike = known.setdefault((value.shape, value.dtype, data[:: len(data) // _SAMPLES].tobytes()), [])
            twin = next((x for x in alike if x is value or np.array_equal(_bytes(x), data)), None)
            if twin is None:
                alike.append(value)
            else:
                tensor.value = twin


def _bytes(value: np.ndarray) -> np.ndarray:
    return np.ravel(value).view(np.uint8)
