"""Resize, and the positions that it samples."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.errors import require
from ..core.sizes.dims import Size
from ..core.tensor_info import DataLayout, DataType, TensorInfo
from .definition import Descriptor, define
from .layer_type import LayerType
from .shapes import join_image, require_sizes, split_image
from .type_rules import REAL, same_type


class ResizeMethod(enum.Enum):
    Bilinear = 0
    NearestNeighbor = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ResizeDescriptor(Descriptor):
    target_width: Size = 0
    target_height: Size = 0
    method: ResizeMethod = ResizeMethod.NearestNeighbor
    data_layout: DataLayout = DataLayout.NCHW
    align_corners: bool = False
    half_pixel_centers: bool = False
    fixed_point_positions: bool = False  # steps in 1024ths of a pixel, as TFLite's Bilinear on int8 and int16


class Samples(NamedTuple):
    """Output i along an axis is `x[low] + (x[high] - x[low]) * weight`; nearest uses `low` alone."""

    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray


def sample_positions(d: ResizeDescriptor, size: int, target: int) -> Samples:
    """Computed in float32, as Arm NN and TFLite do: the rounding picks the nearest pixel."""
    aligned = d.align_corners and target > 1
    step = np.float32(size - 1) / np.float32(target - 1) if aligned else np.float32(size) / np.float32(target)
    shift = np.float32(0.5 if d.half_pixel_centers else 0)
    position = (np.arange(target, dtype=np.float32) + shift) * step
    if d.fixed_point_positions:
        units = (1024 * (size - aligned) + (target - aligned) // 2) // (target - aligned)
        position = (np.arange(target) * units + d.half_pixel_centers * (units // 2)) / 1024
    if d.method is ResizeMethod.Bilinear:
        position = np.clip(position - shift, 0, size - 1)
    else:
        position = np.minimum(
            np.floor(position.astype(np.float64) + (0.5 if d.align_corners else 0)), size - 1
        )
    low = np.minimum(position.astype(np.int32), size - 1)
    return Samples(low, np.minimum(low + 1, size - 1), (position - low).astype(np.float32))


@define(LayerType.Resize, ResizeDescriptor, types=same_type((*REAL, DataType.BFloat16)))
def _resize(d: ResizeDescriptor, x: TensorInfo) -> TensorInfo:
    batch, sizes, channels = split_image(d.data_layout, x)
    require(not (d.align_corners and d.half_pixel_centers), "align_corners excludes half_pixel_centers")
    require_sizes("the input's height and width", sizes, 1)
    require_sizes("the target size", (d.target_height, d.target_width), 1)
    return x.with_shape(join_image(d.data_layout, batch, (d.target_height, d.target_width), channels))
