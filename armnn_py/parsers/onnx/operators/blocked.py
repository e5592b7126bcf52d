"""ONNX Runtime's operators for weights that are quantized in blocks. The weights stay packed."""

from __future__ import annotations

import numpy as np

from ....core.errors import UnsupportedError, require
from ....core.sizes import dims
from ....layers import BlockFullyConnectedDescriptor
from ....layers.shapes import checked_axis, replaced
from ...blocks import block_product, packed_blocks, unpacked, unpacked_codes
from ...builder import GraphBuilder
from ...values import F32, I32, Value
from ..table import Nibbles, choice, operator

_INT8_ACCURACY = 4
# What the codes of bitsandbytes' two types stand for. NF4's are quantiles of the normal distribution.
_FP4 = (0.0, 0.0625 / 12, 8 / 12, 1.0, 4 / 12, 6 / 12, 2 / 12, 3 / 12)
_NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
    -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
    0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023,
    1.0,
)  # fmt: skip


@operator("com.microsoft.MatMulNBits", unused={"weight_prepacked": 0})
def _matmul_nbits(
    g: GraphBuilder,
    x: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    choice("bits", bits, dict.fromkeys((2, 4, 8)))
    require(block_size > 0 and dims.may_equal(x.shape[-1], K), f"shape {x.shape} does not end in K = {K}")
    blocks = dims.ceil_divide(K, block_size)
    codes = codes.reshape((N, blocks, block_size * bits // 8))
    if zeros and zeros.dtype.kind != "f":
        zeros = zeros.reshape((N, dims.ceil_divide(blocks * bits, 8)))
        known = zeros.known()
        zeros = (unpacked_codes(zeros, bits) if known is None else g.stored(unpacked(known, bits))).part(
            1, 0, blocks
        )
    if groups and not np.array_equal(owners := groups.array()[:K], np.arange(K) // block_size):
        # Each input names its block. Sorted by that, they are blocks as usual.
        order = np.argsort(owners, kind="stable")
        if not np.array_equal(owners[order], np.arange(K) // block_size):
            raise UnsupportedError("g_idx must give each block `block_size` inputs")
        x, columns = x.take(g.stored(order), -1), unpacked(codes.array().reshape(N, -1), bits)[:, order]
        codes = g.stored(packed_blocks(columns, bits, block_size))
    descriptor = BlockFullyConnectedDescriptor(
        bits=bits, block_size=block_size, quantize_input=accuracy_level == _INT8_ACCURACY
    )
    y = block_product(x, codes, scales, zeros, descriptor)
    return y + bias if bias else y


@operator("com.microsoft.MatMulBnb4")
def _matmul_bnb4(
    g: GraphBuilder,
    x: Value,
    packed: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """Blocks run on from one row of [N, K] into the next, and a byte has its first code in the high bits."""
    levels = choice("quant_type", quant_type, {0: (*_FP4, *(-level for level in _FP4)), 1: _NF4})
    require(block_size > 0 and N > 0 and K > 0, f"N, K and block_size are {N}, {K} and {block_size}")
    stored = packed.array().ravel()
    codes = unpacked(stored << 4 | stored >> 4, 4)[: N * K].reshape(N, K)
    size = int(np.gcd(K, block_size))  # of the pieces that lie in one row and in one block
    scales = scales.reshape((scales.size,)).take(g.stored(np.arange(0, N * K, size) // block_size))
    if not transB or size % 2:
        weights = g.constant(levels).take(g.stored(codes).cast(I32)).reshape((N, K // size, size))
        weights = (weights * scales.cast(F32).reshape((N, K // size, 1))).reshape((N, K)).cast(x.dtype)
        return x @ (weights.move_axis(0, 1) if transB else weights)
    descriptor = BlockFullyConnectedDescriptor(block_size=size, levels=levels)
    return block_product(x, g.stored(packed_blocks(codes, 4, size)), scales, None, descriptor)


@operator("com.microsoft.GatherBlockQuantized")
def _gather_block_quantized(
    g: GraphBuilder,
    data: Value | Nibbles,
    indices: Value,
    scales: Value,
    zeros: Value | Nibbles | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that a run asks for are unpacked. An index out of range is an error, as in Gather."""
    gather_axis, axis = (checked_axis(axis, scales.rank) for axis in (gather_axis, quantize_axis))
    choice("bits", bits, dict.fromkeys((2, 4, 8)))
    require(block_size > 0, f"block_size is {block_size}")
    shape = replaced(scales.shape, gather_axis, *indices.shape)
    rows = indices.reshape((indices.size,))

    def gathered(table: Value | Nibbles) -> Value:
        if isinstance(table, Value):
            require(axis == table.rank - 1 > gather_axis, "uint8 data must be quantized along its last axis")
            return unpacked_codes(table.take(rows, gather_axis), bits)
        if gather_axis == scales.rank - 1 or table.shape[-1] % 2:
            return g.stored(table.elements()).take(rows, gather_axis).cast(I32)
        pairs = g.stored(table.packed.reshape(*table.shape[:-1], -1))
        codes = unpacked_codes(pairs.take(rows, gather_axis), 4)
        return (codes + 8) % 16 - 8 if table.signed else codes

    codes = gathered(data)
    if axis == gather_axis:
        rows = (rows % data.shape[axis]) // block_size

    def spread(parameter: Value) -> Value:
        owners = g.range(codes.shape[axis]) // block_size
        return parameter if axis == gather_axis else parameter.take(owners, axis)

    steps = codes - (spread(gathered(zeros)) if zeros else 2 ** (bits - 1) if isinstance(data, Value) else 0)
    y = (steps.cast(F32) * spread(scales.take(rows, gather_axis).cast(F32))).cast(scales.dtype)
    after = y.shape[gather_axis + 1 :]
    return y.reshape((*y.shape[:gather_axis], *shape[gather_axis : gather_axis + indices.rank], *after))
