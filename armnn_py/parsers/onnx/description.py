"""An ONNX model's metadata and the names of its dimensions."""

from __future__ import annotations

from onnx import ModelProto, helper

from ...core.description import Description
from ..stated import with_entries_read

_FIRST_WITH_DEFAULTS = 4  # before this IR version, every initializer had to be listed as an input
_NO_VERSION = 2**63 - 1


def _text(value: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def describe(model: ModelProto) -> Description:
    graph = model.graph
    texts = {
        "producer_name": model.producer_name, "graph_name": graph.name, "domain": model.domain,
        "description": model.doc_string, "graph_description": graph.doc_string,
    }  # fmt: skip
    version = model.model_version if model.HasField("model_version") else _NO_VERSION
    listed = {entry.name for entry in graph.input} if model.ir_version >= _FIRST_WITH_DEFAULTS else set()
    description = Description(
        {_text(entry.key): _text(entry.value) for entry in model.metadata_props},
        {**{key: _text(text) for key, text in texts.items()}, "version": version},
        {
            _text(entry.name): tuple(_text(dim.dim_param) or None for dim in entry.type.tensor_type.shape.dim)
            for entry in (*graph.output, *graph.input)
        },
        {
            _text(tensor.name): (helper.tensor_dtype_to_np_dtype(tensor.data_type).name, tuple(tensor.dims))
            for tensor in graph.initializer
            if tensor.name in listed and tensor.data_type in helper.get_all_tensor_dtypes()
        },
    )
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [_text(entry.name) for entry in graph.input if entry.name not in constants]
    return with_entries_read(description, inputs, [len(x.type.tensor_type.shape.dim) for x in graph.output])
