"""The backends whose executables can be stored. Each has a module that says how, and imports little."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from ..core.backend_options import BackendOptions
from ..core.forking import importing
from ..core.options import Options

if TYPE_CHECKING:
    from ..backend.executable import Executable
    from ..runtime.package import Package

FOR_FILES = "CpuAcc"  # its form has more, such as what compiled files need
# By name, since finding entry points can take longer than all else in a start.
_MODULES = {FOR_FILES: "armnn_backends.neon_like.storing", "GpuAcc": "armnn_backends.cl.storing"}


class Form(Protocol):
    RECORDS: Mapping[str, tuple[type, str]]  # by name: a type, and the fields that it is made from

    def host(self, options: BackendOptions) -> tuple[str | int, ...]:
        """All that plans depend on, of this machine and the options. It may raise BackendUnavailableError."""

    def stand_in(self, options: BackendOptions) -> Any:
        """The backend, or just its `id`, `host_memory`, and a `create_workload_factory` that has `memory`."""

    def as_data(self, executable: Executable, shared: dict[Any, Any]) -> Executable:
        """Optional: with records for what lies on a device. One package's executables get one `shared`."""

    def adopted(self, executable: Executable, options: BackendOptions) -> Executable:
        """Takes an executable that was read from its records, and gives one that runs here."""


@functools.cache
def form_of(backend_id: str) -> Any:
    """Gives a `Form`."""
    with importing():
        return importlib.import_module(_MODULES[backend_id])


def storable_backend(options: Options) -> str | None:
    """The preferred backend, if it has a form and no other class has been registered under its id."""
    ids = options.backends
    registry = sys.modules.get(f"{__name__.partition('.')[0]}.backend.registry")
    own = isinstance(ids, tuple) and ids and all(type(x) is str for x in ids) and ids[0] in _MODULES
    return ids[0] if own and not (registry and any(map(registry.is_registered, ids))) else None


def is_storable(package: Package) -> bool:
    """Whether that backend has made an executable of every layer."""
    backend = storable_backend(package.options)
    placed = (x[2] == backend and not any(x[3:]) for x in package.placement)
    return bool(backend) and all(placed) and all(network.is_data for network in package.networks)
