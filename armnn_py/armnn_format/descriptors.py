"""Descriptors from and to the file's records, field by field through their common names."""

from __future__ import annotations

import dataclasses
import enum
import math
import struct
from typing import Any

import numpy as np

from ..core.errors import UnsupportedError, require
from ..layers import LayerType
from ..layers.definition import Descriptor, definition_of
from . import schema
from .flatbuffer import FlatTable, Kind, Numbers, Scalar
from .tensors import Record

_PAIRS = ("pad_list", "crops")  # stored flat


def _stored_fields(kind: str) -> dict[str, Kind]:
    table = schema.LAYERS[kind].fields.get("descriptor")
    return table.fields if isinstance(table, FlatTable) else {}


def read_descriptor(kind: str, layer_type: LayerType, record: Record | None, **overrides: Any) -> Any:
    descriptor_type = definition_of(layer_type).descriptor_type
    if descriptor_type is None:
        return None
    # Gather had no descriptor before 20.08.
    require(record or kind == "Gather" or not _stored_fields(kind), "its descriptor is missing")
    fields = {}
    for name, stored in _stored_fields(kind).items() if record else ():
        value = record[name]  # type: ignore[index]
        if isinstance(stored, Numbers):
            value = [] if value is None else value.tolist()
            require(name not in _PAIRS or len(value) % 2 == 0, f"{name} does not consist of pairs")
            value = tuple(zip(value[::2], value[1::2], strict=True) if name in _PAIRS else value)
        elif isinstance(stored, Scalar) and stored.members:
            if not 0 <= value < len(stored.members):
                raise UnsupportedError(f"its {name} is number {value}, which is not known")
            value = getattr(type(getattr(descriptor_type, name)), stored.members[value])
        fields[name] = value
    return descriptor_type(**fields | overrides)


def descriptor_record(kind: str, descriptor: Descriptor | None) -> Record:
    """Raises if the record would lose a field, or cannot hold its value."""
    stored_fields, record = _stored_fields(kind), {}
    for field in dataclasses.fields(descriptor) if descriptor else ():
        value, stored = getattr(descriptor, field.name), stored_fields.get(field.name)
        if stored is not None:
            record[field.name] = _stored(value, stored)
        if record.get(field.name) is None and (stored is not None or value != field.default):
            raise UnsupportedError(f"with {field.name} {getattr(value, 'name', value)}")
    return record


def _stored(value: Any, kind: Kind) -> Any:
    """None if it does not fit."""
    if isinstance(kind, Numbers):
        flat, bounds = np.array(value, object).ravel().tolist(), np.iinfo(kind.dtype)
        return flat if all(bounds.min <= number <= bounds.max for number in flat) else None
    assert isinstance(kind, Scalar)
    if isinstance(value, enum.Enum):
        return kind.members.index(value.name) if value.name in kind.members else None
    try:
        struct.pack(f"<{kind.code}", value)
    except OverflowError:  # layers compute with the nearest float32
        return math.copysign(math.inf, value)
    except struct.error:
        return None
    return value
