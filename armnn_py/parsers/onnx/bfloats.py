"""BFLOAT16 tensors. They are computed as float32 values that carry a mark.

They are rounded where the file changes their type and at its outputs, but not between operators.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, defs

from ...core.tensor_info import DataType
from ...layers import LayerType
from ..builder import GraphBuilder
from ..values import F32, Value
from .files import Locate, read_tensor

_RESULT_TYPES = ("to", "dtype", "output_dtype")  # attributes


def _with_mark(x: Value, is_bfloat: bool = True) -> Value:
    marked = Value(x.builder, x.tensor)
    marked.is_bfloat = is_bfloat
    return marked


def _is_bfloat(x: Any) -> bool:
    return isinstance(x, Value) and x.is_bfloat


def stored(g: GraphBuilder, tensor: TensorProto, locate: Locate | None, raw: np.ndarray | None) -> Value:
    as_bits = TensorProto()
    as_bits.CopyFrom(tensor)
    as_bits.data_type = TensorProto.INT16
    wide = read_tensor(as_bits, locate, raw).astype(np.int32)
    wide <<= 16
    return _with_mark(g.stored(wide.view(F32), name=str(tensor.name)))


def from_bits(x: Value) -> Value:
    return _with_mark(x.cast(F32))


def to_bits(x: Value) -> Value:
    return x.plain().then(LayerType.Cast, output=DataType.BFloat16)


def rounded(x: Value) -> Value:
    return x if x.is_bfloat and x.tensor.value is not None else from_bits(to_bits(x))


def translated(
    operator: Any,
    g: GraphBuilder,
    schema: defs.OpSchema | None,
    inputs: list[Any],
    attributes: dict[str, Any],
) -> list[Any]:
    """An operator's results, with the marks that its schema and its attributes give them."""
    named = [name for name in _RESULT_TYPES if attributes.get(name) == TensorProto.BFLOAT16]
    if not (named or any(map(_is_bfloat, inputs))):
        return list(operator(g, inputs, attributes))
    attributes = attributes | dict.fromkeys(named, TensorProto.FLOAT)
    if schema and schema.name in ("Cast", "CastLike"):
        if named or (_is_bfloat(inputs[-1]) and schema.name == "CastLike"):
            return [rounded(inputs[0])]
        return list(operator(g, [_with_mark(rounded(inputs[0]), False), *inputs[1:]], attributes))
    results = operator(g, inputs, attributes)
    for slot, y in enumerate(results):
        if isinstance(y, Value) and y.dtype == F32:
            results[slot] = rounded(y) if named else _with_mark(y) if _inherits(schema, inputs, slot) else y
    return list(results)


def _inherits(schema: defs.OpSchema | None, inputs: Sequence[Any], slot: int) -> bool:
    """Whether an output has the type of a BFLOAT16 input."""
    if schema is None:
        return _is_bfloat(inputs[0])
    output = schema.outputs[min(slot, len(schema.outputs) - 1)]
    roles = (schema.inputs[min(index, len(schema.inputs) - 1)] for index in range(len(inputs)))
    same = (x for x, role in zip(inputs, roles, strict=True) if role.type_str == output.type_str)
    return output.is_homogeneous and any(map(_is_bfloat, same))
