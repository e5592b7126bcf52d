"""A .tflite file as plain records, with every offset and index checked. Data stays in the file's bytes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...core.errors import ParseError, UnsupportedError
from .fields import unknown_field
from .schema import Bounded, generated, names_of, reading, view

# Tables may share their strings and vectors, so a small file could describe an endless amount of them.
_MAX_SHARING = 32
_BLOCKWISE = 2  # among the kinds of quantization details
_EXTERNAL_BUFFER_FIELD = 24  # Tensor.external_buffer, which is newer than the `tflite` package
_NOTHING = np.zeros(0, np.uint8)


class Level(NamedTuple):
    """One axis of a sparse tensor in storage order: dense with a size, or compressed rows."""

    size: int
    segments: np.ndarray | None
    indices: np.ndarray | None


class Sparsity(NamedTuple):
    traversal_order: list[int]
    block_map: list[int]
    levels: list[Level]


class BlockQuantization(NamedTuple):
    """Blockwise quantization. The parameters are tensors, given by their indices."""

    scales: int
    zero_points: int  # -1 if there are none
    size: int  # along the last axis
    shape: tuple[int, ...]  # along every axis; if it is given, `size` does not count


class TensorRecord(NamedTuple):
    name: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]  # -1 is a free dimension; often empty
    type: str
    data: np.ndarray  # bytes; empty unless the tensor is a constant
    scales: np.ndarray
    zero_points: np.ndarray
    quantized_dimension: int
    is_variable: bool
    sparsity: Sparsity | None
    refusal: str  # why the tensor cannot be used, if so
    blocks: BlockQuantization | None = None


class OperatorRecord(NamedTuple):
    name: str  # a builtin's name, or a custom operator's code
    is_custom: bool
    inputs: list[int]  # -1 is an absent input
    outputs: list[int]
    intermediates: list[int]
    options: dict[str, Any]  # tables by the name of their class
    custom_options: bytes
    refusal: str  # why the operator cannot be used, if so


class Subgraph(NamedTuple):
    tensors: list[TensorRecord]
    inputs: list[int]
    outputs: list[int]
    operators: list[OperatorRecord]


class Signature(NamedTuple):
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class ModelFile(NamedTuple):
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]
    metadata: bytes = b""  # the buffer named TFLITE_METADATA, or else empty
    content: bytes = b""  # all of the file, which may end in a zip archive


def read(content: bytes) -> ModelFile:
    expect(content[4:8] == b"TFL3", "this is not a TFLite model")
    with reading():
        return _TfliteReader(content).model()._replace(content=content)


def expect(condition: object, message: str) -> None:
    if not condition:
        raise ParseError(message)


def _checked(indices: list[int], count: int, what: str, least: int = 0) -> list[int]:
    for index in indices:
        if not least <= index < count:
            raise ParseError(f"the TFLite file names {what} {index}, but has only {count}")
    return indices


class _TfliteReader:
    def __init__(self, content: bytes) -> None:
        self._content = np.frombuffer(content, np.uint8)
        self._allowance = _MAX_SHARING * len(content)
        self._root = generated("Model").GetRootAs(self._content.view(Bounded))
        self._buffers = [self._buffer(table) for table in self._tables(self._root, "Buffers")]
        self._codes = [self._code(table) for table in self._tables(self._root, "OperatorCodes")]

    def model(self) -> ModelFile:
        expect(self._root.Version() == 3, f"TFLite schema version {self._root.Version()} is not version 3")
        self._require_known("Model", self._root._tab)
        subgraphs = [self._subgraph(table) for table in self._tables(self._root, "Subgraphs")]
        expect(subgraphs, "the TFLite file has no subgraph")
        signatures = {
            self._text(table.SignatureKey()): self._signature(table, subgraphs)
            for table in self._tables(self._root, "SignatureDefs")
        }
        named = {self._text(table.Name()): table.Buffer() for table in self._tables(self._root, "Metadata")}
        metadata = dict(enumerate(self._buffers)).get(named.get("TFLITE_METADATA", -1), _NOTHING)
        return ModelFile(subgraphs, signatures, metadata.tobytes())

    def _charge(self, size: int) -> None:
        self._allowance -= size
        expect(
            self._allowance >= 0, "the TFLite file is truncated or damaged (it describes more than it holds)"
        )

    def _tables(self, parent: Any, field: str) -> list[Any]:
        count = getattr(parent, f"{field}Length")()
        self._charge(count * 4 * _MAX_SHARING // 2)
        tables = list(map(getattr(parent, field), range(count)))
        for table in tables:
            self._require_known(type(table).__name__, table._tab)
        return tables

    def _require_known(self, name: str, table: Any) -> None:
        if refusal := unknown_field(name, table):
            raise UnsupportedError(refusal)

    def _vector(self, values: np.ndarray | int) -> np.ndarray:
        if isinstance(values, int):  # the accessors give 0 for an absent vector
            return _NOTHING
        self._charge(values.nbytes)
        return values

    def _list(self, values: np.ndarray | int) -> list[int]:
        return self._vector(values).tolist()

    def _text(self, text: bytes | None) -> str:
        self._charge(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _span(self, offset: int, size: int) -> np.ndarray:
        expect(
            offset + size <= self._content.size, "the TFLite file is truncated: a buffer lies past its end"
        )
        return self._content[offset : offset + size]

    def _buffer(self, table: Any) -> np.ndarray:
        data = table.DataAsNumpy()
        if not isinstance(data, int) and data.size:
            return data
        return self._span(offset, table.Size()) if (offset := table.Offset()) > 1 else _NOTHING

    def _code(self, table: Any) -> tuple[str, bool]:
        field = table._tab.Offset(10)  # the package's BuiltinCode() hides this field below 127
        new = int(self._span(table._tab.Pos + field, 4).view("<i4")[0]) if field else 0
        code = max(new, table.DeprecatedBuiltinCode())
        name = names_of("BuiltinOperator").get(code, f"builtin operator {code}")
        return (self._text(table.CustomCode()), True) if name == "CUSTOM" else (name, False)

    def _subgraph(self, table: Any) -> Subgraph:
        tensors = [self._tensor(tensor) for tensor in self._tables(table, "Tensors")]
        return Subgraph(
            tensors,
            _checked(self._list(table.InputsAsNumpy()), len(tensors), "tensor"),
            _checked(self._list(table.OutputsAsNumpy()), len(tensors), "tensor"),
            [self._operator(operator, len(tensors)) for operator in self._tables(table, "Operators")],
        )

    def _tensor(self, table: Any) -> TensorRecord:
        name, shape = self._text(table.Name()), tuple(self._list(table.ShapeAsNumpy()))
        buffer, type_code = table.Buffer(), table.Type()
        data = self._buffers[_checked([buffer], len(self._buffers), "buffer")[0]] if buffer else _NOTHING
        scales, zero_points, axis, refusal = _NOTHING, _NOTHING, 0, ""
        blocks = None
        if quantization := table.Quantization():
            self._require_known("QuantizationParameters", quantization._tab)
            scales = self._vector(quantization.ScaleAsNumpy())
            zero_points = self._vector(quantization.ZeroPointAsNumpy())
            axis = quantization.QuantizedDimension()
            if quantization.DetailsType() == _BLOCKWISE and (details := quantization.Details()):
                first, second, size = (self._integer(details, field) for field in (4, 6, 8))
                blocks = BlockQuantization(first, second, size, tuple(self._integers(details, 10)))
                self._require_known("BlockwiseQuantization", details)
                refusal = "only FULLY_CONNECTED's weights and EMBEDDING_LOOKUP's table may be blockwise"
            elif quantization.DetailsType():
                refusal = "multi-axis and custom quantization are not supported"
        if (field := table._tab.Offset(_EXTERNAL_BUFFER_FIELD)) and self._span(
            table._tab.Pos + field, 4
        ).any():
            refusal = "its data is in an external buffer, which is not supported"
        sparsity = table.Sparsity()
        return TensorRecord(
            name, shape, tuple(self._list(table.ShapeSignatureAsNumpy())),
            names_of("TensorType").get(type_code, f"code {type_code}"), data, scales, zero_points, axis,
            table.IsVariable(), sparsity and self._sparsity(sparsity), refusal, blocks,
        )  # fmt: skip

    def _integer(self, table: Any, field: int) -> int:
        """An int32 of a table that the schema's package lacks."""
        offset = table.Offset(field)
        return int(self._span(table.Pos + offset, 4).view("<i4")[0]) if offset else 0

    def _integers(self, table: Any, field: int) -> list[int]:
        """A vector of them."""
        if not (offset := table.Offset(field)):
            return []
        return self._list(self._span(table.Vector(offset), 4 * table.VectorLen(offset)).view("<i4"))

    def _sparsity(self, table: Any) -> Sparsity:
        self._require_known("SparsityParameters", table._tab)

        def vector(kind: int, values: Any) -> np.ndarray:
            return self._vector(view(names_of("SparseIndexVector")[kind or -1], values).ValuesAsNumpy())

        levels = [
            Level(
                0,
                vector(level.ArraySegmentsType(), level.ArraySegments()),
                vector(level.ArrayIndicesType(), level.ArrayIndices()),
            )
            if level.Format()
            else Level(level.DenseSize(), None, None)
            for level in self._tables(table, "DimMetadata")
        ]
        return Sparsity(
            self._list(table.TraversalOrderAsNumpy()), self._list(table.BlockMapAsNumpy()), levels
        )

    def _operator(self, table: Any, tensors: int) -> OperatorRecord:
        name, is_custom = self._codes[_checked([table.OpcodeIndex()], len(self._codes), "operator code")[0]]
        options = {names_of("BuiltinOptions").get(table.BuiltinOptionsType(), ""): table.BuiltinOptions()}
        if kind := table.BuiltinOptions2Type():
            options[names_of("BuiltinOptions2").get(kind, "")] = table.BuiltinOptions2()
        custom = table.CustomOptionsAsNumpy() if is_custom else 0
        if is_custom and table.LargeCustomOptionsOffset() > 1:
            custom = self._span(table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
        return OperatorRecord(
            name,
            is_custom,
            _checked(self._list(table.InputsAsNumpy()), tensors, "tensor", -1),
            _checked(self._list(table.OutputsAsNumpy()), tensors, "tensor"),
            _checked(self._list(table.IntermediatesAsNumpy()), tensors, "tensor"),
            options,
            self._vector(custom).tobytes(),
            "".join(unknown_field(kind, fields) for kind, fields in options.items() if kind and fields),
        )

    def _signature(self, table: Any, subgraphs: list[Subgraph]) -> Signature:
        (index,) = _checked([table.SubgraphIndex()], len(subgraphs), "subgraph")
        inputs, outputs = (
            {self._text(entry.Name()): entry.TensorIndex() for entry in self._tables(table, field)}
            for field in ("Inputs", "Outputs")
        )
        _checked([*inputs.values(), *outputs.values()], len(subgraphs[index].tensors), "tensor")
        return Signature(index, inputs, outputs)
