"""Resize and Resample."""

import numpy as np

from armnn_py import DataType, LayerType, ResampleDescriptor, ResizeDescriptor, ResizeMethod, TensorInfo
from armnn_py.core.sizes import same, typical
from armnn_py.core.sizes.dims import Size, is_fixed
from armnn_py.layers.quantized import multiplier
from armnn_py.layers.resize import sample_positions
from armnn_py.layers.shapes import split_image

from .. import expr as ex
from ..encoding import encode, from_steps, requantize
from ..expr import Expr
from ..numbers import sized
from ..primitives import Bilinear, Resample
from ..program import Operand, Program, lowers
from ..view import F32, I32, I64, View, name_of
from .images import channels_last, in_layout

_FEWEST_REPEATED = 8  # channels: a map over fewer is slower than picking pixels
_EXACT_POSITIONS = 1 << 22


def _samples(p: Program, d: ResizeDescriptor, size: Size, shape: tuple[Size, ...]) -> tuple[Expr, Expr]:
    """`sample_positions`' low and weight as formulas, for a target size that is laid out in `shape`."""
    target, bilinear, half = shape[0], d.method is ResizeMethod.Bilinear, int(d.half_pixel_centers)
    aligned, last = int(d.align_corners and target > 1), sized(size - 1, I32)
    if d.fixed_point_positions:
        units = (1024 * (size - aligned) + (target - aligned) // 2) // (target - aligned)
        start = half * (units // 2) + (-512 * half if bilinear else 512 * int(d.align_corners))
        steps = p.counting(shape, I64) * sized(units, I64) + sized(start, I64)
        steps = ex.minimum(ex.maximum(steps, 0), last.cast(I64) << 10)
        return (steps >> 10).cast(I32), (steps & 1023).cast(F32) * (1 / 1024)
    step = sized(size - aligned, F32) / sized(target - aligned, F32)
    position = (p.counting(shape, F32) + 0.5 * half) * step
    if bilinear:
        position = ex.minimum(ex.maximum(position - 0.5 * half, 0), last.cast(F32))
    low = position.cast(I32)
    if d.align_corners and not bilinear:
        low = low + (position - low.cast(F32) >= 0.5).cast(I32)
    low = ex.minimum(low, last)
    return low, position - low.cast(F32)


def _tables(p: Program, d: ResizeDescriptor, size: Size, target: Size) -> list[View]:
    if is_fixed(size, target):
        samples = sample_positions(d, size, target)
        return [p.constant(samples.low), p.constant(samples.weight)]
    return [p.map((target,), value) for value in _samples(p, d, size, (target,))]


def _nearest_pixels(
    p: Program, d: ResizeDescriptor, sizes: tuple[Size, Size], targets: tuple[Size, Size]
) -> View:
    if is_fixed(*sizes, *targets):
        rows, columns = (sample_positions(d, *pair).low for pair in zip(sizes, targets, strict=True))
        return p.constant(np.add.outer(rows * sizes[1], columns))
    row, column = _samples(p, d, sizes[0], (targets[0], 1))[0], _samples(p, d, sizes[1], targets[1:])[0]
    return p.map(targets, row * sized(sizes[1], I32) + column)


def _repeats(d: ResizeDescriptor, size: Size, target: Size) -> int:
    """How often each pixel comes in a row, or 0 if that varies. A power of two makes positions exact."""
    times = typical(target) // typical(size)
    exact = times & times - 1 == 0 and not (d.align_corners or d.fixed_point_positions)
    return times if exact and same(target, times * size) and size < _EXACT_POSITIONS // max(times, 1) else 0


@lowers(LayerType.Resize)
def _resize(p: Program, d: ResizeDescriptor, out: TensorInfo, x: Operand) -> View:
    image = channels_last(x.view, d.data_layout)
    batch, height, width, channels = image.shape
    rows, columns = split_image(d.data_layout, out)[1]
    shape = (batch, rows, columns, channels)
    if d.method is ResizeMethod.NearestNeighbor:
        down, across = _repeats(d, height, rows), _repeats(d, width, columns)
        if down and across and channels >= _FEWEST_REPEATED:  # a map, which fuses with what reads it
            cells = image.reshape((batch, height, 1, width, 1, channels))
            cells = cells.broadcast((batch, height, down, width, across, channels))
            repeated = p.store(p.empty(cells.shape, name_of(out.dtype)), requantize(x.viewed(cells), out))
            return in_layout(repeated.reshape(shape), d.data_layout)
        pixels = p.reshape(
            p.map(image.shape, requantize(x.viewed(image), out)), (batch, height * width, channels)
        )
        picked = p.gather(pixels, 1, _nearest_pixels(p, d, (height, width), (rows, columns)))
        return in_layout(picked, d.data_layout)
    if x.info.data_type is DataType.BFloat16:
        image = p.map(image.shape, x.viewed(image).real)
    tables = *_tables(p, d, height, rows), *_tables(p, d, width, columns)
    value = ex.load(p.produce(Bilinear, shape, F32, p.dense(image), x.info.offset, *tables))
    if out.data_type.is_quantized:
        value = from_steps(value * ex.scalar(multiplier(x.info.scale / out.scale), F32), out)
    else:
        value = encode(value, out)
    return in_layout(p.map(shape, value), d.data_layout)


@lowers(LayerType.Resample)
def _resample(p: Program, d: ResampleDescriptor, out: TensorInfo, *operands: Operand) -> View:
    return p.produce(Resample, out.shape, I32, d, *(p.dense(operand.view) for operand in operands))
