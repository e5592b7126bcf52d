"""ONNX models that a session changes before it loads them."""

from __future__ import annotations

import math
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx.external_data_helper import (
    ExternalDataInfo,
    set_external_data,
    uses_external_data,
)

from ..core.backend_options import DEFAULT_BACKENDS
from ..core.description import Description
from ..core.errors import ParseError
from ..core.sources import OWN, Files, InMemory, files_of
from ..onnx_backend import ArmnnBackendRep
from ..parsers.onnx import fed_inputs
from ..parsers.onnx.description import describe
from . import errors
from .options import SessionOptions
from .values import NodeArg, dtype_of, node_argument

Run: TypeAlias = Callable[[Mapping[str, Any]], dict[str, np.ndarray]]


_DATA_FILE_KEY = "session.optimized_model_external_initializers_file_name"
_LEAST_EXTERNAL_KEY = "session.optimized_model_external_initializers_min_size_in_bytes"
_MOST_INLINE_BYTES = 2**31 - 2**27  # protobuf's limit, less room for the graph
_LEAST_APART = 1 << 20  # bytes


def read_onnx(source: str | bytes) -> onnx.ModelProto | None:
    """Reads no external data. Gives None if the source is no ONNX model."""
    try:
        if isinstance(source, bytes):
            proto = onnx.load_model_from_string(source)
        else:
            proto = onnx.load(source, "protobuf", load_external_data=False)
    except DecodeError:
        return None
    except OSError as error:
        raise errors.Fail(f"the model cannot be read: {error}") from None
    return proto if proto.HasField("graph") else None


def edited(source: str | bytes, options: SessionOptions) -> onnx.ModelProto:
    """Gives the model with all its data, and with the sizes and initializers that the options give."""
    if (proto := read_onnx(source)) is None:
        raise errors.InvalidProtobuf("this is not an ONNX model")
    for entry in proto.graph.input:
        for dim in entry.type.tensor_type.shape.dim:
            size = options._sizes.get(dim.dim_param, options._denoted_sizes.get(dim.denotation.lower()))
            if size is not None and not dim.HasField("dim_value"):
                dim.dim_value = size
    for tensor in proto.graph.initializer:
        if tensor.name in options._initializers:
            tensor.CopyFrom(onnx.numpy_helper.from_array(options._initializers[tensor.name], tensor.name))
    files = files_of(Path(options._data_folder, "model") if options._data_folder else source)
    for tensor in filter(uses_external_data, _tensors_in(proto)):
        try:
            _load_data(tensor, options._files, files)
        except (KeyError, OSError, ParseError, ValueError) as error:
            raise errors.Fail(f"the data of {tensor.name!r} cannot be read: {error}") from None
    return proto


def _tensors_in(message: Message) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(inner)


def _load_data(tensor: onnx.TensorProto, buffers: Mapping[str, tuple[Any, int]], files: Files) -> None:
    place = ExternalDataInfo(tensor)
    start, size = place.offset or 0, place.length or _byte_count(tensor)
    if given := buffers.get(posixpath.normpath(place.location)):
        content = np.frombuffer(given[0], np.uint8)[: max(given[1], 0)][start : start + size].tobytes()
    else:
        with files.open(place.location) as stream:
            size_of_file = stream.seek(0, os.SEEK_END)
            stream.seek(min(start, size_of_file))
            content = stream.read(min(size, size_of_file))
    if start < 0 or len(content) != size:
        raise ValueError(f"{place.location!r} does not hold {size} bytes at offset {start}")
    tensor.raw_data = content
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def _byte_count(tensor: onnx.TensorProto) -> int:
    nibbles = tensor.data_type in (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)
    count = math.prod(tensor.dims)
    return (count + 1) // 2 if nibbles else count * dtype_of(tensor.data_type).itemsize


def save(proto: onnx.ModelProto, options: SessionOptions) -> None:
    """Writes the file that a program expects at `optimized_model_filepath`. Its graph is the source's."""
    path, data_file = options.optimized_model_filepath, options._entries.get(_DATA_FILE_KEY)
    if not data_file and sum(len(x.raw_data) for x in _tensors_in(proto)) > _MOST_INLINE_BYTES:
        data_file = f"{os.path.basename(path)}.data"
    try:
        if data_file:
            with open(Path(path).parent / data_file, "wb") as file:
                for tensor in proto.graph.initializer:
                    if len(data := tensor.raw_data) >= max(
                        int(options._entries.get(_LEAST_EXTERNAL_KEY, 1024)), 1
                    ):
                        set_external_data(tensor, data_file, file.tell(), file.write(data))
                        tensor.ClearField("raw_data")
        Path(path).write_bytes(proto.SerializeToString())
    except OSError as error:
        raise errors.Fail(f"the optimized model cannot be written: {error}") from None


def as_files(proto: onnx.ModelProto) -> Files:
    """Uses the model up. Large tensors become files of their own, since protobuf holds no more than 2 GiB."""
    contents: dict[str, bytes] = {}
    for tensor in proto.graph.initializer:
        if len(data := tensor.raw_data) >= _LEAST_APART:
            contents[name := str(len(contents))] = data
            set_external_data(tensor, name)
            tensor.ClearField("raw_data")
    return InMemory({OWN: proto.SerializeToString(), **contents})


def for_each_feed(
    proto: onnx.ModelProto, load_options: Mapping[str, Any]
) -> tuple[Run, Description, list[NodeArg], list[NodeArg]]:
    """For a model that can be loaded only once its inputs are known. Gives its ends as they are declared."""
    options, names = dict(load_options), [entry.name for entry in proto.graph.output]
    prepared = ArmnnBackendRep(proto, options.pop("backends", DEFAULT_BACKENDS), options)
    inputs, outputs = (list(map(_declared_argument, x)) for x in (fed_inputs(proto), proto.graph.output))
    return lambda feed: dict(zip(names, prepared.run(feed), strict=True)), describe(proto), inputs, outputs


def _declared_argument(entry: onnx.ValueInfoProto) -> NodeArg:
    element_type, dims = entry.type.tensor_type.elem_type, entry.type.tensor_type.shape.dim
    shape = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims]
    return node_argument(entry.name, element_type, shape, [dim.dim_param or None for dim in dims])
