"""Speaks a sentence into a WAV file with a Piper voice. The program espeak-ng spells it in phonemes.

pip install 'armnn-py[hub]'
python examples/speak.py "The quick brown fox jumps over the lazy dog." fox.wav
"""

import json
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import armnn_py as ann

REPO, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def phonemes(text: str, language: str) -> str:
    """espeak-ng gives a line for each clause."""
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    clauses = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    return ", ".join(filter(None, map(str.strip, clauses.splitlines()))) + "."


def phoneme_ids(text: str, config: dict) -> list[int]:
    """Between ^ and $, with a pad after each."""
    ids, spelt = config["phoneme_id_map"], "^" + phonemes(text, config["espeak"]["voice"])
    return [n for phoneme in spelt if phoneme in ids for n in ids[phoneme] + ids["_"]] + ids["$"]


def speak(text: str) -> tuple[np.ndarray, int]:
    """The samples, and how many of them make a second."""
    config = json.loads(Path(hf_hub_download(REPO, f"{VOICE}.json")).read_bytes())
    ids = phoneme_ids(text, config)
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    model = ann.load(f"hf://{REPO}/{VOICE}", seed=0)  # without a seed, each process speaks differently
    return model([ids], [len(ids)], scales).ravel(), config["audio"]["sample_rate"]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    if not shutil.which("espeak-ng"):
        sys.exit("the program espeak-ng is missing: install it, on Debian with `apt install espeak-ng`")
    samples, rate = speak(sys.argv[1])
    samples = np.pad(samples, rate // 4)  # the voice starts and ends abruptly
    with wave.open(sys.argv[2], "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    print(f"{len(samples) / rate:.1f} seconds in {sys.argv[2]}")
