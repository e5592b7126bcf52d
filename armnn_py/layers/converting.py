"""Layers that change the data type."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..core.errors import require
from ..core.tensor_info import DataType, TensorInfo
from .definition import Descriptor, Infos, define
from .layer_type import LayerType
from .type_rules import ANY, NARROW_FLOAT, QUANTIZED, converts, one_of, same_type


class Rounding(enum.Enum):
    HalfAwayFromZero = 0  # Arm NN, TFLite
    HalfToEven = 1  # ONNX


@dataclass(frozen=True, eq=False, repr=False)
class QuantizeDescriptor(Descriptor):
    rounding: Rounding = Rounding.HalfAwayFromZero


@dataclass(frozen=True, eq=False, repr=False)
class FakeQuantizationDescriptor(Descriptor):
    """Gives, as floats, the uint8 codes of the range from `min` to `max`."""

    min: float = -6.0
    max: float = 6.0


_FLOAT16, _FLOAT32, _UINT8 = (DataType.Float16,), (DataType.Float32,), (DataType.QAsymmU8,)


@define(LayerType.Cast, types=converts(ANY, ANY))
@define(
    LayerType.Quantize,
    QuantizeDescriptor,
    types=converts(NARROW_FLOAT + QUANTIZED, QUANTIZED),
    per_axis_inputs=(0,),
    per_axis_output=True,
)
def _to_declared_type(d: Any, x: TensorInfo) -> TensorInfo:
    return x


@define(
    LayerType.Dequantize,
    types=converts((*QUANTIZED, DataType.Float16, DataType.Signed32), NARROW_FLOAT),
    per_axis_inputs=(0,),
)
@define(LayerType.ConvertFp16ToFp32, types=converts(_FLOAT16, _FLOAT32))
def _to_float32(d: None, x: TensorInfo) -> TensorInfo:
    return TensorInfo(x.shape, DataType.Float32)


def _dynamic_types(d: None, inputs: Infos, outputs: Infos) -> Iterator[str]:
    roles, allowed = ("input", "output", "scale", "offset"), (_FLOAT32, _UINT8, _FLOAT32, _UINT8)
    for rule in zip(roles, (*inputs, *outputs), allowed, strict=True):
        yield from one_of(*rule)


@define(LayerType.DynamicQuantize, outputs=3, types=_dynamic_types)
def _dynamic_quantize(d: None, x: TensorInfo) -> Infos:
    """Codes, and the scale and offset that make 255 steps span x's values and 0. Halves round to even."""
    return TensorInfo(x.shape, DataType.QAsymmU8), TensorInfo(()), TensorInfo((), DataType.QAsymmU8)


@define(LayerType.ConvertFp32ToFp16, types=converts(_FLOAT32, _FLOAT16))
def _to_float16(d: None, x: TensorInfo) -> TensorInfo:
    return TensorInfo(x.shape, DataType.Float16)


@define(LayerType.FakeQuantization, FakeQuantizationDescriptor, types=same_type(_FLOAT32))
def _fake_quantization(d: FakeQuantizationDescriptor, x: TensorInfo) -> TensorInfo:
    require(d.min < d.max, f"min {d.min} must be below max {d.max}")
    return x
