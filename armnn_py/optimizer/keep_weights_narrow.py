"""A large matrix of 8-bit weights that meets float inputs stays 8-bit, as a BlockFullyConnected layer."""

import math

import numpy as np

from ..core.tensor_info import DataType, ElementType
from ..graph import Layer, Tensor
from ..graph.folding import known_value
from ..graph.nodes import is_static
from ..layers import BinaryOperation, BlockFullyConnectedDescriptor, ElementwiseBinaryDescriptor, LayerType
from .rewriting import Editor, rewrites

_ADD = ElementwiseBinaryDescriptor(BinaryOperation.Add)
_FEWEST_WEIGHTS = 1 << 16  # as floats, fewer stay in the cache
_LONGEST_BLOCK = 1024  # its sum is serial


@rewrites(LayerType.FullyConnected, LayerType.BatchMatMul, needs=[LayerType.Dequantize])
def keep_weights_narrow(editor: Editor, layer: Layer) -> Tensor | None:
    (x, weights, *bias), d, (y,) = layer.inputs, layer.descriptor, layer.outputs
    widening = editor.feeder(weights, LayerType.Dequantize, sole=False)
    if not (widening and weights.info.rank == 2 and is_static(weights) and weights.info.is_fixed):
        return None
    if layer.layer_type is LayerType.FullyConnected:
        plain, by_rows = d.clamp is None, d.transpose_weight_matrix
    else:
        plain, by_rows = not (d.transpose_x or d.adjoint_x or x.info.rank < 2), d.transpose_y or d.adjoint_y
        plain = plain and not (d.data_layout_x.channels_last or d.data_layout_y.channels_last)
    (stored,), (columns, depth) = widening.inputs, weights.shape[:: 1 if by_rows else -1]
    floats = all(tensor.info.data_type is DataType.Float32 for tensor in (x, weights, y, *bias))
    bytes_by_column = stored.info.dtype.itemsize == 1 and stored.info.axis in (None, int(not by_rows))
    if (
        not (plain and floats and bytes_by_column and x.shape[-1:] == (depth,))
        or columns * depth < _FEWEST_WEIGHTS
    ):
        return None
    if (values := known_value(stored)) is None:
        return None
    blocks, shift = math.ceil(depth / _LONGEST_BLOCK), 128 * (values.dtype == np.int8)
    size = 4 * math.ceil(depth / blocks / 4)

    def codes() -> Tensor:
        matrix = np.zeros((columns, blocks * size), np.uint8)
        matrix[:, :depth] = (values if by_rows else values.T).view(np.uint8) ^ np.uint8(shift)
        return editor.constant(matrix.reshape(columns, blocks, size), ElementType(DataType.QAsymmU8))

    def per_block(numbers: np.ndarray) -> Tensor:
        return editor.constant(np.broadcast_to(numbers.reshape(-1, 1), (columns, blocks)), ElementType())

    zeros = np.add(stored.info.offset, shift)
    inputs = [x, editor.once((stored, by_rows), codes), per_block(np.asarray(stored.info.scale))]
    inputs += [per_block(zeros)] if (zeros != 128).any() else []
    descriptor = BlockFullyConnectedDescriptor(bits=8, block_size=size)
    result = editor.add(LayerType.BlockFullyConnected, inputs, descriptor, replaces=layer)
    if bias:
        result = editor.add(LayerType.ElementwiseBinary, [result, editor.reshape(bias[0], (columns,))], _ADD)
    return editor.reshape(result, y.shape)
