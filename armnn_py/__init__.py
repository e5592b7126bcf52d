"""An inference engine for TFLite and ONNX models. The names exported here are the public API.

Each is imported on first use: a model that is compiled already needs few of them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .core.forking import importing

if TYPE_CHECKING:
    from .api.model import Model, load, load_compiled
    from .api.networks_by_id import Runtime
    from .backend.base import Backend, LayerSupport
    from .backend.descriptions import QueueDescriptor, WorkloadInfo
    from .backend.executable import CompileRequest, Executable
    from .backend.factory import Kernel, WorkloadFactory, WorkloadRequest
    from .backend.memory import HostTensorHandle, Memory, TensorHandle
    from .backend.registry import available_backends, get_backend, register_backend
    from .backend.workload import Workload
    from .core.backend_options import BackendOptions
    from .core.errors import (
        ArmnnError,
        BackendUnavailableError,
        InvalidArgumentError,
        ParseError,
        UnsupportedError,
    )
    from .core.picture import Picture
    from .core.profiling import Profiler, ProfilingEvent
    from .core.resources import limits
    from .core.tensor_info import DataLayout, DataType, ElementType, Quantization, TensorInfo
    from .generation import BatchError, Generator, generate_batch, read_adapter
    from .graph import Layer, Tensor
    from .layers import *  # noqa: F403 - LayerType, the descriptors and their enums
    from .media.boxes import Detection, Detector
    from .media.classes import Category, Classifier
    from .network import Network
    from .optimizer import OptimizedNetwork, OptimizerOptions, optimize
    from .optimizer.assignment import Placement
    from .parsers import parse
    from .quantizing import quantize
    from .runtime.arguments import TensorSpec

__version__ = "0.1.0"

_NAMES = {  # by module. `layers` adds LayerType, the descriptors and their enums.
    "backend.base": "Backend LayerSupport",
    "backend.descriptions": "QueueDescriptor WorkloadInfo",
    "backend.executable": "CompileRequest Executable",
    "backend.factory": "Kernel WorkloadFactory WorkloadRequest",
    "backend.memory": "HostTensorHandle Memory TensorHandle",
    "core.backend_options": "BackendOptions",
    "backend.registry": "available_backends get_backend register_backend",
    "backend.workload": "Workload",
    "core.errors": "ArmnnError BackendUnavailableError InvalidArgumentError ParseError UnsupportedError",
    "generation": "BatchError Generator generate_batch read_adapter",
    "graph": "Layer Tensor",
    "api.model": "Model load load_compiled",
    "api.networks_by_id": "Runtime",
    "media.boxes": "Detection Detector",
    "media.classes": "Category Classifier",
    "network": "Network",
    "optimizer": "OptimizedNetwork OptimizerOptions optimize",
    "optimizer.assignment": "Placement",
    "parsers": "parse",
    "core.picture": "Picture",
    "core.profiling": "Profiler ProfilingEvent",
    "quantizing": "quantize",
    "core.resources": "limits",
    "runtime.arguments": "TensorSpec",
    "core.tensor_info": "DataLayout DataType ElementType Quantization TensorInfo",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in (*_MODULES, "layers", "__all__") and not name[:1].isupper():  # as `from . import` asks
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with importing():
        from .core.resources import no_full_collections  # which imports numpy

        with no_full_collections():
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
