"""Resize and Upsample. Where the Resize layer samples other positions, they gather and weigh neighbours.

Positions are computed in float32, step for step as in ONNX Runtime, because their rounding picks the pixel.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .... import layers
from ....core.errors import require
from ....core.picture import Storage
from ....core.sizes import dims
from ....core.sizes.dims import Size
from ....layers import LayerType, ResizeMethod
from ....layers.resample import MOST_CHANNELS, NARROW_BITS
from ....layers.resize import sample_positions
from ...builder import GraphBuilder
from ...values import F32, I32, I64, Value, concat, stack
from ..table import choice, operator
from .moving import distinct_axes
from .sampling import REACH, pixel_index, tap_weights

_TIE = 1e-6  # a position this near the middle between two pixels counts as on it
_WEIGHT_BITS = 22
_WEIGHT_UNIT = 1 << _WEIGHT_BITS  # integer images are filtered with weights in these units
_SLACK = 1 << 13  # a 256th of a step, so that rounded weights do not take a whole result just below itself


class _Stretch(NamedTuple):
    """One axis of a Resize."""

    size: Size
    target: Size
    scale: Any  # a float, a formula of free sizes, a Value that each run computes, or None for target / size

    @property
    def is_exact(self) -> bool:
        """Whether the scale is the ratio of the sizes."""
        if not isinstance(self.scale, float):
            return self.scale is None
        if dims.is_fixed(self.size, self.target):
            return bool(self.size and np.float32(self.target / self.size) == np.float32(self.scale))
        return self.scale.is_integer() and self.target == self.size * int(self.scale)

    def factor(self, g: GraphBuilder) -> Value:
        if self.scale is None:
            return g.constant(self.target) / g.constant(self.size)
        return self.scale if isinstance(self.scale, Value) else g.constant(self.scale)

    def radius(self, reach: int) -> Size:
        """How many pixels to either side a filter can touch when it is widened by 1 / scale."""
        if isinstance(self.scale, float):
            return math.ceil(reach / min(self.scale, 1.0))
        halves = 2 * self.target - (self.scale is not None)  # the target may have been rounded up
        return dims.maximum(dims.ceil_divide(2 * reach * self.size, dims.maximum(halves, 1)), reach)


class _Sampling(NamedTuple):
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0


# From output index i, input size n, output size m, the scale and the region of interest, to a position.
_POSITIONS: dict[str, Callable[..., Value]] = {
    "half_pixel": lambda i, n, m, scale, roi: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, n, m, scale, roi: (
        n / 2 * (1 - m / (scale * n)) + (i + 0.5) / scale - 0.5
    ),
    "pytorch_half_pixel": lambda i, n, m, scale, roi: (m > 1).where((i + 0.5) / scale - 0.5, 0),
    "tf_half_pixel_for_nn": lambda i, n, m, scale, roi: scale.eq(1).where(i, (i + 0.5) / scale),
    "asymmetric": lambda i, n, m, scale, roi: i / scale,
    "align_corners": lambda i, n, m, scale, roi: i * (n - 1) / (m - 1).maximum(1),
    "tf_crop_and_resize": lambda i, n, m, scale, roi: (m > 1).where(
        roi[0] * (n - 1) + i * (roi[1] - roi[0]) * (n - 1) / (m - 1), 0.5 * (roi[0] + roi[1]) * (n - 1)
    ),
}
_BEFORE_OPSET_11 = ""  # as a nearest_mode
# From a position and the scale to a whole position.
_ROUNDINGS: dict[str, Callable[[Value, Value], Value]] = {
    "round_prefer_floor": lambda x, scale: x.floor() + (x - x.floor() - 0.5 > _TIE).cast(F32),
    "round_prefer_ceil": lambda x, scale: x.floor() + (x - x.floor() - 0.5 >= -_TIE).cast(F32),
    "floor": lambda x, scale: x.floor(),
    "ceil": lambda x, scale: x.ceil(),
    _BEFORE_OPSET_11: lambda x, scale: (scale < 1).where(x.ceil(), x.floor()),
}


def _scaled(g: GraphBuilder, size: Size, scale: Any) -> Size:
    if isinstance(scale, Value):
        return g.measured((scale * size).floor().cast(I64))
    if isinstance(scale, float):
        require(0 < scale < math.inf, f"a scale must be positive, found {scale}")
        if scale.is_integer():
            return size * int(scale)
    return dims.apply("truncate", dims.apply("float_multiply", size, scale))


def _by_scales(x: Value, axes: Sequence[int], scales: Sequence[Any]) -> dict[int, _Stretch]:
    require(len(scales) == len(axes), f"{len(scales)} scales do not fit {len(axes)} axes")
    return {
        axis: _Stretch(x.shape[axis], _scaled(x.builder, x.shape[axis], scale), scale)
        for axis, scale in zip(axes, scales, strict=True)
    }


def _by_sizes(x: Value, axes: Sequence[int], targets: Sequence[Size], policy: str) -> dict[int, _Stretch]:
    require(len(targets) == len(axes), f"{len(targets)} sizes do not fit {len(axes)} axes")
    stretches = {axis: _Stretch(x.shape[axis], m, None) for axis, m in zip(axes, targets, strict=True)}
    picks = {"stretch": None, "not_larger": dims.minimum, "not_smaller": dims.maximum}
    if (pick := choice("keep_aspect_ratio_policy", policy, picks)) is None:
        return stretches
    scale = functools.reduce(pick, (dims.apply("float_divide", s.target, s.size) for s in stretches.values()))

    def rounded(size: Size) -> Size:
        return dims.apply("truncate", dims.apply("float_add", dims.apply("float_multiply", size, scale), 0.5))

    return {axis: _Stretch(s.size, rounded(s.size), scale) for axis, s in stretches.items()}


def _positions(g: GraphBuilder, stretch: _Stretch, how: _Sampling, roi: Any = None) -> Value:
    formula = choice("coordinate_transformation_mode", how.coordinate_transformation_mode, _POSITIONS)
    size, target = g.constant(stretch.size), g.constant(stretch.target)
    return formula(g.range(stretch.target, F32), size, target, stretch.factor(g), roi)


def _nearest(position: Value, stretch: _Stretch, how: _Sampling) -> Value:
    rounding = choice("nearest_mode", how.nearest_mode, _ROUNDINGS)
    return pixel_index(rounding(position, stretch.factor(position.builder)), stretch.size)


def _interpolated(x: Value, axis: int, stretch: _Stretch, how: _Sampling, position: Value) -> Value:
    """The pixel before the position, plus its neighbours' weighted differences from it.

    An even area therefore keeps its value exactly, and the order of the sum is the same on every backend.
    """
    x = x.floating()
    position = position.cast(x.dtype)
    before, reach = position.floor(), REACH[how.mode]
    taps = {offset: before + offset for offset in range(1 - reach, reach + 1)}
    weights = {offset: tap_weights(tap - position, reach, how.cubic_coeff_a) for offset, tap in taps.items()}
    if reach == 1:
        weights[1] = position - before
    elif how.exclude_outside:
        weights = {k: ((taps[k] >= 0) & (taps[k] < stretch.size)).where(w, 0) for k, w in weights.items()}
        total = functools.reduce(Value.__add__, weights.values())
        weights = {offset: weight / total for offset, weight in weights.items()}
    y = base = x.take(pixel_index(taps.pop(0), stretch.size), axis)
    for offset, tap in taps.items():
        weight, neighbour = weights[offset].along(axis, x.rank), x.take(pixel_index(tap, stretch.size), axis)
        y = y + weight.eq(0).where(0, (neighbour - base) * weight)  # an unweighted NaN must not spread
    return y


def _widened_filter(stretch: _Stretch, how: _Sampling, position: Value) -> tuple[Value, Value]:
    """Antialiasing widens the filter when shrinking. Gives its pixels and weights, as [positions, taps]."""
    g, reach = position.builder, REACH[how.mode]
    radius = stretch.radius(reach)
    taps = position.floor().unsqueeze(1) + (g.range(2 * radius, F32) + (1 - radius))
    distances = (taps - position.unsqueeze(1)) * stretch.factor(g).minimum(1)
    weights = tap_weights(distances, reach, how.cubic_coeff_a)
    if how.exclude_outside:
        weights = ((taps >= 0) & (taps < stretch.size)).where(weights, 0)
    total = (weights * _WEIGHT_UNIT).round().cast(I64).sum([1]).maximum(1)  # in integers: no order matters
    return pixel_index(taps, stretch.size), weights / total.cast(F32) * _WEIGHT_UNIT


def _filtered(x: Value, axis: int, stretch: _Stretch, how: _Sampling, position: Value) -> Value:
    """With antialiasing. Integers are rounded after each axis, halves up."""
    indices, weights = _widened_filter(stretch, how, position)
    pixels, weights = x.take(indices, axis), weights.reshape((*indices.shape, *[1] * (x.rank - 1 - axis)))
    if x.dtype.kind == "f":
        pixels = pixels.floating()
        return weights.eq(0).where(0, pixels * weights.cast(pixels.dtype)).sum([axis + 1], keep=False)
    # As differences from one pixel, since the rounded weights need not add up to one unit.
    wide = I32 if x.dtype.itemsize == 1 else I64
    base = x.take(pixel_index(position.floor(), stretch.size), axis).cast(wide)
    terms = (pixels.cast(wide) - base.unsqueeze(axis + 1)) * (weights * _WEIGHT_UNIT).round().cast(wide)
    y, limits = base + (terms.sum([axis + 1], False) + _WEIGHT_UNIT // 2) // _WEIGHT_UNIT, np.iinfo(x.dtype)
    return y.clip(limits.min, limits.max).cast(x.dtype)


def _taps(stretch: _Stretch, how: _Sampling, position: Value) -> Value:
    """A Resample layer's table. The pixel before the position makes up what the weights lack of 1."""
    before = position.floor().unsqueeze(1)
    if how.antialias:
        (indices, weights), unit = _widened_filter(stretch, how, position), _WEIGHT_UNIT
    else:
        indices, unit = pixel_index(before + 1, stretch.size), 1 << NARROW_BITS
        weights = position.unsqueeze(1) - before
    weights = (weights * unit).round().cast(I32)
    indices = concat([indices.cast(I32), pixel_index(before, stretch.size).cast(I32)], 1)
    return stack([indices, concat([weights, unit - weights.sum([1])], 1)], 2)


def _picture_axis(x: Value, changed: set[int], how: _Sampling) -> int | None:
    """The axis of rows, if a Resample layer can do the work: in planes, or with a few channels last."""
    if x.dtype == np.uint8 and (REACH[how.mode] == 1 or (REACH[how.mode] and how.antialias)):
        has_channels = x.rank > 2 and x.shape[-1] in range(1, MOST_CHANNELS + 1)
        for axis in [x.rank - 3] * has_channels + [x.rank - 2] * (x.rank > 1):
            if changed <= {axis, axis + 1}:
                return axis
    return None


def _resampled(x: Value, axis: int, taps: dict[int, Value], how: _Sampling) -> Value:
    """Antialiasing rounds after each axis. Without it the result is truncated, as in ONNX Runtime."""
    g, (height, width, channels, *_) = x.builder, (*x.shape[axis:], 1)
    weight_bits, kept_bits = (_WEIGHT_BITS, 0) if how.antialias else (NARROW_BITS, 7)
    rows, columns = (
        taps.get(k)
        or stack([g.range(size, I32), g.constant(1 << weight_bits, I32).broadcast([size])], 1).unsqueeze(1)
        for k, size in ((axis, height), (axis + 1, width))
    )
    storage = g.vector(Storage(0, width * channels, channels, 0, 0)).cast(I32)
    pictures = x.plain().reshape((math.prod(x.shape[:axis]), height * width * channels))
    descriptor = layers.ResampleDescriptor(
        channels=int(channels), weight_bits=weight_bits, kept_bits=kept_bits
    )
    sums = pictures.then(LayerType.Resample, descriptor, storage, rows, columns)
    sums += _WEIGHT_UNIT // 2 if how.antialias else _SLACK
    y = sums.binary(layers.BinaryOperation.ShiftRight, weight_bits + kept_bits).clip(0, 255).cast(x.dtype)
    return y.reshape((*x.shape[:axis], rows.shape[0], columns.shape[0], *x.shape[axis + 2 :]))


def _resize_layer(
    g: GraphBuilder, rows: _Stretch, columns: _Stretch, how: _Sampling
) -> layers.ResizeDescriptor | None:
    """The Resize layer that samples the same positions, if there is one."""
    both, origin = (rows, columns), how.coordinate_transformation_mode.removeprefix("pytorch_")
    if origin == "tf_crop_and_resize" or 0 in (rows.size, rows.target, columns.size, columns.target):
        return None
    plain = layers.ResizeDescriptor(target_height=rows.target, target_width=columns.target)
    forms = {
        "asymmetric": plain,
        "half_pixel": dataclasses.replace(plain, half_pixel_centers=True),
        "align_corners": dataclasses.replace(plain, align_corners=True),
    }
    if REACH[how.mode]:
        fits = origin == "align_corners" or all(axis.is_exact for axis in both)
        if fits and origin in forms and REACH[how.mode] == 1 and not how.antialias:
            return dataclasses.replace(forms[origin], method=ResizeMethod.Bilinear)
        return None
    repeats = all(isinstance(s.scale, float) and s.scale.is_integer() and s.is_exact for s in both)
    repeating = {"asymmetric": ("floor", _BEFORE_OPSET_11), "half_pixel": ("round",)}
    if repeats and how.nearest_mode[:5] in repeating.get(origin, ()):
        return forms["half_pixel"]
    wanted = [_nearest(_positions(g, axis, how), axis, how).known() for axis in both]
    if not dims.is_fixed(rows.size, columns.size) or any(indices is None for indices in wanted):
        return None
    for form in forms.values():
        found = [sample_positions(form, axis.size, axis.target).low for axis in both]
        if all(map(np.array_equal, wanted, found)):  # type: ignore[arg-type]
            return form
    return None


def _by_layer(x: Value, stretches: dict[int, _Stretch], how: _Sampling) -> Value | None:
    rows, columns = (stretches.get(axis, _Stretch(x.shape[axis], x.shape[axis], 1.0)) for axis in (2, 3))
    exact = x.dtype.kind == "f" or (x.dtype.itemsize == 1 and how.mode == "nearest")  # the layer rounds
    if not exact or (descriptor := _resize_layer(x.builder, rows, columns, how)) is None:
        return None
    if how.coordinate_transformation_mode == "pytorch_half_pixel" and REACH[how.mode]:
        for axis, (size, target, _) in ((2, rows), (3, columns)):  # a target of 1 is the first pixel
            x = x.part(axis, 0, dims.apply("where", dims.apply("equal", target, 1), 1, size))
    return x.then(LayerType.Resize, descriptor)


def _resized(
    g: GraphBuilder, x: Value, stretches: dict[int, _Stretch], how: _Sampling, roi: Value | None = None
) -> Value:
    reach, crops = choice("mode", how.mode, REACH), how.coordinate_transformation_mode == "tf_crop_and_resize"
    changed = {
        axis for axis, s in stretches.items() if crops or s.size != s.target or s.scale not in (None, 1)
    }
    # As in ONNX Runtime, scales that are too near 1 to change any size copy the image.
    kept = [dims.apply("equal", s.size, s.target) for s in stretches.values()]
    copies = 0 if crops else math.prod(kept)
    if copies == 1:
        return x
    if x.rank == 4 and changed <= {2, 3} and (y := _by_layer(x, stretches, how)):
        return y
    y, outside, taps, picture_axis = x, [], {}, _picture_axis(x, changed, how)
    for axis in sorted(changed, reverse=True):
        stretch, slot, ends = stretches[axis], list(stretches).index(axis), [g.constant(0), g.constant(1)]
        if roi and crops:
            ends = [roi.cast(F32).at(slot + side * len(stretches)) for side in (0, 1)]
        position = _positions(g, stretch, how, ends)
        if copies != 0:
            position = g.constant(copies, I64).eq(1).where(g.range(stretch.target, F32), position)
        if picture_axis is not None:
            taps[axis] = _taps(stretch, how, position)
        elif reach:
            y = (_filtered if how.antialias else _interpolated)(y, axis, stretch, how, position)
        else:
            y = y.take(_nearest(position, stretch, how), axis)
        outside.append(((position < 0) | (position > stretch.size - 1)).along(axis, x.rank))
    if picture_axis is not None:
        y = _resampled(x, picture_axis, taps, how)
    if crops:
        y = functools.reduce(lambda a, b: a | b, outside).where(how.extrapolation_value, y)
    rounds = y.dtype != x.dtype and x.dtype.kind != "f" and reach == 2  # linear truncates, as in ONNX Runtime
    return (y.round() if rounds else y).cast(x.dtype)


@operator("Resize")
def _resize(
    g: GraphBuilder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    **sampling: Any,
) -> Value:
    if g.node.opset < 11:
        return _upsample(g, x, roi, **sampling)
    roi, scales, sizes = (value if value and value.size != 0 else None for value in (roi, scales, sizes))
    named = distinct_axes(axes or range(x.rank), x.rank)
    if sizes:
        stretches = _by_sizes(x, named, sizes.sizes(), keep_aspect_ratio_policy)
    else:
        require(scales, "it needs scales or sizes")
        stretches = _by_scales(x, named, scales.entries())  # type: ignore[union-attr]
    return _resized(g, x, stretches, _Sampling(**sampling), roi)


@operator("Upsample")
def _upsample(
    g: GraphBuilder, x: Value, listed: Value | None = None, *, mode: str = "nearest", scales: Any = None
) -> Value:
    stretches = _by_scales(x, range(x.rank), listed.entries() if listed else scales)
    return _resized(g, x, stretches, _Sampling(mode, "asymmetric", _BEFORE_OPSET_11))
