"""Seconds from a new process to its first result, beside LiteRT or ONNX Runtime.

python bench/start.py MODELS                 warm, from a compiled file, and with an empty cache
python bench/start.py MODELS --old PYTHON    with an empty cache, beside a Python that has another release

MODELS is a folder with `minilm`, `rapidocr`, `piper` and `mediapipe`; `--old` takes every model below it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_header, print_row

import armnn_py as ann

ENGINES = {
    "load": "import armnn_py as ann; ann.load(path).run(inputs)",
    "load_compiled": "import armnn_py as ann; ann.load_compiled(path).run(inputs)",
    ".onnx": "import onnxruntime; onnxruntime.InferenceSession(path).run(None, inputs)",
    ".tflite": """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(path)
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], *inputs.values())
interpreter.invoke()
interpreter.get_tensor(interpreter.get_output_details()[0]["index"])""",
}
SHARED = Path(os.environ.get("ARMNN_PY_MODELS") or Path(__file__).parents[2] / "shared" / "models")
# The free sizes of the first request, and the ranges of the compiled file.
SUBJECTS = {
    SHARED / "mobilenet_v2_1.0_224_int8.tflite": ({}, []),
    "mediapipe/pose_landmark_full.tflite": ({}, []),
    "rapidocr/ch_PP-OCRv4_rec_infer.onnx": ({"x": (1, 3, 48, 320)}, ["x=1,3,48,32..1024"]),
    "minilm/model.onnx": ({"input_ids": (1, 32)}, ["input_ids=1..8,1..512"]),
    "piper/en_US-ljspeech-medium.onnx": ({"input": (1, 32)}, ["input=1,2..512", "input_lengths=1"]),
}
_VALUES = {"input_lengths": 32, "scales": [0, 1, 0], "sr": 16000}


def inputs_of(path, shapes):
    """As source text. A free size that is not given is 1 on the first axis, and else 32."""
    network, entries = ann.parse(path), []
    for name, tensor in network.inputs.items():
        guess = [
            size if isinstance(size, int) else 32 if axis else 1 for axis, size in enumerate(tensor.shape)
        ]
        form = shapes.get(name, guess), _VALUES.get(name, 1), tensor.info.dtype.str
        entries.append(f"{name!r}: numpy.full(*{form!r})")
    return "{" + ", ".join(entries) + "}"


def seconds(engine, path, inputs, cache="", python=sys.executable):
    """None if it fails."""
    start_of_program = f"import numpy, time\npath, inputs = {str(path)!r}, {inputs}"
    program = f"{start_of_program}\n{ENGINES[engine]}\nprint(time.monotonic())"
    environment = os.environ | {"ARMNN_PY_CACHE": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    start = time.monotonic()
    done = subprocess.run([python, "-P", "-c", program], env=environment, capture_output=True, text=True)
    return None if done.returncode else float(done.stdout.split()[-1]) - start


def cold(*arguments, **options):
    with tempfile.TemporaryDirectory() as empty:
        return seconds(*arguments, cache=empty, **options)


def against_peers(folder, rounds):
    print_header("Model", "Peer, s", "Warm", "Ratio", "Compiled file", "Ratio", "Empty cache", "Ratio")
    for name, (shapes, ranges) in SUBJECTS.items():
        inputs = inputs_of(path := folder / name, shapes)
        with tempfile.TemporaryDirectory() as work:
            file = f"{work}/model.compiled"
            command = ["compile", path, "-o", file, *(f"--input-shape={x}" for x in ranges)]
            subprocess.run([sys.executable, "-m", "armnn_py", *command], check=True, capture_output=True)
            seconds("load", path, inputs)
            turns = [
                (
                    seconds(path.suffix, path, inputs),
                    seconds("load", path, inputs),
                    cold("load_compiled", file, inputs),
                )
                for _ in range(rounds)
            ]
        peer, *ours = map(statistics.median, zip(*turns, strict=True))
        ours.append(statistics.median(cold("load", path, inputs) for _ in range(1 + rounds // 5)))
        print_row(
            Path(name).with_suffix("").name,
            f"{peer:.3f}",
            *(x for t in ours for x in (f"{t:.3f}", f"{t / peer:.2f}")),
        )


def against_release(folder, python):
    print_header("Model", "That release, s", "This one", "Ratio")
    for path in sorted(x for kind in ("tflite", "onnx") for x in folder.glob(f"*/*.{kind}")):
        try:
            inputs = inputs_of(path, SUBJECTS.get(path.relative_to(folder).as_posix(), [{}])[0])
        except ann.UnsupportedError:  # some of MediaPipe's have operators of its own
            continue
        if (old := cold("load", path, inputs, python=python)) is not None:
            new = cold("load", path, inputs)
            print_row(path.relative_to(folder).as_posix(), f"{old:.1f}", f"{new:.1f}", f"{new / old:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--old", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    against_release(args.models, args.old) if args.old else against_peers(args.models, args.rounds)
