"""An inference engine for TFLite and ONNX models. The names exported here are the public API."""

from . import layers
from .backend.base import Backend, BackendOptions, LayerSupport
from .backend.factory import Kernel, WorkloadFactory, WorkloadRequest
from .backend.memory import HostTensorHandle, Memory, TensorHandle
from .backend.registry import available_backends, get_backend, register_backend
from .backend.workload import QueueDescriptor, Workload, WorkloadInfo
from .errors import ArmnnError, BackendUnavailableError, InvalidArgumentError, ParseError, UnsupportedError
from .generation import Generator
from .graph import Layer, Tensor
from .layers import *  # noqa: F403 - LayerType, the descriptors and their enums
from .model import Model, load
from .network import Network
from .optimizer import OptimizedNetwork, OptimizerOptions, optimize
from .optimizer.assignment import Placement
from .parsers import parse
from .profiling import Profiler, ProfilingEvent
from .resources import limits
from .runtime import Runtime
from .runtime.arguments import TensorSpec
from .tensor_info import DataLayout, DataType, ElementType, Quantization, TensorInfo

__version__ = "0.1.0"

__all__ = [
    "load", "parse", "Model", "Generator", "TensorSpec", "Placement", "limits",
    "ArmnnError", "BackendUnavailableError", "InvalidArgumentError", "ParseError", "UnsupportedError",
    "DataLayout", "DataType", "ElementType", "Quantization", "TensorInfo",
    "Network", "Layer", "Tensor", "optimize", "OptimizedNetwork", "OptimizerOptions", "Runtime",
    "Profiler", "ProfilingEvent",
    "available_backends", "get_backend", "register_backend", "Backend", "BackendOptions", "LayerSupport",
    "Kernel", "WorkloadFactory", "WorkloadRequest", "QueueDescriptor", "Workload", "WorkloadInfo",
    "Memory", "TensorHandle", "HostTensorHandle",
]  # fmt: skip
__all__ += layers.__all__
