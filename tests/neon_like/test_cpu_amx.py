"""Products of the shapes that go to AMX. Other x86 CPUs run them on an emulation."""

import os

import emulated_amx
import numpy as np
import pytest
from armnn_backends.neon_like import backend
from armnn_backends.neon_like.codegen.simd.compiler import assembly
from armnn_backends.neon_like.targets import TARGETS, runnable_targets
from cases.weighted import convolution, convolve, fully_connected
from conformance import check, relative_error, run_workload
from graphs import Graph
from kernel_assembly import planned_spec

import armnn_py as ann


@pytest.fixture
def amx(monkeypatch):
    runnable = runnable_targets()
    if TARGETS["avx2"] not in runnable:
        pytest.skip("AMX is emulated with AVX2")
    if not runnable[0].has_amx:
        emulated_amx.install(monkeypatch.setattr)
    monkeypatch.setattr(
        backend, "chosen_target", lambda: runnable[0] if runnable[0].has_amx else emulated_amx.TARGET
    )


def random_geometry(rng):
    pairs = (tuple(rng.integers(*limits, 2).tolist()) for limits in ((1, 3), (1, 3), (0, 3), (0, 3)))
    return {"strides": next(pairs), "dilations": next(pairs), "pads": tuple(pairs)}


def bfloat16(x):
    """Eight significant bits, rounded to even."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("mode", ["s8", "u8"])
def test_bytes_at_the_edges_of_tiles_and_steps(amx, monkeypatch, mode, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    rng, options = np.random.default_rng(threads), ann.BackendOptions(threads=threads)
    for rows, depth, columns in (8, 64, 32), (16, 65, 33), (17, 127, 63), (33, 128, 65), (600, 1100, 500):
        check("CpuAcc", fully_connected(rng, mode, rows, depth, columns), options)
    for _ in range(8):
        images, groups, channels, filters = rng.integers((1, 1, 11, 32), (4, 3, 70, 80)).tolist()
        shape = (images, *rng.integers(7, 16, 2).tolist(), groups * channels)
        case = convolution(rng, mode, shape, groups * filters, (2, 3), groups, **random_geometry(rng))
        check("CpuAcc", case, options)


@pytest.mark.parametrize("mode", ["s8", "u8", "f32"])
def test_rows_that_are_read_where_they_lie(amx, mode):
    """Lines of every length around a register's rows, and depths of whole steps."""
    rng, options = np.random.default_rng(0), ann.BackendOptions(fast_math=True, threads=1)
    for width, size, stride in (
        (12, 3, 1),
        (14, 3, 1),
        (17, 1, 1),
        (25, 3, 1),
        (57, 1, 2),
        (56, 3, 2),
        (33, 2, 1),
    ):
        geometry = {"strides": (stride, stride), "pads": ((size // 2, size // 2),) * 2}
        case = convolution(rng, mode, (2, 5, width, 64), 70, (size, size), **geometry)
        check_rounded_operands(case, geometry) if mode == "f32" else check("CpuAcc", case, options)


def check_rounded_operands(case, geometry, rounded=bfloat16):
    (actual,) = run_workload("CpuAcc", case, ann.BackendOptions(fast_math=True))
    x, w, bias = (value.real for value in case.inputs)
    assert relative_error(actual, convolve(rounded(x), rounded(w), **geometry) + bias) < 1e-5


@pytest.mark.parametrize("on_amx", [False, True])
def test_fast_math_only_rounds_the_operands(request, on_amx):
    if on_amx:
        request.getfixturevalue("amx")
    rng = np.random.default_rng(0)
    rounds = on_amx or "avx512bf16" in ann.get_backend("CpuAcc").target.features
    for channels in 8, 16, 22, 32, 70:
        geometry = random_geometry(rng)
        case = convolution(rng, "f32", (2, 11, 9, channels), 45, (2, 3), **geometry)
        check_rounded_operands(case, geometry, bfloat16 if rounds else np.asarray)


def test_a_row_that_is_not_finite_spoils_no_other(amx):
    rng, g = np.random.default_rng(0), Graph()
    w = rng.standard_normal((50, 40))
    g.finish(g.layer("FullyConnected", [g.input(None, 50), g.add_constant(w)]))
    model = ann.load(g, ["CpuAcc"], fast_math=True)
    for rows in 40, 17, 1, 33:
        x = rng.standard_normal((rows, 50), np.float32)
        x[1::2] = np.nan
        y = model(x)
        assert np.isnan(y[1::2]).all() and relative_error(y[::2], x[::2] @ w) < 2**-7


@pytest.mark.parametrize(("mode", "mnemonic"), [("s8", "tdpbssd"), ("u8", "tdpbusd"), ("f32", "tdpbf16ps")])
def test_the_instructions_are_used(mode, mnemonic):
    case = fully_connected(np.random.default_rng(0), mode, 40, 128, 64)
    text = assembly(planned_spec(case, TARGETS["amx"], fast_math=True), TARGETS["amx"])
    assert mnemonic in text and "tilerelease" in text


def test_fast_math_keeps_what_passes_between_products_in_bfloat16(amx):
    """Unless something else reads it too, as a softmax does here."""
    g = Graph()
    x, weights = g.input(40, 64), [np.float32(g.rng.standard_normal((64, 64)) / 8) for _ in range(4)]

    def product(x, number):
        return g.layer("FullyConnected", [x, g.add_constant(weights[number])])

    first = g.activation("ReLu", product(x, 0))
    third = g.binary("Add", product(g.activation("ReLu", product(first, 1)), 2), first)
    g.finish(product(third, 3), g.layer("Softmax", third))
    feed, w = g.feed(), [bfloat16(matrix.astype(float)) for matrix in weights]
    first = bfloat16(np.maximum(bfloat16(feed["x0"]) @ w[0], 0))
    third = bfloat16(np.maximum(first @ w[1], 0)) @ w[2] + first
    powers = np.exp(third)
    actual = ann.load(g, ["CpuAcc"], fast_math=True).run(feed)
    # A sum's last digit can tip a rounding. Without the roundings the distance would be 2e-3.
    assert relative_error(actual["y0"], bfloat16(third) @ w[3]) < 3e-4
    assert relative_error(actual["y1"], powers / powers.sum(1, keepdims=True)) < 3e-4


def test_fast_math_rounds_the_large_weights_of_one_row(amx):
    g = Graph()
    w = g.rng.standard_normal((300, 250), np.float32)
    g.finish(g.layer("FullyConnected", [g.input(1, 300), g.add_constant(w)]))
    x = g.feed()["x0"]
    assert relative_error(ann.load(g, ["CpuAcc"], fast_math=True)(x), x @ bfloat16(w.astype(float))) < 1e-6
