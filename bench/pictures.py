"""What a 1080p frame adds to a run on one thread, beside the library whose filter it copies.

python bench/pictures.py [--backend GpuAcc]

Eight frames take turns, so none is in the cache. A row's steps are the largest difference in a pixel.
The inputs are NHWC: a network that begins with a convolution has no other layout inside.
"""

import argparse
import itertools

import cv2
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from timing import medians, milliseconds, print_header, print_row

import armnn_py as ann

SHAPES = {"RGB": (1080, 1920, 3), "NV12": (1620, 1920), "YUYV": (1080, 1920, 2)}
TO_RGB = {"NV12": cv2.COLOR_YUV2RGB_NV12, "YUYV": cv2.COLOR_YUV2RGB_YUYV}
INPUTS = {
    "224, float": ann.TensorInfo((1, 224, 224, 3)),
    "300, uint8": ann.TensorInfo((1, 300, 300, 3), ann.DataType.QAsymmU8),
    "640, float": ann.TensorInfo((1, 640, 640, 3)),
}
FRAMES = [
    *itertools.product(INPUTS, ["RGB"], ["pillow", "opencv"]),
    *itertools.product(["300, uint8"], TO_RGB, ["pillow", "opencv"]),
]


def compare(label, ours, theirs, shape, step=1.0):
    frames = np.random.default_rng(0).integers(0, 256, (8, *shape), np.uint8)
    steps = np.abs(ours(frames[0]).astype(float) - theirs(frames[0])).max() / step
    turns = itertools.cycle(frames)
    times = medians({"ours": lambda: ours(next(turns)), "theirs": lambda: theirs(next(turns))})
    ratio = f"{times['theirs'] / times['ours']:.1f}"
    print_row(*label, *map(milliseconds, times.values()), ratio, f"{steps:.0f}")


def by_library(info, colors, kind):
    size = (info.shape[2],) * 2

    def prepared(frame):
        frame = cv2.cvtColor(frame, TO_RGB[colors]) if colors in TO_RGB else frame
        if kind == "pillow":
            pixels = np.asarray(Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR))
        else:
            pixels = cv2.resize(frame, size)
        return pixels[np.newaxis] * np.float32(1 / 255) if info.dtype.kind == "f" else pixels[np.newaxis]

    return prepared


def compare_frames(backend, name, colors, kind):
    info, network = INPUTS[name], ann.Network()
    network.add_output("y", network.add_input("x", info))
    std = 255 if info.dtype.kind == "f" else 1
    model = ann.load(network, [backend], threads=1, picture=ann.Picture(colors=colors, filter=kind, std=std))
    compare((name, colors, kind), model, by_library(info, colors, kind), SHAPES[colors], 1 / std)


def compare_resize(backend, layout, antialias):
    shape, sizes = (
        [1, *sides, 3] if layout == "NHWC" else [1, 3, *sides] for sides in [(1080, 1920), (640, 640)]
    )
    graph = helper.make_graph(
        [helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], mode="linear", antialias=antialias)],
        "resize",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, shape)],
        [helper.make_tensor_value_info("y", TensorProto.UINT8, sizes)],
        [numpy_helper.from_array(np.int64(sizes), "sizes")],
    )
    data = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9
    ).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, model = onnxruntime.InferenceSession(data, options), ann.load(data, [backend], threads=1)
    label = layout, "antialiased" if antialias else "linear"
    compare(label, model, lambda x: session.run(None, {"x": x})[0], shape)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="CpuAcc")
    backend = parser.parse_args().backend
    cv2.setNumThreads(1)
    print_header("Input", "Frame", "Filter", backend, "Library", "Ratio", "Steps")
    for row in FRAMES:
        compare_frames(backend, *row)
    print()
    print_header("Resize of uint8 to 640", "Filter", backend, "ORT", "Ratio", "Steps")
    for row in itertools.product(["NHWC", "NCHW"], [0, 1]):
        compare_resize(backend, *row)


if __name__ == "__main__":
    main()
