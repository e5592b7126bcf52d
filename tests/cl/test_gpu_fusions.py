"""What exporters spell out in many layers, and a GPU runs in few kernels. ONNX Runtime gives the answers."""

import numpy as np
import pytest
from armnn_backends.cl import hazards, winograd
from armnn_backends.cl.tilings import Tiling
from armnn_backends.lowering.view import Buffer, View
from conformance import relative_error
from onnx_files import floats, load, model_of, node, peer

import armnn_py as ann


def kernels_of(model, feeds, backend="GpuAcc", most=2e-6, **options):
    ours = load(model, backend, **options)
    with ann.Profiler() as profiler:
        (actual,) = ours.run(feeds).values()
    assert relative_error(actual, peer(model)(feeds)[0]) < most
    return len(profiler.events)


def rms_norm(form):
    mean = [
        node("Pow", "x two", "squares"),
        node("ReduceMean", "squares last", "mean"),
        node("Add", "mean eps", "sum"),
    ]
    return {
        "dynamo": [
            *mean,
            node("Sqrt", "sum", "root"),
            node("Reciprocal", "root", "factor"),
            node("Mul", "x factor", "n"),
        ],
        "divided": [*mean, node("Sqrt", "sum", "root"), node("Div", "x root", "n")],
        "operator": [node("SimplifiedLayerNormalization", "x gain", "n")],
    }[form]


@pytest.mark.parametrize("form", ["dynamo", "divided", "operator"])
@pytest.mark.parametrize("free", [(), (1,)])
def test_an_rms_norm_is_one_kernel(pretend, form, free):
    feeds, constants = {"x": floats(2, 5, 3, 40)}, {"two": 2.0, "last": [-1], "eps": 1e-6, "gain": floats(40)}
    nodes = [*rms_norm(form), node("Mul", "n gain")]
    assert kernels_of(model_of(nodes, feeds, constants, free=free), feeds) == 1


def test_a_row_sum_that_is_applied_to_columns_stays_apart(pretend):
    feeds = {"x": floats(8, 8)}
    nodes = [node("ReduceSum", "x last", "sums", keepdims=0), node("Mul", "x sums")]
    assert kernels_of(model_of(nodes, feeds, {"last": [-1]}), feeds) == 2


@pytest.mark.parametrize("free", [(), (2,)])
def test_a_rotary_embedding_is_one_kernel(pretend, free):
    feeds = {"x": floats(1, 9, 70, 16)}
    constants = {
        "zero": [0],
        "half": [8],
        "end": [2**63 - 1],
        "last": [-1],
        "cos": floats(16),
        "sin": floats(1, 16),
    }
    nodes = [
        node("Slice", "x zero half last", "low"),
        node("Slice", "x half end last", "high"),
        node("Neg", "high", "negated"),
        node("Concat", "negated low", "turned", axis=-1),
        node("Mul", "x cos", "a"),
        node("Mul", "turned sin", "b"),
        node("Add", "a b"),
    ]
    assert kernels_of(model_of(nodes, feeds, constants, free=free), feeds) == 1


@pytest.mark.parametrize("norm", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_a_norm_adds_a_products_parts_beside_tensor_cores(tensor_cores, monkeypatch, norm):
    monkeypatch.setattr(
        "armnn_backends.cl.compiler.tilings", lambda *_: [Tiling("staged", 32, 32, 8, 4, 4, 2)]
    )
    monkeypatch.setattr("armnn_backends.cl.splitting.best_parts", lambda *_: 2)
    feeds, constants = {"x": floats(1, 7, 100)}, {"w": floats(100, 100), "gain": floats(100)}
    nodes = [
        node("MatMul", "x w", "p"),
        node("Add", "p x", "sum"),
        node(norm, "sum gain", "n"),
        node("Add", "n sum"),
    ]
    assert kernels_of(model_of(nodes, feeds, constants), feeds) == 2


def check_dynamos_attention(queries, dtype, most):
    """Heads share their keys, and the first query sees none."""
    shapes = {"q": (1, 4, queries, 16), "k": (1, 2, 1, 40, 16), "v": (1, 2, 1, 40, 16), "mask": (queries, 40)}
    feeds = {name: floats(*shape, high=2 + (name == "v")) for name, shape in shapes.items()}
    feeds["mask"][0] = feeds["mask"][1, 3:] = -np.inf
    constants = {
        "twice": [1, 2, 2, 40, 16],
        "flat": [4, 40, 16],
        "keys": [1, 4, 16, 40],
        "heads": [1, 4, 40, 16],
    }
    nodes = [
        *(node("Expand", f"{x} twice", f"{x}2") for x in "kv"),
        node("Reshape", "k2 flat", "k3"),
        node("Transpose", "k3", "k4", perm=[0, 2, 1]),
        node("Reshape", "k4 keys", "k5"),
        node("Reshape", "v2 heads", "v3"),
        *(node("Mul", f"{x} scale", f"{x}_scaled") for x in ("q", "k5")),
        node("MatMul", "q_scaled k5_scaled", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "w"),
        node("IsNaN", "w", "blind"),
        node("Where", "blind zero w", "guarded"),
        node("MatMul", "guarded v3"),
    ]
    model = model_of(nodes, feeds, constants | {"scale": 0.5, "zero": 0.0})
    return kernels_of(model, feeds, most=most, precision=dtype)


def test_dynamos_attention_is_one_kernel(pretend):
    pretend(units=4)
    assert check_dynamos_attention(5, "float32", 2e-6) == 1


def test_dynamos_attention_on_tensor_cores(tensor_cores, monkeypatch):
    monkeypatch.setattr("armnn_backends.cl.attention._FEWEST_TEAM_WARPS", 0)
    assert check_dynamos_attention(33, "float32", 2e-6) == 1
    assert check_dynamos_attention(9, "float16", 2e-3) <= 4  # the others convert the inputs


@pytest.mark.parametrize("free", [(), (0, 2)])
def test_group_normalization_of_a_convolutions_result(backend, free):
    """The mean is far larger than the spread."""
    feeds = {"x": floats(2, 3, 7, 5)}
    constants = {"w": floats(12, 3, 1, 1), "b": floats(12) + 30, "groups": [0, 3, -1]}
    nodes = [
        node("Conv", "x w b", "image"),
        node("Reshape", "image groups", "grouped"),
        node("InstanceNormalization", "grouped gain shift", "normal"),
        node("Shape", "image", "shape"),
        node("Reshape", "normal shape"),
    ]
    model = model_of(nodes, feeds, constants | {"gain": floats(3), "shift": floats(3, low=0)}, free=free)
    kernels_of(model, feeds, backend, most=1e-5)


@pytest.mark.parametrize(("pads", "free"), [([1, 1, 1, 1], ()), ([0, 2, 1, 0], (0, 2, 3))])
def test_winograd_keeps_infinities_in_their_windows(pretend, monkeypatch, pads, free):
    monkeypatch.setattr(winograd, "_pays", lambda *_: True)
    feeds, constants = {"x": floats(2, 8, 7, 6)}, {"w": floats(12, 8, 3, 3), "b": floats(12)}
    feeds["x"][0, 2, 3, 3], feeds["x"][1, 5, 0, 5], feeds["x"][1, 0, 6, 1] = np.inf, np.nan, 1e30
    model = model_of([node("Conv", "x w b", pads=pads)], feeds, constants, free=free)
    ours = load(model, "GpuAcc")
    with ann.Profiler() as profiler:
        np.testing.assert_allclose(ours(feeds["x"]), peer(model)(feeds)[0], rtol=1e-4, atol=1e-5)
    assert len(profiler.events) == 5  # the two transforms, the product, and two changes of layout


def test_boxes_that_overlap_are_never_taken_for_apart(monkeypatch):
    monkeypatch.setattr(hazards, "_MOST_LISTED", 0)
    rng, whole, told_apart = np.random.default_rng(0), View.of(Buffer(480), "float32", (4, 5, 6)), 0

    def box():
        view = whole
        for axis, size in enumerate(whole.shape):
            start, step = int(rng.integers(size)), int(rng.choice([1, 1, 2, -1]))
            most = len(range(size)[start::step])
            view = view.slice(axis, start, int(rng.integers(most)) + 1, step)
        return view

    for _ in range(2000):
        a, b = box(), box()
        if not hazards._overlap(a, b):
            told_apart += 1
            assert not np.isin(
                *(x.offset + np.tensordot(x.strides, np.indices(x.shape), 1) for x in (a, b))
            ).any()
    assert told_apart > 500


def test_oclgrind_finds_no_bad_access_or_race(oclgrind):
    assert oclgrind(__file__, "winograd or tensor_cores or (rms and dynamo)", "--data-races") == ""
