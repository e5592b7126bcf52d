"""Runs libraries that call ONNX Runtime, unmodified, on the real package and on `armnn_py.onnxruntime`.

pip install . rapidocr-onnxruntime fastembed silero-vad piper-tts faster-whisper "sentence-transformers[onnx]"
python bench/onnxruntime_libraries.py [library ...] [--decoder FOLDER]

Each library gets a process for each engine. Those that need a model fetch it from the Hugging Face Hub. The
decoder is a causal language model as `optimum-cli export onnx` writes it. The first run compiles.
"""

import argparse
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import milliseconds, print_header, print_row

ENCODER = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The cat sleeps.",
    "An inference engine turns a trained model into answers.",
    "She poured the coffee, opened the window, and listened to the rain on the roof.",
    "Trains leave from the second platform every twenty minutes.",
]
RATE, SECONDS, LEAST_RUNS = 16000, 3, 3


def voice_like(seconds):
    """Syllables of a gliding pitch with two formants, between pauses."""
    t = np.arange(seconds * RATE) / RATE
    pitch = 120 + 25 * np.sin(2 * np.pi * 0.9 * t)
    formants = 550 + 250 * np.sin(2 * np.pi * 3.1 * t), 1500 + 500 * np.sin(2 * np.pi * 2.3 * t)
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    sound = sum(np.sin(n * phase) / (1 + ((n * pitch - f) / 90) ** 2) for n in range(1, 30) for f in formants)
    return (0.1 * sound * np.sin(2 * np.pi * 2 * t) ** 2 * (t % 2.5 < 1.7)).astype(np.float32)


def encoder_folder():
    from huggingface_hub import hf_hub_download

    files = (
        "onnx/model.onnx",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "config.json",
    )
    return str(Path([hf_hub_download(ENCODER, name) for name in files][-1]).parent)


# Each function loads a library's model, and gives the work to time. That gives an array, or text.


def rapidocr(arguments):
    from PIL import Image, ImageDraw
    from rapidocr_onnxruntime import RapidOCR

    page, engine = Image.new("RGB", (960, 320), "white"), RapidOCR()
    ImageDraw.Draw(page).multiline_text((20, 30), "\n".join(SENTENCES), "black", font_size=24, spacing=36)
    return lambda: [text for _, text, _ in engine(np.asarray(page))[0]]


def fastembed(arguments):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf=ENCODER)
    TextEmbedding.add_custom_model(ENCODER, PoolingType.MEAN, True, source, 384, "onnx/model.onnx")
    model = TextEmbedding(ENCODER, specific_model_path=encoder_folder())
    return lambda: np.stack(list(model.embed(SENTENCES * 8)))


def silero_vad(arguments):
    import torch
    from silero_vad import load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(voice_like(10))
    return lambda: model.audio_forward(audio, RATE).numpy()


def piper(arguments):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")))
    config = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)  # the engines draw different noise
    return lambda: np.concatenate([x.audio_float_array for x in voice.synthesize(SENTENCES[2], config)])


def faster_whisper(arguments):
    from faster_whisper.vad import get_vad_model

    model, audio = get_vad_model(), voice_like(32)
    return lambda: model(audio)


def sentence_transformers(arguments):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        encoder_folder(), backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
    )
    return lambda: model.encode(SENTENCES * 8)


def optimum(arguments):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(arguments.decoder)
    model = ORTModelForCausalLM.from_pretrained(arguments.decoder, file_name="model.onnx")
    prompt = tokenizer(SENTENCES[1], return_tensors="pt")
    return lambda: tokenizer.batch_decode(
        model.generate(**prompt, min_new_tokens=32, max_new_tokens=32, do_sample=False)
    )


LIBRARIES = {
    rapidocr: "a page of 4 lines",
    fastembed: "32 sentences",
    silero_vad: "10 s, chunk by chunk",
    piper: "a sentence",
    faster_whisper: "voice detector, 32 s",
    sentence_transformers: "32 sentences",
    optimum: "`generate`, 32 tokens",
}
BY_NAME = {library.__name__: library for library in LIBRARIES}


def measure(library, arguments):
    """The result, the seconds from loading to the first result, and the median seconds of later ones."""
    start = time.perf_counter()
    work = library(arguments)
    result, first, samples = work(), time.perf_counter() - start, []
    while arguments.seconds and (len(samples) < LEAST_RUNS or sum(samples) < arguments.seconds):
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return result, first, statistics.median(samples or [first])


def in_a_process(name, engine, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result")
        subprocess.run(
            [sys.executable, __file__, name, "--engine", engine, "--to", path, *options], check=True
        )
        return pickle.loads(path.read_bytes())


def difference(ours, theirs):
    if not isinstance(theirs, np.ndarray):
        return "same text" if ours == theirs else "OTHER TEXT"
    return f"{np.abs(ours - theirs).max():.0e}" if ours.shape == theirs.shape else "OTHER SHAPE"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("libraries", nargs="*", default=list(BY_NAME), help=", ".join(BY_NAME))
    parser.add_argument("--decoder", help="optimum is left out without it")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="of timing, for each engine")
    parser.add_argument("--engine", choices=["real", "ours"], help=argparse.SUPPRESS)
    parser.add_argument("--to", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.engine:
        start = time.perf_counter()
        if arguments.engine == "ours":
            import armnn_py.onnxruntime

            armnn_py.onnxruntime.install()
        installing = time.perf_counter() - start
        result, first, later = measure(BY_NAME[arguments.libraries[0]], arguments)
        assert ("armnn_py" in sys.modules["onnxruntime"].__name__) == (arguments.engine == "ours")
        arguments.to.write_bytes(pickle.dumps((result, installing + first, later)))
        return
    options = [f"--seconds={arguments.seconds}"] + [f"--decoder={arguments.decoder}"] * bool(
        arguments.decoder
    )
    print_header("Library", "Ours, ms", "ONNX Runtime, ms", "Start, s (ours / its)", "Largest difference")
    for name in arguments.libraries:
        if name == "optimum" and not arguments.decoder:
            continue
        theirs = in_a_process(name, "real", *options)
        try:
            ours = in_a_process(name, "ours", *options)
        except subprocess.CalledProcessError:
            print_row(name, "failed", milliseconds(theirs[2]), "", "")
            continue
        cells = milliseconds(ours[2]), milliseconds(theirs[2]), f"{ours[1]:.1f} / {theirs[1]:.1f}"
        print_row(f"{name}: {LIBRARIES[BY_NAME[name]]}", *cells, difference(ours[0], theirs[0]))


if __name__ == "__main__":
    main()
