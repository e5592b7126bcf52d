"""Convolutions and pooling. One spatial axis is run as an image of height 1."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from .... import layers
from ....core.errors import UnsupportedError, require
from ....core.sizes import dims
from ....core.sizes.dims import Shape, Size
from ....core.tensor_info import DataLayout
from ....graph import Declared
from ....layers import ArgMinMaxFunction, LayerType, PaddingMethod, PoolingAlgorithm, ReduceOperation
from ....layers.window import Window, same_padding, window_fields
from ...builder import GraphBuilder
from ...values import Value, stack
from ..table import OPERATORS, choice, operator, operators, sized
from .indexing import scatter
from .reducing import best_index

_AUTO_PADS = {"": 0, "NOTSET": 0, "VALID": 0, "SAME_UPPER": 1, "SAME_LOWER": -1}  # the direction of the pair


def _window(
    sizes: Shape,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Window:
    count = len(sizes)
    if not 1 <= count <= 3:
        raise UnsupportedError(f"{count} spatial axes are not supported, only 1 to 3")
    amounts = sized("pads", () if auto_pad == "VALID" else pads, 2 * count, 0)
    window = Window(
        sized("kernel_shape", kernel_shape, count, 0),
        sized("strides", strides, count, 1),
        sized("dilations", dilations, count, 1),
        tuple(zip(amounts[:count], amounts[count:], strict=True)),
    )
    window.validate()
    if direction := choice("auto_pad", auto_pad, _AUTO_PADS):
        geometry = zip(sizes, window.size, window.strides, window.dilations, strict=True)
        return window._replace(pads=tuple(same_padding(*axis)[::direction] for axis in geometry))
    return window


def _with_height(window: Window) -> Window:
    return Window((1, *window.size), (1, *window.strides), (1, *window.dilations), ((0, 0), *window.pads))


def _check_kernel(x: Value, w: Value, kernel_shape: Sequence[int]) -> None:
    require(x.rank == w.rank >= 3, f"input {x.shape} and weights {w.shape} must have one rank, from 3")
    stated = not kernel_shape or dims.shapes_may_equal(tuple(kernel_shape), w.shape[2:])
    require(stated, f"kernel_shape {kernel_shape} does not match the weights {w.shape}")


def conv_window(x: Value, w: Value, kernel_shape: Sequence[int] = (), **geometry: Any) -> Window:
    _check_kernel(x, w, kernel_shape)
    return _window(x.shape[2:], w.shape[2:], **geometry)


def convolve(
    x: Value, w: Value, bias: Sequence[Value], window: Window, groups: int, output: Declared = None
) -> Value:
    if x.rank == 3:
        return convolve(x.unsqueeze(2), w.unsqueeze(2), bias, _with_height(window), groups, output).squeeze(2)
    fields = window_fields(window)
    descriptor: Any
    if x.rank == 5:
        kind, w = LayerType.Convolution3d, w.transpose((2, 3, 4, 1, 0))
        descriptor = layers.Convolution3dDescriptor(groups=groups, data_layout=DataLayout.NCDHW, **fields)
    elif groups > 1 and w.shape[1] == 1 and x.shape[1] == groups:
        kind, w = LayerType.DepthwiseConvolution2d, w.transpose((1, 2, 3, 0))
        descriptor = layers.DepthwiseConvolution2dDescriptor(**fields)
    else:
        kind, descriptor = LayerType.Convolution2d, layers.Convolution2dDescriptor(groups=groups, **fields)
    return x.then(kind, descriptor, w, *bias, output=output)


@operator("Conv")
def conv(x: Value, w: Value, bias: Value | None = None, *, group: int = 1, **geometry: Any) -> Value:
    return convolve(x, w, [bias] if bias else [], conv_window(x, w, **geometry), group)


_FUSED_ACTIVATIONS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "Clip": ("min", "max"),
}


@operator("com.microsoft.FusedConv")
def _fused_conv(
    g: GraphBuilder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> list[Value]:
    y = conv(x, w, bias, **geometry)
    y = y + addend if addend else y
    if not activation:
        return [y]
    names = choice("activation", activation, _FUSED_ACTIVATIONS)
    return OPERATORS[activation](g, [y], dict(zip(names, activation_params, strict=False)))


@operator("ConvTranspose")
def _conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[Size] = (),
    **geometry: Any,
) -> Value:
    window, sizes = conv_window(x, w, **geometry), x.shape[2:]
    extras = sized("output_padding", output_padding, len(sizes), 0)
    full = [
        (n - 1) * s + k + e for n, s, k, e in zip(sizes, window.strides, window.spans, extras, strict=True)
    ]
    if output_shape or choice("auto_pad", auto_pad, _AUTO_PADS) != 0:
        wanted = output_shape[-len(sizes) :] or [n * s for n, s in zip(sizes, window.strides, strict=True)]
        totals = [dims.maximum(have - want, 0) for have, want in zip(full, wanted, strict=True)]
        starts = [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
        wanted = output_shape[-len(sizes) :] or [
            have - total for have, total in zip(full, totals, strict=True)
        ]
        window = window._replace(pads=tuple((start, 0) for start in starts))
    else:
        wanted = [have - sum(pads) for have, pads in zip(full, window.pads, strict=True)]
    channels, filters, *kernel = w.shape
    require(group > 0 and channels % group == 0, f"{channels} channels do not form {group} groups")
    w = w.reshape((group, channels // group, filters, *kernel)).move_axis(2, 1)
    w = w.reshape((group * filters, channels // group, *kernel))
    return _spread(x, w, [bias] if bias else [], window, group, tuple(wanted))


def _spread(x: Value, w: Value, bias: Sequence[Value], window: Window, groups: int, sizes: Shape) -> Value:
    if x.rank == 3:
        return _spread(
            x.unsqueeze(2), w.unsqueeze(2), bias, _with_height(window), groups, (1, *sizes)
        ).squeeze(2)
    if x.rank == 4:
        shape = (x.shape[0], w.shape[0], *sizes)
        descriptor = layers.TransposeConvolution2dDescriptor(
            groups=groups, output_shape_enabled=True, output_shape=shape, **window_fields(window)
        )
        return x.then(LayerType.TransposeConvolution2d, descriptor, w, *bias)
    # In three dimensions: zeros go between the inputs, and the mirrored kernel slides over them.
    batch, channels, *lengths = x.shape
    spaced = x.reshape((batch * channels, *(n for length in lengths for n in (length, 1))))
    spaced = spaced.pad([(0, 0), *(pair for stride in window.strides for pair in ((0, 0), (0, stride - 1)))])
    lengths = [length * stride for length, stride in zip(lengths, window.strides, strict=True)]
    pads = [
        (span - 1 - before, size + before - length)
        for span, (before, _), size, length in zip(window.spans, window.pads, sizes, lengths, strict=True)
    ]
    spaced = spaced.reshape((batch, channels, *lengths)).pad([(0, 0), (0, 0), *pads])
    mirrored = w.sliced(dict.fromkeys((2, 3, 4), (None, None, -1)))
    return convolve(spaced, mirrored, bias, window._replace(strides=(1, 1, 1), pads=((0, 0),) * 3), groups)


def _pool_window(x: Value, ceiling: int, auto_pad: str = "NOTSET", **geometry: Any) -> tuple[Window, Shape]:
    """The window, and how many cells of each axis lie before its first position.

    As in ONNX Runtime, SAME centres windows that leave gaps, and an image that is a little smaller than the
    window still has one position.
    """
    window = _window(x.shape[2:], auto_pad=auto_pad, **geometry)
    pads, skipped = [], []
    for size, span, stride, (before, after) in zip(
        x.shape[2:], window.spans, window.strides, window.pads, strict=True
    ):
        gap = 0
        if _AUTO_PADS[auto_pad] and stride > span + 1:
            spare = size - (dims.ceil_divide(size, stride) - 1) * stride - span
            gap = dims.maximum(spare - (auto_pad == "SAME_LOWER"), 0) // 2
        if not (_AUTO_PADS[auto_pad] or ceiling) and stride > 1 and span - before - after > 1:
            after += dims.minimum(dims.maximum(span - before - after - size, 0), stride - 1)
        pads.append((before, after))
        skipped.append(gap)
    return window._replace(pads=tuple(pads)), tuple(skipped)


def _skipping(x: Value, skipped: Shape) -> Value:
    """Without the first cells of its last axes."""
    for axis, count in enumerate(skipped, x.rank - len(skipped)):
        x = x.part(axis, count, x.shape[axis] - count)
    return x


def _pool(
    x: Value, algorithm: PoolingAlgorithm, window: Window, ceiling: bool, count_pads: bool = False
) -> Value:
    if x.rank == 3:
        return _pool(x.unsqueeze(2), algorithm, _with_height(window), ceiling, count_pads).squeeze(2)
    fields: dict[str, Any] = window_fields(window) | {
        "pool_type": algorithm,
        "output_shape_rounding": layers.OutputShapeRounding(int(ceiling)),
        "padding_method": PaddingMethod.IgnoreValue if count_pads else PaddingMethod.Exclude,
    }
    fields |= dict(zip(("pool_width", "pool_height", "pool_depth"), reversed(window.size), strict=False))
    if x.rank == 4:
        return x.then(LayerType.Pooling2d, layers.Pooling2dDescriptor(**fields))
    return x.then(LayerType.Pooling3d, layers.Pooling3dDescriptor(**fields))


@operator("AveragePool")
def average_pool(x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any) -> Value:
    window, skipped = _pool_window(x, ceil_mode, **geometry)
    declared, sizes = _window(x.shape[2:], **geometry), x.shape[2:]
    may_overhang = ceil_mode and count_include_pad and {1} not in (set(window.strides), set(window.dilations))
    if may_overhang and window.output_sizes(sizes, True) != window.output_sizes(sizes):
        raise UnsupportedError(
            "ONNX and ONNX Runtime count the cells of a dilated window beyond the pads differently"
        )
    x = _skipping(x, skipped)
    if count_include_pad and window != declared:  # the cells beyond the declared pads do not count
        x, count_include_pad = x.pad([(0, 0), (0, 0), *declared.pads]), 0
        beyond = (mine[1] - given[1] for mine, given in zip(window.pads, declared.pads, strict=True))
        window = window._replace(pads=tuple((0, cells) for cells in beyond))
    return _pool(x, PoolingAlgorithm.Average, window, bool(ceil_mode), bool(count_include_pad))


def _covering(window: Window, sizes: Shape, counts: Shape) -> Window:
    """The window with just the pads that `counts` positions need."""
    geometry = zip(sizes, counts, window.strides, window.spans, window.pads, strict=True)
    pads = (
        (b, dims.maximum((n - 1) * stride + span - size - b, 0)) for size, n, stride, span, (b, _) in geometry
    )
    return window._replace(pads=tuple(pads))


@operator("LpPool", in_float32=True)
def _lp_pool(x: Value, *, p: int = 2, ceil_mode: int = 0, **geometry: Any) -> Value:
    window, skipped = _pool_window(x, ceil_mode, **geometry)
    x = _skipping(x, skipped)
    window = _covering(window, x.shape[2:], window.output_sizes(x.shape[2:], bool(ceil_mode)))
    return (_pool(abs(x) ** p, PoolingAlgorithm.Average, window, False, True) * math.prod(window.size)) ** (
        1 / p
    )


@operator("MaxPool")
def _max_pool(
    g: GraphBuilder, x: Value, *, ceil_mode: int = 0, storage_order: int = 0, **geometry: Any
) -> list[Value]:
    (window, skipped), sizes = _pool_window(x, ceil_mode, **geometry), x.shape[2:]
    x = _skipping(x, skipped)
    y = _pool(x, PoolingAlgorithm.Max, window, bool(ceil_mode))
    if not any(g.node.wanted[1:]):
        return [y]
    cells = g.range(math.prod(sizes))
    cells = (
        cells.reshape(sizes[::-1]).transpose(reversed(range(len(sizes))))
        if storage_order
        else cells.reshape(sizes)
    )
    window = _covering(window, x.shape[2:], y.shape[2:])
    cells = _taps(_skipping(cells, skipped).pad(window.pads, -1), window, y.shape[2:])
    seen = _taps(x.floating().pad([(0, 0), (0, 0), *window.pads]), window, y.shape[2:])
    first = best_index(
        (cells >= 0) & (seen.eq(y.floating().unsqueeze(-1)) | seen.ne(seen)), ArgMinMaxFunction.Max, -1
    )
    chosen = first.unsqueeze(-1).eq(g.range(seen.shape[-1])).where(cells, 0).sum([-1], keep=False)
    planes = g.range(x.shape[0] * x.shape[1]).reshape((*x.shape[:2], *[1] * len(sizes)))
    return [y, chosen + planes * math.prod(sizes)]


def _taps(padded: Value, window: Window, counts: Shape) -> Value:
    """What each position of the window sees, along a new last axis."""
    if math.prod(window.size) > 1024:
        raise UnsupportedError(f"a window of {window.size} is too large for this operator")
    axes = range(-len(counts), 0)
    spans = [
        [(i * dilation, i * dilation + (count - 1) * stride + 1, stride) for i in range(size)]
        for size, stride, dilation, count in zip(
            window.size, window.strides, window.dilations, counts, strict=True
        )
    ]
    return stack(
        [padded.sliced(dict(zip(axes, cell, strict=True))) for cell in itertools.product(*spans)], -1
    )


@operator("MaxUnpool")
def _max_unpool(x: Value, indices: Value, shape: Value | None = None, **geometry: Any) -> Value:
    window = _window(x.shape[2:], **geometry)
    axes = zip(x.shape[2:], window.strides, window.size, window.pads, strict=True)
    whole = shape.sizes() if shape else (*x.shape[:2], *((n - 1) * s + k - sum(p) for n, s, k, p in axes))
    zeros = x.like(0).broadcast((math.prod(whole),))
    return scatter(zeros, indices.reshape((x.size, 1)), x.reshape((x.size,))).reshape(whole)


def _cells_seen(padded: Value, window: Window, counts: Shape) -> Value:
    """What each cell of the window sees from each position, as [cells, positions]."""
    g, taps, positions = padded.builder, *[padded.like(0)] * 2
    for size, kernel, stride, dilation, count in zip(
        padded.shape, window.size, window.strides, window.dilations, counts, strict=True
    ):
        taps = taps.unsqueeze(-1) * size + g.range(kernel, delta=dilation)
        positions = positions.unsqueeze(-1) * size + g.range(count, delta=stride)
    places = taps.reshape((taps.size, 1)) + positions.reshape((positions.size,))
    return padded.reshape((padded.size,)).take(places)


@operator("Col2Im")
def _columns_to_image(g: GraphBuilder, x: Value, image: Value, block: Value, **geometry: Any) -> Value:
    sizes = tuple(image.sizes())
    window = _window(sizes, tuple(block.sizes()), **geometry)
    cells = g.range(math.prod(sizes)).reshape(sizes).pad(window.pads, -1)
    cells = _cells_seen(cells, window, window.output_sizes(sizes))
    batch, channels = x.shape[0], x.shape[1] // cells.shape[0]
    columns = x.reshape((batch * channels, cells.size)).transpose((1, 0))
    zeros = x.like(0).broadcast((math.prod(sizes) + 1, batch * channels))  # the last row takes the padding
    sums = scatter(zeros, cells.reshape((cells.size, 1)), columns, reduction="add").part(
        0, 0, math.prod(sizes)
    )
    return sums.transpose((1, 0)).reshape((batch, channels, *sizes))


operators({
    "GlobalAveragePool": lambda x: x.mean(range(2, x.rank)),
    "GlobalMaxPool": lambda x: x.reduce(ReduceOperation.Max, range(2, x.rank)),
})  # fmt: skip
operators({"GlobalLpPool": lambda x, *, p=2: (abs(x) ** p).sum(range(2, x.rank)) ** (1 / p)}, in_float32=True)
