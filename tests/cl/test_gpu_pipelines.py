"""What follows or surrounds a network, in a GPU's parallel kernels: ranking, suppression and recurrence."""

import numpy as np
import pytest
from armnn_backends.cl import recurrence
from cases import recurrent
from conformance import check, relative_error
from onnx_files import floats, integers, load, model_of, node, peer

import armnn_py as ann


def compare(model, *all_feeds):
    ours, theirs = load(model, "GpuAcc"), peer(model)
    for feeds in all_feeds:
        for actual, expected in zip(ours.run(feeds).values(), theirs(feeds), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("shape", "best", "largest"),
    [((2, 100, 3), 100, 1), ((2, 700, 1), 17, 0), ((1, 2500, 2), 300, 1), ((1, 2177, 1), 2177, 0)],
)
def test_many_of_the_best_are_sorted(pretend, shape, best, largest):
    """Values repeat, and equal ones keep their order."""
    feeds = {"x": floats(*shape).round(1)}
    nodes = [node("TopK", "x k", "values places", axis=1, largest=largest)]
    compare(model_of(nodes, feeds, {"k": [best]}, "values places"), feeds)


def test_a_sort_serves_other_lengths_and_puts_nan_first(pretend):
    nodes = [node("TopK", "x k", "values places")]
    model = load(model_of(nodes, {"x": floats(9)}, {"k": [40]}, "places", free=[0]), "GpuAcc")
    for length in 500, 1900, 129:
        x = floats(length).round(1)
        x[[5, length - 1]] = np.nan
        expected = np.argsort(-np.nan_to_num(x, nan=np.inf), kind="stable")[:40]
        np.testing.assert_array_equal(model(x), expected)


def candidates(count, size):
    corners, scores = floats(2, count, 2, low=0, high=10), floats(2, 2, count, low=0, high=1)
    sides = floats(2, count, 2, 1, low=0.2, high=size)[..., 0]
    return {"boxes": np.concatenate([corners, corners + sides], 2), "scores": scores}


@pytest.mark.parametrize(("size", "most", "least"), [(1, 400, 0.0), (6, 400, 0.3), (2, 70, 0.0)])
def test_boxes_are_suppressed_across_blocks(pretend, size, most, least):
    feeds, constants = candidates(150, size), {"most": [most], "overlap": [0.3], "least": [least]}
    nodes = [node("NonMaxSuppression", "boxes scores most overlap least")]
    model = model_of(nodes, feeds, constants, free={"boxes": [1], "scores": [2]})
    compare(model, feeds, candidates(65, size))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_work_group_shares_a_running_sum(pretend, dtype):
    feeds = {"x": integers(3, 333, low=-50, dtype=dtype)}
    compare(model_of([node("CumSum", "x axis")], feeds, {"axis": 1}), feeds)


def test_the_last_of_many_updates_wins(pretend):
    feeds = {"x": floats(200, 3), "rows": integers(300, 1, high=200), "updates": floats(300, 3)}
    compare(model_of([node("ScatterND", "x rows updates")], feeds), feeds)


@pytest.fixture
def kernels(pretend, monkeypatch):
    """The loops that have become one kernel."""
    pretend(parameter_bytes=1024)
    made, call = [], recurrence.recurrence_call
    monkeypatch.setattr(recurrence, "recurrence_call", lambda *x: made.append(call(*x)) or made[-1])
    return made


@pytest.mark.parametrize(("op", "gates", "units"), [("LSTM", 4, 5), ("LSTM", 4, 70), ("GRU", 3, 18)])
def test_a_recurrent_layer_is_one_kernel_at_any_length(kernels, op, gates, units):
    weights = {"w": floats(2, gates * units, 3) / 4, "r": floats(2, gates * units, units) / 8}
    nodes = [node(op, "x w r", hidden_size=units, direction="bidirectional")]
    model = model_of(nodes, {"x": floats(6, 3, 3)}, weights, free=[0, 1])
    ours, theirs = load(model, "GpuAcc"), peer(model)
    for shape in (6, 3, 3), (9, 2, 3):
        with ann.Profiler() as profiler:
            assert relative_error(ours(floats(*shape)), theirs({"x": floats(*shape)})[0]) < 1e-5
    assert len(profiler.events) < 12
    assert kernels and all(call.fits() for call in kernels)


@pytest.mark.parametrize("name", ["half", "int8", "reverse-lengths", "gru-linear-reverse-lengths"])
def test_other_recurrent_layers_in_one_kernel(kernels, name):
    check("GpuAcc", next(case for case in recurrent.cases() if case.name == name and is_sequence(case)))
    assert kernels and all(call.fits() for call in kernels)


def is_sequence(case):
    return case.layer_type in (ann.LayerType.UnidirectionalSequenceLstm, ann.LayerType.Gru)


def test_oclgrind_finds_no_bad_access_or_race(oclgrind):
    chosen = "shape1 or 6-400 or running_sum or updates or GRU"
    assert oclgrind(__file__, chosen, "--data-races") == ""
