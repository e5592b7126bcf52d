"""Shapes, tensor infos, tensors and their helpers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from ..core import tensor_info as core
from ..core.tensor_info import DataType
from .enums import DATA_TYPE_NUMBERS, DATA_TYPES
from .fields import instance, real, signed, unsigned

_MAX_RANK = 5
_CODE_TYPES = ("uint8", "int8", "int16", "int32")


class TensorShape:
    def __init__(self, dimensions: tuple[int, ...]) -> None:
        self._sizes = [unsigned(int(size)) for size in instance(tuple, dimensions)]
        if not 1 <= len(dimensions) <= _MAX_RANK:
            raise RuntimeError(f"a shape has 1 to {_MAX_RANK} dimensions, not {len(dimensions)}")

    @classmethod
    def _of(cls, sizes: Sequence[int]) -> Self:
        """Of any rank: an unset shape has none."""
        shape = cls((1,))
        shape._sizes = list(sizes)
        return shape

    def GetNumDimensions(self) -> int:
        return len(self._sizes)

    def GetNumElements(self) -> int:
        return math.prod(self._sizes) if self._sizes else 0

    def _axis(self, index: int) -> int:
        if unsigned(index) >= len(self._sizes):
            raise ValueError(f"there is no dimension {index} among {len(self._sizes)}")
        return index

    def __getitem__(self, index: int) -> int:
        return self._sizes[self._axis(index)]

    def __setitem__(self, index: int, size: int) -> None:
        self._sizes[self._axis(index)] = unsigned(size)

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    def __repr__(self) -> str:
        counts = f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}"
        return f"TensorShape{{Shape({', '.join(map(str, self._sizes))}), {counts}}}"


def copied_shape(shape: TensorShape) -> TensorShape:
    return TensorShape._of(instance(TensorShape, shape)._sizes)


class TensorInfo:
    """`TensorInfo()`, `TensorInfo(other)` or `TensorInfo(shape, data_type, scale=0.0, offset=0)`."""

    def __init__(self, *arguments: Any) -> None:
        match arguments:
            case ():
                self._set(TensorShape._of(()), DATA_TYPE_NUMBERS[DataType.Float32], 1.0)
            case (TensorInfo() as other,):
                self._set(other._shape, other._type, other._scale, other._offset)
            case _:
                self._set(*arguments)

    def _set(self, shape: TensorShape, data_type: int, scale: float = 0.0, offset: int = 0) -> None:
        self._shape, self._type = copied_shape(shape), signed(data_type)
        self._scale, self._offset = real(scale), signed(offset)

    @classmethod
    def _from_core(cls, info: core.TensorInfo) -> Self:
        if info.data_type not in DATA_TYPE_NUMBERS or info.axis is not None:
            raise RuntimeError(f"PyArmNN cannot describe the tensor {info}: use armnn_py.load")
        return cls(
            TensorShape._of(info.shape or (1,)),
            DATA_TYPE_NUMBERS[info.data_type],
            *(info.quantization or ())[:2],
        )

    @property
    def _data_type(self) -> DataType:
        if self._type not in DATA_TYPES:
            raise RuntimeError(f"{self._type} is not a DataType")
        return DATA_TYPES[self._type]

    def _to_core(self, is_constant: bool = False) -> core.TensorInfo:
        """A scale of 0 means none, and of Signed32 tensors only constants, as biases, heed theirs."""
        data_type = self._data_type
        scaled = data_type.is_quantized or (is_constant and data_type is DataType.Signed32)
        if scaled and (self._scale or data_type is DataType.QAsymmU8):
            return core.TensorInfo(self._shape, data_type, self._scale, self._offset)
        return core.TensorInfo(self._shape, data_type)

    def GetShape(self) -> TensorShape:
        return self._shape

    def SetShape(self, newShape: TensorShape) -> None:
        self._shape._sizes = copied_shape(newShape)._sizes

    def GetDataType(self) -> int:
        return self._type

    def SetDataType(self, type: int) -> None:
        self._type = signed(type)

    def GetQuantizationScale(self) -> float:
        return self._scale

    def SetQuantizationScale(self, scale: float) -> None:
        self._scale = real(scale)

    def GetQuantizationOffset(self) -> int:
        return self._offset

    def SetQuantizationOffset(self, offset: int) -> None:
        self._offset = signed(offset)

    def GetNumDimensions(self) -> int:
        return self._shape.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._shape.GetNumElements()

    def GetNumBytes(self) -> int:
        return self.GetNumElements() * self._data_type.dtype.itemsize

    def IsQuantized(self) -> bool:
        return self._type in DATA_TYPES and self._data_type.is_quantized

    def IsTypeSpaceMatch(self, other: TensorInfo) -> bool:
        other = instance(TensorInfo, other)
        same_steps = (self._scale, self._offset) == (other._scale, other._offset)
        return self._type == other._type and (same_steps or not self.IsQuantized())

    def __repr__(self) -> str:
        return (
            f"TensorInfo{{DataType: {self._type}, IsQuantized: {self.IsQuantized():d}, "
            f"QuantizationScale: {self._scale:f}, QuantizationOffset: {self._offset}, "
            f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}}}"
        )


def _storage(info: TensorInfo) -> np.dtype:
    if DATA_TYPES.get(info._type, DataType.Boolean) is DataType.Boolean:
        raise ValueError(f"a tensor cannot be made with data type {info._type}")
    return info._data_type.dtype


class _AnyTensor:
    def __init__(self, info: TensorInfo | None = None, memory: np.ndarray | None = None) -> None:
        self._info, self._memory = TensorInfo(info) if info else TensorInfo(), memory

    def __copy__(self) -> Self:
        return type(self)(self)  # type: ignore[arg-type]

    def GetInfo(self) -> TensorInfo:
        return self._info

    def GetShape(self) -> TensorShape:
        return self._info.GetShape()

    def GetDataType(self) -> int:
        return self._info.GetDataType()

    def GetNumBytes(self) -> int:
        return self._info.GetNumBytes()

    def GetNumDimensions(self) -> int:
        return self._info.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._info.GetNumElements()

    def get_memory_area(self) -> np.ndarray | None:
        return self._memory

    def _as_array(self, info: core.TensorInfo) -> np.ndarray:
        """The memory, seen as the tensor that the engine expects."""
        fits = self._memory is not None and self._memory.nbytes == info.num_bytes
        if self._memory is None or not fits or self._info._data_type is not info.data_type:
            raise RuntimeError(f"a tensor of {info} is needed, not {self._info}")
        return self._memory.reshape(info.shape).view(info.dtype)


class Tensor(_AnyTensor):
    """`Tensor()`, `Tensor(info)`, or `Tensor(other)`, which shares its memory."""

    def __init__(self, *arguments: Any) -> None:
        match arguments:
            case ():
                super().__init__()
            case (TensorInfo() as info,):
                super().__init__(info, np.zeros(info.GetNumElements(), _storage(info)))
            case (Tensor() as other,):
                super().__init__(other._info, other._memory)
            case _:
                raise ValueError("a Tensor is made from a TensorInfo or another Tensor")


class ConstTensor(_AnyTensor):
    """`ConstTensor()`, `ConstTensor(other)`, or `ConstTensor(info, array)`: it becomes read-only."""

    def __init__(self, *arguments: Any) -> None:
        match arguments:
            case ():
                super().__init__()
            case (TensorInfo() as info, array):
                dtype = _storage(info)
                if instance(np.ndarray, array).dtype != dtype:
                    raise TypeError(f"the array must have dtype {dtype}, not {array.dtype}")
                if array.size != info.GetNumElements():
                    raise ValueError(
                        f"the array must have {info.GetNumElements()} elements, not {array.size}"
                    )
                if not array.flags.c_contiguous:
                    raise TypeError("the array must be contiguous")
                array.flags.writeable = False
                super().__init__(info, array)
            case (_AnyTensor() as other,):
                super().__init__(other._info, other._memory)
            case _:
                raise ValueError("a ConstTensor is made from a TensorInfo and an array, or another tensor")


Binding = tuple[int, TensorInfo]


def make_input_tensors(
    inputs_binding_info: Sequence[Binding], input_data: Sequence[np.ndarray]
) -> list[tuple[int, ConstTensor]]:
    if len(inputs_binding_info) != len(input_data):
        raise ValueError(f"there are {len(inputs_binding_info)} binding(s) and {len(input_data)} array(s)")
    pairs = zip(inputs_binding_info, input_data, strict=True)
    return [(binding[0], ConstTensor(binding[1], array)) for binding, array in pairs]


def make_output_tensors(outputs_binding_info: Sequence[Binding]) -> list[tuple[int, Tensor]]:
    return [(binding[0], Tensor(binding[1])) for binding in outputs_binding_info]


def workload_tensors_to_ndarray(workload_tensors: Sequence[tuple[int, Any]]) -> list[np.ndarray]:
    """Views, which the next inference overwrites."""
    return [tensor.get_memory_area().reshape(tuple(tensor.GetShape())) for _, tensor in workload_tensors]


def _limits(dtype: str) -> np.iinfo:
    if dtype not in _CODE_TYPES:
        raise ValueError(f"the type must be one of {_CODE_TYPES}, not {dtype!r}")
    return np.iinfo(dtype)


def quantize(value: float, scale: float, offset: int, target_dtype: str) -> int:
    """Divides in float32, and rounds halves away from zero."""
    limits = _limits(target_dtype)
    with np.errstate(all="ignore"):
        steps = float(np.float32(value) / np.float32(scale))
    if math.isnan(steps) or scale == 0:
        raise ValueError(f"{value} cannot be quantized with scale {scale}")
    return int(np.clip(np.trunc(steps + math.copysign(0.5, steps)) + int(offset), limits.min, limits.max))


def dequantize(value: int, scale: float, offset: float, from_dtype: str) -> float:
    limits = _limits(from_dtype)
    if not limits.min <= value <= limits.max:
        raise ValueError(f"{value} is outside the range of {from_dtype}")
    return float(np.float32(int(value) - int(offset)) * np.float32(scale))
