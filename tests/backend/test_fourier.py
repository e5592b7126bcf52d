"""Fourier transforms of every kind of length, against numpy in float64.

With ARMNN_PY_ALL_CASES set, there are more random ones, on the compiled backends above all.
"""

import os

import interpreter
import numpy as np
import pytest
from conformance import relative_error

import armnn_py as ann
from armnn_py import FourierDescriptor, LayerType

FAST = ["CpuAcc", "GpuAcc"]


def network_of(shape, d, window=None, element=ann.DataType.Float32):
    network = ann.Network()
    inputs = [network.add_input("x", ann.TensorInfo(shape, element))]
    inputs += [] if window is None else [network.add_constant(window)]
    d = d(inputs[0].shape) if callable(d) else d
    network.add_output("y", network.add(LayerType.Fourier, inputs, d))
    return network


def expected(x, d, window=None):
    signals = x @ np.array([1.0, 1j][: x.shape[-1]])
    if d.hop:
        signals = np.lib.stride_tricks.sliding_window_view(signals, d.points, -1)[..., :: d.hop, :]
    signals = signals[..., : d.points] * (1 if window is None else window[: signals.shape[-1]])
    if d.inverse and d.onesided:
        return np.fft.irfft(signals, d.length)[..., None]
    y = (np.fft.ifft if d.inverse else np.fft.fft)(signals, d.length)[..., : d.bins]
    return np.stack([y.real, y.imag], -1)


def check(backend, shape, d, windowed=False, **options):
    rng = np.random.default_rng(0)
    x, window = rng.standard_normal(shape, np.float32), rng.random(d.points, np.float32) if windowed else None
    y, wanted = ann.load(network_of(shape, d, window), [backend], **options)(x), expected(x, d, window)
    assert y.shape == wanted.shape and relative_error(y, wanted) < 4e-7, (shape, d)
    if shape[-1] == 1 and y.shape[-1] == 2:
        real_bins = y[..., [0, 0 if d.length % 2 else d.length // 2], 1]
        assert not real_bins.view(np.int32).any(), (shape, d)


def random_transform(seed):
    rng = np.random.default_rng(seed)
    smooth = np.prod(rng.choice([1, 2, 2, 2, 3, 4, 4, 5, 7, 11, 16, 31], rng.integers(1, 5)))
    length = int(rng.choice([smooth, 2 * smooth, rng.integers(1, 40), rng.integers(1, 5000)]))
    hop = int(rng.choice([0, 0, rng.integers(1, 2 * length + 1)])) or None
    d = FourierDescriptor(length, bool(rng.integers(2)), bool(rng.integers(2)), hop)
    points = (
        d.points + hop * rng.integers(20) if hop else rng.choice([d.points, rng.integers(1, 2 * length + 1)])
    )
    batch = [(), (1,), (3,), (2, 9), (17, 1, 2)][rng.integers(3 if length > 3000 or hop else 5)]
    return (*batch, int(points), int(rng.integers(1, 3))), d, bool(rng.integers(2))


def test_the_lowering_of_random_transforms(monkeypatch):
    for seed in range(150):
        for backend in ("CpuRef", interpreter.register(monkeypatch)):
            check(backend, *random_transform(seed))


def test_the_lowering_in_three_passes(monkeypatch):
    monkeypatch.setattr(interpreter.Interpreter, "_offered", {interpreter.primitives.Fourier: 32})
    for seed in range(150, 190):
        check(interpreter.register(monkeypatch), *random_transform(seed))


@pytest.mark.parametrize("seed", range(40 if os.environ.get("ARMNN_PY_ALL_CASES") else 1))
@pytest.mark.parametrize("backend", FAST)
def test_random_transforms(backend, seed):
    check(backend, *random_transform(seed))


@pytest.mark.parametrize("backend", FAST)
@pytest.mark.parametrize(
    ("shape", "d"),
    [
        ((2, 20_000, 1), FourierDescriptor(2048, onesided=True, hop=278)),
        ((1 << 17, 1), FourierDescriptor(1 << 17, onesided=True)),
        ((2, 4099, 2), FourierDescriptor(4099, inverse=True)),
    ],
)
def test_long_transforms_on_two_threads(backend, shape, d):
    check(backend, shape, d, windowed=True, threads=2)


def test_a_frame_is_not_touched_by_its_neighbours(backend):
    x = np.zeros((5, 96, 1), np.float32)
    x[1, 3], x[3, 0] = np.nan, 1e30
    y = ann.load(network_of(x.shape, FourierDescriptor(96, onesided=True)), [backend])(x)
    assert not y[::2].view(np.int32).any() and np.isnan(y[1]).any(-1).all()
    np.testing.assert_allclose(y[3], np.tile([1e30, 0], (49, 1)), atol=1e24)


def test_a_free_length_and_batch(backend):
    network = network_of(("batch", "length", 1), lambda shape: FourierDescriptor(shape[1], onesided=True))
    model = ann.load(network, [backend])
    for shape in (3, 30, 1), (5, 37, 1), (2, 2, 1):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        assert relative_error(model(x), expected(x, FourierDescriptor(shape[1], onesided=True))) < 4e-7


@pytest.mark.parametrize("seed", range(0 if os.environ.get("ARMNN_PY_ALL_CASES") else 5, 10))
def test_the_lowering_of_free_sizes(monkeypatch, seed):
    shape, d, _ = random_transform(seed)
    inverse, onesided, hop = d.inverse, d.onesided, d.hop and 5

    def descriptor(shape):
        return FourierDescriptor(d.length % 50 + 1 if seed % 3 else shape[1], inverse, onesided, hop)

    model = ann.load(
        network_of(("batch", "length", shape[-1]), descriptor), [interpreter.register(monkeypatch)]
    )
    for sizes in (3, 60), (2, 61), (1, 5000), (20, 131), *[(4, 7), (4, 1), (3, 40)] * (not hop):
        x = np.random.default_rng(0).standard_normal((*sizes, shape[-1]), np.float32)
        assert relative_error(model(x), expected(x, descriptor(x.shape))) < 4e-7


def test_float64_is_for_cpuref():
    d, x = FourierDescriptor(50), np.random.default_rng(0).standard_normal((2, 50, 2))
    model = ann.load(network_of(x.shape, d, element=ann.DataType.Float64), ["CpuAcc", "CpuRef"])
    assert model.placement[0].backend == "CpuRef" and relative_error(model(x), expected(x, d)) < 1e-15


@pytest.mark.parametrize(
    ("shape", "d", "window", "words"),
    [
        ((8, 3), FourierDescriptor(8), None, "no signal"),
        ((8,), FourierDescriptor(8), None, "no signal"),
        ((8, 1), FourierDescriptor(0), None, "no signal of length 0"),
        ((8, 1), FourierDescriptor(9, hop=1), None, "frames of 9 by 1"),
        ((8, 1), FourierDescriptor(4, hop=0), None, "frames of 4 by 0"),
        ((8, 1), FourierDescriptor(8), np.ones(7, np.float32), "window of shape"),
    ],
)
def test_what_does_not_fit_is_named(shape, d, window, words):
    with pytest.raises(ann.InvalidArgumentError, match=words):
        network_of(shape, d, window)


@pytest.mark.parametrize("frames", [5, 600])  # the larger table of indices is not folded
def test_frames_that_a_gather_cuts_are_not_copied(monkeypatch, frames):
    """TensorFlow's `stft` is written so."""
    x = np.random.default_rng(0).standard_normal((2, 3000), np.float32)
    terms, network = (4 * np.arange(frames)[:, None], np.arange(512)), ann.Network()
    picks = network.add(LayerType.Addition, [network.add_constant(term) for term in terms])
    inputs = [network.add_input("x", ann.TensorInfo(x.shape)), picks]
    network.add_output("y", network.add(LayerType.Gather, inputs, ann.GatherDescriptor(1)))
    np.testing.assert_array_equal(ann.load(network, [interpreter.register(monkeypatch)])(x), x[:, sum(terms)])
    assert interpreter.primitives.Gather not in map(type, interpreter.Interpreter.last_primitives)
