"""An inference engine for TFLite and ONNX models. The names exported here are the public API.

Each is imported on first use: a model that is compiled already needs few of them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .forking import importing

if TYPE_CHECKING:
    from .backend.base import Backend, LayerSupport
    from .backend.descriptions import QueueDescriptor, WorkloadInfo
    from .backend.executable import CompileRequest, Executable
    from .backend.factory import Kernel, WorkloadFactory, WorkloadRequest
    from .backend.memory import HostTensorHandle, Memory, TensorHandle
    from .backend.options import BackendOptions
    from .backend.registry import available_backends, get_backend, register_backend
    from .backend.workload import Workload
    from .errors import (
        ArmnnError,
        BackendUnavailableError,
        InvalidArgumentError,
        ParseError,
        UnsupportedError,
    )
    from .generation import BatchError, Generator, generate_batch
    from .graph import Layer, Tensor
    from .layers import *  # noqa: F403 - LayerType, the descriptors and their enums
    from .model import Model, load, load_compiled
    from .network import Network
    from .networks_by_id import Runtime
    from .optimizer import OptimizedNetwork, OptimizerOptions, optimize
    from .optimizer.assignment import Placement
    from .parsers import parse
    from .profiling import Profiler, ProfilingEvent
    from .quantizing import quantize
    from .resources import limits
    from .runtime.arguments import TensorSpec
    from .tensor_info import DataLayout, DataType, ElementType, Quantization, TensorInfo

__version__ = "0.1.0"

_NAMES = {  # by module. `layers` adds LayerType, the descriptors and their enums.
    "backend.base": "Backend LayerSupport",
    "backend.descriptions": "QueueDescriptor WorkloadInfo",
    "backend.executable": "CompileRequest Executable",
    "backend.factory": "Kernel WorkloadFactory WorkloadRequest",
    "backend.memory": "HostTensorHandle Memory TensorHandle",
    "backend.options": "BackendOptions",
    "backend.registry": "available_backends get_backend register_backend",
    "backend.workload": "Workload",
    "errors": "ArmnnError BackendUnavailableError InvalidArgumentError ParseError UnsupportedError",
    "generation": "BatchError Generator generate_batch",
    "graph": "Layer Tensor",
    "model": "Model load load_compiled",
    "networks_by_id": "Runtime",
    "network": "Network",
    "optimizer": "OptimizedNetwork OptimizerOptions optimize",
    "optimizer.assignment": "Placement",
    "parsers": "parse",
    "profiling": "Profiler ProfilingEvent",
    "quantizing": "quantize",
    "resources": "limits",
    "runtime.arguments": "TensorSpec",
    "tensor_info": "DataLayout DataType ElementType Quantization TensorInfo",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in (*_MODULES, "layers", "__all__") and not name[:1].isupper():  # as `from . import` asks
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with importing():
        module = importlib.import_module(f"{__name__}.{_MODULES.get(name, 'layers')}")
    if name in ("layers", "__all__"):
        value: Any = module if name == "layers" else [*_MODULES, *module.__all__]
    elif name in _MODULES or name in module.__all__:
        value = getattr(module, name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__getattr__("__all__")})
