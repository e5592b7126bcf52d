"""Speech models end to end, beside ONNX Runtime on one thread. No sentence or recording comes twice.

python bench/speech.py [--backend GpuAcc] [NAME...]

It needs the program espeak-ng, and fetches the models as streams.py does. A row's difference is the largest
relative error; for Kokoro, whose waveform turns on the last digit of a phase, that of the mean log spectrum.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
from streams import FOLDER
from timing import milliseconds, print_header, print_row, wait_for_quiet

import armnn_py as ann

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import speak
import transcribe

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
SENTENCES = [  # the first two warm up
    "A short one comes first.",
    "The ferry leaves the harbour at six, unless the fog is too thick to see the other shore.",
    "Please put the kettle on before the guests arrive.",
    "Nobody had counted the steps of the tower since the old clock stopped.",
    "It rained all night, and in the morning the river stood higher than the garden wall.",
    "Turn left at the bakery and follow the canal.",
    "She wrote the numbers on a card, folded it twice, and left it under the lamp by the window.",
    "The second train is usually much less crowded than the first.",
]


class Peer:
    """An ONNX Runtime session with the look of a model."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs, self._names = self._session.get_inputs(), [y.name for y in self._session.get_outputs()]

    def run(self, inputs):
        return dict(zip(self._names, self._session.run(None, inputs), strict=False))


def silero_file():
    """It is published inside a wheel."""
    path = FOLDER / "silero" / "silero_vad.onnx"
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            fetch = ["pip", "download", "-q", "--no-deps", "-d", folder, "silero-vad==6.3"]
            subprocess.run([sys.executable, "-m", *fetch], check=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(
                zipfile.Path(next(Path(folder).iterdir()), "silero_vad/data/silero_vad.onnx").read_bytes()
            )
    return str(path)


def fetched(folder, repository, name):
    from huggingface_hub import hf_hub_download

    path = FOLDER / folder / Path(name).name
    return str(path) if path.exists() else hf_hub_download(repository, name)


@functools.cache
def voice():
    config = json.loads(Path(fetched("piper", speak.REPO, f"{speak.VOICE}.json")).read_bytes())
    return fetched("piper", speak.REPO, speak.VOICE), config


def piper():
    """Without noise, so that the engines can be compared."""
    path, config = voice()

    def run(ids, model):
        inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
        return model.run(inputs)["output"].ravel()

    return [path], [np.array([speak.phoneme_ids(text, config)]) for text in SENTENCES], run


@functools.cache
def recordings():
    """The sentences as ONNX Runtime speaks them, at 16 kHz."""
    (path,), requests, run = piper()
    spoken = map(functools.partial(run, model=Peer(path)), requests)
    return [transcribe.resampled(x, voice()[1]["audio"]["sample_rate"]).astype(np.float32) for x in spoken]


def silero():
    def run(samples, model):
        state, rate, found = np.zeros((2, 1, 128), np.float32), np.array(16000), []
        for start in range(0, len(samples) - 576, 512):
            outputs = model.run({"input": samples[None, start : start + 576], "state": state, "sr": rate})
            state = outputs["stateN"]
            found.append(outputs["output"])
        return np.ravel(found)

    return [silero_file()], [np.tile(x, 10) for x in recordings()], run


def tokens(decoder, speech):
    """The likeliest at each step, by the loop that programs write for ONNX Runtime. Both engines run it."""
    caches = [spec.name for spec in decoder.inputs if spec.name.startswith("past_key_values")]
    inputs = dict.fromkeys(caches, np.zeros((1, 6, 0, 64), np.float32))
    inputs |= {
        "encoder_hidden_states": speech,
        "input_ids": np.array([[transcribe.START, transcribe.NO_TIMESTAMPS]]),
    }
    for step in range(transcribe.MOST_TOKENS):
        outputs = decoder.run(inputs | {"use_cache_branch": np.array([step > 0])})
        token = int(outputs["logits"][0, -1, : transcribe.END + 1].argmax())
        if token == transcribe.END:
            return
        yield token
        inputs["input_ids"] = np.array([[token]])
        for name in caches:
            if step == 0 or ".decoder." in name:  # those of the speech never change
                inputs[name] = outputs[name.replace("past_key_values", "present")]


def whisper(kind):
    def run(features, encoder, decoder):
        speech = encoder.run({"input_features": features})["last_hidden_state"]
        return np.array(list(tokens(decoder, speech)))

    names = [f"onnx/{part}{kind}.onnx" for part in ("encoder_model", "decoder_model_merged")]
    return (
        [fetched("whisper", transcribe.REPO, x) for x in names],
        list(map(transcribe.log_mel, recordings())),
        run,
    )


def kokoro(kind):
    """With a seeded voice."""
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) / 10

    def run(ids, model):
        samples = model.run({"input_ids": ids, "style": style, "speed": np.float32([1])})["waveform"].ravel()
        frames = samples[: len(samples) // 600 * 600].reshape(-1, 600) * np.hanning(600)
        return np.log(np.abs(np.fft.rfft(frames)) + 1e-4).mean(axis=0)

    numbers = json.loads(Path(fetched("kokoro", KOKORO, "tokenizer.json")).read_bytes())["model"]["vocab"]
    phonemes = (speak.phonemes(text, "en-us") for text in SENTENCES)
    requests = [np.array([[0, *(numbers[x] for x in text if x in numbers), 0]]) for text in phonemes]
    return [fetched("kokoro", KOKORO, f"onnx/model{kind}.onnx")], requests, run


WORKLOADS = {
    "silero": silero,
    "whisper": functools.partial(whisper, ""),
    "whisper-quantized": functools.partial(whisper, "_quantized"),
    "piper": piper,
    "kokoro": functools.partial(kokoro, ""),
    "kokoro-quantized": functools.partial(kokoro, "_quantized"),
}


def compare(name, backend):
    paths, requests, run = WORKLOADS[name]()
    engines = [ann.load(path, [backend], threads=1) for path in paths], list(map(Peer, paths))
    times, errors, lengths_differ = np.zeros((len(requests), 2)), [], 0
    for number, request in enumerate(requests):
        results = []
        for side, models in enumerate(engines):
            wait_for_quiet()
            start = time.perf_counter()
            results.append(run(request, *models))
            times[number, side] = time.perf_counter() - start
        actual, expected = results
        if actual.shape == expected.shape:
            errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        else:
            lengths_differ += 1
    ours, theirs = times[2:].mean(axis=0)
    difference = f"{max(errors, default=np.nan):.0e}" + f", {lengths_differ} of another length" * bool(
        lengths_differ
    )
    print_row(name, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.2f}", difference)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--backend", default="CpuAcc")
    arguments = parser.parse_args()
    print_header("Workload", "ms a request", "ONNX Runtime", "Ratio", "Difference")
    for name in arguments.names:
        compare(name, arguments.backend)
