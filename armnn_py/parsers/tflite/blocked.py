"""Int4 and blockwise weights of float layers, which stay packed."""

from __future__ import annotations

import numpy as np

from ...errors import UnsupportedError
from ...graph import Tensor
from ...layers import BinaryOperation, ElementwiseBinaryDescriptor, LayerType
from ..blocks import Blocked, unpacked_codes
from ..values import F32
from .node import Node
from .reader import TensorRecord, expect
from .tensors import constant_value, element_type

_ROW_BLOCK = 32  # a row with one scale is cut into blocks of the size that kernels are best at


def _parameter(node: Node, weights: TensorRecord, index: int, shape: tuple[int, int]) -> np.ndarray:
    tensors = node.scope.subgraph.tensors
    expect(0 <= index < len(tensors), f"the blocks of {weights.name!r} name tensor {index}")
    values = constant_value(tensors[index], element_type(tensors[index]).data_type.dtype)
    expect(values.size == shape[0] * shape[1], f"{weights.name!r} has {shape} blocks, not {values.shape}")
    return values.reshape(shape)


def blocked_weights(node: Node, slot: int) -> Blocked | None:
    """A constant matrix that is blockwise, or int4 with a scale for each row or for all."""
    w = node.stored(slot)
    if not w.blocks and not (
        w.type == "INT4" and w.scales.size and not w.refusal and w.quantized_dimension == 0
    ):
        return None
    if not (w.type in ("INT4", "INT8") and len(w.shape) == 2 and w.data.size):
        if w.blocks:
            raise UnsupportedError(f"blockwise {w.name!r} must be a constant INT4 or INT8 matrix")
        return None
    codes, size = constant_value(w, np.dtype(np.int8)), w.blocks.size if w.blocks else _ROW_BLOCK
    expect(0 < size <= max(w.shape[1], _ROW_BLOCK) and size % 2 == 0, f"{w.name!r} has blocks of {size}")
    shape = w.shape[0], -(-w.shape[1] // size)
    if w.blocks:
        scales, given = _parameter(node, w, w.blocks.scales, shape), w.blocks.zero_points >= 0
        zeros = _parameter(node, w, w.blocks.zero_points, shape) if given else np.zeros(shape)
    else:
        rows = w.scales, w.zero_points if w.zero_points.size else np.zeros(1)
        expect({x.size for x in rows} <= {1, shape[0]}, f"the scales of {w.name!r} do not fit its rows")
        scales, zeros = (np.broadcast_to(x[:, None], shape) for x in rows)
    return Blocked(codes, scales, zeros, 4 if w.type == "INT4" else 8, size, 1)


def block_fully_connected(node: Node, keep_dims: bool) -> Tensor | None:
    x = node.input()
    if not x.info.data_type.is_float or (weights := blocked_weights(node, 1)) is None:
        return None
    depth = weights.codes.shape[1]
    expect(depth, "the weights are empty")
    rows = x if keep_dims else node.reshaped(x, (x.info.num_elements // depth, depth))
    expect(rows.shape[-1:] == (depth,), f"shape {x.shape} does not end in the weights' depth {depth}")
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
