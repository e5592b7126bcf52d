"""The functions that describe or steer the whole process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import __version__ as _engine_version
from . import providers

version = "1.32.0"  # the interface's, which programs test for
package_name, cuda_version = "onnxruntime", ""


def get_available_providers() -> list[str]:
    return [providers.CPU]


def get_all_providers() -> list[str]:
    return [providers.CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return version


def get_build_info() -> str:
    return f"ORT Build Info: armnn_py {_engine_version}, with the interface of ONNX Runtime {version}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int, /) -> None:
    """Seeds the random operators of the sessions that are made from now on."""
    providers.global_options["seed"] = seed


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Holds for sessions whose options turn `use_per_session_threads` off."""
    providers.global_options["threads"] = intra_op_num_threads


def set_default_logger_callback(callback: Callable[..., None] | None, severity: int = 2) -> None:
    """This engine logs nothing."""


def set_default_logger_severity(severity: int) -> None:
    """This engine logs nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """This engine logs nothing."""


def disable_telemetry_events() -> None:
    """This engine has no telemetry."""


def enable_telemetry_events() -> None:
    """This engine has no telemetry."""


def preload_dlls(*arguments: Any, **options: Any) -> None:
    """This engine needs no CUDA library."""
