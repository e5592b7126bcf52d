"""ONNX models that a session changes before it loads them."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ..backend.options import DEFAULT_BACKENDS
from ..description import Description
from ..onnx_backend import ArmnnBackendRep
from ..parsers.onnx import fed_inputs
from ..parsers.onnx.description import describe
from . import errors
from .options import SessionOptions
from .values import NodeArg, node_argument

Run: TypeAlias = Callable[[Mapping[str, Any]], dict[str, np.ndarray]]


class Editor:
    def __init__(self, source: str | bytes, options: SessionOptions, load_options: Mapping[str, Any]) -> None:
        self._source, self._load_options = source, load_options
        self._sizes, self._denoted_sizes = options._sizes, options._denoted_sizes
        self._initializers = options._initializers

    def is_onnx(self) -> bool:
        return self._read(with_data=False) is not None

    def load(self) -> tuple[Run, Any]:
        """With the `Model` if one serves all feeds, and else the description and the ends as declared."""
        self._proto = proto = self._edited()
        prepared = self._prepared(proto)
        return _by_name(prepared, proto), prepared._general or _declared(proto)

    def load_variant(self, replaced: frozenset[str], unnamed: bool) -> Run:
        proto = copy.deepcopy(self._proto)  # the files may have changed
        initializers = proto.graph.initializer
        for index in reversed(range(len(initializers))):
            if initializers[index].name in replaced:
                del initializers[index]
        for entry in proto.graph.input if unnamed else ():
            for dim in entry.type.tensor_type.shape.dim:
                dim.ClearField("dim_param")
        return _by_name(self._prepared(proto), proto)

    def _prepared(self, proto: onnx.ModelProto) -> ArmnnBackendRep:
        options = dict(self._load_options)
        return ArmnnBackendRep(proto, options.pop("backends", DEFAULT_BACKENDS), options)

    def _read(self, with_data: bool) -> onnx.ModelProto | None:
        """None if the source is no ONNX model."""
        try:
            if isinstance(self._source, bytes):
                proto = onnx.load_model_from_string(self._source)
            else:
                proto = onnx.load(self._source, "protobuf", load_external_data=with_data)
        except DecodeError:
            return None
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise errors.Fail(f"the model cannot be read: {error}") from None
        return proto if proto.HasField("graph") else None

    def _edited(self) -> onnx.ModelProto:
        """The model, with the sizes and initializers that the session's options give."""
        if (proto := self._read(with_data=not self._initializers)) is None:
            raise errors.InvalidProtobuf("this is not an ONNX model")
        for entry in proto.graph.input:
            for dim in entry.type.tensor_type.shape.dim:
                size = self._sizes.get(dim.dim_param, self._denoted_sizes.get(dim.denotation.lower()))
                if size is not None and not dim.HasField("dim_value"):
                    dim.dim_value = size
        for tensor in proto.graph.initializer:
            if tensor.name in self._initializers:
                tensor.CopyFrom(onnx.numpy_helper.from_array(self._initializers[tensor.name], tensor.name))
        if self._initializers and isinstance(self._source, str):  # only now, as those given may have no file
            onnx.load_external_data_for_model(proto, os.path.dirname(self._source))
        return proto


def _by_name(prepared: ArmnnBackendRep, proto: onnx.ModelProto) -> Run:
    names = [entry.name for entry in proto.graph.output]
    return lambda feed: dict(zip(names, prepared.run(feed), strict=True))


def _declared(proto: onnx.ModelProto) -> tuple[Description, list[NodeArg], list[NodeArg]]:
    inputs, outputs = (
        list(map(_declared_argument, ends)) for ends in (fed_inputs(proto), proto.graph.output)
    )
    return describe(proto), inputs, outputs


def _declared_argument(entry: onnx.ValueInfoProto) -> NodeArg:
    element_type, dims = entry.type.tensor_type.elem_type, entry.type.tensor_type.shape.dim
    shape = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims]
    return node_argument(entry.name, element_type, shape, [dim.dim_param or None for dim in dims])
