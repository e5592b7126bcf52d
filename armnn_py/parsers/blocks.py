"""Weights that are quantized in blocks, as BlockFullyConnected takes them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import layers
from ..core.errors import require
from ..core.sizes import dims
from ..layers import LayerType
from .values import I32, Value, stack


def unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """One code a byte along the last axis, from bytes that hold the earliest in their lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes = (packed.view(np.uint8)[..., None] >> shifts) & np.uint8(2**bits - 1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * len(shifts))


def unpacked_codes(packed: Value, bits: int) -> Value:
    """`unpacked`, as layers that give int32."""
    wide = packed.cast(I32)
    codes = stack([wide // 2**shift % 2**bits for shift in range(0, 8, bits)], wide.rank)
    return codes.reshape((*wide.shape[:-1], wide.shape[-1] * 8 // bits))


def packed_blocks(codes: np.ndarray, bits: int, block_size: int) -> np.ndarray:
    """From one uint8 code an element, [units, depth], to [units, blocks, bytes]."""
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % block_size)))
    together = codes.reshape(len(codes), -1, block_size * bits // 8, 8 // bits)
    return np.bitwise_or.reduce(together << np.arange(0, 8, bits, dtype=np.uint8), -1)


class Blocked(NamedTuple):
    """A constant matrix of int8 or uint8 codes, and float scales and zero points for blocks along `axis`."""

    codes: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray
    bits: int
    block_size: int
    axis: int

    def operands(self, dtype: np.dtype) -> list[np.ndarray]:
        """The layer's codes, scales and, unless they are the default, zero points."""
        codes, scales, zeros = (np.moveaxis(a, self.axis, 1) for a in (self.codes, self.scales, self.zeros))
        middle = 2 ** (self.bits - 1)
        shift = middle if codes.dtype == np.int8 else 0
        packed = packed_blocks(codes.view(np.uint8) + np.uint8(shift) & np.uint8(2 * middle - 1), *self[3:5])
        zeros = zeros.astype(dtype) + dtype.type(shift)
        return [packed, scales.astype(dtype), *([] if (zeros == middle).all() else [zeros])]

    def descriptor(self) -> layers.BlockFullyConnectedDescriptor:
        return layers.BlockFullyConnectedDescriptor(bits=self.bits, block_size=self.block_size)


def dequantized_product(x: Value, weights: Value, axis: int) -> Value | None:
    """x times a matrix, along its `axis`, if that is one which was dequantized from blocks along it."""
    blocked = x.builder.blocked.get(weights.tensor)
    if blocked is None or blocked.axis != axis or x.dtype != weights.dtype or not x.rank:
        return None
    require(
        dims.may_equal(x.shape[-1], weights.shape[axis]), f"{x.shape} and {weights.shape} do not multiply"
    )
    operands = map(x.builder.stored, blocked.operands(x.dtype))
    return x.then(LayerType.BlockFullyConnected, blocked.descriptor(), *operands)


def block_product(
    x: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None,
    descriptor: layers.BlockFullyConnectedDescriptor,
) -> Value:
    """`scales` and `zeros` have one number a block, in any shape."""
    parameters = [v.reshape(codes.shape[:2]).cast(x.dtype) for v in (scales, zeros) if v]
    return x.then(LayerType.BlockFullyConnected, descriptor, codes, *parameters)
