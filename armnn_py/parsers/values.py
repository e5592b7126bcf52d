"""A graph's values, with Python's operators, so that an operator can be written as its formula."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .. import layers
from ..core.errors import require
from ..core.sizes import dims
from ..core.sizes.dims import Shape, Size
from ..core.tensor_info import DataType, ElementType
from ..graph import Declared, Tensor, is_static
from ..graph.folding import known_value
from ..layers import ActivationFunction, BinaryOperation, ComparisonOperation, LayerType
from ..layers import LogicalBinaryOperation as Logical
from ..layers import ReduceOperation as Reduction
from ..layers import UnaryOperation as Unary
from ..layers.definition import Descriptor
from ..layers.shapes import checked_axis, replaced

if TYPE_CHECKING:
    from .builder import GraphBuilder

Operand: TypeAlias = Any  # a Value, or a number, array or free size that takes the other operand's type
F64, F32, F16, I32, I64, BOOL = map(np.dtype, ("f8", "f4", "f2", "i4", "i8", "?"))
_MOST_ENTRIES = 32  # of a list that has one or two for each axis


def _binary(operation: BinaryOperation, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    if reflected:
        return lambda a, b: a.like(b).binary(operation, a)
    return lambda a, b: a.binary(operation, b)


def _comparison(operation: ComparisonOperation) -> Callable[[Value, Operand], Value]:
    descriptor = layers.ComparisonDescriptor(operation)
    return lambda a, b: a.plain().then(LayerType.Comparison, descriptor, a.like(b).plain())


def _logical(operation: Logical) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.then(LayerType.LogicalBinary, layers.LogicalBinaryDescriptor(operation), b)


def _unary(operation: Unary) -> Callable[[Value], Value]:
    descriptor = layers.ElementwiseUnaryDescriptor(operation)
    return lambda x: x.widened().then(LayerType.ElementwiseUnary, descriptor).cast(x.dtype)


class Value:
    """8- and 16-bit integers are plain integers here, whatever quantization their tensor carries."""

    __array_ufunc__ = None  # array + Value is Value's business
    is_bfloat = False  # a float32 value that the file calls BFLOAT16

    def __init__(self, builder: GraphBuilder, tensor: Tensor) -> None:
        self.builder, self.tensor = builder, tensor
        self.shape: Shape = tensor.shape
        self.rank = len(self.shape)
        self.dtype = tensor.info.dtype

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    def then(
        self, kind: LayerType, descriptor: Descriptor | None = None, *others: Value, output: Declared = None
    ) -> Value:
        """The result of a layer that has this as its first input."""
        return self.builder.add(kind, [self, *others], descriptor, output)

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.builder.constant(other, self.dtype)

    # What is known at load

    def known(self) -> np.ndarray | None:
        value = known_value(self.tensor)
        return None if value is None or value.dtype == object else value

    def array(self) -> np.ndarray:
        value = self.known()
        if value is None:
            raise self.builder.not_known(self)
        return value

    def item(self) -> Any:
        require(self.size == 1, f"an input of shape {self.shape} must be one number")
        return self.array().item()

    def ints(self) -> list[int]:
        require(self.dtype.kind in "iu", f"an input of type {self.dtype} must hold integers")
        return self.array().ravel().tolist()

    def entries(self) -> list[Any]:
        """Each element as a number or a formula where it is known at load, and else as a scalar Value."""
        if (formulas := known_value(self.tensor)) is not None:
            return formulas.ravel().tolist()
        layer = self.tensor.producer
        if layer.layer_type is LayerType.Concat and self.rank == 1:
            return [entry for part in layer.inputs for entry in Value(self.builder, part).entries()]
        require(self.size <= _MOST_ENTRIES, f"an input of shape {self.shape} has too many entries")
        return [self.reshape((self.size,)).at(i) for i in range(self.size)]

    def sizes(self, signed: bool = False) -> list[Size]:
        """Integers that may be formulas of free dimensions. Only `signed` ones may be negative in a run."""
        require(self.dtype.kind in "iu", f"an input of type {self.dtype} must hold integers")
        return self.builder.sizes(self, signed)

    # Types

    def stored_as(self, element: ElementType) -> Value:
        """The same stored values under another quantization."""
        if self.tensor.info.element == element:
            return self
        if self.tensor.value is not None:
            return self.builder.stored(self.tensor.value, element, self.tensor.producer.name)
        return self.then(LayerType.Cast, output=element)

    def plain(self) -> Value:
        has_scale = self.tensor.info.quantization is not None
        return self.stored_as(ElementType(DataType.from_dtype(self.dtype))) if has_scale else self

    def cast(self, dtype: np.dtype) -> Value:
        return self if dtype == self.dtype else self.then(LayerType.Cast, output=DataType.from_dtype(dtype))

    def narrowed(self, dtype: np.dtype) -> Value:
        """A result in the type of its operands. Unlike a cast, it need not round for all of its readers."""
        return (
            self.then(LayerType.ConvertFp32ToFp16) if (self.dtype, dtype) == (F32, F16) else self.cast(dtype)
        )

    def widened(self) -> Value:
        """Narrow integers as int32: ONNX's arithmetic wraps, where that of quantized layers saturates."""
        return self.cast(I32) if self.tensor.info.data_type.is_quantized else self

    def floating(self) -> Value:
        """As a float that holds every value: float64 for itself and for wide integers, else float32."""
        return self.cast(F64 if self.dtype in (F64, I32, I64) else F32)

    # Arithmetic

    def binary(self, operation: BinaryOperation, other: Operand) -> Value:
        other = self.like(other)
        require(other.dtype == self.dtype, f"the operands' types differ ({self.dtype}, {other.dtype})")
        extreme = operation in (BinaryOperation.Maximum, BinaryOperation.Minimum)
        descriptor = layers.ElementwiseBinaryDescriptor(operation, propagate_nan=extreme)
        return self.widened().then(LayerType.ElementwiseBinary, descriptor, other.widened()).cast(self.dtype)

    __add__, __radd__ = _binary(BinaryOperation.Add), _binary(BinaryOperation.Add, True)
    __sub__, __rsub__ = _binary(BinaryOperation.Sub), _binary(BinaryOperation.Sub, True)
    __mul__, __rmul__ = _binary(BinaryOperation.Mul), _binary(BinaryOperation.Mul, True)
    __truediv__, __rtruediv__ = _binary(BinaryOperation.Div), _binary(BinaryOperation.Div, True)
    __floordiv__, __mod__ = _binary(BinaryOperation.FloorDiv), _binary(BinaryOperation.FloorMod)
    __pow__ = _binary(BinaryOperation.Power)
    maximum, minimum = _binary(BinaryOperation.Maximum), _binary(BinaryOperation.Minimum)
    __lt__, __le__ = _comparison(ComparisonOperation.Less), _comparison(ComparisonOperation.LessOrEqual)
    __gt__, __ge__ = _comparison(ComparisonOperation.Greater), _comparison(ComparisonOperation.GreaterOrEqual)
    eq, ne = _comparison(ComparisonOperation.Equal), _comparison(ComparisonOperation.NotEqual)
    __and__, __or__ = _logical(Logical.LogicalAnd), _logical(Logical.LogicalOr)
    __neg__, __abs__, __invert__ = _unary(Unary.Neg), _unary(Unary.Abs), _unary(Unary.LogicalNot)
    exp, log, sqrt, erf = _unary(Unary.Exp), _unary(Unary.Log), _unary(Unary.Sqrt), _unary(Unary.Erf)
    sin, cos, sign = _unary(Unary.Sin), _unary(Unary.Cos), _unary(Unary.Sign)
    floor, ceil, round = _unary(Unary.Floor), _unary(Unary.Ceil), _unary(Unary.Round)

    def activation(self, function: ActivationFunction, a: float = 0.0, b: float = 0.0) -> Value:
        return self.then(LayerType.Activation, layers.ActivationDescriptor(function, a, b))

    def clip(self, low: Operand, high: Operand) -> Value:
        if self.dtype.kind == "f" and isinstance(low, int | float) and isinstance(high, int | float):
            return self.activation(ActivationFunction.BoundedReLu, high, low)
        return self.maximum(low).minimum(high)

    def where(self, a: Operand, b: Operand) -> Value:
        """`a` where this is true, else `b`."""
        typed = a if isinstance(a, Value) else b
        return self.then(LayerType.Select, None, typed.like(a).plain(), typed.like(b).plain())

    def reduce(self, operation: Reduction, axes: Iterable[int], keep: bool = True) -> Value:
        axes = tuple(checked_axis(axis, self.rank) for axis in axes)
        if not axes:
            return self
        x = self.plain() if operation in (Reduction.Max, Reduction.Min) else self.widened()
        return x.then(LayerType.Reduce, layers.ReduceDescriptor(axes, keep, operation)).cast(self.dtype)

    def sum(self, axes: Iterable[int], keep: bool = True) -> Value:
        return self.reduce(Reduction.Sum, axes, keep)

    def mean(self, axes: Iterable[int], keep: bool = True) -> Value:
        return self.reduce(Reduction.Mean, axes, keep)

    # Moving

    def reshape(self, shape: Iterable[Size]) -> Value:
        shape = tuple(shape)
        return self if shape == self.shape else self.then(LayerType.Reshape, layers.ReshapeDescriptor(shape))

    def unsqueeze(self, axis: int) -> Value:
        axis = checked_axis(axis, self.rank + 1)
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def squeeze(self, axis: int) -> Value:
        return self.reshape(replaced(self.shape, checked_axis(axis, self.rank)))

    def along(self, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along one axis of a tensor."""
        return self.reshape((self.size, *[1] * (rank - 1 - checked_axis(axis, rank))))

    def transpose(self, axes: Iterable[int]) -> Value:
        axes = tuple(axes)
        unmoved = axes == tuple(range(self.rank))
        return self if unmoved else self.then(LayerType.Transpose, layers.TransposeDescriptor(axes))

    def move_axis(self, source: int, target: int) -> Value:
        axes = list(range(self.rank))
        axes.insert(checked_axis(target, self.rank), axes.pop(checked_axis(source, self.rank)))
        return self.transpose(axes)

    def broadcast(self, shape: Iterable[Size]) -> Value:
        descriptor = layers.BroadcastToDescriptor(tuple(shape))
        unchanged = descriptor.broadcast_to_shape == self.shape
        return self if unchanged else self.then(LayerType.BroadcastTo, descriptor)

    def sliced(self, spans: dict[int, tuple[Size | None, Size | None, int]]) -> Value:
        """Python's slicing, with start, stop and step for some axes."""
        spans = {checked_axis(axis, self.rank): span for axis, span in spans.items()}
        starts, stops, steps = zip(
            *(spans.get(axis, (None, None, 1)) for axis in range(self.rank)), strict=True
        )
        begin, end = (tuple(0 if at is None else at for at in ends) for ends in (starts, stops))
        begin_mask, end_mask = (
            sum((at is None) << axis for axis, at in enumerate(ends)) for ends in (starts, stops)
        )
        descriptor = layers.StridedSliceDescriptor(begin, end, steps, begin_mask, end_mask)
        result = self.then(LayerType.StridedSlice, descriptor)
        return self if result.shape == self.shape and set(steps) == {1} else result

    def part(self, axis: int, start: Size, length: Size) -> Value:
        axis = checked_axis(axis, self.rank)
        box = replaced((0,) * self.rank, axis, start), replaced(self.shape, axis, length)
        return self if box[1] == self.shape else self.then(LayerType.Slice, layers.SliceDescriptor(*box))

    def at(self, index: int, axis: int = 0) -> Value:
        return self.part(axis, index, 1).squeeze(axis)

    def split(self, axis: int, sizes: Sequence[Size]) -> list[Value]:
        descriptor = layers.SplitterDescriptor.along(self.shape, axis, tuple(sizes))
        require(dims.may_equal(sum(sizes), self.shape[axis]), f"{sizes} do not add up to {self.shape[axis]}")
        return self.builder.add_layer(LayerType.Splitter, [self], descriptor)

    def take(self, indices: Value, axis: int = 0, batch_dims: int = 0) -> Value:
        return self.then(LayerType.Gather, layers.GatherDescriptor(axis, batch_dims), indices)

    def pad(self, pads: Sequence[tuple[Size, Size]], value: float = 0.0, mode: str = "Constant") -> Value:
        """A negative amount crops."""
        require(len(pads) == self.rank, f"{len(pads)} pairs of pads do not fit shape {self.shape}")
        added = tuple(
            tuple(n if dims.is_nonnegative(n) else dims.maximum(n, 0) for n in pair) for pair in pads
        )
        descriptor = layers.PadDescriptor(added, value, layers.PaddingMode[mode])

        def cropped(x: Value) -> Value:
            for axis, ((before, after), (first, last)) in enumerate(zip(pads, added, strict=True)):
                x = x.part(axis, first - before, x.shape[axis] - (first - before) - (last - after))
            return x

        if set(added) <= {(0, 0)}:
            return cropped(self)
        if mode == "Constant":
            return cropped(self.then(LayerType.Pad, descriptor))
        return cropped(self).then(LayerType.Pad, descriptor)

    def __matmul__(self, other: Value) -> Value:
        return self.matmul(other)

    def matmul(self, other: Value, output: Declared = None) -> Value:
        """numpy's rule."""
        require(self.rank and other.rank, "a matrix product cannot take a scalar")
        if other.rank == 1:
            return self.matmul(other.unsqueeze(1), output).squeeze(-1)
        if other.rank == 2 and is_static(other.tensor):
            descriptor = layers.FullyConnectedDescriptor(keep_dims=True)
            return self.then(LayerType.FullyConnected, descriptor, other, output=output)
        if self.rank == 1:
            return self.unsqueeze(0).matmul(other, output).squeeze(-2)
        return self.then(LayerType.BatchMatMul, None, other, output=output)


def concat(values: Sequence[Value], axis: int) -> Value:
    first, *others = (value.plain() for value in values)
    descriptor = layers.ConcatDescriptor(checked_axis(axis, first.rank))
    return first.then(LayerType.Concat, descriptor, *others) if others else first


def stack(values: Sequence[Value], axis: int) -> Value:
    return concat([value.unsqueeze(axis) for value in values], axis)
