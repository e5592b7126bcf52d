"""Layers that change the data type."""

import numpy as np

from armnn_py import FakeQuantizationDescriptor, LayerType, QuantizeDescriptor, Rounding, TensorInfo
from armnn_py.layers.quantized import along_axis

from .table import RefOperand, computes, encode, from_steps, to_integer


def _round_half_away(values: np.ndarray) -> np.ndarray:
    return np.trunc(values.astype(np.float64) + np.copysign(0.5, values))


@computes(LayerType.Quantize)
def _quantize(d: QuantizeDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    steps = x.real / along_axis(out.scale, out, np.float32)
    return from_steps(_round_half_away(steps) if d.rounding is Rounding.HalfAwayFromZero else steps, out)


@computes(LayerType.DynamicQuantize)
def _dynamic_quantize(d: None, outs: list[TensorInfo], x: RefOperand) -> list[np.ndarray]:
    low, high = x.stored.min(initial=0), x.stored.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / np.float32(255)
    offset = to_integer(np.rint(-low / scale), outs[2].dtype)
    return [to_integer(np.rint(x.stored / scale) + offset, outs[0].dtype), np.asarray(scale), offset]


@computes(LayerType.Dequantize, LayerType.ConvertFp16ToFp32, LayerType.ConvertFp32ToFp16)
def _dequantize(d: None, out: TensorInfo, x: RefOperand) -> np.ndarray:
    if x.info.data_type.is_float:
        return encode(x.real, out)
    return encode(x.steps.astype(np.float32) * along_axis(x.info.scale, x.info, np.float32), out)


@computes(LayerType.Cast)
def _cast(d: None, out: TensorInfo, x: RefOperand) -> np.ndarray:
    values = x.real if x.info.data_type.is_float else x.stored
    if out.data_type.is_float:
        return encode(values, out)
    if x.info.data_type.is_float and out.dtype != bool:
        return to_integer(values, out.dtype)
    return values.astype(out.dtype)


@computes(LayerType.FakeQuantization)
def _fake_quantization(d: FakeQuantizationDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    scale, offset = np.float32((d.max - d.min) / 255), int(-d.min * 255 / (d.max - d.min))
    return np.fmin(np.fmax(_round_half_away(x.real / scale) + offset, 0), 255)
