"""`armnn-py run` on pictures: as arrays and deep files, several at once, and as results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from graphs import Graph
from PIL import Image

from armnn_py import DataType, TensorInfo
from armnn_py.cli import main
from cli.test_cli import PIXELS, echoed, save_echo


def test_the_cat_is_a_cat_in_every_form(cli, models):
    pixels = np.asarray(Image.open(models / "chelsea.png").convert("RGB"))
    small = np.asarray(Image.fromarray(pixels).resize((224, 224), Image.Resampling.BILINEAR))
    arrays = {"whole": pixels, "small": small, "batch": small[None], "planes": small.transpose(2, 0, 1)}
    for name, array in (arrays | {"flat": small.ravel()}).items():
        np.save(name, array)
    tifffile.imwrite("unit.tiff", np.float32(pixels / 255), photometric="rgb")
    shutil.copy(models / "chelsea.png", ".")
    Path("labels.json").write_text(json.dumps((models / "imagenet_labels.txt").read_text().splitlines()))
    model = models / "mobilenet_v1_0.25_224_float.tflite"
    runs = cli("run --json --labels labels.json --input . -c CpuRef", model)["runs"]
    assert len(runs) == 7 and runs[0]["top"][0]["label"] == "Egyptian cat"
    assert all(run["top"] == runs[0]["top"] for run in runs)


@pytest.mark.parametrize(
    ("info", "array", "flags", "expected"),
    [
        (TensorInfo((1, 4, 6, 3)), PIXELS, "--mean 0 --std 1", PIXELS[None]),
        (TensorInfo((1, 4, 6, 3)), np.float32(PIXELS), "", PIXELS[None]),
        (TensorInfo((1, 4, 6, 3)), np.int64(PIXELS), "--std 255", PIXELS[None] / 255),
        (
            TensorInfo((None, 4, 6, 3)),
            np.stack([PIXELS, ~PIXELS]),
            "",
            np.stack([PIXELS, ~PIXELS]) / 127.5 - 1,
        ),
        (TensorInfo((1, 4, 6, 3), DataType.QAsymmS8), PIXELS, "", PIXELS[None] - 128.0),
        (TensorInfo((1, 1, 4, 6)), PIXELS[..., 0], "", PIXELS[None, None, ..., 0] / 127.5 - 1),
        (TensorInfo((4, 6)), PIXELS[..., 0], "", PIXELS[..., 0]),
    ],
)
def test_arrays_of_pixels(cli, info, array, flags, expected):
    save_echo(info)
    np.save("x", array)
    np.savez("x", a=array)
    for file in ("x.npy", "x.npz"):
        np.testing.assert_allclose(echoed(cli, f"--input {file} {flags}"), expected, atol=1e-6)


def test_deep_grey_pictures(cli):
    save_echo(TensorInfo((1, 4, 6, 1), DataType.QAsymmU8))
    grey = PIXELS[..., 0]
    for values in (np.float32(grey / 255), np.float32(grey), np.int32(grey), np.int32(grey) * 257):
        Image.fromarray(values).save("x.tiff")
        np.testing.assert_array_equal(echoed(cli, "--input x.tiff")[0, ..., 0], grey)
    for values in (np.float32(grey) * 100, np.float32(grey / 127.5 - 1), np.float32(grey * np.nan)):
        Image.fromarray(values).save("x.tiff")
        assert "unclear which is white" in cli("run echo --input x.tiff", code=2)


def test_a_size_that_a_model_cannot_take_is_named_with_one_that_it_can(cli):
    graph = Graph()
    x = graph.input(1, 3, None, None)
    halved = graph.layer("Pooling2d", x, pool_width=2, pool_height=2, stride_x=2, stride_y=2)
    doubled = graph.layer("Concat", [halved, halved], axis=3)
    graph.finish(graph.binary("Add", x, graph.layer("Concat", [doubled, doubled], axis=2))).save("net")
    Image.new("RGB", (31, 17)).save("odd.png")
    message = cli("run net -c CpuRef --input odd.png", code=2)
    assert "input 'x0' of shape [1, 3, 17, 31] (a picture of 31x17); --input-shape x0=1,3,16,32" in message
    assert "resized to 32x16" in cli("run net -c CpuRef --input odd.png --input-shape x0=1,3,16,32")
    assert "(1, 3, 17, 31)" in cli("run net -c CpuRef --input-shape x0=1,3,17,31", code=2)


def test_several_photos(cli, capsys):
    save_echo(TensorInfo((1, None, None, 3), DataType.QAsymmU8))
    Path("in").mkdir()
    Image.fromarray(PIXELS).save("in/a.png")
    Image.fromarray(PIXELS[:3]).save("in/b.BMP")
    Path("in/notes.txt").write_text("no picture")
    for words in ("in", "a=in", "in/a.png in/b.BMP", "in/*.png in/*.BMP"):
        runs = cli(f"run echo -c CpuRef --json --output out --input {words}")["runs"]
        assert [Path(run["file"]).name for run in runs] == ["a.png", "b.BMP"]
        np.testing.assert_array_equal(np.load("out/b.npz")["A"][0], PIXELS[:3])
    Path("in/0.png").write_bytes(Path("in/a.png").read_bytes()[:60])
    text = cli("run echo -c CpuRef --input in --output new/{}.png", code=1)
    assert "0.png: error: the picture" in text and text.endswith("2 of 3 file(s) ran\n")
    assert sorted(path.name for path in Path("new").iterdir()) == ["a.png", "b.png"]
    assert "would replace the input" in cli("run echo --input in --draw in", code=2)
    assert "{}.png" in cli("run echo --input in --output one.png", code=2)
    assert "no pictures" in cli("run echo --input out", code=2)
    for flags, shown in (([], True), (["--quiet"], False)):
        main(["run", "echo", "-c", "CpuRef", "--input", "in", *flags])
        assert ("0/3" in capsys.readouterr().err) == shown


def test_subfolders_are_run_and_what_is_left_out_is_named(cli, capsys):
    save_echo(TensorInfo((1, 4, 6, 3), DataType.QAsymmU8))
    names = ["in/1.png", "in/cats/1.png", "in/cats/old/1.png", "in/dogs/1.png"]
    for number, name in enumerate([*names, "in/.hidden/1.png"]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS + number).save(name)
    Path("in/dogs/all").symlink_to("..")
    Path("in/cats/notes.txt").write_text("no picture")
    for _ in range(2):  # the second run finds the first one's results
        runs = cli("run echo -c CpuRef --json --input in --output in/out/{}.png")["runs"]
        assert [Path(run["file"]).as_posix() for run in runs] == names
    np.testing.assert_array_equal(Image.open("in/out/cats_old_1.png"), PIXELS + 2)
    assert main(["run", "echo", "-c", "CpuRef", "--input", "in/c*"]) == 0
    out, err = capsys.readouterr()
    assert "2 of 2" in out and "1 file(s)" in err and "notes.txt" in err


@pytest.mark.parametrize("name", ["x.gif", "x.png", "x.webp", "x.tiff", "floats.tiff"])
def test_later_frames_are_not_dropped_in_silence(cli, capsys, name):
    save_echo(TensorInfo((1, 4, 6, 3), DataType.QAsymmU8))
    first, *later = (Image.fromarray(PIXELS + 50 * n) for n in range(3))
    first.save(name, save_all=True, append_images=later, lossless=True)
    if name == "floats.tiff":
        tifffile.imwrite(name, np.float32([first, *later]) / 255, photometric="rgb")
    assert main(["run", "echo", "-c", "CpuRef", "--json", "--input", name]) == 0
    out, err = capsys.readouterr()
    assert "3 frames" in err and "frame 1 of 3" in json.loads(out)["inputs"][0]["from"]
    np.testing.assert_array_equal(json.loads(out)["outputs"][0]["values"], [PIXELS])


@pytest.mark.parametrize("form", ["JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF"])
def test_a_picture_needs_no_suffix(cli, form):
    save_echo(TensorInfo((1, 4, 6, 3), DataType.QAsymmU8))
    Image.fromarray(PIXELS).save("x", form)
    np.testing.assert_array_equal(echoed(cli, "--input x")[0], Image.open("x").convert("RGB"))


def test_a_folder_beside_another_input(cli):
    save_echo(TensorInfo((1,)), TensorInfo((1, 4, 6, 3)))
    Path("in").mkdir()
    for name in ("in/x.png", "in/x.bmp"):
        Image.fromarray(PIXELS).save(name)
    runs = cli("run echo -c CpuRef --json --input 7 in --output out")["runs"]
    assert [run["outputs"][0]["values"] for run in runs] == [[7], [7]]
    assert len(list(Path("out").iterdir())) == 2


CLASSES = np.random.default_rng(0).integers(0, 5, (4, 6))


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (np.float32(np.eye(5)[CLASSES])[None], CLASSES),
        (np.float32(np.eye(5)[CLASSES]).transpose(2, 0, 1)[None], CLASSES),
        (np.float32(np.eye(3)[CLASSES % 3])[None], CLASSES % 3),
        (np.int64(CLASSES)[None], CLASSES),
        (np.float32(PIXELS / 255)[None], PIXELS),
        (np.float32(PIXELS / 127.5 - 1).transpose(2, 0, 1), PIXELS),
        (np.float32(PIXELS)[None], PIXELS),
        (np.float32(PIXELS[..., :1] / 255)[None], PIXELS[..., 0]),
    ],
)
def test_an_output_is_saved_as_a_picture(cli, output, expected):
    element = DataType.Signed64 if output.dtype == np.int64 else DataType.Float32
    save_echo(TensorInfo((1, 4, 6, 3)), TensorInfo(output.shape, element))
    Image.fromarray(PIXELS).save("photo.png")
    np.save("y", output)
    for name in ("y.PNG", "y.jpg"):
        cli(f"run echo -c CpuRef --input photo.png y.npy -o B --output {name}")
    np.testing.assert_array_equal(Image.open("y.PNG"), expected)
    assert Image.open("y.jpg").format == "JPEG"


def test_scores_are_no_picture_but_a_table(cli):
    save_echo(TensorInfo((1, 3)))
    assert "not a picture or a mask" in cli("run echo -c CpuRef --output y.png", code=2)
    (
        cli("run echo -c CpuRef --input 1,2,3 --output y.csv"),
        cli("run echo -c CpuRef --input 1,2,3 --output y.json"),
    )
    assert (Path("y.csv").read_text(), json.loads(Path("y.json").read_text())) == ("1,2,3\n", [[1, 2, 3]])
    assert not Path("y.png").exists()


def changed(path, photo):
    return (np.asarray(Image.open(path)) != np.asarray(Image.open(photo).convert("RGB"))).any(axis=2)


def test_a_segmenters_mask(cli, models):
    photo, person = models / "grace_hopper.bmp", 15
    cli("run --output mask.png --draw seen.png --input", photo, models / "deeplabv3_257_float.tflite")
    mask, tinted = np.asarray(Image.open("mask.png")), changed("seen.png", photo)
    assert mask.shape == (257, 257) and (mask[128, 128], mask[60, 250]) == (person, 0)
    assert tinted[300, 258] and not tinted[140, 500]


@pytest.mark.parametrize(
    ("model", "photo", "flags"),
    [
        ("ssd_mobilenet_v1_coco_uint8.tflite", "coffee.png", "--top 1 --output"),
        ("ultraface_rfb_320.onnx", "grace_hopper.bmp", "--boxes xyxy --draw"),
    ],
)
def test_a_detectors_best_box_is_drawn_where_it_is(cli, models, model, photo, flags):
    (found,) = cli(f"run --json {flags} boxes.png --input", models / photo, models / model)["detections"]
    drawn = changed("boxes.png", models / photo)
    rows, columns = np.nonzero(drawn)
    edges = np.array([rows.min(), columns.min(), rows.max(), columns.max()]) / np.tile(drawn.shape, 2)
    np.testing.assert_allclose(edges, found["box"], atol=0.01)
    assert found["score"] > 0.7 and edges[1] < 0.5 < edges[3]


def test_yolos_candidates(cli):
    candidates = np.zeros((1, 6, 10), np.float32)  # centre, size and two scores, in pixels
    candidates[0, :, :3] = np.transpose(
        [[20, 10, 20, 8, 0.9, 0], [21, 10, 20, 8, 0.8, 0], [20, 10, 20, 8, 0, 0.6]]
    )
    candidates[0, :4, 3:] = 5
    save_echo(TensorInfo((1, 3, 20, 40)), TensorInfo(candidates.shape))
    Image.fromarray(PIXELS).save("photo.png")
    np.save("y", candidates)
    found = cli("run echo -c CpuRef --json --input photo.png y.npy -o B --boxes cxcywh")["detections"]
    assert [entry["class"] for entry in found] == [0, 1]
    np.testing.assert_allclose(found[0]["box"], [0.3, 0.25, 0.7, 0.75])
