"""Quantized operators. A QLinear operator is its float twin between conversions; see requantizing.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from ....core.errors import require
from ....core.sizes import dims
from ....core.tensor_info import DataType, ElementType
from ....layers import LayerType
from ....layers.shapes import checked_axis, replaced
from ...blocks import Blocked
from ...builder import GraphBuilder
from ...values import F16, F32, I32, Value, concat
from .. import bfloats
from ..files import dtype_of
from ..requantizing import quantized
from ..table import OPERATORS, Nibbles, Unsigned16, operator, operators
from .products import gemm
from .windows import conv, conv_window, convolve

U8 = np.dtype(np.uint8)


def _element(dtype: np.dtype, x: Value, scale: Value, zero: Value | None, axis: int) -> ElementType | None:
    """The quantization as a tensor can carry it: known at load, positive, and along one axis at most."""
    scales, offsets = scale.known(), zero.known() if zero else np.zeros((), dtype)
    if scales is None or offsets is None or scales.ndim > 1 or not (np.isfinite(scales) & (scales > 0)).all():
        return None
    per_axis = checked_axis(axis, x.rank) if scales.size != 1 else None
    return ElementType(DataType.from_dtype(dtype), scales, offsets, per_axis)


def _spread(g: GraphBuilder, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, as float32 that broadcasts against x."""
    parameter = parameter.cast(F32)
    if parameter.size == 1:
        return parameter.reshape(())
    axis = checked_axis(axis, x.rank)
    if block_size:
        return parameter.take(g.range(x.shape[axis]) // block_size, axis)
    require(dims.may_equal(parameter.size, x.shape[axis]), f"{parameter.size} scales do not fit {x.shape}")
    return parameter.reshape((x.shape[axis],)).along(axis, x.rank)


def _in_precision(x: Value, precision: int) -> Value:
    """Rounded to this type, and held in float32 or wider."""
    return bfloats.rounded(x) if precision == TensorProto.BFLOAT16 else x.cast(dtype_of(precision)).floating()


def _quantize(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else U8
    require(dtype.kind in "iu" and dtype.itemsize <= 2, f"{dtype} is not a quantized type")
    precision = precision or TensorProto.FLOAT
    plain = scale.size == 1 and precision == TensorProto.FLOAT
    if plain and (element := _element(dtype, x, scale, zero, axis)) is not None:
        return quantized(x if x.dtype.kind == "f" else x.cast(F32), element)
    divisor = _in_precision(_spread(g, scale, x, axis, block_size), precision)
    steps = _in_precision(_in_precision(x, precision) / divisor, precision).round().cast(F32)
    codes = (steps + _spread(g, zero, x, axis, block_size) if zero else steps).cast(dtype)
    # Weights that the graph itself quantizes become a constant, which can carry a scale a channel.
    return g.stored(stored) if x.tensor.value is not None and (stored := codes.known()) is not None else codes


def _dequantize(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    require(x.dtype.kind in "iu" and x.dtype.itemsize <= 4, f"{x.dtype} is not a quantized type")
    require(zero is None or zero.dtype == x.dtype, "the zero point's type differs from the input's")
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    fits = not block_size and (scale.size == 1 or x.tensor.value is not None)
    if fits and (element := _element(x.dtype, x, scale, zero, axis)) is not None:
        return x.stored_as(element).then(LayerType.Dequantize, output=DataType.from_dtype(dtype))
    steps = x.cast(F32) - _spread(g, zero, x, axis, block_size) if zero else x.cast(F32)
    return (steps * _spread(g, scale, x, axis, block_size)).cast(dtype)


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize_linear(g: GraphBuilder, x: Value, scale: Value, zero: Any = None, **attributes: Any) -> Any:
    if g.node.opset >= 23 and (scale.dtype == F16 or scale.is_bfloat):  # it divides in the scale's type
        attributes.setdefault("precision", TensorProto.BFLOAT16 if scale.is_bfloat else TensorProto.FLOAT16)
    if isinstance(zero, Nibbles):  # the codes take a byte each
        codes = _quantize(g, x, scale, g.stored(zero.elements()), **attributes | {"output_dtype": 0})
        return codes.plain().clip(*((-8, 7) if zero.signed else (0, 15)))
    if not isinstance(zero, Unsigned16) and attributes.get("output_dtype") != TensorProto.UINT16:
        return _quantize(g, x, scale, zero, **attributes)
    return Unsigned16(_quantize(g, x, scale, _signed_zero(g, zero, scale), **attributes))


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize_linear(g: GraphBuilder, x: Any, scale: Value, zero: Any = None, **attributes: Any) -> Value:
    if isinstance(x, Unsigned16):
        x, zero = x.signed, _signed_zero(g, zero, scale)
    bits = 4 if isinstance(x, Nibbles) else 8
    x, zero = (g.stored(v.elements()) if isinstance(v, Nibbles) else v for v in (x, zero))
    y = _dequantize(g, x, scale, zero, **attributes)
    if blocked := _blocked(x, scale, zero, bits, attributes.get("block_size", 0), attributes.get("axis", 1)):
        g.blocked[y.tensor] = blocked
    return y


def _blocked(
    x: Value, scale: Value, zero: Value | None, bits: int, block_size: int, axis: int
) -> Blocked | None:
    """The operands of DequantizeLinear, if a product can read them as they are."""
    codes, scales = x.tensor.value, scale.tensor.value
    if codes is None or scales is None or not (codes.ndim == scales.ndim == 2 and codes.itemsize == 1):
        return None
    zeros, axis = zero.tensor.value if zero else np.zeros_like(scales), checked_axis(axis, 2)
    if zeros is None or block_size <= 0 or block_size % 2 or block_size > 2 * codes.shape[axis]:
        return None
    shape = replaced(codes.shape, axis, dims.ceil_divide(codes.shape[axis], block_size))
    return (
        Blocked(codes, scales, zeros, bits, block_size, axis)
        if scales.shape == zeros.shape == shape
        else None
    )


def _signed_zero(g: GraphBuilder, zero: Unsigned16 | None, scale: Value) -> Value:
    return zero.signed if zero else g.constant(-32768, np.dtype(np.int16)).broadcast(scale.shape)


@operator("DynamicQuantizeLinear")
def _dynamic_quantize(x: Value) -> list[Value]:
    return x.builder.add_layer(LayerType.DynamicQuantize, [x])


def _offset_by(x: Value, zero: Value | None, axis: int | None) -> Value | None:
    """x carrying its zero point as offset, if that is known and x can carry it."""
    offsets = zero.known() if zero else np.zeros((), x.dtype)
    if offsets is None:
        return None
    data_type, offsets = DataType.from_dtype(x.dtype), offsets.ravel()
    if len(set(offsets.tolist())) == 1:
        return x.stored_as(ElementType(data_type, 1.0, offsets[0]))
    if axis is None or x.tensor.value is None:
        return None
    return x.stored_as(ElementType(data_type, np.ones(offsets.size), offsets, axis))


def _steps(x: Value, zero: Value | None, axis: int) -> Value:
    if zero is None:
        return x.cast(I32)
    return x.cast(I32) - (zero.along(axis, x.rank) if zero.rank == 1 and zero.size != 1 else zero).cast(I32)


@operator("MatMulInteger")
def _integer_matmul(
    g: GraphBuilder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    weights = _offset_by(b, b_zero, 1 if b.rank == 2 else None)
    if weights is None or (a_zero and a_zero.size != 1):
        return _steps(a, a_zero, -2) @ _steps(b, b_zero, -1)
    if (x := _offset_by(a, a_zero, None)) is not None:
        return x.matmul(weights, DataType.Signed32)
    assert a_zero is not None
    # (a - zero) @ w is a @ w - zero * (the sums of w's columns).
    ones = g.constant(1, a.dtype).broadcast((a.shape[-1],) if a.rank == 1 else (1, a.shape[-1]))
    sums = _column_sums(weights) or ones.matmul(weights, DataType.Signed32)
    return a.plain().matmul(weights, DataType.Signed32) - a_zero.cast(I32).reshape(()) * sums


def _column_sums(weights: Value) -> Value | None:
    stored, info = weights.tensor.value, weights.tensor.info
    if stored is None or info.rank != 2:
        return None
    return weights.builder.constant(stored.sum(0, np.int64) - len(stored) * np.array(info.offset), I32)


@operator("ConvInteger")
def _integer_conv(
    g: GraphBuilder,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int = 1,
    **geometry: Any,
) -> Value:
    window = conv_window(x, w, **geometry)
    unmoved = x.rank == 4 and (group == 1 or w.shape[1] != 1)  # other weights pass a layer on their way
    weights, steps = _offset_by(w, w_zero, 0 if unmoved else None), _steps(w, w_zero, 0)
    if weights is None:
        return convolve(_steps(x, x_zero, 1), steps, [], window, group)
    if (image := _offset_by(x, x_zero, None)) is not None:
        return convolve(image, weights, [], window, group, DataType.Signed32)
    assert x_zero is not None
    # The zero point's share is that of the weights which lie inside the image.
    if set(window.pads) == {(0, 0)}:
        shares = steps.sum(range(1, w.rank)).along(1, x.rank)
    else:
        shares = convolve(g.constant(1, I32).broadcast((1, 1, *x.shape[2:])), steps.sum([1]), [], window, 1)
    return (
        convolve(x.plain(), weights, [], window, group, DataType.Signed32)
        - x_zero.cast(I32).reshape(()) * shares
    )


@operator("com.microsoft.MatMulIntegerToFloat")
def _integer_matmul_to_float(
    g: GraphBuilder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Any = None,
    b_zero: Any = None,
    bias: Any = None,
) -> Value:
    y = _integer_matmul(g, a, b, a_zero, b_zero).cast(F32) * (a_scale.cast(F32) * b_scale.cast(F32))
    return (y + bias.cast(F32) if bias else y).cast(a_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(
    g: GraphBuilder, x: Value, b: Value, b_scale: Value, b_zero: Any = None, bias: Any = None
) -> Value:
    a, a_scale, a_zero = _dynamic_quantize(x)
    return _integer_matmul_to_float(g, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _real(g: GraphBuilder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 0) -> Value:
    if scale.rank > 1 and scale.size != 1:
        return _steps(x, zero, axis).cast(F32) * scale.cast(F32)
    return _dequantize(g, x, scale.cast(F32), zero, axis=axis)


@operator("com.microsoft.DynamicQuantizeLSTM")
def _dynamic_lstm(
    g: GraphBuilder, x: Value, w: Value, r: Value, *rest: Any, **attributes: Any
) -> list[Value]:
    """A float LSTM on dequantized operands. Unlike ONNX Runtime's, its state is never quantized."""
    *others, w_scale, w_zero, r_scale, r_zero = rest

    def real(weights: Value, scale: Value, zero: Value) -> Value:
        """From [directions, depth, gates], with a scale a direction or a column."""
        scale, zero = (v.cast(F32).reshape((weights.shape[0], 1, -1)) for v in (scale, zero))
        return ((weights.cast(F32) - zero) * scale).move_axis(1, 2)

    x = _real(g, *_dynamic_quantize(x))
    return OPERATORS["LSTM"](g, [x, real(w, w_scale, w_zero), real(r, r_scale, r_zero), *others], attributes)


def _codes(g: GraphBuilder, y: Value, like: Value, scale: Value, zero: Value | None = None) -> Value:
    return _quantize(g, y, scale, zero or g.constant(0, like.dtype))


def _real_bias(g: GraphBuilder, bias: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
    scale = (x_scale.reshape(()) * w_scale).cast(F32)
    return bias and _real(g, bias, scale, axis=-1)


@operator("QLinearConv")
def _qlinear_conv(g: GraphBuilder, *inputs: Any, **attributes: Any) -> Value:
    x, w, bias = inputs[:3], inputs[3:6], inputs[8] if len(inputs) > 8 else None
    y = conv(_real(g, *x), _real(g, *w), _real_bias(g, bias, x[1], w[1]), **attributes)
    return _codes(g, y, x[0], *inputs[6:8])


@operator("QLinearMatMul")
def _qlinear_matmul(g: GraphBuilder, *inputs: Any) -> Value:
    return _codes(g, _real(g, *inputs[:3], axis=-2) @ _real(g, *inputs[3:6], axis=-1), inputs[0], *inputs[6:])


@operator("com.microsoft.QGemm")
def _qgemm(g: GraphBuilder, *inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Value:
    a, b, (bias, scale, zero) = inputs[:3], inputs[3:6], (*inputs[6:], None, None, None)[:3]
    operands = _real(g, *a), _real(g, *b, axis=0 if transB else 1), _real_bias(g, bias, a[1], b[1])
    y = gemm(*operands, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _codes(g, y, a[0], scale, zero) if scale else y


@operator("com.microsoft.QLinearConcat")
def _qlinear_concat(g: GraphBuilder, scale: Value, zero: Value, *inputs: Any, axis: int) -> Value:
    parts = [_real(g, *inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return _codes(g, concat(parts, axis), inputs[0], scale, zero)


@operator("com.microsoft.QLinearWhere")
def _qlinear_where(g: GraphBuilder, condition: Value, *inputs: Any) -> Value:
    return _codes(g, condition.where(_real(g, *inputs[:3]), _real(g, *inputs[3:6])), inputs[0], *inputs[6:])


def _twin(name: str, operands: int) -> Callable[..., Value]:
    def apply(
        g: GraphBuilder, *inputs: Any, channels_last: int = 0, opset: int = 13, **attributes: Any
    ) -> Value:
        reals = [_real(g, *inputs[3 * i : 3 * i + 3]) for i in range(operands)]
        g.node = g.node._replace(opset=opset)
        if name == "Softmax":  # unlike its twin's, its axis is the last in every opset
            attributes.setdefault("axis", -1)
        (y,) = OPERATORS[name](g, [x.move_axis(-1, 1) if channels_last else x for x in reals], attributes)
        return _codes(g, y.move_axis(1, -1) if channels_last else y, inputs[0], *inputs[3 * operands :])

    return apply


_TWINS = {
    "Add": 2,
    "Mul": 2,
    "Sigmoid": 1,
    "LeakyRelu": 1,
    "Softmax": 1,
    "AveragePool": 1,
    "GlobalAveragePool": 1,
}
operators({f"com.microsoft.QLinear{name}": _twin(name, operands) for name, operands in _TWINS.items()})
