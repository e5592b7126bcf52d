"""Convolutions and matrix products, against sums written out pixel by pixel."""

import itertools

import numpy as np
from conformance import (
    F16,
    F32,
    I32,
    I64,
    SYMMETRIC_8,
    Case,
    case,
    channels_first,
    encoded,
    random,
    s8,
    s16,
    stored,
    u8,
)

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
        "i32": (I32, I32),
        "i64": (I64, I64),
        "u8": (u8(0.02, 117), u8(0.01, 151)),
        "s8": (s8(0.02, -7), per_channel),
        "offsets": (
            u8(0.02, 117),
            s8(per_channel.quantization.scale, np.arange(channels) % 7 - 3, channel_axis),
        ),
        "symmetric": (SYMMETRIC_8, SYMMETRIC_8),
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
        x, w, out = map(channels_first, (x, w, out))
    layout = {} if nchw else NHWC
    d = ann.Convolution2dDescriptor(
        bias_enabled=True, groups=groups, clamp=clamp, **layout, **geometry_fields(**geometry)
    )
    name = f"conv-{mode}-{x_shape}-{filters}x{kernel}-g{groups}-{'const' if constant else 'input'}"
    return Case(name, LayerType.Convolution2d, d, [x, w, bias], [out], steps=1)


def depthwise(rng, mode, x_shape, kernel, multiplier=1, clamp=None, constant=True, nchw=False, **geometry):
    x, w, bias, real_bias = operands(rng, mode, x_shape, (1, *kernel, x_shape[3] * multiplier), 3, constant)
    real = convolve(x.real, w.real.transpose(3, 1, 2, 0), groups=x_shape[3], **geometry) + real_bias
    out = result(np.clip(real, *clamp) if clamp else real, x)
    if nchw:
        x, out = map(channels_first, (x, out))
    d = ann.DepthwiseConvolution2dDescriptor(
        bias_enabled=True, clamp=clamp, **({} if nchw else NHWC), **geometry_fields(**geometry)
    )
    name = f"depthwise-{mode}-{x_shape}-{kernel}-m{multiplier}-{'const' if constant else 'input'}"
    return Case(name, LayerType.DepthwiseConvolution2d, d, [x, w, bias], [out], steps=1)


def transpose_convolution(
    rng,
    mode,
    x_shape,
    filters,
    kernel,
    groups=1,
    extra=None,
    clamp=None,
    constant=True,
    nchw=False,
    **geometry,
):
    """Each input pixel adds the kernel at its place. `extra` rows and columns make a stated output shape."""
    x, w, bias, real_bias = operands(
        rng, mode, x_shape, (filters, *kernel, x_shape[3] // groups), 0, constant
    )
    fields = geometry_fields(**geometry)
    strides, dilations, pads = np.split(np.reshape(list(fields.values()), (4, 2)), (1, 2))
    sizes = ((np.array(x_shape[1:3]) - 1) * strides + (np.array(kernel) - 1) * dilations + 1)[0] - pads.sum(1)
    real = np.zeros((x_shape[0], *sizes + (extra or 0), filters)) + real_bias
    image, weights = x.real.reshape(*x_shape[:3], groups, -1), w.real.reshape(groups, -1, *w.stored.shape[1:])
    for pixel, tap in itertools.product(np.ndindex(*x_shape[1:3]), np.ndindex(*kernel)):
        target = (pixel * strides + tap * dilations)[0] - pads[:, 0]
        if (target >= 0).all() and (target < real.shape[1:3]).all():
            sums = np.einsum("ngc,goc->ngo", image[:, *pixel], weights[:, :, *tap])
            real[:, *target] += sums.reshape(-1, filters)
    out = result(np.clip(real, *clamp) if clamp else real, x)
    x, w, out = map(channels_first, (x, w, out)) if nchw else (x, w, out)
    fields |= {"output_shape_enabled": True, "output_shape": out.stored.shape} if extra else {}
    d = ann.TransposeConvolution2dDescriptor(
        bias_enabled=True, groups=groups, clamp=clamp, **({} if nchw else NHWC), **fields
    )
    return case(f"{mode}-{kernel}", LayerType.TransposeConvolution2d, d, [x, w, bias], out, steps=1)


def convolution3d(
    rng,
    mode,
    x_shape,
    filters,
    kernel,
    along_depth=(1, 1, (0, 0)),
    groups=1,
    constant=True,
    ncdhw=False,
    **geometry,
):
    """A sum of 2-D convolutions. `along_depth` is stride, dilation and pads."""
    x, w, bias, real_bias = operands(
        rng, mode, x_shape, (*kernel, x_shape[4] // groups, filters), 4, constant
    )
    stride, dilation, pads = along_depth
    volume, weights = np.pad(x.real, [(0, 0), pads, *[(0, 0)] * 3]), np.moveaxis(w.real, -1, 1)
    planes = [
        sum(
            convolve(volume[:, z + i * dilation], weights[i], groups=groups, **geometry)
            for i in range(kernel[0])
        )
        for z in range(0, volume.shape[1] - dilation * (kernel[0] - 1), stride)
    ]
    clamp = (-np.inf, 6) if groups > 1 else None
    out = result(np.clip(np.stack(planes, 1) + real_bias, *clamp or (None, np.inf)), x)
    x, out = map(channels_first, (x, out)) if ncdhw else (x, out)
    d = ann.Convolution3dDescriptor(
        bias_enabled=True,
        clamp=clamp,
        stride_z=stride,
        dilation_z=dilation,
        pad_front=pads[0],
        pad_back=pads[1],
        groups=groups,
        data_layout=DataLayout.NCDHW if ncdhw else DataLayout.NDHWC,
        **geometry_fields(**geometry),
    )
    return case(f"{mode}-{kernel}", LayerType.Convolution3d, d, [x, w, bias], out, steps=1)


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
    yield from far_windows()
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
    for mode in ("f32", "s8"):
        yield transpose_convolution(rng, mode, (1, 5, 6, 9), 17, (2, 2), strides=(2, 2))
        yield transpose_convolution(rng, mode, (2, 4, 5, 7), 5, (4, 3), strides=(2, 2), pads=((1, 1), (0, 1)))
        yield convolution3d(rng, mode, (2, 4, 5, 6, 3), 17, (3, 3, 3), (1, 1, (1, 1)), pads=same)


def far_windows():
    """Nothing may grow with the padding or the stride."""
    far, x, w = (
        1 << 18,
        stored(np.arange(6).reshape(1, 2, 3, 1)),
        stored(np.arange(1, 10).reshape(1, 3, 3, 1), constant=True),
    )
    fields = geometry_fields(dilations=(far, far), pads=((far, far), (far, far))) | NHWC
    yield case(
        "far", LayerType.Convolution2d, ann.Convolution2dDescriptor(**fields), [x, w], stored(x.real * 5)
    )
    d = ann.DepthwiseConvolution2dDescriptor(**fields)
    yield case("far", LayerType.DepthwiseConvolution2d, d, [x, w], stored(x.real * 5))
    fields = geometry_fields(strides=(far, far), pads=((0, 1), (0, 0))) | NHWC
    yield case(
        "far-stride",
        LayerType.Convolution2d,
        ann.Convolution2dDescriptor(**fields),
        [x, w],
        stored([[[[70]]]]),
    )
    d = ann.TransposeConvolution2dDescriptor(output_shape_enabled=True, output_shape=(1, 1, 4, 1), **fields)
    inputs = [stored(x.real + 2), w]
    yield case("far-stride", LayerType.TransposeConvolution2d, d, inputs, stored([[[[2], [4], [6], [0]]]]))


def random_geometry(rng):
    strides, dilations, pads = rng.integers(1, 5, 2), rng.choice([1, 1, 2, 3], 2), rng.integers(0, 3, (2, 2))
    return {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}


def sweep():
    rng = np.random.default_rng(16)
    for mode, _ in itertools.product(("f32", "f16", "u8", "s8", "offsets", "symmetric", "s16"), range(8)):
        groups, per_group, multiplier = rng.integers(1, 4, 3).tolist()
        channels, filters = groups * per_group, groups * (multiplier + (groups == 1))
        constant, first, clamped = (rng.random(3) < 0.5).tolist()
        kernel, clamp = tuple(rng.integers(1, 5, 2).tolist()), (-0.5, 2) if clamped else None
        options = {"clamp": clamp, "constant": constant, "nchw": first, **random_geometry(rng)}
        yield convolution(rng, mode, (2, 10, 11, channels), filters, kernel, groups, **options)
        yield depthwise(rng, mode, (2, 10, 11, channels + 1), kernel, multiplier, **options)
        for extra in (None, (0, 5), (-1, 1)):
            options |= random_geometry(rng)
            yield transpose_convolution(
                rng, mode, (2, 6, 7, channels), filters, kernel, groups, extra, **options
            )
        along_depth = (per_group, multiplier, (groups - 1, 1))
        yield convolution3d(
            rng, mode, (2, 5, 10, 10, channels), filters, (2, *kernel), along_depth, groups, constant, first,
            **random_geometry(rng),
        )  # fmt: skip
        yield fully_connected(rng, mode, groups, 7 * per_group, filters, first, constant)
    for mode in ("i32", "i64"):
        yield convolution(rng, mode, (1, 5, 5, 3), 4, (3, 3))
        yield depthwise(rng, mode, (1, 5, 5, 3), (3, 3))
        yield transpose_convolution(rng, mode, (1, 5, 5, 3), 4, (3, 3), strides=(2, 2))
        yield convolution3d(rng, mode, (1, 3, 5, 5, 3), 4, (2, 2, 2))
        yield fully_connected(rng, mode, 3, 20, 17)
    for shape, dilation, stride in itertools.product(((1, 1, 1, 5), (1, 2, 5, 5)), (1, 3), (1, 2, 7)):
        wide = {"dilations": (dilation, 2), "strides": (stride, 1), "pads": ((4, 3), (2, 3))}
        yield convolution(rng, "s8", shape, 4, (3, 3), **wide)
        yield depthwise(rng, "f32", shape, (3, 3), **wide)
    x, w = random(rng, (2, 3, 4)), random(rng, (4, 5))
    for keep_dims in (False, True):
        d = ann.FullyConnectedDescriptor(keep_dims=keep_dims, bias_enabled=False, constant_weights=False)
        real = x.real @ w.real if keep_dims else x.real.reshape(6, 4) @ w.real
        yield case(f"keep-{keep_dims}", LayerType.FullyConnected, d, [x, w], stored(real))
    yield batch_matmul(rng, F32, (2, 1, 2, 1, 3, 4), (3, 1, 2, 5, 3), adjoint_x=True, transpose_y=True)
    yield batch_matmul(rng, F32, (0, 3, 4), (4, 2))
    a, b = random(rng, (2, 3, 4, 5)), random(rng, (2, 4, 6, 5))
    d = ann.BatchMatMulDescriptor(data_layout_x=DataLayout.NHWC, data_layout_y=DataLayout.NHWC)
    yield case("nhwc", LayerType.BatchMatMul, d, [a, b], stored(np.einsum("nikc,nkjc->nijc", a.real, b.real)))
