"""Finding backends: by entry point, and imported on first use."""

from __future__ import annotations

import functools
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path

from ..core.backend_options import BackendOptions
from ..core.cache import read_cached, write_cached
from ..core.errors import BackendUnavailableError, require
from ..core.forking import importing
from .base import Backend

ENTRY_POINT_GROUP = "armnn_py.backends"
_registered: dict[str, Callable[[], type[Backend]]] = {}


@functools.cache
def _installed() -> dict[str, Callable[[], type[Backend]]]:
    """importlib.metadata is slow to import, so its answer is kept until a package changes."""
    lists = (path for folder in sys.path for path in Path(folder).glob("*-info/entry_points.txt"))
    key = repr([ENTRY_POINT_GROUP, sys.path, [(path, path.stat().st_ctime_ns) for path in lists]])
    if (found := read_cached("backends", key)) is None:
        from importlib.metadata import entry_points

        found = "\n".join(
            f"{e.name}={e.module}:{e.attr}" for e in entry_points(group=ENTRY_POINT_GROUP)
        ).encode()
        write_cached("backends", key, found)
    entries = (line.split("=") for line in found.decode().splitlines())
    return {name: functools.partial(pkgutil.resolve_name, place) for name, place in entries}


def register_backend(backend: type[Backend]) -> None:
    """Makes a backend known to this process without an entry point."""
    require(isinstance(backend, type) and issubclass(backend, Backend), f"{backend!r} is not a Backend class")
    _registered[backend.id] = lambda: backend


def is_registered(backend_id: str) -> bool:
    return backend_id in _registered


def backend_ids() -> list[str]:
    """The installed backends, whether or not their hardware is present."""
    return list(_installed() | _registered)


def get_backend(backend_id: str, options: BackendOptions | None = None) -> Backend:
    load = (_installed() | _registered).get(backend_id) if isinstance(backend_id, str) else None
    if load is None:
        raise BackendUnavailableError(
            f"there is no backend {backend_id!r}; installed: {', '.join(backend_ids())}"
        )
    try:
        with importing():
            backend = load()
    except Exception as error:  # a missing library or driver shows as any error, while its module starts
        raise BackendUnavailableError(f"{backend_id} cannot be imported: {error}") from error
    return backend(options or BackendOptions())


def available_backends() -> list[str]:
    """The backends that can run on this machine."""
    available = []
    for backend_id in backend_ids():
        try:
            get_backend(backend_id)
        except BackendUnavailableError:
            continue
        available.append(backend_id)
    return available
