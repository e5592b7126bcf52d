"""Softmax and the normalizations, against their formulas in float64."""

import itertools

import numpy as np
from conformance import (
    F16,
    F32,
    INF,
    NAN,
    REAL,
    S8,
    S16,
    U8,
    case,
    channels_first,
    encoded,
    fitted,
    random,
    s8,
    s16,
    stored,
    u8,
)

import armnn_py as ann
from armnn_py import DataLayout, LayerType
from armnn_py import NormalizationAlgorithmChannel as Channel
from armnn_py import NormalizationAlgorithmMethod as Method

PROBABILITIES = {U8: u8(1 / 256), S8: s8(1 / 256, -128), S16: s16(2**-15)}


def softmax(rng, element, shape, axis=-1, beta=1.0, log=False, output=None):
    x = random(rng, shape, element)
    powers = np.exp(beta * x.real)
    real = powers / powers.sum(axis, keepdims=True)
    y = fitted(np.log(real), x) if log else encoded(real, output or PROBABILITIES.get(element, element))
    layer_type = LayerType.LogSoftmax if log else LayerType.Softmax
    return case(f"{axis}-{beta}", layer_type, ann.SoftmaxDescriptor(beta, axis), [x], y, steps=1)


def softmaxes(rng, element, log):
    for columns in (1, 2, 15, 16, 17, 65, 1001):
        yield softmax(rng, element, (3, columns), log=log)
    yield softmax(rng, element, (2, 5, 7), axis=1, beta=2.5, log=log)
    yield softmax(rng, element, (3, 1, 2, 1, 2, 3), axis=0, beta=-0.5, log=log)
    yield softmax(rng, element, (0, 4), log=log)


def image_case(name, layer_type, descriptor, x, real, nchw, *parameters, **fields):
    y = fitted(real, x)
    x, y = map(channels_first, (x, y)) if nchw else (x, y)
    d = descriptor(data_layout=DataLayout.NCHW if nchw else DataLayout.NHWC, **fields)
    return case(f"{name}-{d.data_layout.name}", layer_type, d, [x, *parameters], y, steps=1)


def batch_normalization(rng, element, shape, nchw=False, constant=True):
    x = random(rng, shape, element)
    mean, variance, beta, gamma = (random(rng, shape[-1], element, constant) for _ in range(4))
    variance = encoded(np.abs(variance.real), element, constant)
    real = gamma.real * (x.real - mean.real) / np.sqrt(variance.real + 0.01) + beta.real
    layer = LayerType.BatchNormalization, ann.BatchNormalizationDescriptor
    return image_case(constant, *layer, x, real, nchw, mean, variance, beta, gamma, eps=0.01)


def standardized(values, axes, eps):
    centred = values - values.mean(axes, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + eps)


def instance_normalization(rng, element, shape, nchw=False):
    x = encoded(rng.normal(3, 1, shape), element)
    real = standardized(x.real, tuple(range(1, len(shape) - 1)), 0.01) * 1.5 - 2
    layer = LayerType.InstanceNormalization, ann.InstanceNormalizationDescriptor
    return image_case("scaled", *layer, x, real, nchw, gamma=1.5, beta=-2, eps=0.01)


def layer_normalization(rng, element, shape, axis=-1, parameters=2):
    x = random(rng, shape, element)
    others = [random(rng, shape[axis:], element, constant=True) for _ in range(parameters)]
    gamma, beta = [*(data.real for data in others), *(1, 0)[parameters:]]
    real = standardized(x.real, tuple(range(axis % len(shape), len(shape))), 1e-3) * gamma + beta
    d = ann.LayerNormalizationDescriptor(axis, 1e-3)
    return case(
        f"{axis}-{parameters}", LayerType.LayerNormalization, d, [x, *others], fitted(real, x), steps=1
    )


def l2_normalization(rng, element, shape, nchw=False, eps=1e-12):
    x = random(rng, shape, element)
    real = x.real / np.maximum(np.linalg.norm(x.real, axis=-1, keepdims=True), np.sqrt(eps))
    return image_case(eps, LayerType.L2Normalization, ann.L2NormalizationDescriptor, x, real, nchw, eps=eps)


def local_normalization(rng, element, channel, method, size, beta, nchw=False):
    x = random(rng, (2, 4, 5, 7), element)
    values, real = x.real, np.zeros(x.stored.shape)
    for n, *position in np.ndindex(*real.shape):
        radii = (0, 0, size // 2) if channel is Channel.Across else (size // 2, size // 2, 0)
        seen = values[n, *(slice(max(i - r, 0), i + r + 1) for i, r in zip(position, radii, strict=True))]
        spread = np.square(seen - seen.mean() if method is Method.LocalContrast else seen).sum()
        real[n, *position] = values[n, *position] / (2 + 0.3 * spread) ** beta
    fields = {"norm_channel_type": channel, "norm_method_type": method, "norm_size": size, "beta": beta}
    layer = LayerType.Normalization, ann.NormalizationDescriptor
    return image_case(f"{channel.name}-{method.name}-{size}", *layer, x, real, nchw, alpha=0.3, k=2, **fields)


def special_values():
    x = stored([[1000, 1000, -INF], [-1000, -1000, -1000], [NAN, 0, 1], [INF, 0, 1], [-INF] * 3])
    expected = np.array([[0.5, 0.5, 0], [1 / 3] * 3, *[[NAN] * 3] * 3])
    yield case("extremes", LayerType.Softmax, None, [x], stored(expected))
    with np.errstate(divide="ignore"):
        yield case("extremes", LayerType.LogSoftmax, None, [x], stored(np.log(expected)))
    x, d = stored([[10_000, 10_002] * 20, [7] * 40]), ann.LayerNormalizationDescriptor(eps=1e-12)
    yield case("large-mean", LayerType.LayerNormalization, d, [x], stored([[-1, 1] * 20, [0] * 40]))


def cases():
    rng = np.random.default_rng(12)
    for element, log in ((F32, False), (F32, True), (U8, False)):
        yield from softmaxes(rng, element, log)
    yield from (softmax(rng, F16, (3, 19)), softmax(rng, S8, (3, 19), log=True))
    yield from special_values()
    for nchw in (False, True):
        yield batch_normalization(rng, F32, (2, 3, 5, 17), nchw, constant=nchw)
        yield instance_normalization(rng, F32, (2, 5, 7, 17), nchw)
        yield l2_normalization(rng, F32, (2, 3, 5, 17), nchw)
    yield from (layer_normalization(rng, F32, (2, 3, columns)) for columns in (2, 15, 16, 17, 768))
    yield layer_normalization(rng, S8, (3, 37))
    yield local_normalization(rng, F32, Channel.Across, Method.LocalBrightness, 5, 0.75)
    yield local_normalization(rng, U8, Channel.Within, Method.LocalBrightness, 3, 0.6)


def sweep():
    rng = np.random.default_rng(13)
    yield softmax(rng, S8, (3, 19), output=s16(2**-15))
    for element in REAL:
        for log in (False, True):
            yield from softmaxes(rng, element, log)
        for shape, nchw in itertools.product(((2, 3, 5, 17), (4, 3), (2, 1, 2, 3, 1)), (False, True)):
            yield batch_normalization(rng, element, shape, nchw, constant=len(shape) != 2)
            yield l2_normalization(rng, element, shape, nchw, eps=4.0 if len(shape) == 2 else 1e-12)
            if element in (F32, F16) and len(shape) > 2:
                yield instance_normalization(rng, element, shape, nchw)
        for parameters, (shape, axis) in enumerate((((1, 5), -1), ((2, 3, 4, 5), 2), ((7, 9), 0))):
            yield layer_normalization(rng, element, shape, axis, parameters)
        for channel, method, (size, beta, nchw) in itertools.product(
            Channel, Method, ((3, 0.5, True), (4, 1.3, False), (99, 0.75, False))
        ):
            yield local_normalization(rng, element, channel, method, size, beta, nchw)
