"""Counts that data decides stay on the device. ONNX Runtime gives the answers."""

import os

import numpy as np
import pytest
from conftest import missing
from onnx_files import floats, load, model_of, node, peer

import armnn_py as ann

pytestmark = pytest.mark.usefixtures("gpu")
CONSTANTS = {
    "least": 0.0, "zero": [0], "one": [1], "two": [2], "both": [0, 1], "five": [5], "many": [1000],
    "overlap": [0.3], "last": [-1], "fill": 7.0,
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


def stages_of(nodes, counts=(0, 1, 3, 12, 30)):
    model = model_of(nodes, feeds_with(3), CONSTANTS)
    ours, theirs = load(model, "GpuAcc"), peer(model)
    for feeds in map(feeds_with, counts):
        np.testing.assert_allclose(ours.run(feeds)["y"], theirs(feeds)[0], rtol=1e-6, strict=True)
    return len(ours._package.network.stages)


def test_a_detector_waits_once():
    best = [node("Slice", "kept zero five", "best"), node("Gather", "b best", "shown")]
    assert stages_of([*SUPPRESSED, *best, *filled_to_five("shown")]) == 1


def test_a_ragged_output_is_cut_in_a_last_stage():
    assert stages_of([*SUPPRESSED, node("Gather", "b kept", "shown"), node("Softmax", "shown", axis=1)]) == 2


@pytest.mark.parametrize(
    "mixing",
    [
        node("Softmax", "b", "mixed", axis=0),
        node("CumSum", "b zero", "mixed"),
        node("Concat", "b b", "mixed", axis=0),
        node("Slice", "b one many", "mixed"),
        node("Slice", "b last many", "mixed"),
        node("ReduceMax", "b zero", "mixed"),
    ],
    ids=lambda x: "-".join([x.op_type, *x.input]),
)
def test_layers_that_mix_rows_see_only_the_live_ones(mixing):
    assert stages_of([*PASSING, mixing, *filled_to_five("mixed")], (2, 3, 12)) == 2


def test_indices_count_from_the_live_end_and_must_be_live():
    feeds, nodes = feeds_with(4) | {"at": np.array([-1, 2])}, [*PASSING, node("Gather", "b at")]
    model = model_of(nodes, feeds, CONSTANTS)
    ours = load(model, "GpuAcc")
    assert len(ours._package.network.stages) == 1
    np.testing.assert_array_equal(ours.run(feeds)["y"], peer(model)(feeds)[0])
    for wrong in 4, -5:
        with pytest.raises(ann.InvalidArgumentError, match="out of range"):
            ours.run(feeds | {"at": np.array([wrong, 0])})


def test_the_real_detector_is_one_stage(models):
    file = str(models.parent / "detector_with_nms_seeded.onnx")
    if not os.path.exists(file):
        missing(f"there is no {file}")
    model, feeds = ann.load(file, ["GpuAcc"]), {"x": floats(1, 3, 320, 320, low=0, high=1)}
    np.testing.assert_allclose(model(feeds["x"]), peer(file)(feeds)[0], rtol=1e-4, atol=1e-3)
    assert len(model._package.network.stages) == 1
