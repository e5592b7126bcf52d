"""What a tensor holds: its shape, data type and quantization."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import InvalidArgumentError, require
from .resources import limits, over_limit
from .sizes import Traced, exceeds, settled
from .sizes.dims import Dim, Shape, Size, is_fixed, may_equal, symbol
from .tuples import NamedTuple


class DataType(enum.Enum):
    Float16 = 0
    Float32 = 1
    QAsymmU8 = 2
    Signed32 = 3
    Boolean = 4
    QSymmS16 = 5
    QSymmS8 = 6
    QAsymmS8 = 7
    BFloat16 = 8
    Signed64 = 9
    Float64 = 10

    @property
    def dtype(self) -> np.dtype:
        """The numpy type of the stored values. numpy has no bfloat16: it is carried as uint16 bits."""
        return _DTYPES[self._value_]

    @property
    def is_quantized(self) -> bool:
        return self._value_ in (2, 5, 6, 7)

    @property
    def is_float(self) -> bool:
        return self._value_ in (0, 1, 8, 10)

    @classmethod
    def from_dtype(cls, dtype: np.typing.DTypeLike) -> DataType:
        for member in cls:
            if member.dtype == dtype and member not in (cls.QSymmS8, cls.BFloat16):
                return member
        raise InvalidArgumentError(f"no DataType stores {np.dtype(dtype)} values")


_DTYPES = tuple(map(np.dtype, ("f2", "f4", "u1", "i4", "?", "i2", "i1", "i1", "u2", "i8", "f8")))


class DataLayout(enum.Enum):
    NCHW = 1
    NHWC = 2
    NDHWC = 3
    NCDHW = 4

    @property
    def channels_last(self) -> bool:
        return self.name.endswith("C")


class Quantization(NamedTuple):
    """`real = scale * (stored - offset)`. With an axis, scale and offset have one entry a channel."""

    scale: Any
    offset: Any = 0
    axis: int | None = None


@dataclass(frozen=True, init=False, repr=False)
class ElementType:
    """A data type with its quantization. Quantized types default to scale 1, offset 0."""

    data_type: DataType
    quantization: Quantization | None

    def __init__(
        self,
        data_type: DataType = DataType.Float32,
        scale: float | Sequence[float] | np.ndarray | None = None,
        offset: int | Sequence[int] | np.ndarray = 0,
        axis: int | None = None,
    ) -> None:
        require(isinstance(data_type, DataType), f"{data_type!r} is not a DataType")
        if scale is None and data_type.is_quantized:
            scale = 1.0
        quantization = None if scale is None else _checked_quantization(data_type, scale, offset, axis)
        object.__setattr__(self, "data_type", data_type)
        object.__setattr__(self, "quantization", quantization)

    def __repr__(self) -> str:
        if self.quantization is None:
            return self.data_type.name
        scale, offset, axis = self.quantization
        detail = f"scale {scale:g}, offset {offset}" if axis is None else f"{len(scale)} scales, axis {axis}"
        return f"{self.data_type.name}({detail})"


def _checked_quantization(data_type: DataType, scale: Any, offset: Any, axis: int | None) -> Quantization:
    require(data_type.dtype.kind in "iu" and not data_type.is_float, f"{data_type.name} takes no scale")
    try:
        with np.errstate(over="ignore"):
            scales = np.asarray(scale, np.float32).ravel()
        offsets = np.broadcast_to(np.asarray(offset).astype(np.int64, casting="safe").ravel(), scales.shape)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError("scales must be numbers, with one integer offset or one each") from error
    # Converters give the bias of a dead channel a scale of zero, and bias scales are never applied.
    in_range = np.isfinite(scales) & (scales > 0 if data_type.is_quantized else scales >= 0)
    if not (scales.size and in_range.all()):
        raise InvalidArgumentError(f"a scale must be finite and positive, found {scales[~in_range][:4]}")
    codes = np.iinfo(data_type.dtype)
    if offsets.min() < codes.min or offsets.max() > codes.max:
        raise InvalidArgumentError(f"offset {offsets[:4]} is outside the range of {data_type.name}")
    if scales.size == 1:
        return Quantization(float(scales[0]), int(offsets[0]))
    require(isinstance(axis, int) and axis >= 0, "one scale a channel needs the channel axis, from 0")
    return Quantization(tuple(scales.tolist()), tuple(offsets.tolist()), axis)


def _checked_size(size: Any) -> Size:
    if size is None or isinstance(size, str):
        return symbol(size)
    if isinstance(size, Dim):
        return size
    if isinstance(size, Traced) and not isinstance(size := settled(size), int | float):
        return size
    if not isinstance(size, int | np.integer) or size < 0:
        raise InvalidArgumentError(f"a dimension is a size from 0, a name or None, not {size!r}")
    return int(size)


@dataclass(frozen=True, init=False, repr=False)
class TensorInfo:
    """A dense, row-major tensor. None or a name in `shape` makes a free dimension."""

    shape: Shape
    element: ElementType

    def __init__(
        self,
        shape: Iterable[Size],
        data_type: DataType | ElementType = DataType.Float32,
        scale: float | Sequence[float] | np.ndarray | None = None,
        offset: int | Sequence[int] | np.ndarray = 0,
        axis: int | None = None,
    ) -> None:
        if not isinstance(shape, Iterable):
            raise InvalidArgumentError(f"a shape is a sequence of sizes, not {shape!r}")
        sizes = tuple(size if type(size) is int and size >= 0 else _checked_size(size) for size in shape)
        if not isinstance(data_type, ElementType):
            data_type = ElementType(data_type, scale, offset, axis)
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "element", data_type)
        if (per_axis := self.axis) is not None:
            require(
                per_axis < len(sizes) and may_equal(sizes[per_axis], len(self.scale)),
                f"{len(self.scale)} scales do not fit axis {per_axis} of shape {sizes}",
            )

    def _sized(self, shape: tuple[int, ...]) -> TensorInfo:
        """`with_shape` for a shape that a plan has checked. Each run of a new size makes many."""
        info = object.__new__(TensorInfo)
        vars(info).update(shape=shape, element=self.element)
        return info

    def with_shape(self, shape: Iterable[Size]) -> TensorInfo:
        return TensorInfo(shape, self.element)

    @property
    def data_type(self) -> DataType:
        return self.element.data_type

    @property
    def dtype(self) -> np.dtype:
        return self.element.data_type.dtype

    @property
    def quantization(self) -> Quantization | None:
        return self.element.quantization

    @property
    def scale(self) -> Any:
        return self.element.quantization.scale if self.element.quantization else 1.0

    @property
    def offset(self) -> Any:
        return self.element.quantization.offset if self.element.quantization else 0

    @property
    def axis(self) -> int | None:
        return self.element.quantization.axis if self.element.quantization else None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_fixed(self) -> bool:
        return is_fixed(*self.shape)

    @property
    def num_elements(self) -> Size:
        return math.prod(self.shape)

    @property
    def num_bytes(self) -> Size:
        return self.num_elements * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.element!r}{list(self.shape)}"


def check_size(info: TensorInfo, owner: object) -> None:
    """Free and empty axes count as 1: an empty tensor's other axes still give strides and loop counts."""
    if len(info.shape) > limits.rank:
        raise over_limit("rank", f"{owner} has rank {info.rank}")
    size = info.dtype.itemsize
    for length in info.shape:
        if not isinstance(length, Dim) and length:
            size *= length
    if exceeds(size, limits.tensor_bytes, "tensor_bytes"):
        raise over_limit("tensor_bytes", f"{owner} is too large, as {info} takes {size} bytes")
