"""YOLOv8n at 640x640 in the form of Ultralytics' ONNX export, with seeded weights, and its int8 version.

python bench/yolov8.py [FOLDER]

The trained weights are under the AGPL, and time the same. These find nonsense, but about as much of it:
photos go through the layers as they are made, each is scaled as a batch normalization would be, and the
classes' bias lets a few dozen candidates pass.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from suite import FOLDER, MODELS

SIDE, CLASSES, BINS, STRIDES = 640, 80, 16, (8, 16, 32)
CANDIDATES_A_LEVEL = 60  # that score over 0.25, on all the photos together
PHOTOS = "coffee.png", "chelsea.png", "grace_hopper.bmp"


class Value(NamedTuple):
    name: str
    sample: np.ndarray  # [channels, height, width], for the photos one below the other


class Builder:
    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def node(self, kind, *inputs, results=1, **fields):
        """An input is a name, a Value, or the values of a constant."""
        name = f"/{len(self.nodes)}/{kind}"
        reads = [
            x.name if isinstance(x, Value) else x if isinstance(x, str) else self.constant(x) for x in inputs
        ]
        writes = [f"{name}_output_{i}" for i in range(results)]
        self.nodes.append(helper.make_node(kind, reads, writes, name, **fields))
        return writes if results > 1 else writes[0]

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def convolution(self, x, channels, size=1, stride=1, spread=0.1, centre=lambda y: 0):
        """Windows mostly blur, so that neighbours agree. A small spread keeps the network from chaos."""
        shape = channels, len(x.sample)
        weights = (
            self.rng.standard_normal((*shape, 1, 1)) + self.rng.standard_normal((*shape, size, size)) / 2
        )
        windows = _windows(x.sample, size, 0)[:, ::stride, ::stride]
        y = np.tensordot(weights.astype(np.float32), windows, ((1, 2, 3), (0, 3, 4)))
        scale = spread / y.std((1, 2), keepdims=True)
        mean = y.mean((1, 2), keepdims=True) * scale
        bias = centre(y * scale - mean) - mean
        fields = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return Value(
            self.node("Conv", x, weights * scale[..., None], bias.ravel(), **fields), y * scale + bias
        )

    def unit(self, x, channels, size=1, stride=1):
        y = self.convolution(x, channels, size, stride)
        return Value(self.node("Mul", y, self.node("Sigmoid", y)), y.sample / (1 + np.exp(-y.sample)))

    def joined(self, *parts):
        return Value(self.node("Concat", *parts, axis=1), np.concatenate([x.sample for x in parts]))

    def cross_stage(self, x, channels, depth=1, shortcut=False):
        x, half = self.unit(x, channels), channels // 2
        parts = list(
            map(Value, self.node("Split", x, [half, half], axis=1, results=2), np.split(x.sample, 2))
        )
        for _ in range(depth):
            y = self.unit(self.unit(parts[-1], half, 3), half, 3)
            parts.append(
                Value(self.node("Add", parts[-1], y), parts[-1].sample + y.sample) if shortcut else y
            )
        return self.unit(self.joined(*parts), channels)

    def pyramid_pool(self, x):
        parts = [self.unit(x, 128)]
        for _ in range(3):
            name = self.node("MaxPool", parts[-1], kernel_shape=[5, 5], pads=[2] * 4)
            parts.append(Value(name, _windows(parts[-1].sample, 5, -np.inf).max((3, 4))))
        return self.unit(self.joined(*parts), 256)

    def doubled(self, x):
        fields = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        name = self.node("Resize", x, "", [1.0, 1.0, 2.0, 2.0], **fields)
        return Value(name, x.sample.repeat(2, 1).repeat(2, 2))

    def head(self, x):
        def branch(width, channels, **scaling):
            return self.convolution(self.unit(self.unit(x, width, 3), width, 3), channels, **scaling)

        def bias(logits):
            return np.float32(np.log(0.25 / 0.75) - np.sort(logits.max(0), None)[-CANDIDATES_A_LEVEL] + 0.01)

        return self.joined(branch(64, 4 * BINS, spread=0.5), branch(CLASSES, CLASSES, spread=1, centre=bias))

    def decoded(self, heads):
        """[1, 4 + classes, cells]: each box's centre and size in pixels, and its scores."""
        flat = [self.node("Reshape", x, [1, 4 * BINS + CLASSES, -1]) for x in heads]
        bins, logits = self.node(
            "Split", self.node("Concat", *flat, axis=2), [4 * BINS, CLASSES], axis=1, results=2
        )
        bins = self.node("Transpose", self.node("Reshape", bins, [1, 4, BINS, -1]), perm=[0, 2, 1, 3])
        sides = self.node(
            "Conv", self.node("Softmax", bins, axis=1), np.arange(BINS * 1.0).reshape(1, -1, 1, 1)
        )
        sides = self.node("Reshape", sides, [1, 4, -1])
        cells = np.hstack([np.indices((SIDE // x,) * 2)[::-1].reshape(2, -1) + 0.5 for x in STRIDES])[None]
        low = self.node("Sub", cells, self.node("Slice", sides, [0], [2], [1]))
        high = self.node("Add", cells, self.node("Slice", sides, [2], [4], [1]))
        centres = self.node("Div", self.node("Add", low, high), 2.0)
        boxes = self.node("Concat", centres, self.node("Sub", high, low), axis=1)
        strides = np.hstack([np.full((1, (SIDE // x) ** 2), float(x)) for x in STRIDES])
        return self.node("Concat", self.node("Mul", boxes, strides), self.node("Sigmoid", logits), axis=1)


def _windows(planes, size, border):
    padded = np.pad(planes, [(0, 0), (size // 2,) * 2, (size // 2,) * 2], constant_values=border)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))


def _letterboxed(photo):
    """A photo as a 16:9 frame, between its bars."""
    pixels = np.asarray(Image.open(MODELS / photo).convert("RGB").resize((SIDE, 360), Image.BILINEAR))
    pixels = np.pad(pixels, [(140, 140), (0, 0), (0, 0)], constant_values=114)
    return pixels.transpose(2, 0, 1) / np.float32(255)


def _network():
    b, levels = Builder(), []
    x = b.unit(Value("images", np.hstack([_letterboxed(photo) for photo in PHOTOS])), 16, 3, 2)
    for channels, depth in (32, 1), (64, 2), (128, 2), (256, 1):
        levels.append(x := b.cross_stage(b.unit(x, channels, 3, 2), channels, depth, shortcut=True))
    coarse = b.pyramid_pool(x)
    middle = b.cross_stage(b.joined(b.doubled(coarse), levels[2]), 128)
    fine = b.cross_stage(b.joined(b.doubled(middle), levels[1]), 64)
    middle = b.cross_stage(b.joined(b.unit(fine, 64, 3, 2), middle), 128)
    coarse = b.cross_stage(b.joined(b.unit(middle, 128, 3, 2), coarse), 256)
    b.decoded([b.head(x) for x in (fine, middle, coarse)])
    b.nodes[-1].output[0] = "output0"
    cells = sum((SIDE // x) ** 2 for x in STRIDES)
    source = helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, SIDE, SIDE])
    result = helper.make_tensor_value_info("output0", TensorProto.FLOAT, [1, 4 + CLASSES, cells])
    graph = helper.make_graph(b.nodes, "main_graph", [source], [result], b.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    names = [x for x in (MODELS / "coco_labels.txt").read_text().splitlines() if x != "n/a"]
    stated = {"description": "YOLOv8n with seeded weights", "stride": 32, "task": "detect", "batch": 1}
    stated |= {"imgsz": [SIDE, SIDE], "names": dict(enumerate(names))}
    helper.set_model_props(model, {key: str(value) for key, value in stated.items()})
    return model


def _quantize(source, target):
    """The decoding stays in floats, as is usual: one scale cannot serve both pixels and scores.

    Activations are uint8, for which ONNX Runtime has its fast kernels on x86.
    """
    from onnxruntime import quantization

    class Photos(quantization.CalibrationDataReader):
        feeds = ({"images": _letterboxed(photo)[None]} for photo in PHOTOS)

        def get_next(self):
            return next(self.feeds, None)

    nodes = onnx.load(source).graph.node
    first = next(at for at, node in enumerate(nodes) if node.op_type == "Reshape")
    decoding = [node.name for node in nodes[first:]]
    quantization.quantize_static(
        source,
        target,
        Photos(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=decoding,
    )


def yolov8n(quantized=False, folder=FOLDER):
    """Gives the model's path, and writes it if it is not there."""
    path = folder / f"yolov8n{'_int8' * quantized}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if quantized:
            _quantize(yolov8n(folder=folder), path)
        else:
            onnx.save(_network(), path)
    return path


if __name__ == "__main__":
    print(yolov8n(True, *map(Path, sys.argv[1:])))
