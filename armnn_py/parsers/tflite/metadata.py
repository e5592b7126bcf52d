"""A file's TFLITE_METADATA: a FlatBuffer of its own, which MediaPipe and LiteRT's task library read."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Iterator

from flatbuffers.number_types import Float32Flags, Uint8Flags
from flatbuffers.table import Table

from ...core.description import Description, Normalization
from ...core.errors import ParseError
from .reader import ModelFile, Signature
from .schema import reading

# The places of fields in the schema's tables, which the `tflite` package has no classes for.
_MODEL_SUBGRAPHS, _SUBGRAPH_INPUTS, _TENSOR_PROCESS_UNITS = 3, 2, 4
_UNIT_KIND, _UNIT_OPTIONS, _MEAN, _STD = 0, 1, 0, 1
_NORMALIZATION = 1  # among the kinds of process units
_MOST_UNITS, _MOST_CHANNELS = 16, 64  # far above real files; inputs that share a table multiply the work


def describe(file: ModelFile, ends: Signature) -> Description:
    """Damaged metadata is passed over, since the interpreter runs such a model too."""
    names, found = {index: name for name, index in ends.inputs.items()}, {}
    with contextlib.suppress(ParseError), reading():
        if file.metadata[4:8] == b"M001":
            root = Table(file.metadata, struct.unpack_from("<I", file.metadata)[0])
            for subgraph in list(_tables(root, _MODEL_SUBGRAPHS, ends.subgraph + 1))[ends.subgraph :]:
                inputs = file.subgraphs[ends.subgraph].inputs
                for index, tensor in zip(
                    inputs, _tables(subgraph, _SUBGRAPH_INPUTS, len(inputs)), strict=False
                ):
                    if normalization := _normalization(tensor):
                        found[names[index]] = normalization
    return Description(normalizations=found)


def _normalization(tensor: Table) -> Normalization | None:
    for unit in _tables(tensor, _TENSOR_PROCESS_UNITS, _MOST_UNITS):
        kind, at = _offset(unit, _UNIT_KIND), _offset(unit, _UNIT_OPTIONS)
        if kind and at and unit.Get(Uint8Flags, unit.Pos + kind) == _NORMALIZATION:
            options = Table(unit.Bytes, unit.Indirect(unit.Pos + at))
            mean, std = _floats(options, _MEAN) or (0.0,), _floats(options, _STD) or (1.0,)
            return Normalization(mean, std) if all(map(math.isfinite, mean + std)) else None
    return None


def _offset(table: Table, field: int) -> int:
    """Gives 0 for a field that is absent."""
    return table.Offset(4 + 2 * field)


def _tables(table: Table, field: int, most: int) -> Iterator[Table]:
    if at := _offset(table, field):
        for index in range(min(table.VectorLen(at), most)):
            yield Table(table.Bytes, table.Indirect(table.Vector(at) + 4 * index))


def _floats(table: Table, field: int) -> tuple[float, ...]:
    at = _offset(table, field)
    return tuple(table.GetVectorAsNumpy(Float32Flags, at)[:_MOST_CHANNELS].tolist()) if at else ()
