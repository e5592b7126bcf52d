"""The edges of Arm's kernels. Any CPU runs these, and `emulate_arm.sh` on Arm's code."""

import pickle

import numpy as np
import pytest
from armnn_backends.neon_like.runtime import instance
from armnn_backends.neon_like.targets import ARM, process_architecture
from cases.weighted import convolution, convolve, depthwise, fully_connected, geometry_fields
from conformance import I32, Case, check, relative_error, run_workload, s8, stored, u8
from graphs import Graph

import armnn_py as ann
from armnn_py import LayerType

NHWC = {"data_layout": ann.DataLayout.NHWC}


def assert_as_reference(network, feed):
    actual, expected = (ann.load(network, [backend]).run(feed) for backend in ("CpuAcc", "CpuRef"))
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("mode", ["s8", "u8", "f32"])
@pytest.mark.parametrize(
    ("window", "strides", "dilations"),
    [((3, 3), (1, 1), (1, 1)), ((3, 3), (2, 2), (1, 1)), ((5, 5), (1, 1), (2, 3)), ((4, 2), (1, 2), (1, 1))],
)
def test_depthwise_of_any_width(mode, window, strides, dilations):
    rng = np.random.default_rng(0)
    for width, channels in (1, 8), (2, 9), (3, 16), (6, 23), (13, 8), (131, 200):
        pads = tuple(
            (d * (n - 1) - (n > 2), int(rng.integers(1, 3))) for n, d in zip(window, dilations, strict=True)
        )
        pads = tuple((before, after + d) for (before, after), d in zip(pads, dilations, strict=True))
        shape = 2 if width < 99 else 1, 3, width, channels
        case = depthwise(rng, mode, shape, window, strides=strides, dilations=dilations, pads=pads)
        check("CpuAcc", case)
        if mode != "f32":
            np.testing.assert_array_equal(run_workload("CpuAcc", case), run_workload("CpuRef", case))


@pytest.mark.parametrize("x_type", [s8(1, -128), u8(1, 255)], ids=str)
@pytest.mark.parametrize(
    ("element", "codes"),
    [
        (s8(), (-127, 127)),
        (s8(), (-128, 127)),
        (u8(1, 0), (0, 255)),
        (u8(1, 255), (0, 255)),
        (u8(1, 9), (0, 255)),
    ],
    ids=str,
)
def test_depthwise_sums_are_exact_at_the_extremes(x_type, element, codes):
    g, limits = Graph(), np.iinfo(x_type.data_type.dtype)
    w = g.rng.choice(codes, (1, 3, 3, 11)).astype(element.data_type.dtype)
    x = g.rng.choice([limits.min, limits.max], (1, 5, 9, 11)).astype(limits.dtype)
    w[..., :2], x[:, :, :3], x[:, :, -3:] = codes, limits.min, limits.max
    geometry = geometry_fields(pads=((1, 1), (1, 1)))
    operands = [g.input(*x.shape, element=x_type), g.add_constant(w, element)]
    d = ann.DepthwiseConvolution2dDescriptor(**NHWC, **geometry)
    g.finish(g.add(LayerType.DepthwiseConvolution2d, operands, d, output=I32))
    steps = w.astype(float).transpose(3, 1, 2, 0) - element.quantization.offset
    expected = convolve(x - float(x_type.quantization.offset), steps, groups=11, pads=((1, 1), (1, 1)))
    np.testing.assert_array_equal(ann.load(g, ["CpuAcc"])(x), expected)


@pytest.mark.parametrize("lowest", [-127, -128])
@pytest.mark.parametrize("rows", [1, 7])
def test_two_products_of_bytes_never_overflow_16_bits(rows, lowest):
    rng = np.random.default_rng(rows)
    x = stored(rng.choice([-128, -128, 127], (rows, 45)), s8(1, 5))
    for count in 1, 45:  # one lowest weight in a column is safe beside any other
        w = stored(rng.choice([-127, 127], (45, 37)), s8(), constant=True)
        w.stored[:count] = lowest
        check("CpuAcc", Case("", LayerType.FullyConnected, None, [x, w], [stored(x.real @ w.real, I32)]))


@pytest.mark.parametrize("mode", ["s8", "u8", "f32"])
def test_products_at_the_edges_of_steps_and_tiles(mode):
    rng = np.random.default_rng(1)
    for rows, depth, columns in (1, 7, 3), (2, 8, 16), (5, 15, 17), (11, 24, 28), (13, 40, 33), (49, 97, 16):
        check("CpuAcc", fully_connected(rng, mode, rows, depth, columns))
    check("CpuAcc", convolution(rng, mode, (2, 7, 9, 8), 20, (2, 3), strides=(2, 1), pads=((1, 0), (1, 2))))


def test_large_weights_come_back_from_their_panels():
    g = Graph()
    w, x = g.rng.integers(-127, 128, (1003, 301), np.int8), g.rng.integers(-128, 128, (9, 1003), np.int8)
    operands = [g.input(*x.shape, element=s8()), g.add_constant(w, s8())]
    model = ann.load(g.finish(g.add(LayerType.FullyConnected, operands, output=I32)), ["CpuAcc"])
    for each in model, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(each(x), x.astype(int) @ w)


@pytest.mark.parametrize("offset", [-128, -7])
@pytest.mark.parametrize(
    ("bias", "scale"), [(0, 2.0), (0, 0.25), (0, 2.0**-9), (1 << 22, 2.0**16), (1 << 25, 2.0**19)]
)
def test_requantization_keeps_ties_and_saturates(offset, bias, scale):
    """Sums that are small, whose results leave 16 bits, and that float32 must round."""
    g = Graph()
    w = g.add_constant(np.int8([[1] * 8 + [127] * 8, [0] * 8 + [-127] * 8]), s8())
    biases = g.add_constant(np.int32(bias * np.resize([1, -1], 16) + np.arange(16)), I32)
    for clamp in None, (-3 * scale, 40 * scale):
        operands = [g.input(256, 2, element=s8()), w, biases]
        d = ann.FullyConnectedDescriptor(bias_enabled=True, clamp=clamp)
        g.add_output(str(clamp), g.add(LayerType.FullyConnected, operands, d, output=s8(scale, offset)))
    x = np.int8([np.arange(-128, 128), np.arange(256) * 37 % 256 - 128]).T
    assert_as_reference(g, dict.fromkeys(g.inputs, x))


@pytest.mark.parametrize(
    ("bits", "size", "zeros"), [(4, 32, False), (4, 16, True), (4, 256, True), (2, 64, False)]
)
def test_block_products_of_any_rows(bits, size, zeros):
    g, blocks, columns = Graph(), 3, 21
    codes = g.rng.integers(256, size=(columns, blocks, size * bits // 8), dtype=np.uint8)
    codes[0], codes[1] = 0, 255
    operands = [g.input(None, blocks * size), g.add_constant(codes, u8())]
    operands.append(g.add_constant(np.float32(g.rng.uniform(-1, 1, (columns, blocks)))))
    if zeros:
        operands.append(g.add_constant(np.float32(g.rng.integers(2**bits, size=(columns, blocks)))))
    fields = {"bits": bits, "block_size": size, "quantize_input": True}
    g.finish(g.layer("BlockFullyConnected", operands, **fields))
    model, reference = ann.load(g, ["CpuAcc"]), ann.load(g, ["CpuRef"])
    for rows in 1, 2, 3, 31, 12, 9, 131:
        steps = g.rng.integers(-127, 128, (rows, blocks, size))  # which rounding to bytes leaves as they are
        steps[0] = steps[..., 5] = -127
        x = np.float32(steps * g.rng.uniform(0.5, 2, (rows, blocks, 1))).reshape(rows, -1)
        x[-1] *= 1e30 if rows % 2 else 1e-25
        expected = reference(x)
        sizes = np.abs(expected).max(1, keepdims=True)
        np.testing.assert_allclose(model(x) / sizes, expected / sizes, atol=1e-5)


def test_pointers_may_carry_a_tag(monkeypatch):
    """Android's, in the top byte, which Arm's cores pass over. Other CPUs have none."""
    tag, plain = (0xB4 << 56) * (process_architecture() == ARM), instance._address
    monkeypatch.setattr(instance, "_address", lambda array: instance._signed(plain(array) | tag))
    rng = np.random.default_rng(0)
    check("CpuAcc", convolution(rng, "s8", (1, 9, 9, 8), 20, (3, 3), pads=((1, 1), (1, 1))))
    check("CpuAcc", depthwise(rng, "f32", (1, 9, 9, 8), (3, 3), pads=((1, 1), (1, 1))))


def small_network(g):
    same = geometry_fields(pads=((1, 1), (1, 1)))

    def weights(*shape):
        return g.add_constant(np.float32(g.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))))

    x = g.layer("Convolution2d", [g.input(1, 17, 29, 3), weights(40, 3, 3, 3)], **NHWC, **same)
    x = g.activation("ReLu", x)
    y = g.layer("DepthwiseConvolution2d", [x, weights(1, 3, 3, 40)], **NHWC, **same)
    x = g.binary("Add", x, g.layer("Convolution2d", [y, weights(40, 1, 1, 40)], **NHWC))
    x = g.layer("Convolution2d", [x, weights(72, 5, 5, 40)], **NHWC, stride_x=2, stride_y=2)
    return g.layer("Convolution2d", [g.activation("Sigmoid", x), weights(10, 1, 1, 72)], **NHWC)


def test_fast_math_stays_close():
    g = Graph()
    g.finish(small_network(g))
    feed, target = g.feed(), ann.get_backend("CpuAcc").target
    expected = ann.load(g, ["CpuRef"]).run(feed)["y0"]
    error = relative_error(ann.load(g, ["CpuAcc"], fast_math=True).run(feed)["y0"], expected)
    assert error < (2e-2 if target.has_bfloat16 else 4e-3)
    assert (error > 1e-5) == (target.has_bfloat16 or target.has_halves)


def test_fast_math_keeps_what_needs_float32():
    """The squares of these results are far beyond float16."""
    g = Graph()
    x = g.layer("FullyConnected", [g.input(9, 64), g.add_constant(np.full((64, 32), 100, np.float32))])
    g.finish(g.activation("Sqrt", g.binary("Mul", x, x)))
    actual = ann.load(g, ["CpuAcc"], fast_math=True)(np.full((9, 64), 50, np.float32))
    np.testing.assert_allclose(actual, 64 * 100 * 50, 1e-6)
