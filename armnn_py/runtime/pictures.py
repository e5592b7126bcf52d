"""Hands a camera's frame to a network that begins with a Resample layer. No pixel is touched here."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..core.errors import InvalidArgumentError, require
from ..core.picture import TABLES, WEIGHT_BITS, Picture, Storage
from .arguments import TensorSpec, as_input
from .loaded import LoadedNetwork
from .state import State

LONGEST_SIDE = 1 << 15
_MOST_BYTES = 2**31 - 1
_WIDEST_PIXEL = 16  # bytes from one to the next; a frame with more is a transposed one
_SHAPES = {"RGB": (None, None, 3), "BGR": (None, None, 3), "YUYV": (None, None, 2)}
_FORMS = {"grey": "[height, width]", "NV12": "[height * 3 / 2, width]", "YUYV": "[height, width, 2]"}


def with_frame(inputs: Sequence[TensorSpec], picture: Picture) -> tuple[TensorSpec, ...]:
    """A network's inputs as its callers give them."""
    shape = _SHAPES.get(picture.colors, (None, None))
    frame = TensorSpec(str(picture.input), shape, np.dtype(np.uint8), None)
    return tuple(frame if spec.name == frame.name else spec for spec in inputs[: -len(TABLES)])


class FramedNetwork:
    """A loaded network as its callers see it: with a frame in the place of four inputs."""

    def __init__(self, loaded: LoadedNetwork, picture: Picture) -> None:
        self._loaded, self._picture, self.outputs = loaded, picture, loaded.outputs
        self.inputs = with_frame(loaded.inputs, picture)
        self._names = [spec.name for spec in self.inputs]
        self._slot = self._names.index(str(picture.input))

    def run_named(self, inputs: Mapping[str, object], out: object, state: State) -> dict[str, np.ndarray]:
        if not isinstance(inputs, Mapping) or inputs.keys() != set(self._names):
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise InvalidArgumentError(f"the inputs are {self._names}, not {given}")
        results = self.run([inputs[name] for name in self._names], out, state)
        return {spec.name: result for spec, result in zip(self.outputs, results, strict=True)}

    def run(self, values: Sequence[object], out: object, state: State) -> list[np.ndarray]:
        names, slot = self._names, self._slot
        if len(values) != len(names):
            raise InvalidArgumentError(f"the model takes {len(names)} input(s), {names}, not {len(values)}")
        memory, *tables = resample_inputs(self._picture, as_input(values[slot], self.inputs[slot]))
        return self._loaded.run([*values[:slot], memory, *values[slot + 1 :], *tables], out, state)

    def ran_by_entry(self, arrays: Sequence[np.ndarray], state: State) -> bool:
        return False


def resample_inputs(picture: Picture, frame: np.ndarray) -> list[np.ndarray]:
    """The memory that the frame lies in, from its first byte to its last; and the layer's three tables."""
    pixels = _checked(picture, frame)
    if not _is_readable(picture, pixels):
        pixels = np.ascontiguousarray(pixels)
    (height, width, channels), (row_step, column_step, channel_step) = pixels.shape, pixels.strides
    if pixels.flags.c_contiguous:
        row_step, column_step, channel_step = width * channels, channels, 1
        memory = pixels.reshape(1, -1) if pixels.size > 1 else np.tile(pixels[0], 2)  # see `ANY_SIZE`
    else:
        forwards = pixels[tuple(slice(None, None, -1 if step < 0 else 1) for step in pixels.strides)]
        memory = as_strided(forwards, (1, _extent(pixels)), (0, 1), writeable=False)
    size = picture.frame_size(pixels.shape)
    is_swapped = (picture.colors == "BGR") != (picture.model_colors == "BGR")
    storage = Storage(
        start=max(-row_step, 0) * (height - 1),
        row_step=row_step * (height > 1),
        column_step=abs(column_step) * (width > 1),
        chroma_row=size[0],
        reverses=is_swapped != (channel_step < 0 and channels > 1),
    )
    return [memory, np.array(storage, np.int32), *_tables(picture, pixels.shape, column_step < 0)]


def _checked(picture: Picture, frame: np.ndarray) -> np.ndarray:
    """As [rows, columns, bytes]."""
    colors, wanted = picture.colors, _SHAPES.get(picture.colors, (None, None))
    pixels = np.asarray(frame[..., np.newaxis] if frame.ndim == 2 == len(wanted) else frame)
    if pixels.shape[2:] != (wanted[2:] or (1,)):
        raise InvalidArgumentError(
            f"input {picture.input!r} takes one {colors} frame of shape "
            f"{_FORMS.get(colors, '[height, width, 3]')}, not {frame.shape}"
        )
    rows, columns, _ = pixels.shape
    if not all(0 < side <= LONGEST_SIDE for side in picture.frame_size(pixels.shape)):
        raise InvalidArgumentError(
            f"a frame's sides have 1 to {LONGEST_SIDE} pixels; its shape is {frame.shape}"
        )
    if colors in ("NV12", "YUYV"):
        require(columns % 2 == 0, f"a {colors} frame has an even width, not {columns}")
        require(
            colors != "NV12" or rows % 3 == 0, f"an NV12 frame has 3 rows for every 2 of pixels, not {rows}"
        )
    if pixels.size > _MOST_BYTES:
        raise InvalidArgumentError(f"a frame has under 2 GiB; its shape is {frame.shape}")
    return pixels


def _extent(pixels: np.ndarray) -> int:
    return 1 + sum(abs(step) * (size - 1) for size, step in zip(pixels.shape, pixels.strides, strict=True))


def _is_readable(picture: Picture, pixels: np.ndarray) -> bool:
    """Whether a `Storage` can describe it, as it can a crop, a mirror image or three channels of four."""
    channels, (_, column_step, channel_step) = pixels.shape[2], pixels.strides
    if picture.colors in ("NV12", "YUYV"):
        is_plain = column_step == channels and (channels == 1 or channel_step == 1)
    else:
        is_plain = abs(column_step) <= _WIDEST_PIXEL and (channels == 1 or abs(channel_step) == 1)
    return is_plain and 1 < _extent(pixels) <= _MOST_BYTES


@functools.lru_cache(32)
def _tables(picture: Picture, shape: tuple[int, ...], is_mirrored: bool) -> tuple[np.ndarray, np.ndarray]:
    assert picture.size
    (shown, filled), (height, width) = picture.fitting(shape), picture.frame_size(shape)
    is_antialiased = picture.filter == "pillow"
    rows = _taps(height, shown[1::2], picture.size[0], filled[1::2], is_antialiased)
    columns = _taps(width, shown[::2], picture.size[1], filled[::2], is_antialiased)
    if is_mirrored:
        columns = columns[:, ::-1].copy()
        columns[..., 0] = width - 1 - columns[..., 0]
    return rows, columns


def _taps(
    size: int, shown: tuple[float, ...], target: int, filled: tuple[float, ...], is_antialiased: bool
) -> np.ndarray:
    """[target, taps, (pixel, weight)] for one axis: a triangle, which antialiasing widens with the scale.

    Pillow weighs the pixels of the whole frame, and OpenCV those of the part that it is given.
    """
    begin, end = map(int, filled)
    scale = (shown[1] - shown[0]) / (end - begin)
    radius, (low, high) = (max(scale, 1), (0, size)) if is_antialiased else (1, map(int, shown))
    centres = (np.clip(np.arange(target), begin, end - 1) + (0.5 - begin)) * scale + (shown[0] - 0.5)
    pixels = np.floor(centres - (radius - 1))[:, np.newaxis] + np.arange(int(np.ceil(2 * radius)))
    weights = np.maximum(radius - np.abs(pixels - centres[:, np.newaxis]), 0)
    weights *= (pixels >= low) & (pixels < high)
    # The running sums are rounded, so that the weights add up to exactly 1.
    sums = np.cumsum(weights, 1)
    sums = np.rint(sums * ((1 << WEIGHT_BITS) / sums[:, -1:]))
    taps = np.zeros((*pixels.shape, 2), np.int32)
    taps[..., 0] = np.clip(pixels, low, high - 1)
    taps[begin:end, :, 1] = sums[begin:end]
    taps[:, 1:, 1] -= taps[:, :-1, 1].copy()
    return taps
