"""Plans for whole ranges: `prepare`, general plans, and the sizes that data decides."""

import itertools
import pickle
from unittest import mock

import decoders
import numpy as np
import onnx
import pytest
from conformance import random
from control_cases import CASES
from free_graphs import FreeGraph
from onnx_files import floats, load, model_of, node, peer
from small_models import products, whole_numbers

import armnn_py as ann
from armnn_py.ahead_of_time import files
from armnn_py.compiler import covering, planner, regions
from armnn_py.core.sizes import Trace, dims
from armnn_py.core.sizes.formulas import Formulas


@pytest.fixture
def planning():
    with mock.patch.object(planner, "make_plan", wraps=planner.make_plan) as counted:
        yield counted


@pytest.fixture
def in_pieces(monkeypatch):
    """Each stage gets one tuned plan at most, and a general one."""
    monkeypatch.setattr(covering, "_MOST_TUNED", 1)
    monkeypatch.setattr(covering, "_PIECE_LAYERS", 2)


@pytest.mark.parametrize("shapes", [{"x": "0..300,96"}, {"x": (range(301), None)}, ["0..300", 96]])
def test_no_run_plans_after_prepare(backend, planning, monkeypatch, shapes):
    monkeypatch.setattr(ann.limits, "idle_bytes", 0)
    (network, matrix), x = products("rows"), whole_numbers(1, 2000, 96)
    model = ann.load(network, [backend])
    model.prepare(shapes)
    model(x), planning.reset_mock()
    for rows in (0, 1, 2, 64, 65, 300):
        np.testing.assert_array_equal(model(x[:rows]), x[:rows] @ matrix)
    assert not planning.called or backend == "CpuRef"  # which has nothing to compile


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "axis 0 of input 'x' is free"),
        ({"y": "1,96"}, "no input 'y'"),
        ({"x": "1..4"}, "has 2 axes"),
        ({"x": (1, 95)}, "fixed at 96"),
        ({"x": (range(5, 1), 96)}, "rising range"),
        ({"x": (-1, 96)}, "from 0"),
        ({"x": "8..1,96"}, "is written as"),
        (7, "must be a tuple"),
    ],
)
def test_wrong_shapes_are_named(shapes, message):
    with pytest.raises(ann.InvalidArgumentError, match=message):
        ann.load(products("rows")[0]).prepare(shapes)


@pytest.mark.parametrize("form", ["genai", "merged"])
def test_no_token_waits_after_a_generators_prepare(planning, form):
    file = getattr(decoders, form)()
    extras = {"encoder_hidden_states": floats(1, 11, 64)} if form == "merged" else None
    model = load(file, "CpuAcc")
    ann.Generator(model, extras, context_length=200).prepare()
    planning.reset_mock()
    for prompt in ([3], [3, 14], list(range(70)) * 2):
        tokens = list(ann.Generator(model, extras, context_length=200).generate(prompt, 3))
        assert tokens == decoders.Conversation(file, peer(file), extras).greedy(prompt, 3)
    assert not planning.called


@pytest.mark.parametrize("seed", range(12))
def test_holes_are_exactly_the_sizes_that_fail_the_guards(seed, monkeypatch):
    monkeypatch.setattr(regions, "_MOST_TRIED", 300)
    rng, axes = np.random.default_rng(seed), {"a": range(70), "b": range(1, 200, 3), "c": range(2, 6)}
    k, found, plans = rng.integers(2, 9, 6).tolist(), [], []
    for sizes in filter(None, regions.holes(regions.SizeBox(axes), found, dict.fromkeys(axes, 9))):
        assert not any(plan.evaluate(list(sizes.values())) is not None for plan in plans)
        trace = Trace([(x[0], x[-1]) for x in axes.values()])
        a, b, c = map(trace.symbol, sizes.values())
        _ = (
            a // k[0] * k[1] == b - k[2]
            or (dims.minimum(a, b % k[3]) > 1 and a * c < b + k[4])
            or a % k[5] == c
        )
        plans.append(Formulas.of(trace, (), guarded=True))
        found.append(regions.region_of(plans[-1], list(axes)))
    assert all(
        any(x.evaluate(sizes) is not None for x in plans) for sizes in itertools.product(*axes.values())
    )


def test_a_compiled_file_serves_a_rare_size_among_very_many(cli, monkeypatch):
    """A few of the 900,000 sizes leave exactly one element, which takes a plan of its own."""
    nodes = [
        node("Shape", "x", "shape"), node("ReduceProd", "shape", "area"), node("Sub", "area prime", "off"),
        node("Abs", "off", "far"), node("Add", "far one", "end"), node("Slice", "table zero end", "part"),
        node("Neg", "part"),
    ]  # fmt: skip
    constants = {"prime": [491 * 877], "one": [1], "zero": [0], "table": floats(8)}
    onnx.save(model_of(nodes, {"x": floats(2, 2)}, constants, free=[0, 1]), "model.onnx")
    monkeypatch.setattr(files, "THREAD_COUNTS", (1,))
    cli("compile model.onnx -o out -s x=1..900,1..1000")
    monkeypatch.setattr("armnn_backends.neon_like.storing.can_compile", lambda: False)
    model = ann.load_compiled("out")
    for shape, count in (((491, 877), 1), ((877, 491), 1), ((900, 1), 8)):
        np.testing.assert_array_equal(model(np.zeros(shape, np.float32)), -floats(8)[:count])
    model.prepare("1..5,7")
    with pytest.raises(ann.InvalidArgumentError, match="not compiled for all these sizes"):
        model.prepare("1..901,7")


@pytest.mark.parametrize("seed", range(4))
def test_a_general_plan_gives_the_references_results(in_pieces, planning, seed):
    graph, rng = FreeGraph(seed, layers=6, shape=(2, "a", "b", 8)), np.random.default_rng(seed)
    model, reference = (ann.load(graph.network, [backend]) for backend in ("CpuAcc", "CpuRef"))
    model.prepare({"x": "2,1..20,1..20,8"})
    assert model._package.network.stages[0].general
    for a, b in [(1, 1), (20, 1), (2, 2), *rng.integers(1, 21, (5, 2)).tolist()]:
        feed = graph.inputs | {"x": random(rng, (2, a, b, 8), graph.x.info.element).stored}
        try:
            expected = reference.run(feed)
        except ann.InvalidArgumentError:
            continue
        planning.reset_mock()
        for actual, right in zip(model.run(feed).values(), expected.values(), strict=True):
            np.testing.assert_allclose(
                actual.astype(float), right, atol=1e-3 if right.dtype.kind == "f" else 1, rtol=1e-3
            )
        assert not planning.called


@pytest.mark.parametrize("name", ["nothing_kept", "sizes_from_outside", "growing_with_rows"])
def test_general_plans_of_stages_are_stored(in_pieces, cli, monkeypatch, name):
    file, all_feeds = CASES[name]()
    onnx.save(file, "model.onnx")
    inputs = [x for x in ann.load("model.onnx", ["CpuRef"]).inputs if None in x.shape]
    shapes = [f"-s {x.name}=" + ",".join("0..9" if n is None else str(n) for n in x.shape) for x in inputs]
    monkeypatch.setattr(files, "THREAD_COUNTS", (1,))
    cli(f"compile model.onnx -o out --most-decided 40 {' '.join(shapes)}")
    monkeypatch.setattr("armnn_backends.neon_like.storing.can_compile", lambda: False)
    model = pickle.loads(pickle.dumps(ann.load_compiled("out")))
    assert any(stage.general for stage in model._package.network.stages)
    for feeds in all_feeds:
        for actual, right in zip(model.run(feeds).values(), peer(file)(feeds), strict=True):
            np.testing.assert_allclose(actual, right, rtol=2e-5, atol=2e-5, strict=True)


def test_many_sizes_that_data_decides_are_compiled(cli, monkeypatch):
    """As a detector joins the boxes of its classes. A plan for each combination would make 3^9."""
    nodes = []
    for k in range(9):
        nodes += [node("Equal", f"classes c{k}", f"is{k}"), node("Compress", f"x is{k}", f"x{k}", axis=0)]
    nodes += [node("Concat", " ".join(f"x{k}" for k in range(9)), "all", axis=0), node("Neg", "all")]
    x, constants = floats(12, 4), {f"c{k}": [k] for k in range(9)}
    onnx.save(model_of(nodes, {"x": x, "classes": np.arange(12)}, constants), "model.onnx")
    monkeypatch.setattr(files, "THREAD_COUNTS", (1,))
    cli("compile model.onnx -o out")
    monkeypatch.setattr("armnn_backends.neon_like.storing.can_compile", lambda: False)
    model, rng = ann.load_compiled("out"), np.random.default_rng(0)
    for most in range(1, 200):
        classes = rng.integers(most, size=12)
        order = np.argsort(classes, kind="stable")[: (classes < 9).sum()]
        np.testing.assert_array_equal(model(x, classes), -x[order])


def test_no_count_that_data_decides_needs_a_plan_after_the_first_run(planning):
    nodes = [node("Greater", "x least", "kept"), node("Compress", "x kept", "some"), node("Neg", "some")]
    model = load(model_of(nodes, {"x": (x := np.arange(3000, dtype=np.float32)), "least": x[:1]}), "CpuAcc")
    model(x, x[2990:2991]), planning.reset_mock()
    for count in (0, 1, 2, 40, 2999):
        np.testing.assert_array_equal(model(x, x[2999 - count :][:1]), -x[3000 - count :])
    assert not planning.called


def test_a_shape_that_data_gives_is_neither_searched_for_ever_nor_left_out(planning):
    """Its sizes fit only where their product is 60, a thin surface among all that data might decide."""
    x, shapes = floats(60), [(3, 4, 5), (1, 60, 1), (2, 1, 30), (10, 3, 2)]
    model = load(
        model_of([node("Reshape", "x shape", "t"), node("Neg", "t")], {"x": x, "shape": np.int64([1] * 3)}),
        "CpuAcc",
    )
    model(x, shapes[0])
    with pytest.warns(UserWarning, match="too many sizes to try all"):
        model.prepare()
    planning.reset_mock()
    for shape in shapes:
        np.testing.assert_array_equal(model(x, shape), -x.reshape(shape))
    assert not planning.called


def test_a_stored_generators_general_plans_leave_room_for_other_contexts(in_pieces, tmp_path, monkeypatch):
    monkeypatch.setattr(covering, "_PIECE_LAYERS", 30)
    onnx.save(file := decoders.genai(decoders.Sizes(layers=1)), path := tmp_path / "model.onnx")
    model, expected = ann.load(path), decoders.Conversation(file, peer(file)).greedy([3, 14], 3)
    ann.Generator(model, context_length=6).prepare()
    twin = pickle.loads(pickle.dumps(model))
    ann.Generator(twin, context_length=7).prepare()
    for length in (6, 7, 50):
        assert list(ann.Generator(twin, context_length=length).generate([3, 14], 3)) == expected
