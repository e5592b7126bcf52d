"""A network's inside, for parsers, passes and the runtime. Users see it through `Network` alone."""

from ..core.description import RANDOM_STATE
from .nodes import ENDS, Layer, Origin, Tensor, gives_size, is_static
from .structure import Declared, Graph, graph_of

__all__ = [
    "ENDS",
    "RANDOM_STATE",
    "Declared",
    "Graph",
    "Layer",
    "Origin",
    "Tensor",
    "gives_size",
    "graph_of",
    "is_static",
]
