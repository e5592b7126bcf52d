"""Tensors' descriptions and constants, from and to the file's records."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from ..core.errors import UnsupportedError, require
from ..core.tensor_info import DataType, ElementType, TensorInfo
from . import schema

Record: TypeAlias = dict[str, Any]
_TYPE_NUMBERS = {DataType[name]: number for number, name in enumerate(schema.DATA_TYPE.members)}


def stored_shape(info: Record) -> tuple[int | None, ...] | None:
    """None for a size, or for the whole shape, that the file leaves open."""
    if info["dimensionality"] == schema.UNKNOWN_RANK:
        return None
    if info["dimensionality"] == schema.SCALAR or info["dimensions"] is None:
        return ()
    sizes, known = info["dimensions"].tolist(), info["known_dimensions"]
    if known is None or known.size == 0:
        return tuple(sizes)
    require(known.size == len(sizes), f"{known.size} sizes of {sizes} are said to be known or not")
    return tuple(size if is_known else None for size, is_known in zip(sizes, known, strict=True))


def stored_element(info: Record, axis: int | None = None) -> ElementType:
    """Every type is stored with a scale, which is 0 or 1 where it means none. `axis` overrides the file's."""
    if not 0 <= info["data_type"] < len(schema.DATA_TYPE.members):
        raise UnsupportedError(f"data type {info['data_type']} is not known")
    data_type = DataType[schema.DATA_TYPE.members[info["data_type"]]]
    if data_type.dtype.kind not in "iu":
        return ElementType(data_type)
    if info["scales"] is not None and info["scales"].size:
        return ElementType(data_type, info["scales"], 0, info["scales_axis"] if axis is None else axis)
    if not data_type.is_quantized and (info["scale"] == 0 or (info["scale"], info["offset"]) == (1, 0)):
        return ElementType(data_type)
    return ElementType(data_type, info["scale"] or 1, info["offset"])


def stored_values(constant: Record) -> np.ndarray:
    """A view of the file, unless it is misaligned."""
    shape, dtype = stored_shape(constant["info"]), stored_element(constant["info"]).data_type.dtype
    require(shape is not None and None not in shape, "a constant has no fixed shape")
    values = constant["data"] and constant["data"][1]["values"]
    require(values is not None, "a constant has no values")
    require(
        (values.itemsize, values.size) == (dtype.itemsize, math.prod(shape)),  # type: ignore[arg-type]
        f"{values.size} values of {values.itemsize} byte(s) do not make a {dtype} constant of shape {shape}",
    )
    values = values != 0 if dtype.kind == "b" else np.require(values.view(dtype), requirements="A")
    return values.reshape(shape)


def info_record(info: TensorInfo) -> Record:
    record = {"dimensions": info.shape, "data_type": _TYPE_NUMBERS[info.data_type]}
    if info.axis is not None:
        return record | {"scale": info.scale[0], "scales": info.scale, "scales_axis": info.axis}
    return record | {"scale": info.scale, "offset": info.offset}


def constant_record(values: np.ndarray, info: TensorInfo) -> Record:
    integers = np.ascontiguousarray(values).view(f"i{values.itemsize}")
    return {"info": info_record(info), "data": [schema.WIDTHS[values.itemsize], {"values": integers}]}
