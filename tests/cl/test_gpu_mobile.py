"""What GpuAcc does on GPUs that no fitted model knows: measuring them, and half arithmetic."""

import dataclasses

import numpy as np
import pytest
from armnn_backends.cl import compiler, measuring, source
from armnn_backends.cl.source import Rates
from armnn_backends.cl.tilings import Tiling, TilingProblem, tilings
from conformance import relative_error
from onnx_files import floats, load, model_of, node, peer

# The driver's own `half` if it has one, and else its compiler's type of the same format and rounding.
_HALF = """
#ifndef cl_khr_fp16
#define HALF _Float16
typedef _Float16 _Float164 __attribute__((ext_vector_type(4)));
typedef _Float16 _Float168 __attribute__((ext_vector_type(8)));
#endif
"""


@pytest.fixture
def half_arithmetic(device, pretend, monkeypatch):
    """The kernels that have been built since."""
    if "Portable Computing Language" not in device.handle.platform.name and not device.traits.half_sums:
        pytest.skip("the device has no half arithmetic")
    built, text = [], source.Source.text
    monkeypatch.setattr(
        source.Source, "text", lambda self: built.append(self.files[-1]) or _HALF + text(self)
    )
    pretend(half_sums=True)
    return built


def test_half_arithmetic_passes_its_probe(device, half_arithmetic):
    assert device._probe(device.traits).half_sums


@pytest.mark.parametrize("tiling", [Tiling("direct", 64, 32, 4, 8), Tiling("direct", 4, 16, 2, 4, 8, 2)])
def test_half_arithmetic_only_on_request(half_arithmetic, monkeypatch, tiling):
    monkeypatch.setattr(compiler, "tilings", lambda *_: [tiling])
    feeds, constants = {"x": floats(2, 36, 7, 6)}, {"w": floats(20, 36, 3, 3), "b": floats(20)}
    model = model_of([node("Conv", "x w b", pads=[1, 1, 1, 1])], feeds, constants)
    (expected,), errors = peer(model)(feeds), []
    for fast_math in False, True:
        errors.append(
            relative_error(
                load(model, "GpuAcc", precision="float16", fast_math=fast_math)(feeds["x"]), expected
            )
        )
        assert ("product_halves" in half_arithmetic) == fast_math
    assert errors[0] < errors[1] < 2e-3


def test_a_long_sum_of_halves_keeps_growing(half_arithmetic):
    """In halves alone, it would stop at 2048."""
    feeds = {"x": np.ones((3, 70001), np.float32)}
    model = model_of([node("MatMul", "x w")], feeds, {"w": np.ones((70001, 9), np.float32)})
    assert (load(model, "GpuAcc", precision="float16", fast_math=True)(feeds["x"]) == 70001).all()
    assert "product_halves" in half_arithmetic


def test_a_device_is_measured_once(device, pretend, tmp_path, monkeypatch):
    monkeypatch.setenv("ARMNN_PY_CACHE", str(tmp_path))
    rates = measuring.rates_of(device.identity, device.queue, device.traits, device.program)
    assert all(1e-3 < rate < 1e6 for rate in rates)
    assert measuring.rates_of(device.identity, None, device.traits, None) == rates


def test_tiles_follow_the_rates(device, pretend):
    def best(m, n, k, **rates):
        traits = dataclasses.replace(device.traits, rates=Rates(256, 64, 64, 90)._replace(**rates), units=4)
        return tilings(TilingProblem(1, m, n, k, 4, 4, False), traits)[0]

    assert best(1024, 512, 512, cached_words=16, local_words=256).kernel == "tiled"
    assert best(1024, 512, 512, local_words=8)[:4:3] == ("direct", 4)  # as on a Mali
    assert best(1, 64, 4096).slices > 1
