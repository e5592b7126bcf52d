"""A file's TFLITE_METADATA, a FlatBuffer of its own, and the files that are zipped behind the model."""

from __future__ import annotations

import contextlib
import functools
import math
import struct
from collections.abc import Iterator
from typing import TypeVar

from flatbuffers.number_types import Float32Flags, Uint8Flags, Uint32Flags
from flatbuffers.table import Table

from ...core import archives
from ...core.description import Audio, Description, DetectionOutputs, Normalization
from ...core.errors import ParseError
from ...core.text_files import document
from ..stated import MOST_LABEL_BYTES, with_entries_read
from .reader import ModelFile, Signature, expect
from .schema import reading

# The places of fields in the schema's tables, which the `tflite` package has no classes for.
_MODEL_SUBGRAPHS, _SUBGRAPH_INPUTS, _SUBGRAPH_OUTPUTS = 3, 2, 3
_NAME, _TENSOR_CONTENT, _TENSOR_PROCESS_UNITS, _TENSOR_FILES, _FILE_TYPE = 0, 3, 4, 6, 2
_MEAN, _STD, _RATE, _CHANNELS, _BOX_INDEX, _BOX_TYPE = 0, 1, 0, 1, 0, 1
# Members of its unions and enums.
_NORMALIZATION, _BOX, _AUDIO, _LABEL_FILES = 1, 3, 4, (2, 3)
# By a box's type, and the places of its numbers.
_BOX_ORDERS = {
    (1, 0, 1, 2, 3): "xyxy",
    (1, 1, 0, 3, 2): "yxyx",
    (3, 0, 1, 2, 3): "cxcywh",
}
_ROLES = ("location", "category", "score", "number of detections")  # as MediaPipe names a detector's outputs
_OLDER_ROLES = {"locations": "location", "classes": "category", "scores": "score"}
_ULTRALYTICS = ("metadata.json", "temp_meta.txt", "meta.txt")  # its exporters' files, each with a dict
# These are far above real files. Tensors that share a table multiply the work.
_MOST_ENTRIES, _MOST_CHANNELS, _MOST_LABELLED = 16, 64, 16
_ZIP_END, _ZIP_TAIL = b"PK\x05\x06", 1024
_T = TypeVar("_T")


def describe(file: ModelFile, ends: Signature) -> Description:
    """Damage is only noted, since the interpreter runs such a model too. The parts that are whole count."""
    damage: list[str] = []

    @contextlib.contextmanager
    def part() -> Iterator[None]:
        try:
            with reading("its FlatBuffer"):
                yield
        except ParseError as error:
            damage.append(str(error))

    found = Description()
    with part():
        inputs = _tensors(file, ends, _SUBGRAPH_INPUTS)
        found = found._replace(normalizations=_present({n: _normalization(x) for n, x in inputs.items()}))
        found = found._replace(sounds=_present({name: _audio(x) for name, x in inputs.items()}))
    with part():
        outputs = _tensors(file, ends, _SUBGRAPH_OUTPUTS)
        found = found._replace(detector=_detector(outputs))
        files = list(_present({name: _label_file(x) for name, x in outputs.items()}).items())
        lines = functools.cache(lambda name: _lines(_packed(file, name)))
        found = found._replace(labels={output: lines(name) for output, name in files[:_MOST_LABELLED]})
    with part():
        found = found._replace(metadata=_exporters_entries(file))
    tensors = file.subgraphs[ends.subgraph].tensors
    ranks = [len(tensors[index].shape) for index in ends.outputs.values()]
    return with_entries_read(found._replace(damage=damage[0] if damage else ""), list(ends.inputs), ranks)


def _present(values: dict[str, _T | None]) -> dict[str, _T]:
    return {name: value for name, value in values.items() if value}


def _tensors(file: ModelFile, ends: Signature, field: int) -> dict[str, Table]:
    """The entries for the inputs or for the outputs, by the names that the network gives them."""
    if not file.metadata:
        return {}
    expect(file.metadata[4:8] == b"M001", f"its identifier is {file.metadata[4:8]!r}, not b'M001'")
    root = Table(file.metadata, struct.unpack_from("<I", file.metadata)[0])
    subgraph, are_inputs = file.subgraphs[ends.subgraph], field == _SUBGRAPH_INPUTS
    indices, named = (subgraph.inputs, ends.inputs) if are_inputs else (subgraph.outputs, ends.outputs)
    own = _tables(root, _MODEL_SUBGRAPHS, ends.subgraph + 1)[ends.subgraph :]
    if not (tables := own and _tables(own[0], field, len(indices) + 1)):
        return {}
    what = "inputs" if are_inputs else "outputs"
    expect(len(tables) == len(indices), f"its entries are not as many as the model's {len(indices)} {what}")
    by_index = dict(zip(indices, tables, strict=True))
    return {name: by_index[index] for name, index in named.items() if index in by_index}


def _normalization(tensor: Table) -> Normalization | None:
    for unit in _tables(tensor, _TENSOR_PROCESS_UNITS, _MOST_ENTRIES):
        if options := _union(unit, _NORMALIZATION):
            mean, std = (tuple(_vector(options, field, Float32Flags)) for field in (_MEAN, _STD))
            expect(all(map(math.isfinite, mean + std)), f"it states a mean {mean} and a deviation {std}")
            return Normalization(mean or (0.0,), std or (1.0,))
    return None


def _audio(tensor: Table) -> Audio | None:
    stated = _content(tensor, _AUDIO)
    return stated and Audio(*(_number(stated, field, Uint32Flags) for field in (_RATE, _CHANNELS)))


def _detector(outputs: dict[str, Table]) -> DetectionOutputs | None:
    roles = {name: _text(tensor, _NAME) for name, tensor in outputs.items()}
    by_role = {_OLDER_ROLES.get(role, role): name for name, role in roles.items()}
    if not (by_role.keys() >= set(_ROLES) and (box := _content(outputs[by_role[_ROLES[0]]], _BOX))):
        return None
    form = _number(box, _BOX_TYPE, Uint8Flags), *(_vector(box, _BOX_INDEX, Uint32Flags) or range(4))
    boxes, classes, scores, count = (by_role[role] for role in _ROLES)
    return DetectionOutputs(boxes, classes, scores, count, _BOX_ORDERS[form]) if form in _BOX_ORDERS else None


def _label_file(tensor: Table) -> str | None:
    """The first is the default; any others are translations."""
    files = _tables(tensor, _TENSOR_FILES, _MOST_ENTRIES)
    names = (_text(x, _NAME) for x in files if _number(x, _FILE_TYPE, Uint8Flags) in _LABEL_FILES)
    return next((name for name in names if name not in _ULTRALYTICS), None)


def _packed(file: ModelFile, name: str) -> str:
    try:
        with archives.opened(file.content) as archive:
            content = archives.member(archive, name, MOST_LABEL_BYTES)
        return content.decode("utf-8-sig")
    except (ParseError, UnicodeDecodeError) as error:
        raise ParseError(f"the file {name!r} that is packed in the model cannot be read: {error}") from None


def _lines(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.rstrip().split("\n")) if text.strip() else ()


def _exporters_entries(file: ModelFile) -> dict[str, str]:
    """As text, which is how the same exporter puts them into an ONNX file."""
    tail = file.content[-_ZIP_TAIL:]
    for name in _ULTRALYTICS:
        if _ZIP_END in tail and name.encode() in tail:
            with archives.opened(file.content) as archive:
                if name not in archive.namelist():
                    continue
            try:
                entries = document(_packed(file, name))
            except ValueError as error:
                raise ParseError(
                    f"the file {name!r} that is packed in the model is no JSON: {error}"
                ) from None
            return {str(key): str(x) for key, x in entries.items()} if isinstance(entries, dict) else {}
    return {}


def _offset(table: Table, field: int) -> int:
    """Gives 0 for a field that is absent."""
    return table.Offset(4 + 2 * field)


def _number(table: Table, field: int, flags: type) -> int:
    return table.Get(flags, table.Pos + at) if (at := _offset(table, field)) else 0


def _text(table: Table, field: int) -> str:
    return bytes(_vector(table, field, Uint8Flags, 1024)).decode(errors="replace")


def _vector(table: Table, field: int, flags: type, most: int = _MOST_CHANNELS) -> list:
    return table.GetVectorAsNumpy(flags, at)[:most].tolist() if (at := _offset(table, field)) else []


def _table(table: Table, field: int) -> Table | None:
    return Table(table.Bytes, table.Indirect(table.Pos + at)) if (at := _offset(table, field)) else None


def _union(table: Table, kind: int) -> Table | None:
    """The member of the union that is a table's first field, if it is of this kind."""
    return _table(table, 1) if _number(table, 0, Uint8Flags) == kind else None


def _content(tensor: Table, kind: int) -> Table | None:
    content = _table(tensor, _TENSOR_CONTENT)
    return content and _union(content, kind)


def _tables(table: Table, field: int, most: int) -> list[Table]:
    count = min(table.VectorLen(at), most) if (at := _offset(table, field)) else 0
    return [Table(table.Bytes, table.Indirect(table.Vector(at) + 4 * index)) for index in range(count)]
