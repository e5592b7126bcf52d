"""Constants on a device. The host keeps no copy, and reads one back when a plan is stored."""

from __future__ import annotations

import hashlib
import weakref

import numpy as np
import pyopencl as cl

from .device import Device, driver_errors, owns_driver_objects
from .memory import allocate

# Those that came from the plan cache. A plan that is made later finds its weights here by their content.
_stored: weakref.WeakValueDictionary[tuple[Device, int, str], DeviceConstant] = weakref.WeakValueDictionary()


class DeviceConstant:
    stays_in_process = True  # a stored planner does without it

    def __init__(self, device: Device, value: np.ndarray) -> None:
        self.buffer, self.nbytes = allocate(device, value.nbytes, value), value.nbytes
        self._device, self._digest = device, ""
        owns_driver_objects(self)

    def read(self) -> tuple[np.ndarray, str]:
        """Its bytes, and their digest."""
        content = np.empty(self.nbytes, np.uint8)
        if self.nbytes:
            with driver_errors():
                cl.enqueue_copy(self._device.queue, content, self.buffer)
        self._digest = self._digest or _digest_of(content)
        return content, self._digest


def _digest_of(value: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data).hexdigest()


def uploaded(device: Device, value: np.ndarray) -> DeviceConstant:
    value = np.asarray(value)
    may_be_there = any(key[:2] == (device, value.nbytes) for key in _stored.copy())
    known = may_be_there and _stored.get((device, value.nbytes, _digest_of(value)))
    return known or DeviceConstant(device, value)


def restored(device: Device, content: np.ndarray, digest: str) -> DeviceConstant:
    if (constant := _stored.get(key := (device, content.nbytes, digest))) is None:
        constant = _stored[key] = DeviceConstant(device, content)
        constant._digest = digest
    return constant
