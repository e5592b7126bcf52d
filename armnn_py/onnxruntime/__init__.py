"""ONNX Runtime's interface: `import armnn_py.onnxruntime as ort`. See docs/onnxruntime.md."""

# ruff: noqa: F401 - every name imported here is exported
from __future__ import annotations

import importlib
from typing import Any

from ..core.drop_ins import serve, set_load_options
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
    set_load_options(providers.default_load_options, load_options)
    serve("onnxruntime", __name__)
    for name in _SUBMODULES:
        serve(f"onnxruntime.{name}", importlib.import_module(f"{__name__}.{name}").__name__)
