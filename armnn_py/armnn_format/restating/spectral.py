"""A Fourier transform as a product with a matrix of sines and cosines."""

from __future__ import annotations

import math

import numpy as np

from ... import layers
from ...core.tensor_info import DataType, ElementType
from ...graph import Tensor
from ...layers import FourierDescriptor, LayerType
from .rule import Restatement, lacks, restates

_LONGEST = 4096  # the matrix grows with the square of the length


@restates(LayerType.Fourier)
def _fourier(r: Restatement, d: FourierDescriptor) -> Tensor:
    lacks(d.length > _LONGEST, f"longer than {_LONGEST}")
    lacks(r.element.data_type is not DataType.Float32, f"of {r.element.data_type.name}")
    x, *windows = r.inputs
    *batch, given, parts = x.shape
    x, points = r.reshaped(x, (math.prod(batch), given, parts)), min(given, d.points)
    if d.hop:
        picks = np.add.outer(np.arange(0, given - points + 1, d.hop), np.arange(points)).ravel()
        indices = r.constant(picks.astype(np.int32), ElementType(DataType.Signed32), x)
        x = r.emit(LayerType.Gather, [r.transposed(x, (1, 0, 2)), indices], layers.GatherDescriptor())
        x = r.reshaped(r.transposed(x, (1, 0, 2)), (x.info.num_elements // (points * parts), points, parts))

    def cut(signals: Tensor) -> Tensor:
        box = layers.SliceDescriptor((0, 0, 0), (signals.shape[0], points, signals.shape[2]))
        return signals if signals.shape[1] == points else r.emit(LayerType.Slice, [signals], box)

    x = cut(x)
    for window in windows:
        x = r.emit(LayerType.Multiplication, [x, cut(r.reshaped(window, (1, d.points, 1)))])
    matrix = d.matrix(points, parts)
    rows, weights = r.reshaped(x, (x.shape[0], points * parts)), r.constant(matrix, r.element, x)
    return r.emit(
        LayerType.FullyConnected, [rows, weights], layers.FullyConnectedDescriptor(bias_enabled=False)
    )
