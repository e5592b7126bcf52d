"""Fields that a newer schema adds to a table. One that is set may change a result, so it is refused."""

from __future__ import annotations

import struct
from typing import Any

# How many of each table's fields the parser understands. Tables that are not listed have none.
_OPTIONS = {
    "Add": 2, "ArgMax": 1, "ArgMin": 1, "BatchMatMul": 3, "BidirectionalSequenceLSTM": 6,
    "BidirectionalSequenceRNN": 4, "CallOnce": 1, "Cast": 2, "Concatenation": 2, "Conv2D": 7, "Conv3D": 8,
    "Cumsum": 2, "DepthToSpace": 1, "DepthwiseConv2D": 7, "Div": 1, "FakeQuant": 4, "FullyConnected": 5,
    "Gather": 2, "Gelu": 1, "If": 2, "L2Norm": 1, "LSTM": 5, "LeakyRelu": 1, "LocalResponseNormalization": 4,
    "MirrorPad": 1, "Mul": 1, "OneHot": 1, "Pack": 2, "Pool2D": 6, "RNN": 2, "Reducer": 1, "Reshape": 1,
    "ResizeBilinear": 4, "ResizeNearestNeighbor": 2, "ReverseSequence": 2, "SVDF": 3, "SequenceRNN": 3,
    "Shape": 1, "Softmax": 1, "SpaceToDepth": 1, "SparseToDense": 1, "Split": 1, "SplitV": 1, "Squeeze": 1,
    "StableHLOComposite": 5, "StablehloScatter": 7, "StridedSlice": 6, "Sub": 2, "TransposeConv": 5,
    "UnidirectionalSequenceLSTM": 6, "Unique": 1, "Unpack": 2, "VarHandle": 2, "While": 2,
}  # fmt: skip
UNDERSTOOD = {f"{name}Options": count for name, count in _OPTIONS.items()} | {
    "BlockwiseQuantization": 4, "Buffer": 3, "DimensionMetadata": 6, "Metadata": 2, "Model": 10,
    "Operator": 14, "OperatorCode": 4, "QuantizationParameters": 7, "SignatureDef": 5,
    "SparsityParameters": 3, "SubGraph": 6, "Tensor": 11, "TensorMap": 2,
}  # fmt: skip
# Vectors that are known by name, and whose default is to be empty.
_VECTORS = {("FullyConnectedOptions", 5): "quant_spec"}
_MOST_FIELDS = 256


def unknown_field(name: str, table: Any) -> str:
    """Why a FlatBuffer table cannot be used, or nothing. A field whose bytes are zeros has its default."""
    content, first = table.Bytes, UNDERSTOOD.get(name, 0)
    vtable = table.Pos - struct.unpack_from("<i", content, table.Pos)[0]
    length, size = struct.unpack_from("<2H", content, vtable)
    if (count := length // 2 - 2) <= first:
        return ""
    if count > _MOST_FIELDS:
        raise ValueError(f"a table has {count} fields")
    offsets = struct.unpack_from(f"<{count}H", content, vtable + 4)
    for number, offset in enumerate(offsets[first:], first):
        if not offset:
            continue
        end = min((other for other in offsets if other > offset), default=size)
        if (name, number) in _VECTORS:
            is_set = table.VectorLen(offset)
        else:
            is_set = any(struct.unpack_from(f"{end - offset}B", content, table.Pos + offset))
        if is_set:
            return f"the field {_VECTORS.get((name, number), number)} of {name} is not supported"
    return ""
