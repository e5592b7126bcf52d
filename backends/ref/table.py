"""CpuRef's table of kernels, and the conversions between stored and real values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from armnn_py import DataType, Kernel, LayerType, TensorInfo, WorkloadRequest
from armnn_py.backend.plumbing import PLUMBING_KERNELS
from armnn_py.layers.definition import definition_of
from armnn_py.layers.quantized import along_axis, code_range, multiplier, to_bfloat16

KERNELS: dict[LayerType, Kernel] = dict(PLUMBING_KERNELS)
Function = TypeVar("Function", bound=Callable[..., np.ndarray | Sequence[np.ndarray]])


class RefOperand(NamedTuple):
    stored: np.ndarray
    info: TensorInfo

    @property
    def steps(self) -> np.ndarray:
        """A quantized tensor's distances from its offset."""
        return self.stored.astype(np.int64) - along_axis(self.info.offset, self.info, np.int64)

    def number(self, value: Any) -> np.ndarray:
        """A descriptor's number, as the float that this operand is computed in."""
        return np.asarray(value, np.float64 if self.stored.dtype == np.float64 else np.float32)

    @property
    def real(self) -> np.ndarray:
        """The values that layers compute with: float32, or plain float64, integers and booleans."""
        data_type = self.info.data_type
        if data_type.is_quantized:
            return self.steps.astype(np.float32) * along_axis(self.info.scale, self.info, np.float32)
        if data_type is DataType.BFloat16:
            return np.asarray(self.stored.astype(np.uint32) << 16).view(np.float32)
        return self.stored.astype(np.float32) if data_type is DataType.Float16 else self.stored


def computes(*layer_types: LayerType) -> Callable[[Function], Function]:
    """Registers `function(descriptor, out, *operands)`, which gives the stored values of the output.

    `out` is the output's TensorInfo; for a layer with several outputs, it and the result are lists.
    """

    def register(function: Function) -> Function:
        for layer_type in layer_types:
            KERNELS[layer_type] = Kernel(lambda request: _launcher(function, request))
        return function

    return register


def _launcher(function: Callable[..., Any], request: WorkloadRequest) -> Callable[[], None]:
    single = definition_of(request.layer_type).output_count == 1
    infos = request.info.outputs

    def launch() -> None:
        if all(info.num_elements == 0 for info in infos):
            return
        operands = [RefOperand(handle.array, handle.info) for handle in request.inputs]
        with np.errstate(all="ignore"):
            results = function(request.descriptor, infos[0] if single else infos, *operands)
            for handle, result in zip(request.outputs, [results] if single else results, strict=True):
                handle.array[...] = np.reshape(result, handle.info.shape)

    return launch


def to_integer(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Truncates and saturates; NaN gives 0."""
    limits = np.iinfo(dtype)
    values = np.nan_to_num(np.asarray(values, np.float64))
    inside = np.where(np.abs(values) < 2.0**63, values, 0).astype(np.int64)
    return np.where(
        values >= limits.max, limits.max, np.where(values <= limits.min, limits.min, inside)
    ).astype(dtype)


def from_steps(steps: np.ndarray, out: TensorInfo, clamp: tuple[float, float] | None = None) -> np.ndarray:
    """Float32 distances from the offset, rounded half to even, as stored values. NaN gives the lowest."""
    low, high = code_range(out, clamp)
    codes = np.rint(steps).astype(np.float64) + along_axis(out.offset, out, np.int64)
    return np.fmin(np.fmax(codes, low), high).astype(out.dtype)


def encode(real: np.ndarray, out: TensorInfo) -> np.ndarray:
    """Real values as the output stores them."""
    real = np.asarray(real)
    if out.data_type.is_quantized:
        return from_steps(real.astype(np.float32) * multiplier(1 / out.scale), out)
    if out.data_type is DataType.BFloat16:
        return to_bfloat16(real.astype(np.float32))
    if out.data_type is DataType.Float16:
        return real.astype(np.float32, copy=False).astype(out.dtype)
    if out.data_type.is_float:
        return real.astype(out.dtype, copy=False)
    return (
        to_integer(real, out.dtype)
        if real.dtype.kind == "f" and out.dtype != bool
        else real.astype(out.dtype)
    )


def requantize(x: RefOperand, out: TensorInfo) -> np.ndarray:
    return x.stored if x.info.quantization == out.quantization else encode(x.real, out)
