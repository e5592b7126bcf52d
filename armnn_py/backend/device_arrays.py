"""How a backend lets a run take and give arrays that are already on its device."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .memory import TensorHandle

if TYPE_CHECKING:
    from .base import Backend


class DeviceArrays(Protocol):
    """Made for one run, from the arrays that the caller gave. Such an array has a `shape` and a `dtype`."""

    backend: Backend  # the one that made this or, if the arrays are beyond its reach, a twin

    def owns(self, value: object) -> bool: ...

    def prepare(self, role: str, array: Any) -> None:
        """Raises if the array cannot be used, and otherwise waits for the work on it."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any: ...

    def to_host(self, array: Any) -> np.ndarray: ...

    def fill(self, array: Any, values: np.ndarray) -> None: ...

    def overlap(self, a: Any, b: Any) -> bool: ...

    def write(self, handle: TensorHandle, array: Any) -> None:
        """Copies the array to a tensor of any backend."""

    def read_into(self, array: Any, handle: TensorHandle) -> None: ...

    def can_stand_on(self, handle: TensorHandle, array: Any) -> bool: ...

    def standing_on(self, handle: TensorHandle, array: Any) -> AbstractContextManager[None]:
        """Meanwhile the tensor is the array."""
