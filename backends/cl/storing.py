"""GpuAcc's side of the plan cache. It imports neither layers nor the compiler."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from armnn_py import BackendOptions, BackendUnavailableError
from armnn_py.core.forking import importing

from .arrays import ClArrays, is_device_array
from .constants import DeviceConstant, restored
from .device import driver_errors, open_device
from .launch import ClExecutable, Launch, Repeat
from .memory import ClMemory
from .tuner import Tuner


class Content(NamedTuple):
    """Takes the place of a `DeviceConstant`."""

    data: np.ndarray
    digest: str


_KINDS: dict[str, Any] = {"ClExecutable": ClExecutable, "Launch": Launch, "Turns": Repeat, "Content": Content}
RECORDS = {name: (kind, " ".join(kind._fields)) for name, kind in _KINDS.items()}


def host(options: BackendOptions) -> tuple[str, ...]:
    if options.tune:
        raise BackendUnavailableError("a load that tunes must plan")
    device = open_device(options.device)
    winners = Tuner(device.identity, False, options.tuning_file).winners
    return device.identity, repr(device.traits), repr(winners)


def as_data(executable: ClExecutable, shared: dict[Any, Any]) -> ClExecutable:
    """Programs are named by their source, so that one which the cache has lost can be built again."""

    def source(x: int | DeviceConstant) -> int | Content:
        if not isinstance(x, int) and x not in shared:
            shared[x] = Content(*x.read())
        return x if isinstance(x, int) else shared[x]

    def plain(launch: Launch) -> Launch:
        pointers = tuple((at, source(x), start, size) for at, x, start, size in launch.pointers)
        return launch._replace(program=None, pointers=pointers)

    launches = tuple(map(plain, executable.launches))
    return executable._replace(launches=launches, workspace_bytes=0)  # the plan has that size


def adopted(executable: ClExecutable, options: BackendOptions) -> ClExecutable:
    device = open_device(options.device)

    def source(x: int | Content) -> int | DeviceConstant:
        return x if isinstance(x, int) else restored(device, *x)

    def built(launch: Launch) -> Launch:
        pointers = tuple((at, source(x), start, size) for at, x, start, size in launch.pointers)
        return launch._replace(
            program=device.program_of(launch.text.decode(), launch.options), pointers=pointers
        )

    with driver_errors():
        return executable._replace(launches=tuple(map(built, executable.launches)))


class _GpuStandIn:
    """All that a stored plan asks of the backend."""

    id, host_memory = "GpuAcc", False

    def __init__(self, options: BackendOptions) -> None:
        self.options, self._device = options, open_device(options.device)

    def create_workload_factory(self, weights: object) -> Any:
        return SimpleNamespace(backend=self, memory=ClMemory(self._device, self.options.thread_count))

    @functools.cached_property
    def _backend(self) -> Any:
        with importing():
            from .backend import ClBackend
        return ClBackend(self.options)

    def _device_arrays(self, values: Sequence[Any]) -> ClArrays | None:
        if (array := next(filter(is_device_array, values), None)) is None:
            return None
        if array.context != self._device.context:
            return self._backend._device_arrays(values)
        return ClArrays(self, self._device, array.queue)


stand_in = _GpuStandIn
