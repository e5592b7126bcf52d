"""The options of sessions and runs. Most steer ONNX Runtime's own machinery, and are only kept."""

from __future__ import annotations

import enum
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..runtime.stopping import Stop
from .adapters import LoraAdapter
from .devices import OrtEpDevice
from .errors import Fail
from .values import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT, PREFER_CPU, PREFER_NPU, PREFER_GPU, MAX_PERFORMANCE, MAX_EFFICIENCY, MIN_OVERALL_POWER = range(7)


def _entry(owner: object, entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"{type(owner).__name__} does not have configuration with key: {key}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0  # `load`'s threads; 0 is every usable CPU
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, repr=False)  # by a dimension's name
    _denoted_sizes: dict[str, int] = field(default_factory=dict, repr=False)  # by its denotation, lower-case
    _initializers: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    _files: dict[str, tuple[Any, int]] = field(default_factory=dict, repr=False)  # a buffer and its length
    _providers: list[tuple[str, Mapping[str, Any]]] = field(default_factory=list, repr=False)
    _cancelled: bool = field(default=False, repr=False)

    @property
    def _data_folder(self) -> str:
        """Where external data is looked for, if not beside the model."""
        return self._entries.get("session.model_external_initializers_file_folder_path", "")

    @property
    def _change_the_model(self) -> bool:
        return any((self._sizes, self._denoted_sizes, self._initializers, self._files, self._data_folder))

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self, self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_sizes[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """The buffers stand for the model's external data files, and are read when a session is made."""
        if not len(names) == len(buffers) == len(lengths):
            raise RuntimeError("there must be a buffer and a length for each file's name")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[posixpath.normpath(name)] = buffer, length

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        self._providers.append((name, options))

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, Any]) -> None:
        self._providers += [(device.ep_name, options) for device in devices]

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """There is one provider to select."""

    def set_load_cancellation_flag(self, cancelled: bool) -> None:
        self._cancelled = cancelled

    def register_custom_ops_library(self, path: str) -> None:
        raise Fail(f"{path} cannot be used: custom operators are built against ONNX Runtime itself")


@dataclass(slots=True, eq=False)
class RunOptions:
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _stop: Stop = field(default_factory=Stop, repr=False)
    _adapters: list[LoraAdapter] = field(default_factory=list, repr=False)

    @property
    def terminate(self) -> bool:
        """Setting it ends the runs that have these options, and refuses new ones until it is cleared."""
        return self._stop.requested

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            self._stop.request()
        elif self._stop.requested:
            self._stop = Stop()

    def add_active_adapter(self, adapter: LoraAdapter) -> None:
        if not isinstance(adapter, LoraAdapter):
            raise TypeError(f"add_active_adapter takes a LoraAdapter, not a {type(adapter).__name__}")
        self._adapters.append(adapter)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self, self._entries, key)
