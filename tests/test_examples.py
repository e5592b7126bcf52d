"""The examples, run as their docstrings say."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_classify(models):
    files = "mobilenet_v1_0.75_192_uint8.tflite", "coffee.png", "imagenet_labels.txt"
    assert example("classify", *(models / name for name in files))[0].endswith(" espresso")


def test_detect_draws_its_boxes(models, tmp_path):
    files = "ssd_mobilenet_v1_coco_uint8.tflite", "chelsea.png", "coco_labels.txt"
    assert example("detect", *(models / name for name in files), tmp_path / "boxes.png")[0].startswith("cat ")
    red = (np.asarray(Image.open(tmp_path / "boxes.png")) == (255, 0, 0)).all(axis=2)
    assert red.sum(axis=0).max() > 100 and red.sum(axis=1).max() > 100


def test_network_by_hand():
    assert example("network_by_hand") == ["[[0. 1. 1. 0.]]", "[[0. 0. 0. 1. 1. 0. 0. 0.]]"]


def test_third_party_backend():
    dense, softmax, verdict = example("third_party_backend")
    assert dense.startswith("dense runs on Blas") and "Blas has no Softmax kernel" in softmax
    assert verdict == "agrees with CpuRef: True"
    assert len((EXAMPLES / "third_party_backend.py").read_text().splitlines()) < 100


def test_dask_cluster(models):
    (line,) = example("dask_cluster", models / "mlperf_resnet8_float.tflite")
    assert line == "16 results from the cluster; the same as here: True"


def test_a_spoken_sentence_is_transcribed(tmp_path):
    sentence = "Please open the window and let some fresh air into the room."
    example("speak", sentence, tmp_path / "spoken.wav")
    assert example("transcribe", tmp_path / "spoken.wav") == [sentence]
