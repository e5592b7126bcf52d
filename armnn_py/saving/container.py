"""The safetensors layout: the header's length, a JSON header, then the arrays' little-endian bytes."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.errors import ParseError, UnsupportedError, require

FORMAT = "armnn-py"
VERSION = "1"
_LENGTH_BYTES = 8
_DATA_ALIGNMENT = 64
_DTYPES = {
    name: np.dtype(code)
    for name, code in {
        "BOOL": "?", "U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2",
        "I32": "<i4", "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8",
    }.items()
}  # fmt: skip
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def _json(document: Any) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def pack(graph: Any, arrays: Mapping[str, np.ndarray]) -> list[bytes | memoryview]:
    """The file's bytes, in pieces. Widest elements go first, which aligns every array without gaps."""
    entries, chunks, end, checksum = {}, [], 0, 0
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].itemsize):
        stored = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
        start, end = end, end + stored.nbytes
        entries[name] = {
            "dtype": _DTYPE_NAMES[stored.dtype],
            "shape": array.shape,
            "data_offsets": (start, end),
        }
        chunks.append(stored.view(np.uint8).data)
        checksum = zlib.crc32(chunks[-1], checksum)
    metadata = {"format": FORMAT, "version": VERSION, "crc32": str(checksum), "graph": _json(graph)}
    header = _json({"__metadata__": metadata} | entries).encode()
    header += b" " * (-(_LENGTH_BYTES + len(header)) % _DATA_ALIGNMENT)
    return [len(header).to_bytes(_LENGTH_BYTES, "little"), header, *chunks]


def unpack(content: bytes) -> tuple[Any, dict[str, np.ndarray]]:
    start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    require(start <= len(content), "the file is truncated")
    header = json.loads(content[_LENGTH_BYTES:start])
    metadata = header.pop("__metadata__", {})
    if metadata.get("format") != FORMAT:
        raise ParseError("this is a safetensors file of weights alone: it holds no graph to run")
    if metadata["version"] != VERSION:
        raise UnsupportedError(
            f"the network was saved in format version {metadata['version']}; this release reads {VERSION}"
        )
    data = memoryview(content)[start:]
    arrays = {name: _array(name, entry, data) for name, entry in header.items()}
    require(sum(array.nbytes for array in arrays.values()) == len(data), "its arrays do not fill the file")
    require(str(zlib.crc32(data)) == metadata["crc32"], "the weights do not match their checksum")
    return json.loads(metadata["graph"]), arrays


def _array(name: str, entry: Any, data: memoryview) -> np.ndarray:
    dtype, shape, (start, end) = _DTYPES[entry["dtype"]], entry["shape"], entry["data_offsets"]
    require(all(type(size) is int and size >= 0 for size in shape), f"array {name!r} has shape {shape}")
    require(0 <= start <= end <= len(data), "the file is truncated")
    require(
        end - start == math.prod(shape) * dtype.itemsize, f"the bytes of array {name!r} do not fit {shape}"
    )
    array = np.frombuffer(data[start:end], dtype).reshape(shape)
    if dtype.kind == "b":
        require(array.view(np.uint8).max(initial=0) <= 1, f"array {name!r} holds more than 0 and 1")
    return np.require(array, dtype.newbyteorder("="), "A")
