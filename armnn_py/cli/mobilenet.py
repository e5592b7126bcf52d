"""MobileNetV2's architecture with seeded random weights: real work for an engine, but no real classes."""

from __future__ import annotations

import numpy as np

from .. import layers
from ..core.tensor_info import DataLayout, TensorInfo
from ..graph import Tensor
from ..layers import ActivationFunction, LayerType
from ..layers.window import same_padding
from ..network import Network

# Expansion, output channels, blocks, and the first block's stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
_RELU6 = layers.ActivationDescriptor(ActivationFunction.BoundedReLu, 6.0, 0.0)
_CLASSES = 1000


def mobilenet_v2(batch: int = 1, size: int = 224, seed: int = 0) -> Network:
    """From "image", float32 [batch, size, size, 3], to "logits", [batch, 1000]."""
    network, rng = Network(), np.random.default_rng(seed)

    def parameters(shape: tuple[int, ...], outputs: int, gain: float) -> list[Tensor]:
        """Weights that keep the signal's size from layer to layer, and a bias."""
        weights = rng.standard_normal(shape, np.float32)
        weights *= (gain * outputs / weights.size) ** 0.5
        return [network.add_constant(weights), network.add_constant(rng.normal(0, 0.05, outputs))]

    def convolve(
        name: str, x: Tensor, filters: int | None, kernel: int, stride: int, relu: bool = True
    ) -> Tensor:
        """Without `filters`, depthwise."""
        _, height, _, channels = x.shape
        before, after = same_padding(height, kernel, stride)
        kind = layers.Convolution2dDescriptor if filters else layers.DepthwiseConvolution2dDescriptor
        descriptor = kind(
            pad_top=before, pad_left=before, pad_bottom=after, pad_right=after,
            stride_x=stride, stride_y=stride, data_layout=DataLayout.NHWC,
        )  # fmt: skip
        inputs = [x, *parameters((filters or 1, kernel, kernel, channels), filters or channels, 1 + relu)]
        layer_type = LayerType.Convolution2d if filters else LayerType.DepthwiseConvolution2d
        y = network.add(layer_type, inputs, descriptor, name=name)
        return network.add(LayerType.Activation, y, _RELU6, name=f"{name}/relu6") if relu else y

    x = convolve("stem", network.add_input("image", TensorInfo((batch, size, size, 3))), 32, 3, 2)
    for stage, (expansion, channels, blocks, stride) in enumerate(_STAGES):
        for block in range(blocks):
            name = f"block{stage}.{block}"
            y = convolve(f"{name}/expand", x, x.shape[3] * expansion, 1, 1) if expansion > 1 else x
            y = convolve(f"{name}/depthwise", y, None, 3, 1 if block else stride)
            y = convolve(f"{name}/project", y, channels, 1, 1, relu=False)
            x = network.add(LayerType.Addition, [x, y], name=f"{name}/add") if block else y
    x = network.add(
        LayerType.Mean, convolve("head", x, 1280, 1, 1), layers.MeanDescriptor((1, 2)), name="pool"
    )
    dense = layers.FullyConnectedDescriptor(transpose_weight_matrix=True)
    inputs = [x, *parameters((_CLASSES, 1280), _CLASSES, 1)]
    network.add_output("logits", network.add(LayerType.FullyConnected, inputs, dense, name="classifier"))
    return network
