"""The operators, a module for each family. Importing one enters its operators in the table."""

from . import (  # noqa: F401
    attention,
    blocked,
    control,
    elementwise,
    indexing,
    moving,
    normalizing,
    products,
    quantized,
    random,
    recurrent,
    reducing,
    resize,
    rotary,
    sampling,
    selecting,
    sequences,
    spectral,
    windows,
)
