"""Weights as codes. Where the rows that they meet are known, some make up for the rounding of others."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .calibration import Moments
from .products import ProductLayer
from .ranges import Encoding

_BATCH = 64  # columns that are rounded one by one before the others hear of it
_FEW_WEIGHTS = 32  # of a filter: one of several steps then fits them much better than another
_TRIED_STEPS = 24
_LARGEST_BIAS = 1 << 21  # in steps; sums then stay exact in float32
_EVEN_SHARE = np.float32(0.3)
_AT_ONCE = 1 << 18  # weights that stay in the cache while their scales are searched


class Bytes(NamedTuple):
    """A product's results are `(codes @ (x's codes - zero)) * steps + bias`."""

    codes: np.ndarray  # shaped as `ProductLayer.matrix`
    steps: np.ndarray  # one for each filter
    bias: np.ndarray


class Blocks(NamedTuple):
    """As BlockFullyConnected takes them."""

    codes: np.ndarray
    scales: np.ndarray
    bits: int


def _damped(second: np.ndarray, variances: np.ndarray, rows: int) -> np.ndarray:
    """With few rows for their depth, correlations are mostly chance, and count for less."""
    depth = second.shape[-1]
    diagonal = np.einsum("gii->gi", second)
    diagonal += (
        variances * (0.01 + 0.5 * depth / rows)
        + diagonal * 1e-4
        + diagonal.mean(1, keepdims=True) * 1e-5
        + 1e-30
    )
    return second


def compensated(
    weights: np.ndarray, steps: np.ndarray, second: np.ndarray, low: int, high: int
) -> np.ndarray:
    """Codes for [groups, filters, depth] that keep `error @ second @ error` small; GPTQ's method.

    With `second = L @ L.T` that is the norm of `error @ L`, whose column k holds only the errors from k on.
    So columns are rounded from the last to the first, each towards what cancels the errors so far. Those with
    the strongest inputs go first.
    """
    order = np.argsort(np.einsum("gii->i", second), kind="stable")
    factor = np.linalg.cholesky(second[:, order[:, None], order])
    factor = (factor / np.einsum("gii->gi", factor)[:, None]).astype(np.float32).swapaxes(1, 2)
    exact, steps = (np.broadcast_to(x, weights.shape).swapaxes(1, 2)[:, order] for x in (weights, steps))
    exact, steps = np.ascontiguousarray(exact, np.float32), np.ascontiguousarray(steps, np.float32)
    codes, errors = np.empty(exact.shape, np.int8), np.zeros_like(exact)
    for end in range(len(order), 0, -_BATCH):
        start = max(end - _BATCH, 0)
        wanted = exact[:, start:end] + factor[:, start:end, end:] @ errors[:, end:]
        for k in reversed(range(start, end)):
            column = wanted[:, k - start] + (factor[:, k, None, k + 1 : end] @ errors[:, k + 1 : end])[:, 0]
            codes[:, k] = code = np.minimum(np.maximum(np.rint(column / steps[:, k]), low), high)
            errors[:, k] = exact[:, k] - code * steps[:, k]
    return codes[:, np.argsort(order)].swapaxes(1, 2)


def in_bytes(p: ProductLayer, encoding: Encoding, moments: Moments) -> Bytes:
    """With a step for each filter, and a bias that takes back the mean error."""
    matrix, x_steps, shifts = p.matrix(), p.along_depth(encoding.steps), p.along_depth(encoding.shifts)
    weights = matrix * x_steps[:, None].astype(np.float32)
    mean = (moments.mean - shifts) / x_steps
    variances = np.maximum(moments.mean_square - moments.mean**2, 0) / x_steps**2 + 1
    seconds = [
        (
            part,
            _damped(x / x_steps[:, None, part] / x_steps[:, part, None], variances[:, part], moments.count),
        )
        for part, x in moments.seconds()
    ]
    results = (matrix @ moments.mean[..., None])[..., 0] + p.bias().reshape(p.groups, -1)
    # A filter whose weights are nothing beside its bias needs no fine step.
    reach = np.abs(results) + np.abs(weights @ mean[..., None])[..., 0]
    steps = np.maximum(np.abs(weights).max(2) / 127, np.maximum(reach / _LARGEST_BIAS, 1e-20))
    if p.depth <= _FEW_WEIGHTS:
        ((_, second),) = seconds
        tried = steps[..., None] * np.linspace(1, 1.25, _TRIED_STEPS)
        repeated, flat = np.repeat(weights, _TRIED_STEPS, 1), tried.reshape(p.groups, -1, 1)
        errors = repeated - compensated(repeated, flat, second, -127, 127) * flat
        best = ((errors @ second) * errors).sum(2).reshape(tried.shape).argmin(2)
        steps = np.take_along_axis(tried, best[..., None], 2)[..., 0]
    steps = steps.astype(np.float32)
    codes = np.dstack(
        [compensated(weights[..., part], steps[..., None], x, -127, 127) for part, x in seconds]
    )
    bias = results - (codes @ mean[..., None])[..., 0] * steps
    return Bytes(codes, steps.ravel(), bias.ravel())


def _in_16_bits(scales: np.ndarray) -> np.ndarray:
    """As bfloat16 holds them, which halves what a product reads of them."""
    return ((scales.view(np.uint32) + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)


def _block_scales(blocks: np.ndarray, importance: np.ndarray, half: int) -> np.ndarray:
    """For [filters, blocks, size]. The largest weight lies near the lowest code, which has no opposite."""
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(2)[..., None], 2)
    peaks = np.where(np.abs(peaks) < 1e-30, np.float32(1e-30), peaks)
    # A large weight carries signal, and shrinking it does more harm than noise of that size.
    importance = importance * (np.square(blocks / peaks) + _EVEN_SHARE)
    best, least = peaks.copy(), np.full(peaks.shape, np.inf, np.float32)
    for reach in np.linspace(half - 1.2, half + 1.2, 13) if half <= 8 else [half - 1]:
        scales = _in_16_bits(peaks / np.float32(-reach))
        errors = np.clip(np.rint(blocks / scales), -half, half - 1) * scales - blocks
        loss = np.einsum("fbs,fbs,fbs->fb", errors, errors, importance)[..., None]
        best, least = np.where(loss < least, scales, best), np.minimum(loss, least)
    return best


def in_blocks(matrix: np.ndarray, bits: int, size: int, moments: Moments | None) -> Blocks:
    """Of [filters, depth], with a scale for each block of a filter and no zero points."""
    (filters, depth), half = matrix.shape, 2 ** (bits - 1)
    powers = moments.mean_square if moments else np.ones((1, depth))
    importance = (powers[0] / (powers.mean() + 1e-60) + 1e-3).astype(np.float32)
    blocks = np.pad(matrix, [(0, 0), (0, -depth % size)]).reshape(filters, -1, size)
    importance = np.pad(importance, (0, -depth % size)).reshape(-1, size)
    parts = np.array_split(blocks, min(-(-blocks.size // _AT_ONCE), filters))
    scales = np.concatenate([_block_scales(part, importance, half) for part in parts])
    codes = np.clip(np.rint(blocks / scales), -half, half - 1).astype(np.int8).reshape(filters, -1)
    if moments:
        steps = np.repeat(scales[..., 0], size, 1)[None, :, :depth]
        for part, second in moments.seconds():
            damped = _damped(second, powers[:, part], moments.count)
            codes[:, part] = compensated(matrix[None, :, part], steps[..., part], damped, -half, half - 1)[0]
    stored = (codes.view(np.uint8) + np.uint8(half)).reshape(filters, -1, size)
    if bits == 4:
        stored = stored[..., ::2] | stored[..., 1::2] << 4
    return Blocks(stored, scales[..., 0], bits)
