"""Float32 sums of very many terms, against float64. Like terms are the worst, as they round alike."""

import numpy as np
import pytest
from graphs import Graph
from onnx_files import load, model_of, node

import armnn_py as ann
from armnn_py import LayerType

NHWC = {"data_layout": ann.DataLayout.NHWC}
IDENTITY = {"w": np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1)}


def test_average_of_a_large_frame(backend):
    feeds = {"x": np.full((1, 3, 2160, 3840), 0.6, np.float32)}
    model = model_of([node("Conv", "x w", "c"), node("GlobalAveragePool", "c")], feeds, IDENTITY)
    np.testing.assert_allclose(load(model, backend)(feeds["x"]), 0.6, rtol=1e-6)


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"], indirect=True)  # CpuRef holds it all in float64
def test_instance_normalization_of_a_large_photo(backend):
    column = np.random.default_rng(0).integers(100, 200, (1, 3, 4000, 1)) / np.float32(255)
    feeds = {"x": np.broadcast_to(column.astype(np.float32), (1, 3, 4000, 6000))}
    nodes = [node("Conv", "x w", "c"), node("InstanceNormalization", "c scale bias")]
    model = model_of(nodes, feeds, IDENTITY | {"scale": [1.0] * 3, "bias": [0.0] * 3})
    expected = (column - column.mean(2, keepdims=True)) / np.sqrt(column.var(2, keepdims=True) + 1e-5)
    np.testing.assert_allclose(load(model, backend)(feeds["x"])[..., ::1000] - expected, 0, atol=1e-5)


def test_product_of_depth_eight_million(backend):
    rng = np.random.default_rng(0)
    feeds = {"a": rng.random((1, 8_000_000), np.float32), "b": rng.random((8_000_000, 1), np.float32)}
    (actual,) = load(model_of([node("MatMul", "a b")], feeds), backend).run(feeds).values()
    np.testing.assert_allclose(actual, feeds["a"].astype(float) @ feeds["b"].astype(float), rtol=1e-5)


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-2)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def summed(g, x, axis):
    return g.layer("Reduce", x, (axis,), False, ann.ReduceOperation.Sum)


def tenths(g, *shape):
    return g.add_constant(np.full(shape, 0.1))


def ramp(g, rows, columns):
    return g.add_constant(np.broadcast_to(np.arange(1, columns + 1) / 10, (rows, columns)))


def windows(x):
    """The sums of the two windows that are one row shorter than x [1, rows, columns, channels]."""
    return np.stack([x[:, :-1].sum((1, 2)), x[:, 1:].sum((1, 2))], 1)[:, :, None]


def pooled(g, x):
    size = {"pool_height": x.shape[1] - 1, "pool_width": x.shape[2], "stride_x": 1, "stride_y": 1}
    return g.layer("Pooling2d", x, pool_type=ann.PoolingAlgorithm.Average, **size, **NHWC)


# For each: the input's shape for about n terms, the layer, and its definition.
SUMS = {
    "rows": (lambda n: (2, 9 * n), lambda g, x: summed(g, x, 1), lambda x: x.sum(1)),
    "columns": (lambda n: (n, 9), lambda g, x: summed(g, x, 0), lambda x: x.sum(0)),
    "running": (lambda n: (n, 2), lambda g, x: g.layer("CumSum", x, 0), lambda x: x.cumsum(0)),
    "softmax": (lambda n: (1, 9 * n), lambda g, x: g.layer("Softmax", x), softmax),
    "log_softmax": (
        lambda n: (1, 9 * n),
        lambda g, x: g.unary("Exp", g.add(LayerType.LogSoftmax, x)),
        softmax,
    ),
    "layer_norm": (
        lambda n: (1, 9 * n),
        lambda g, x: g.layer("LayerNormalization", x, -1, 1e-2),
        lambda x: standardized(x, -1),
    ),
    "instance_norm": (
        lambda n: (1, n, 1, 3),
        lambda g, x: g.layer("InstanceNormalization", x, eps=1e-2, **NHWC),
        lambda x: standardized(x, 1),
    ),
    "l2_norm": (
        lambda n: (1, 9 * n),
        lambda g, x: g.layer("L2Normalization", x, **NHWC),
        lambda x: x / np.linalg.norm(x),
    ),
    "pooling": (lambda n: (1, n // 500, 500, 3), pooled, lambda x: windows(x) / x[0, 1:, :, 0].size),
    "depthwise": (
        lambda n: (1, n // 3000, 300, 3),
        lambda g, x: g.layer("DepthwiseConvolution2d", [x, tenths(g, 1, x.shape[1] - 1, 300, 3)], **NHWC),
        lambda x: windows(x) / 10,
    ),
    "convolution": (
        lambda n: (1, n // 700, 7, 100),
        lambda g, x: g.layer("Convolution2d", [x, tenths(g, 2, x.shape[1] - 1, 7, 100)], **NHWC),
        lambda x: windows(x).sum(-1, keepdims=True).repeat(2, -1) / 10,
    ),
    "fully_connected": (
        lambda n: (7, n),
        lambda g, x: g.layer("FullyConnected", [x, ramp(g, x.shape[1], 70)]),
        lambda x: x.sum(1, keepdims=True) * np.arange(1, 71) / 10,
    ),
}


@pytest.mark.parametrize("name", SUMS)
def test_long_sum(backend, name):
    shape, layer, definition = SUMS[name]
    rng = np.random.default_rng(list(name.encode()))
    for length in rng.integers(100_000, 300_000, 1 if backend == "CpuRef" else 2).tolist():
        g = Graph()
        model = ann.load(g.finish(layer(g, g.input(*shape(length)))), [backend])
        x = np.full(shape(length), rng.uniform(0.3, 0.9), np.float32)
        x.flat[rng.integers(x.size, size=20)] = 1
        centred = name in ("layer_norm", "instance_norm")  # most of their results are near 0
        np.testing.assert_allclose(model(x), definition(x.astype(float)), 3e-5, 2e-5 if centred else 0)


@pytest.mark.parametrize("name", ["rows", "columns", "running", "pooling", "fully_connected"])
def test_long_sum_keeps_an_infinity(backend, name):
    shape, layer, definition = SUMS[name]
    g, x = Graph(), np.ones(shape(9000), np.float32)
    x.flat[5] = np.inf
    model = ann.load(g.finish(layer(g, g.input(*x.shape))), [backend])
    np.testing.assert_allclose(model(x), definition(x.astype(float)), 3e-5)


def test_free_depth_that_turns_out_long(backend):
    g = Graph()
    g.finish(g.layer("BatchMatMul", [g.input(3, "depth"), g.input("depth", 5)]))
    model = ann.load(g, [backend])
    for depth in (3000, 4096, 4097, 9000, 300_000, 2000):
        actual = model(np.full((3, depth), 0.6, np.float32), np.full((depth, 5), 0.7, np.float32))
        np.testing.assert_allclose(actual, 0.42 * depth, 1e-4 if depth <= 4096 else 3e-5)
