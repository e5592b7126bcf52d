"""Resample, against its definition in Python's integers. Its tables may be in any order."""

import itertools

import numpy as np
from conformance import I32, case, stored, u8

import armnn_py as ann
from armnn_py import LayerType, PixelFormat


def _pixel(d, memory, storage, row, column):
    start, row_step, column_step, chroma_row, reverses = storage

    def byte(row, offset):
        index = start + row * row_step + offset
        return memory[index] if 0 <= index < len(memory) else 0

    if d.pixel_format is PixelFormat.Interleaved:
        channels = [byte(row, column * column_step + channel) for channel in range(d.channels)]
    else:
        pair = column - column % 2
        if d.pixel_format is PixelFormat.NV12:
            y, u, v = byte(row, column), *(byte(chroma_row + row // 2, pair + k) for k in (0, 1))
        else:
            y, u, v = byte(row, 2 * column), byte(row, 2 * pair + 1), byte(row, 2 * pair + 3)
        y, u, v = 1220542 * max(y - 16, 0), u - 128, v - 128
        sums = y + 1673527 * v, y - 409993 * u - 852492 * v, y + 2116026 * u
        channels = [min(max(total + 2**19 >> 20, 0), 255) for total in sums]
    return channels[::-1] if reverses else channels


def _weighed(values, taps, bits, fill):
    weights = [weight for _, weight in taps]
    lacking = 2**bits - sum(weights)
    return [sum(map(int.__mul__, lane, weights)) + lacking * fill for lane in zip(*values, strict=True)]


def _resampled(d, memory, storage, rows, columns):
    dropped = d.weight_bits - d.kept_bits

    def line(row):
        pixels = ([_pixel(d, memory, storage, row, column) for column, _ in taps] for taps in columns)
        sums = itertools.chain(*map(lambda *x: _weighed(*x, d.weight_bits, d.fill), pixels, columns))
        return [min(max(total + 2**dropped // 2 >> dropped, 0), 255 << d.kept_bits) for total in sums]

    lines = {row: line(row) for row in {row for taps in rows for row, _ in taps}}
    return [_weighed([lines[row] for row, _ in x], x, d.weight_bits, d.fill << d.kept_bits) for x in rows]


def _table(rng, size, count, taps, bits, order):
    """Some taps lie outside the picture, and some weights are negative or 0."""
    places = np.linspace(-1, size - taps + 1, count).astype(int)[:, None] + np.arange(taps)
    places = {"rising": places, "falling": places[::-1], "any": rng.integers(-2, size + 2, places.shape)}[
        order
    ]
    weights = rng.uniform(-0.1, 1.1, places.shape) * (rng.random(places.shape) < 0.9) / taps
    return np.stack([places, (weights * 2**bits).astype(int)], -1).tolist()


def resample(rng, size, target, taps, order="rising", pictures=1, gap=0, **fields):
    d, (height, width) = ann.ResampleDescriptor(**fields), size
    step = {PixelFormat.NV12: 1, PixelFormat.YUYV: 2}.get(d.pixel_format, d.channels + bool(gap))
    row_step = width * step + gap
    memory = rng.integers(
        0, 256, (pictures, row_step * height * (3 if step < d.channels == 3 * step else 2) // 2)
    )
    storage = [gap, row_step, step, height, bool(gap)]
    if order == "falling":
        storage[:2] = (height - 1) * row_step, -row_step
    rows, columns = (
        _table(rng, *axis, d.weight_bits, order) for axis in zip(size, target, taps, strict=True)
    )
    expected = [_resampled(d, each, storage, rows, columns) for each in memory.tolist()]
    inputs = [stored(memory, u8()), *(stored(x, I32) for x in (storage, rows, columns))]
    return case(
        f"{d.pixel_format.name}-{d.channels}-{order}", LayerType.Resample, d, inputs, stored(expected, I32)
    )


def cases():
    rng = np.random.default_rng(0)
    yield resample(rng, (1, 1), (2, 3), (1, 1))
    yield resample(rng, (150, 9), (41, 23), (5, 2), pictures=2)
    yield resample(rng, (5, 420), (7, 70), (2, 9), gap=5)
    yield resample(rng, (6, 400), (3, 20), (2, 3), "falling")
    yield resample(rng, (300, 400), (9, 11), (3, 3), "any")
    yield resample(rng, (140, 250), (1, 1), (140, 250))
    yield resample(rng, (9, 700), (5, 67), (3, 4), pictures=3, channels=1, weight_bits=22, kept_bits=0)
    yield resample(rng, (7, 33), (9, 17), (2, 2), gap=3, channels=4, fill=114)
    for pixel_format in (PixelFormat.NV12, PixelFormat.YUYV):
        yield resample(rng, (36, 410), (5, 45), (4, 5), gap=6, pixel_format=pixel_format)
        yield resample(rng, (8, 400), (3, 9), (2, 3), "any", pixel_format=pixel_format)
