"""From type strings such as "tensor(float)" to other libraries' types."""

from __future__ import annotations

import importlib
from typing import Any

from onnx import TensorProto, helper


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return TensorProto.DataType.Value(ort_type.removeprefix("tensor(").removesuffix(")").upper())

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return helper.tensor_dtype_to_np_dtype(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        name = helper.tensor_dtype_to_np_dtype(TypeHelper.ort_type_to_onnx_type(ort_type)).name
        return getattr(importlib.import_module("torch"), name)
