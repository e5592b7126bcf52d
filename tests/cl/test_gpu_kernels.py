"""The kernels that GpuAcc gives a GPU. A CPU driver runs them here as if it were a small one."""

import dataclasses
import os

import numpy as np
import pytest
from armnn_backends.cl import attention, compiler, splitting, windows
from armnn_backends.cl.tilings import Tiling
from cases import language, spectral
from cases.weighted import batch_matmul, convolution, depthwise, fully_connected
from conformance import (
    BOOL,
    F16,
    F32,
    I32,
    Case,
    check,
    collect,
    encoded,
    random,
    relative_error,
    run_workload,
    s8,
    stored,
    u8,
)
from graphs import Graph

import armnn_py as ann
from armnn_py import LayerType

SAME = ((1, 1), (1, 1))
CASES = collect("cases")


def products(rng):
    """Sizes straddle the tiles, and depths both fill and split 16-byte chunks."""
    return {
        "f32": convolution(rng, "f32", (2, 7, 6, 12), 68, (3, 3), pads=SAME),
        "u8": convolution(rng, "u8", (1, 9, 9, 32), 70, (3, 2), groups=2, pads=SAME),
        "s8": fully_connected(rng, "s8", 67, 138, 40),
        "f16": batch_matmul(rng, F16, (3, 33, 40), (3, 36, 40), transpose_y=True),
    }


DIRECT, SPLIT = Tiling("direct", 16, 32, 2, 4), Tiling("direct", 4, 16, 2, 4, slices=8, steps=2)
TILED = Tiling("tiled", 32, 64, 4, 8, steps=2)


@pytest.mark.parametrize(
    ("tiling", "mode", "dot"),
    [
        (DIRECT, "u8", ""),
        (DIRECT, "s8", "DOT_PORTABLE"),
        (SPLIT, "f32", ""),
        (SPLIT, "f16", ""),
        (SPLIT, "u8", "DOT_PORTABLE"),
        (TILED, "f32", ""),
        (TILED, "s8", ""),
    ],
)
def test_portable_product(pretend, monkeypatch, tiling, mode, dot):
    pretend(dot=dot)
    monkeypatch.setattr(compiler, "tilings", lambda *_: [tiling])
    check("GpuAcc", products(np.random.default_rng(0))[mode])


@pytest.mark.parametrize(
    ("tiling", "mode"),
    [
        (Tiling("staged_mma", 16, 64, 16, 32, 1, 3), "f16"),
        (Tiling("staged_mma", 32, 32, 32, 32, 2, 2), "u8"),
        (Tiling("staged", 32, 32, 8, 4, 2, 3), "f32"),
    ],
)
def test_product_on_tensor_cores(tensor_cores, monkeypatch, tiling, mode):
    monkeypatch.setattr(compiler, "tilings", lambda *_: [tiling])
    check("GpuAcc", convolution(np.random.default_rng(0), mode, (1, 5, 4, 12), 36, (3, 3), pads=SAME))


@pytest.mark.parametrize("shape", [(64, 32, 16, 32, 1, 4), (128, 64, 16, 64, 1, 3)])
def test_product_on_tensor_cores_in_warpgroups(tensor_cores, device, monkeypatch, shape):
    if not (device.traits.warpgroups or "Oclgrind" in device.identity):
        pytest.skip("the device is no Hopper")
    monkeypatch.setattr(compiler, "tilings", lambda *_: [Tiling("warpgroups", *shape)])
    check("GpuAcc", convolution(np.random.default_rng(0), "f16", (1, 9, 8, 36), 36, (3, 3), pads=SAME))


@pytest.mark.parametrize("convolves", [True, False])
@pytest.mark.parametrize(
    ("tiling", "mode"),
    [
        (Tiling("staged", 32, 32, 8, 4, 4, 2), "f32"),
        (Tiling("staged_mma", 16, 64, 16, 32, 1, 3), "f16"),
        (Tiling("warpgroups", 64, 32, 16, 32, 1, 4), "f16"),
    ],
)
def test_product_in_parts_beside_tensor_cores(tensor_cores, device, monkeypatch, tiling, mode, convolves):
    """The last of the three parts is shorter."""
    if tiling.kernel == "warpgroups" and not (device.traits.warpgroups or "Oclgrind" in device.identity):
        pytest.skip("the device is no Hopper")
    monkeypatch.setattr(compiler, "tilings", lambda *_: [tiling])
    monkeypatch.setattr(compiler, "feeding_pays", lambda *_: False)
    monkeypatch.setattr(splitting, "best_parts", lambda *_: 3)
    totals, rng = [], np.random.default_rng(0)
    monkeypatch.setitem(
        compiler._CALLS, splitting.Total, lambda *x: totals.append(x) or splitting.total_call(*x)
    )
    if convolves:
        check("GpuAcc", convolution(rng, mode, (1, 5, 4, 16), 36, (3, 3), pads=SAME))
    else:
        check("GpuAcc", fully_connected(rng, mode, 19, 152, 34))
    assert totals


def test_parts_of_any_number_of_rows_beside_tensor_cores(tensor_cores, monkeypatch):
    monkeypatch.setattr(compiler, "tilings", lambda *_: [Tiling("staged", 32, 32, 8, 4, 4, 2)])
    monkeypatch.setattr(splitting, "best_parts", lambda *_: 2)
    g = Graph()
    w = g.rng.standard_normal((100, 12), np.float32)
    g.finish(g.layer("FullyConnected", [g.input(None, 100), g.add_constant(w)]))
    model = ann.load(g, ["GpuAcc"])
    for rows in 21, 40, 7:
        x = g.rng.standard_normal((rows, 100), np.float32)
        with ann.Profiler() as profiler:
            assert relative_error(model(x), x.astype(float) @ w) < 1e-6
        assert len(profiler.events) == 2


@pytest.mark.parametrize("tiling", [SPLIT, TILED])
def test_deep_product(pretend, monkeypatch, tiling):
    monkeypatch.setattr(compiler, "tilings", lambda *_: [tiling])
    x, w = encoded(np.full((3, 200_001), 0.6)), encoded(np.full((200_001, 5), 0.7), F32, True)
    descriptor = ann.FullyConnectedDescriptor()
    check("GpuAcc", Case("", LayerType.FullyConnected, descriptor, [x, w], [encoded(x.real @ w.real)]))


def product_sweep(rng):
    yield from products(rng).values()
    yield convolution(rng, "f16", (2, 9, 9, 24), 136, (3, 3), pads=SAME)
    yield fully_connected(rng, "s8", 130, 400, 72)


@pytest.mark.parametrize("part", range(4))
@pytest.mark.parametrize(("number", "mma"), [(n, False) for n in range(4)] + [(n, True) for n in range(1, 6)])
def test_every_tiling_on_a_gpu(device, monkeypatch, number, mma, part):
    """A CPU driver has one tiling; a GPU has dozens, which the tuner may pick. Each takes a build."""
    monkeypatch.setattr(device, "traits", dataclasses.replace(device.traits, mma=mma and device.traits.mma))
    if part and not device.traits.gpu:
        pytest.skip("a CPU driver has one tiling")
    case = list(product_sweep(np.random.default_rng(0)))[number]
    all_tilings, pending = compiler.tilings, []

    def next_tiling(problem, traits):
        pending[:] = pending or all_tilings(problem, traits)[part::4]
        return [pending.pop()]

    monkeypatch.setattr(compiler, "tilings", next_tiling)
    monkeypatch.setattr(splitting, "best_parts", lambda *_: 1)
    check("GpuAcc", case)
    while pending:
        check("GpuAcc", case)


@pytest.mark.parametrize(
    ("mode", "pixels", "stride", "rows"), [("f32", 4, 1, 3), ("u8", 2, 2, 3), ("f16", 2, 1, 7)]
)
def test_depthwise_shares(pretend, monkeypatch, mode, pixels, stride, rows):
    monkeypatch.setattr(windows, "shares", lambda *_: [windows.Share(pixels, 4, 64)])
    rng = np.random.default_rng(0)
    check("GpuAcc", depthwise(rng, mode, (2, 6, 13, 12), (rows, 3), strides=(stride, stride), pads=SAME))


def other_kernels(rng):
    def transposed(shape, axes, element):
        x = random(rng, shape, element)
        moved = stored(x.stored.transpose(axes), element)
        return Case(f"transpose-{shape}", LayerType.Transpose, ann.TransposeDescriptor(axes), [x], [moved])

    def summed(shape, axis):
        x = random(rng, shape)
        d = ann.ReduceDescriptor(reduce_operation=ann.ReduceOperation.Sum, axis=(axis,))
        return Case(f"sum-{shape}", LayerType.Reduce, d, [x], [encoded(x.real.sum(axis))])

    yield transposed((2, 3, 29, 31), (0, 2, 3, 1), F32)
    yield transposed((2, 33, 3, 70), (2, 0, 3, 1), u8())
    yield summed((3, 49, 21), 1)
    yield summed((2, 9001), 1)
    a, b = random(rng, (5, 3, 32), s8(0.5, 3)), random(rng, (3, 1), s8(0.25, -2))
    greater = ann.ComparisonDescriptor(ann.ComparisonOperation.Greater)
    yield Case("wide-map", LayerType.Comparison, greater, [a, b], [stored(a.real > b.real, BOOL)])
    x = random(rng, (5, 300))
    powers = np.exp(x.real)
    yield Case("softmax", LayerType.Softmax, None, [x], [encoded(powers / powers.sum(1, keepdims=True))])
    x = stored(rng.integers(0, 50, (3, 200)))
    argmax = ann.ArgMinMaxDescriptor(function=ann.ArgMinMaxFunction.Max, axis=1)
    yield Case("argmax", LayerType.ArgMinMax, argmax, [x], [stored(x.stored.argmax(1), I32)])
    yield spectral.transform(rng, (400, 1), 96, windowed=True, onesided=True, hop=17)


@pytest.mark.parametrize("case", list(other_kernels(np.random.default_rng(0))), ids=lambda case: case.name)
def test_kernel(pretend, case):
    check("GpuAcc", case)


@pytest.mark.parametrize("name", list(CASES)[:: 1 if os.environ.get("ARMNN_PY_FULL_SWEEP") else 50])
def test_layer_on_a_small_gpu(pretend, device, monkeypatch, name):
    """Each of its kernels must also build as a link, beside one with the same names.

    One may have 64-bit integers only if a device without them would pass the layer on.
    """
    calls, build = [], device.program
    monkeypatch.setitem(vars(device), "program", lambda call: calls.append(call) or build(call))
    check("GpuAcc", CASES[name])
    for call in calls:
        build(compiler.Chain([call, call]))
    if any(call.has_int64 for call in calls):
        pretend(int64=False)
        with pytest.raises(ann.UnsupportedError, match="the device has no 64-bit integers"):
            run_workload("GpuAcc", CASES[name])


def test_division_is_exact_without_the_devices_help(pretend):
    pretend(exact_division=False)
    a, b = np.random.default_rng(0).standard_normal((2, 4096), np.float32)
    a[:4], b[:4] = [0, np.inf, 1, -0.0], [0, 2, np.inf, 3]
    with np.errstate(invalid="ignore"):
        case = Case("div", LayerType.Division, None, [stored(a), stored(b)], [stored(a / b)], tolerance=0)
    check("GpuAcc", case)


@pytest.mark.parametrize(
    ("precision", "keys", "depth", "transposed", "also_weights", "launches"),
    [
        ("float32", 70, 12, True, False, 1),
        ("float16", 9, 5, False, False, 1),
        ("float32", 9, 4, True, True, 3),
        ("float32", 1100, 4, True, False, 1),
    ],
)
def test_attention(pretend, precision, keys, depth, transposed, also_weights, launches):
    """Small attention is one launch, unless something else needs its weights."""
    pretend(units=4)
    shapes = (2, 3, 7, depth), (2, 3, keys, depth), (2, 1, keys, 19), (2, 1, 1, keys)
    check_attention(shapes, precision, transposed, also_weights, launches)


def test_attention_on_tensor_cores(tensor_cores):
    check_attention([(1, 1, 9, 24), (1, 1, 70, 24), (1, 1, 70, 8), (1, 1, 1, 70)], "float16", True, False, 1)


def test_halves_on_tensor_cores_take_a_float32_mask(tensor_cores):
    rng, network = np.random.default_rng(0), ann.Network()
    feeds = {name: rng.standard_normal((1, 1, 9, 16)).astype(np.float16) for name in "qkv"}
    feeds["mask"] = rng.standard_normal(9).astype(np.float32) - 70000
    given = [
        network.add_input(k, ann.TensorInfo(x.shape, F32 if k == "mask" else F16)) for k, x in feeds.items()
    ]
    d = ann.AttentionDescriptor(scale=0.25, mask_enabled=True)
    network.add_output("y", network.add(LayerType.Attention, given, d))
    actual, expected = (ann.load(network, [backend]).run(feeds)["y"] for backend in ("GpuAcc", "CpuRef"))
    np.testing.assert_allclose(actual, expected, atol=4e-3)


def test_attention_in_teams_beside_tensor_cores(tensor_cores, monkeypatch):
    monkeypatch.setattr(attention, "_FEWEST_TEAM_WARPS", 0)
    shapes = [(1, 2, 37, 32), (1, 2, 43, 32), (1, 2, 43, 16), (1, 1, 1, 43)]
    check_attention(shapes, "float32", True, False, 1)


def check_attention(shapes, precision, transposed, also_weights, launches):
    rng, network = np.random.default_rng(0), ann.Network()
    q, k, v, mask = (rng.standard_normal(shape).astype(precision) for shape in shapes)
    mask[0, 0, 0, -2:] = mask[-1, 0, 0, : mask.shape[3] // 2] = -np.inf
    powers = np.exp(0.5 * (q.astype(float) @ k.swapaxes(2, 3) + mask))
    weights = powers / powers.sum(-1, keepdims=True)
    feeds = {"q": q, "k": k if transposed else k.swapaxes(2, 3), "v": v, "mask": mask}
    element = F32 if precision == "float32" else F16
    given = {name: network.add_input(name, ann.TensorInfo(x.shape, element)) for name, x in feeds.items()}
    d = ann.BatchMatMulDescriptor(transpose_y=transposed)
    scores = network.add(LayerType.BatchMatMul, [given["q"], given["k"]], d)
    scores = network.add(LayerType.Addition, [scores, given["mask"]])
    softmax = network.add(LayerType.Softmax, [scores], ann.SoftmaxDescriptor(beta=0.5))
    network.add_output("y", network.add(LayerType.BatchMatMul, [softmax, given["v"]]))
    if also_weights:
        network.add_output("weights", softmax)
    model = ann.load(network, ["GpuAcc"])
    with ann.Profiler() as profiler:
        outputs = model.run(feeds)
    assert len(profiler.events) == launches + (precision == "float16")  # that one widens the mask
    for actual, expected in zip(outputs.values(), (weights @ v, weights), strict=False):
        assert relative_error(actual, expected) < (1e-6 if precision == "float32" else 2e-3)


def test_oclgrind_finds_no_bad_access_or_race(oclgrind):
    chosen = "portable_product or depthwise_shares or test_kernel or (attention and 12-True) or tensor_cores"
    assert oclgrind(__file__, chosen, "--data-races") == ""


@pytest.mark.parametrize("number", [0, 1, 2, 4, 5, 11])
def test_language_kernels_in_teams(pretend, number):
    check("GpuAcc", list(language.cases())[number])
