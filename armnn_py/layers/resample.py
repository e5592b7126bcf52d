"""Resample: 8-bit pictures through a filter that tables describe, read where they lie."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from ..core.errors import require
from ..core.picture import Storage
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from .definition import Descriptor, Infos, define
from .layer_type import LayerType
from .shapes import require_sizes
from .type_rules import one_of

MOST_CHANNELS = 4
NARROW_BITS = 14  # weights of up to so many bits of fraction are multiplied as int16

# BT.601 in its video range. Red, green and blue are `max(Y - 16, 0)`, `U - 128` and `V - 128` times a row
# each, rounded and clamped. OpenCV's factors have the same three decimals.
YUV_BITS = 20
YUV_FACTORS = tuple(
    tuple(int(factor * 2**YUV_BITS) for factor in row)
    for row in ((1.164, 0, 1.596), (1.164, -0.391, -0.813), (1.164, 2.018, 0))
)


class PixelFormat(enum.Enum):
    Interleaved = 0  # a pixel's channels follow each other
    NV12 = 1  # rows of Y; and for every two of them a row of U and V in turn, a pair for two pixels
    YUYV = 2  # Y, U, Y and V for two pixels


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ResampleDescriptor(Descriptor):
    """docs/pictures.md defines the layer."""

    channels: int = 3
    pixel_format: PixelFormat = PixelFormat.Interleaved
    weight_bits: int = NARROW_BITS  # a weight of 1 is `1 << weight_bits`
    kept_bits: int = 7  # of the fraction, between the two axes
    fill: int = 0  # the pixel that has what the weights lack of 1


def _types(d: ResampleDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    yield from one_of("input", inputs[0], (DataType.QAsymmU8,))
    for role, info in zip(("layout", "rows", "columns", "output"), (*inputs[1:], *outputs), strict=True):
        yield from one_of(role, info, (DataType.Signed32,))


@define(LayerType.Resample, ResampleDescriptor, types=_types, inputs=4)
def _resample(
    d: ResampleDescriptor, x: TensorInfo, storage: TensorInfo, rows: TensorInfo, columns: TensorInfo
) -> TensorInfo:
    allowed = range(1, MOST_CHANNELS + 1) if d.pixel_format is PixelFormat.Interleaved else (3,)
    require(d.channels in allowed, f"{d.pixel_format.name} pixels cannot have {d.channels} channels")
    fits = 0 <= d.kept_bits <= 7 and d.kept_bits < d.weight_bits <= 22 - d.kept_bits
    require(fits, "kept_bits must be below 8 and below weight_bits, and the two add up to 22 at most")
    require(0 <= d.fill <= 255, f"fill must be a byte, not {d.fill}")
    require(x.rank == 2, f"the input must be [pictures, bytes], not {x.shape}")
    require(storage.shape == (len(Storage._fields),), f"the layout has the numbers {Storage._fields}")
    for role, taps in (("rows", rows), ("columns", columns)):
        valid = taps.rank == 3 and dims.may_equal(taps.shape[2], 2)
        require(valid, f"{role} must be [positions, taps, 2], not {taps.shape}")
    shape = x.shape[0], rows.shape[0], columns.shape[0] * d.channels
    if 0 not in shape:
        require_sizes("the bytes and the taps", (x.shape[1], rows.shape[1], columns.shape[1]), 1)
    return TensorInfo(shape, DataType.Signed32)
