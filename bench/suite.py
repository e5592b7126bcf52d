"""The benchmark's models, their inputs, and each engine as a function from arrays to arrays."""

import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

MODELS = Path(os.environ.get("ARMNN_PY_MODELS") or Path(__file__).parents[2] / "shared" / "models")
MINILM = {"minilm_float": "onnx/model.onnx", "minilm_quantized": "onnx/model_quantized.onnx"}
TOKENS = 128


class Subject(NamedTuple):
    name: str
    path: str

    @property
    def source_engine(self):
        return "LiteRT" if self.path.endswith(".tflite") else "ONNX Runtime"

    @property
    def is_quantized(self):
        return "int8" in self.name or "quantized" in self.name


def _resnet50():
    path = Path(tempfile.gettempdir()) / "armnn_py_resnet50_seed0.onnx"
    if not path.exists():
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from light_models import light_model

        path.write_bytes(light_model("resnet50").SerializeToString())
    return path


def _path(name, files):
    if name in MINILM:
        from huggingface_hub import hf_hub_download

        return files.get(name) or hf_hub_download("Xenova/all-MiniLM-L6-v2", MINILM[name])
    return files.get(name) or _resnet50()


def subjects(patterns=()):
    """Those whose name holds one of the patterns; all by default."""
    files = {path.stem: path for path in sorted([*MODELS.glob("*.tflite"), *MODELS.glob("*.onnx")])}
    names = dict.fromkeys([*files, "resnet50", *MINILM])
    return [Subject(n, str(_path(n, files))) for n in names if not patterns or any(p in n for p in patterns)]


def inputs_for(specs, batch=1):
    """Seeded arrays by name. Free dimensions are the batch, then the tokens."""
    rng, arrays = np.random.default_rng(0), {}
    for spec in specs:
        shape = [size or (TOKENS if axis else batch) for axis, size in enumerate(spec.shape)]
        if spec.dtype.kind == "f":
            values = rng.uniform(-1, 1, shape)
        elif spec.dtype.itemsize == 1:
            values = rng.integers(0, 256, shape)
        else:
            values = (
                rng.integers(1000, 20000, shape)
                if spec.name == "input_ids"
                else np.full(shape, "mask" in spec.name)
            )
        arrays[spec.name] = values.astype(spec.dtype)
    return arrays


def ours(path, threads, backend="CpuAcc", **options):
    import armnn_py as ann

    return ann.load(path, [backend], threads=threads, **options)


def litert(path, threads):
    """With its default delegate, XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=threads)
    interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run(*arrays):
        for index, array in zip(inputs, arrays):  # noqa: B905 - a keyword call is slow
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def onnx_runtime(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays)))  # noqa: B905


def openvino(path, threads, arrays):
    """Compiled for these arrays' shapes. Gives None for a model that it cannot load."""
    sys.modules["openvino_telemetry"] = None  # it then sends nothing
    import openvino as ov

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    settings["ENABLE_CPU_PINNING"] = False  # it would pin the thread that the other engines run on
    try:
        core = ov.Core()
        model = core.read_model(path)
        model.reshape({position: array.shape for position, array in enumerate(arrays)})
        request = core.compile_model(model, "CPU", settings).create_infer_request()
    except Exception:  # its front ends raise many kinds
        return None
    return lambda *arrays: request.infer(arrays, share_inputs=True).to_tuple()


def peers(subject, threads, arrays):
    source = litert if subject.source_engine == "LiteRT" else onnx_runtime
    found = {
        subject.source_engine: source(subject.path, threads),
        "OpenVINO": openvino(subject.path, threads, arrays),
    }
    return {name: run for name, run in found.items() if run}
