"""Counts that data decides stay with the backend. ONNX Runtime gives the answers."""

import os

import numpy as np
import pytest
from conftest import missing
from onnx_files import floats, load, model_of, node, peer

import armnn_py as ann
from armnn_py.backend.base import Room
from armnn_py.cli import main
from armnn_py.compiler import planner
from armnn_py.runtime import context

CONSTANTS = {
    "least": 0.0, "zero": [0], "one": [1], "two": [2], "both": [0, 1], "five": [5], "many": [1000],
    "overlap": [0.3], "last": [-1], "fill": 7.0, "high": 1.5, "level": 3.0,
}  # fmt: skip
PASSING = [
    node("Greater", "scores least", "passes"),
    node("NonZero", "passes", "found"),
    node("Transpose", "found", "rows"),
    node("GatherND", "boxes rows", "b"),
    node("GatherND", "scores rows", "s"),
]
SUPPRESSED = [
    *PASSING,
    node("Unsqueeze", "b zero", "b3"),
    node("Unsqueeze", "s both", "s3"),
    node("NonMaxSuppression", "b3 s3 many overlap", "triples"),
    node("Gather", "triples two", "column", axis=1),
    node("Squeeze", "column one", "kept"),
]


def filled_to_five(name):
    return [
        node("Shape", name, "count", end=1),
        node("Sub", "five count", "missing"),
        node("Concat", "zero zero missing zero", "pads", axis=0),
        node("Pad", f"{name} pads fill"),
    ]


def feeds_with(passing):
    corners = floats(30, 2, low=0, high=4)
    scores = np.sort(floats(30, low=1, high=2))[np.random.default_rng(passing).permutation(30)]
    scores[np.random.default_rng(0).permutation(30)[passing:]] *= -1
    return {"boxes": np.concatenate([corners, corners + 1.5], 1), "scores": scores}


@pytest.fixture
def stages_run(monkeypatch):
    """Grows by one for each stage that a script runs."""
    runs, run = [], context.Contexts.run
    monkeypatch.setattr(context.Contexts, "run", lambda *arguments: runs.append(1) or run(*arguments))
    return runs


@pytest.fixture
def room_for_eight(monkeypatch):
    monkeypatch.setattr(type(ann.get_backend("CpuAcc")), "_room_for_counts", Room(8, 1000))


def checked(nodes, backend, counts=(0, 1, 3, 12, 30), outputs="y"):
    model = model_of(nodes, feeds_with(3), CONSTANTS, outputs)
    ours, theirs = load(model, backend), peer(model)
    for feeds in map(feeds_with, counts):
        for actual, expected in zip(ours.run(feeds).values(), theirs(feeds), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)
    return ours


def stages_of(*arguments):
    return len(checked(*arguments)._package.network.stages)


def at_most(limit, name):
    return [node("Shape", name, "n", end=1), node("Min", f"n {limit}", "k")]


FAST = pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"], indirect=True)
TAILS = {
    "filled up": [
        *SUPPRESSED,
        node("Slice", "kept zero five", "best"),
        node("Gather", "b best", "shown"),
        *filled_to_five("shown"),
    ],
    "ragged": [*SUPPRESSED, node("Gather", "b kept", "shown"), node("Softmax", "shown", axis=1)],
    "best": [*PASSING, *at_most("five", "s"), node("TopK", "s k", "v i"), node("Gather", "b i")],
    "worst": [*PASSING, *at_most("five", "s"), node("TopK", "s k", "y i", largest=0)],
    "filtered twice": [*PASSING, node("Greater", "s high", "again"), node("Compress", "b again", axis=0)],
    "coordinates": [*PASSING, node("Greater", "b high", "again"), node("NonZero", "again")],
    "shifted by the largest": [*PASSING, node("ReduceMax", "b", "top"), node("Add", "b top")],
    "summed": [*PASSING, node("ReduceSum", "b zero")],
    "running sum": [*PASSING, node("CumSum", "b zero")],
    "counted": [*PASSING, node("Shape", "b")],
}


@pytest.mark.parametrize(
    ("backend", "name"),
    [*(("CpuAcc", name) for name in TAILS), *(("GpuAcc", name) for name in ("filled up", "ragged"))],
    indirect=["backend"],
)
def test_a_tail_is_one_stage(backend, name):
    assert stages_of(TAILS[name], backend) == 1


@pytest.mark.parametrize("name", ["filled up", "ragged", "best", "filtered twice", "summed"])
def test_only_runs_that_overflow_their_room_go_by_stages(room_for_eight, stages_run, name):
    model = checked(TAILS[name], "CpuAcc", (0, 8, 9, 1, 30))
    names = [x.name for x in model.placement]
    assert len(names) == len(set(names))
    for passing in (0, 8, 9):
        stages_run.clear()
        model.run(feeds_with(passing))
        assert (len(stages_run) > 1) == (passing > 8)


def test_outputs_before_and_after_a_count_keep_their_order(room_for_eight):
    checked([*TAILS["ragged"], node("Neg", "scores", "early")], "CpuAcc", outputs="y early kept s")


def test_a_compiled_file_needs_one_stage_for_few_rows(room_for_eight, stages_run, tmp_path):
    model = model_of(TAILS["ragged"], feeds_with(3), CONSTANTS)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert not main(
        ["compile", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "out"), "--most-decided", "30"]
    )
    compiled = ann.load_compiled(tmp_path / "out")
    for feeds in map(feeds_with, (30, 0, 5)):
        stages_run.clear()
        np.testing.assert_allclose(compiled.run(feeds)["y"], peer(model)(feeds)[0], rtol=1e-6, strict=True)
    assert len(stages_run) == 1


def test_a_load_plans_for_the_runs_that_overflow(room_for_eight, monkeypatch):
    model = checked(TAILS["ragged"], "CpuAcc", [])
    monkeypatch.setattr(planner, "make_plan", None)
    assert len(model.run(feeds_with(30))["y"]) > 5


@pytest.mark.parametrize(
    "mixing",
    [
        node("Softmax", "b", "mixed", axis=0),
        node("CumSum", "b zero", "mixed", reverse=1),
        node("Concat", "b b", "mixed", axis=0),
        node("Slice", "b one many", "mixed"),
        node("Slice", "b last many", "mixed"),
        node("ReduceMean", "b zero", "mixed"),
        node("TopK", "b two", "mixed i", axis=0),
    ],
    ids=lambda x: "-".join([x.op_type, *x.input]),
)
def test_layers_that_mix_rows_see_only_the_live_ones(mixing):
    assert stages_of([*PASSING, mixing, *filled_to_five("mixed")], "CpuAcc", (2, 3, 12)) == 2


@FAST
def test_indices_count_from_the_live_end_and_must_be_live(backend):
    feeds, nodes = feeds_with(4) | {"at": np.array([-1, 2])}, [*PASSING, node("Gather", "b at")]
    model = model_of(nodes, feeds, CONSTANTS)
    ours = load(model, backend)
    assert len(ours._package.network.stages) == 1
    np.testing.assert_array_equal(ours.run(feeds)["y"], peer(model)(feeds)[0])
    for wrong in 4, -5:
        with pytest.raises(ann.InvalidArgumentError, match="out of range"):
            ours.run(feeds | {"at": np.array([wrong, 0])})


def test_an_index_may_lie_beyond_the_room(room_for_eight):
    feeds, nodes = feeds_with(20) | {"at": np.array([-15, 19])}, [*PASSING, node("Gather", "b at")]
    model = model_of(nodes, feeds, CONSTANTS)
    ours = load(model, "CpuAcc")
    np.testing.assert_array_equal(ours.run(feeds)["y"], peer(model)(feeds)[0])
    with pytest.raises(ann.InvalidArgumentError, match="out of range"):
        ours.run(feeds | {"at": np.array([20, 0])})


@FAST
def test_the_real_detector_is_one_stage(backend, models):
    file = str(models.parent / "detector_with_nms_seeded.onnx")
    if not os.path.exists(file):
        missing(f"there is no {file}")
    model, feeds = ann.load(file, [backend]), {"x": floats(1, 3, 320, 320, low=0, high=1)}
    np.testing.assert_allclose(model(feeds["x"]), peer(file)(feeds)[0], rtol=1e-4, atol=1e-3)
    assert model._package.network.outline.script is None


def filtered(x, y):
    column = [node("ReduceMax", f"{x} one", f"{y}m", keepdims=0), node("Greater", f"{y}m level", f"{y}g")]
    return [*column, node("Compress", f"{x} {y}g", y, axis=0)]


def suppressed(x, y):
    return [
        node("Unsqueeze", f"{x} zero", f"{y}b"),
        node("Gather", f"{y}b one", f"{y}c", axis=2),
        node("Transpose", f"{y}c", f"{y}s", perm=[0, 2, 1]),
        node("NonMaxSuppression", f"{y}b {y}s many overlap", f"{y}t"),
        node("Gather", f"{y}t two", f"{y}k", axis=1),
        node("GatherND", f"{x} {y}k", y),
    ]


def ranked(x, y):
    limit = [node("Shape", x, f"{y}n", end=1), node("Min", f"five {y}n", f"{y}k")]
    return [*limit, node("TopK", f"{x} {y}k", f"{y} {y}i", axis=0)]


LINKS = (  # each from rows of four numbers to others
    filtered,
    suppressed,
    ranked,
    lambda x, y: [node("Slice", f"{x} zero five", y)],
    lambda x, y: [node("CumSum", f"{x} zero", y)],
    lambda x, y: [node("ReduceMin", f"{x} zero", f"{y}m"), node("Sub", f"{x} {y}m", y)],
    lambda x, y: [node("Mul", f"{x} overlap", y)],
)


@pytest.mark.parametrize("seed", range(30))
def test_random_tails(monkeypatch, seed):
    """On CpuRef, which compiles nothing. Rooms of 30 hold every row."""
    rng = np.random.default_rng(seed)
    room = Room(int(rng.choice([2, 8, 30])), 1000)
    monkeypatch.setattr(type(ann.get_backend("CpuRef")), "_room_for_counts", room)
    links = zip(rng.choice(LINKS, 4), "bpqr", "pqry", strict=True)
    model = checked([*PASSING, *(n for link, x, y in links for n in link(x, y))], "CpuRef", outputs="y p")
    assert (len(model._package.network.stages) == 1) == (room.rows == 30)
