"""One module of lowerings for each family of layers. Importing them fills LOWERINGS, so take it from here."""

from ..program import LOWERINGS
from . import (  # noqa: F401
    attention,
    block_quantized,
    converting,
    detection,
    elementwise,
    experts,
    generating,
    indexing,
    linear_attention,
    moving,
    normalizing,
    pooling,
    recurrent,
    reducing,
    resize,
    spectral,
    transposed,
    weighted,
)

__all__ = ["LOWERINGS"]
