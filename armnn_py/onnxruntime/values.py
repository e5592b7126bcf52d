"""Tensors, and the descriptions of a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .devices import OrtDevice, OrtMemoryInfo, require_cpu

# numpy's types that a model's ends can have, with ONNX's names and numbers. Others need the `onnx` package.
_TYPES = {
    "float32": ("float", 1), "uint8": ("uint8", 2), "int8": ("int8", 3), "uint16": ("uint16", 4),
    "int16": ("int16", 5), "int32": ("int32", 6), "int64": ("int64", 7), "bool": ("bool", 9),
    "float16": ("float16", 10), "float64": ("double", 11),
}  # fmt: skip


@dataclass(frozen=True)
class NodeArg:
    """A free dimension of `shape` is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0


def type_number(dtype: np.dtype) -> int:
    if dtype.name in _TYPES:
        return _TYPES[dtype.name][1]
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(dtype)


def type_string(element_type: Any) -> str:
    """Such as "tensor(float)". Takes a numpy type, or ONNX's number for one."""
    number = element_type if isinstance(element_type, int) else type_number(np.dtype(element_type))
    if (name := {k: name for name, k in _TYPES.values()}.get(number)) is None:
        from onnx import TensorProto

        name = TensorProto.DataType.Name(number).lower()
    return f"tensor({name})"


def dtype_of(element_type: Any) -> np.dtype:
    """Takes a numpy type, or ONNX's number for one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if name := {k: name for name, (_, k) in _TYPES.items()}.get(element_type):
        return np.dtype(name)
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(element_type)


def end_type(dtype: np.dtype) -> Any:
    """A model's input or output is uint16 only as the bits of bfloat16, which ONNX numbers 16."""
    return 16 if dtype == np.uint16 else dtype


def node_argument(name: str, element_type: Any, shape: Any, names: Any) -> NodeArg:
    sizes = [label if size is None else size for size, label in zip(shape, names, strict=True)]
    return NodeArg(name, type_string(element_type), sizes)


@dataclass
class _Capsule:
    """numpy takes a DLPack capsule only from an object that exports it."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


class OrtValue:
    """A tensor that shares the memory of a contiguous array. It is its own native value."""

    def __init__(self, array: np.typing.ArrayLike) -> None:
        self._array = np.require(array, requirements=["C", "E"])

    def _get_c_value(self) -> Self:
        return self

    _ortvalue = property(_get_c_value)

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: np.ndarray,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        require_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> Self:
        """Reads the array's bytes as another type of the same width."""
        if (dtype := dtype_of(onnx_element_type)).itemsize != data.itemsize:
            raise RuntimeError(f"{data.dtype} values are not as wide as {dtype} ones")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        require_cpu(memory_info.name.lower() if memory_info else device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False) -> Self:
        """Takes a tensor of another library, or the capsule that one has given."""
        return cls(np.from_dlpack(data if hasattr(data, "__dlpack__") else _Capsule(data)))

    def numpy(self) -> np.ndarray:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_string(self._array.dtype)

    def element_type(self) -> int:
        return type_number(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        new = np.asarray(data)
        if (new.dtype, new.size) != (self._array.dtype, self._array.size):
            raise RuntimeError(f"{new.size} {new.dtype} values cannot fill {self.data_type()}{self.shape()}")
        self._array[...] = new.reshape(self._array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    to_dlpack = __dlpack__

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


class OrtValueVector(list[OrtValue]):
    push_back = list.append

    def reserve(self, count: int) -> None:
        """A list grows by itself."""


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: Any = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
