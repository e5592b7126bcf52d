"""The examples, run as their docstrings say."""

import os
import subprocess
import sys
from pathlib import Path

import decoders
import numpy as np
from conftest import hub_file, require_program
from onnx_files import peer
from PIL import Image
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name, *arguments, typed=None):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    done = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=300)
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
    require_program("espeak-ng")
    for name in ("onnx", "onnx.json"):
        hub_file("rhasspy/piper-voices", f"en/en_US/ljspeech/medium/en_US-ljspeech-medium.{name}")
    for name in ("tokenizer.json", "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"):
        hub_file("Xenova/whisper-tiny.en", name)
    sentence = "Please open the window and let some fresh air into the room."
    example("speak", sentence, tmp_path / "spoken.wav")
    assert example("transcribe", tmp_path / "spoken.wav") == [sentence]


def test_speak_names_the_program_that_it_lacks(tmp_path):
    command = [sys.executable, EXAMPLES / "speak.py", "Hello.", tmp_path / "spoken.wav"]
    bare = os.environ | {"PATH": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=bare)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "espeak-ng is missing" in line


def test_chat_prints_the_greedy_reply(tmp_path):
    words = ["?", "<|im_start|>", "<|im_end|>", "user", "assistant", *(f"w{n}" for n in range(75))]
    tokenizer = Tokenizer(WordLevel({word: n for n, word in enumerate(words)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(words[1:3])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "model.onnx").write_bytes((file := decoders.genai()).SerializeToString())
    first, _ = example("chat", tmp_path / "model.onnx", typed="w1 w2\n\nw3\n")
    reply = decoders.Conversation(file, peer(file)).greedy([1, *[0] * 6, 2, 1, 3, 6, 7, 2, 1, 4], 12)
    expected = " ".join(words[token] for token in reply[: [*reply, 2].index(2)] if token != 1)
    assert expected and first.startswith(expected)
