"""Layers that change the data type, and those that make values from shapes."""

import itertools

import numpy as np
from conformance import (
    ANY,
    BF16,
    BOOL,
    F16,
    F32,
    I32,
    I64,
    INF,
    NAN,
    NUMBER,
    QUANTIZED,
    REAL,
    S8,
    U8,
    case,
    encoded,
    random,
    s8,
    s16,
    stored,
    u8,
)

import armnn_py as ann
from armnn_py import LayerType


def quantize(rng, source, target, shape=(3, 5, 7)):
    x = random(rng, shape, source)
    return case(f"to-{target}", LayerType.Quantize, None, [x], encoded(x.real, target), steps=1)


def dequantize(rng, source, target, shape=(3, 5, 7)):
    x = random(rng, shape, source)
    return case(f"to-{target}", LayerType.Dequantize, None, [x], encoded(x.real, target))


def cast(source, target, values, expected):
    x, y = stored(values, source), stored(expected, target)
    return case(f"to-{target.data_type.name}", LayerType.Cast, None, [x], y, tolerance=0)


def dynamic(name, values, codes, scale, offset):
    expected = stored(codes, u8()), stored(scale), stored(offset, u8())
    return case(name, LayerType.DynamicQuantize, None, [stored(values)], *expected)


def per_axis(axis, channels):
    return s8(np.linspace(0.01, 0.04, channels), np.arange(channels) - 2, axis)


def cases():
    rng = np.random.default_rng(4)
    x = stored([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997, INF, -INF, NAN, 1e30])
    for rounding, halves in zip(ann.Rounding, ([2, 3, 4, 0, -2], [1, 3, 3, 1, -1]), strict=True):
        expected = stored([*halves, 1, 127, -128, -128, 127], s8(1, 1))
        yield case(rounding.name, LayerType.Quantize, ann.QuantizeDescriptor(rounding), [x], expected)
    yield from (quantize(rng, *pair) for pair in ((F32, U8), (U8, S8), (F32, per_axis(1, 5))))
    yield from (dequantize(rng, source, F32) for source in (U8, S8, F16))
    floats = [-1.9, 1.9, NAN, INF, -INF, 2.0**31, -(2.0**31)]
    yield cast(F32, I32, floats, [-1, 1, 0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31)])
    yield cast(F32, I64, floats, [-1, 1, 0, 2**63 - 1, -(2**63), 2**31, -(2**31)])
    yield cast(F32, U8, floats, [0, 1, 0, 255, 0, 255, 0])
    yield cast(F32, BOOL, [0, -0.0, NAN, 0.1], [0, 0, 1, 1])
    yield cast(F32, BF16, [1, 1.00390625, 1.01171875, -INF, NAN], [0x3F80, 0x3F80, 0x3F82, 0xFF80, 0x7FC0])
    yield cast(I64, I32, [2**32 + 5, -(2**31) - 1], [5, 2**31 - 1])
    yield cast(I64, F32, [2**40 + 1, -3], [2.0**40, -3])
    yield cast(I32, BOOL, [0, 256, -1], [0, 1, 1])
    yield cast(BOOL, F32, [0, 1], [0, 1])
    x = stored([2049, 2051, 65519, 65520, NAN, 2.0**-24, 2.0**-26])
    y = stored([2048, 2052, 65504, INF, NAN, 2.0**-24, 0], F16)
    yield case("rounding", LayerType.ConvertFp32ToFp16, None, [x], y, tolerance=0)
    yield case("exact", LayerType.ConvertFp16ToFp32, None, [y], stored(y.real), tolerance=0)
    d = ann.FakeQuantizationDescriptor(-10, 10)
    yield case(
        "codes", LayerType.FakeQuantization, d, [stored([-11, -5, 0, 5, 11])], stored([0, 63, 127, 191, 255])
    )
    yield dynamic("halves", [[-3, 0.5], [1.5, 252]], [[0, 3], [5, 255]], 1, 3)
    yield from generated(F32)


def generated(element):
    for shape in ((), (0, 2), (2, 3, 17)):
        inputs = [stored(shape, I32, constant=True)]
        expected = stored(np.full(shape, 7), element)
        yield case(f"{element}", LayerType.Fill, ann.FillDescriptor(7), inputs, expected)
    if not element.quantization and element != BOOL:
        yield case(
            "down", LayerType.Range, ann.RangeDescriptor(4, 5, -3), [], stored([5, 2, -1, -4], element)
        )


def sweep():
    rng = np.random.default_rng(5)
    yield dynamic("negative", [-510, -4], [0, 253], 2, 255)
    yield dynamic("zeros", [0, 0], [0, 0], 1, 0)
    yield dynamic("empty", [], [], 1, 0)
    yield from (quantize(rng, *pair) for pair in itertools.product(REAL, QUANTIZED))
    yield from (dequantize(rng, *pair) for pair in itertools.product((*QUANTIZED, F16), (F32, F16)))
    x = stored([17, -2], ann.ElementType(ann.DataType.Signed32, 0.25))
    yield case("accumulators", LayerType.Dequantize, None, [x], stored([4.25, -0.5]))
    for axis, channels in enumerate((3, 5, 7)):
        yield quantize(rng, F32, per_axis(axis, channels))
        yield quantize(rng, per_axis(axis, channels), U8)
        yield dequantize(rng, per_axis(axis, channels), F32)
    for shape in ((), (0,), (1, 2, 1, 2, 3, 2)):
        yield from (quantize(rng, F32, s16(1e-3), shape), dequantize(rng, u8(2, 7), F32, shape))
    for source, target in itertools.product(ANY, ANY):  # scales and offsets play no part
        numbers = [0, 1, 1] if BOOL in (source, target) else [0, 1, 100]
        codes = [
            [0, 0x3F80, 0x3F80 if numbers[2] == 1 else 0x42C8] if e == BF16 else numbers
            for e in (source, target)
        ]
        yield cast(source, target, *codes)
    for element in (*NUMBER, BOOL):
        yield from generated(element)
    yield case("fractions", LayerType.Range, ann.RangeDescriptor(3, 0.5, 0.25), [], stored([0.5, 0.75, 1]))
    d = ann.RangeDescriptor(2, 2**60 + 1, 2)
    yield case("exact", LayerType.Range, d, [], stored([2**60 + 1, 2**60 + 3], I64))
    for element, shape in zip(ANY, itertools.cycle([(), (4, 0), (1, 2, 3, 1, 2, 3)])):
        x = random(rng, shape, element)
        yield case("sizes", LayerType.Shape, None, [x], stored(shape, I32))
        yield case("axes", LayerType.Rank, None, [x], stored(len(shape), I64))
