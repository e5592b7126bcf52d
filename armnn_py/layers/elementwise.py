"""Layers that compute each output element from the inputs' elements at the same position."""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Context
from typing import Any

import numpy as np

from ..core.errors import require
from ..core.sizes.dims import may_equal
from ..core.tensor_info import DataType, TensorInfo
from .definition import Descriptor, Infos, define, define_spelling
from .layer_type import LayerType
from .shapes import broadcast
from .type_rules import BOOLEAN, FLOAT, INTEGER, NUMBER, REAL, converts, one_of, same_type


class ActivationFunction(enum.Enum):
    Sigmoid = 0
    TanH = 1  # a * tanh(b * x)
    Linear = 2  # a * x + b
    ReLu = 3
    BoundedReLu = 4  # min(a, max(b, x))
    SoftReLu = 5
    LeakyReLu = 6  # slope a
    Abs = 7
    Sqrt = 8
    Square = 9
    Elu = 10  # a * (e^x - 1) below 0
    HardSwish = 11
    Gelu = 12  # the erf form
    GeluTanh = 13  # the tanh approximation
    HardSigmoid = 14  # a * x + b, held between 0 and 1
    SoftSign = 15  # x / (1 + abs(x))
    ThresholdedReLu = 16  # x above a, else 0


class UnaryOperation(enum.Enum):
    Abs = 0
    Exp = 1
    Sqrt = 2
    Rsqrt = 3
    Neg = 4
    LogicalNot = 5
    Log = 6
    Sin = 7
    Ceil = 8
    Floor = 9
    Erf = 10
    Cos = 11
    Round = 12  # halves to even
    Sign = 13


class BinaryOperation(enum.Enum):
    Add = 0
    Div = 1  # integers truncate
    Maximum = 2
    Minimum = 3
    Mul = 4
    Sub = 5
    SqDiff = 6
    Power = 7
    FloorDiv = 8
    Mod = 9  # the sign of the dividend, as C's fmod
    FloorMod = 10  # the sign of the divisor, as Python's %
    # For Signed32 and Signed64. A shift that is negative, or the type's width or more, moves every bit out.
    BitwiseAnd = 11
    BitwiseOr = 12
    BitwiseXor = 13
    ShiftLeft = 14
    ShiftRight = 15  # keeps the sign


class ComparisonOperation(enum.Enum):
    Equal = 0
    Greater = 1
    GreaterOrEqual = 2
    Less = 3
    LessOrEqual = 4
    NotEqual = 5


class LogicalBinaryOperation(enum.Enum):
    LogicalAnd = 0
    LogicalOr = 1


@dataclass(frozen=True, eq=False, repr=False)
class ActivationDescriptor(Descriptor):
    function: ActivationFunction = ActivationFunction.Sigmoid
    a: float = 0.0
    b: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class ElementwiseUnaryDescriptor(Descriptor):
    operation: UnaryOperation = UnaryOperation.Abs


@dataclass(frozen=True, eq=False, repr=False)
class ElementwiseBinaryDescriptor(Descriptor):
    """Maximum and Minimum give the first operand when either is NaN, or NaN with `propagate_nan`."""

    operation: BinaryOperation = BinaryOperation.Add
    propagate_nan: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonDescriptor(Descriptor):
    operation: ComparisonOperation = ComparisonOperation.Equal


@dataclass(frozen=True, eq=False, repr=False)
class LogicalBinaryDescriptor(Descriptor):
    operation: LogicalBinaryOperation = LogicalBinaryOperation.LogicalAnd


def clamp_of(d: ActivationDescriptor) -> tuple[float, float] | None:
    """The lower and upper bound of an activation that only clamps."""
    if d.function is ActivationFunction.ReLu:
        return 0.0, float("inf")
    return (min(d.a, d.b), d.a) if d.function is ActivationFunction.BoundedReLu else None


def integer_powers_of_e(dtype: np.dtype) -> list[int]:
    """e ** 0, e ** 1 and so on, truncated, up to the first that saturates. float64 cannot hold them all."""
    highest = np.iinfo(dtype).max
    return [min(int(Context(prec=30).exp(n)), highest) for n in range(math.ceil(math.log(highest)) + 1)]


_UNARY_TYPES = {UnaryOperation.LogicalNot: BOOLEAN, UnaryOperation.Erf: REAL}


def _unary_types(d: ElementwiseUnaryDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    yield from same_type(_UNARY_TYPES.get(d.operation, NUMBER))(d, inputs, outputs)
    counts = inputs[0].num_elements, outputs[0].num_elements
    if not may_equal(*counts):
        yield f"input and output element counts differ {counts}"


def _binary_types(d: ElementwiseBinaryDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    on_bits = d.operation.name.startswith(("Bitwise", "Shift"))
    yield from same_type(INTEGER if on_bits else NUMBER)(d, inputs, outputs)


def _select_types(d: None, inputs: Infos, outputs: Infos) -> Iterator[str]:
    yield from one_of("condition", inputs[0], BOOLEAN)
    yield from same_type(NUMBER + BOOLEAN)(d, inputs[1:], outputs)


@define(LayerType.Activation, ActivationDescriptor, types=same_type(REAL))
@define(LayerType.ElementwiseUnary, ElementwiseUnaryDescriptor, types=_unary_types, any_output_shape=True)
def _unary(d: Any, x: TensorInfo) -> TensorInfo:
    return x


@define(LayerType.ElementwiseBinary, ElementwiseBinaryDescriptor, inputs=2, types=_binary_types)
@define(LayerType.LogicalBinary, LogicalBinaryDescriptor, inputs=2, types=same_type(BOOLEAN))
@define(LayerType.Prelu, inputs=2, types=same_type(REAL), per_axis_inputs=(1,))
def _binary(d: Any, a: TensorInfo, b: TensorInfo) -> TensorInfo:
    return a.with_shape(broadcast(a.shape, b.shape))


@define(LayerType.Comparison, ComparisonDescriptor, inputs=2, types=converts(NUMBER + BOOLEAN, BOOLEAN))
def _comparison(d: ComparisonDescriptor, a: TensorInfo, b: TensorInfo) -> TensorInfo:
    return TensorInfo(broadcast(a.shape, b.shape), DataType.Boolean)


@define(LayerType.Select, inputs=3, types=_select_types)
def _select(d: None, condition: TensorInfo, a: TensorInfo, b: TensorInfo) -> TensorInfo:
    return a.with_shape(broadcast(condition.shape, a.shape, b.shape))


class FusedKernelType(enum.Enum):
    AddMulAdd = 0


@dataclass(frozen=True, eq=False, repr=False)
class FusedDescriptor(Descriptor):
    """AddMulAdd gives `s = a + b` (left out with one output) and `s * c + d`."""

    num_input_slots: int = 4
    num_output_slots: int = 2
    fused_kernel_type: FusedKernelType = FusedKernelType.AddMulAdd


@define(LayerType.Fused, FusedDescriptor, inputs=4, outputs=None, types=same_type(FLOAT))
def _fused(d: FusedDescriptor, *inputs: TensorInfo) -> Infos:
    require(d.num_input_slots == 4 and d.num_output_slots in (1, 2), "has 4 inputs and 1 or 2 outputs")
    shapes = broadcast(inputs[0].shape, inputs[1].shape), broadcast(*(x.shape for x in inputs))
    return [inputs[0].with_shape(shape) for shape in shapes[-d.num_output_slots :]]


def _spell(layer_type: LayerType, target: LayerType, descriptor: Descriptor) -> None:
    define_spelling(layer_type, None, target, lambda _: descriptor)


_spell(LayerType.Floor, LayerType.ElementwiseUnary, ElementwiseUnaryDescriptor(UnaryOperation.Floor))
for _layer_type, _operation in {
    LayerType.Addition: BinaryOperation.Add,
    LayerType.Subtraction: BinaryOperation.Sub,
    LayerType.Multiplication: BinaryOperation.Mul,
    LayerType.Division: BinaryOperation.Div,
    LayerType.Maximum: BinaryOperation.Maximum,
    LayerType.Minimum: BinaryOperation.Minimum,
}.items():
    _spell(_layer_type, LayerType.ElementwiseBinary, ElementwiseBinaryDescriptor(_operation))
