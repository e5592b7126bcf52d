"""The models behind a session. One is usual; a feed that `ann.load`'s model refuses may need another."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ..errors import BackendUnavailableError, InvalidArgumentError, ParseError, UnsupportedError
from ..graph.description import Description
from ..model import Model, load
from ..onnx_backend import ArmnnBackendRep
from ..optimizer import DEFAULT_BACKENDS
from ..parsers.onnx import fed_inputs
from ..parsers.onnx.description import describe
from . import errors
from .options import SessionOptions
from .values import NodeArg, type_string

Run: TypeAlias = Callable[[Mapping[str, Any]], dict[str, np.ndarray]]
_MOST_VARIANTS = 4


class Engine:
    """`run` takes exactly `inputs`, and gives every output by name."""

    def __init__(self, source: str | bytes, options: SessionOptions, load_options: Mapping[str, Any]) -> None:
        self._source, self._load_options = source, dict(load_options)
        self._sizes, self._denoted_sizes = dict(options._sizes), dict(options._denoted_sizes)
        self._initializers = dict(options._initializers)
        self._variant = functools.lru_cache(_MOST_VARIANTS)(self._load_variant)
        self.run: Run
        try:
            if self._sizes or self._denoted_sizes or self._initializers or not self._load_directly():
                self._load_edited()
        except (ParseError, InvalidArgumentError, UnsupportedError, BackendUnavailableError) as error:
            raise self._error_type(error)(str(error)) from None

    def _error_type(self, error: Exception) -> type[Exception]:
        if isinstance(error, ParseError):
            return errors.InvalidGraph if self._read(with_data=False) else errors.InvalidProtobuf
        kinds = {UnsupportedError: errors.NotImplemented, BackendUnavailableError: errors.EPFail}
        return next((v for k, v in kinds.items() if isinstance(error, k)), errors.InvalidArgument)

    def _load_directly(self) -> bool:
        """False for an ONNX model that may load once its inputs are known."""
        try:
            model = load(self._source, **self._load_options)
        except UnsupportedError:
            if self._read(with_data=False):
                return False
            raise
        self._adopt(model)
        self.run = model.run
        return True

    def _adopt(self, model: Model) -> None:
        self.description: Description = model._description
        self.inputs, self.outputs = (
            [_argument(x.name, x.dtype, x.shape, model.dimension_names[x.name]) for x in specs]
            for specs in (model.inputs, model.outputs)
        )

    def _load_edited(self) -> None:
        proto = self._edited()
        prepared = self._prepared(proto)
        self.run = _by_name(prepared, proto)
        if prepared._general:
            self._adopt(prepared._general)
        else:
            self.description = describe(proto)
            self.inputs = list(map(_declared_argument, fed_inputs(proto)))
            self.outputs = list(map(_declared_argument, proto.graph.output))

    def run_unusual(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray] | None:
        """ONNX Runtime lets a feed replace a default, and give dimensions of one name different sizes.

        None if the feed does neither.
        """
        replaced = frozenset(feed.keys() & self.description.defaults.keys())
        sizes = {
            (name, size)
            for x in self.inputs
            for name, size in zip(x.shape, np.shape(feed[x.name]), strict=False)
            if isinstance(name, str)
        }
        conflicting = len(sizes) > len(dict(sizes)) and bool(self.description.axis_names)
        return self._variant(replaced, conflicting)(feed) if replaced or conflicting else None

    def _load_variant(self, replaced: frozenset[str], unnamed: bool) -> Run:
        proto = self._edited()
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


def _argument(name: str, element_type: Any, shape: Any, names: Any) -> NodeArg:
    sizes = [label if size is None else size for size, label in zip(shape, names, strict=True)]
    return NodeArg(name, type_string(element_type), sizes)


def _declared_argument(entry: onnx.ValueInfoProto) -> NodeArg:
    element_type, dims = entry.type.tensor_type.elem_type, entry.type.tensor_type.shape.dim
    shape = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims]
    return _argument(entry.name, element_type, shape, [dim.dim_param or None for dim in dims])
