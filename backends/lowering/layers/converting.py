"""Layers that change the data type."""

import numpy as np

from armnn_py import FakeQuantizationDescriptor, LayerType, QuantizeDescriptor, Rounding, TensorInfo
from armnn_py.layers.quantized import along_axis

from .. import expr as ex
from ..encoding import encode, to_integer
from ..expr import Expr
from ..program import Operand, Program, lowers
from ..view import BOOL, F32, I32, U8, View, name_of
from .ordering import mapped, maps

_BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))
_BEYOND_CODES = 1 << 17  # saturates any quantized type, whatever its offset


def _rounded(steps: Expr, rounding: Rounding) -> Expr:
    """To int32. NaN gives a value below every code."""
    steps = ex.minimum(ex.maximum(-_BEYOND_CODES, steps), _BEYOND_CODES)
    if rounding is Rounding.HalfToEven:
        return steps.round()
    return (steps + ex.where(steps < 0, ex.literal(-_BELOW_HALF, F32), _BELOW_HALF)).cast(I32)


@maps(LayerType.Quantize)
def _quantize(p: Program, d: QuantizeDescriptor, out: TensorInfo, x: Operand) -> Expr:
    if x.info.data_type.is_quantized and (x.info.scale, x.info.axis) == (out.scale, out.axis):
        steps = x.steps
    elif out.scale == 1:
        steps = _rounded(x.real, d.rounding)
    else:
        steps = _rounded(x.real / p.numbers(along_axis(out.scale, out, np.float32)), d.rounding)
    codes = steps + p.numbers(along_axis(out.offset, out, np.int32))
    return codes.saturate(name_of(out.dtype))


@lowers(LayerType.DynamicQuantize)
def _dynamic_quantize(p: Program, d: None, outs: list[TensorInfo], x: Operand) -> list[View]:
    view = x.view if x.view.size else p.constant(np.zeros(1, np.float32))
    low, high = (
        ex.load(p.reduce(op, view, range(len(view.shape)), F32).reshape(())) for op in ("min", "max")
    )
    low, high = ex.minimum(low, 0), ex.maximum(high, 0)
    scale = p.map((), ex.where(low.eq(high), 1, (high - low) / 255))
    offset = p.map((), _rounded(-low / ex.load(scale), Rounding.HalfToEven).saturate(U8))

    def codes(x: Operand) -> Expr:
        steps = _rounded(x.real / ex.load(scale), Rounding.HalfToEven)
        return (steps + ex.load(offset).cast(I32)).saturate(U8)

    return [mapped(p, codes, x), scale, offset]


@maps(LayerType.Dequantize, LayerType.ConvertFp16ToFp32, LayerType.ConvertFp32ToFp16)
def _dequantize(p: Program, d: None, out: TensorInfo, x: Operand) -> Expr:
    if x.info.data_type.is_float:
        return encode(x.real, out)
    return encode(x.steps.cast(F32) * p.numbers(along_axis(x.info.scale, x.info, np.float32)), out)


@maps(LayerType.Cast)
def _cast(p: Program, d: None, out: TensorInfo, x: Operand) -> Expr:
    value, dtype = x.real if x.info.data_type.is_float else x.stored, name_of(out.dtype)
    if out.data_type.is_float:
        return encode(value, out)
    return to_integer(value, dtype) if value.is_float and dtype != BOOL else value.cast(dtype)


@maps(LayerType.FakeQuantization)
def _fake_quantization(p: Program, d: FakeQuantizationDescriptor, out: TensorInfo, x: Operand) -> Expr:
    scale, offset = ex.scalar((d.max - d.min) / 255, F32), ex.scalar(int(-d.min * 255 / (d.max - d.min)), F32)
    codes = _rounded(x.real / scale, Rounding.HalfAwayFromZero).cast(F32) + offset
    return ex.minimum(ex.maximum(codes, 0), 255)
