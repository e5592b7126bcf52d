"""Pooling over two or three spatial axes."""

import enum
from dataclasses import dataclass

from ..core.sizes.dims import Shape, Size
from ..core.tensor_info import DataLayout, TensorInfo
from .definition import define
from .layer_type import LayerType
from .shapes import join_image, split_image
from .type_rules import REAL, same_type
from .window import Window, Window2dDescriptor, Window3dDescriptor, window_of


class PoolingAlgorithm(enum.Enum):
    Max = 0
    Average = 1
    L2 = 2  # the root of the mean square


class PaddingMethod(enum.Enum):
    IgnoreValue = 0  # declared padding counts in the divisor
    Exclude = 1


class OutputShapeRounding(enum.Enum):
    Floor = 0
    Ceiling = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Pooling2dDescriptor(Window2dDescriptor):
    """Padding never supplies a value; a window wholly in padding gives 0. All strides 0: one window."""

    pool_type: PoolingAlgorithm = PoolingAlgorithm.Max
    pool_width: Size = 0
    pool_height: Size = 0
    stride_x: int = 0
    stride_y: int = 0
    output_shape_rounding: OutputShapeRounding = OutputShapeRounding.Floor
    padding_method: PaddingMethod = PaddingMethod.Exclude


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Pooling3dDescriptor(Pooling2dDescriptor, Window3dDescriptor):
    pool_depth: Size = 0
    stride_z: int = 0
    data_layout: DataLayout = DataLayout.NCDHW


def pooling_window(d: Pooling2dDescriptor, sizes: Shape) -> Window:
    depth = (d.pool_depth,) if isinstance(d, Pooling3dDescriptor) else ()
    window = window_of(d, (*depth, d.pool_height, d.pool_width))
    if all(stride == 0 for stride in window.strides):
        return window._replace(strides=tuple(n + sum(p) for n, p in zip(sizes, window.pads, strict=True)))
    return window


@define(LayerType.Pooling2d, Pooling2dDescriptor, types=same_type(REAL))
@define(LayerType.Pooling3d, Pooling3dDescriptor, types=same_type(REAL))
def _pooling(d: Pooling2dDescriptor, x: TensorInfo) -> TensorInfo:
    batch, sizes, channels = split_image(d.data_layout, x, 5 if isinstance(d, Pooling3dDescriptor) else 4)
    ceiling = d.output_shape_rounding is OutputShapeRounding.Ceiling
    sizes = pooling_window(d, sizes).output_sizes(sizes, ceiling)
    return x.with_shape(join_image(d.data_layout, batch, sizes, channels))
