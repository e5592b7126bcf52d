"""The geometry of a sliding window, shared by convolutions and pooling."""

from dataclasses import dataclass
from typing import NamedTuple

from ..core.errors import require
from ..core.sizes import dims
from ..core.sizes.dims import Shape, Size
from ..core.tensor_info import DataLayout
from .definition import Descriptor
from .shapes import require_pairs, require_sizes

MAX_EXTENT = 1 << 20  # keeps positions within 32 bits, and cell counts within 64


class Window(NamedTuple):
    """Each field has one entry a spatial axis, outermost first."""

    size: Shape
    strides: Shape
    dilations: Shape
    pads: tuple[tuple[Size, Size], ...]

    @property
    def spans(self) -> Shape:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilations, strict=True))

    def validate(self) -> None:
        require_sizes("the window size", self.size, 1)
        require_sizes("strides", self.strides, 1)
        require_sizes("dilations", self.dilations, 1)
        require_pairs("padding", self.pads, len(self.size))
        extents = (*self.spans, *self.strides, *self.dilations, *(pad for pair in self.pads for pad in pair))
        if not all(dims.may_reach(MAX_EXTENT, extent) for extent in extents):
            require(
                False, f"a window's span, strides, dilations and pads may be at most {MAX_EXTENT}: {self}"
            )

    def output_sizes(self, sizes: Shape, ceiling: bool = False) -> Shape:
        self.validate()
        result = []
        for size, span, stride, (before, after) in zip(
            sizes, self.spans, self.strides, self.pads, strict=True
        ):
            room = size + before + after - span + (stride - 1 if ceiling else 0)
            require(
                dims.may_reach(room, 0), f"a window of {self.spans} does not fit the padded input {sizes}"
            )
            count = room // stride + 1
            if ceiling:  # the last window must start inside the input
                count = count - 1 + dims.apply("less", (count - 1) * stride, size + before)
            result.append(count)
        return tuple(result)


def same_padding(size: Size, kernel: int, stride: int, dilation: int = 1) -> tuple[Size, Size]:
    """The pads that give `ceil(size / stride)` outputs; an odd cell goes after."""
    require_sizes("strides", (stride,), 1)
    span = dilation * (kernel - 1) + 1
    total = dims.maximum((dims.ceil_divide(size, stride) - 1) * stride + span - size, 0)
    return total // 2, total - total // 2


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Window2dDescriptor(Descriptor):
    pad_left: Size = 0
    pad_right: Size = 0
    pad_top: Size = 0
    pad_bottom: Size = 0
    stride_x: int = 1
    stride_y: int = 1
    dilation_x: int = 1
    dilation_y: int = 1
    data_layout: DataLayout = DataLayout.NCHW


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Window3dDescriptor(Window2dDescriptor):
    pad_front: Size = 0
    pad_back: Size = 0
    stride_z: int = 1
    dilation_z: int = 1


def window_of(d: Window2dDescriptor, size: Shape) -> Window:
    strides: Shape = (d.stride_y, d.stride_x)
    dilations: Shape = (d.dilation_y, d.dilation_x)
    pads = ((d.pad_top, d.pad_bottom), (d.pad_left, d.pad_right))
    if isinstance(d, Window3dDescriptor):
        return Window(
            size, (d.stride_z, *strides), (d.dilation_z, *dilations), ((d.pad_front, d.pad_back), *pads)
        )
    return Window(size, strides, dilations, pads)


def window_fields(window: Window) -> dict[str, Size]:
    """A 2-D or 3-D window as descriptor keywords."""
    names = (("z", "front", "back"), ("y", "top", "bottom"), ("x", "left", "right"))[-len(window.strides) :]
    fields: dict[str, Size] = {}
    for (axis, before, after), stride, dilation, pads in zip(
        names, window.strides, window.dilations, window.pads, strict=True
    ):
        fields |= {f"stride_{axis}": stride, f"dilation_{axis}": dilation}
        fields |= {f"pad_{before}": pads[0], f"pad_{after}": pads[1]}
    return fields
