"""Inputs and outputs that are bound ahead of a run."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .devices import OrtDevice, require_cpu
from .values import OrtValue, OrtValueVector, dtype_of

if TYPE_CHECKING:
    from .session import InferenceSession


def _at_address(device: str | OrtDevice, element_type: Any, shape: Sequence[int], address: int) -> np.ndarray:
    """The caller keeps the memory alive, and answers for its size."""
    require_cpu(device)
    dtype, shape = dtype_of(element_type), [int(size) for size in shape]
    if 0 in shape:
        return np.empty(shape, dtype)
    if not address or min(shape, default=1) < 0:
        raise RuntimeError(f"there can be no tensor of shape {shape} at address {address}")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class _Binding:
    def __init__(self, session: InferenceSession) -> None:
        self._input_names = [x.name for x in (*session.get_inputs(), *session.get_overridable_initializers())]
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}  # None: each run makes a new tensor
        self._results: dict[str, OrtValue] = {}

    def _bind_array(self, name: str, array: np.ndarray) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"there is no input {name!r}; the inputs are {self._input_names}")
        self._inputs[name] = array

    def _bind_target(self, name: str, device: str | OrtDevice, *memory: Any) -> None:
        require_cpu(device)
        self._targets[name] = OrtValue(_at_address(device, *memory)) if memory else None

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_array(name, ortvalue.numpy())

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def get_outputs(self) -> OrtValueVector:
        """Before a run, only the outputs that are bound to memory exist."""
        values = (target or self._results.get(name) for name, target in self._targets.items())
        return OrtValueVector(filter(None, values))

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results = {}

    def synchronize_inputs(self) -> None:
        """Host memory is never behind."""

    def synchronize_outputs(self) -> None:
        """A run returns when it is done."""

    def _run(self, run: Callable[[list[str], dict[str, np.ndarray]], list[np.ndarray]]) -> None:
        """Results are copied afterwards, since programs bind one buffer as both past and present."""
        if not self._targets:
            raise RuntimeError("at least one output must be bound")
        results = dict(zip(self._targets, run(list(self._targets), self._inputs), strict=True))
        buffers = {name: target.numpy() for name, target in self._targets.items() if target}
        for name, buffer in buffers.items():
            if (buffer.dtype, buffer.shape) != ((y := results[name]).dtype, y.shape):
                bound = f"{buffer.dtype}{list(buffer.shape)}"
                raise RuntimeError(f"output {name!r} is {y.dtype}{list(y.shape)}, but is bound as {bound}")
        for name, buffer in buffers.items():
            buffer[...] = results[name]
        self._results = {name: OrtValue(y) for name, y in results.items() if name not in buffers}


class SessionIOBinding(_Binding):
    """ONNX Runtime's native binding, which takes each device as an `OrtDevice`."""

    def bind_input(self, name: str, source: Any, *memory: Any) -> None:
        """Takes an array, or else a device, an element type, a shape and an address."""
        self._bind_array(name, _at_address(source, *memory) if memory else source)

    def bind_output(self, name: str, device: OrtDevice, *memory: Any) -> None:
        """An element type, a shape and an address may follow the device."""
        self._bind_target(name, device, *memory)


class IOBinding(_Binding):
    """Takes each device by its name."""

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._bind_array(name, arr_on_cpu)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        self._bind_array(name, _at_address(device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        memory = () if buffer_ptr is None else (element_type, shape, buffer_ptr)
        if memory and (element_type is None or shape is None):
            raise ValueError("an output that is bound to memory needs `element_type` and `shape`")
        self._bind_target(name, device_type, *memory)

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return self.get_outputs()
