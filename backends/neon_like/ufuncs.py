"""Elementwise layers as Numba ufuncs. Each is the formula that its layer is lowered to.

From Python, numpy calls a kernel that has the formula in vectors. In a caller's `@njit`, the formula is
traced for one lane, and left for LLVM to inline and vectorize.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.np.numpy_support import ufunc_find_matching_loop
from numba.np.ufunc.dufunc import DUFunc

import armnn_py as ann
from armnn_py import DataType, LayerType, TensorInfo
from armnn_py.backend.weights import WeightCache
from armnn_py.core.sizes import Trace

from ..lowering import expr as ex
from ..lowering.layers import LOWERINGS
from ..lowering.primitives import Map
from ..lowering.program import Operand, Program
from ..lowering.view import BOOL, F16, F32, F64, I32, I64, ITEM_SIZE, Buffer, View
from .codegen.code_cache import kernels_without_lock
from .codegen.simd.scalars import scalar_intrinsic
from .runtime.loading import kernel_address
from .specs import UfuncSpec
from .targets import chosen_target

_DATA_TYPES = {
    BOOL: DataType.Boolean, I32: DataType.Signed32, I64: DataType.Signed64,
    F16: DataType.Float16, F32: DataType.Float32, F64: DataType.Float64,
}  # fmt: skip
# numpy takes the first loop that the arguments can be cast to safely.
_FLOATS, _NUMBERS = (F16, F32, F64), (I32, I64, F16, F32, F64)


class UfuncLayer(NamedTuple):
    layer_type: LayerType
    descriptor: Any
    inputs: int
    dtypes: tuple[str, ...]
    identity: int | str | None = None  # as `numba.vectorize` takes it


def _unary(name: str, dtypes: tuple[str, ...] = _FLOATS) -> UfuncLayer:
    descriptor = ann.ElementwiseUnaryDescriptor(ann.UnaryOperation[name])
    return UfuncLayer(LayerType.ElementwiseUnary, descriptor, 1, dtypes)


def _activation(name: str, a: float = 1, b: float = 1) -> UfuncLayer:
    descriptor = ann.ActivationDescriptor(ann.ActivationFunction[name], a, b)
    return UfuncLayer(LayerType.Activation, descriptor, 1, _FLOATS)


def _binary(name: str, dtypes: tuple[str, ...] = _NUMBERS, identity: int | str | None = None) -> UfuncLayer:
    descriptor = ann.ElementwiseBinaryDescriptor(ann.BinaryOperation[name], propagate_nan=True)
    return UfuncLayer(LayerType.ElementwiseBinary, descriptor, 2, dtypes, identity)


def _comparison(name: str) -> UfuncLayer:
    return UfuncLayer(
        LayerType.Comparison, ann.ComparisonDescriptor(ann.ComparisonOperation[name]), 2, _NUMBERS
    )


def _logical(name: str, identity: int) -> UfuncLayer:
    descriptor = ann.LogicalBinaryDescriptor(ann.LogicalBinaryOperation[name])
    return UfuncLayer(LayerType.LogicalBinary, descriptor, 2, (BOOL,), identity)


OPERATIONS = {
    **{name.lower(): _unary(name) for name in ("Exp", "Log", "Sqrt", "Rsqrt", "Sin", "Cos", "Erf")},
    **{name.lower(): _unary(name, _NUMBERS) for name in ("Ceil", "Floor", "Sign")},
    "rint": _unary("Round"),
    "absolute": _unary("Abs", _NUMBERS),
    "negative": _unary("Neg", _NUMBERS),
    "logical_not": _unary("LogicalNot", (BOOL,)),
    **{name.lower(): _activation(name) for name in ("TanH", "Sigmoid", "Gelu", "ReLu", "Elu", "Square")},
    "gelu_tanh": _activation("GeluTanh"),
    "softplus": _activation("SoftReLu"),
    "hard_swish": _activation("HardSwish"),
    "add": _binary("Add", identity=0),
    "subtract": _binary("Sub"),
    "multiply": _binary("Mul", identity=1),
    "divide": _binary("Div", _FLOATS),
    "floor_divide": _binary("FloorDiv"),
    "remainder": _binary("FloorMod"),
    "fmod": _binary("Mod"),
    "power": _binary("Power"),
    "maximum": _binary("Maximum", identity="reorderable"),
    "minimum": _binary("Minimum", identity="reorderable"),
    "squared_difference": _binary("SqDiff"),
    "equal": _comparison("Equal"),
    "not_equal": _comparison("NotEqual"),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
    "less": _comparison("Less"),
    "less_equal": _comparison("LessOrEqual"),
    "logical_and": _logical("LogicalAnd", 1),
    "logical_or": _logical("LogicalOr", 0),
}
ALIASES = {"abs": "absolute", "mod": "remainder", "pow": "power", "true_divide": "divide"}


def _spec(operation: UfuncLayer, dtype: str) -> UfuncSpec:
    """Lowers the layer for vectors of two elements, and takes the formula."""
    program = Program(WeightCache(), Trace(), {})
    info = TensorInfo((2,), _DATA_TYPES[dtype])
    views = [View.of(Buffer(2 * ITEM_SIZE[dtype], port), dtype, (2,)) for port in range(operation.inputs)]
    out = TensorInfo((2,), DataType.Boolean) if operation.layer_type is LayerType.Comparison else info
    lower = LOWERINGS[operation.layer_type]
    lower(program, operation.descriptor, out, *(Operand(program, view, info) for view in views))
    # Rounding an integer computes nothing.
    (primitive,) = program.primitives or [Map(views[0], ex.load(views[0]))]
    assert isinstance(primitive, Map)
    formula = ex.flatten(primitive.value)

    def resolved(step: ex.Instruction) -> ex.Instruction:
        if step.op == "scalar":
            return step._replace(op="literal", payload=formula.scalars[step.payload or 0])
        return (
            step._replace(payload=formula.loads[step.payload or 0].buffer.port) if step.op == "load" else step
        )

    return UfuncSpec(tuple(map(resolved, formula.code)), dtype, operation.inputs)


class Ufunc(DUFunc):
    def __init__(self, name: str) -> None:
        operation, self._target = OPERATIONS[name], chosen_target()
        specs = [_spec(operation, dtype) for dtype in operation.dtypes]
        scalar = scalar_intrinsic({spec.dtype: spec for spec in specs}, self._target)
        function: Callable[..., Any] = (
            (lambda x: scalar(x)) if operation.inputs == 1 else (lambda a, b: scalar(a, b))
        )
        function.__name__ = function.__qualname__ = name
        function.__module__ = "armnn_py.ufuncs"
        function.__doc__ = f"CpuAcc's {operation.layer_type.name} layer with {operation.descriptor}."
        super().__init__(function, operation.identity, targetoptions={"nopython": True})
        for spec, kernel in zip(specs, kernels_without_lock(specs, self._target), strict=True):
            numbers = [np.dtype(dtype).num for dtype in (*[spec.dtype] * spec.inputs, spec.code[-1].dtype)]
            self._add_loop(kernel_address(kernel), numbers)
        self._frozen = True

    def find_ewise_function(self, ewise_types: tuple[Any, ...]) -> tuple[Any, Any]:
        """Numba asks for this while it compiles a caller, so only then is the scalar form compiled."""
        if (loop := ufunc_find_matching_loop(self, ewise_types)) is None:
            return None, None
        result = self._dispatcher.compile(tuple(loop.inputs))
        if result.library not in self._lower_me.libs:
            self._lower_me.libs.append(result.library)
        return result.signature, result

    def __reduce__(self) -> str:
        return self.__name__


@functools.cache
def ufunc(name: str) -> Ufunc:
    return Ufunc(name)
