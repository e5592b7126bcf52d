"""Saved networks come back as they were, and damaged ones are refused."""

import json
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from backend.test_conformance import CASES

import armnn_py as ann
from armnn_py import DataType, LayerType

SAMPLE = Path(__file__).parents[1] / "data" / "version1.safetensors"


def sample_network():
    """Free dimensions, per-axis scales, an infinite bound and state. SAMPLE was saved from it."""
    network = ann.Network()
    x = network.add_input("x", ann.TensorInfo((None, "steps", 2), DataType.QAsymmS8, 0.5, 1))
    weights = network.add_constant([[1, 2], [3, -4]], ann.ElementType(DataType.QSymmS8, [1, 0.5], axis=1))
    dense = ann.FullyConnectedDescriptor(clamp=(0.0, float("inf")))
    y = network.add(
        LayerType.FullyConnected, [x, weights], dense, output=ann.ElementType(DataType.QAsymmS8, 0.25)
    )
    y = network.add(LayerType.Reshape, y, ann.ReshapeDescriptor((x.shape[0], x.shape[1] // 2, 4)))
    y = network.add(LayerType.Dequantize, y, name='a "näme"\n')
    runs = network.add_state("runs", ann.TensorInfo((4,)), 10)
    network.update_state(runs, network.add(LayerType.Addition, [runs, network.add_constant(1.0)]))
    network.add_output("y", network.add(LayerType.Addition, [y, runs]))
    return network


def check_sample(model):
    assert [(spec.name, spec.shape) for spec in model.inputs] == [("x", (None, None, 2))]
    x = np.array([[[3, 1], [1, 3]]], np.int8)  # the real rows (1, 0) and (0, 1)
    assert model(x).tolist() == [[[11, 11, 13, 10]]]
    assert model(np.tile(x, (3, 2, 1))).tolist() == [[[12, 12, 14, 11]] * 2] * 3


def described(network):
    return [
        (layer.layer_type, layer.name, repr(layer.descriptor), [t.producer.name for t in layer.inputs])
        + tuple((t.info, t.value is not None and t.value.tobytes()) for t in layer.outputs)
        for layer in network.layers
    ]


@pytest.fixture
def saved(tmp_path):
    sample_network().save(tmp_path / "sample")
    return (tmp_path / "sample").read_bytes()


def edited(content, change):
    """The file after `change(metadata, graph)`."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    graph = json.loads(header["__metadata__"]["graph"])
    change(header["__metadata__"], graph)
    header["__metadata__"]["graph"] = json.dumps(graph)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + content[end:]


def test_every_conformance_case_round_trips(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for name, case in CASES.items():
        if getattr(case.descriptor, "output_file", None):  # refused, as a test below shows
            continue
        network = ann.Network()
        inputs = [
            network.add_constant(x.stored, x.info, f"in{i}")
            if x.constant
            else network.add_input(f"in{i}", x.info)
            for i, x in enumerate(case.inputs)
        ]
        outputs = [data.info for data in case.expected]
        for i, y in enumerate(
            network.add_layer(case.layer_type, inputs, case.descriptor, outputs=outputs).outputs
        ):
            network.add_output(f"out{i}", y)
        network.save(tmp_path / "case")
        assert described(ann.parse(tmp_path / "case")) == described(network), name


def test_free_dimensions_and_state_round_trip(saved, tmp_path):
    check_sample(ann.load(saved, ["CpuRef"]))
    assert ann.load(saved, ["CpuRef"], input_shapes={"x": (5, 4, 2)}).outputs[0].shape == (5, 2, 4)
    ann.parse(saved).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved


def test_version_1_stays_readable():
    check_sample(ann.load(SAMPLE, ["CpuRef"]))


def test_a_nested_network_round_trips():
    inner, outer = ann.Network(), ann.Network()
    x = inner.add_input("x", ann.TensorInfo(("n",)))
    inner.add_output("y", inner.add(LayerType.Addition, [x, inner.add_constant([2.0])]))
    x = outer.add_input("x", ann.TensorInfo(("n",)))
    outer.add_output("y", outer.add(LayerType.PreCompiled, x, ann.PreCompiledDescriptor(inner)))
    assert described(pickle.loads(pickle.dumps(outer)).layers[1].descriptor.network) == described(inner)


def test_the_safetensors_package_reads_it_and_its_own_files_are_named(saved):
    assert [[1, 2], [3, -4]] in [array.tolist() for array in safetensors.numpy.load(saved).values()]
    with pytest.raises(ann.ParseError, match="weights alone"):
        ann.load(safetensors.numpy.save({"w": np.zeros(3)}))


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(ann.InvalidArgumentError, match="No space"):
        ann.Network().save(tmp_path / "sample")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [saved]


def test_a_saved_network_cannot_name_a_file_to_write(saved, tmp_path):
    network = ann.Network()
    x = network.add_input("x", ann.TensorInfo((1,)))
    network.add(LayerType.Debug, x, ann.DebugDescriptor(output_file=str(tmp_path / "log")))
    with pytest.raises(ann.InvalidArgumentError, match="output_file"):
        network.save(tmp_path / "debug")
    layer = {"type": "Debug", "name": "d", "inputs": [0], "outputs": [{"type": "QAsymmS8"}]}
    layer["descriptor"] = {"output_file": str(tmp_path / "log")}
    with pytest.raises(ann.ParseError, match="output_file"):
        ann.parse(edited(saved, lambda _, graph: graph["layers"].append(layer)))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda meta, _: meta.update(version="2"), ann.UnsupportedError, "version 2"),
        (lambda meta, _: meta.update(crc32="1"), ann.ParseError, "checksum"),
        (lambda _, g: g["layers"][2].update(type="Future"), ann.UnsupportedError, "Future"),
        (lambda _, g: g["layers"][2]["descriptor"].update(future=1), ann.UnsupportedError, "future"),
        (lambda _, g: g["layers"][2].update(inputs=[0, -1]), ann.ParseError, "before it is defined"),
        (lambda _, g: g["layers"][1]["outputs"][0].update(shape=[2**40, 2]), ann.ParseError, "constant"),
        (lambda _, g: g["dims"].append([[1, [["symbol", ["n"], 10**9]]]]), ann.ParseError, "too large"),
    ],
)
def test_a_wrong_field_is_named(saved, change, error, message):
    with pytest.raises(error, match=message):
        ann.parse(edited(saved, change))


def test_every_truncation_is_refused(saved):
    for length in range(len(saved)):
        with pytest.raises(ann.ParseError):
            ann.parse(saved[:length])


def test_mutated_fields_raise_only_our_errors(saved):
    rng, refused = random.Random(0), 0

    def mutate(_, node):
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85):
                node[key] = rng.choice([None, -1, 0, 3, 2**70, 0.5, True, "x", [], [1], {}, {"dim": 0}])
                return
            node = node[key]

    for _ in range(1000):
        try:
            ann.load(edited(saved, mutate), ["CpuRef"])(np.ones((1, 2, 2), np.int8))
        except ann.ArmnnError:
            refused += 1
    assert 500 < refused < 1000


def test_real_models_survive_saving_and_pickling(models, tmp_path):
    rng = np.random.default_rng(0)
    for path in sorted([*models.glob("m[ln]*.tflite"), *models.glob("ssd*.tflite"), *models.glob("*.onnx")]):
        model = ann.load(path, ["CpuRef"])
        ann.parse(path).save(tmp_path / "model")
        inputs = [rng.uniform(0, 99, [n or 1 for n in s.shape]).astype(s.dtype) for s in model.inputs]
        twins = ann.load(tmp_path / "model", ["CpuRef"]), pickle.loads(pickle.dumps(model))
        expected = model(*inputs)
        for twin in twins:
            assert (twin.inputs, twin.outputs, twin.placement) == (
                model.inputs,
                model.outputs,
                model.placement,
            )
            np.testing.assert_equal(twin(*inputs), expected, path.name)
