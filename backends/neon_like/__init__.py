"""CpuAcc: Numba kernels over explicit SIMD vectors, run by one native call."""

from __future__ import annotations

from typing import Any


def __getattr__(name: str) -> Any:
    """A model that is compiled already needs `runtime` alone."""
    if name != "NeonBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .backend import NeonBackend

    return NeonBackend
