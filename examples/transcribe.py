"""Transcribes English speech in a 16-bit WAV file with Whisper, 30 seconds at a time.

pip install 'armnn-py[hub]'
python examples/transcribe.py fox.wav
"""

import json
import sys
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import armnn_py as ann

REPO = "Xenova/whisper-tiny.en"
RATE, WINDOW, HOP, BANDS, FRAMES = 16000, 400, 160, 80, 3000
END, START, NO_TIMESTAMPS, MOST_TOKENS = 50256, 50257, 50362, 224


def read_wav(path: str) -> np.ndarray:
    """One channel at 16 kHz."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2 or not file.getnframes():
            sys.exit(f"{path} must hold 16-bit samples")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        return resampled(frames.mean(axis=1) / 32768, file.getframerate())


def resampled(samples: np.ndarray, rate: int) -> np.ndarray:
    length = max(round(len(samples) * RATE / rate), 1)
    return np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)


def log_mel(samples: np.ndarray) -> np.ndarray:
    """Whisper's features, [1, bands, frames]. Its mel scale is linear below 1 kHz and logarithmic above."""
    padded = np.pad(np.pad(samples, (0, FRAMES * HOP - len(samples))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    filters = [np.interp(np.fft.rfftfreq(WINDOW, 1 / RATE), x, [0, 2 / (x[2] - x[0]), 0]) for x in corners]
    levels = np.log10(np.maximum(np.array(filters) @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)[None]


def tokens(decoder: ann.Model, speech: np.ndarray) -> Iterator[int]:
    """The likeliest at each step. Those from END on are no text."""
    generator = ann.Generator(decoder, {"encoder_hidden_states": speech})
    return (token for token in generator.generate([START, NO_TIMESTAMPS], MOST_TOKENS, END) if token < END)


def transcribe(samples: np.ndarray) -> str:
    vocabulary = json.loads(Path(hf_hub_download(REPO, "tokenizer.json")).read_bytes())["model"]["vocab"]
    pieces = {number: piece for piece, number in vocabulary.items()}
    # A piece has a character for each byte. Bytes that do not print have the characters from 256 on.
    hidden = [*range(33), *range(127, 161), 173]
    encoder = ann.load(f"hf://{REPO}/onnx/encoder_model.onnx")
    decoder = ann.load(f"hf://{REPO}/onnx/decoder_model_merged.onnx")
    text = ""
    for start in range(0, len(samples), FRAMES * HOP):
        speech = encoder.run({"input_features": log_mel(samples[start : start + FRAMES * HOP])})
        text += "".join(pieces[token] for token in tokens(decoder, speech["last_hidden_state"]))
    return text.translate(dict(enumerate(hidden, 256))).encode("latin-1").decode(errors="replace").strip()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(transcribe(read_wav(sys.argv[1])))
