"""How a tensor is held in 8 bits: a step and a shift for each channel, which its readers' weights take in.

That is equalization across layers, and the smoothing of a transformer's outliers, in one. A fine step lets
little noise into a channel, but makes its weights small beside a filter's others, so that they round badly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .calibration import Calibration
from .products import ProductLayer

TOP = 255
_MARGINS = (1.0, 1.15, 1.3, 1.6, 2.0)
_FLOORS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)  # quantiles of the noise that the channels pass on
_NARROWEST = 1 / 64  # of the widest channel: one that the samples left silent may yet speak
_CLIPPED_PIXELS = 16  # what a peak beyond its range weighs: it has neighbours, and peaks are the signal
_COMPENSATED = 0.5  # the share of the weights' noise that their rounding leaves
_MOST_FILTERS = 128  # that stand for the others


class Encoding(NamedTuple):
    """`x = (code - zero) * steps + shifts`, for codes from 0 to TOP. A real zero always has a code."""

    steps: np.ndarray
    shifts: np.ndarray
    zero: int

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        return self.shifts - self.zero * self.steps, self.shifts + (TOP - self.zero) * self.steps


def choose_encoding(products: Sequence[ProductLayer], calibration: Calibration) -> Encoding:
    """For the tensor that these read. It gives the least noise in their results.

    Rounding's noise is worked out. Clipping's is what the furthest sample would suffer from a range that was
    chosen without it.
    """
    x = products[0].x
    extremes, clamp = calibration.extremes[x], getattr(x.producer.descriptor, "clamp", None)
    matrices = [p.matrix() for p in products]
    gains = sum(
        p.by_channel(np.square(m).sum(1, np.float64)) for p, m in zip(products, matrices, strict=True)
    )
    gains = np.maximum(gains, max(np.max(gains) * 1e-12, 1e-60))
    sizes = [np.abs(m[:, :: -(-m.shape[1] // _MOST_FILTERS)]) for m in matrices]
    variances = [np.maximum(m.mean_square - m.mean**2, 0) for m in map(calibration.moments, products)]
    shared_zero = (
        _shared_zero(extremes.low[0], extremes.high[0], gains) if any(p.is_padded for p in products) else None
    )
    widest = clamp[1] / TOP if clamp and clamp[0] == 0 and clamp[1] > 0 else np.inf

    def rounding_noise(encoding: Encoding) -> float:
        noise = float(gains @ encoding.steps**2) / 12
        for p, size, variance in zip(products, sizes, variances, strict=True):
            steps = p.along_depth(encoding.steps)
            weight_steps = (size * steps[:, None].astype(np.float32)).max(2).astype(np.float64) / 127
            by_group = (weight_steps**2).mean(1) * (variance / steps**2).sum(1)
            noise += _COMPENSATED * by_group.sum() * p.filters / p.groups / 12
        return noise

    def clipping_noise(encoding: Encoding) -> float:
        low, high = encoding.ends()
        beyond = np.maximum(low - extremes.low[0], 0) ** 2 + np.maximum(extremes.high[0] - high, 0) ** 2
        return _CLIPPED_PIXELS * float(gains @ beyond) / extremes.pixels

    def candidates(rank: int) -> Iterator[Encoding]:
        low, high = extremes.low[rank], extremes.high[rank]
        tight = _tight_steps(low, high, shared_zero)
        largest = tight.max() or 1.0
        for floor in np.quantile(tight * np.sqrt(gains), _FLOORS):
            for margin in _MARGINS:
                least = np.clip(floor / np.sqrt(gains), largest * _NARROWEST, largest)
                steps = np.minimum(np.maximum(tight, least) * margin, widest)
                yield _placed(steps, low, high, shared_zero)

    pairs = zip(candidates(0), candidates(1), strict=True)
    return min(pairs, key=lambda pair: rounding_noise(pair[0]) + clipping_noise(pair[1]))[0]


def _tight_steps(low: np.ndarray, high: np.ndarray, zero: int | None) -> np.ndarray:
    if zero is None:
        return (high - low) / TOP
    return np.maximum(high / max(TOP - zero, 1), -low / max(zero, 1))


def _shared_zero(low: np.ndarray, high: np.ndarray, gains: np.ndarray) -> int:
    """Padding is one code for all channels."""
    if not low.any():
        return 0
    return min(range(2, TOP, 2), key=lambda zero: float(gains @ _tight_steps(low, high, zero) ** 2))


def _placed(steps: np.ndarray, low: np.ndarray, high: np.ndarray, zero: int | None) -> Encoding:
    """Spare codes go to each side of zero as the range does."""
    if zero is not None or not low.any():
        return Encoding(steps, np.zeros_like(steps), zero or 0)
    below = np.divide(-low, high - low, out=np.full_like(low, 0.5), where=high > low)
    return Encoding(steps, -np.minimum(np.ceil(TOP * below), TOP) * steps, 0)
