"""ONNX Runtime's interface: `import armnn_py.onnxruntime as ort`. See docs/onnxruntime.md."""

# ruff: noqa: F401 - every name imported here is exported
from __future__ import annotations

import importlib
import sys
import warnings
from typing import Any

from . import capi, environment, providers
from .adapters import LoraAdapter
from .binding import IOBinding, SessionIOBinding
from .devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtEpDevice,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    get_ep_devices,
)
from .environment import *  # noqa: F403
from .options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
    RunOptions,
    SessionOptions,
)
from .session import InferenceSession
from .values import ModelMetadata, NodeArg, OrtValue, copy_tensors

__version__ = environment.version

_SUBMODULES = (
    "capi", "capi._pybind_state", "capi.onnxruntime_inference_collection", "capi.onnxruntime_pybind11_state",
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
