"""How a camera's frame becomes a model's input, and where each of its pixels lands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np


class Box(NamedTuple):
    """Edges in pixels, from the top left corner of the first pixel."""

    left: float
    top: float
    right: float
    bottom: float


class Fitting(NamedTuple):
    """The part `shown` of a frame is resized to the part `filled` of an input."""

    shown: Box
    filled: Box

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        """Takes `[..., (x, y)]` in the input's pixels to the frame's."""
        shown, filled = np.reshape(self.shown, (2, 2)), np.reshape(self.filled, (2, 2))
        return (points - filled[0]) * ((shown[1] - shown[0]) / (filled[1] - filled[0])) + shown[0]


class Picture(NamedTuple):
    """With one of these, `load` gives a model that takes uint8 frames of any size.

    `Model.picture` is the same with `input`, `size`, `mean` and `std` filled in.
    """

    fit: Literal["stretch", "letterbox", "crop"] = "stretch"
    colors: Literal["RGB", "BGR", "grey", "NV12", "YUYV"] = "RGB"  # of the frames
    mean: float | Sequence[float] | None = None  # the model sees `(pixel - mean) / std`
    std: float | Sequence[float] | None = None
    filter: Literal["pillow", "opencv"] = "pillow"  # bilinear: antialiased, or plain
    model_colors: Literal["RGB", "BGR"] = "RGB"  # the order of the input's three channels
    padding: int = 114  # the grey of a letterbox's bars
    input: str | None = None  # the name of the input that takes the frame
    size: tuple[int, int] | None = None  # its height and width, where the model leaves them free

    def frame_size(self, shape: Sequence[int]) -> tuple[int, int]:
        """The height and width of the picture in an array of this shape."""
        return shape[0] * 2 // 3 if self.colors == "NV12" else shape[0], shape[1]

    def fitting(self, shape: Sequence[int]) -> Fitting:
        """For a frame of this shape."""
        assert self.size is not None, "`Model.picture` has the size"
        return fitting(self.fit, self.frame_size(shape), self.size, whole=self.filter == "opencv")


def fitting(fit: str, frame: tuple[int, int], size: tuple[int, int], whole: bool) -> Fitting:
    """Sizes are height and width. With `whole`, a crop has whole pixels, as a slice of an array has."""
    (height, width), (rows, columns) = frame, size
    shown, filled = Box(0, 0, width, height), Box(0, 0, columns, rows)
    if fit == "letterbox":
        filled = _centred(size, frame, whole=True)
    elif fit == "crop":
        shown = _centred(frame, size, whole)
    return Fitting(shown, filled)


def _centred(outer: tuple[int, int], shape: tuple[int, int], whole: bool) -> Box:
    """The largest box of the proportions of `shape` in the middle of `outer`."""
    height, width = (
        min(outer[0], shape[0] * outer[1] / shape[1]),
        min(outer[1], shape[1] * outer[0] / shape[0]),
    )
    if whole:
        height, width = max(round(height), 1), max(round(width), 1)
    top, left = (outer[0] - height) / 2, (outer[1] - width) / 2
    if whole:
        top, left = int(top), int(left)
    return Box(left, top, left + width, top + height)
