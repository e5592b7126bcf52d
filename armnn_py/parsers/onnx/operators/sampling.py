"""Resize and GridSample. Where no layer does the job, they gather and weigh neighbours."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .... import dims, layers
from ....dims import Size
from ....errors import require
from ....graph.folding import known_value
from ....layers import LayerType, ResizeMethod
from ....layers.resize import sample_positions
from ..builder import Builder
from ..table import choice, operator
from ..values import F32, I32, Value
from .moving import distinct_axes


class _Stretch(NamedTuple):
    """One axis of a Resize."""

    size: Size
    target: Size
    scale: Any  # None: target / size

    @property
    def is_exact(self) -> bool:
        """Whether the scale is the ratio of the sizes."""
        if self.scale is None or not isinstance(self.scale, float):
            return self.scale is None
        if dims.is_fixed(self.size, self.target):
            return bool(self.size and np.float32(self.target / self.size) == np.float32(self.scale))
        return self.scale.is_integer()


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
    "tf_half_pixel_for_nn": lambda i, n, m, scale, roi: (i + 0.5) / scale,
    "asymmetric": lambda i, n, m, scale, roi: i / scale,
    "align_corners": lambda i, n, m, scale, roi: i * (n - 1) / (m - 1).maximum(1),
    "tf_crop_and_resize": lambda i, n, m, scale, roi: (m > 1).where(
        roi[0] * (n - 1) + i * (roi[1] - roi[0]) * (n - 1) / (m - 1), 0.5 * (roi[0] + roi[1]) * (n - 1)
    ),
}
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: (x - 0.5).ceil(),
    "round_prefer_ceil": lambda x: (x + 0.5).floor(),
    "floor": Value.floor,
    "ceil": Value.ceil,
}
_REACH = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}  # in pixels, to either side


def _weights(distance: Value, reach: int, a: float = -0.75) -> Value:
    """The triangle, or Keys' cubic."""
    d = abs(distance)
    if reach == 1:
        return (1 - d).maximum(0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return (d <= 1).where(near, (d < 2).where(far, 0))


def _scaled(size: Size, scale: Any) -> Size:
    if isinstance(scale, float) and not 0 < scale < math.inf:
        require(False, f"a scale must be positive, found {scale}")
    if isinstance(scale, float) and scale.is_integer():
        return size * int(scale)
    return dims.apply("truncate", dims.apply("float_multiply", size, scale))


def _stretches(x: Value, axes: Sequence[int], scales: Any, sizes: Any, policy: str) -> dict[int, _Stretch]:
    lengths = [x.shape[axis] for axis in axes]
    if sizes is None:
        return {a: _Stretch(n, _scaled(n, s), s) for a, n, s in zip(axes, lengths, scales, strict=True)}
    pick = choice(
        "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
    )
    if pick is None:
        return {a: _Stretch(n, m, None) for a, n, m in zip(axes, lengths, sizes, strict=True)}
    scale = float(np.float32(pick(int(m) / int(n) for m, n in zip(sizes, lengths, strict=True))))
    return {a: _Stretch(n, int(scale * n + 0.5), scale) for a, n in zip(axes, lengths, strict=True)}


def _positions(g: Builder, stretch: _Stretch, how: _Sampling, roi: Any = None) -> Value:
    size, target = g.constant(stretch.size), g.constant(stretch.target)
    scale = target / size if stretch.scale is None else g.constant(stretch.scale)
    formula = choice("coordinate_transformation_mode", how.coordinate_transformation_mode, _POSITIONS)
    return formula(g.range(stretch.target, F32), size, target, scale, roi)


def _index(position: Value, size: Size) -> Value:
    return position.cast(I32).clip(0, size - 1)


def _nearest(position: Value, stretch: _Stretch, how: _Sampling) -> Value:
    return _index(choice("nearest_mode", how.nearest_mode, _ROUNDINGS)(position), stretch.size)


def _resampled(g: Builder, x: Value, axis: int, stretch: _Stretch, how: _Sampling, position: Value) -> Value:
    reach = _REACH[how.mode]
    if not reach:
        return x.take(_nearest(position, stretch, how), axis)
    squeeze = (
        min(float(stretch.scale or int(stretch.target) / int(stretch.size)), 1.0) if how.antialias else 1.0
    )
    radius = math.ceil(reach / squeeze)
    taps = position.floor().unsqueeze(1) + g.range(2 * radius, F32, 1 - radius)
    weights = _weights((taps - position.unsqueeze(1)) * squeeze, reach, how.cubic_coeff_a)
    if how.exclude_outside:
        weights = ((taps >= 0) & (taps < stretch.size)).where(weights, 0)
    if how.exclude_outside or how.antialias:
        weights = weights / weights.sum([1])
    weights = weights.reshape((*weights.shape, *[1] * (x.rank - 1 - axis)))
    return (x.cast(F32).take(_index(taps, stretch.size), axis) * weights).sum([axis + 1], keep=False)


def _resize_layer(
    g: Builder, rows: _Stretch, columns: _Stretch, how: _Sampling
) -> layers.ResizeDescriptor | None:
    """The Resize layer that samples the same positions, if there is one."""
    both, origin = (rows, columns), how.coordinate_transformation_mode
    if origin == "pytorch_half_pixel" and 1 not in (rows.target, columns.target):
        origin = "half_pixel"
    if origin == "tf_crop_and_resize" or 0 in (rows.size, rows.target, columns.size, columns.target):
        return None
    plain = layers.ResizeDescriptor(target_height=rows.target, target_width=columns.target)
    forms = {
        "asymmetric": plain,
        "half_pixel": dataclasses.replace(plain, half_pixel_centers=True),
        "align_corners": dataclasses.replace(plain, align_corners=True),
    }
    if _REACH[how.mode]:
        fits = origin == "align_corners" or all(axis.is_exact for axis in both)
        if fits and origin in forms and _REACH[how.mode] == 1 and not how.antialias:
            return dataclasses.replace(forms[origin], method=ResizeMethod.Bilinear)
        return None
    repeats = all(isinstance(axis.scale, float) and axis.scale.is_integer() for axis in both)
    if repeats and (origin, how.nearest_mode[:5]) in (("asymmetric", "floor"), ("half_pixel", "round")):
        return forms["half_pixel"]
    wanted = [_nearest(_positions(g, axis, how), axis, how).known() for axis in both]
    for form in forms.values() if all(indices is not None for indices in wanted) else ():
        found = [sample_positions(form, axis.size, axis.target).low for axis in both]
        if all(map(np.array_equal, wanted, found)):  # type: ignore[arg-type]
            return form
    return None


def _resized(
    g: Builder, x: Value, stretches: dict[int, _Stretch], how: _Sampling, roi: Value | None = None
) -> Value:
    choice("mode", how.mode, _REACH)
    crops = how.coordinate_transformation_mode == "tf_crop_and_resize"
    changed = {
        axis for axis, s in stretches.items() if crops or s.size != s.target or s.scale not in (None, 1)
    }
    if x.rank == 4 and changed and changed <= {2, 3} and (x.dtype.kind == "f" or x.dtype.itemsize == 1):
        rows, columns = (stretches.get(axis, _Stretch(x.shape[axis], x.shape[axis], 1.0)) for axis in (2, 3))
        exact = x.dtype.kind == "f" or how.mode == "nearest"  # the layer rounds, ONNX Runtime truncates
        if exact and (descriptor := _resize_layer(g, rows, columns, how)):
            return x.then(LayerType.Resize, descriptor)
    y, outside = x, []
    for slot, (axis, stretch) in enumerate(stretches.items()):
        if axis in changed:
            ends = (
                [roi.cast(F32).at(slot + side * len(stretches)) for side in (0, 1)] if roi and crops else None
            )
            position = _positions(g, stretch, how, ends or (g.constant(0), g.constant(1)))
            y = _resampled(g, y, axis, stretch, how, position)
            outside.append(((position < 0) | (position > stretch.size - 1)).along(axis, x.rank))
    if crops:
        y = functools.reduce(lambda a, b: a | b, outside).where(how.extrapolation_value, y)
    return (y.round() if y.dtype != x.dtype and x.dtype.kind != "f" and how.mode == "cubic" else y).cast(
        x.dtype
    )


def _floats(value: Value) -> list[Any]:
    formulas = known_value(value.tensor)
    return (value.array() if formulas is None else formulas).ravel().tolist()


@operator("Resize")
def _resize(
    g: Builder,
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
    require(scales or sizes, "it needs scales or sizes")
    factors, targets = (None, sizes.sizes()) if sizes else (_floats(scales), None)  # type: ignore[arg-type]
    stretches = _stretches(
        x, distinct_axes(axes or range(x.rank), x.rank), factors, targets, keep_aspect_ratio_policy
    )
    return _resized(g, x, stretches, _Sampling(**sampling), roi)


@operator("Upsample")
def _upsample(
    g: Builder, x: Value, listed: Value | None = None, *, mode: str = "nearest", scales: Any = None
) -> Value:
    stretches = _stretches(x, range(x.rank), _floats(listed) if listed else scales, None, "stretch")
    shrunk = {axis: s for axis, s in stretches.items() if isinstance(s.scale, float) and s.scale < 1}
    x = _resized(g, x, shrunk, _Sampling(mode, "asymmetric", "ceil"))  # these opsets round up when shrinking
    grown = {axis: s for axis, s in stretches.items() if axis not in shrunk}
    return _resized(g, x, grown, _Sampling(mode, "asymmetric", "floor"))


def _reflected(position: Value, size: Size, aligned: bool) -> Value:
    low, span = (0.0, position.like(size - 1)) if aligned else (-0.5, position.like(size))
    return low + span - abs((position - low) % (2 * span).maximum(1) - span).minimum(span)


def _grid_taps(
    coordinate: Value, size: Size, reach: int, padding: str, aligned: bool
) -> list[tuple[Value, Value]]:
    """The indices to read along one axis, each with its weight."""
    position = (coordinate + 1) / 2 * (size - 1) if aligned else ((coordinate + 1) * size - 1) / 2
    taps = []
    for offset in range(1 - reach, reach + 1) or [0]:
        tap = position.floor() + offset if reach else position.round()
        weight = _weights(position - tap, reach) if reach else position.like(1)
        if padding == "zeros":
            weight = ((tap >= 0) & (tap < size)).where(weight, 0)
        taps.append(
            (_index(_reflected(tap, size, aligned) if padding == "reflection" else tap, size), weight)
        )
    return taps


@operator("GridSample", "com.microsoft.GridSample")
def _grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    batch, channels, *sizes = x.shape
    fits = grid.rank == x.rank and dims.shapes_may_equal((grid.shape[0], grid.shape[-1]), (batch, len(sizes)))
    require(fits and 1 <= len(sizes) <= 3, f"the grid {grid.shape} does not fit the input {x.shape}")
    reach = choice("mode", mode, _REACH)
    choice("padding_mode", padding_mode, dict.fromkeys(("zeros", "border", "reflection")))
    pixels = x.cast(F32).move_axis(1, -1).reshape((batch, math.prod(sizes), channels))
    points = grid.cast(F32).reshape((batch, math.prod(grid.shape[1:-1]), len(sizes)))
    axes = [
        _grid_taps(points.at(len(sizes) - 1 - axis, 2), size, reach, padding_mode, bool(align_corners))
        for axis, size in enumerate(sizes)
    ]
    terms = []
    for (index, weight), *others in itertools.product(*axes):
        for (inner, factor), size in zip(others, sizes[1:], strict=True):
            index, weight = index * size + inner, weight * factor
        terms.append(pixels.take(index, 1, batch_dims=1) * weight.unsqueeze(-1))
    y = functools.reduce(Value.__add__, terms).reshape((*grid.shape[:-1], channels))
    return y.move_axis(-1, 1).cast(x.dtype)
