"""PyArmNN 20.08's interface: `import armnn_py.pyarmnn as ann`. docs/migrating.md lists the differences."""

# ruff: noqa: F401 - every name imported here is exported
from typing import TYPE_CHECKING

from .descriptors import (
    ActivationDescriptor,
    ArgMinMaxDescriptor,
    BatchNormalizationDescriptor,
    BatchToSpaceNdDescriptor,
    ComparisonDescriptor,
    ConcatDescriptor,
    Convolution2dDescriptor,
    CreateDescriptorForConcatenation,
    DepthToSpaceDescriptor,
    DepthwiseConvolution2dDescriptor,
    DetectionPostProcessDescriptor,
    ElementwiseUnaryDescriptor,
    FakeQuantizationDescriptor,
    FillDescriptor,
    FullyConnectedDescriptor,
    GatherDescriptor,
    InstanceNormalizationDescriptor,
    L2NormalizationDescriptor,
    LstmDescriptor,
    LstmInputParams,
    MeanDescriptor,
    NormalizationDescriptor,
    PadDescriptor,
    PermutationVector,
    PermuteDescriptor,
    Pooling2dDescriptor,
    QuantizedLstmInputParams,
    ReshapeDescriptor,
    ResizeDescriptor,
    SliceDescriptor,
    SoftmaxDescriptor,
    SpaceToBatchNdDescriptor,
    SpaceToDepthDescriptor,
    SplitterDescriptor,
    StackDescriptor,
    StandInDescriptor,
    StridedSliceDescriptor,
    TransposeConvolution2dDescriptor,
)
from .enums import CONSTANTS as _CONSTANTS
from .graph import IConnectableLayer, IInputSlot, IOutputSlot
from .network import INetwork
from .parsers import ICaffeParser, IDeserializer, IOnnxParser, ITfLiteParser, ITfParser, TfLiteParserOptions
from .profiler import IProfiler, ProfilerData, get_profiling_data
from .runtime import (
    BackendId,
    CreationOptions,
    IDeviceSpec,
    INetworkProperties,
    IOptimizedNetwork,
    IRuntime,
    Optimize,
    OptimizerOptions,
)
from .tensors import (
    ConstTensor,
    Tensor,
    TensorInfo,
    TensorShape,
    dequantize,
    make_input_tensors,
    make_output_tensors,
    quantize,
    workload_tensors_to_ndarray,
)

ARMNN_VERSION = __version__ = "22.0.0"  # the interface's, which programs test for


def GetVersion() -> str:
    return ARMNN_VERSION


def GetMajorVersion() -> str:
    return ARMNN_VERSION.split(".")[0]


def GetMinorVersion() -> str:
    return ARMNN_VERSION.split(".")[1]


globals().update(_CONSTANTS)
__all__ = [
    name
    for name, value in list(globals().items())
    if name in _CONSTANTS or name == "ARMNN_VERSION" or callable(value)
]

if TYPE_CHECKING:

    def __getattr__(name: str) -> int: ...  # the enums' members
