"""ONNX models to networks."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, defs

from ...core.errors import InvalidArgumentError, NeedsSizes, ParseError, UnsupportedError
from ...core.input_shapes import fixed_dimensions
from ...core.options import Options
from ...core.resources import preparing
from ...core.sizes import dims
from ...core.tensor_info import DataType, ElementType, TensorInfo
from ...graph import graph_of
from ...network import Network
from ...optimizer.rewriting import remove_dead_layers
from ..builder import GraphBuilder
from ..values import F32, Value
from . import bfloats, operators  # noqa: F401 - the last fills OPERATORS
from .cutting import cut_model
from .description import describe
from .files import Locate, dtype_of, read_model, read_packed, read_tensor
from .graphs import GraphWalker, Namespace, has_body, opsets_of
from .table import OPERATORS, Nibbles, Unsigned16

# Exporters write these for any size that they do not know, so two of them need not be equal.
_PLACEHOLDERS = ("", "?", "-1", "None", "none", "unk", "dynamic")


def supported_operators() -> list[str]:
    """Those translated directly, and those expanded from the function body in their schema."""
    expanded = {schema.name for schema in defs.get_all_schemas() if not schema.domain and has_body(schema)}
    return sorted({*OPERATORS, *expanded} - {"SequenceMap"})  # its body is not supported


def parse_onnx(stream: BinaryIO, locate: Locate, options: Options) -> Network:
    (model, raw), input_shapes, fed = read_model(stream), options.input_shapes or {}, options.fed
    if options.outputs:
        cut_model(model.graph, options.outputs, input_shapes)
    for index in reversed(range(len(model.graph.initializer)) if fed else ()):
        if model.graph.initializer[index].name in fed:
            del model.graph.initializer[index]
    if options.untied or _names_conflict(model, input_shapes):
        for dim in (dim for entry in model.graph.input for dim in entry.type.tensor_type.shape.dim):
            dim.ClearField("dim_param")
    return translate(model, input_shapes, locate, raw)


def _names_conflict(model: ModelProto, given: Mapping[str, Sequence[int | None]]) -> bool:
    """Whether the given shapes have different sizes for dimensions of one name."""
    sizes = {
        (dim.dim_param, size)
        for entry in (model.graph.input if isinstance(given, Mapping) else ())
        if isinstance(shape := given.get(entry.name), tuple | list)
        for dim, size in zip(entry.type.tensor_type.shape.dim, shape, strict=False)
        if dim.dim_param and isinstance(size, int | np.integer)
    }
    return len(sizes) > len(dict(sizes))


def fed_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """The graph's inputs without those that have an initializer."""
    graph = model.graph
    initialized = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [entry for entry in graph.input if entry.name not in initialized]


def declared_dtype(entry: ValueInfoProto) -> np.dtype:
    if not entry.type.HasField("tensor_type"):
        kind = entry.type.WhichOneof("value")
        raise UnsupportedError(f"{entry.name!r} is of {kind or 'no type'}; only tensors are supported")
    return DataType.BFloat16.dtype if _is_bfloat(entry) else dtype_of(entry.type.tensor_type.elem_type)


def _is_bfloat(entry: ValueInfoProto) -> bool:
    return bool(entry.type.tensor_type.elem_type == TensorProto.BFLOAT16)


@preparing()
def translate(
    model: ModelProto,
    input_shapes: Mapping[str, Sequence[int | None]],
    locate: Locate | None = None,
    raw: Mapping[str, np.ndarray] = {},
    constants: Mapping[str, np.ndarray] | None = None,
) -> Network:
    """`raw` has the bytes of initializers that were read apart; `constants` takes the place of inputs."""
    builder, constants = GraphBuilder(Network()), constants or {}
    walker, opsets = GraphWalker(model, builder, locate), opsets_of(model)
    try:
        _check_opsets(opsets)
        entries = [x for x in fed_inputs(model) if x.name not in constants]
        inputs = _add_inputs(builder, entries, input_shapes, _names_conflict(model, input_shapes))
        inputs |= {name: _given(builder, name, np.array(value)) for name, value in constants.items()}
        inputs |= {
            tensor.name: _unsigned(builder, tensor, locate, raw.get(tensor.name))
            for tensor in model.graph.initializer
            if tensor.data_type == TensorProto.UINT16
        }
        inputs |= {
            tensor.name: _nibbles(tensor, locate, raw.get(tensor.name))
            for tensor in model.graph.initializer
            if tensor.data_type in (TensorProto.INT4, TensorProto.UINT4)
        }
        results = walker.graph(model.graph, inputs, Namespace(ChainMap(), opsets), raw)
        for name, entry, result in zip(_output_names(model), model.graph.output, results, strict=True):
            _add_output(builder.network, name, entry, result)
    except UnsupportedError as error:
        if unknown := walker.unknown_operators():
            if any(".nchwc." in line for line in unknown):  # the file does not say how wide its blocks are
                unknown.append("Their layout is for one CPU: optimize the model with ORT_ENABLE_EXTENDED.")
            raise UnsupportedError(
                "\n  ".join(["these ONNX operators are not supported:", *unknown])
            ) from None
        if isinstance(error, NeedsSizes):
            raise builder.with_remedy(error) from None
        raise
    remove_dead_layers(graph_of(builder.network))
    graph_of(builder.network).description = describe(model)
    return builder.network


def _given(builder: GraphBuilder, name: str, value: np.ndarray) -> Value:
    if value.dtype != DataType.BFloat16.dtype:
        return builder.stored(value, name=name)
    return bfloats.from_bits(builder.stored(value, ElementType(DataType.BFloat16), name))


def _unsigned(
    builder: GraphBuilder, tensor: TensorProto, locate: Locate | None, raw: np.ndarray | None
) -> Any:
    signed = TensorProto()
    signed.CopyFrom(tensor)
    signed.data_type = TensorProto.INT16
    lowered = np.asarray(read_tensor(signed, locate, raw) ^ np.int16(-32768))
    return Unsigned16(builder.stored(lowered, name=str(tensor.name)))


def _nibbles(tensor: TensorProto, locate: Locate | None, raw: np.ndarray | None) -> Any:
    return Nibbles(read_packed(tensor, locate, raw), tuple(tensor.dims), tensor.data_type == TensorProto.INT4)


def _check_opsets(opsets: Mapping[str, int]) -> None:
    if not opsets:
        raise ParseError("the ONNX model names no opset")
    if opsets.get("", 0) > (newest := defs.onnx_opset_version()):
        raise UnsupportedError(f"opset {opsets['']} is newer than the onnx package, which ends at {newest}")


def _declared_shape(
    entry: ValueInfoProto, given: Mapping[str, Sequence[int | None]], untied: bool
) -> dims.Shape:
    if not entry.type.tensor_type.HasField("shape"):
        if not isinstance(given, Mapping) or not isinstance(given.get(entry.name), tuple | list):
            raise NeedsSizes(f"input {entry.name!r} has no declared rank")
        return tuple(dims.symbol() for _ in given[entry.name])
    shape, taken = [], set(_PLACEHOLDERS)
    for dim in entry.type.tensor_type.shape.dim:
        fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        shape.append(
            dim.dim_value
            if fixed
            else dims.symbol(None if untied or dim.dim_param in taken else str(dim.dim_param))
        )
        taken.add(dim.dim_param)
    return tuple(shape)


def _add_inputs(
    builder: GraphBuilder,
    entries: Sequence[ValueInfoProto],
    given: Mapping[str, Sequence[int | None]],
    untied: bool,
) -> dict[str, Value]:
    types = [
        DataType.BFloat16 if _is_bfloat(entry) else DataType.from_dtype(declared_dtype(entry))
        for entry in entries
    ]
    declared = {entry.name: _declared_shape(entry, given, untied) for entry in entries}
    binding = fixed_dimensions(declared, given)
    inputs = {}
    for entry, data_type in zip(entries, types, strict=True):
        try:
            info = TensorInfo(map(binding, declared[entry.name]), data_type)
            x = Value(builder, builder.network.add_input(entry.name, info))
            inputs[entry.name] = bfloats.from_bits(x) if _is_bfloat(entry) else x
        except InvalidArgumentError as error:
            raise ParseError(f"input {entry.name!r}: {error}") from None
    return inputs


def _output_names(model: ModelProto) -> list[str]:
    """An output that is listed again gets its position added to its name."""
    listed = [entry.name for entry in model.graph.output]
    taken, names = set(listed), dict[str, None]()
    for position, name in enumerate(listed):
        if name in names:
            while name in taken:
                name = f"{name}_{position}"
        taken.add(name)
        names[name] = None
    return list(names)


def _add_output(network: Network, name: str, entry: ValueInfoProto, result: object) -> None:
    if isinstance(result, Unsigned16):
        raise UnsupportedError(f"output {entry.name!r} is of type UINT16, which is not supported")
    if isinstance(result, Nibbles):
        raise UnsupportedError(f"output {entry.name!r} is of a 4-bit type, which is not supported")
    if not isinstance(result, Value):
        raise UnsupportedError(f"output {entry.name!r} is not a tensor")
    if result.is_bfloat or (_is_bfloat(entry) and result.dtype == F32):
        result = bfloats.to_bits(result)
    if entry.type.tensor_type.elem_type and (dtype := declared_dtype(entry)) != result.dtype:
        raise ParseError(f"output {entry.name!r} is declared as {dtype}, but computed as {result.dtype}")
    try:
        network.add_output(name, result.tensor)
    except InvalidArgumentError as error:
        raise ParseError(str(error)) from None
