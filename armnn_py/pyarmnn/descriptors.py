"""PyArmNN's descriptors. A field `m_PadLeft` becomes `pad_left` of the core's descriptor of the same name."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from .. import layers
from ..core.errors import InvalidArgumentError
from .fields import Field, Record, flag, instance, list_of, pair, real, signed, unsigned
from .tensors import TensorShape, copied_shape

_NCHW, _NHWC = 1, 2
_SIZES, _INDICES, _PAIRS = list_of(unsigned), list_of(signed), list_of(pair)
_NO_SHAPE = TensorShape._of(())


class Descriptor(Record):
    def _to_core(self) -> Any:
        kind = getattr(layers, type(self).__name__)
        fields = {}
        for name, value in self._values().items():
            field = kind.__dataclass_fields__[re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[2:]).lower()]
            if isinstance(field.default, enum.Enum):
                members = {member.value: member for member in type(field.default)}
                if value not in members:
                    raise InvalidArgumentError(
                        f"{name} is {value}, which is no {type(field.default).__name__}"
                    )
                value = members[value]
            fields[field.name] = tuple(value) if isinstance(value, TensorShape | PermutationVector) else value
        return kind(**fields)


class _WithLayout(Descriptor):
    m_DataLayout = Field(signed, _NCHW)


class _Window(_WithLayout):
    m_PadLeft, m_PadRight, m_PadTop, m_PadBottom = (Field(unsigned, 0) for _ in range(4))
    m_StrideX, m_StrideY = Field(unsigned, 0), Field(unsigned, 0)


class _Convolution(_Window):
    m_DilationX, m_DilationY = Field(unsigned, 1), Field(unsigned, 1)
    m_BiasEnabled = Field(flag, False)


class Convolution2dDescriptor(_Convolution):
    """Weights are [O, H, W, I] for NHWC and [O, I, H, W] for NCHW."""


class DepthwiseConvolution2dDescriptor(_Convolution):
    """Weights are [M, I, H, W] in both layouts."""


class TransposeConvolution2dDescriptor(_Window):
    m_BiasEnabled, m_OutputShapeEnabled = Field(flag, False), Field(flag, False)
    m_OutputShape = Field(_SIZES, ())


class FullyConnectedDescriptor(Descriptor):
    m_BiasEnabled, m_TransposeWeightMatrix = Field(flag, False), Field(flag, False)


class Pooling2dDescriptor(_Window):
    m_PoolType, m_OutputShapeRounding, m_PaddingMethod = Field(signed, 0), Field(signed, 0), Field(signed, 1)
    m_PoolWidth, m_PoolHeight = Field(unsigned, 0), Field(unsigned, 0)


class ActivationDescriptor(Descriptor):
    _positional = ("m_Function", "m_A", "m_B")
    m_Function, m_A, m_B = Field(signed, 0), Field(real, 0), Field(real, 0)


class _Operation(Descriptor):
    _positional = ("m_Operation",)
    m_Operation = Field(signed, 0)


class ComparisonDescriptor(_Operation):
    """`m_Operation` is a ComparisonOperation."""


class ElementwiseUnaryDescriptor(_Operation):
    """`m_Operation` is a UnaryOperation."""


class ArgMinMaxDescriptor(Descriptor):
    m_Function, m_Axis = Field(signed, 0), Field(signed, -1)


class BatchNormalizationDescriptor(_WithLayout):
    m_Eps = Field(real, 1e-4)


class InstanceNormalizationDescriptor(_WithLayout):
    m_Gamma, m_Beta, m_Eps = Field(real, 1), Field(real, 0), Field(real, 1e-12)


class L2NormalizationDescriptor(_WithLayout):
    m_Eps = Field(real, 1e-12)


class NormalizationDescriptor(_WithLayout):
    m_NormChannelType, m_NormMethodType, m_NormSize = Field(signed, 0), Field(signed, 0), Field(unsigned, 0)
    m_Alpha, m_Beta, m_K = (Field(real, 0) for _ in range(3))


class SoftmaxDescriptor(Descriptor):
    m_Beta, m_Axis = Field(real, 1), Field(signed, -1)


class MeanDescriptor(Descriptor):
    _positional = ("m_Axis", "m_KeepDims")
    m_Axis, m_KeepDims = Field(_SIZES, ()), Field(flag, False)


class ResizeDescriptor(_WithLayout):
    m_TargetWidth, m_TargetHeight, m_Method = Field(unsigned, 0), Field(unsigned, 0), Field(signed, 1)
    m_AlignCorners, m_HalfPixelCenters = Field(flag, False), Field(flag, False)


class FakeQuantizationDescriptor(Descriptor):
    m_Min, m_Max = Field(real, -6), Field(real, 6)


class FillDescriptor(Descriptor):
    _positional = ("m_Value",)
    m_Value = Field(real, 0)


class GatherDescriptor(Descriptor):
    _positional = ("m_Axis",)
    m_Axis = Field(signed, 0)


class PadDescriptor(Descriptor):
    _positional = ("m_PadList", "m_PadValue")
    m_PadList, m_PadValue = Field(_PAIRS, ()), Field(real, 0)


class ReshapeDescriptor(Descriptor):
    _positional = ("m_TargetShape",)
    m_TargetShape = Field(copied_shape, _NO_SHAPE)


class SliceDescriptor(Descriptor):
    _positional = ("m_Begin", "m_Size")
    m_Begin, m_Size = Field(_SIZES, ()), Field(_SIZES, ())


class StackDescriptor(Descriptor):
    _positional = ("m_Axis", "m_NumInputs", "m_InputShape")
    m_Axis, m_NumInputs, m_InputShape = Field(unsigned, 0), Field(unsigned, 0), Field(copied_shape, _NO_SHAPE)


class StandInDescriptor(Descriptor):
    _positional = ("m_NumInputs", "m_NumOutputs")
    m_NumInputs, m_NumOutputs = Field(unsigned, 0), Field(unsigned, 0)


class SpaceToBatchNdDescriptor(_WithLayout):
    _positional = ("m_BlockShape", "m_PadList")
    m_BlockShape, m_PadList = Field(_SIZES, (1, 1)), Field(_PAIRS, ((0, 0), (0, 0)))


class BatchToSpaceNdDescriptor(_WithLayout):
    _positional = ("m_BlockShape", "m_Crops")
    m_BlockShape, m_Crops = Field(_SIZES, (1, 1)), Field(_PAIRS, ((0, 0), (0, 0)))


class _Block(Descriptor):
    _positional = ("m_BlockSize", "m_DataLayout")
    m_BlockSize, m_DataLayout = Field(unsigned, 1), Field(signed, _NHWC)


class SpaceToDepthDescriptor(_Block):
    """Block cell (y, x) of channel c becomes channel `(y * block + x) * C + c`."""


class DepthToSpaceDescriptor(_Block):
    """The inverse of SpaceToDepth."""


class StridedSliceDescriptor(_WithLayout):
    _positional = ("m_Begin", "m_End", "m_Stride")
    m_Begin, m_End, m_Stride = (Field(_INDICES, ()) for _ in range(3))
    m_BeginMask, m_EndMask, m_ShrinkAxisMask, m_EllipsisMask, m_NewAxisMask = (
        Field(signed, 0) for _ in range(5)
    )

    def _range(self, shape: TensorShape, axis: int) -> tuple[int, int, int]:
        begin = None if self.m_BeginMask >> axis & 1 else self.m_Begin[axis]
        end = None if self.m_EndMask >> axis & 1 else self.m_End[axis]
        return slice(begin, end, self.m_Stride[axis]).indices(shape[axis])

    def GetStartForAxis(self, inputShape: TensorShape, axis: int) -> int:
        return max(min(self._range(inputShape, axis)[0], inputShape[axis] - 1), 0)

    def GetStopForAxis(self, inputShape: TensorShape, axis: int, startForAxis: int) -> int:
        return startForAxis + 1 if self.m_ShrinkAxisMask >> axis & 1 else self._range(inputShape, axis)[1]


class DetectionPostProcessDescriptor(Descriptor):
    m_MaxDetections, m_NumClasses = Field(unsigned, 0), Field(unsigned, 0)
    m_MaxClassesPerDetection, m_DetectionsPerClass = Field(unsigned, 1), Field(unsigned, 1)
    m_NmsScoreThreshold, m_NmsIouThreshold = Field(real, 0), Field(real, 0)
    m_ScaleX, m_ScaleY, m_ScaleW, m_ScaleH = (Field(real, 0) for _ in range(4))
    m_UseRegularNms = Field(flag, False)


class LstmDescriptor(Descriptor):
    m_ActivationFunc, m_CifgEnabled = Field(unsigned, 1), Field(flag, True)
    m_ClippingThresCell, m_ClippingThresProj = Field(real, 0), Field(real, 0)
    m_PeepholeEnabled, m_ProjectionEnabled, m_LayerNormEnabled = (Field(flag, False) for _ in range(3))


class QuantizedLstmInputParams:
    m_InputToInputWeights = m_InputToForgetWeights = m_InputToCellWeights = m_InputToOutputWeights = None
    m_RecurrentToInputWeights = m_RecurrentToForgetWeights = None
    m_RecurrentToCellWeights = m_RecurrentToOutputWeights = None
    m_InputGateBias = m_ForgetGateBias = m_CellBias = m_OutputGateBias = None


class LstmInputParams(QuantizedLstmInputParams):
    m_CellToInputWeights = m_CellToForgetWeights = m_CellToOutputWeights = None
    m_ProjectionWeights = m_ProjectionBias = None
    m_InputLayerNormWeights = m_ForgetLayerNormWeights = None
    m_CellLayerNormWeights = m_OutputLayerNormWeights = None


class PermutationVector:
    """Source axis i goes to axis `dimMappings[i]`."""

    def __init__(self, dimMappings: tuple[int, ...]) -> None:
        self._axes = tuple(unsigned(int(axis)) for axis in instance(tuple, dimMappings))
        if len(self._axes) > 5 or sorted(self._axes) != list(range(len(self._axes))):
            raise RuntimeError(f"{dimMappings} is not a permutation of at most 5 axes")

    def GetSize(self) -> int:
        return len(self._axes)

    def IsInverse(self, other: PermutationVector) -> bool:
        same_size = instance(PermutationVector, other).GetSize() == self.GetSize()
        return same_size and all(other[axis] == source for source, axis in enumerate(self))

    def __getitem__(self, index: int) -> int:
        return self._axes[unsigned(index)]

    def __iter__(self) -> Iterator[int]:
        return iter(self._axes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PermutationVector) and self._axes == other._axes

    def __repr__(self) -> str:
        return f"PermutationVector({self._axes})"


class PermuteDescriptor(Descriptor):
    _positional = ("m_DimMappings",)
    m_DimMappings = Field(functools.partial(instance, PermutationVector), PermutationVector(()))


class _Views(Descriptor):
    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        self._rank = unsigned(numDimensions) if numViews else 0
        self._origins = [[0] * self._rank for _ in range(unsigned(numViews))]

    def _values(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.startswith("_")}

    def _row(self, rows: list[list[int]], view: int, axis: int = 0) -> list[int]:
        if unsigned(view) >= len(rows) or unsigned(axis) >= self._rank:
            raise RuntimeError(
                f"there is no axis {axis} of view {view}, with {len(rows)} of rank {self._rank}"
            )
        return rows[view]

    def GetNumViews(self) -> int:
        return len(self._origins)

    def GetNumDimensions(self) -> int:
        return self._rank

    def GetViewOrigin(self, idx: int) -> list[int]:
        return list(self._row(self._origins, idx))

    def SetViewOriginCoord(self, view: int, coord: int, value: int) -> None:
        self._row(self._origins, view, coord)[coord] = unsigned(value)


class ConcatDescriptor(_Views):
    """Where each input starts in the output."""

    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        super().__init__(numViews, numDimensions)
        self._axis = 1

    @classmethod
    def _at(cls, origins: Sequence[Sequence[int]]) -> Self:
        descriptor = cls(len(origins), len(origins[0]) if origins else 0)
        descriptor._origins = [list(origin) for origin in origins]
        return descriptor

    def GetConcatAxis(self) -> int:
        return self._axis

    def SetConcatAxis(self, concatAxis: int) -> None:
        self._axis = unsigned(concatAxis)

    def _to_core(self) -> Any:
        return [tuple(origin) for origin in self._origins]


class SplitterDescriptor(_Views):
    """Where each output starts in the input, and its size."""

    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        super().__init__(numViews, numDimensions)
        self._sizes = [[0] * self._rank for _ in self._origins]

    def GetViewSizes(self, idx: int) -> list[int]:
        return list(self._row(self._sizes, idx))

    def SetViewSize(self, view: int, coord: int, value: int) -> None:
        self._row(self._sizes, view, coord)[coord] = unsigned(value)

    def GetOrigins(self) -> ConcatDescriptor:
        return ConcatDescriptor._at(self._origins)

    def _to_core(self) -> Any:
        return layers.SplitterDescriptor(tuple(map(tuple, self._origins)), tuple(map(tuple, self._sizes)))


def CreateDescriptorForConcatenation(
    shapes: Sequence[TensorShape], concatenationDimension: int
) -> ConcatDescriptor:
    sizes, axis = [tuple(instance(TensorShape, shape)) for shape in shapes], unsigned(concatenationDimension)
    rests = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in sizes}
    if len(sizes) < 2 or len(rests) != 1 or axis >= len(sizes[0]):
        raise RuntimeError(
            f"concatenation needs 2 or more shapes that differ only on axis {axis}, not {sizes}"
        )
    descriptor = ConcatDescriptor(len(sizes), len(sizes[0]))
    descriptor.SetConcatAxis(axis)
    for view in range(len(sizes)):
        descriptor.SetViewOriginCoord(view, axis, sum(shape[axis] for shape in sizes[:view]))
    return descriptor
