"""`Classifier`, and the labels that files carry."""

import contextlib
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_files import model_of, node
from PIL import Image

import armnn_py as ann

SCORES = np.float32([[0.1, 0.7, 0.2]])
SSD = "ssd_mobilenet_v1_coco_uint8.tflite"


def scoring(**entries):
    model = model_of([node("Identity", "x")], {"x": SCORES}, free=[0])
    onnx.helper.set_model_props(model, entries)
    return ann.load(model.SerializeToString(), ["CpuRef"])


@pytest.mark.parametrize(
    "entries",
    [
        {"names": "{0: 'a', 1: \"b's\", 2: 'ü'}"},
        {"id2label": '{"2": "ü", "0": "a", "1": "b\'s"}'},
        {"labels": '["a", "b\'s", "\\u00fc"]'},
        {"classes": "a, b's, ü"},
        {"class_names": "a\r\nb's\r\nü\r\n"},
    ],
)
def test_labels_in_onnx_metadata(entries):
    model = pickle.loads(pickle.dumps(scoring(**entries)))
    assert model.labels == ("a", "b's", "ü")
    assert ann.Classifier(model, top=2)(SCORES) == [("b's", SCORES[0, 1], 1), ("ü", SCORES[0, 2], 2)]


def test_given_labels_come_first(tmp_path):
    (path := tmp_path / "labels.txt").write_text("x\ny\nz\n")
    for labels in (["x", "y", "z"], {1: "y"}, path, str(path)):
        assert ann.Classifier(scoring(labels="a,b,c"), labels)(SCORES)[0].label == "y"
    assert ann.Classifier(scoring())(SCORES)[0].label == ""
    with pytest.raises(ann.InvalidArgumentError, match="has 2 labels, but the model has 3"):
        ann.Classifier(scoring(), ["x", "y"])(SCORES)


def test_softmax_and_batches():
    classifier, logits = (
        ann.Classifier(scoring(), softmax=True, top=1),
        np.log(np.float32([[1, 1, 2], [8, 1, 1]])),
    )
    rows = classifier.read_batch(logits + 500)
    np.testing.assert_allclose([row[0][1:] for row in rows], [[0.5, 2], [0.8, 0]], atol=1e-4)
    with pytest.raises(ann.InvalidArgumentError, match="2 rows"):
        classifier(logits)


def test_a_quantized_classifier_on_a_frame(models):
    model = ann.load(models / "mobilenet_v1_0.75_192_uint8.tflite", picture=ann.Picture())
    frame = np.asarray(Image.open(models / "coffee.png").convert("RGB"))
    best = ann.Classifier(model, models / "imagenet_labels.txt")(frame)[0]
    assert best == ("espresso", model(frame).max() / 256, 968)


@pytest.mark.parametrize("text", ["{0: 'a', 1: 'b", "[[1], 2]", "{99999999: 'a'}"])
def test_damaged_entries_stop_only_what_needs_them(text):
    model = scoring(names=text)
    with pytest.raises(ann.ParseError, match=r"metadata is damaged.*'names'"):
        ann.Classifier(model)
    assert ann.Classifier(model, ["x", "y", "z"])(SCORES)[0].label == "y"


def test_the_command_uses_packed_labels(cli, models):
    photo = models / "grace_hopper.bmp"
    assert cli("run", models / SSD, "--input", photo).splitlines()[6].split()[2] == "person"
    cli("convert", models / SSD, "saved.safetensors")
    assert ann.load("saved.safetensors", ["CpuRef"]).labels[:2] == ("person", "bicycle")
    Path("cut.tflite").write_bytes((models / SSD).read_bytes()[:-40])
    message = cli("run cut.tflite --input", photo, code=3)
    assert "metadata is damaged" in message and "labelmap.txt" in message and "--labels" in message
    assert "person" in cli("run cut.tflite --labels", models / "coco_labels.txt", "--input", photo)


def test_damaged_packed_files_raise_nothing_else(models):
    whole, rng = (models / SSD).read_bytes(), random.Random(0)
    with zipfile.ZipFile(models / SSD) as archive:
        start = archive.infolist()[0].header_offset
    for _ in range(12):
        content = bytearray(whole)
        content[rng.choice([start + rng.randrange(60), -rng.randrange(1, 90)])] ^= rng.randrange(1, 256)
        with contextlib.suppress(ann.ParseError):
            assert ann.load(bytes(content), ["CpuRef"]).labels[:2] == ("person", "bicycle")
