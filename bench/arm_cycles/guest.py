"""The emulated program: `guest.py MODEL...` runs each model once between two signals to the plugin.

A file's ending picks its engine: .tflite LiteRT, .onnx ONNX Runtime, .param ncnn, any other `load_compiled`.
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np

WARM, START, STOP = 0x7A110001, 0x7A110002, 0x7A110003  # descriptors that are closed, as signals
RUNS = 3  # of each model: one to load what it needs, one to warm the caches, and the traced one


def seeded(shape, dtype):
    values = np.random.default_rng(0).random([size if isinstance(size, int) else 1 for size in shape])
    return values.astype(dtype) if np.dtype(dtype).kind == "f" else (255 * values).astype("u1").astype(dtype)


def with_litert(path):
    from ai_edge_litert.interpreter import Interpreter

    lite = Interpreter(path, num_threads=1)
    lite.allocate_tensors()
    feed = {x["index"]: seeded(x["shape"].tolist(), x["dtype"]) for x in lite.get_input_details()}
    outputs = [y["index"] for y in lite.get_output_details()]

    def run():
        for index, values in feed.items():
            lite.set_tensor(index, values)
        lite.invoke()
        return [lite.get_tensor(index) for index in outputs]

    return run


def with_onnxruntime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = {"tensor(float)": "float32"}
    feed = {x.name: seeded(x.shape, names.get(x.type, x.type[7:-1])) for x in session.get_inputs()}
    return lambda: session.run(None, feed)


def with_ncnn(path):
    """Beside NAME.param are its weights, NAME.bin, and NAME.json with the input's shape and the precision."""
    import ncnn

    net, (shape, halves) = ncnn.Net(), json.loads(Path(path).with_suffix(".json").read_text())
    net.opt.num_threads = 1
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = halves
    net.load_param(path)
    net.load_model(str(Path(path).with_suffix(".bin")))
    image = seeded(shape, np.float32)[0]

    def run():
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], ncnn.Mat(image).clone())
            return [np.array(extractor.extract(name)[1]) for name in sorted(net.output_names())]

    return run


def with_ours(path):
    import armnn_py as ann

    model = ann.load_compiled(path, threads=1)
    feed = {x.name: seeded(x.shape, x.dtype) for x in model.inputs}
    return lambda: list(model.run(feed).values())


def main(paths):
    engines = {".tflite": with_litert, ".onnx": with_onnxruntime, ".param": with_ncnn}
    runs, signal = (
        [engines.get(Path(path).suffix, with_ours)(path) for path in paths],
        ctypes.CDLL(None).close,
    )
    for run in runs:
        run()
    signal(WARM)
    for number, run in enumerate(runs):
        run()
        signal(START)
        outputs = run()
        signal(STOP)
        np.savez(f"outputs{number}", *outputs)
    loaded = getattr(sys.modules.get("armnn_backends.neon_like.runtime.loading"), "_addresses", {})
    kernels = [(address, kernel.symbol) for kernel, address in loaded.items()]
    Path("names").write_text(json.dumps([Path("/proc/self/maps").read_text(), kernels]))


if __name__ == "__main__":
    main(sys.argv[1:])
