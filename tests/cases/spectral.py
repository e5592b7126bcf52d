"""Fourier transforms, against the sums that define them."""

import numpy as np
from conformance import F16, F32, case, encoded, random

import armnn_py as ann
from armnn_py import LayerType


def transform(rng, shape, length, windowed=False, element=F32, **options):
    d, inputs = ann.FourierDescriptor(length, **options), [random(rng, shape, element)]
    x, to_real = inputs[0].real @ np.array([1, 1j][: shape[-1]]), d.inverse and d.onesided
    points = length // 2 + 1 if to_real else length
    if d.hop:
        x = np.stack([x[..., at : at + points] for at in range(0, shape[-2] - points + 1, d.hop)], -2)
    x = np.concatenate([x, np.zeros((*x.shape[:-1], points))], -1)[..., :points]
    if windowed:
        inputs.append(random(rng, (points,), element))
        x = x * inputs[1].real
    if to_real:
        x = np.concatenate([x, x[..., 1 : (length + 1) // 2][..., ::-1].conj()], -1)
    waves = np.exp(-2j * np.pi / length * np.outer(range(length), range(length)))
    y = (
        x @ waves.conj() / length
        if d.inverse
        else (x @ waves)[..., : length // 2 + 1 if d.onesided else None]
    )
    expected = encoded(np.stack([y.real] if to_real else [y.real, y.imag], -1), element)
    return case(f"{length}-{'-'.join(options)}", LayerType.Fourier, d, inputs, expected, tolerance=1e-6)


def cases():
    rng = np.random.default_rng(21)
    yield transform(rng, (2, 400, 1), 96, windowed=True, onesided=True, hop=17)
    yield transform(rng, (3, 19, 2), 40, inverse=True, onesided=True)
    yield transform(rng, (17, 25, 2), 21, element=F16, inverse=True)
    yield transform(rng, (2, 37, 1), 37, onesided=True)
    yield transform(rng, (3, 211, 1), 211, onesided=True)


def sweep():
    rng = np.random.default_rng(22)
    yield transform(rng, (3, 1), 1)
    yield transform(rng, (2, 0, 1), 2, onesided=True)
    yield transform(rng, (2, 30, 2), 9, windowed=True, hop=4)
    yield transform(rng, (2, 18, 2), 34, windowed=True, inverse=True, onesided=True)
    yield transform(rng, (2, 8, 2), 15, windowed=True, inverse=True, onesided=True)
