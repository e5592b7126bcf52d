"""CpuAcc's elementwise operations as Numba ufuncs. Each is built when it is first named.

Nothing else in the package imports this module, because it imports a backend.
"""

from __future__ import annotations

from typing import Any

from armnn_backends.neon_like.ufuncs import ALIASES, OPERATIONS, ufunc  # type: ignore[import-not-found]

__all__ = sorted([*OPERATIONS, *ALIASES])


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, ufunc(ALIASES.get(name, name)))


def __dir__() -> list[str]:
    return __all__
