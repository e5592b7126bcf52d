"""Streams of requests in which every request has a size that has not come before."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from suite import FOLDER, MODELS, from_wheel

WARM_UP = 20
MINILM, SMOLLM2 = "Xenova/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"


class Stream(NamedTuple):
    path: Callable  # gives the model's
    sizes: list  # in the order in which they come
    request: Callable  # from a size to the inputs by name


def _from_hub(name, repository):
    if (FOLDER / name).exists():
        return str(FOLDER / name)
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, f"onnx/{Path(name).name}")


def generated(name, nodes, inputs, weights, outputs=("y",)):
    """Writes a float32 ONNX model once. `weights` gives shapes, which get seeded values, or arrays."""
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        from onnx import TensorProto, helper, numpy_helper, save

        rng = np.random.default_rng(0)
        arrays = {
            key: x
            if isinstance(x, np.ndarray)
            else rng.standard_normal(x, np.float32) / np.float32(np.prod(x[1:]) ** 0.5)
            for key, x in weights.items()
        }
        graph = helper.make_graph(
            [
                helper.make_node(kind, reads.split() if isinstance(reads, str) else reads, [writes], **fields)
                for kind, reads, writes, fields in nodes
            ],
            name,
            [helper.make_tensor_value_info(key, TensorProto.FLOAT, shape) for key, shape in inputs.items()],
            [helper.make_tensor_value_info(key, TensorProto.FLOAT, None) for key in outputs],
            [numpy_helper.from_array(array, key) for key, array in arrays.items()],
        )
        FOLDER.mkdir(parents=True, exist_ok=True)
        save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return str(path)


def _lstm():
    nodes = [("LSTM", "x w r b", "y", {"hidden_size": 128, "direction": "bidirectional"})]
    weights = {"w": (2, 512, 40), "r": (2, 512, 128), "b": (2, 1024)}
    return generated("lstm", nodes, {"x": ("steps", 1, 40)}, weights)


def shuffled(sizes, count=WARM_UP + 100):
    sizes = list(sizes)
    return [sizes[i] for i in np.random.default_rng(0).permutation(len(sizes))[:count]]


def noise(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def _query(length):
    ids = np.random.default_rng(length).integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@functools.cache
def _photo():
    from PIL import Image

    return np.asarray(Image.open(MODELS / "coffee.png").convert("RGB"), np.float32).transpose(2, 0, 1) / 255


def _frame(number):
    """A window that pans over a photo. What changes in size is the number of boxes."""
    _, height, width = _photo().shape
    top, left = number * (height - 320) // 120, number * (width - 320) // 120
    return {"x": np.ascontiguousarray(_photo()[None, :, top : top + 320, left : left + 320])}


def decoder_inputs(cached, new=1):
    inputs = {
        "input_ids": np.random.default_rng(cached).integers(1000, 20000, (1, new)),
        "attention_mask": np.ones((1, cached + new), np.int64),
        "position_ids": np.arange(cached, cached + new)[None],
    }
    layers = itertools.product(range(30), ("key", "value"))
    return inputs | {f"past_key_values.{n}.{kind}": noise(1, 3, cached, 64) for n, kind in layers}


_QUERIES = shuffled(range(4, 65))
STREAMS = {
    "queries": Stream(lambda: _from_hub("minilm/model.onnx", MINILM), _QUERIES, _query),
    "quantized queries": Stream(lambda: _from_hub("minilm/model_quantized.onnx", MINILM), _QUERIES, _query),
    "text lines": Stream(
        lambda: from_wheel("rapidocr", "ch_PP-OCRv4_rec_infer.onnx"),
        shuffled(range(100, 521)),
        lambda width: {"x": noise(1, 3, 48, width)},
    ),
    "pages": Stream(
        lambda: from_wheel("rapidocr", "ch_PP-OCRv4_det_infer.onnx"),
        shuffled(itertools.product(range(256, 481, 32), repeat=2)),
        lambda size: {"x": noise(1, 3, *size)},
    ),
    "video": Stream(lambda: str(MODELS.parent / "detector_with_nms_seeded.onnx"), list(range(120)), _frame),
    "recordings": Stream(_lstm, shuffled(range(100, 401)), lambda steps: {"x": noise(steps, 1, 40)}),
    "tokens": Stream(lambda: _from_hub("smollm2/model.onnx", SMOLLM2), list(range(24, 85)), decoder_inputs),
}


def onnx_runtime_by_name(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return functools.partial(
        onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run, None
    )
