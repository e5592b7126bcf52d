import numpy as np
from tflite_files import NONE, RELU, RELU6, RELU_N1_TO_1

from .registry import REAL, case, covering, f32, i8, i16, i32, i64, result, source, u8

SIZES = [(1,), (2, 8), (3, 5, 17)]
PAIRS = [((3, 33), (3, 33)), ((2, 1, 5, 1), (3, 1, 17)), ((4, 7), ())]


@case(name=["CEIL", "COS", "ELU", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE"], dtype=[f32], shape=SIZES)
@case(name=["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"], dtype=[f32, u8, i8], shape=SIZES)
@case(name=["ABS", "EXP"], dtype=[f32, i8], shape=SIZES)
@case(name=["ABS", "RELU", "RELU6"], dtype=[i16], shape=SIZES[2:])
@case(name=["ABS", "NEG", "SIGN"], dtype=[i32], shape=SIZES[2:])
@case(name=["ELU"], dtype=[i8], shape=SIZES[2:])
@case(name=["LOGICAL_NOT"], dtype=[bool], shape=SIZES)
def unary(g, name, dtype, shape):
    g.op(name, [source(g, shape, dtype, 8)], result(g, dtype, 7))


@case(name=["LOG", "RSQRT", "SQRT"], dtype=[f32, i8], shape=SIZES)
def of_positive(g, name, dtype, shape):
    values = np.abs(g.random(shape)) + 0.1 if dtype is f32 else np.maximum(g.random(shape, i8), -120)
    g.op(name, [g.input(values, (0.02, -128) if dtype is i8 else None)], result(g, dtype))


@case()
def round_halves(g):
    g.op("ROUND", [g.input(np.arange(-4, 4, 0.5, f32))])


@case(name=["LOGISTIC", "TANH"], dtype=[f32, u8, i8], shape=SIZES)
def squashing(g, name, dtype, shape):
    scale, middle = (1 / 256, 0) if name == "LOGISTIC" else (1 / 128, 128)
    quantization = {u8: (scale, middle), i8: (scale, middle - 128)}.get(dtype)
    g.op(name, [source(g, shape, dtype, 6)], g.tensor(dtype, quantization))


@case(name=["LOGISTIC", "TANH"])
def squashing_16_bits(g, name):
    g.op(name, [g.input(g.random((5, 33), i16), (2**-12, 0))], g.tensor(i16, (2**-15, 0)))
    return {"steps": 2}  # LiteRT interpolates in a table of 256 entries


@case(alpha=[0.2, 1.5], dtype=REAL)
def leaky_relu(g, alpha, dtype):
    g.op("LEAKY_RELU", [source(g, (3, 17), dtype)], result(g, dtype), "LeakyRelu", alpha=alpha)


@case(approximate=[False, True], dtype=[f32, u8, i8])
def gelu(g, approximate, dtype):
    g.op("GELU", [source(g, (3, 17), dtype)], result(g, dtype), "Gelu", approximate=approximate)


@case(slopes=[(1, 1, 17), (3, 5, 17), (1,)], dtype=[f32, u8, i8])
def prelu(g, slopes, dtype):
    alpha = g.constant(g.random(slopes, dtype), covering(dtype, 1))
    g.op("PRELU", [source(g, (2, 3, 5, 17), dtype), alpha], result(g, dtype, 4))


@case(name=["ADD", "SUB", "MUL"], dtype=[*REAL, i32, i64], shapes=PAIRS, activation=[NONE, RELU6])
@case(name=["ADD", "SUB", "MUL"], dtype=[f32, i8, i32], shapes=PAIRS[:1], activation=[RELU, RELU_N1_TO_1])
def arithmetic(g, name, dtype, shapes, activation):
    inputs = [source(g, shapes[0], dtype), source(g, shapes[1], dtype, 4, 11)]
    g.op(name, inputs, result(g, dtype, 8), name.title(), fused_activation_function=activation)


@case(name=["DIV", "FLOOR_DIV", "FLOOR_MOD"], dtype=[f32, i32], shapes=PAIRS)
def division(g, name, dtype, shapes):
    divisor = g.random(shapes[1], dtype)
    inputs = [source(g, shapes[0], dtype), g.input(np.where(abs(divisor) < 0.3, dtype(-2), divisor))]
    g.op(name, inputs, options="Div" if name == "DIV" else None)


@case(dtype=[u8, i8])
def quantized_division(g, dtype):
    divisor = g.input(g.random((3, 33), dtype) | 32, (0.01, np.iinfo(dtype).min))
    dividend = g.input(g.random((3, 33), dtype) & ~dtype(1), (0.02, 2))  # LiteRT overflows on -1 step
    g.op("DIV", [dividend, divisor], result(g, dtype, 5), "Div")


@case(name=["MAXIMUM", "MINIMUM"], dtype=[*REAL, i32, i64], shapes=PAIRS)
def extreme(g, name, dtype, shapes):
    g.op(name, [source(g, shape, dtype) for shape in shapes])
    return {"steps": 0}


@case(dtype=[f32, i8, i32], shapes=PAIRS)
def squared_difference(g, dtype, shapes):
    g.op("SQUARED_DIFFERENCE", [source(g, shape, dtype) for shape in shapes], result(g, dtype, 30))


@case(dtype=[f32, i32], shapes=PAIRS)
def power(g, dtype, shapes):
    base, exponent = (np.asarray(abs(g.random(shape, dtype)) % 5, dtype) for shape in shapes)
    g.op("POW", [g.input(base), g.input(exponent)])


@case(
    name=["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"],
    dtype=[f32, u8, i8, i32, i64],
    shapes=PAIRS[:2],
)
@case(name=["EQUAL", "NOT_EQUAL", "LOGICAL_AND", "LOGICAL_OR"], dtype=[bool], shapes=PAIRS)
def comparison(g, name, dtype, shapes):
    quantizations = [(0.25, 2), (0.5, 1)] if dtype in (u8, i8) else [None, None]
    values = [g.rng.integers(0, 2 if dtype is bool else 6, shape).astype(dtype) for shape in shapes]
    g.op(name, list(map(g.input, values, quantizations)), g.tensor(bool))


@case(dtype=[f32, i32], count=[2, 5])
def add_n(g, dtype, count):
    g.op("ADD_N", [source(g, (3, 17), dtype) for _ in range(count)])


@case(name=["SELECT"], condition=[(4, 4), (4,), ()], other=[(4, 4)], dtype=[f32, i8, i64, bool])
@case(name=["SELECT_V2"], condition=[(4,), (3, 1, 1)], other=[(4, 1), ()], dtype=[f32, u8, i32])
def select(g, name, condition, other, dtype):
    a, b = source(g, (4, 4), dtype), source(g, other, dtype)
    g.op(name, [source(g, condition, bool), a, b], g.like(a))
    return {"steps": 0}


@case(before=[f32, i32, i64, u8, i8, i16, bool], after=[f32, i32, i64, u8, i16, bool])
def cast(g, before, after):
    values = (abs(g.random((3, 17))) * 20 * (g.random((3, 17)) > -1)).astype(before)
    g.op("CAST", [g.input(values, covering(before))], g.tensor(after))
    return {"steps": 0}


@case(before=[f32, i8, i16], after=[i8, i16], shape=SIZES)
@case(before=[f32, i8, u8], after=[u8], shape=SIZES)
@case(before=[u8], after=[i8], shape=SIZES)
def quantize(g, before, after, shape):
    g.op("QUANTIZE", [source(g, shape, before)], result(g, after, 2.5))


@case(axis=[0, 1])
def quantize_per_axis(g, axis):
    quantization = np.linspace(0.02, 0.05, 5), [0, 1, 2, 3, 4], axis
    codes = g.op("QUANTIZE", [source(g, (5, 5), f32)], g.tensor(i8, quantization, (5, 5)))
    g.finish(codes, g.op("DEQUANTIZE", [codes], g.tensor(f32)))


@case(dtype=[u8, i8, i16, np.float16], shape=SIZES)
def dequantize(g, dtype, shape):
    g.op("DEQUANTIZE", [source(g, shape, dtype)], g.tensor(f32))


@case(bounds=[(-1.0, 2.1), (0.3, 2.0), (-2.0, -0.5)], bits=[4, 8])
def fake_quant(g, bounds, bits):
    g.op(
        "FAKE_QUANT",
        [source(g, (3, 17), f32)],
        None,
        "FakeQuant",
        min=bounds[0],
        max=bounds[1],
        num_bits=bits,
    )
