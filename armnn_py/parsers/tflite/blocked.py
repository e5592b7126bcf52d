"""Narrow and blockwise weights of float layers, which stay packed."""

from __future__ import annotations

import numpy as np

from ...core.errors import UnsupportedError
from ...graph import Tensor
from ...layers import BinaryOperation, ElementwiseBinaryDescriptor, FullyConnectedDescriptor, LayerType
from ..blocks import Blocked, unpacked_codes
from ..values import F32
from .node import Node
from .reader import TensorRecord, expect
from .tensors import PACKED_BITS, constant_value, element_type

_ROW_BLOCK = 32  # a row with one scale is cut into blocks of the size that kernels are best at


def _parameter(node: Node, weights: TensorRecord, index: int, shape: tuple[int, int]) -> np.ndarray:
    tensors = node.scope.subgraph.tensors
    expect(0 <= index < len(tensors), f"the blocks of {weights.name!r} name tensor {index}")
    values = constant_value(tensors[index], element_type(tensors[index]).data_type.dtype)
    expect(values.size == shape[0] * shape[1], f"{weights.name!r} has {shape} blocks, not {values.shape}")
    return values.reshape(shape)


def _block_shape(w: TensorRecord) -> tuple[int, ...]:
    """The rows and columns that share a scale."""
    if not w.blocks:
        return 1, w.shape[1]
    block = w.blocks.shape or (1, w.blocks.size)
    expect(len(block) == 2 and min(block) > 0, f"{w.name!r} has blocks of {block}")
    return block


def blocked_weights(node: Node, slot: int) -> Blocked | None:
    """A constant matrix that is blockwise, or of under 8 bits with a scale for each row or for all."""
    w = node.stored(slot)
    by_rows = w.type in PACKED_BITS and w.scales.size and not w.refusal and w.quantized_dimension == 0
    if not (w.blocks or by_rows):
        return None
    if not (w.type in (*PACKED_BITS, "INT8") and len(w.shape) == 2 and min(w.shape) > 0 and w.data.size):
        if w.blocks:
            raise UnsupportedError(f"blockwise {w.name!r} must be a constant matrix of at most 8 bits")
        return None
    codes = constant_value(w, np.dtype(np.uint8 if w.type == "UINT4" else np.int8))
    (rows, depth), (height, size), bits = w.shape, _block_shape(w), PACKED_BITS.get(w.type, 8)
    shape = -(-rows // height), -(-depth // size)
    if w.blocks:
        scales, given = _parameter(node, w, w.blocks.scales, shape), w.blocks.zero_points >= 0
        zeros = _parameter(node, w, w.blocks.zero_points, shape) if given else np.zeros(shape)
    else:
        given_rows = w.scales, w.zero_points if w.zero_points.size else np.zeros(1)
        expect({x.size for x in given_rows} <= {1, rows}, f"the scales of {w.name!r} do not fit its rows")
        scales, zeros = (np.broadcast_to(x[:, None], shape) for x in given_rows)
    size = _ROW_BLOCK if size >= depth else size
    owners, shape = np.arange(rows) // height, (rows, -(-depth // size))
    scales, zeros = (np.broadcast_to(x[owners], shape) for x in (scales, zeros))
    return Blocked(codes, scales, zeros, 8 if size * bits % 8 else bits, size, 1)


def block_fully_connected(node: Node, keep_dims: bool) -> Tensor | None:
    x = node.input()
    if not x.info.data_type.is_float or (weights := blocked_weights(node, 1)) is None:
        return None
    depth = weights.codes.shape[1]
    rows = x if keep_dims else node.reshaped(x, (x.info.num_elements // depth, depth))
    expect(rows.shape[-1:] == (depth,), f"shape {x.shape} does not end in the weights' depth {depth}")
    if weights.block_size % 2:  # such blocks run down the columns, and a scale for each weight saves nothing
        scales, zeros = (a.repeat(weights.block_size, 1)[:, :depth] for a in (weights.scales, weights.zeros))
        real = node.constant((weights.codes - zeros.astype(np.float32)) * scales, x)
        dense = FullyConnectedDescriptor(transpose_weight_matrix=True, keep_dims=True)
        y = node.add(LayerType.FullyConnected, [rows, real], dense)
    else:
        operands = [node.network.add_constant(a, name=node.name) for a in weights.operands(x.info.dtype)]
        y = node.add(LayerType.BlockFullyConnected, [rows, *operands], weights.descriptor())
    if not node.has(2):
        return y
    add = ElementwiseBinaryDescriptor(BinaryOperation.Add)
    return node.add(LayerType.ElementwiseBinary, [y, node.operand(2, x)], add)


def block_lookup(node: Node) -> Tensor:
    """Only the rows that are read are unpacked."""
    table, dtype = blocked_weights(node, 1), node.output_type().data_type.dtype
    assert table is not None
    ids = node.value(0)
    codes, *parameters = (ids.builder.stored(a).take(ids) for a in table.operands(np.dtype(np.float32)))
    scales, *zeros = (x.unsqueeze(-1) for x in parameters)
    rows = (
        unpacked_codes(codes, table.bits).cast(F32) - (zeros[0] if zeros else 2 ** (table.bits - 1))
    ) * scales
    rows = rows.reshape((*ids.shape, rows.shape[-2] * rows.shape[-1]))
    return rows.part(-1, 0, table.codes.shape[1]).cast(dtype).tensor
