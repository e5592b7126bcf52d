"""Products with block-quantized weights."""

import math

import numpy as np

from armnn_py import BlockFullyConnectedDescriptor, DataType, LayerType, TensorInfo

from .. import expr as ex
from ..encoding import encode
from ..primitives import BlockProduct
from ..program import Operand, Program, lowers
from ..view import F32, I32, View
from .moving import padded
from .products import float_sums


def widened(
    p: Program, d: BlockFullyConnectedDescriptor, codes: View, scales: Operand, *zeros: Operand
) -> View:
    """Float32 weights [N, blocks * block size], which last only as long as the product."""
    columns, blocks, size = codes.shape
    weights = p.empty((columns, blocks, size, 8 // d.bits), F32)
    scale, *zero = (x.viewed(x.view.reshape((columns, blocks, 1))).real for x in (scales, *zeros))
    for place in range(8 // d.bits):
        code = ex.load(codes).cast(I32) >> ex.scalar(place * d.bits, I32) & 2**d.bits - 1
        if d.levels:
            steps = ex.lookup(p.constant(np.array(d.levels, np.float32)), code)
        else:
            steps = code.cast(F32) - (zero[0] if zero else 2 ** (d.bits - 1))
        p.store(weights.slice(3, place, 1).reshape(codes.shape), steps * scale)
    return weights.reshape((columns, blocks * d.block_size))


@lowers(LayerType.BlockFullyConnected)
def _block_fully_connected(
    p: Program,
    d: BlockFullyConnectedDescriptor,
    out: TensorInfo,
    x: Operand,
    codes: Operand,
    *per_block: Operand,
) -> View:
    rows, depth = math.prod(x.view.shape[:-1]), x.view.shape[-1]
    matrix = p.reshape(p.map(x.view.shape, x.real), (rows, depth))
    shape, weights = (rows, out.shape[-1]), [operand.view for operand in (codes, *per_block)]
    packs = (
        depth
        and not d.levels
        and d.block_size * d.bits % 32 == 0
        and all(w.is_constant and w.is_whole for w in weights)
    )
    if packs and p.offers(BlockProduct, rows):
        filled = padded(p, matrix, [(0, 0), (0, -depth % d.block_size)], p.filled((), 0, DataType.Float32))
        fields = *(*weights, None)[:3], d.bits, d.quantize_input
        sums = ex.load(p.produce(BlockProduct, shape, F32, p.dense(filled), *fields))
    else:
        sums = float_sums(p, matrix, widened(p, d, codes.view, *per_block).slice(1, 0, depth))
    return p.map(shape, encode(sums, out))
