"""The Hadamard rotation that LiteRT's quantizer puts beside weights which it has rotated."""

from __future__ import annotations

import functools
import math

import numpy as np

from ...core.sizes.dims import may_equal
from ...graph import Tensor
from ..values import F32
from .node import CUSTOM, Node, converts
from .reader import expect
from .schema import flexible_numbers

_BITS_A_PRODUCT = 6  # a larger rotation is a Kronecker product of matrices of at most 64 rows


@converts("aeq.hadamard_rotation", table=CUSTOM)
def _hadamard_rotation(node: Node) -> Tensor:
    """Turns each run of `hadamard_size` values. As in LiteRT, the option `random_binary_vector` is unused."""
    x, size = (
        node.value(),
        flexible_numbers(node.record.custom_options, ["hadamard_size"]).get("hadamard_size", 0),
    )
    expect(size in (2**bits for bits in range(31)), f"hadamard_size must be a power of two, found {size}")
    size = int(size)
    fits = x.dtype == F32 and x.rank > 0 and may_equal(x.shape[-1] % size, 0)
    expect(fits, f"the input must have float32 rows of a multiple of {size} values, found {x.tensor.info}")
    y, runs, bits = x, math.prod(x.shape[:-1]) * (x.shape[-1] // size), size.bit_length() - 1
    for done in range(0, bits, _BITS_A_PRODUCT):
        matrix = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * min(_BITS_A_PRODUCT, bits - done))
        width = len(matrix)
        y = y.reshape((runs, size // width, width)) @ node.builder.constant(matrix / math.sqrt(width), F32)
        y = y.move_axis(
            2, 1
        )  # the next bits of the index come last; after all of them, the order is as before
    return y.reshape(x.shape).tensor
