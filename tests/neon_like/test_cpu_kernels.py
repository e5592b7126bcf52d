"""CpuAcc's own ways to compute a layer, which only larger layers reach, and its functions' accuracy."""

import itertools
import math
import os
import pickle

import numpy as np
import pytest
from armnn_backends.neon_like import backend as cpu
from armnn_backends.neon_like.planning import winograd
from armnn_backends.neon_like.targets import chosen_target, runnable_targets
from cases.weighted import batch_matmul, convolution, convolve, depthwise, fully_connected, geometry_fields
from conformance import F32, I32, Case, check, encoded, relative_error, run_workload, s8, stored, u8
from graphs import Graph, assert_same_results

import armnn_py as ann
from armnn_py import LayerType

SAME = ((1, 1), (1, 1))
NHWC = {"data_layout": ann.DataLayout.NHWC}


@pytest.fixture
def specs(monkeypatch):
    """The kernels that were asked for."""
    asked, kernels = [], cpu.kernels_for
    monkeypatch.setattr(
        cpu, "kernels_for", lambda specs, target: asked.extend(specs) or kernels(specs, target)
    )
    return asked


@pytest.fixture(params=[1, 2, 5])
def options(request, monkeypatch):
    """Also for more threads than this machine has CPUs."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return ann.BackendOptions(threads=request.param)


def winograd_sides(specs):
    return {spec.side for spec in specs if hasattr(spec, "side")}


@pytest.mark.parametrize(
    ("x_shape", "filters", "geometry", "side"),
    [
        ((2, 29, 31, 33), 35, {"pads": SAME}, 4),
        ((1, 34, 23, 32), 32, {}, 4),
        ((1, 33, 33, 32), 48, {"pads": ((2, 2), (4, 0)), "dilations": (2, 3)}, 4),
        ((7, 3, 9, 24), 20, {"pads": SAME}, 2),
    ],
)
def test_winograd(specs, options, monkeypatch, x_shape, filters, geometry, side):
    monkeypatch.setattr(winograd, "_best_side", lambda *_: side)  # the choice depends on the target
    case = convolution(np.random.default_rng(0), "f32", x_shape, filters, (3, 3), **geometry)
    check("CpuAcc", case, options)
    assert winograd_sides(specs) == {side}


@pytest.mark.parametrize("side", [2, 4])
def test_winograd_of_halves(specs, monkeypatch, side):
    monkeypatch.setattr(winograd, "_best_side", lambda *_: side)
    g = Graph()
    x, w = (g.rng.uniform(0.5, 1, shape).astype(np.float16) for shape in ((1, 13, 14, 20), (24, 3, 3, 20)))
    x[0, 5, 9, 3], x[0, :, :3] = np.inf, 0
    operands = [g.input(*x.shape, element=ann.DataType.Float16), g.add_constant(w)]
    g.finish(g.layer("Convolution2d", operands, **NHWC, **geometry_fields(pads=SAME)))
    expected = convolve(x.astype(float), w.astype(float), pads=SAME)
    np.testing.assert_allclose(ann.load(g, ["CpuAcc"])(x), expected, 1e-3)
    assert {spec.dtype for spec in specs if hasattr(spec, "side")} == {"float16"}


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e37])
def test_winograd_keeps_a_special_value_in_its_window(specs, value):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((1, 24, 24, 32)), rng.uniform(0.5, 1, (32, 3, 3, 32))
    x[0, 5, 9, 3] = value
    descriptor = ann.Convolution2dDescriptor(**NHWC, **geometry_fields(pads=SAME))
    expected = encoded(convolve(x, w, pads=SAME))
    check(
        "CpuAcc",
        Case("", LayerType.Convolution2d, descriptor, [encoded(x), encoded(w, F32, True)], [expected]),
    )
    assert winograd_sides(specs)


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("weights", ["dense", "sparse"])
def test_winograd_leaves_alone_what_a_huge_pixel_does_not_reach(specs, monkeypatch, side, weights):
    monkeypatch.setattr(winograd, "_best_side", lambda *_: side)
    rng, g = np.random.default_rng(side), Graph()
    w = rng.standard_normal((20, 3, 3, 16))
    if weights == "sparse":
        w *= rng.random(w.shape) < 0.03
    operands = [g.input(1, 13, 14, 16), g.add_constant(w)]
    g.finish(g.layer("Convolution2d", operands, **NHWC, **geometry_fields(pads=SAME)))
    model = ann.load(g, ["CpuAcc"])
    for size in (1e9, *10 ** rng.uniform(1, 12, 60)):
        x = rng.normal(1, 0.1, (1, 13, 14, 16)).astype(np.float32)
        x[:, :, : rng.integers(5)] = 0
        huge = np.zeros((1, 13, 14, 1))
        huge.flat[rng.integers(huge.size, size=rng.integers(1, 9))] = 1
        x[huge[..., 0] == 1, rng.integers(16)] = size
        missed = convolve(huge, np.ones((1, 3, 3, 1)), pads=SAME)[..., 0] == 0
        actual, expected = model(x), convolve(x.astype(float), w, pads=SAME)
        np.testing.assert_allclose(actual[missed], expected[missed], 0, 1e-4 * abs(expected[missed]).max())
        assert relative_error(actual, expected) < 1e-5
    assert winograd_sides(specs) == {side}


def test_long_sums_of_several_panels(specs, options):
    rng = np.random.default_rng(0)
    check("CpuAcc", convolution(rng, "f32", (1, 5, 6, 1031), 70, (2, 3)), options)
    check("CpuAcc", fully_connected(rng, "f32", 1, 4099, 150), options)
    check("CpuAcc", depthwise(rng, "f32", (1, 70, 66, 35), (65, 65)), options)
    assert all(spec.long_sums for spec in specs if hasattr(spec, "long_sums"))


def test_a_deep_product_is_taken_in_parts(specs, options):
    g, depth = Graph(), 20_003
    w, bias = g.rng.uniform(-1, 1, (depth, 128)), g.rng.uniform(-50, 50, 128)
    product = g.layer("FullyConnected", [g.input(None, depth), g.add_constant(w)])
    g.finish(
        g.activation(
            "ReLu", g.binary("Add", g.binary("Add", product, g.add_constant(bias)), g.input(None, 128))
        )
    )
    model = ann.load(g, ["CpuAcc"], threads=options.threads)
    for rows in 53, 50:
        x, other = (g.rng.uniform(-1, 1, (rows, n)).astype(np.float32) for n in (depth, 128))
        np.testing.assert_allclose(model(x, other), np.maximum(x @ w + bias + other, 0), atol=1e-3)
    assert not any(getattr(spec, "long_sums", False) for spec in specs)


@pytest.mark.parametrize("mode", ["f32", "s8", "u8"])
def test_layers_of_many_bands_blocks_and_tasks(options, mode):
    rng = np.random.default_rng(0)
    for case in (
        convolution(rng, mode, (2, 67, 45, 3), 24, (3, 3), strides=(2, 2), pads=((0, 1), (1, 1))),
        convolution(rng, mode, (1, 21, 19, 40), 48, (2, 5), pads=((1, 0), (2, 2))),
        convolution(rng, mode, (1, 9, 9, 128), 64, (1, 1), groups=2),
        depthwise(rng, mode, (2, 19, 37, 40), (3, 3), pads=SAME),
        fully_connected(rng, mode, 23, 520, 208),
        fully_connected(rng, mode, 1, 700, 333),
    ):
        check("CpuAcc", case, options)


@pytest.mark.parametrize("channels_first", [True, False])
def test_first_convolutions_of_any_size(specs, options, channels_first):
    g, rng = Graph(), np.random.default_rng(0)
    x = g.input("n", 3, "h", "w") if channels_first else g.input("n", "h", "w", 3)
    x = g.layer("Transpose", x, (0, 2, 3, 1)) if channels_first else x
    geometry, w = {"strides": (2, 2), "pads": ((1, 2), (1, 0))}, rng.uniform(-1, 1, (16, 3, 3, 3))
    x = g.layer("Convolution2d", [x, g.add_constant(w)], **NHWC, **geometry_fields(**geometry))
    model = ann.load(g.finish(g.activation("Sigmoid", x)), ["CpuAcc"], threads=options.threads)
    for shape in [(1, 90, 131), (1, 91, 400), (3, 9, 50), *rng.integers((1, 1, 2), (3, 12, 40), (4, 3))]:
        image = rng.uniform(-1, 1, (*shape, 3)).astype(np.float32)
        image[-1, -1, 0, 1] = np.nan  # which a neighbouring line's last tile reads, and must not store
        actual = model(image.transpose(0, 3, 1, 2) if channels_first else image)
        np.testing.assert_allclose(actual, 1 / (1 + np.exp(-convolve(image, w, **geometry))), atol=2e-6)
    assert any(getattr(spec, "short_runs", ()) for spec in specs)


def test_few_columns_share_their_lanes(specs, options):
    rng = np.random.default_rng(0)
    for case in (
        convolution(rng, "f32", (2, 13, 11, 8), 1, (3, 3), pads=SAME),
        convolution(rng, "f32", (1, 12, 9, 24), 24, (3, 3), strides=(2, 2), groups=3),
        fully_connected(rng, "f32", 21, 144, 24),
        fully_connected(rng, "f32", 13, 62, 3),
        convolution(rng, "s8", (2, 9, 11, 16), 16, (3, 3), pads=SAME),
        fully_connected(rng, "s8", 21, 72, 11),
    ):
        check("CpuAcc", case, options)
    assert any(spec.arithmetic.lanes_a_column > 1 for spec in specs if hasattr(spec, "arithmetic"))


@pytest.mark.parametrize("in_epilogue", [False, True])
def test_sigmoid_over_all_magnitudes(in_epilogue):
    x = np.append(
        np.arange(0, 2**32, 20011).astype(np.uint32).view(np.float32), np.float32([np.inf, -np.inf])
    )
    g = Graph()
    source = g.input(len(x), 1)
    if in_epilogue:
        source = g.layer("FullyConnected", [source, g.add_constant(np.ones((1, 32)))])
    actual = ann.load(g.finish(g.activation("Sigmoid", source)), ["CpuAcc"])(x[:, None])[:, -1]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, 1 / (1 + np.exp(-x.astype(float))), 3e-7, 2e-38)
    assert actual[-2:].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("scale", "kept_as"), [(2.0**-30, "uint16"), (1 + 2.0**-10, "float16"), (1 + 2.0**-11, "float32")]
)
def test_block_scales_stay_exact_and_the_largest_codes_do_not_overflow(specs, scale, kept_as):
    g, scales = Graph(), np.float32(scale * 2.0 ** (np.arange(80) % 3)).reshape(40, 2)
    codes = g.add_constant(np.full((40, 2, 32), 0xFF, np.uint8), u8())
    operands = [g.input(1, 128), codes, g.add_constant(scales)]
    g.finish(g.layer("BlockFullyConnected", operands, bits=4, block_size=64, quantize_input=True))
    actual = ann.load(g, ["CpuAcc"])(np.full((1, 128), -127, np.float32))
    np.testing.assert_allclose(actual[0], -127 * 7 * 64 * scales.sum(1, dtype=float), 1e-6)
    assert {spec.scales for spec in specs if hasattr(spec, "scales")} == {kept_as}


@pytest.mark.parametrize(
    ("rows", "gain", "beside", "halved"),
    [
        (1, 1, None, True),
        (1, 1e6, None, False),
        (9, 1, None, False),
        (None, 1, None, False),
        (None, 1, "a cache", True),
    ],
)
def test_float16_precision_halves_only_weights_that_a_run_waits_for(specs, rows, gain, beside, halved):
    g = Graph()
    weights = np.float32(g.rng.uniform(-gain, gain, (300, 256)))
    results = [g.layer("FullyConnected", [g.input(rows, 300), g.add_constant(weights)])]
    if beside:
        results.append(g.layer("Attention", [g.input(1, 1, 1, 8)] * 5, past_enabled=True))
    feed = g.finish(*results).feed()
    actual, *_ = ann.load(g, ["CpuAcc"], precision="float16").run(feed).values()
    kept_as = "float16" if halved else "float32"
    assert relative_error(actual, feed["x0"] @ weights.astype(kept_as).astype(float)) < 1e-6
    assert {spec.stored_weights for spec in specs if hasattr(spec, "stored_weights")} == {kept_as}


@pytest.mark.parametrize(
    ("kind", "units", "fields", "halved"),
    [
        ("LSTM", 160, {}, True),
        ("GRU", 160, {"linear_before_reset": 1}, True),
        ("GRU", 160, {}, False),
        ("GRU", 200, {}, True),
    ],
)
def test_float16_precision_rounds_recurrent_weights_only_to_halve_them(specs, kind, units, fields, halved):
    from onnx_files import floats, model_of, node, peer  # emulated Arm runs this file without onnx

    rows = units * (4 if kind == "LSTM" else 3)
    feeds, shapes = {"x": floats(3, 1, 8)}, {"w": (1, rows, 8), "r": (1, rows, units)}
    weights = {name: floats(*shape, low=-0.1, high=0.1) for name, shape in shapes.items()}
    nodes = [node(kind, "x w r", hidden_size=units, **fields)]
    network = ann.parse(model_of(nodes, feeds, weights).SerializeToString())  # which no cache has plans for
    actual = ann.load(network, ["CpuAcc"], precision="float16")(feeds["x"])
    if halved:
        weights["r"] = np.float32(np.float16(weights["r"]))
    assert relative_error(actual, peer(model_of(nodes, feeds, weights))(feeds)[0]) < 1e-5
    assert halved == any(getattr(spec, "stored_weights", None) == "float16" for spec in specs)


def test_products_of_two_inputs(options):
    check(
        "CpuAcc",
        batch_matmul(np.random.default_rng(0), F32, (3, 45, 32), (3, 70, 32), transpose_y=True),
        options,
    )


@pytest.mark.parametrize("width", [32, 20])
def test_one_row_attends_to_any_number_of_keys(options, width):
    g = Graph()
    query, keys, values = g.input(2, 3, 1, width), g.input(2, 3, "n", width), g.input(2, 3, "n", width)
    scores = g.binary("Add", g.layer("BatchMatMul", [query, keys], transpose_y=True), g.input(2, 1, 1, "n"))
    g.finish(g.binary("Add", g.layer("BatchMatMul", [g.layer("Softmax", scores), values]), g.weights(width)))
    model, reference = ann.load(g, ["CpuAcc"], threads=options.threads), ann.load(g, ["CpuRef"])
    for count in (300, 1, 9, 2):
        feed = g.feed(count)
        np.testing.assert_allclose(model.run(feed)["y0"], reference.run(feed)["y0"], atol=1e-5)


@pytest.mark.parametrize("x_offset", [0, 255])
@pytest.mark.parametrize("weights", [s8(), u8(1, 0), u8(1, 255)], ids=["int8", "offset 0", "offset 255"])
def test_8_bit_sums_are_exact_at_the_extremes(x_offset, weights):
    rng, limits = np.random.default_rng(0), np.iinfo(weights.data_type.dtype)
    x = stored(rng.choice([0, 255], (9, 64)), u8(1, x_offset))
    w = stored(rng.choice([limits.min, limits.max], (64, 48)), weights, constant=True)
    x.stored[:2], w.stored[:, :2] = [[0], [255]], [limits.min, limits.max]
    check("CpuAcc", Case("", LayerType.FullyConnected, None, [x, w], [stored(x.real @ w.real, I32)]))


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("reach", [64, 65])
def test_weights_of_7_bits_and_just_more_are_exact(rows, reach):
    rng = np.random.default_rng(0)
    x = stored(rng.choice([0, 255], (rows, 70)), u8(1, 3))
    w = stored(rng.choice([-reach, reach], (70, 45)), s8(), constant=True)
    x.stored[0], w.stored[:, :2] = 255, [-reach, reach]
    check("CpuAcc", Case("", LayerType.FullyConnected, None, [x, w], [stored(x.real @ w.real, I32)]))


def with_outliers(rng, shape, element):
    """Small weights, and a few neighbours along the last axis that are both as large as can be."""
    limits = np.iinfo(element.data_type.dtype)
    values = np.clip(element.quantization.offset + rng.integers(-60, 61, shape), limits.min, limits.max)
    starts = [0, values.size - 2, *rng.integers(values.size - 2, size=values.size // 5000)]
    for start, extreme in zip(starts, itertools.cycle([limits.min, limits.max])):
        values.flat[start : start + 2] = extreme
    return values.astype(limits.dtype)


def has_remainders(specs):
    """Or needs none: only `vpmaddubsw` saturates."""
    saturates = chosen_target().name in ("avx2", "avx512")
    return any(getattr(spec, "remainders", False) for spec in specs) or not saturates


WEIGHT_TYPES = s8(), s8(1, -100), u8(1, 0), u8(1, 151), u8(1, 255)


@pytest.mark.parametrize("weights", WEIGHT_TYPES, ids=str)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 2001, 75), (23, 517, 100), (7, 300, 3)])
def test_a_few_large_weights_do_not_saturate_a_product(specs, options, weights, rows, depth, columns):
    g = Graph(rows)
    w = with_outliers(g.rng, (columns, depth), weights)
    operands = [g.input(None, depth, element=u8(1, 3)), g.add_constant(w, weights)]
    d = ann.FullyConnectedDescriptor(transpose_weight_matrix=True)
    g.finish(g.add(LayerType.FullyConnected, operands, d, output=I32))
    model = ann.load(g, ["CpuAcc"], threads=options.threads)
    x = g.rng.choice(np.uint8([0, 255, 255]), (rows, depth))
    expected = (x.astype(int) - 3) @ (w.astype(int) - weights.quantization.offset).T
    np.testing.assert_array_equal(model(x), expected)
    assert has_remainders(specs)
    # The panels were the only copy of large weights.
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(np.r_[x, x]), np.r_[expected, expected])


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "geometry"),
    [
        ((2, 9, 11, 35), (41, 3, 2, 35), {"pads": SAME}),
        ((1, 12, 9, 64), (24, 2, 3, 64), {"dilations": (2, 2)}),
        ((1, 30, 33, 3), (64, 5, 5, 3), {"strides": (2, 2), "pads": SAME}),
    ],
)
def test_a_few_large_weights_do_not_saturate_a_convolution(specs, options, x_shape, w_shape, geometry):
    g = Graph()
    x, w = g.rng.choice(np.int8([-128, 127, 127]), x_shape), with_outliers(g.rng, w_shape, u8(1, 151))
    operands = [g.input(*x_shape, element=s8(1, -7)), g.add_constant(w, u8(1, 151))]
    d = ann.Convolution2dDescriptor(**NHWC, **geometry_fields(**geometry))
    g.finish(g.add(LayerType.Convolution2d, operands, d, output=I32))
    actual = ann.load(g, ["CpuAcc"], threads=options.threads)(x)
    np.testing.assert_array_equal(actual, convolve(x + 7.0, w - 151.0, **geometry))
    assert has_remainders(specs)


@pytest.fixture
def longest_step(monkeypatch):
    """For each plan, the most layers that share one step."""
    counts, plan = [], cpu.built

    def counting(*arguments):
        builder = plan(*arguments)
        counts.append(max(len(layers) for layers, _ in builder._steps))
        return builder

    monkeypatch.setattr(cpu, "built", counting)
    return counts


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
def test_expand_depthwise_and_project_run_in_bands(options, longest_step, stride, dilation):
    graph = Graph()
    x = graph.layer("Convolution2d", [graph.input(2, 83, 29, 8), graph.weights(48, 1, 1, 8)], **NHWC)
    geometry = geometry_fields((stride, stride), (dilation, dilation), ((1, 2), (0, 1)))
    x = graph.layer("DepthwiseConvolution2d", [x, graph.weights(1, 3, 3, 48)], **NHWC, **geometry)
    x = graph.layer("Convolution2d", [x, graph.weights(16, 1, 1, 48)], **NHWC)
    assert_same_results(graph.finish(x), "CpuAcc", backend_options=options)
    assert longest_step == [3]


def test_attention_runs_in_bands(options, longest_step):
    graph = Graph()
    query, key, value = (graph.input(3, 260, 16) for _ in range(3))
    scores = graph.layer("Softmax", graph.layer("BatchMatMul", [query, key], transpose_y=True))
    assert_same_results(
        graph.finish(graph.layer("BatchMatMul", [scores, value])), "CpuAcc", backend_options=options
    )
    assert longest_step == [3]


@pytest.mark.parametrize(
    ("name", "function", "ulps"),
    [
        ("Exp", np.exp, 2),
        ("Log", np.log, 2),
        ("Sin", np.sin, 2),
        ("Cos", np.cos, 2),
        ("Rsqrt", lambda x: 1 / np.sqrt(x), 2),
        ("Erf", np.vectorize(math.erf), 3),
    ],
)
def test_functions_over_all_magnitudes(name, function, ulps):
    x = stored(np.arange(0, 2**32, 20011).astype(np.uint32).view(np.float32))
    descriptor = ann.ElementwiseUnaryDescriptor(ann.UnaryOperation[name])
    (actual,) = run_workload("CpuAcc", Case("", LayerType.ElementwiseUnary, descriptor, [x], [x]))
    with np.errstate(all="ignore"):
        exact = function(x.real)
        finite = np.isfinite(exact.astype(np.float32))
        np.testing.assert_array_equal(actual[~finite], exact[~finite].astype(np.float32))
    error = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(exact[finite]).astype(np.float32))
    assert error.max() <= ulps


def test_fast_math_is_close_and_only_differs_with_bfloat16():
    case = fully_connected(np.random.default_rng(0), "f32", 20, 96, 80)
    (exact,), (fast,) = (run_workload("CpuAcc", case, ann.BackendOptions(fast_math=f)) for f in (False, True))
    assert relative_error(fast, case.expected[0].real) < 2**-7
    assert np.array_equal(fast, exact) != ann.get_backend("CpuAcc").target.has_bfloat16


def test_a_target_that_the_cpu_lacks_is_an_error(monkeypatch):
    foreign = "avx2" if runnable_targets()[0].name.startswith("neon") else "neon"
    for name, problem in ((foreign, "instructions that this CPU lacks"), ("mmx", "not a known target")):
        monkeypatch.setenv("ARMNN_PY_ISA", name)
        with pytest.raises(ann.BackendUnavailableError, match=f"{problem}; this CPU runs: .*portable"):
            ann.get_backend("CpuAcc")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int64])
@pytest.mark.parametrize("function", ann.ArgMinMaxFunction)
def test_the_first_best_is_found_in_any_lane(function, dtype):
    rng, g = np.random.default_rng(0), Graph()
    source = g.input(None, None, None, element=ann.DataType.from_dtype(np.dtype(dtype)))
    model = ann.load(g.finish(g.layer("ArgMinMax", source, function, 1)), ["CpuAcc"])
    for length, inner in itertools.product((1, 3, 15, 16, 17, 50), (1, 5, 16, 37)):
        x = rng.integers(-9, 10, (7, length, inner)).astype(dtype)
        if x.dtype.kind == "f":
            x[rng.random(x.shape) < 0.01] = np.nan
        expected = x.argmax(1) if function is ann.ArgMinMaxFunction.Max else x.argmin(1)
        np.testing.assert_array_equal(model(x), expected)


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"])
def test_gelu_over_all_magnitudes(backend):
    sizes = np.concatenate([np.linspace(0, 9, 20001), np.logspace(-30, 38, 500)])
    x = np.float32([*sizes, *-sizes])
    g = Graph()
    y = ann.load(g.finish(g.activation("Gelu", g.input(x.size))), [backend])(x)
    expected = [value / 2 * math.erfc(-value / 2**0.5) for value in x.tolist()]
    assert (np.abs(y - expected) <= 3e-7 * np.abs(x)).all()


@pytest.mark.parametrize(("channels", "group"), [(16, 2), (36, 4), (40, 8), (48, 16)])
def test_narrow_groups(options, channels, group):
    rng = np.random.default_rng(channels)
    for geometry in {"pads": SAME}, {"strides": (2, 2), "dilations": (1, 2)}:
        shape, groups = (2, 7, 13, channels), channels // group
        check("CpuAcc", convolution(rng, "f32", shape, channels, (3, 3), groups, **geometry), options)


@pytest.mark.parametrize("seed", range(16))
def test_fused_quantized_layers_keep_every_bit(seed):
    """Scales from coarse to far too fine, so that each clamp bites, and offsets at their limits too."""
    g = Graph(seed)
    kind, low = (u8, 0) if seed % 2 else (s8, -128)

    def element(scale):
        return kind(float(scale * 2 ** g.rng.uniform(-4, 1)), low + int(g.rng.choice([0, 128, 255, 77])))

    def as_element(layer_type, inputs, descriptor, scale):
        return g.add(layer_type, inputs, descriptor, output=element(scale))

    x, other = g.input(70, 64, element=element(0.1)), g.input(70, 96, element=element(1))
    weights = g.add_constant(g.rng.integers(-127, 128, (64, 96)).astype(np.int8), s8(0.01, 0))
    product = as_element(LayerType.FullyConnected, [x, weights], ann.FullyConnectedDescriptor(), 1)
    if seed >= 8:  # a SiLU, which becomes one table
        sigmoid = ann.ActivationDescriptor(ann.ActivationFunction.Sigmoid)
        gate = g.add(LayerType.Activation, [product], sigmoid, output=kind(1 / 256, low))
        product = as_element(LayerType.Multiplication, [product, gate], None, 1)
    total = as_element(LayerType.Addition, [product, other], None, 2)
    g.finish(as_element(LayerType.Multiplication, [total, other], None, 100))
    feed = g.feed()
    actual, expected = (ann.load(g, [backend]).run(feed)["y0"] for backend in ("CpuAcc", "CpuRef"))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("shape", [(96, 512), (3, 11111)])
def test_threads_share_the_extremes_of_a_tensor(options, shape):
    g = Graph()
    x = g.input(*shape)
    operations = ann.ReduceOperation.Min, ann.ReduceOperation.Max
    g.finish(*(g.layer("Reduce", x, reduce_operation=operation, axis=(0, 1)) for operation in operations))
    model = ann.load(g, ["CpuAcc"], threads=options.threads)
    for special in -9, 9, np.nan:
        values = g.rng.standard_normal(shape, np.float32)
        values.flat[g.rng.integers(values.size)] = special
        np.testing.assert_array_equal(np.ravel(model(values)), [values.min(), values.max()])


@pytest.fixture(params=[2, 4])
def exact_side(request, monkeypatch):
    """On any target, though those with a dot instruction never choose it."""
    monkeypatch.setattr(winograd, "_suits", lambda *_: True)
    monkeypatch.setattr(
        winograd, "_best_side", lambda b, p: request.param * (request.param in winograd._exact_sides(b, p))
    )
    return request.param


@pytest.mark.parametrize("mode", ["s8", "u8"])
def test_winograd_of_bytes(specs, options, exact_side, mode):
    rng = np.random.default_rng(exact_side)
    for x_shape, filters, geometry in [
        ((2, 29, 31, 32), 35, {"pads": SAME}),
        ((1, 9, 13, 36), 48, {"pads": ((2, 2), (4, 0)), "dilations": (2, 3)}),
        ((3, 3, 5, 9), 8, {}),
    ]:
        case = convolution(rng, mode, x_shape, filters, (3, 3), **geometry)
        check("CpuAcc", case, options)
        np.testing.assert_array_equal(run_workload("CpuAcc", case, options), run_workload("CpuRef", case))
    assert winograd_sides(specs) == {exact_side}


@pytest.mark.parametrize("channels", [32, 56, 60])
def test_winograd_of_bytes_is_exact_at_the_extremes(specs, exact_side, channels):
    """Patterns of 0 and 255 that take each cell to its limit. With 60 channels, F(4x4) could overflow."""
    g, signs = (
        Graph(),
        np.array([[1, 1, -1, -1, 1, 1], [1, -1, -1, 1, 1, -1], [1, 1, 1, -1, -1, -1], [1] * 6]),
    )
    patterns = np.einsum("ay,bx->abyx", signs, signs).reshape(16, 6, 6, 1).repeat(channels, 3) > 0
    x = np.concatenate([patterns, ~patterns]).astype(np.uint8) * 255
    w = g.rng.choice(np.uint8([0, 255]), (32, 3, 3, 1)).repeat(channels, 3)
    w[:2] = 255
    operands = [g.input(*x.shape, element=u8(1, 0)), g.add_constant(w, u8(1, 0))]
    total = 9 * channels * 255
    y = g.add(LayerType.Convolution2d, operands, ann.Convolution2dDescriptor(**NHWC), output=u8(total, 0))
    actual = ann.load(g.finish(y), ["CpuAcc"])(x)
    np.testing.assert_array_equal(actual, np.rint(convolve(x.astype(float), w.astype(float)) / total))
    assert winograd_sides(specs) == ({exact_side} if exact_side == 2 or channels < 58 else set())
