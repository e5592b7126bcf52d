"""Resample."""

import numpy as np

from armnn_py import LayerType, PixelFormat, ResampleDescriptor, TensorInfo
from armnn_py.core.picture import Storage
from armnn_py.layers.resample import NARROW_BITS, YUV_BITS, YUV_FACTORS

from .table import RefOperand, computes


def _pixels(
    d: ResampleDescriptor, x: np.ndarray, at: Storage, row: np.ndarray, column: np.ndarray
) -> np.ndarray:
    """[pictures, rows, columns, channels]"""

    def byte(row: np.ndarray, offset: np.ndarray) -> np.ndarray:
        index = np.add.outer(at.start + row * at.row_step, offset)
        return np.where((index >= 0) & (index < x.shape[1]), x.take(index, 1, mode="clip"), 0)

    if d.pixel_format is PixelFormat.Interleaved:
        return np.stack([byte(row, column * at.column_step + c) for c in range(d.channels)], -1)
    if d.pixel_format is PixelFormat.NV12:
        y, (u, v) = byte(row, column), (byte(at.chroma_row + row // 2, column // 2 * 2 + k) for k in (0, 1))
    else:
        y, (u, v) = byte(row, 2 * column), (byte(row, column // 2 * 4 + k) for k in (1, 3))
    terms = np.stack([np.maximum(y, 16), u, v], -1).astype(np.int32) - (16, 128, 128)
    return np.clip(terms @ np.transpose(YUV_FACTORS) + (1 << YUV_BITS - 1) >> YUV_BITS, 0, 255)


def _filtered(
    d: ResampleDescriptor, x: np.ndarray, places: np.ndarray, weights: np.ndarray, fill: int
) -> np.ndarray:
    """Along the axis before the last."""
    weights = weights.astype(np.int16).astype(np.int32) if d.weight_bits <= NARROW_BITS else weights
    sums = np.full((*x.shape[:-2], len(places), x.shape[-1]), fill << d.weight_bits, np.int32)
    for place, weight in zip(places.T, weights.T, strict=True):
        sums += (x.take(place, -2).astype(np.int32) - fill) * weight[:, None]
    return sums


def resampled(
    d: ResampleDescriptor, x: np.ndarray, storage: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    at, dropped = Storage(*storage.tolist()), d.weight_bits - d.kept_bits
    (row, row_places), (column, column_places) = (
        np.unique(taps[..., 0].astype(np.int64), return_inverse=True) for taps in (rows, columns)
    )
    pixels = _pixels(d, x, at, row, column)[..., :: -1 if at.reverses else 1]
    lines = _filtered(d, pixels, column_places, columns[..., 1], d.fill)
    lines = np.clip(lines + (1 << dropped - 1) >> dropped, 0, 255 << d.kept_bits)
    return _filtered(d, lines.reshape(*lines.shape[:2], -1), row_places, rows[..., 1], d.fill << d.kept_bits)


@computes(LayerType.Resample)
def _resample(d: ResampleDescriptor, out: TensorInfo, *operands: RefOperand) -> np.ndarray:
    return resampled(d, *(operand.stored for operand in operands))
