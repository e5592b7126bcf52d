"""Sliding windows over channels-last arrays."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from armnn_py import DataLayout
from armnn_py.layers.shapes import from_channels_last, to_channels_last
from armnn_py.layers.window import Window


def channels_last(array: np.ndarray, layout: DataLayout) -> np.ndarray:
    return array.transpose(to_channels_last(layout, array.ndim))


def in_layout(array: np.ndarray, layout: DataLayout) -> np.ndarray:
    return array.transpose(from_channels_last(layout, array.ndim))


def _axis_taps(
    size: int, count: int, kernel: int, stride: int, dilation: int, pads: tuple[int, int]
) -> Iterator[tuple[int, slice, slice]]:
    earliest = max((pads[0] - (count - 1) * stride) // dilation, 0)
    for cell in range(earliest, min(kernel, (pads[0] + size) // dilation + 1)):
        shift = cell * dilation - pads[0]  # position i sees pixel i * stride + shift
        first, end = max(-(shift // stride), 0), min(-((shift - size) // stride), count)
        if first < end:
            yield cell, slice(first, end), slice(first * stride + shift, end * stride + shift, stride)


def taps(window: Window, sizes: Sequence[int], outputs: Sequence[int]) -> Iterator[tuple[Any, Any, Any]]:
    """Each cell of the window, the output positions from which it sees the image, and the pixels it sees."""
    for axes in itertools.product(*map(_axis_taps, sizes, outputs, *window)):
        cell, positions, pixels = zip(*axes, strict=True)
        yield cell, (slice(None), *positions), (slice(None), *pixels)


def pooled(
    image: np.ndarray, window: Window, outputs: Sequence[int], combine: np.ufunc = np.add, start: float = 0
) -> np.ndarray:
    result = np.full((len(image), *outputs, image.shape[-1]), start, image.dtype)
    for _, positions, pixels in taps(window, image.shape[1:-1], outputs):
        result[positions] = combine(result[positions], image[pixels])
    return result
