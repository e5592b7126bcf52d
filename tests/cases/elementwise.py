"""Elementwise layers, against Python's own arithmetic, one element at a time."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
from conformance import (
    BOOL,
    F16,
    F32,
    I32,
    I64,
    INF,
    NAN,
    NUMBER,
    REAL,
    S8,
    S16,
    U8,
    case,
    encoded,
    fitted,
    random,
    s8,
    s16,
    stored,
    u8,
)

import armnn_py as ann
from armnn_py import ActivationFunction as Function
from armnn_py import BinaryOperation as Binary
from armnn_py import ComparisonOperation as Comparison
from armnn_py import LayerType
from armnn_py import UnaryOperation as Unary

A, B = 1.5, -0.75
ACTIVATIONS = {
    Function.Sigmoid: lambda x: 1 / (1 + math.exp(-x)),
    Function.TanH: lambda x: A * math.tanh(B * x),
    Function.Linear: lambda x: A * x + B,
    Function.ReLu: lambda x: max(x, 0),
    Function.BoundedReLu: lambda x: min(A, max(B, x)),
    Function.SoftReLu: lambda x: math.log1p(math.exp(x)),
    Function.LeakyReLu: lambda x: x if x > 0 else A * x,
    Function.Abs: abs,
    Function.Sqrt: lambda x: math.sqrt(x) if x >= 0 else NAN,
    Function.Square: lambda x: x * x,
    Function.Elu: lambda x: x if x > 0 else A * math.expm1(x),
    Function.HardSwish: lambda x: x * min(max(x + 3, 0), 6) / 6,
    Function.HardSigmoid: lambda x: min(max(A * x + B, 0), 1),
    Function.SoftSign: lambda x: x / (1 + abs(x)),
    Function.ThresholdedReLu: lambda x: x if x > A else 0,
    Function.Gelu: lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2))),
    Function.GeluTanh: lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}
UNARY = {
    Unary.Abs: abs,
    Unary.Exp: math.exp,
    Unary.Sqrt: ACTIVATIONS[Function.Sqrt],
    Unary.Rsqrt: lambda x: x**-0.5 if x > 0 else INF if x == 0 else NAN,
    Unary.Neg: operator.neg,
    Unary.Log: lambda x: math.log(x) if x > 0 else -INF if x == 0 else NAN,
    Unary.Sin: math.sin,
    Unary.Ceil: math.ceil,
    Unary.Floor: math.floor,
    Unary.Erf: math.erf,
    Unary.Cos: math.cos,
    Unary.Round: round,
    Unary.Sign: lambda x: (x > 0) - (x < 0),
}
BINARY = {
    Binary.Add: operator.add,
    Binary.Sub: operator.sub,
    Binary.Mul: operator.mul,
    Binary.Div: operator.truediv,
    Binary.Maximum: max,
    Binary.Minimum: min,
    Binary.SqDiff: lambda a, b: (a - b) ** 2,
    Binary.Power: lambda a, b: a**b,
    Binary.FloorDiv: operator.floordiv,
    Binary.Mod: math.fmod,
    Binary.FloorMod: operator.mod,
}
INTEGER_BINARY = BINARY | {
    Binary.Div: lambda a, b: int(Fraction(a, b)) if b else 0,
    Binary.FloorDiv: lambda a, b: a // b if b else 0,
    Binary.Mod: lambda a, b: a - b * int(Fraction(a, b)) if b else 0,
    Binary.FloorMod: lambda a, b: a % b if b else 0,
    Binary.Power: lambda a, b: pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0,
    Binary.BitwiseAnd: operator.and_,
    Binary.BitwiseOr: operator.or_,
    Binary.BitwiseXor: operator.xor,
    Binary.ShiftLeft: lambda a, b: a << (b if 0 <= b < 64 else 64),
    Binary.ShiftRight: lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
COMPARISONS = {
    Comparison.Equal: operator.eq,
    Comparison.Greater: operator.gt,
    Comparison.GreaterOrEqual: operator.ge,
    Comparison.Less: operator.lt,
    Comparison.LessOrEqual: operator.le,
    Comparison.NotEqual: operator.ne,
}
SPELLINGS = {
    LayerType.Addition: Binary.Add,
    LayerType.Subtraction: Binary.Sub,
    LayerType.Multiplication: Binary.Mul,
    LayerType.Division: Binary.Div,
    LayerType.Maximum: Binary.Maximum,
    LayerType.Minimum: Binary.Minimum,
}
# Scales that are powers of two keep real values exact, which steps such as Floor's need.
EXACT = (F32, F16, u8(2**-5, 120), s8(2**-5, -5), ann.ElementType(ann.DataType.QSymmS8, 2**-5), s16(2**-13))
SHAPES = [
    (),
    (0,),
    (2, 0, 3),
    (1,),
    (7,),
    (15,),
    (16,),
    (17,),
    (63,),
    (65,),
    (3, 43),
    (2, 1, 3, 2, 1, 5),
    (70_001,),
]
BROADCASTS = [
    ((), ()), ((5,), ()), ((), (2, 19)), ((3, 1), (1, 17)), ((2, 1, 33), (4, 1)), ((1, 9, 7, 3), (3,)),
    ((2, 1, 3, 1, 2, 1), (3, 1, 4, 1, 5)), ((0, 3), (1, 3)), ((2, 16, 5, 5), (16, 1, 1)),
]  # fmt: skip


def each(function, *inputs, kind=float):
    values = np.broadcast_arrays(*(data.real for data in inputs))
    results = [function(*args) for args in zip(*(v.ravel().tolist() for v in values), strict=True)]
    return np.array(results, kind).reshape(values[0].shape)


def wrapped(integers, element):
    dtype = element.data_type.dtype
    return stored((integers % 2**64).astype(np.uint64).astype(dtype), element)


def maximum_cases():
    """Arm NN's fifteen."""
    for element in (F32, F16, u8(), s16(), I32):
        floats = element.data_type.is_float
        runs = np.repeat([[1, 5 if floats else 6, 3, 4], [2, 3, 4, 5], [2, 5 if floats else 6, 4, 5]], 4, 1)
        yield "equal-shapes", element, *runs.reshape(3, 2, 2, 2, 2)
        shape, rest = (1, 2, 2, 2 if floats else 3), range(3, 9 if floats else 13)
        yield (
            "one-element",
            element,
            np.reshape([1, 2, *rest], shape),
            [[[[2]]]],
            np.reshape([2, 2, *rest], shape),
        )
        vector, expected = (
            ([1, 2, 3], range(1, 13)) if floats else ([1, 10, 3], [1, 10, 3, 4, 10, 6, 7, 10, 9, 10, 11, 12])
        )
        yield (
            "vector",
            element,
            np.arange(1, 13).reshape(1, 2, 2, 3),
            [[[vector]]],
            np.reshape(expected, (1, 2, 2, 3)),
        )


def activation(rng, function, element, shape=(3, 37)):
    x = random(rng, shape, element)
    d, real = ann.ActivationDescriptor(function, A, B), each(ACTIVATIONS[function], x)
    return case(function.name, LayerType.Activation, d, [x], fitted(real, x), steps=1)


def unary(rng, operation, element, shape=(3, 37)):
    x = random(rng, shape, element)
    d, real = ann.ElementwiseUnaryDescriptor(operation), each(UNARY[operation], x)
    return case(operation.name, LayerType.ElementwiseUnary, d, [x], fitted(real, x), steps=1)


def known_unary(operation, element, values, expected):
    d = ann.ElementwiseUnaryDescriptor(operation)
    x, y = stored(values, element), stored(expected, element)
    return case(f"known-{operation.name}", LayerType.ElementwiseUnary, d, [x], y)


def integer_unary(element):
    low, high = (int(f(np.iinfo(element.data_type.dtype))) for f in (lambda i: i.min, lambda i: i.max))
    yield known_unary(Unary.Abs, element, [low, -16777217, 0, high], [low, 16777217, 0, high])
    yield known_unary(Unary.Neg, element, [low, -16777217, 0, high], [low, 16777217, 0, -high])
    powers = [0, 0, 1, 2, 7, 1318815734, min(high, 4727839468229346561), high, high]
    yield known_unary(Unary.Exp, element, [low, -1, 0, 1, 2, 21, 43, 44, high], powers)
    top = math.isqrt(high)
    squares = [0, 1, 3, 4, 4097**2 - 1, 4097**2, top**2 - 1, top**2, high]
    yield known_unary(Unary.Sqrt, element, [low, -1, *squares], [0, 0, *map(math.isqrt, squares)])
    yield known_unary(Unary.Rsqrt, element, [-1, 0, 1, 2, high], [0, high, 1, 0, 0])
    logarithms = [0, low, 0, 0, 1, 17, 18, int(math.log(high))]  # e ** 18 is 65659969.14
    yield known_unary(Unary.Log, element, [-3, 0, 1, 2, 3, 65659969, 65659970, high], logarithms)
    yield known_unary(Unary.Sin, element, [0, 11, 52174], [0, 0, 0])
    yield known_unary(Unary.Cos, element, [0, 22, 103993], [1, 0, 0])
    yield known_unary(Unary.Sign, element, [low, 0, 9], [-1, 0, 1])
    for operation in (Unary.Ceil, Unary.Floor, Unary.Round):
        yield known_unary(operation, element, [low, 16777217, high], [low, 16777217, high])


def binary(rng, operation, element, shapes=((3, 37), (37,)), layer_type=LayerType.ElementwiseBinary):
    a, b = (random(rng, shape, element) for shape in shapes)
    if operation in (Binary.Div, Binary.FloorDiv, Binary.Mod, Binary.FloorMod):
        b = encoded(np.where(np.abs(b.real) < 0.1, 0.5, b.real), element)
    if operation is Binary.Power:
        a = encoded(np.abs(a.real) + 0.25, element)
    d = ann.ElementwiseBinaryDescriptor(operation) if layer_type is LayerType.ElementwiseBinary else None
    name = f"{operation.name}-by-{list(shapes[1])}"
    return case(name, layer_type, d, [a, b], fitted(each(BINARY[operation], a, b), a), steps=1)


def integer_binary(operation, element):
    """Every pair of the awkward values."""
    limits = np.iinfo(element.data_type.dtype)
    values = [limits.min, -16777217, -7, -2, -1, 0, 1, 2, 3, 7, 31, 16777217, limits.max]
    a, b = stored(np.reshape(values, (-1, 1)), element), stored(values, element)
    expected = wrapped(each(INTEGER_BINARY[operation], a, b, kind=object), element)
    d = ann.ElementwiseBinaryDescriptor(operation)
    return case(f"edges-{operation.name}", LayerType.ElementwiseBinary, d, [a, b], expected)


def comparison(rng, operation, element):
    if element.quantization:  # equal real values have different codes
        other = ann.ElementType(element.data_type, 0.25, element.quantization.offset // 2)
        element = ann.ElementType(element.data_type, 0.5, element.quantization.offset)
        a, b = encoded(rng.integers(-4, 4, (5, 1)) / 2, element), encoded(rng.integers(-8, 8, 35) / 4, other)
    else:
        values = {F32: [NAN, -INF, -0.0, 0, 1, INF], F16: [NAN, -1, 0, 1], BOOL: [0, 1]}.get(element)
        values = values or [-1, 0, 16777216, 16777217]
        a, b = stored(np.reshape(values, (-1, 1)), element), stored(values * 9, element)
    d, expected = ann.ComparisonDescriptor(operation), each(COMPARISONS[operation], a, b)
    return case(operation.name, LayerType.Comparison, d, [a, b], stored(expected, BOOL))


def select(rng, element):
    inputs = [random(rng, (3, 1, 19), BOOL), random(rng, (2, 19), element), random(rng, (), element)]
    picked = each(lambda c, a, b: a if c else b, *inputs)
    return case("broadcast", LayerType.Select, None, inputs, fitted(picked, inputs[1]), steps=1)


def prelu(rng, element, alpha_type=None):
    x, alpha = random(rng, (2, 3, 17), element), random(rng, (17,), alpha_type or element, constant=True)
    real = each(lambda x, a: x if x >= 0 else a * x, x, alpha)
    return case("channels", LayerType.Prelu, None, [x, alpha], fitted(real, x), steps=1)


def add_mul_add(rng, element, outputs):
    inputs = [random(rng, shape, element) for shape in ((2, 19), (19,), (3, 1, 19), ())]
    results = each(operator.add, *inputs[:2]), each(lambda a, b, c, d: (a + b) * c + d, *inputs)
    expected = [encoded(real, element) for real in results[-outputs:]]
    return case(f"{outputs}-outputs", LayerType.Fused, ann.FusedDescriptor(4, outputs), inputs, *expected)


def special_values():
    specials = [NAN, INF, -INF, 0.0, -0.0]
    yield known_unary(Unary.Rsqrt, F32, [*specials, -1], [NAN, 0, NAN, INF, -INF, NAN])
    yield known_unary(Unary.Exp, F32, [*specials, 89, -200], [NAN, INF, 0, 1, 1, INF, 0])
    yield known_unary(Unary.Log, F32, [*specials, -1, 1e-40], [NAN, INF, NAN, -INF, -INF, NAN, -92.103409])
    yield known_unary(Unary.Erf, F32, specials, [NAN, 1, -1, 0, 0])
    yield known_unary(Unary.Sign, F32, specials, [NAN, 1, -1, 0, 0])
    yield known_unary(Unary.Round, F32, [0.5, 1.5, 2.5, -2.5, NAN, -INF], [0, 2, 2, -2, NAN, -INF])
    for operation in (Unary.Sin, Unary.Cos):
        far = [100.0, -12345.0, 1e6, 2.0**40, 2.0**127]
        yield known_unary(operation, F32, [NAN, INF, *far], [NAN, NAN, *map(UNARY[operation], far)])
    limits = {
        Function.Sigmoid: [1, 0, 1, 0],
        Function.TanH: [-A, A, -A, A],
        Function.ReLu: [INF, 0, 200, 0],
        Function.BoundedReLu: [A, B, A, B],
        Function.SoftReLu: [INF, 0, 200, 0],
        Function.Elu: [INF, -A, 200, -A],
    }
    for function, expected in limits.items():
        d, x = ann.ActivationDescriptor(function, A, B), stored([NAN, INF, -INF, 200, -200])
        yield case(f"limits-{function.name}", LayerType.Activation, d, [x], stored([NAN, *expected]))
    for operation, propagate in itertools.product((Binary.Maximum, Binary.Minimum), (False, True)):
        d, inputs = (
            ann.ElementwiseBinaryDescriptor(operation, propagate),
            [stored([NAN, 1]), stored([1, NAN])],
        )
        expected = stored([NAN, NAN if propagate else 1])
        yield case(f"nan-{operation.name}-{propagate}", LayerType.ElementwiseBinary, d, inputs, expected)
    for operation, a, b, expected in (
        (Binary.Div, [1, -1, 0, 1], [0, 0, 0, INF], [INF, -INF, NAN, 0]),
        (Binary.FloorDiv, [-7, 1, 1, 6], [2, 0.1, 0, -3], [-4, 9, INF, -2]),
        (Binary.Mod, [-7, 1, 3, 2.0**100], [2, 0, INF, 3], [-1, NAN, 3, 1]),
        (
            Binary.Power,
            [-2, -2, -2, 0, 0, NAN, 1, -INF],
            [3, 2, 0.5, 0, -1, 0, NAN, 3],
            [-8, 4, NAN, 1, INF, 1, 1, -INF],
        ),
    ):
        d, inputs = ann.ElementwiseBinaryDescriptor(operation), [stored(a), stored(b)]
        yield case(f"special-{operation.name}", LayerType.ElementwiseBinary, d, inputs, stored(expected))
    inputs = [stored([2048, 2050, 65504], F16), stored([1, 1, 100], F16)]
    yield case(
        "halves-to-even", LayerType.Addition, None, inputs, stored([2048, 2052, INF], F16), tolerance=0
    )
    inputs = [stored([1, -1, 0], s8()), stored([0, 0, 0], s8())]
    yield case("by-zero", LayerType.Division, None, inputs, stored([127, -128, -128], s8()))


def logical():
    a, b = stored([[0], [1]], BOOL), stored([0, 1] * 33, BOOL)
    for operation, table in zip(
        ann.LogicalBinaryOperation, ([[0, 0], [0, 1]], [[0, 1], [1, 1]]), strict=True
    ):
        d = ann.LogicalBinaryDescriptor(operation)
        yield case(operation.name, LayerType.LogicalBinary, d, [a, b], stored(np.tile(table, 33), BOOL))
    yield known_unary(Unary.LogicalNot, BOOL, [0, 1] * 33, [1, 0] * 33)


def cases():
    rng = np.random.default_rng(2)
    for name, element, *values in maximum_cases():
        a, b, expected = (stored(value, element) for value in values)
        yield case(name, LayerType.Maximum, None, [a, b], expected, tolerance=0)
    yield from (activation(rng, function, F32) for function in Function)
    yield from (activation(rng, f, e) for f in (Function.HardSwish, Function.Sigmoid) for e in (U8, S8))
    yield from (unary(rng, operation, F32) for operation in UNARY)
    yield from (unary(rng, Unary.Exp, element) for element in (F16, U8, S8, S16))
    yield from (unary(rng, Unary.Neg, F32, shape) for shape in SHAPES)
    yield from (unary(rng, Unary.Exp, U8, shape) for shape in SHAPES)
    yield from itertools.islice(integer_unary(I32), 5)
    yield from (binary(rng, operation, F32) for operation in BINARY)
    yield from (binary(rng, Binary.Sub, F32, shapes) for shapes in BROADCASTS)
    yield from (binary(rng, op, e) for op, e in ((Binary.Add, S8), (Binary.Mul, U8), (Binary.Div, S8)))
    yield from (integer_binary(op, I32) for op in (Binary.Mul, Binary.Div, Binary.FloorDiv, Binary.Power))
    yield from (
        integer_binary(op, I64) for op in (Binary.Add, Binary.Div, Binary.FloorMod, Binary.ShiftRight)
    )
    yield from (comparison(rng, operation, F32) for operation in Comparison)
    yield from (comparison(rng, Comparison.GreaterOrEqual, element) for element in (U8, I32))
    yield from (select(rng, F32), prelu(rng, F32), add_mul_add(rng, F32, 2))
    yield from special_values()
    yield from logical()


def sweep():
    rng = np.random.default_rng(3)
    yield from (activation(rng, *pair) for pair in itertools.product(Function, REAL))
    yield from (unary(rng, *pair) for pair in itertools.product(UNARY, EXACT))
    yield from (binary(rng, *pair) for pair in itertools.product(BINARY, EXACT))
    yield from (binary(rng, operation, F32, layer_type=spelling) for spelling, operation in SPELLINGS.items())
    yield from (binary(rng, Binary.Add, S8, shapes) for shapes in BROADCASTS)
    for element in (I32, I64):
        yield from integer_unary(element)
        yield from (integer_binary(operation, element) for operation in Binary)
    yield from (comparison(rng, *pair) for pair in itertools.product(Comparison, (*NUMBER, BOOL)))
    yield from (select(rng, element) for element in (*NUMBER, BOOL))
    yield from (prelu(rng, element) for element in REAL)
    yield prelu(rng, S8, s8(rng.uniform(0.001, 0.01, 17), 0, 0))
    yield from (add_mul_add(rng, element, outputs) for element in (F32, F16) for outputs in (1, 2))
    yield case("spelling", LayerType.Floor, None, [stored([-1.5, 2.5])], stored([-2, 2]))
    d = ann.ElementwiseUnaryDescriptor(Unary.Abs)
    yield case("other-shape", LayerType.ElementwiseUnary, d, [stored([[-1, 2]] * 3)], stored([1, 2] * 3))
    for exponent in (1, 2, 3, 0.5):
        inputs = [stored([4, 9]), stored(exponent, constant=True)]
        d = ann.ElementwiseBinaryDescriptor(Binary.Power)
        yield case(
            f"power-{exponent}", LayerType.ElementwiseBinary, d, inputs, stored([4**exponent, 9**exponent])
        )
