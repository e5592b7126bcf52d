"""Convolutions and matrix products, against sums written out pixel by pixel."""

import numpy as np
from conformance import F16, F32, I32, I64, Case, encoded, random, s8, s16, stored, u8

import armnn_py as ann
from armnn_py import DataLayout, LayerType

NHWC = {"data_layout": DataLayout.NHWC}


def convolve(x, w, strides=(1, 1), dilations=(1, 1), pads=((0, 0), (0, 0)), groups=1):
    """x [N, H, W, C] and w [O, KH, KW, C / groups]."""
    x = np.pad(x, [(0, 0), *pads, (0, 0)])
    spans = [d * (k - 1) + 1 for d, k in zip(dilations, w.shape[1:3], strict=True)]
    sizes = [(n - span) // s + 1 for n, span, s in zip(x.shape[1:3], spans, strides, strict=True)]
    out = np.zeros((len(x), *sizes, len(w)))
    grouped = w.reshape(groups, -1, *w.shape[1:])
    for row, column in np.ndindex(*sizes):
        top, left = row * strides[0], column * strides[1]
        patch = x[:, top : top + spans[0] : dilations[0], left : left + spans[1] : dilations[1]]
        patch = patch.reshape(*patch.shape[:3], groups, -1)
        out[:, row, column] = np.einsum("nhwgc,gohwc->ngo", patch, grouped).reshape(len(x), -1)
    return out


def geometry_fields(strides=(1, 1), dilations=(1, 1), pads=((0, 0), (0, 0))):
    names = (
        "stride_y",
        "stride_x",
        "dilation_y",
        "dilation_x",
        "pad_top",
        "pad_bottom",
        "pad_left",
        "pad_right",
    )
    return dict(zip(names, (*strides, *dilations, *pads[0], *pads[1]), strict=True))


def operands(rng, mode, x_shape, w_shape, channel_axis, constant=True):
    """x, weights and bias in one of the converter's modes."""
    channels = w_shape[channel_axis]
    per_channel = s8(rng.uniform(0.002, 0.02, channels), 0, channel_axis)
    x_type, w_type = {
        "f32": (F32, F32),
        "f16": (F16, F16),
        "u8": (u8(0.02, 117), u8(0.01, 151)),
        "s8": (s8(0.02, -7), per_channel),
        "s16": (s16(1e-4), per_channel),
    }[mode]
    x, w = random(rng, x_shape, x_type), random(rng, w_shape, w_type, constant)
    if x_type.quantization is None:
        bias = random(rng, channels, x_type, constant)
        return x, w, bias, bias.real
    bias = stored(rng.integers(-5000, 5000, channels), I64 if mode == "s16" else I32, constant)
    return x, w, bias, bias.stored * x.info.scale * np.array(w.info.scale)


def result(real, x):
    """The real result in x's type, with a scale that saturates its largest values."""
    data_type = x.element.data_type
    if not data_type.is_quantized:
        return encoded(real, x.element)
    scale = max(np.abs(real).max(), 1e-3) * 1.6 / 2 ** (8 * data_type.dtype.itemsize)
    return encoded(real, ann.ElementType(data_type, scale, x.info.offset))


def convolution(
    rng, mode, x_shape, filters, kernel, groups=1, clamp=None, constant=True, nchw=False, **geometry
):
    x, w, bias, real_bias = operands(
        rng, mode, x_shape, (filters, *kernel, x_shape[3] // groups), 0, constant
    )
    real = convolve(x.real, w.real, groups=groups, **geometry) + real_bias
    out = result(np.clip(real, *clamp) if clamp else real, x)
    if nchw:
        x, w, out = (t._replace(stored=t.stored.transpose(0, 3, 1, 2).copy()) for t in (x, w, out))
    layout = {} if nchw else NHWC
    d = ann.Convolution2dDescriptor(groups=groups, clamp=clamp, **layout, **geometry_fields(**geometry))
    name = f"conv-{mode}-{x_shape}-{filters}x{kernel}-g{groups}-{'const' if constant else 'input'}"
    return Case(name, LayerType.Convolution2d, d, [x, w, bias], [out], steps=1)


def depthwise(rng, mode, x_shape, kernel, multiplier=1, clamp=None, constant=True, nchw=False, **geometry):
    x, w, bias, real_bias = operands(rng, mode, x_shape, (1, *kernel, x_shape[3] * multiplier), 3, constant)
    real = convolve(x.real, w.real.transpose(3, 1, 2, 0), groups=x_shape[3], **geometry) + real_bias
    out = result(np.clip(real, *clamp) if clamp else real, x)
    if nchw:
        x, out = (t._replace(stored=t.stored.transpose(0, 3, 1, 2).copy()) for t in (x, out))
    d = ann.DepthwiseConvolution2dDescriptor(
        clamp=clamp, **({} if nchw else NHWC), **geometry_fields(**geometry)
    )
    name = f"depthwise-{mode}-{x_shape}-{kernel}-m{multiplier}-{'const' if constant else 'input'}"
    return Case(name, LayerType.DepthwiseConvolution2d, d, [x, w, bias], [out], steps=1)


def fully_connected(rng, mode, rows, depth, units, transposed=True, constant=True):
    shape, axis = ((units, depth), 0) if transposed else ((depth, units), 1)
    x, w, bias, real_bias = operands(rng, mode, (rows, depth), shape, axis, constant)
    real = x.real @ (w.real.T if transposed else w.real) + real_bias
    d = ann.FullyConnectedDescriptor(transpose_weight_matrix=transposed)
    name = f"fc-{mode}-{rows}x{depth}x{units}-{'const' if constant else 'input'}"
    return Case(name, LayerType.FullyConnected, d, [x, w, bias], [result(real, x)], steps=1)


def batch_matmul(rng, element, a_shape, b_shape, **flags):
    a, b = random(rng, a_shape, element), random(rng, b_shape, element)
    left = a.real.swapaxes(-1, -2) if flags.get("transpose_x") or flags.get("adjoint_x") else a.real
    right = b.real.swapaxes(-1, -2) if flags.get("transpose_y") or flags.get("adjoint_y") else b.real
    name = f"matmul-{element.data_type.name}-{a_shape}-{b_shape}"
    d = ann.BatchMatMulDescriptor(**flags)
    return Case(name, LayerType.BatchMatMul, d, [a, b], [result(left @ right, a)], steps=1)


def known_answers():
    counts = np.array([2, 3, 3, 3, 2])
    yield Case(
        "conv-3-to-45-channels",
        LayerType.Convolution2d,
        ann.Convolution2dDescriptor(**NHWC, **geometry_fields(pads=((1, 1), (1, 1)))),
        [stored(np.full((1, 5, 5, 3), 0.1)), stored(np.ones((45, 3, 3, 3)), constant=True)],
        [stored(np.broadcast_to(0.3 * np.outer(counts, counts)[None, :, :, None], (1, 5, 5, 45)))],
    )
    yield Case(
        "depthwise-scales-follow-channels",
        LayerType.DepthwiseConvolution2d,
        ann.DepthwiseConvolution2dDescriptor(**NHWC),
        [stored([[[[1, 1]]]], s8()), stored([[[[1, 1]]]], s8([1, 10], 0, 3), constant=True)],
        [stored([[[[1, 10]]]], s8())],
    )
    for constant in (True, False):
        inputs = [stored([[255, 255]], u8()), stored([[127], [127]], s8(), constant)]
        yield Case(
            f"no-16-bit-saturation-{constant}",
            LayerType.FullyConnected,
            None,
            inputs,
            [stored([[64770]], I32)],
        )
    halves = [stored([[1], [3], [5], [-1], [-3]], s8()), stored([[1]], s8(), constant=True)]
    yield Case(
        "halves-to-even",
        LayerType.FullyConnected,
        None,
        halves,
        [stored([[1], [3], [3], [1], [-1]], s8(2, 1))],
    )
    inputs = [stored([[100, 100]], s8()), stored([[100], [100]], s8(), True), stored([2**31 - 5], I32, True)]
    yield Case("bias-does-not-wrap", LayerType.FullyConnected, None, inputs, [stored([[64]], s8(2.0**25))])
    inputs = [stored([[np.nan, 1], [np.inf, 1]]), stored([[1], [1]], constant=True)]
    relu = ann.FullyConnectedDescriptor(clamp=(0, np.inf))
    yield Case("nan-survives-clamp", LayerType.FullyConnected, relu, inputs, [stored([[np.nan], [np.inf]])])
    inputs = [stored(np.zeros((2, 0))), stored(np.zeros((0, 3)))]
    yield Case("empty-depth", LayerType.BatchMatMul, None, inputs, [stored(np.zeros((2, 3)))])


def cases():
    rng = np.random.default_rng(1)
    same = ((1, 1), (1, 1))
    yield from known_answers()
    for mode in ("f32", "u8", "s8"):
        yield convolution(
            rng, mode, (1, 15, 17, 3), 32, (3, 3), strides=(2, 2), pads=((0, 1), (0, 1)), clamp=(0, 6)
        )
        yield convolution(rng, mode, (2, 7, 9, 17), 65, (3, 3), pads=same)
        yield convolution(rng, mode, (1, 18, 21, 32), 48, (3, 3), pads=same)
        yield convolution(rng, mode, (1, 7, 7, 33), 24, (1, 1))
        yield convolution(rng, mode, (1, 8, 9, 16), 7, (1, 1), strides=(2, 2))
        yield convolution(
            rng, mode, (1, 12, 11, 5), 9, (2, 3), strides=(1, 3), dilations=(3, 2), pads=((4, 0), (1, 6))
        )
        yield convolution(rng, mode, (1, 6, 6, 12), 18, (3, 3), groups=3, pads=same)
        yield convolution(rng, mode, (2, 5, 6, 4), 8, (3, 2), groups=4, nchw=True)
        yield convolution(rng, mode, (1, 6, 5, 7), 19, (3, 3), constant=False, nchw=True, pads=same)
        yield depthwise(rng, mode, (1, 14, 15, 32), (3, 3), pads=same, clamp=(0, 6))
        yield depthwise(rng, mode, (2, 9, 12, 19), (3, 3), strides=(2, 2), pads=((0, 1), (1, 1)))
        yield depthwise(rng, mode, (1, 11, 11, 3), (5, 5), dilations=(2, 2), pads=((4, 4), (4, 4)), nchw=True)
        yield depthwise(rng, mode, (1, 4, 30, 6), (2, 17), multiplier=3, strides=(1, 2), constant=False)
        yield depthwise(rng, mode, (1, 6, 6, 1), (3, 3), multiplier=8)
        for rows, depth, units in (
            (1, 1, 1),
            (1, 130, 67),
            (5, 31, 16),
            (6, 64, 64),
            (13, 65, 129),
            (70, 9, 8),
        ):
            yield fully_connected(rng, mode, rows, depth, units)
        yield fully_connected(rng, mode, 7, 19, 21, transposed=False, constant=False)
    for mode in ("f16", "s16"):
        yield convolution(rng, mode, (1, 6, 7, 9), 17, (3, 3), pads=same)
        yield depthwise(rng, mode, (1, 6, 7, 17), (3, 3), pads=same)
        yield fully_connected(rng, mode, 3, 700, 19)
    for element in (F32, F16, s8(0.05, 3), u8(0.05, 130), s16(1e-3), I32, I64):
        yield batch_matmul(rng, element, (2, 1, 7, 9), (3, 9, 18))
    yield batch_matmul(rng, F32, (3, 33, 20), (3, 37, 33), transpose_x=True, adjoint_y=True)
    yield batch_matmul(rng, F32, (2, 3, 5, 4), (4, 6))
