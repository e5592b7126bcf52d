"""One module of lowerings for each family of layers."""

from . import (  # noqa: F401
    attention,
    block_quantized,
    converting,
    detection,
    elementwise,
    generating,
    indexing,
    moving,
    normalizing,
    pooling,
    recurrent,
    reducing,
    resize,
    transposed,
    weighted,
)
