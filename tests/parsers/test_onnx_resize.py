"""Which pixels Resize picks, and how it rounds integers."""

import numpy as np
import pytest
from conftest import require_backend
from onnx_files import assert_like_peer, load, model_of, node

ORIGINS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def _resize(x, sizes, backend, free, **attributes):
    axes = range(x.ndim - len(sizes), x.ndim)
    nodes = [node("Resize", "x - - sizes", axes=axes, **attributes)]
    return load(model_of(nodes, {"x": x}, {"sizes": sizes}, free=axes if free else ()), backend)(x)


@pytest.mark.parametrize("free", [False, True])
def test_worked_examples(backend, free):
    tie = _resize(np.arange(20, dtype=np.float32), [6], backend, free, nearest_mode="round_prefer_ceil")
    assert tie.tolist() == [1, 5, 8, 11, 15, 18]
    even = np.full((1, 1, 30, 30), 200, np.uint8)
    assert np.unique(_resize(even, [7, 7], backend, free, mode="linear", antialias=1)).tolist() == [200]
    half = _resize(np.uint8([[0, 1, 1, 1]]), [2], backend, free, mode="linear", antialias=1)
    assert half.tolist() == [[1, 1]]


def test_one_row_is_the_first_in_pytorch_half_pixel(backend):
    feeds = {"x": np.arange(6, dtype=np.float32).reshape(1, 1, 3, 2), "rows": np.int64([1])}
    nodes = [
        node("Concat", "ones rows two", "sizes", axis=0),
        node("Resize", "x - - sizes", mode="linear", coordinate_transformation_mode="pytorch_half_pixel"),
    ]
    model = model_of(nodes, feeds, {"ones": [1, 1], "two": [2]}, free={"x": (2,)})
    loaded = assert_like_peer(model, backend, feeds | {"rows": np.int64([2])})
    assert loaded.run(feeds)["y"].tolist() == [[[[0, 1]]]]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("origin", ORIGINS)
def test_nearest_picks_the_pixels_of_onnx_runtime(origin, rounding):
    pairs = np.random.default_rng(0).integers(1, 45, (40, 2))
    feeds = [{"x": np.arange(size, dtype=np.float32), "sizes": np.int64([target])} for size, target in pairs]
    resize = node("Resize", "x - - sizes", coordinate_transformation_mode=origin, nearest_mode=rounding)
    assert_like_peer(model_of([resize], feeds[0], free={"x": (0,)}), "CpuRef", *feeds)


def _integer_case(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 256, (1, 2, *rng.integers(2, 30, 2))).astype([np.uint8, np.int32][seed // 3 % 2])
    mode, antialias = [("linear", 1), ("cubic", 1), ("linear", 0)][seed % 3]
    attributes = {"mode": mode, "antialias": antialias, "coordinate_transformation_mode": rng.choice(ORIGINS)}
    sizes = {"sizes": [1, 2, *rng.integers(1, 20, 2)]}
    return model_of([node("Resize", "x - - sizes", **attributes)], {"x": x}, sizes, free=(2, 3)), x


@pytest.mark.parametrize("seed", range(30))
def test_integers_are_within_a_step_of_onnx_runtime_and_even_areas_stay(seed):
    model, x = _integer_case(seed)
    loaded = assert_like_peer(model, "CpuRef", {"x": x}, steps=1)
    assert np.unique(loaded(np.full_like(x, 199 + seed))).tolist() == [199 + seed]


@pytest.mark.parametrize("backend_id", ["CpuAcc", "GpuAcc"])
@pytest.mark.parametrize("seed", range(3))
def test_integers_are_the_same_on_every_backend(seed, backend_id):
    model, x = _integer_case(seed)
    np.testing.assert_array_equal(load(model, require_backend(backend_id))(x), load(model)(x))
