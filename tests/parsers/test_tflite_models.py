"""The real .tflite models on each backend alone, against LiteRT and their known answers."""

import functools

import numpy as np
import pytest
from PIL import Image
from tflite_files import (
    OPTIMIZED,
    assert_close,
    assert_same_details,
    cut_into_layers,
    invoke,
    litert_interpreter,
    random_values,
    run,
)

import armnn_py as ann
from armnn_py.tflite import Interpreter

FLOAT = [
    "blazeface_short_range_fp16", "deeplabv3_257_float", "mlperf_resnet8_float", "mnist_lstm_float",
    "mobilenet_v1_0.25_224_float",
]  # fmt: skip
IMAGENET = ["mobilenet_v1_0.75_192_uint8", "mobilenet_v2_1.0_224_int8", "mobilenet_v2_1.0_224_uint8"]
SSD = "ssd_mobilenet_v1_coco_uint8"
QUANTIZED = [
    *IMAGENET, SSD, "mlperf_ad_autoencoder_int8", "mlperf_kws_dscnn_int8", "mlperf_resnet8_int8",
    "mlperf_vww_mobilenet_v1_int8", "mnist_lstm_int8",
]  # fmt: skip
PHOTOS = ["grace_hopper.bmp", "chelsea.png", "coffee.png"]
TOP_CLASSES = {
    **dict.fromkeys(IMAGENET, (653, 286, 968)),
    "mobilenet_v1_0.25_224_float": (835, 286, 968),
    "mlperf_resnet8_float": (None, 3, None),
    "mlperf_resnet8_int8": (None, 3, None),
    "mlperf_vww_mobilenet_v1_int8": (1, 0, 0),
}


class RealModel:
    """A file with its inputs and reference results, worked out once."""

    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        self.content = (folder / f"{name}.tflite").read_bytes()
        (details,) = litert_interpreter(self.content).get_input_details()
        self.shape, self.dtype = tuple(details["shape"]), np.dtype(details["dtype"])
        noise = random_values(np.random.default_rng(0), self.shape, self.dtype)
        self.feeds = [self.photo("chelsea.png") if self.shape[3:] == (3,) else noise]

    def photo(self, file):
        image = Image.open(self.folder / file).convert("RGB").resize(self.shape[2:0:-1], Image.BILINEAR)
        pixels = np.asarray(image, np.float32)[None]
        if self.dtype == np.float32 and "resnet8" not in self.name:
            return pixels / 127.5 - 1
        return (pixels - 128 * (self.dtype == np.int8)).astype(self.dtype)

    def load(self, backend):
        return ann.load(self.content, [backend])

    @functools.cached_property
    def on_reference_backend(self):
        return run(self.load("CpuRef"), self.feeds)

    @functools.cached_property
    def cut_into_layers(self):
        return cut_into_layers(self.content, self.feeds)


@pytest.fixture(scope="module")
def real(models):
    return functools.cache(functools.partial(RealModel, models))


def test_every_model_is_listed(models):
    assert {path.stem for path in models.glob("*.tflite")} == {*FLOAT, *QUANTIZED}


@pytest.mark.parametrize("name", FLOAT)
def test_float_outputs_match_litert(real, name, backend):
    model = real(name)
    expected = invoke(litert_interpreter(model.content, OPTIMIZED), model.feeds)
    assert_close(run(model.load(backend), model.feeds), expected, error=1e-4)


@pytest.mark.parametrize("name", QUANTIZED)
def test_each_quantized_layer_is_within_a_step_of_litert(real, name, backend):
    content, feeds, expected = real(name).cut_into_layers
    actual = run(ann.load(content, [backend]), feeds)
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        steps = 2 if "lstm" in name and position == 0 else 1
        assert_close([ours], [theirs], steps, what=f"output {position}")


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_outputs_are_identical_on_all_backends(real, name, backend):
    model = real(name)  # the SSD's boxes are floats; its other outputs are exact
    assert_close(run(model.load(backend), model.feeds), model.on_reference_backend, steps=0, error=1e-6)


@pytest.mark.parametrize("name", TOP_CLASSES)
def test_known_classes(real, name, backend):
    model = real(name).load(backend)
    for photo, known in zip(PHOTOS, TOP_CLASSES[name], strict=True):
        assert known is None or model(real(name).photo(photo)).argmax() == known


def test_known_detections(real, backend):
    model = real(SSD).load(backend)
    for photo, known, score in zip(PHOTOS, (0, 16, 46), (0.71, 0.63, 0.79), strict=True):
        _, classes, scores, count = model(real(SSD).photo(photo))
        assert (classes[0, 0], count.item()) == (known, 10)
        assert scores[0, 0] == pytest.approx(score, abs=0.02)


@pytest.mark.parametrize("name", ["mnist_lstm_float", "mnist_lstm_int8"])
def test_lstm_state_carries_over_until_it_is_reset(real, name, backend):
    model, peer, feeds = real(name).load(backend), litert_interpreter(real(name).content), real(name).feeds
    results = [run(model, feeds) for _ in range(3)]
    for result in results:
        assert_close(result, invoke(peer, feeds), steps=2, error=1e-4)
    model.reset_state()
    assert_close(run(model, feeds), results[0], 0, 0)


def test_a_free_batch_gives_each_row_its_own_result(real, backend):
    resnet = real("mlperf_resnet8_int8")
    model, rows = resnet.load(backend), [resnet.photo(photo) for photo in PHOTOS]
    assert np.array_equal(model(np.concatenate(rows)), np.concatenate([model(row) for row in rows]))


@pytest.mark.parametrize("name", FLOAT + QUANTIZED)
def test_interpreter_gives_the_details_of_litert_and_the_results_of_load(real, name):
    model = real(name)
    ours, theirs = Interpreter(model_path=model.folder / f"{name}.tflite"), litert_interpreter(model.content)
    results = invoke(ours, model.feeds)
    assert_same_details(ours.get_input_details(), theirs.get_input_details())
    assert_same_details(ours.get_output_details(), theirs.get_output_details())
    assert ours.get_signature_list() == theirs.get_signature_list()
    assert_close(results, run(ann.load(model.content), model.feeds), steps=0)


def test_a_real_file_cut_short_is_a_parse_error(real):
    content = real("mlperf_vww_mobilenet_v1_int8").content
    for length in (8, 1000, len(content) // 2, len(content) - 100):
        with pytest.raises(ann.ParseError, match="truncated"):
            ann.parse(content[:length])
