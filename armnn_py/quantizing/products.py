"""Layers with weights, each seen as a matrix that meets rows of its input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.tensor_info import DataType
from ..graph import Graph, Layer, is_static
from ..layers import LayerType
from ..layers.weighted import WeightedDescriptor
from ..layers.window import Window, window_of


class ProductLayer:
    """Its matrix is [groups, filters of a group, taps * channels of a group]."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.x, d = layer, layer.inputs[0], layer.descriptor
        self.channels, shape = int(self.x.shape[-1]), layer.inputs[1].shape
        self.is_depthwise = layer.layer_type is LayerType.DepthwiseConvolution2d
        self.is_dense = layer.layer_type is LayerType.FullyConnected
        self.groups = self.channels if self.is_depthwise else getattr(d, "groups", 1)
        self.window: Window | None = None if self.is_dense else window_of(d, shape[1:3])
        self.filters = int(layer.outputs[0].shape[-1])
        self.depth = math.prod(shape) // self.filters
        self.taps = self.depth * self.groups // self.channels

    @property
    def is_padded(self) -> bool:
        """Whether it meets zeros that are not its input's."""
        if self.layer.layer_type is LayerType.TransposeConvolution2d:
            return True
        return self.window is not None and any(pad != 0 for pair in self.window.pads for pad in pair)

    @property
    def is_plain(self) -> bool:
        """Whether it is a matrix product over the last axis."""
        if self.window is None:
            return self.taps == 1
        is_convolution = self.layer.layer_type is LayerType.Convolution2d
        return (
            is_convolution
            and not self.is_padded
            and (self.taps, self.groups, *self.window.strides) == (1,) * 4
        )

    @property
    def view(self) -> tuple[Any, ...]:
        """Equal for products that meet the same rows."""
        return (self.x,) if self.is_plain else (self.x, self.layer)

    def matrix(self) -> np.ndarray:
        weights = np.asarray(self.layer.inputs[1].value)
        if self.is_depthwise or (self.is_dense and not self.layer.descriptor.transpose_weight_matrix):
            weights = weights.reshape(self.depth, self.filters).T
        return weights.reshape(self.groups, -1, self.depth)

    def as_weights(self, matrix: np.ndarray) -> np.ndarray:
        """The inverse of `matrix`."""
        weights = matrix.reshape(self.filters, self.depth)
        if self.is_depthwise or (self.is_dense and not self.layer.descriptor.transpose_weight_matrix):
            weights = weights.T
        return weights.reshape(self.layer.inputs[1].shape)

    def bias(self) -> np.ndarray:
        given = self.layer.inputs[2:]
        return np.asarray(given[0].value, np.float32).ravel() if given else np.zeros(self.filters, np.float32)

    def along_depth(self, by_channel: np.ndarray) -> np.ndarray:
        """A number for each channel of x, as [groups, depth]."""
        return np.tile(by_channel.reshape(self.groups, -1), self.taps)

    def by_channel(self, along_depth: np.ndarray) -> np.ndarray:
        """Sums over the taps."""
        return along_depth.reshape(self.groups, self.taps, -1).sum(1).ravel()

    def rows(self, x: np.ndarray, window: Window | None, most: int, rng: np.random.Generator) -> np.ndarray:
        """What some of the results are made of, as [groups, rows, depth]. The window's pads are fixed."""
        if window is None or self.is_plain:
            rows = x.reshape(-1, self.depth)
            return rows[np.newaxis, _some(len(rows), most, rng)]
        transposed = self.layer.layer_type is LayerType.TransposeConvolution2d
        sizes = np.multiply(x.shape[1:3], window.strides) if transposed else window.output_sizes(x.shape[1:3])
        image, *places = np.unravel_index(_some(len(x) * math.prod(sizes), most, rng), (len(x), *sizes))
        cells, inside = [], []
        for place, size, kernel, stride, gap, (before, _) in zip(places, x.shape[1:3], *window, strict=True):
            taps = np.arange(kernel) * gap - before
            if transposed:
                cell, between = np.divmod(place[:, None] - taps, stride)
            else:
                cell, between = place[:, None] * stride + taps, 0
            cells.append(cell.clip(0, size - 1))
            inside.append((cells[-1] == cell) & (between == 0))
        patches = x[image[:, None, None], cells[0][:, :, None], cells[1][:, None, :]]
        patches *= (inside[0][:, :, None] & inside[1][:, None, :])[..., None]
        patches = patches.reshape(len(image), self.taps, self.groups, -1).transpose(2, 0, 1, 3)
        return np.ascontiguousarray(patches).reshape(self.groups, len(image), self.depth)


def _some(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False))


def has_weights(layer: Layer) -> bool:
    return isinstance(layer.descriptor, WeightedDescriptor)


def obstacle(layer: Layer) -> str | None:
    """Why a layer with weights is no `ProductLayer`."""
    x, *parameters = layer.inputs
    if any(tensor.info.data_type is not DataType.Float32 for tensor in (*layer.inputs, *layer.outputs)):
        return "it is not float32"
    if any(tensor.value is None for tensor in parameters):
        return "its weights are not constant"
    if not all(x.info.num_elements and np.isfinite(np.asarray(x.value)).all() for x in parameters):
        return "its weights are empty or not finite"
    if is_static(x):
        return "its input is constant"
    if layer.layer_type is LayerType.Convolution3d:
        return "it is a 3-D convolution"
    if layer.layer_type is not LayerType.FullyConnected and not layer.descriptor.data_layout.channels_last:
        return "its channels do not come last"
    if not (x.shape and isinstance(x.shape[-1], int) and x.shape[-1]):
        return "its input has a free number of channels"
    if layer.layer_type is LayerType.FullyConnected and ProductLayer(layer).depth % x.shape[-1]:
        return "its rows cut through its input's channels"
    return None


def products_of(graph: Graph) -> list[ProductLayer]:
    return [ProductLayer(layer) for layer in graph.layers if has_weights(layer) and not obstacle(layer)]
