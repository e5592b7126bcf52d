"""GpuAcc: OpenCL kernels for the lowered primitives."""

from typing import Any

from .device import DeviceInfo, list_devices

__all__ = ["ClBackend", "DeviceInfo", "list_devices"]


def __getattr__(name: str) -> Any:
    """A model from the plan cache needs neither the backend nor its compiler."""
    if name != "ClBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .backend import ClBackend

    return ClBackend
