"""Sliding windows over channels-last arrays."""

from collections.abc import Iterator

import numpy as np

from armnn_py import DataLayout
from armnn_py.layers.shapes import from_channels_last, to_channels_last
from armnn_py.layers.window import Window


def channels_last(array: np.ndarray, layout: DataLayout) -> np.ndarray:
    return array.transpose(to_channels_last(layout, array.ndim))


def in_layout(array: np.ndarray, layout: DataLayout) -> np.ndarray:
    return array.transpose(from_channels_last(layout, array.ndim))


def taps(
    x: np.ndarray, window: Window, outputs: tuple[int, ...], fill: float = 0
) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """For each cell of the window, its position and what it sees from every output position."""
    pads = [
        (before, max(0, (count - 1) * stride + span - size - before))
        for size, count, stride, span, (before, _) in zip(
            x.shape[1:-1], outputs, window.strides, window.spans, window.pads, strict=True
        )
    ]
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    for cell in np.ndindex(*window.size):
        geometry = zip(cell, window.dilations, window.strides, outputs, strict=True)
        yield cell, padded[:, *(slice(i * d, i * d + n * s, s) for i, d, s, n in geometry)]
