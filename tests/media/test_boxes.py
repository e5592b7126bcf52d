"""`Detector`. Expected boxes come from OpenCV's suppression, from LiteRT, and from where things were put."""

import pickle
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import tflite_files
from onnx_files import model_of, node
from PIL import Image

import armnn_py as ann

SIDE, CELLS, NAMES = 64, 8 * 8 + 4 * 4 + 2 * 2, ("cat", "no", "café")
ULTRALYTICS = {"names": str(dict(enumerate(NAMES))), "stride": "32", "task": "detect"}
FRAME = np.zeros((90, 160, 3), np.uint8)  # a letterbox scales it by 0.4, and puts it 14 rows down
SSD = "ssd_mobilenet_v1_coco_uint8.tflite"


def giving(head, entries=ULTRALYTICS):
    """An ONNX file that takes a picture, and gives this head whatever that shows."""
    nodes = [node("ReduceMax", "x", "m", keepdims=0), node("Mul", "m zero", "z"), node("Add", "head z")]
    feeds = {"x": np.zeros((1, 3, SIDE, SIDE), np.float32)}
    model = model_of(nodes, feeds, {"head": np.float32(head), "zero": 0.0})
    onnx.helper.set_model_props(model, entries)
    return model.SerializeToString()


def candidates(count, classes=3, seed=0):
    """Centres and sizes inside the letterbox's picture, and scores for each class."""
    rng = np.random.default_rng(seed)
    boxes = np.hstack([rng.uniform((10, 24), (54, 40), (count, 2)), rng.uniform(2, 20, (count, 2))])
    return np.float32(boxes), np.float32(rng.random((count, classes)) ** 3)


def by_opencv(boxes, scores, least=0.5, overlap=0.45):
    """Rows of class, score and corners in the input's pixels."""
    starts, best, classes = boxes[:, :2] - boxes[:, 2:] / 2, scores.max(axis=1), scores.argmax(axis=1)
    kept = cv2.dnn.NMSBoxesBatched(np.float64(np.c_[starts, boxes[:, 2:]]), best, classes, least, overlap)
    return np.c_[classes, best, starts, starts + boxes[:, 2:]][list(kept)]


def in_frame(rows):
    return np.c_[rows[:, :2], (rows[:, 2:] - (0, 14, 0, 14)) / 0.4]


def assert_found(found, rows, atol=1e-3):
    np.testing.assert_allclose([[x.number, x.score, *x.box] for x in found], rows, atol=atol)


def v8_head(boxes, scores):
    return np.c_[boxes, scores].T[None]


def test_a_frame_gives_labelled_boxes_in_its_own_pixels(backend):
    boxes, scores = candidates(CELLS)
    model = ann.load(giving(v8_head(boxes, scores)), [backend], picture=ann.Picture("letterbox"))
    for overlap in (0.45, 0, 0.2, 1):
        found = ann.Detector(model, max_overlap=overlap)(FRAME)
        assert_found(found, in_frame(by_opencv(boxes, scores, overlap=overlap)))
        assert [x.label for x in found] == [NAMES[x.number] for x in found]
    assert ann.Detector(model, min_score=1)(FRAME) == []
    assert ann.Detector(pickle.loads(pickle.dumps(model)), max_overlap=1, top=2)(FRAME) == found[:2]


@pytest.mark.parametrize("in_shares", [False, True])
@pytest.mark.parametrize("kind", ["v5", "v8", "v10", "pose"])
def test_yolos_heads_are_told_apart(kind, in_shares):
    boxes, scores = candidates(3 * CELLS if kind == "v5" else CELLS)
    unit, entries = SIDE if in_shares else 1, ULTRALYTICS
    head, expected = v8_head(boxes / unit, scores), by_opencv(boxes, scores)
    if kind == "v5":
        objectness = np.float32(np.random.default_rng(1).random((len(boxes), 1)))
        head, expected = np.c_[boxes / unit, objectness, scores][None], by_opencv(boxes, scores * objectness)
    elif kind == "v10":  # its boxes may overlap, and zeros fill it up
        expected = by_opencv(boxes, scores, overlap=1)
        head = np.pad(np.c_[expected[:, 2:] / unit, expected[:, 1::-1]], ((0, 300 - len(expected)), (0, 0)))[
            None
        ]
    elif kind == "pose":
        head, entries = v8_head(boxes / unit, np.c_[scores, boxes]), ULTRALYTICS | {"task": "pose"}
    model = ann.load(giving(head, entries), ["CpuRef"])
    assert len(expected) > 5
    assert_found(ann.Detector(model)(np.zeros((1, 3, SIDE, SIDE), np.float32)), expected)


@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        ("stretch", (40, 11.25, 120, 56.25)),
        ("letterbox", (40, 0, 120, 65)),
        ("crop", (57.5, 11.25, 102.5, 56.25)),
    ],
)
def test_each_fit_is_undone(fit, expected):
    head = np.zeros((1, 7, CELLS))
    head[0, :5, 0] = 32, 24, 32, 32, 0.9
    framed, plain = (ann.load(giving(head), ["CpuRef"], picture=x) for x in (ann.Picture(fit), None))
    assert_found(ann.Detector(framed)(FRAME), [[0, 0.9, *expected]])
    outputs = plain(np.zeros((1, 3, SIDE, SIDE), np.float32))
    assert_found(ann.Detector(plain).read(outputs, FRAME.shape, ann.Picture(fit)), [[0, 0.9, *expected]])


def test_an_nv12_frame_is_as_high_as_its_picture():
    boxes, scores = candidates(CELLS)
    model = ann.load(giving(v8_head(boxes, scores)), ["CpuRef"], picture=ann.Picture("letterbox", "NV12"))
    assert_found(ann.Detector(model)(np.zeros((135, 160), np.uint8)), in_frame(by_opencv(boxes, scores)))


def echoing(*infos):
    network = ann.Network()
    for number, info in enumerate(infos):
        network.add_output(f"y{number}", network.add_input(f"x{number}", info))
    return ann.load(network)


@pytest.mark.parametrize(("count", "classes"), [(1, 2), (1281, 2), (5000, 80)])
def test_any_number_of_candidates(count, classes):
    boxes, scores = candidates(count, classes, seed=count)
    detector = ann.Detector(
        echoing(ann.TensorInfo((1, None, None))), layout="yolov8", min_score=0.01, top=1000
    )
    found = detector.read(v8_head(boxes, scores), picture=ann.Picture(size=(SIDE, SIDE)))
    assert_found(found, by_opencv(boxes, scores, least=0.01)[:1000])


def test_candidates_that_are_no_numbers_are_left_out():
    boxes, scores = candidates(CELLS)
    expected = by_opencv(boxes[20:], scores[20:])
    boxes[:5, 0], boxes[5:10, 2], scores[10:20] = np.nan, np.inf, np.nan
    model = ann.load(giving(v8_head(boxes, scores)), picture=ann.Picture("letterbox"))
    assert_found(ann.Detector(model)(FRAME), in_frame(expected))


def test_a_quantized_head():
    boxes, scores = candidates(CELLS)
    scores[:, 0] = np.random.default_rng(0).permutation(np.arange(256 - CELLS, 256)) / 255  # no two are equal
    codes = np.int8(np.rint(v8_head(boxes / SIDE, np.minimum(scores, (1, 0.6, 0.6))) * 255) - 128)
    real = (codes[0].T + np.float32(128)) / 255
    model = echoing(ann.TensorInfo(codes.shape, ann.DataType.QAsymmS8, 1 / 255, -128))
    found = ann.Detector(model).read(codes, picture=ann.Picture(size=(SIDE, SIDE)))
    assert_found(found, by_opencv(real[:, :4] * SIDE, real[:, 4:]))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1), (3, 2, 1, 0)])
def test_an_ssd_finds_what_litert_does_in_any_order_of_outputs(models, order):
    file = tflite_files.unpack(content := (models / SSD).read_bytes())
    photo = Image.open(models / "grace_hopper.bmp")
    pixels = np.asarray(photo.resize((300, 300), Image.Resampling.BILINEAR))[None]
    peer = tflite_files.litert_interpreter(content, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    boxes, classes, scores, _ = (x[0] for x in tflite_files.invoke(peer, [pixels]))
    expected = np.c_[classes, scores, boxes[:, [1, 0, 3, 2]].clip(0, 1) * (photo.size * 2)][:2]
    file.subgraphs[0].outputs, file.metadata = file.subgraphs[0].outputs[list(order)], []
    detector = ann.Detector(ann.load(tflite_files.pack(file)), models / "coco_labels.txt", min_score=0.6)
    found = detector.read(detector.model(pixels), (photo.height, photo.width))
    assert [x.label for x in found] == ["person", "tie"]
    np.testing.assert_allclose([x.score for x in found], expected[:, 1], atol=3 / 256)
    np.testing.assert_allclose([x.box for x in found], expected[:, 2:], atol=6)


def test_an_ssds_own_labels(models):
    model = ann.load(models / SSD, picture=ann.Picture())
    assert ann.Detector(model)(np.asarray(Image.open(models / "grace_hopper.bmp")))[0].label == "person"
    cut = ann.load(models / SSD, ["CpuRef"], outputs=[model.outputs[0].name])
    assert cut._description.detector is None


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_four_outputs_without_their_layer(order):
    """The third box is beyond the count."""
    arrays = [[[[0.1, 0.2, 0.5, 1.2]] * 3], [[7, 2, 1]], [[0.6, 0.9, 0.8]], [2]]
    arrays = [np.float32(arrays[place]) for place in order]
    detector = ann.Detector(echoing(*(ann.TensorInfo(x.shape) for x in arrays)))
    found = detector.read(arrays, (100, 200), ann.Picture(size=(30, 30)))
    assert_found(found, [[2, 0.9, 40, 10, 200, 50], [7, 0.6, 40, 10, 200, 50]])


@pytest.mark.parametrize(
    ("head", "settings", "message"),
    [
        (np.zeros((1, 7, 90)), {}, r"outputs of \[\[1, 7, 90\]\] are neither"),
        (np.zeros((1, CELLS, 8)), {}, "are neither"),  # YOLOX's, which is not decoded
        (np.full((1, 7, CELLS), 3), {}, "scores are from 0 to 1, and these are from 3"),
        (np.zeros((2, 7, CELLS)), {}, "of 2 pictures"),
        (np.full((1, 300, 6), 0.7), {}, "no class's number"),
        (np.zeros((1, 4, CELLS)), {"layout": "yolov8"}, "do not have the layout"),
        (np.zeros((1, 6, CELLS)), {}, "has 3 labels, but the model has 2"),
        (np.zeros((1, 7, CELLS)), {"layout": "yolo"}, "layout is one of"),
        (np.zeros((1, 7, CELLS)), {"min_score": 50}, "min_score is from 0 to 1"),
        (np.zeros((1, 7, CELLS)), {"top": 1001}, "from 1 to 1000"),
        (np.zeros((1, 7, CELLS)), {"outputs": ["boxes"]}, "the outputs are"),
    ],
)
def test_what_cannot_be_read_is_named(head, settings, message):
    model = ann.load(giving(head), ["CpuRef"], picture=ann.Picture())
    with pytest.raises(ann.InvalidArgumentError, match=message):
        ann.Detector(model, **settings)(FRAME)


def test_the_readmes_camera(tmp_path, monkeypatch, capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    program = readme.partition("needs a camera -->\n```python\n")[2].partition("```")[0]
    boxes, scores = candidates(CELLS)
    monkeypatch.chdir(tmp_path)
    Path("yolov8n.onnx").write_bytes(giving(v8_head(boxes, scores)))
    cv2.imwrite("0.png", FRAME)
    exec(program.replace("VideoCapture(0)", "VideoCapture('%d.png')"), {})
    expected = [NAMES[int(x)] for x in by_opencv(boxes, scores, least=0.4)[:, 0]]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == expected
    assert program.count("\n") <= 10


def test_the_command_reads_a_yolo_with_no_flags(cli):
    boxes, scores = candidates(CELLS)
    with open("yolo.onnx", "wb") as file:
        file.write(giving(v8_head(boxes, scores)))
    Image.fromarray(FRAME).save("x.png")
    np.save("x", np.zeros((1, 3, SIDE, SIDE), np.float32))
    expected = by_opencv(boxes, scores)
    result = cli("run yolo.onnx -c CpuRef --json --input x.png --fit letterbox --draw seen.png")
    assert "(pixel - 0) / 255 as the model states" in result["inputs"][0]["from"]
    assert [x["label"] for x in result["detections"]] == [NAMES[int(x)] for x in expected[:, 0]]
    np.testing.assert_allclose(
        [x["pixels"] for x in result["detections"]], in_frame(expected)[:, 2:], atol=1e-3
    )
    found = cli("run yolo.onnx -c CpuRef --json --input x.npy --boxes yolov8")["detections"]
    np.testing.assert_allclose([x["box"] for x in found], expected[:, [3, 2, 5, 4]] / SIDE, atol=1e-5)
