"""OpenCL devices: finding one, learning what it can do, and building programs for it."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import sqlite3
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyopencl as cl

from armnn_py import ArmnnError, BackendUnavailableError, InvalidArgumentError
from armnn_py.core.cache import read_cached, report, touch_cached, write_cached

from . import building, hopper
from .measuring import rates_of
from .source import Source, Traits

try:
    import pyopencl.invoker
except (OSError, RuntimeError, sqlite3.Error):
    cl._PYOPENCL_NO_CACHE = True

_INSTALL = (
    "install your GPU vendor's OpenCL driver or, to run on the CPU, PoCL "
    "(Debian and Ubuntu: apt install pocl-opencl-icd; conda-forge: pocl)"
)
_PROGRAMS_IN_MEMORY = 512
_PROGRAMS_A_HELPER, _MOST_HELPERS = 2, 8  # a helper takes as long to start as a build or two
_BYTES_A_HELPER = 2 << 30  # of the device's memory, of which its context may take a quarter
_DOT_EXTENSIONS = {
    "cl_nv_compiler_options": "DOT_PTX",
    "cl_khr_integer_dot_product": "DOT_KHRONOS",
    "cl_arm_integer_dot_product_int8": "DOT_ARM",
}


class DeviceInfo(NamedTuple):
    """An OpenCL device. `device=` takes its number, its kind or a part of its name."""

    number: int
    name: str
    kind: str  # "gpu", "cpu" or "accelerator"
    platform: str
    driver: str
    memory: int  # bytes


class _Process:
    """A driver's threads and locks do not survive a fork, so a child may neither use nor free its objects."""

    uses_driver = False
    forked = False
    exiting = False
    owners: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()

    @classmethod
    def after_fork(cls) -> None:
        cls.forked = cls.uses_driver
        for owner in cls.owners:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))

    @classmethod
    def at_exit(cls) -> None:
        """Lets daemon threads leave the driver: Python's killing one in there would abort the process."""
        cls.exiting = True
        frames, deadline = sys._current_frames(), time.monotonic() + 2
        for thread in threading.enumerate():
            if cls.uses_driver and thread.daemon and thread.ident in frames:
                modules = [
                    f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(frames[thread.ident])
                ]
                if any(name.startswith(("armnn_py.", __package__)) for name in modules):
                    thread.join(max(deadline - time.monotonic(), 0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Process.after_fork)
atexit.register(_Process.at_exit)

owns_driver_objects = _Process.owners.add


def require_own_process() -> None:
    if _Process.exiting and threading.current_thread().daemon:
        raise SystemExit  # ends the thread in silence
    if _Process.forked:
        raise BackendUnavailableError(
            "GpuAcc cannot run after a fork, because OpenCL drivers do not survive one: "
            "start processes with multiprocessing's 'spawn' method, or fork before GpuAcc is first used"
        )


@contextlib.contextmanager
def driver_errors() -> Iterator[None]:
    require_own_process()
    try:
        yield
    except cl.Error as error:
        raise ArmnnError(f"GpuAcc: the OpenCL driver failed: {error}") from error


class Device:
    """A device with its context and its built programs. All models on the device share one."""

    def __init__(self, context: cl.Context, handle: cl.Device) -> None:
        self.context, self.handle = context, handle
        self.identity = building.identity_of(handle)
        self.largest_buffer: int = handle.max_mem_alloc_size
        self.kind, self.source_builds = _kind(handle), 0
        self.queue = cl.CommandQueue(context, handle)  # for what belongs to no run
        self.unified = bool(handle.host_unified_memory)  # its memory is the host's
        self.lends = True  # see pinned.py
        self.program_of = functools.lru_cache(_PROGRAMS_IN_MEMORY)(self._load_or_build)
        self._exact = bool(handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
        self.traits = self._probed_traits()
        if not self.traits.huge_buffers:
            self.largest_buffer = min(self.largest_buffer, 2**32 - 1)
        owns_driver_objects(self)

    def program(self, source: Source) -> cl.Program:
        return self.program_of(source.text(), source.options)

    def build_ahead(self, sources: Sequence[Source], threads: int) -> None:
        """Fills the cache with the programs that it lacks, on several cores if they are many."""
        jobs = dict.fromkeys((source.text(), source.options) for source in sources)
        missing = [job for job in jobs if not touch_cached("opencl", self._key(*job))]
        room = self.handle.global_mem_size // _BYTES_A_HELPER
        helpers = min(threads - 1, len(missing) // _PROGRAMS_A_HELPER, room, _MOST_HELPERS)
        if helpers > 0 and not getattr(sys, "frozen", False):
            building.share_out(missing, self.identity, helpers, lambda job: self.program_of(*job), self._keep)

    def _key(self, text: str, options: str) -> str:
        return f"{self.identity}\n{options}\n{text}"

    def _keep(self, job: building.Job, binary: bytes) -> None:
        self.source_builds += 1
        report(f"compiled a kernel for {self.handle.name.strip()}", compiled=1)
        write_cached("opencl", self._key(*job), binary)

    def _load_or_build(self, text: str, options: str) -> cl.Program:
        if binary := read_cached("opencl", self._key(text, options)):
            try:
                return building.built(self.context, self.handle, options, binary)
            except cl.Error as error:
                report(f"a cached kernel is passed over, since the driver refuses it: {error}")
        report(f"compiling a kernel for {self.handle.name.strip()}")
        try:
            program, binary = building.from_source(self.context, self.handle, text, options)
        except cl.Error as error:  # its text has the build's log
            raise ArmnnError(f"GpuAcc: a kernel does not build on {self.handle.name}: {error}") from error
        self._keep((text, options), binary)
        return program

    def _probed_traits(self) -> Traits:
        handle, extensions = self.handle, self.handle.extensions.split()
        traits = Traits(
            gpu=_kind(handle) != "cpu",
            units=handle.max_compute_units,
            max_group=1
            << min(256, handle.max_work_group_size, handle.max_work_item_sizes[0]).bit_length() - 1,
            local_bytes=handle.local_mem_size,
            fast_local=handle.local_mem_type == cl.device_local_mem_type.LOCAL,
            exact_division=self._exact,
            items_a_unit=min(1 << handle.max_work_group_size.bit_length() - 1, 1024),
            parameter_bytes=handle.max_parameter_size,
            separate_multiply=_kind(handle) != "cpu" and "cl_nv_compiler_options" not in extensions,
        )
        if handle.profile == "FULL_PROFILE" or "cles_khr_int64" in extensions:
            traits = replace(traits, int64=True, huge_buffers=handle.max_mem_alloc_size >= 2**32)
        if handle.platform.name == "Portable Computing Language" and not traits.gpu:
            with contextlib.suppress(ArmnnError, cl.Error):
                return self._probe(replace(traits, own_builtins=True))
        try:
            traits = self._probe(traits)
        except (ArmnnError, cl.Error):
            if not traits.int64:
                raise
            traits = self._probe(replace(traits, int64=False, huge_buffers=False))
        paths: list[dict[str, Any]] = [
            {"dot": dot} for name, dot in _DOT_EXTENSIONS.items() if name in extensions
        ]
        if "cl_nv_compiler_options" in extensions:
            paths = [{"ptx": True}, *paths, {"mma": True}, {"staging": True, "chains": True}]
            if (handle.compute_capability_major_nv, handle.compute_capability_minor_nv) == (9, 0):
                paths.append({"warpgroups": True})
        elif "cl_khr_fp16" in extensions and traits.gpu:
            paths.append({"half_sums": True})  # last, since its test takes the place of the others'
        for path in paths:
            with contextlib.suppress(ArmnnError, cl.Error):
                traits = self._probe(replace(traits, **path))
        if traits.gpu and not traits.staging:  # the cost model was fitted on a card that has it
            with contextlib.suppress(ArmnnError, cl.Error):
                traits = replace(traits, rates=rates_of(self.identity, self.queue, traits, self.program))
        return traits

    def _probe(self, traits: Traits) -> Traits:
        """Gives the traits back if a kernel that relies on them computes a known number."""
        source = Source(
            traits,
            *["mma"] * traits.mma,
            *["staging"] * traits.staging,
            *["warpgroups"] * traits.warpgroups,
            "probe",
            group=min(128 if traits.warpgroups else 32, traits.max_group),
        )
        if traits.warpgroups:
            source.define(LOCAL_BYTES=hopper.LOCAL_BYTES)
            source.generated.append(hopper.product_function(8))
        source.parameters |= {"OUT": "global int *", "NUMBERS": "int16"}
        source.define(
            WIDEST="long" if traits.int64 else "int", STAGING=traits.staging, HALF_SUMS=traits.half_sums
        )
        source.define(ACC="int", **({"MMA": 1} if traits.mma else {"DOT": traits.dot} if traits.dot else {}))
        words = np.tile(np.array([-128, 127, -3, 5], np.int8), source.group).view(np.int32)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        queue, buffer = self.queue, cl.Buffer(self.context, flags, hostbuf=words)
        kernel = cl.Kernel(self.program(source), "run")
        kernel.set_arg(0, buffer)
        kernel.set_arg(1, np.arange(16, dtype=np.int32))
        cl.enqueue_nd_range_kernel(queue, kernel, words.shape, words.shape)
        cl.enqueue_copy(queue, words, buffer)
        if (words != 128 * 128 + 127 * 127 + 3 * 3 + 5 * 5).any():
            raise ArmnnError("a test kernel gave a wrong result")
        return traits


def _kind(handle: cl.Device) -> str:
    return (
        "gpu"
        if handle.type & cl.device_type.GPU
        else "cpu"
        if handle.type & cl.device_type.CPU
        else "accelerator"
    )


@functools.cache
def _handles() -> list[cl.Device]:
    """GPUs first, and of those the ones with memory of their own. A platform can be listed twice."""
    found: dict[int, cl.Device] = {}
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            _Process.uses_driver = True
            with contextlib.suppress(cl.Error):
                found |= {handle.int_ptr: handle for handle in platform.get_devices()}
    order = ("gpu", "accelerator", "cpu")
    return sorted(found.values(), key=lambda handle: (order.index(_kind(handle)), handle.host_unified_memory))


def list_devices() -> list[DeviceInfo]:
    """The OpenCL devices, in the order in which GpuAcc prefers them."""
    with driver_errors():
        return [
            DeviceInfo(number, h.name.strip(), _kind(h), h.platform.name, h.driver_version, h.global_mem_size)
            for number, h in enumerate(_handles())
        ]


_opening = threading.Lock()
_own_devices: dict[int, Device | str] = {}  # by number; or why the device does not work
_callers_devices: weakref.WeakValueDictionary[tuple[int, int], Device] = weakref.WeakValueDictionary()


def open_device(choice: Any) -> Device:
    """The first working device that fits a number, a kind or a name; or that of a pyopencl object."""
    with driver_errors(), _opening:
        if isinstance(choice, cl.Context | cl.CommandQueue):
            return _in_context_of(choice)
        failures = []
        for number in _matching(choice):
            if number not in _own_devices:
                handle = _handles()[number]
                try:
                    _own_devices[number] = Device(cl.Context([handle]), handle)
                except (ArmnnError, cl.Error) as error:
                    _own_devices[number] = f"{handle.name}: {error}"
            if isinstance(device := _own_devices[number], Device):
                return device
            failures.append(device)
        raise BackendUnavailableError(f"GpuAcc has no working device; {_INSTALL}. " + "; ".join(failures))


def _in_context_of(owner: cl.Context | cl.CommandQueue) -> Device:
    _Process.uses_driver = True
    is_queue = isinstance(owner, cl.CommandQueue)
    context, handle = (owner.context, owner.device) if is_queue else (owner, owner.devices[0])
    own = [device for device in _own_devices.values() if isinstance(device, Device)]
    key = context.int_ptr, handle.int_ptr
    device = next((d for d in own if d.context == context), None) or _callers_devices.get(key)
    if device is None:
        device = _callers_devices[key] = Device(context, handle)
    return device


def _matching(choice: Any) -> list[int]:
    if isinstance(choice, bool) or not (choice is None or isinstance(choice, int | str | cl.Device)):
        raise InvalidArgumentError(
            f"device must be a number, a name, or a pyopencl Device, Context or CommandQueue, not {choice!r}"
        )
    devices = list_devices()
    if not devices:
        raise BackendUnavailableError(f"GpuAcc found no OpenCL device: {_INSTALL}")

    def fits(info: DeviceInfo) -> bool:
        if isinstance(choice, cl.Device):
            return _handles()[info.number] == choice
        wanted = str(choice).lower()
        if wanted.isdecimal() or isinstance(choice, int) or wanted in ("gpu", "cpu", "accelerator"):
            return wanted in (str(info.number), info.kind)
        return choice is None or wanted in f"{info.name} {info.platform}".lower()

    if numbers := [info.number for info in devices if fits(info)]:
        return numbers
    listed = ", ".join(f"{info.number}: {info.name} ({info.kind})" for info in devices)
    raise BackendUnavailableError(f"GpuAcc has no device {choice!r}; the devices are {listed}")
