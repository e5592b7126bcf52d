"""`armnn-py run` on sounds, videos and MediaPipe's bundles."""

import io
import random
import struct
import wave
import zipfile
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
import tflite_files
from cli.test_cli import echoed, save_echo
from onnx_files import model_of, node
from PIL import Image

import armnn_py as ann
from armnn_py import DataType, TensorInfo
from armnn_py.cli import main


def tone(rate, count, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(count) / rate)


def save_wav(samples, rate=16000, width=2, path="x.wav"):
    codes = np.rint(np.reshape(samples, (len(samples), -1)) * 2 ** (8 * width - 1)) + 128 * (width == 1)
    with wave.open(path, "wb") as file:
        file.setparams((codes.shape[1], width, rate, 0, "NONE", ""))
        file.writeframes(codes.astype("<i4").reshape(-1, 1).view(np.uint8)[:, :width].tobytes())


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_f64le"])
def test_ffmpegs_wav_files(cli, codec):
    save_echo(TensorInfo((1, None)))
    left, right = tone(16000, 400), tone(16000, 400, 1000)
    with av.open("x.wav", "w") as file:
        stream = file.add_stream(codec, 16000, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.float32([left, right]), "fltp", "stereo")
        frame.rate = 16000
        file.mux(stream.encode(frame) + stream.encode())
    step = 1 / 128 if codec == "pcm_u8" else 1 / 32768
    np.testing.assert_allclose(echoed(cli, "--input x.wav")[0], (left + right) / 2, atol=step)


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_sound_gets_the_rate_that_the_model_states(cli, rate):
    model = model_of([node("Identity", "x")], {"x": np.zeros((1, 1000), np.float32)})
    onnx.helper.set_model_props(model, {"sample_rate": "16000"})
    onnx.save(model, "m.onnx")
    too_high = tone(rate, rate // 5, 9000) * 0.5 * (rate > 18000)
    save_wav(tone(rate, rate // 5) + too_high, rate, width=3)
    result = cli("run m.onnx -c CpuRef --json --input x.wav --output y.npy")
    assert [x["time"] for x in result["frames"]] == [0, 1 / 16, 2 / 16, 3 / 16]
    samples = np.load("y.npy").ravel()
    np.testing.assert_allclose(samples[80:3120], tone(16000, 3200)[80:3120], atol=1e-4)
    assert len(samples) == 4000 and not samples[3200:].any()


def test_int16_inputs_get_the_samples_and_features_an_error(cli):
    save_wav(samples := np.arange(-50, 50) / 32768)
    save_echo(TensorInfo((100,), DataType.QSymmS16))
    np.testing.assert_array_equal(echoed(cli, "--input x.wav"), samples * 32768)
    save_echo(TensorInfo((1, 49, 10, 1)))
    assert "does not take a waveform" in cli("run echo --input x.wav", code=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:-10], "cut short: 190 of its 200 bytes"),
        (lambda x: x[:30], "cut short before its samples"),
        (lambda x: b"", "does not start as a WAV"),
        (lambda x: x[:20] + b"\7" + x[21:], "mu-law"),
        (lambda x: x[:22] + b"\0" + x[23:], "0 channels"),
        (lambda x: x[:24] + bytes(4) + x[28:], "sample rate is 0"),
        (
            lambda x: x[:20] + struct.pack("<HHIIHH", 3, 1, 8000, 0, 4, 32) + x[36:44] + b"\xff" * 200,
            "not finite",
        ),
    ],
)
def test_damaged_sound_is_named(cli, change, message):
    save_echo(TensorInfo((1, None)))
    save_wav(tone(16000, 100))
    Path("x.wav").write_bytes(change(Path("x.wav").read_bytes()))
    assert message in cli("run echo -c CpuRef --input x.wav", code=2)


def save_video(frames, path, codec="h264", **options):
    with av.open(path, "w", options=options) as file:
        stream = file.add_stream(codec, 10)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "rgb24" if codec == "png" else "yuv420p"
        for pixels in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())


NOISE = np.random.default_rng(0).integers(0, 256, (12, 32, 48, 3), np.uint8)


@pytest.mark.parametrize(
    ("info", "flags"),
    [
        (TensorInfo((1, 3, 10, 12)), "--bgr --mean 1,2,3 --crop"),
        (TensorInfo((1, 10, 12, 3), DataType.QAsymmS8), "--fit letterbox"),
        (TensorInfo((2, 10, 12, 1), DataType.QAsymmU8), ""),
    ],
)
def test_each_frame_goes_in_as_a_photo_of_it_does(cli, info, flags):
    save_echo(info)
    save_video(NOISE[:3], "x.mov", "png")
    result = cli(f"run echo -c CpuRef --json --input x.mov --output all.npy {flags}")
    assert [x["time"] for x in result["frames"]] == pytest.approx([0, 0.1, 0.2])
    assert ("by the model" in result["inputs"][0]["from"]) == (info.shape[0] == 1)
    for pixels, given in zip(NOISE[:3], np.load("all.npy"), strict=True):
        Image.fromarray(pixels).save("x.png")
        np.testing.assert_allclose(given, echoed(cli, f"--input x.png {flags}"), atol=1.001)


def test_boxes_in_a_video(cli, models):
    photos = (Image.open(models / name).convert("RGB") for name in ("grace_hopper.bmp", "coffee.png"))
    save_video([np.asarray(photo.resize((480, 320))) for photo in photos], "x.mp4")
    result = cli("run --json --input x.mp4 --draw seen.mp4", models / "ssd_mobilenet_v1_coco_uint8.tflite")
    assert [frame["detections"][0]["label"] for frame in result["frames"]] == ["person", "cup"]
    with av.open("seen.mp4") as file:
        assert [(frame.width, frame.time) for frame in file.decode(video=0)] == [(480, 0), (480, 0.1)]


@pytest.mark.parametrize(
    ("name", "options"), [("x.mp4", {"movflags": "faststart"}), ("x.mkv", {}), ("x.avi", {})]
)
def test_a_video_that_is_cut_short_keeps_its_results(cli, capsys, name, options):
    save_echo(TensorInfo((1, 4, 6, 3)))
    save_video(NOISE, name, "mpeg4", **options)
    assert len(cli(f"run echo -c CpuRef --json --input {name}")["frames"]) == len(NOISE)
    with av.open(name) as file:
        end = [packet.pos for packet in file.demux()][5]
    Path(name).write_bytes(Path(name).read_bytes()[: end + 20])
    result = cli(f"run echo -c CpuRef --json --input {name} --output y.npy", code=1)
    assert f"the video {name} cannot be read after frame" in result["message"]
    assert 4 <= len(result["frames"]) == len(np.load("y.npy")) <= 6


@pytest.mark.parametrize("content", [b"", b"no video", b"ffconcat version 1.0\nfile whole.mp4\n"])
def test_what_is_no_video_is_named(cli, content):
    save_echo(TensorInfo((1, 4, 6, 3)))
    save_video(NOISE, "whole.mp4")
    Path("x.mp4").write_bytes(content)
    assert "the video x.mp4 cannot be read" in cli("run echo --input x.mp4", code=2)


def adding(number):
    graph = tflite_files.Graph()
    graph.op("ADD", [graph.input(np.zeros(1, np.float32)), [float(number)]])
    return graph.finish()


def bundle(**files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name.replace("_", "."), content)
    return b"\0\0" + stream.getvalue()


def test_bundles(cli):
    Path("one.task").write_bytes(bundle(a_tflite=adding(1), geometry_binarypb=b"x"))
    Path("many.task").write_bytes(bundle(a_tflite=adding(2), inner_task=bundle(b_tflite=adding(3))))
    for path, value in (("one.task", 1), ("many.task/a.tflite", 2), ("many.task/inner.task/b.tflite", 3)):
        assert cli(f"run {path} -c CpuRef --json --input 0")["outputs"][0]["values"] == [value]
    assert ann.load(Path("one.task").read_bytes(), ["CpuRef"])(np.float32([0])) == 1
    assert "\n  many.task/inner.task/b.tflite" in cli("run many.task", code=2)
    assert "has no model 'c.tflite'" in cli("run many.task/c.tflite", code=2)
    Path("none.task").write_bytes(bundle(a_txt=b""))
    assert "without a .tflite model" in cli("run none.task", code=3)


@pytest.mark.parametrize("name", ["x.wav", "x.mkv", "x.task"])
def test_damage_raises_nothing_else(cli, name):
    save_echo(TensorInfo((1, 64) if name == "x.wav" else (1, 4, 6, 3)))
    save_wav(tone(16000, 100))
    save_video(NOISE[:3], "x.mkv")
    Path("x.task").write_bytes(bundle(a_tflite=adding(1)))
    whole, rng, codes = Path(name).read_bytes(), random.Random(0), set()
    for _ in range(25):
        content = bytearray(whole)
        for _ in range(4):
            content[rng.randrange(44 if name == "x.wav" else len(whole))] = rng.choice([0, 1, 127, 255])
        Path(name).write_bytes(content)
        words = [name] if name == "x.task" else ["echo", "--input", name]
        codes.add(main(["run", "-c", "CpuRef", "--quiet", *words]))
    assert codes - {0} and codes <= {0, 1, 2, 3}
