"""Frames as inputs, against Pillow and OpenCV."""

import copy
import pickle

import cv2
import numpy as np
import pytest
from onnx_files import model_of, node
from PIL import Image, ImageOps

import armnn_py as ann
from armnn_py import DataType, LayerType, Picture

SIZE = (24, 40)


def passing(shape=(1, *SIZE, 3), *element):
    """A network whose output shows what its first layer would get."""
    network = ann.Network()
    network.add_output("y", network.add_input("x", ann.TensorInfo(shape, *element)))
    return network


def loaded(backend="CpuAcc", network=None, **fields):
    network = network or passing((1, *SIZE, 3), DataType.QAsymmU8)
    return ann.load(network, [backend], picture=Picture(**fields))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def by_pillow(frame, size=SIZE):
    return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR))


def by_opencv(frame, size=SIZE):
    return cv2.resize(frame, size[::-1])


PEERS = {"pillow": by_pillow, "opencv": by_opencv}


def assert_within_a_step(actual, expected):
    assert actual.size == expected.size
    np.testing.assert_allclose(actual.reshape(expected.shape).astype(float), expected, 0, 1)


@pytest.mark.parametrize("kind", PEERS)
def test_frames_of_any_size_are_resized_as_the_peer_does_with_one_plan(backend, kind):
    model, reference = loaded(backend, filter=kind), loaded("CpuRef", filter=kind)
    sizes = [
        (1, 1),
        SIZE,
        (1, 700),
        (700, 1),
        (480, 640),
        *np.random.default_rng(1).integers(1, 300, (12, 2)),
    ]
    for seed, size in enumerate(sizes):
        frame = noise(*size, 3, seed=seed)
        frame = frame // 128 * 255 if seed % 2 else frame
        assert_within_a_step(model(frame), PEERS[kind](frame))
        np.testing.assert_array_equal(model(frame), reference(frame))
    np.testing.assert_array_equal(model(frame := noise(*SIZE, 3))[0], frame)
    assert backend == "CpuRef" or len(model._package.network.stages[0].all) == 1


def test_threads_share_the_rows():
    frame, network = noise(500, 700, 3), passing((1, 200, 300, 3), DataType.QAsymmU8)
    model = ann.load(network, threads=3, picture=Picture())
    assert_within_a_step(model(frame), by_pillow(frame, (200, 300)))


VIEWS = {
    "crop": lambda x: x[5:70, 11:90, :3],
    "last corner": lambda x: x[-9:, -7:, 1:],
    "reversed channels": lambda x: x[..., 2::-1],
    "mirror": lambda x: x[:, ::-1, :3],
    "upside down": lambda x: x[::-1, ::-2, :0:-1],
    "every third": lambda x: x[::3, ::3, :3],
    "one column": lambda x: x[:, 4:5, :3],
    "one row": lambda x: x[4:5, ::-1, :3],
    "turned": lambda x: np.rot90(x[..., :3]),
    "planes": lambda x: x[..., :3].transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "repeated": lambda x: np.broadcast_to(x[0, 0, :3], (30, 30, 3)),
    "repeated grey": lambda x: np.broadcast_to(x[..., :1], (*x.shape[:2], 3)),
}


def test_a_view_gives_what_its_copy_does(backend):
    model, frame = loaded(backend), noise(80, 400, 4)
    for name, view in VIEWS.items():
        np.testing.assert_array_equal(model(view(frame)), model(view(frame).copy()), name)
    np.testing.assert_array_equal(model(Image.fromarray(frame[..., :3])), model(frame[..., :3]))


@pytest.mark.parametrize("kind", PEERS)
def test_a_letterbox_has_bars(backend, kind):
    model = loaded(backend, fit="letterbox", filter=kind)
    for size, (top, left), inner in [((90, 300), (6, 0), (12, 40)), ((96, 60), (0, 12), (24, 15))]:
        frame, expected = noise(*size, 3), np.full((*SIZE, 3), 114)
        expected[top : top + inner[0], left : left + inner[1]] = PEERS[kind](frame, inner)
        assert_within_a_step(model(frame), expected)
        assert (model(frame)[0, 0, 0] == 114).all()
        corners = model.picture.fitting(frame.shape).to_frame(np.array([[0, 0], inner[::-1]]) + (left, top))
        np.testing.assert_allclose(corners, [[0, 0], size[::-1]])
    assert (model(noise(1, 900, 3)) != 114).any()


def test_a_crop_takes_the_centre(backend):
    for size, part in [((48, 101), np.s_[:, 10:90]), ((77, 80), np.s_[14:62])]:
        frame = noise(*size, 3)
        fitted = ImageOps.fit(Image.fromarray(frame), SIZE[::-1], Image.Resampling.BILINEAR)
        assert_within_a_step(loaded(backend, fit="crop")(frame), np.asarray(fitted))
        assert_within_a_step(loaded(backend, fit="crop", filter="opencv")(frame), by_opencv(frame[part]))


@pytest.mark.parametrize(
    ("colors", "shape", "code"),
    [
        ("BGR", (60, 420, 3), cv2.COLOR_BGR2RGB),
        ("grey", (60, 420), cv2.COLOR_GRAY2RGB),
        ("NV12", (90, 420), cv2.COLOR_YUV2RGB_NV12),
        ("YUYV", (60, 420, 2), cv2.COLOR_YUV2RGB_YUYV),
    ],
)
def test_colors_are_converted_as_opencv_does(backend, colors, shape, code):
    model, backwards = loaded(backend, colors=colors), loaded(backend, colors=colors, model_colors="BGR")
    for frame in (noise(*shape), noise(*shape)[:, 2:-4], noise(*shape)[:, ::-1]):
        assert_within_a_step(model(frame), by_pillow(cv2.cvtColor(frame.copy(), code)))
        np.testing.assert_array_equal(backwards(frame), model(frame)[..., ::-1])
    exact = noise(SIZE[0] * shape[0] // 60, SIZE[1], *shape[2:])
    np.testing.assert_array_equal(model(exact)[0], cv2.cvtColor(exact, code))


@pytest.mark.parametrize("shape", [(1, *SIZE, 1), (1, 1, *SIZE), SIZE])
def test_a_model_of_one_channel_gets_grey(backend, shape):
    frame, network = noise(50, 33, 3), passing(shape, DataType.QAsymmU8)
    grey = np.asarray(Image.fromarray(frame).convert("L"))
    assert_within_a_step(loaded(backend, network, colors="BGR")(frame[..., ::-1]), by_pillow(grey))
    model = loaded(backend, network, colors="grey")
    assert_within_a_step(model(grey[..., np.newaxis]), by_pillow(grey))
    assert (model(np.full((1, 1), 7, np.uint8)) == 7).all()


def test_pixels_are_normalized_and_laid_out(backend):
    frame, mean, std = noise(*SIZE, 3), [123.7, 116.3, 103.5], (58.4, 57.1, 57.4)
    model = loaded(backend, passing(("n", 3, "h", "w")), mean=np.array(mean), std=std, size=SIZE)
    np.testing.assert_allclose(model(frame)[0], ((frame - np.array(mean)) / std).transpose(2, 0, 1), 0, 1e-6)
    assert model.picture == Picture(mean=tuple(mean), std=std, input="x", size=SIZE)
    assert model.inputs == (ann.TensorSpec("x", (None, None, 3), np.dtype(np.uint8), None),)
    assert model.dimension_names == {"x": (None,) * 3, "y": (None,) * 4}


@pytest.mark.parametrize(
    ("element", "fields", "expected"),
    [
        ((DataType.QAsymmU8, 0.0173, 99), {}, lambda x: x),
        ((DataType.QAsymmS8, 0.0031, -7), {}, lambda x: x - 128),
        (
            (DataType.QAsymmS8, 0.01, 5),
            {"mean": 100, "std": 33},
            lambda x: ((x - 100) / 0.33 + 5).clip(-128, 127),
        ),
        ((DataType.Signed32,), {}, lambda x: x),
        ((DataType.Float16,), {"std": 256}, lambda x: x / 256),
    ],
)
def test_pixels_are_stored_as_the_input_wants(backend, element, fields, expected):
    frame = noise(*SIZE, 3)
    result = loaded(backend, passing((*SIZE, 3), *element), **fields)(frame)
    wanted = expected(frame.astype(float))
    np.testing.assert_array_equal(result, wanted if result.dtype.kind == "f" else wanted.round())


def test_mean_and_deviation_come_from_the_metadata(models):
    path, frame = models / "deeplabv3_257_float.tflite", np.asarray(Image.open(models / "chelsea.png"))
    model = ann.load(path, picture=Picture())
    assert (model.picture.mean, model.picture.std) == ((127.5,), (127.5,))
    assert np.bincount(model(frame).argmax(-1).ravel()).argmax() == 8  # Pascal VOC's cat
    assert ann.load(path, picture=Picture()).picture == model.picture  # from the cache
    assert ann.load(path).picture is None


def _with_other_inputs():
    feeds = {"gain": np.float32([2]), "x": np.zeros((1, 3, *SIZE), np.float32)}
    nodes = [node("Mul", "x gain", "a"), node("Greater", "a limit", "b"), node("NonZero", "b")]
    return model_of(nodes, feeds, {"limit": np.float32(500)}, free={"gain": (0,)}).SerializeToString()


def test_other_inputs_stages_copies_and_pickles():
    model, frame = ann.load(_with_other_inputs(), picture=Picture(mean=0)), noise(*SIZE, 3)
    expected = np.nonzero(frame.transpose(2, 0, 1)[np.newaxis] > 250)
    assert [spec.name for spec in model.inputs] == ["gain", "x"]
    for each in (model, copy.copy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.run({"x": frame, "gain": [2]})["y"], expected)


def test_a_compiled_file_takes_any_frame(cli, monkeypatch):
    network = passing()
    network.add_output("z", network.add(LayerType.Floor, network.inputs["x"]))
    network.save("m.safetensors")
    cli("compile m.safetensors -o m.bin --picture fit=crop colors=BGR filter=opencv mean=1,2,3 --std 2")
    monkeypatch.setattr("armnn_py.storing.compiled_file._why_no_planning", lambda _: "there is no compiler")
    model = ann.load_compiled("m.bin")
    assert model.picture == Picture("crop", "BGR", (1, 2, 3), (2,), "opencv", input="x", size=SIZE)
    for scale in (1, 3, 50):
        frame = noise(SIZE[0] * scale, SIZE[1] * scale, 3)
        assert_within_a_step(model(frame)[0] * 2 + (1, 2, 3), by_opencv(frame)[..., ::-1])
    assert (
        "\0" not in (text := cli("inspect m.bin --trust-compiled"))
        and "storage" not in text
        and "fit=crop" in text
    )
    cli("bench m.bin --trust-compiled --iterations 2")
    assert "has no setting 'size1'" in cli("compile m.safetensors -o n.bin --picture size1=3", code=2)


@pytest.mark.parametrize(
    ("colors", "frame", "words"),
    [
        ("RGB", np.zeros((9, 9, 3), np.float32), "must have dtype uint8, not float32"),
        ("RGB", "photo.png", "must have dtype uint8"),
        ("RGB", None, "must have dtype uint8"),
        ("RGB", noise(1, 9, 9, 3), r"one RGB frame of shape \[height, width, 3\], not \(1, 9, 9, 3\)"),
        ("RGB", noise(9, 9), "one RGB frame"),
        ("BGR", noise(9, 9, 4), "one BGR frame"),
        ("grey", noise(9, 9, 3), r"one grey frame of shape \[height, width\]"),
        ("grey", noise(9), "one grey frame"),
        ("RGB", noise(0, 9, 3), "sides have 1 to 32768 pixels"),
        ("grey", np.broadcast_to(np.uint8(0), (2**20, 2**20)), "sides have 1 to 32768 pixels"),
        ("RGB", np.broadcast_to(np.uint8(0), (2**15, 2**15, 3)), "under 2 GiB"),
        ("NV12", noise(8, 8), "3 rows for every 2"),
        ("YUYV", noise(8, 7, 2), "even width"),
    ],
)
def test_a_wrong_frame_is_named(colors, frame, words):
    with pytest.raises(ann.InvalidArgumentError, match=words):
        loaded("CpuRef", colors=colors)(frame)


@pytest.mark.parametrize(
    ("shape", "fields", "words"),
    [
        ((1, 8, 8, 3), {}, "give the Picture a mean and std"),
        ((1, 8, 8, 3), {"std": 0}, "do not fit"),
        ((1, 8, 8, 3), {"mean": (1, 2)}, "do not fit an input of 3 channel"),
        ((1, 8, 8, 3), {"mean": "1"}, "mean is a finite number"),
        ((1, 8, 8, 3), {"std": np.nan}, "std is a finite number"),
        ((1, 8, 8, 3), {"fit": "fill"}, "fit is one of"),
        ((1, 8, 8, 3), {"padding": 256}, "padding is a grey"),
        ((1, 8, 8, 3), {"size": 8}, r"size must be \(height, width\)"),
        ((1, 8, 8, 3), {"size": (4, 8)}, r"takes pictures of \(8, 8\)"),
        ((1, 8, 8, 3), {"input": "z"}, r"not one of \['x'\]"),
        ((1, "h", "w", 3), {}, "leaves its picture's size free"),
        ((2, 8, 8, 3), {}, "takes 2 pictures at once"),
        ((1, 8, 8, 5), {}, "no input has the shape of a picture"),
    ],
)
def test_a_picture_that_does_not_fit_is_named(shape, fields, words):
    with pytest.raises(ann.InvalidArgumentError, match=words):
        loaded("CpuRef", passing(shape), **fields)


def test_a_frames_shape_may_be_stated(cli):
    model = loaded()
    for shapes in ({}, {"x": "1080,1920,3"}, (range(1, 999), range(1, 999), 3)):
        model.prepare(shapes)
    assert len(model._package.network.stages[0].all) == 1
    passing(("n", "h", "w", 3)).save("m.safetensors")
    cli("compile m.safetensors -o m.bin -s 1,24,40,3 --picture std=1")
    assert ann.load_compiled("m.bin").picture.size == SIZE
