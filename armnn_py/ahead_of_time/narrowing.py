"""Finds the narrow form that a model had its weights in, from the values that parsing has widened."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..core.recipes import Step

_SAMPLE = 4096  # values
_SAMPLED_CHANNELS, _SHORTEST_CHANNEL = 16, 8
_OFF_THE_GRID = 0.02  # of a step: a step that is found as a difference has only some of its digits
_LARGE_HALVES = np.arange(1024, 2048)[:, None] * 16.0  # every float16 from one power of two to the next


def narrow_forms(array: np.ndarray) -> Iterator[tuple[np.ndarray, list[Step]]]:
    """Narrower arrays, each with steps that give the array back, or most of it nearly."""
    if array.dtype not in (np.float16, np.float32) or not array.size:
        return
    sample = array.reshape(-1)[:: array.size // _SAMPLE | 1]
    are_halves = np.mean(sample.astype(np.float16) == sample) > 0.5
    if array.dtype == np.float32:
        if are_halves:
            yield array.astype(np.float16), [("view", "float16", [array.size]), ("cast", "float32")]
        if np.mean(sample.view(np.uint32) & 0xFFFF == 0) > 0.5:  # bfloat16
            widening: list[Step] = [("cast", "uint32"), ("multiply", np.array(1 << 16, np.uint32))]
            yield (
                (array.view(np.uint32) >> 16).astype(np.uint16),
                [("view", "uint16", [array.size]), *widening],
            )
    # One scale for all, for each place on the first axis, or for each on the last.
    sizes = [size for size in array.shape if size > 1] or [1]
    for count, axis in dict.fromkeys([(1, 1), (sizes[0], 1), (sizes[-1], 0)]):
        channels = array.reshape(count, -1) if axis else array.reshape(-1, count).T
        few = channels[:: max(count // _SAMPLED_CHANNELS, 1)]
        if channels.shape[1] < _SHORTEST_CHANNEL:
            continue
        if _steps_of(few)[1].mean() > 0.5:
            yield _as_codes(channels, axis)
            return
        if not are_halves and np.median([_factor_of(x)[1] for x in few]) < _OFF_THE_GRID:
            yield _as_scaled_halves(channels, axis)


def _steps_of(channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row a step of which its values are small multiples, and whether there is one."""
    values = np.pad(channels[:, :: channels.shape[1] // _SAMPLE | 1].astype(np.float64), [(0, 0), (0, 1)])
    gaps = np.diff(np.sort(values))
    least = np.where(gaps > 0, gaps, np.inf).min(1)
    peaks = np.abs(channels).max(1).astype(np.float64)
    steps, found = np.where(peaks > 0, peaks / 127, 1), peaks == 0
    for guess in (least, peaks / 127, peaks / 128, least / 2, least / 3):
        codes = values / guess[:, None]
        fits = (np.abs(codes - codes.round()).max(1) < _OFF_THE_GRID) & (np.ptp(codes, 1) < 256)
        fits &= np.isfinite(guess) & ~found
        steps, found = np.where(fits, guess, steps), found | fits
    return steps, found


def _as_codes(channels: np.ndarray, axis: int) -> tuple[np.ndarray, list[Step]]:
    """As `(code + lowest) * scale`. The channels lie along `axis` of the array as a matrix."""
    codes = (channels / _steps_of(channels)[0].astype(np.float32)[:, None]).round()
    scales, lowest = _scales(codes, channels), codes.min(1, keepdims=True)
    lowest = lowest.min(keepdims=True) if np.ptp(codes) < 256 else lowest
    stored = (codes - lowest).astype(np.uint8)
    stored, lowest, scales = (x if axis else x.T for x in (stored, lowest, scales))
    steps: list[Step] = [("view", "uint8", stored.shape), ("cast", "float32"), ("add", lowest)]
    steps += [("multiply", scales), *[("cast", "float16")] * (channels.dtype == np.float16)]
    return np.ascontiguousarray(stored), steps


def _factor_of(channel: np.ndarray) -> tuple[float, float]:
    """The factor that leaves the channel's largest values nearest to float16, and the distance in steps."""
    values, peak = np.unique(np.abs(channel[:_SAMPLE]))[-_SHORTEST_CHANNEL:], float(np.abs(channel).max())
    halves = values * _LARGE_HALVES / peak
    distances = np.nan_to_num(np.abs(halves.astype(np.float16) / halves - 1) * 1024).max(1)
    return peak / _LARGE_HALVES[distances.argmin(), 0] or 1, distances.min()


def _as_scaled_halves(channels: np.ndarray, axis: int) -> tuple[np.ndarray, list[Step]]:
    """For float16 weights into which the optimizer has folded a factor, such as a batch normalization's."""
    halves = (channels / np.array([_factor_of(x)[:1] for x in channels], np.float32)).astype(np.float16)
    halves, scales = (x if axis else x.T for x in (halves, _scales(halves, channels)))
    steps: list[Step] = [("view", "float16", halves.shape), ("cast", "float32"), ("multiply", scales)]
    return np.ascontiguousarray(halves), steps


def _scales(codes: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """Least squares find each row's scale to its last digit."""
    products, squares = (np.einsum("ck,ck->c", codes, x, dtype=np.float64) for x in (channels, codes))
    return (products / np.maximum(squares, 1)).astype(np.float32)[:, None]
