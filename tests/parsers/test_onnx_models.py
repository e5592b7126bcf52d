"""Whole ONNX models against ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import BACKENDS, hub_file, require_backend
from light_models import LIGHT_MODELS, light_model
from onnx_files import floats, integers, peer, relative_error
from onnxruntime import quantization
from PIL import Image

import armnn_py as ann

REPO = "Xenova/all-MiniLM-L6-v2"


def _assert_close(model, expected, feeds):
    for actual, wanted in zip(model.run(feeds).values(), expected, strict=True):
        assert relative_error(actual, wanted) < 1e-4


@pytest.mark.parametrize("name", ["mnist_cnn.onnx", "ultraface_rfb_320.onnx"])
def test_real_model(models, backend, name):
    model = ann.load(models / name, [backend])
    feeds = {spec.name: floats(*spec.shape) for spec in model.inputs}
    _assert_close(model, peer(models / name)(feeds), feeds)


@pytest.mark.parametrize("name", LIGHT_MODELS)
def test_light_model(name, tmp_path):
    """One test for all backends, as a model takes seconds to make. Logits count: softmax hides errors."""
    proto, path = light_model(name), tmp_path / "model.onnx"
    if proto.graph.node[-1].op_type == "Softmax":
        proto.graph.output.append(onnx.helper.make_empty_tensor_value_info(proto.graph.node[-1].input[0]))
    feeds = {proto.graph.input[0].name: floats(1, 3, 224, 224)}
    onnx.save(proto, path)
    del proto
    expected = peer(path)(feeds)
    for backend in BACKENDS:
        with ann.load(path, [require_backend(backend)]) as model:
            _assert_close(model, expected, feeds)
    path.unlink()


def _tokens(batch, length):
    ids, mask = integers(batch, length, low=1000, high=20000), np.ones((batch, length), np.int64)
    mask[1:, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def test_minilm_serves_any_shape(backend):
    theirs = peer(hub_file(REPO, "onnx/model.onnx"))
    model = ann.load(f"hf://{REPO}/onnx/model.onnx", [backend])
    assert model.inputs[0].shape == (None, None)
    for shape in [(1, 4), (8, 5), (1, 4), (2, 33), (1, 256)][: 5 if backend == "CpuAcc" else 3]:
        _assert_close(model, theirs(_tokens(*shape)), _tokens(*shape))


def test_quantized_minilm(backend):
    path, feeds = hub_file(REPO, "onnx/model_quantized.onnx"), _tokens(2, 24)
    (actual,), (expected,) = ann.load(path, [backend]).run(feeds).values(), peer(path, optimized=True)(feeds)
    assert np.vdot(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected) > 0.99


def test_the_example_ranks_sentences():
    hub_file(REPO, "onnx/model.onnx"), hub_file(REPO, "tokenizer.json")
    script = Path(__file__).parents[2] / "examples/sentence_similarity.py"
    sentences = ["A man is eating food.", "The stock market fell.", "Someone is having a meal."]
    printed = subprocess.run([sys.executable, script, *sentences], capture_output=True, text=True, check=True)
    (best, first), (worst, second) = (line.split(maxsplit=1) for line in printed.stdout.splitlines()[1:])
    assert (first, second) == (sentences[2], sentences[1])
    assert float(best) > 0.5 > float(worst)


class _Photos(quantization.CalibrationDataReader):
    def __init__(self, models):
        names = ("grace_hopper.bmp", "chelsea.png", "coffee.png")
        pictures = [np.float32(Image.open(models / name).convert("RGB").resize((320, 240))) for name in names]
        self.feeds = [{"input": (picture.transpose(2, 0, 1)[None] - 127) / 128} for picture in pictures]
        self._unread = iter(self.feeds)

    def get_next(self):
        return next(self._unread, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantized_ultraface(models, tmp_path, form):
    proto, path, photos = (
        onnx.load(models / "ultraface_rfb_320.onnx"),
        tmp_path / "model.onnx",
        _Photos(models),
    )
    del proto.graph.input[1:]  # the initializers
    proto.ir_version = 7
    proto = onnx.version_converter.convert_version(proto, 13)
    if form == "dynamic":
        quantization.quantize_dynamic(proto, path, weight_type=quantization.QuantType.QUInt8)
    else:
        types = {"activation_type": quantization.QuantType["QInt8" if form == "QDQ" else "QUInt8"]}
        quantization.quantize_static(
            proto, path, photos, quantization.QuantFormat[form], per_channel=True, **types
        )
    convolutions = [layer for layer in ann.parse(path).layers if "Convolution" in layer.layer_type.name]
    assert len(convolutions) >= 52 and not any(x.inputs[0].info.data_type.is_float for x in convolutions)
    expected = peer(path, optimized=True)(photos.feeds[0])
    for backend in BACKENDS:
        results = ann.load(path, [require_backend(backend)]).run(photos.feeds[0])
        for actual, wanted in zip(results.values(), expected, strict=True):
            print(form, backend, relative_error(actual, wanted))
            assert relative_error(actual, wanted) < 0.01
