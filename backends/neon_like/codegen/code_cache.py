"""Kernels by spec: from this process, from the disk, or else compiled. Only the last imports a compiler."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import platform
import sys
import threading
from pathlib import Path
from typing import Any

import llvmlite

from armnn_py.cache import read_cached, write_cached

from ..targets import Target, process_architecture
from .loading import load_function

_addresses: dict[tuple[str, type, Any], int] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a half-finished compilation
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _toolchain() -> str:
    """Changes whenever the same spec might compile to other code."""
    here = Path(__file__).parent
    numba: Any = importlib.util.find_spec("numba")
    sources = [*here.rglob("*.py"), here.with_name("specs.py"), here.with_name("targets.py")]
    sources = [*sorted(sources), Path(numba.origin).with_name("_version.py")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    system = sys.platform, platform.machine(), process_architecture(), sys.maxsize
    return f"{digest} {system} {llvmlite.__version__}"


def kernel_address(spec: Any, target: Target) -> int:
    """Kernels stay loaded for the life of the process."""
    key = (target.name, type(spec), spec)
    if (address := _addresses.get(key)) is None:
        with _lock:
            address = _addresses[key] = _addresses.get(key) or load_kernel(spec, target)
    return address


def load_kernel(spec: Any, target: Target) -> int:
    """Anew each time, and without the lock: so it may be called while Numba holds its own."""
    key = f"{_toolchain()} {target.name} {spec!r}"
    kind = type(spec).__name__.removesuffix("Spec").lower()
    symbol = f"{kind}_{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    code = read_cached("cpu", key)
    if code is None:
        import logging  # a warm start has nothing to say

        logging.getLogger("armnn_py.compile").info("compiling a %s kernel for %s", kind, target.name)
        from .simd.compiler import object_code

        code = object_code(spec, target, symbol)
        write_cached("cpu", key, code)
    return load_function(code, symbol)
