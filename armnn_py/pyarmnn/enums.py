"""PyArmNN's enums: plain integers named `Enum_Member`."""

from __future__ import annotations

from .. import layers
from ..core.tensor_info import DataLayout, DataType

# 20.08 has a retired type at 6.
DATA_TYPES = {
    0: DataType.Float16, 1: DataType.Float32, 2: DataType.QAsymmU8, 3: DataType.Signed32,
    4: DataType.Boolean, 5: DataType.QSymmS16, 7: DataType.QSymmS8, 8: DataType.QAsymmS8,
}  # fmt: skip
DATA_TYPE_NUMBERS = {data_type: number for number, data_type in DATA_TYPES.items()}

# The other enums are numbered as the core's are.
_SHARED = (
    DataLayout, layers.ActivationFunction, layers.ArgMinMaxFunction, layers.ComparisonOperation,
    layers.UnaryOperation, layers.NormalizationAlgorithmChannel, layers.NormalizationAlgorithmMethod,
    layers.OutputShapeRounding, layers.PaddingMethod, layers.PoolingAlgorithm, layers.ResizeMethod,
)  # fmt: skip
CONSTANTS: dict[str, int] = {f"DataType_{member.name}": number for number, member in DATA_TYPES.items()} | {
    f"{kind.__name__}_{member.name}": member.value for kind in _SHARED for member in kind
}
