"""Values that are known before a run, because they follow from constants and shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ..backend.descriptions import QueueDescriptor, WorkloadInfo
from ..backend.registry import get_backend
from ..core.resources import limits, over_limit
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from ..layers import BinaryOperation, ComparisonOperation, LayerType, ReduceOperation, UnaryOperation
from ..layers.definition import canonical
from .nodes import Layer, Tensor

# 8-bit weights are widened to float32, and then moved or scaled a few times.
_FOLDED_FOR_EACH_STORED_BYTE = 32
_MOST_FORMULAS = 4096  # in one tensor; each is a Python object


def evaluate(
    layer_type: LayerType,
    descriptor: Any,
    inputs: Sequence[tuple[TensorInfo, np.ndarray]],
    outputs: Sequence[TensorInfo],
    name: str = "",
) -> list[np.ndarray]:
    """Runs one layer on the reference backend, at load time."""
    factory = get_backend("CpuRef").create_workload_factory()
    sources = [factory.memory.constant(info, value) for info, value in inputs]
    results = [factory.create_tensor_handle(info) for info in outputs]
    info = WorkloadInfo([info for info, _ in inputs], outputs, [value for _, value in inputs], name)
    factory.create_workload(layer_type, QueueDescriptor(sources, results, descriptor), info).launch()
    return factory.memory.read(results)


def known_value(tensor: Tensor) -> np.ndarray | None:
    """The tensor's stored values, or None if they depend on a run's data.

    Values computed from free dimensions come as an object array of numbers and `Dim` formulas.
    """
    pending = [tensor] if tensor._static else []
    visited: set[Tensor] = set()
    while pending:
        top = pending[-1]
        layer = top.producer
        sources = () if layer.layer_type in (LayerType.Shape, LayerType.Rank) else layer.inputs
        if _held(top) is None and top not in visited:
            visited.add(top)
            pending.extend(source for source in sources if _held(source) is None)
            continue
        pending.pop()
        if _held(top) is None and all(_held(source) is not None for source in sources):
            for output, value in zip(layer.outputs, _compute(layer), strict=False):
                output._known = _plain_if_fixed(value, output.info)
    return _held(tensor)


def is_folded(tensor: Tensor) -> bool:
    """Whether `known_value` has it at hand."""
    return _held(tensor) is not None


def may_fold(layer: Layer) -> bool:
    """Whether the layer's outputs fit in what is left of its network's allowance."""
    allowance = limits.folded_bytes + _FOLDED_FOR_EACH_STORED_BYTE * layer._owner.stored_bytes
    return layer._owner.folded_bytes + sum(y.info.num_bytes for y in layer.outputs) <= allowance


def _charge(layer: Layer) -> None:
    if not may_fold(layer):
        raise over_limit("folded_bytes", f"computing {layer} at load takes too many bytes")
    layer._owner.folded_bytes += sum(y.info.num_bytes for y in layer.outputs)


def _held(tensor: Tensor) -> Any:
    return tensor._known if tensor.value is None else tensor.value


def _objects(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values.astype(object)
    array = np.empty((), object)
    array[()] = values
    return array


def _plain_if_fixed(value: np.ndarray, info: TensorInfo) -> np.ndarray:
    fixed = value.dtype == object and dims.is_fixed(*value.flat)
    return np.array(value.tolist()).astype(info.dtype).reshape(value.shape) if fixed else value


def _compute(layer: Layer) -> Sequence[np.ndarray]:
    """The outputs' values; none if they cannot be followed."""
    if layer.layer_type is LayerType.Shape:
        return [np.array(layer.inputs[0].shape, object)]
    if layer.layer_type is LayerType.Rank:
        return [_objects(layer.inputs[0].info.rank)]
    infos = [tensor.info for tensor in layer.outputs]
    layer_type, descriptor = canonical(layer.layer_type, layer.descriptor)
    if layer_type is LayerType.Range and descriptor.length == 1 and not dims.is_fixed(descriptor.start):
        return [_objects(descriptor.start).reshape(1)]
    if not all(info.is_fixed for info in infos) or (descriptor and _has_free_field(descriptor)):
        return []
    values = [np.asarray(_held(tensor)) for tensor in layer.inputs]
    if not any(value.dtype == object for value in values):
        _charge(layer)
        inputs = [(tensor.info, value) for tensor, value in zip(layer.inputs, values, strict=True)]
        return evaluate(layer_type, descriptor, inputs, infos, layer.name)
    if any(info.num_elements > _MOST_FORMULAS for info in infos):
        return []
    if layer_type in _MOVERS:
        return _move_formulas(layer, values)
    if layer_type is LayerType.Reduce and infos[0].num_elements == 1:
        combine = _REDUCTIONS.get(descriptor.reduce_operation)
        if infos[0].data_type.is_float and combine not in (dims.maximum, dims.minimum):  # the others round
            return []
        return (
            [_objects(reduce(combine, _objects(values[0]).flat)).reshape(infos[0].shape)] if combine else []
        )
    function = _formula(layer_type, descriptor, layer.inputs[-1].info.data_type, infos[0].data_type)
    if function is None:
        return []
    return [_objects(np.frompyfunc(function, len(values), 1)(*map(_objects, values)))]


def _has_free_field(descriptor: Any) -> bool:
    def free(value: Any) -> bool:
        return any(map(free, value)) if isinstance(value, tuple) else not dims.is_fixed(value)

    return free(tuple(vars(descriptor).values()))


_MOVERS = {
    LayerType.BroadcastTo, LayerType.Concat, LayerType.Gather, LayerType.Reshape, LayerType.ReverseV2,
    LayerType.Slice, LayerType.Splitter, LayerType.Stack, LayerType.StridedSlice, LayerType.Tile,
    LayerType.Transpose,
}  # fmt: skip


def _move_formulas(layer: Layer, values: list[np.ndarray]) -> list[np.ndarray]:
    """Runs a moving layer on the formulas' positions in one list."""
    data_slots = 1 if layer.layer_type in (LayerType.Gather, LayerType.ReverseV2) else len(values)
    if any(value.dtype == object for value in values[data_slots:]):
        return []
    formulas = np.concatenate([_objects(value).ravel() for value in values[:data_slots]])
    inputs, start = [], 0
    for slot, (tensor, value) in enumerate(zip(layer.inputs, values, strict=True)):
        positions = np.arange(start, start + value.size, dtype=np.int64).reshape(value.shape)
        start += value.size
        is_data = slot < data_slots
        inputs.append(
            (TensorInfo(value.shape, DataType.Signed64), positions) if is_data else (tensor.info, value)
        )
    infos = [TensorInfo(tensor.shape, DataType.Signed64) for tensor in layer.outputs]
    moved = evaluate(layer.layer_type, layer.descriptor, inputs, infos, layer.name)
    return [formulas[positions.ravel()].reshape(positions.shape) for positions in moved]


def _function(name: str) -> Callable[..., Any]:
    return partial(dims.apply, name)


_REDUCTIONS: dict[ReduceOperation, Callable[..., Any]] = {
    ReduceOperation.Sum: operator.add,
    ReduceOperation.Prod: operator.mul,
    ReduceOperation.Max: dims.maximum,
    ReduceOperation.Min: dims.minimum,
}
_ANY_FORMULAS: dict[Any, Callable[..., Any]] = {
    BinaryOperation.Maximum: dims.maximum,
    BinaryOperation.Minimum: dims.minimum,
    ComparisonOperation.Equal: _function("equal"),
    ComparisonOperation.NotEqual: lambda a, b: 1 - dims.apply("equal", a, b),
    ComparisonOperation.Less: _function("less"),
    ComparisonOperation.Greater: lambda a, b: dims.apply("less", b, a),
    ComparisonOperation.LessOrEqual: lambda a, b: 1 - dims.apply("less", b, a),
    ComparisonOperation.GreaterOrEqual: lambda a, b: 1 - dims.apply("less", a, b),
}
_INTEGER_FORMULAS: dict[Any, Callable[..., Any]] = _ANY_FORMULAS | {
    BinaryOperation.Add: operator.add,
    BinaryOperation.Sub: operator.sub,
    BinaryOperation.Mul: operator.mul,
    BinaryOperation.Div: _function("truncate_divide"),
    BinaryOperation.FloorDiv: _function("floor_divide"),
    BinaryOperation.FloorMod: lambda a, b: a - dims.apply("floor_divide", a, b) * b,
    BinaryOperation.Mod: lambda a, b: a - dims.apply("truncate_divide", a, b) * b,
    UnaryOperation.Neg: operator.neg,
    UnaryOperation.Abs: lambda a: dims.maximum(a, -a),
    UnaryOperation.LogicalNot: lambda a: 1 - a,
}
_FLOAT_FORMULAS: dict[Any, Callable[..., Any]] = _ANY_FORMULAS | {
    BinaryOperation.Add: _function("float_add"),
    BinaryOperation.Sub: _function("float_subtract"),
    BinaryOperation.Mul: _function("float_multiply"),
    BinaryOperation.Div: _function("float_divide"),
    UnaryOperation.Floor: _function("floor"),
    UnaryOperation.Ceil: _function("ceil"),
    UnaryOperation.Sqrt: _function("float_sqrt"),
}
_DOUBLE_FORMULAS: dict[Any, Callable[..., Any]] = _FLOAT_FORMULAS | {
    BinaryOperation.Add: _function("double_add"),
    BinaryOperation.Sub: _function("double_subtract"),
    BinaryOperation.Mul: _function("double_multiply"),
    BinaryOperation.Div: _function("double_divide"),
    UnaryOperation.Sqrt: _function("double_sqrt"),
}


def _formula(layer_type: LayerType, d: Any, source: DataType, result: DataType) -> Callable[..., Any] | None:
    """An elementwise layer as a function of formulas."""
    if source.is_quantized or result.is_quantized:
        return None
    if layer_type is LayerType.Select:
        return _function("where")
    if layer_type is LayerType.Cast and result is DataType.Boolean:
        return lambda a: 1 - dims.apply("equal", a, 0)
    if layer_type is LayerType.Cast and (source, result) == (DataType.Float64, DataType.Float32):
        return _function("to_float")
    if layer_type is LayerType.Cast:
        return _function("truncate") if source.is_float and not result.is_float else lambda a: a
    floats = _DOUBLE_FORMULAS if source is DataType.Float64 else _FLOAT_FORMULAS
    return (floats if source.is_float else _INTEGER_FORMULAS).get(getattr(d, "operation", None))
