"""Pooling and Resize, against one window or one sample at a time."""

import itertools
import math
from fractions import Fraction

import numpy as np
from conformance import (
    BF16,
    F16,
    F32,
    INF,
    NAN,
    REAL,
    S8,
    U8,
    case,
    channels_first,
    encoded,
    fitted,
    random,
    stored,
)

import armnn_py as ann
from armnn_py import DataLayout, LayerType, OutputShapeRounding, PaddingMethod, PoolingAlgorithm, ResizeMethod

NAMES = (("depth", "z", "front", "back"), ("height", "y", "top", "bottom"), ("width", "x", "left", "right"))


def starts(size, kernel, stride, pads, dilation, ceiling):
    count = (math.ceil if ceiling else math.floor)(
        (size + sum(pads) - dilation * (kernel - 1) - 1) / stride
    ) + 1
    every = [i * stride - pads[0] for i in range(count)]
    return every[:-1] if ceiling and every[-1] >= size else every


def pooling(rng, element, kind, shape, axes, counts_padding=False, ceiling=False, nchw=False, rescale=True):
    """`axes` has (kernel, stride, pads, dilation) for each spatial axis."""
    x, sizes = random(rng, shape, element), shape[1:-1]
    origins = [starts(size, *axis, ceiling) for size, axis in zip(sizes, axes, strict=True)]
    real, image = np.zeros((shape[0], *map(len, origins), shape[-1])), x.real
    for position in np.ndindex(*real.shape[1:-1]):
        inside, divisor = [], 1
        for i, origin, size, (kernel, _, pads, dilation) in zip(position, origins, sizes, axes, strict=True):
            cells = range(origin[i], origin[i] + kernel * dilation, dilation)
            inside.append([cell for cell in cells if 0 <= cell < size])
            divisor *= sum(cell < size + pads[1] for cell in cells) if counts_padding else len(inside[-1])
        if seen := [image[:, *cell] for cell in itertools.product(*inside)]:
            real[:, *position] = {
                PoolingAlgorithm.Max: np.max(seen, 0),
                PoolingAlgorithm.Average: np.sum(seen, 0) / divisor,
                PoolingAlgorithm.L2: np.sqrt(np.square(seen).sum(0) / divisor),
            }[kind]
    fields = {
        "pool_type": kind,
        "padding_method": PaddingMethod.IgnoreValue if counts_padding else PaddingMethod.Exclude,
        "output_shape_rounding": OutputShapeRounding.Ceiling if ceiling else OutputShapeRounding.Floor,
        "data_layout": DataLayout[("NC{}" if nchw else "N{}C").format("DHW"[-len(axes) :])],
    }
    for (extent, letter, before, after), (kernel, stride, pads, dilation) in zip(
        NAMES[-len(axes) :], axes, strict=True
    ):
        fields |= {f"pool_{extent}": kernel, f"stride_{letter}": stride, f"dilation_{letter}": dilation}
        fields |= {f"pad_{before}": pads[0], f"pad_{after}": pads[1]}
    y = fitted(real, x) if rescale else encoded(real, element)
    x, y = map(channels_first, (x, y)) if nchw else (x, y)
    if len(axes) == 3:
        return case(kind.name, LayerType.Pooling3d, ann.Pooling3dDescriptor(**fields), [x], y, steps=1)
    return case(kind.name, LayerType.Pooling2d, ann.Pooling2dDescriptor(**fields), [x], y, steps=1)


def poolings(rng, element, kind):
    same, halving = (3, 1, (1, 1), 1), (2, 2, (0, 0), 1)
    yield pooling(rng, element, kind, (1, 8, 9, 16), [halving] * 2, rescale=False)
    yield pooling(rng, element, kind, (2, 5, 6, 19), [same] * 2, rescale=False)
    yield pooling(rng, element, kind, (1, 7, 7, 67), [(7, 1, (0, 0), 1)] * 2, rescale=False)
    yield pooling(
        rng, element, kind, (1, 6, 9, 3), [(3, 2, (1, 1), 1), (2, 3, (0, 1), 2)], True, True, nchw=True
    )
    yield pooling(rng, element, kind, (1, 3, 3, 1), [(2, 1, (3, 0), 1), (1, 2, (0, 2), 1)])
    yield pooling(rng, element, kind, (2, 4, 5, 4, 5), [same, halving, same], counts_padding=True)


def sample(i, size, target, method, corners, centres):
    """The two pixels and the weight of the second, in exact fractions."""
    step = Fraction(size - 1, target - 1) if corners and target > 1 else Fraction(size, target)
    position = (i + Fraction(centres, 2)) * step
    if method is ResizeMethod.NearestNeighbor:
        return (min(math.floor(position + Fraction(corners, 2)), size - 1),) * 2 + (0,)
    position = min(max(position - Fraction(centres, 2), 0), size - 1)
    return math.floor(position), math.ceil(position), float(position % 1)


def resize(rng, element, method, shape, target, corners=False, centres=False, nchw=False):
    x = random(rng, shape, element)
    real = x.real
    for axis, count in enumerate(target, 1):
        samples = [sample(i, shape[axis], count, method, corners, centres) for i in range(count)]
        real = np.stack([real.take(a, axis) * (1 - w) + real.take(b, axis) * w for a, b, w in samples], axis)
    y = fitted(real, x) if method is ResizeMethod.Bilinear else encoded(real, element)
    x, y = map(channels_first, (x, y)) if nchw else (x, y)
    d = ann.ResizeDescriptor(
        target_height=target[0],
        target_width=target[1],
        method=method,
        align_corners=corners,
        half_pixel_centers=centres,
        data_layout=DataLayout.NCHW if nchw else DataLayout.NHWC,
    )
    return case(f"{method.name}-to-{target}", LayerType.Resize, d, [x], y, steps=1)


def resizes(rng, element, method):
    yield resize(rng, element, method, (2, 3, 4, 17), (6, 16))
    yield resize(rng, element, method, (1, 5, 3, 21), (9, 17), corners=True)
    yield resize(rng, element, method, (1, 9, 5, 3), (4, 8), centres=True, nchw=True)
    yield resize(rng, element, method, (1, 1, 6, 1), (3, 1), corners=True)
    yield resize(rng, element, method, (1, 4, 4, 64), (8, 8), centres=True)


def known_answers():
    row = {"pool_height": 1, "stride_y": 1, "pool_width": 3, "stride_x": 2, "pad_left": 1, "pad_right": 1}
    d = ann.Pooling2dDescriptor(
        pool_type=PoolingAlgorithm.Average,
        padding_method=PaddingMethod.IgnoreValue,
        output_shape_rounding=OutputShapeRounding.Ceiling,
        **row,
    )
    yield case("overhang", LayerType.Pooling2d, d, [stored([[[[6] * 6]]])], stored([[[[4, 6, 6, 3]]]]))
    x = stored([[[[-INF, -INF, 1, NAN, 2, -5, -3, -4]]]])
    yield case(
        "nan", LayerType.Pooling2d, ann.Pooling2dDescriptor(**row), [x], stored([[[[-INF, NAN, NAN, -3]]]])
    )
    far = dict.fromkeys(("pad_left", "pad_right", "pad_top", "pad_bottom"), 2**18)
    far |= {"pool_height": 2**19 + 1, "pool_width": 2**19 + 1, "stride_x": 1, "stride_y": 1}
    d = ann.Pooling2dDescriptor(pool_type=PoolingAlgorithm.Average, **far)
    yield case(
        "far", LayerType.Pooling2d, d, [stored([[[[1, 5], [4, 2]]]])], stored(np.full((1, 1, 2, 2), 3))
    )
    # Positions are multiples of 341 / 1024.
    d = ann.ResizeDescriptor(
        target_height=1, target_width=6, method=ResizeMethod.Bilinear, fixed_point_positions=True
    )
    yield case(
        "fixed-point",
        LayerType.Resize,
        d,
        [stored([[[[0, 1024]]]])],
        stored([[[[0, 341, 682, 1023, 1024, 1024]]]]),
    )
    d = ann.Pooling2dDescriptor(pool_height=2, pool_width=2)
    yield case("zero-strides", LayerType.Pooling2d, d, [stored([[[[1, 4], [3, 2]]]])], stored([[[[4]]]]))
    yield case(
        "no-images", LayerType.Pooling2d, d, [stored(np.zeros((0, 1, 2, 2)))], stored(np.zeros((0, 1, 1, 1)))
    )


def cases():
    rng = np.random.default_rng(8)
    yield from known_answers()
    for element, kind in (
        *itertools.product([F32], PoolingAlgorithm),
        (U8, PoolingAlgorithm.Average),
        (S8, PoolingAlgorithm.Max),
    ):
        yield from poolings(rng, element, kind)
    yield pooling(rng, F16, PoolingAlgorithm.Max, (1, 4, 4, 9), [(2, 2, (0, 0), 1)] * 2)
    for element, method in itertools.product((F32, U8), ResizeMethod):
        yield from resizes(rng, element, method)


def sweep():
    rng = np.random.default_rng(9)
    for element, kind in itertools.product(REAL, PoolingAlgorithm):
        yield from poolings(rng, element, kind)
        for spatial in (2, 3):
            axes = [
                (*rng.integers(1, 4, 2).tolist(), rng.integers(0, 3, 2).tolist(), int(rng.integers(1, 3)))
                for _ in range(spatial)
            ]
            shape = (2, *rng.integers(5, 8, spatial).tolist(), 3)
            yield pooling(rng, element, kind, shape, axes, *(rng.random(3) < 0.5).tolist())
    for element, method in itertools.product(REAL, ResizeMethod):
        yield from resizes(rng, element, method)
    d = ann.ResizeDescriptor(target_height=1, target_width=4, method=ResizeMethod.Bilinear)
    x, y = stored([[[[0x3F80, 0x4040]]]], BF16), stored([[[[0x3F80, 0x4000, 0x4040, 0x4040]]]], BF16)
    yield case("one-to-three", LayerType.Resize, d, [x], y)
