"""Checks on the arrays that a caller gives to a run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend.memory import GrowingArray
from ..core.errors import InvalidArgumentError
from ..core.input_shapes import public_shape
from ..core.tensor_info import DataType, Quantization, TensorInfo
from ..core.tuples import NamedTuple

if TYPE_CHECKING:
    from ..core.tensor_info import TensorInfo
    from ..graph import Tensor

# Takes checked arrays for all of a graph's inputs, and the caller's own for some of its outputs, by slot.
Run = Callable[[Sequence[np.ndarray], Mapping[int, np.ndarray]], list[np.ndarray]]
_BFLOAT_BITS = DataType.BFloat16.dtype


class TensorSpec(NamedTuple):
    """An input or output. A free dimension of `shape` is None."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype
    quantization: Quantization | None


def specs_of(tensors: Mapping[str, TensorInfo | Tensor]) -> tuple[TensorSpec, ...]:
    """Of tensors, or of their infos."""
    infos = {name: x if isinstance(x, TensorInfo) else x.info for name, x in tensors.items()}
    return tuple(
        TensorSpec(name, public_shape(x.shape), x.dtype, x.quantization) for name, x in infos.items()
    )


def as_input(value: Any, spec: TensorSpec) -> np.ndarray:
    """Arrays must have the input's dtype. Python numbers and lists have none, and take it if they fit."""
    if type(value) in (np.ndarray, GrowingArray) and value.dtype == spec.dtype:
        return value
    try:
        foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = _from_dlpack(value) if foreign else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"input {spec.name!r} is not an array in host memory: {error}") from None
    if spec.dtype == _BFLOAT_BITS and array.dtype.name == "bfloat16":  # as the package ml_dtypes defines it
        return array.view(_BFLOAT_BITS)
    if spec.dtype == _BFLOAT_BITS and array.dtype.kind == "f":
        raise InvalidArgumentError(f"input {spec.name!r} takes bfloat16 values or their uint16 bits")
    if array.dtype.kind in "biuf":
        if array.dtype.newbyteorder("=") == spec.dtype:
            return array
        if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
            with np.errstate(all="ignore"):
                converted = array.astype(spec.dtype)
            if spec.dtype.kind == "f" or np.array_equal(converted, array):
                return converted
    raise InvalidArgumentError(f"input {spec.name!r} must have dtype {spec.dtype}, not {array.dtype}")


def _from_dlpack(value: Any) -> np.ndarray:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        if not hasattr(value, "__array__"):
            raise
        return np.asarray(value)  # some libraries copy from their device this way


def outputs_by_slot(out: object, specs: Sequence[TensorSpec]) -> dict[int, Any]:
    names = [spec.name for spec in specs]
    if not isinstance(out, Mapping):
        arrays = out if isinstance(out, list | tuple) else [out]
        if len(arrays) != len(names):
            raise InvalidArgumentError(f"out needs one array for each of {names}, not {len(arrays)}")
        out = dict(zip(names, arrays, strict=True))
    for name in out:
        if name not in names:
            raise InvalidArgumentError(f"out names {name!r}, but the outputs are {names}")
    return {names.index(name): array for name, array in out.items() if array is not None}


def output_buffers(out: object, specs: Sequence[TensorSpec]) -> dict[int, np.ndarray]:
    """The caller's arrays by output slot. Their shapes are checked once the run has its plan."""
    buffers = outputs_by_slot(out, specs)
    for slot, array in buffers.items():
        name = specs[slot].name
        if not (isinstance(array, np.ndarray) and array.flags.writeable):
            raise InvalidArgumentError(f"out for {name!r} must be a writable numpy array")
        if array.dtype.newbyteorder("=") != specs[slot].dtype:
            raise InvalidArgumentError(
                f"out for {name!r} must have dtype {specs[slot].dtype}, not {array.dtype}"
            )
    if any(np.shares_memory(*pair) for pair in itertools.combinations(buffers.values(), 2)):
        raise InvalidArgumentError("the arrays in out overlap each other")
    return buffers
