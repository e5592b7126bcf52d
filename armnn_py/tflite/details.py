"""Tensors and operators described in LiteRT's dictionaries."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..parsers.tflite.reader import Sparsity, Subgraph, TensorRecord

_OTHER_DTYPES = {
    "BFLOAT16": "uint16",
    "INT4": "int8",
    "INT2": "int8",
    "UINT4": "uint8",
    "STRING": "S",
    "RESOURCE": "O",
    "VARIANT": "O",
}


def dtype_of(record: TensorRecord) -> np.dtype:
    name = _OTHER_DTYPES.get(record.type, record.type.lower())
    return np.dtype("O" if name.startswith("code") else name)


def tensor_details(index: int, record: TensorRecord, shape: tuple[int, ...]) -> dict[str, Any]:
    scales = record.scales.astype(np.float32)
    zero_points = np.resize(record.zero_points, scales.size).astype(np.int32)
    return {
        "name": record.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(record.shape_signature or shape, np.int32),
        "dtype": dtype_of(record).type,
        "quantization": (float(scales[0]), int(zero_points[0])) if scales.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": record.quantized_dimension if scales.size else 0,
            "block_size": 0,
        },
        "sparsity_parameters": _sparsity_details(record.sparsity) if record.sparsity else {},
    }


def operator_details(index: int, subgraph: Subgraph) -> dict[str, Any]:
    operator = subgraph.operators[index]

    def types(tensors: list[int]) -> list[type]:
        return [dtype_of(subgraph.tensors[tensor]).type for tensor in tensors if tensor != -1]

    return {
        "index": index,
        "op_name": operator.name,
        "inputs": np.array(operator.inputs, np.int32),
        "outputs": np.array(operator.outputs, np.int32),
        "operand_types": types(operator.inputs),
        "result_types": types(operator.outputs),
    }


def _sparsity_details(sparsity: Sparsity) -> dict[str, Any]:
    return {
        "traversal_order": np.array(sparsity.traversal_order, np.int32),
        "block_map": np.array(sparsity.block_map, np.int32),
        "dim_metadata": [
            {"format": 0, "dense_size": size}
            if segments is None or indices is None
            else {
                "format": 1,
                "array_segments": segments.astype(np.int32),
                "array_indices": indices.astype(np.int32),
            }
            for size, segments, indices in sparsity.levels
        ],
    }
