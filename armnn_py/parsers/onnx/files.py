"""Reading a model and its tensors, with one copy of each large tensor in memory."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, SparseTensorProto, TensorProto, numpy_helper

from ...core.errors import ParseError, UnsupportedError
from ...core.sources import Locate

_DTYPES = {
    TensorProto.FLOAT: "f4", TensorProto.FLOAT16: "f2", TensorProto.DOUBLE: "f8", TensorProto.BOOL: "?",
    TensorProto.INT8: "i1", TensorProto.UINT8: "u1", TensorProto.INT16: "i2", TensorProto.INT32: "i4",
    TensorProto.INT64: "i8",
}  # fmt: skip
_ONNX_TYPES = {np.dtype(code): number for number, code in _DTYPES.items()}
_GRAPH, _INITIALIZER, _RAW_DATA = 7 << 3 | 2, 5 << 3 | 2, 9 << 3 | 2  # protobuf keys
_LARGE = 1 << 12


def dtype_of(onnx_type: int) -> np.dtype:
    if onnx_type in _DTYPES:
        return np.dtype(_DTYPES[onnx_type])  # type: ignore[index]
    if onnx_type == TensorProto.UNDEFINED or onnx_type not in TensorProto.DataType.values():
        raise ParseError(f"{onnx_type} is not a tensor type")
    raise UnsupportedError(f"tensors of type {TensorProto.DataType.Name(onnx_type)} are not supported")


def onnx_type_of(dtype: np.dtype) -> int:
    return _ONNX_TYPES[dtype]


class _Field(NamedTuple):
    key: int
    start: int
    content: int
    end: int


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("a number is cut off")


def _fields(stream: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        stream.seek(start)
        key = _varint(stream)
        if key < 8 or key & 7 not in (0, 1, 2, 5):
            raise DecodeError(f"byte {start} starts no field")
        number = _varint(stream) if key & 7 in (0, 2) else 0
        content = stream.tell()
        field = _Field(key, start, content, content + {0: 0, 1: 8, 2: number, 5: 4}[key & 7])
        if field.end > end:
            raise DecodeError("it is cut off")
        yield field
        start = field.end


def _merge_except(message: Message, stream: BinaryIO, within: _Field, key: int) -> list[_Field]:
    """Reads a message without the fields that have this key, and gives those."""
    held = [field for field in _fields(stream, within.content, within.end) if field.key == key]
    starts, ends = [within.content, *(f.end for f in held)], [*(f.start for f in held), within.end]
    for start, end in zip(starts, ends, strict=True):
        stream.seek(start)
        message.MergeFromString(stream.read(end - start))
    return held


def _read_bytes(stream: BinaryIO, start: int, size: int) -> np.ndarray:
    array = np.empty(size, np.uint8)
    stream.seek(start)
    if stream.readinto(array) != size:  # type: ignore[attr-defined]
        raise ParseError("the file ended while it was read")
    return array


def read_model(stream: BinaryIO) -> tuple[ModelProto, dict[str, np.ndarray]]:
    """The model, and apart from it the bytes of its large initializers, which protobuf would copy twice."""
    model, large = ModelProto(), {}
    try:
        for graph in _merge_except(model, stream, _Field(0, 0, 0, stream.seek(0, os.SEEK_END)), _GRAPH):
            for field in _merge_except(model.graph, stream, graph, _INITIALIZER):
                tensor = model.graph.initializer.add()
                if field.end - field.content < _LARGE:
                    stream.seek(field.content)
                    tensor.MergeFromString(stream.read(field.end - field.content))
                    continue
                for raw in _merge_except(tensor, stream, field, _RAW_DATA)[-1:]:
                    large[tensor.name] = _read_bytes(stream, raw.content, raw.end - raw.content)
    except (DecodeError, UnicodeError) as error:
        raise ParseError(f"this is not a TFLite or ONNX model, or it is damaged: {error}") from None
    if not model.graph.output:
        raise ParseError("this is not a TFLite or ONNX model: it has no graph with outputs")
    return model, large


def read_tensor(tensor: TensorProto, locate: Locate | None, raw: np.ndarray | None = None) -> np.ndarray:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a size is negative")
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = _external_bytes(tensor, math.prod(shape) * dtype.itemsize, locate)
        elif raw is None and tensor.HasField("raw_data"):
            raw = np.frombuffer(tensor.raw_data, np.uint8).copy()  # aligned
        elif raw is None:
            return numpy_helper.to_array(tensor).reshape(shape)
        return (raw != 0 if dtype.kind == "b" else raw.view(dtype)).reshape(shape)
    except (OSError, ValueError, OverflowError) as error:
        raise ParseError(f"tensor {tensor.name!r} of shape {shape} cannot be read: {error}") from None


def read_packed(tensor: TensorProto, locate: Locate | None, raw: np.ndarray | None) -> np.ndarray:
    """The bytes of a tensor of 4-bit elements."""
    if min(tensor.dims, default=0) < 0 or (count := math.prod(tensor.dims)) >= 1 << 62:
        raise ParseError(f"tensor {tensor.name!r} cannot have shape {tuple(tensor.dims)}")
    as_bytes = TensorProto()
    as_bytes.CopyFrom(tensor)
    as_bytes.data_type, as_bytes.dims[:] = TensorProto.UINT8, [(count + 1) // 2]
    return read_tensor(as_bytes, locate, raw)


def read_sparse(sparse: SparseTensorProto, locate: Locate | None) -> tuple[np.ndarray, np.ndarray]:
    """The values, and one row of coordinates for each."""
    values, indices = read_tensor(sparse.values, locate), read_tensor(sparse.indices, locate)
    return values, indices if indices.ndim == 2 else np.stack(np.unravel_index(indices, sparse.dims), -1)


def _external_bytes(tensor: TensorProto, size: int, locate: Locate | None) -> np.ndarray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = str(entries.get("location", "")), int(entries.get("offset", 0))
    if locate is None:
        raise ValueError(f"it is in the file {location!r}, so the model must be loaded by its path")
    written = PureWindowsPath(location)  # knows both separators
    if not written.parts or written.anchor or ".." in written.parts:
        raise ValueError(f"its external data {location!r} is outside the model's folder")
    with locate(location) as stream:
        if int(entries.get("length", size)) != size or not 0 <= offset <= stream.seek(0, os.SEEK_END) - size:
            raise ValueError(f"its external data {location!r} does not hold {size} bytes at offset {offset}")
        return _read_bytes(stream, offset, size)
