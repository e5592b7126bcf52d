"""`precision="float16"` halves products and what flows between them, and no step that needs more."""

import numpy as np
import pytest
from conformance import relative_error
from graphs import Graph, layers_after
from onnx import TensorProto
from onnx_files import load, model_of, node

import armnn_py as ann
from armnn_py import DataType, LayerType

LOWEST = np.finfo(np.float32).min


def in_halves(backend, nodes, feeds, constants=()):
    model = load(model_of(nodes, feeds, constants, opset=23), backend, precision="float16")
    (result,) = model.run(feeds).values()
    return result


def spelt_rms(source, result):
    return [
        node("Pow", f"{source} two", "squares"),
        node("ReduceMean", "squares last", "mean"),
        node("Add", "mean eps", "spread"),
        node("Sqrt", "spread", "root"),
        node("Div", f"{source} root", result),
    ]


RMS_NORMS = {
    "operator": [node("RMSNormalization", "h ones")],
    "spelt": spelt_rms("h", "y"),
    "in casts": [
        node("Cast", "h", "half", to=TensorProto.FLOAT16),
        node("Cast", "half", "wide", to=TensorProto.FLOAT),
        *spelt_rms("wide", "normal"),
        node("Cast", "normal", to=TensorProto.FLOAT16),
    ],
}


@pytest.mark.parametrize(
    "source", [node("Identity", "x", "h"), node("MatMul", "x eye", "h")], ids=["x", "xw"]
)
@pytest.mark.parametrize("form", RMS_NORMS)
def test_rms_norm(backend, form, source):
    constants = {"two": 2.0, "last": [-1], "eps": 1e-6, "ones": [1.0] * 4, "eye": np.eye(4, dtype=np.float32)}
    actual = in_halves(backend, [source, *RMS_NORMS[form]], {"x": np.float32([[300, 0, 0, 0]])}, constants)
    np.testing.assert_allclose(actual, [[2, 0, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_position_reaches_its_cosine(backend, dtype):
    nodes = [
        node("Cast", "position", "real", to=TensorProto.FLOAT),
        node("MatMul", "frequencies real", "angles"),
        node("Transpose", "angles", "rows"),
        node("Concat", "rows rows", "twice", axis=1),
        node("Cos", "twice"),
    ]
    actual = in_halves(
        backend, nodes, {"position": np.array([[4001]], dtype)}, {"frequencies": [[1.0], [0.1]]}
    )
    np.testing.assert_allclose(actual, np.cos([[4001, 400.1] * 2]), atol=1e-4)


@pytest.mark.parametrize("mask_is_input", [False, True])
def test_softmax_of_a_masked_row(backend, mask_is_input):
    mask = {"mask": np.float32([LOWEST, LOWEST])}
    feeds = {"x": np.float32([[-20, -20]])} | (mask if mask_is_input else {})
    constants = {"eye": np.eye(2, dtype=np.float32)} | ({} if mask_is_input else mask)
    nodes = [node("MatMul", "x eye", "scores"), node("Add", "scores mask", "s"), node("Softmax", "s")]
    assert in_halves(backend, nodes, feeds, constants).tolist() == [[0.5, 0.5]]


WIDTH = 16


def dense(g, x, gain=1.0):
    weights = g.add_constant(g.rng.standard_normal((WIDTH, WIDTH)) * gain / WIDTH**0.5)
    return g.layer("FullyConnected", [x, weights], keep_dims=True)


def mean(g, x):
    return g.layer("Mean", x, (-1,), True)


def total(g, x):
    return g.layer("Reduce", x, (-1,), True, ann.ReduceOperation.Sum)


def rms_norm(g, x):
    return g.binary("Mul", x, g.unary("Rsqrt", g.binary("Add", mean(g, g.binary("Mul", x, x)), 1e-6)))


def norm_by_moments(g, x):
    average = mean(g, x)
    variance = g.binary("Sub", mean(g, g.activation("Square", x)), g.binary("Mul", average, average))
    return g.binary("Div", g.binary("Sub", x, average), g.unary("Sqrt", g.binary("Add", variance, 1e-12)))


def unit_length(g, x):
    return g.binary("Div", x, g.unary("Sqrt", total(g, g.binary("Power", x, 2))))


def group_norm(g, x):
    groups = g.layer("LayerNormalization", g.layer("Reshape", x, (-1, WIDTH // 2)))
    return g.layer("Reshape", groups, x.shape)


NORMS = [rms_norm, norm_by_moments, unit_length, group_norm, lambda g, x: g.layer("LayerNormalization", x)]


def attention(g, x):
    """Its first row is wholly masked, as a padded token's is."""
    scores = g.layer("BatchMatMul", [dense(g, x), dense(g, x)], transpose_y=True)
    mask = np.triu(np.full(scores.shape, LOWEST))
    scores = g.binary("Add", g.binary("Div", scores, WIDTH**0.5), mask)
    if g.rng.random() < 0.5:
        weights = g.layer("Softmax", scores)
    else:
        largest = g.layer("Reduce", scores, (-1,), True, ann.ReduceOperation.Max)
        powers = g.unary("Exp", g.binary("Sub", scores, largest))
        weights = g.binary("Div", powers, total(g, powers))
    return g.layer("BatchMatMul", [weights, dense(g, x)])


def gated_unit(g, x):
    gate = dense(g, x)
    return g.binary("Mul", g.binary("Mul", gate, g.activation("Sigmoid", gate)), dense(g, x))


def cubic_gelu(g, x):
    x = dense(g, x, 100)
    inner = g.binary("Mul", g.binary("Add", x, g.binary("Mul", g.binary("Power", x, 3), 0.04)), 0.8)
    return g.binary("Mul", g.binary("Mul", x, 0.01), g.binary("Add", g.activation("TanH", inner), 1))


def transformer(seed):
    """The stream between its blocks reaches sizes of 300 to 3 million."""
    g = Graph(seed)
    gain = 10 ** g.rng.uniform(2.5, 4.2)
    x = dense(g, g.input(6, WIDTH), gain)
    for block in (attention, [gated_unit, cubic_gelu][seed % 2]):
        norm = NORMS[g.rng.integers(len(NORMS))]
        if seed % 3:
            x = g.binary("Add", x, dense(g, block(g, norm(g, x)), gain))
        else:
            x = norm(g, x)
            x = g.binary("Add", x, dense(g, block(g, x), gain))
    return g.finish(x, NORMS[seed % len(NORMS)](g, x))


def products_of(graph):
    kinds = (LayerType.FullyConnected, LayerType.BatchMatMul, LayerType.Convolution2d)
    return [layer for layer in layers_after(graph, reduce_fp32_to_fp16=True) if layer.layer_type in kinds]


@pytest.mark.parametrize(
    ("backend", "seed"),
    [*(("CpuRef", seed) for seed in range(60)), ("CpuAcc", 1), ("GpuAcc", 1)],
    indirect=["backend"],
)
def test_transformer_with_large_activations(backend, seed):
    graph = transformer(seed)
    feed = graph.feed()
    feed["x0"] *= 30
    expected = ann.load(graph, ["CpuRef"]).run(feed)
    for name, actual in ann.load(graph, [backend], precision="float16").run(feed).items():
        assert relative_error(actual, expected[name]) < 5e-3
    assert {x.info.data_type for layer in products_of(graph) for x in layer.inputs[:2]} == {DataType.Float16}


LARGE_STEPS = {
    "sum of squares": lambda g, x: g.layer("Reshape", total(g, g.activation("Square", x)), (-1,)),
    "covariance": lambda g, x: mean(g, g.binary("Mul", x, g.unary("Abs", x))),
    "power spectrum": lambda g, x: g.unary("Log", g.unary("Abs", dense(g, g.binary("Mul", x, x)))),
    "exponential": lambda g, x: g.unary("Exp", g.activation("BoundedReLu", x, 20, 15)),
    "reciprocal": lambda g, x: g.binary("Div", 1, g.binary("Mul", g.unary("Abs", x), 1e-12)),
    "scaled up": lambda g, x: dense(g, g.binary("Mul", x, 1000)),
    "scaled down": lambda g, x: dense(g, g.binary("Mul", dense(g, x, 1000), 1e-3)),
    "huge weights": lambda g, x: dense(g, x, 1e6),
    "tiny weights": lambda g, x: g.binary("Mul", dense(g, x, 1e-9), 1e9),
    "running sum": lambda g, x: g.layer("CumSum", g.binary("Mul", g.unary("Abs", x), 30), -1),
    "mask": lambda g, x: g.binary("Mul", g.activation("TanH", g.unary("Abs", x)), LOWEST),
}


@pytest.mark.parametrize("name", LARGE_STEPS)
def test_step_beyond_the_range_of_a_half(name):
    g = Graph()
    result = LARGE_STEPS[name](g, dense(g, g.input(4, WIDTH), 500))
    largest = g.layer("Reduce", g.unary("Abs", result), (0,), True, ann.ReduceOperation.Max)
    scaled = g.layer("Reshape", g.binary("Div", result, largest), (4, -1))
    g.finish(g.layer("FullyConnected", [scaled, g.weights(scaled.shape[1], 5)]))
    feed = g.feed()
    actual, expected = (ann.load(g, ["CpuRef"], precision=p)(feed["x0"]) for p in ("float16", "float32"))
    assert relative_error(actual, expected) < 5e-3


def test_residual_convolutions_are_halves_from_end_to_end(backend):
    g = Graph()
    x = g.activation("ReLu", g.batch_norm(g.conv(g.input(None, 3, 6, 4))))
    x = g.activation("HardSwish", g.binary("Add", x, g.conv(x)))
    small = g.layer("Pooling2d", x, pool_width=2, pool_height=2, stride_x=2, stride_y=2)
    y = g.conv(g.layer("Concat", [x, g.layer("Resize", small, target_height=6, target_width=4)], 1))
    g.finish(g.conv(g.binary("Mul", y, g.activation("Sigmoid", g.layer("Mean", y, (2, 3), True)))))
    layers = layers_after(g, reduce_fp32_to_fp16=True)
    first = [layer.layer_type for layer in layers].index(LayerType.ConvertFp32ToFp16)
    last = max(at for at, layer in enumerate(layers) if layer.layer_type is LayerType.Convolution2d)
    assert first <= 1
    assert {y.info.data_type for layer in layers[first:last] for y in layer.outputs} == {DataType.Float16}
    feed = g.feed()["x0"]
    actual = ann.load(g, [backend], precision="float16")(feed)
    assert actual.dtype == np.float32
    assert 0 < relative_error(actual, ann.load(g, ["CpuRef"])(feed)) < 2e-3
    assert np.array_equal(actual, ann.load(g, [backend])(feed)) == (backend == "CpuAcc")


def test_last_product_keeps_its_range(backend):
    g = Graph()
    g.finish(g.layer("FullyConnected", [g.input(1, 8), g.add_constant(np.full((8, 1), 100.0))]))
    assert ann.load(g, [backend], precision="float16")(np.full((1, 8), 1001, np.float32)) == 800800


def test_sums_are_float32(backend):
    g = Graph()
    g.finish(g.layer("FullyConnected", [g.input(1, 4096), g.add_constant(np.ones((4096, 1)))]))
    assert ann.load(g, [backend], precision="float16")(np.ones((1, 4096), np.float32)) == 4096


def test_large_integers_are_scaled_before_they_are_narrowed():
    g = Graph()
    sums = g.add(LayerType.Cast, g.input(1, element=DataType.Signed32), output=DataType.Float32)
    g.finish(g.activation("ReLu", g.binary("Mul", sums, 2.0**-30)))
    assert ann.load(g, ["CpuRef"], precision="float16")([3 << 28]) == 0.75
