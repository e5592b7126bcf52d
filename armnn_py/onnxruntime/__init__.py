"""ONNX Runtime's interface: `import armnn_py.onnxruntime as ort`. See docs/onnxruntime.md."""

from __future__ import annotations

import importlib
import sys
import warnings
from typing import Any

from . import capi, providers
from .binding import IOBinding
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .session import InferenceSession
from .values import ModelMetadata, NodeArg, OrtValue

__version__ = "1.32.0"  # the interface's, which programs test for
__all__ = [
    "install", "InferenceSession", "SessionOptions", "RunOptions", "IOBinding", "OrtValue", "NodeArg",
    "ModelMetadata", "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "capi",
    "get_available_providers", "get_all_providers", "get_device", "get_version_string",
    "set_default_logger_severity", "set_default_logger_verbosity", "disable_telemetry_events",
    "enable_telemetry_events", "preload_dlls",
]  # fmt: skip

_SUBMODULES = (
    "capi", "capi._pybind_state", "capi.onnxruntime_inference_collection", "capi.onnxruntime_pybind11_state",
    "transformers", "transformers.io_binding_helper",
)  # fmt: skip


def install(**load_options: Any) -> None:
    """Makes `import onnxruntime` give this module. The keywords are `ann.load`'s, for every later session.

    With `trust_compiled=True` a session also opens compiled files, which are programs.
    """
    if unknown := [key for key in load_options if key not in providers.LOAD_OPTIONS]:
        raise TypeError(f"install takes {', '.join(providers.LOAD_OPTIONS)}, not {unknown}")
    providers.default_load_options.clear()
    providers.default_load_options.update(load_options)
    if sys.modules.get("onnxruntime") not in (None, sys.modules[__name__]):
        warnings.warn("onnxruntime is imported already: the modules that have it keep it", stacklevel=2)
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    sys.modules["onnxruntime"] = sys.modules[__name__]
    for name in _SUBMODULES:
        sys.modules[f"onnxruntime.{name}"] = importlib.import_module(f"{__name__}.{name}")


def get_available_providers() -> list[str]:
    return [providers.CPU]


def get_all_providers() -> list[str]:
    return [providers.CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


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
