"""What an interpreter tells of a file, as plain records that need no parser, and in LiteRT's dictionaries."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.tuples import NamedTuple

if TYPE_CHECKING:
    from ..parsers.tflite.reader import ModelFile, Sparsity, Subgraph, TensorRecord

_OTHER_DTYPES = {
    "BFLOAT16": "uint16",
    "INT4": "int8",
    "INT2": "int8",
    "UINT4": "uint8",
    "STRING": "S",
    "RESOURCE": "O",
    "VARIANT": "O",
}


class TensorFacts(NamedTuple):
    name: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]  # -1 is a free dimension; often empty
    dtype: np.dtype
    scales: bytes  # of float32; bytes unpickle ten times as fast as arrays
    zero_points: bytes  # of int32
    quantized_dimension: int
    is_constant: bool = False
    sparsity: dict[str, Any] = {}  # noqa: RUF012


class SubgraphFacts(NamedTuple):
    tensors: list[TensorFacts]
    inputs: list[int]
    outputs: list[int]


class SignatureFacts(NamedTuple):
    subgraph: int
    inputs: dict[str, int]  # sorted by name, as are the outputs
    outputs: dict[str, int]


def file_facts(file: ModelFile) -> tuple[list[SubgraphFacts], dict[str, SignatureFacts]]:
    subgraphs = [SubgraphFacts(list(map(_facts, x.tensors)), x.inputs, x.outputs) for x in file.subgraphs]
    return subgraphs, {key: signature_facts(*signature) for key, signature in file.signatures.items()}


def signature_facts(subgraph: int, inputs: dict[str, int], outputs: dict[str, int]) -> SignatureFacts:
    return SignatureFacts(subgraph, dict(sorted(inputs.items())), dict(sorted(outputs.items())))


def quantization_facts(scales: np.ndarray, zero_points: np.ndarray, axis: int) -> tuple[bytes, bytes, int]:
    zero_points = np.resize(zero_points, scales.size).astype(np.int32)
    return scales.astype(np.float32).tobytes(), zero_points.tobytes(), axis if scales.size else 0


def _facts(record: TensorRecord) -> TensorFacts:
    return TensorFacts(
        record.name,
        record.shape,
        record.shape_signature,
        _dtype_of(record),
        *quantization_facts(record.scales, record.zero_points, record.quantized_dimension),
        bool(record.data.size),
        _sparsity_details(record.sparsity) if record.sparsity else {},
    )


def _dtype_of(record: TensorRecord) -> np.dtype:
    name = _OTHER_DTYPES.get(record.type, record.type.lower())
    try:
        return np.dtype(name)
    except TypeError:  # a type that numpy lacks is refused when tensors are allocated
        return np.dtype("O")


def tensor_details(index: int, tensor: TensorFacts, shape: tuple[int, ...]) -> dict[str, Any]:
    scales = np.frombuffer(tensor.scales, np.float32).copy()
    zero_points = np.frombuffer(tensor.zero_points, np.int32).copy()
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
        "dtype": tensor.dtype.type,
        "quantization": (float(scales[0]), int(zero_points[0])) if scales.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": tensor.quantized_dimension,
            "block_size": 0,
        },
        "sparsity_parameters": copy.deepcopy(tensor.sparsity),
    }


def operator_details(index: int, subgraph: Subgraph) -> dict[str, Any]:
    operator = subgraph.operators[index]

    def types(tensors: list[int]) -> list[type]:
        return [_dtype_of(subgraph.tensors[tensor]).type for tensor in tensors if tensor != -1]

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
