"""What a .tflite file states in its metadata and in the files that are packed behind it."""

import random
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from cli.test_cli import PIXELS
from PIL import Image
from tflite_files import Graph, table

import armnn_py as ann
from armnn_py.graph import graph_of

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def metadata(*stated):
    """Has an entry for each input: None, or its mean and deviation."""
    builder = flatbuffers.Builder()

    def made(field, members):
        builder.StartVector(4, len(members), 4)
        for member in reversed(members):
            builder.PrependUOffsetTRelative(member)
        vector = builder.EndVector()
        builder.StartObject(field + 1)
        builder.PrependUOffsetTRelativeSlot(field, vector, 0)
        return builder.EndObject()

    def unit(kind, numbers):
        vectors = [builder.CreateNumpyVector(np.float32(each)) for each in numbers]
        builder.StartObject(2)
        for field, vector in enumerate(vectors):
            builder.PrependUOffsetTRelativeSlot(field, vector, 0)
        options = builder.EndObject()
        builder.StartObject(2)
        builder.PrependUint8Slot(0, kind, 0)
        builder.PrependUOffsetTRelativeSlot(1, options, 0)
        return builder.EndObject()

    inputs = [made(4, [unit(3, []), unit(1, each)] if each else []) for each in stated]
    builder.Finish(made(3, [made(2, inputs)]), b"M001")
    return bytes(builder.Output())


def echo(content, dtype=np.float32, quantization=None):
    """Its second input takes a picture, which it gives back."""
    graph = Graph()
    graph.input(np.zeros(1, np.float32))
    graph.op("RESHAPE", [graph.input(np.zeros((1, 4, 6, 3), dtype), quantization), [4, 6, 3]])
    graph.model.buffers.append(table("Buffer", data=np.frombuffer(content, np.uint8)))
    graph.model.metadata = [table("Metadata", name="TFLITE_METADATA", buffer=len(graph.model.buffers) - 1)]
    return graph.finish()


@pytest.mark.parametrize(
    ("stated", "element", "flags", "expected"),
    [
        (([0], [255]), (), "", PIXELS / 255),
        ((MEAN, STD), (), "", (PIXELS - MEAN) / STD),
        (([0], [255]), (), "--mean 1", PIXELS - 1.0),
        (None, (), "", PIXELS / 127.5 - 1),
        (([127.5], [127.5]), (np.uint8, (1 / 128, 128)), "", PIXELS),
        (([0], [255]), (np.int8, (1 / 255, -128)), "", PIXELS - 128.0),
        ((MEAN, STD), (np.uint8, (0.02, 114)), "", np.rint((PIXELS - MEAN) / STD / 0.02) + 114),
        ((MEAN, STD), (np.int8, (0.02, -14)), "", np.rint((PIXELS - MEAN) / STD / 0.02) - 14),
    ],
)
def test_a_photo_is_scaled_as_the_model_states(cli, stated, element, flags, expected):
    Path("m.tflite").write_bytes(echo(metadata(([9], [9]), stated), *element))
    Image.fromarray(PIXELS).save("x.png")
    cli("convert m.tflite saved.safetensors")
    for model in ("m.tflite", "saved.safetensors"):
        result = cli(f"run {model} -c CpuRef --json --input 0 x.png {flags}")
        np.testing.assert_allclose(result["outputs"][0]["values"], expected, atol=1e-5)


@pytest.mark.parametrize("stated", [([1, 2], [1]), ([0], [0])])
def test_numbers_that_cannot_be_used_are_named(cli, stated):
    Path("m.tflite").write_bytes(echo(metadata(None, stated)))
    Image.fromarray(PIXELS).save("x.png")
    assert "the model's own mean" in cli("run m.tflite -c CpuRef --input 0 x.png", code=2)


def test_a_real_file_of_mediapipes(models):
    network = ann.parse(models / "blazeface_short_range_fp16.tflite")
    assert graph_of(network).description.normalizations == {"input": ((127.5,), (127.5,))}


def test_damaged_metadata_does_not_stop_a_model():
    rng, whole = random.Random(0), metadata(None, (MEAN, STD))
    for _ in range(200):
        content = bytearray(whole[: rng.choice([len(whole), rng.randrange(1, len(whole))])])
        content[rng.randrange(len(content))] = rng.choice([0, 1, 127, 255])
        assert len(ann.parse(echo(bytes(content))).inputs) == 2


def test_a_real_detectors_outputs_and_labels(models):
    network = ann.parse(models / "ssd_mobilenet_v1_coco_uint8.tflite")
    stated, (boxes, classes, scores, count) = graph_of(network).description, network.outputs
    assert stated.detector[:5] == (boxes, classes, scores, count, "yxyx")
    assert stated.labels[classes][16] == "cat" and len(stated.labels[classes]) == 90


def test_a_sample_rate():
    builder = flatbuffers.Builder()

    def made(*fields):
        """Takes each field's place, type and value."""
        builder.StartObject(4)
        for place, kind, value in fields:
            getattr(builder, f"Prepend{kind}Slot")(place, value, 0)
        return builder.EndObject()

    def listing(place, *members):
        builder.StartVector(4, len(members), 4)
        for member in reversed(members):
            builder.PrependUOffsetTRelative(member)
        return made((place, "UOffsetTRelative", builder.EndVector()))

    content = made((0, "Uint8", 4), (1, "UOffsetTRelative", made((0, "Uint32", 22050), (1, "Uint32", 2))))
    builder.Finish(listing(3, listing(2, made((3, "UOffsetTRelative", content)), made())), b"M001")
    assert graph_of(ann.parse(echo(bytes(builder.Output())))).description.sounds == {"t0": (22050, 2)}


def test_what_ultralytics_packs(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(echo(metadata(None, None)))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("metadata.json", '{"stride": 32, "task": "detect", "names": {"0": "a", "1": "b"}}')
    model = ann.load(path, ["CpuRef"])
    assert model.labels == ("a", "b") and model.metadata["task"] == "detect"
