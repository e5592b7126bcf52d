"""Kernels by spec: from this process, from the disk, or else compiled. Only the last imports a compiler."""

from __future__ import annotations

import contextlib
import hashlib
import threading
from collections.abc import Sequence
from typing import Any

from armnn_py.core.cache import read_cached, report, write_cached
from armnn_py.core.forking import importing, no_fork

from ..specs import WalkSpec
from ..tables import ObjectCode
from ..targets import Target
from .toolchain import toolchain

_kernels: dict[tuple[str, str, type, Any], ObjectCode] = {}
_lock = threading.RLock()


def kernels_for(specs: Sequence[Any], target: Target) -> list[ObjectCode]:
    with no_fork(), _lock:
        return kernels_without_lock(specs, target)


def kernels_without_lock(specs: Sequence[Any], target: Target) -> list[ObjectCode]:
    """For a caller that may hold Numba's."""
    keys = [(target.name, target.system, type(spec), spec) for spec in specs]
    missing: dict[str, tuple[Any, str]] = {}
    for key in keys:
        if key not in _kernels:
            text = _text_of(key[-1], target)
            kind = type(key[-1]).__name__.removesuffix("Spec").lower()
            symbol = f"{kind}_{hashlib.sha256(text.encode()).hexdigest()[:24]}"
            if code := read_cached("cpu", text):
                _kernels[key] = ObjectCode(symbol, code)
            else:
                missing[symbol] = key, text
    if missing:
        _compile(missing, target)
    return [_kernels[key] for key in keys]


def _text_of(spec: Any, target: Target) -> str:
    return f"{toolchain()} {target.name} {target.system} {spec!r}"


def expect_kernels(target: Target) -> None:
    """Starts the compiler if the cache lacks even the kernel that every model needs."""
    if not (_kernels or read_cached("cpu", _text_of(WalkSpec(), target))):
        with importing():
            from .compiler_process import start_early
        start_early()


def _compile(missing: dict[str, tuple[Any, str]], target: Target) -> None:
    with importing():
        from .compiler_process import compiled

    # A kind's first kernel waits for Numba, and the others of that kind keep the cores busy meanwhile.
    kinds = [type(key[-1]) for key, _ in missing.values()]
    order = sorted(missing, key=lambda x: (-kinds.count(type(missing[x][0][-1])), x))
    report(f"compiling {len(order)} kernel(s) for {target.name}", to_compile=len(order))
    with contextlib.closing(compiled({x: missing[x][0][-1] for x in order}, target)) as results:
        for symbol, code in results:
            key, text = missing[symbol]
            write_cached("cpu", text, code)
            _kernels[key] = ObjectCode(symbol, code)
            report(f"compiled a {symbol.partition('_')[0]} kernel for {target.name}", compiled=1)
