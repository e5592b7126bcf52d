"""Products of the shapes that go to AMX. On other CPUs they check the vector kernels."""

import os

import numpy as np
import pytest
from armnn_backends.neon_like.codegen.simd.compiler import assembly
from armnn_backends.neon_like.targets import TARGETS
from cases.weighted import convolution, convolve, fully_connected
from conformance import check, relative_error, run_workload
from graphs import Graph
from kernel_assembly import planned_spec

import armnn_py as ann


def random_geometry(rng):
    pairs = (tuple(rng.integers(*limits, 2).tolist()) for limits in ((1, 3), (1, 3), (0, 3), (0, 3)))
    return {"strides": next(pairs), "dilations": next(pairs), "pads": tuple(pairs)}


def bfloat16(x):
    """Eight significant bits, rounded to even."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("mode", ["s8", "u8"])
def test_bytes_at_the_edges_of_tiles_and_steps(monkeypatch, mode, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    rng, options = np.random.default_rng(threads), ann.BackendOptions(threads=threads)
    for rows, depth, columns in (8, 64, 32), (16, 65, 33), (17, 127, 63), (33, 128, 65), (600, 1100, 500):
        check("CpuAcc", fully_connected(rng, mode, rows, depth, columns), options)
    for _ in range(8):
        images, groups, channels, filters = rng.integers((1, 1, 11, 32), (4, 3, 70, 80)).tolist()
        shape = (images, *rng.integers(7, 16, 2).tolist(), groups * channels)
        case = convolution(rng, mode, shape, groups * filters, (2, 3), groups, **random_geometry(rng))
        check("CpuAcc", case, options)


def test_fast_math_only_rounds_the_operands():
    rng, options = np.random.default_rng(0), ann.BackendOptions(fast_math=True)
    rounded = bfloat16 if "avx512bf16" in ann.get_backend("CpuAcc").target.features else np.asarray
    for channels in 8, 16, 22, 32, 70:
        geometry = random_geometry(rng)
        case = convolution(rng, "f32", (2, 11, 9, channels), 45, (2, 3), **geometry)
        (x, w, bias), (actual,) = (value.real for value in case.inputs), run_workload("CpuAcc", case, options)
        assert relative_error(actual, convolve(rounded(x), rounded(w), **geometry) + bias) < 1e-5


def test_a_row_that_is_not_finite_spoils_no_other():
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
