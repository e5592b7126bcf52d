"""Builds an edge detector layer by layer, saves it, and runs it on pictures of two sizes.

python examples/network_by_hand.py
"""

import tempfile
from pathlib import Path

import numpy as np

import armnn_py as ann
from armnn_py import LayerType


def edge_detector() -> ann.Network:
    network = ann.Network()
    image = network.add_input("image", ann.TensorInfo((1, "height", "width", 1)))
    sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 4
    weights = network.add_constant(np.stack([sobel, sobel.T])[..., np.newaxis])  # [filters, H, W, channels]
    convolution = ann.Convolution2dDescriptor(data_layout=ann.DataLayout.NHWC)
    slopes = network.add(LayerType.Convolution2d, [image, weights], convolution, name="slopes")
    squares = network.add(LayerType.Multiplication, [slopes, slopes])
    total = network.add(LayerType.Reduce, squares, ann.ReduceDescriptor(axis=(0, 3)))
    root = ann.ElementwiseUnaryDescriptor(ann.UnaryOperation.Sqrt)
    network.add_output("edges", network.add(LayerType.ElementwiseUnary, total, root))
    return network


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        edge_detector().save(Path(folder, "edges.safetensors"))
        model = ann.load(Path(folder, "edges.safetensors"))
    for width in (6, 10):
        picture = np.zeros((1, 3, width, 1), np.float32)
        picture[:, :, width // 2 :] = 1  # dark on the left, bright on the right
        print(model(picture))


if __name__ == "__main__":
    main()
