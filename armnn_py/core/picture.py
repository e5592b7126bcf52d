"""How a camera's frame becomes a model's input, and where each of its pixels lands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .errors import require
from .tuples import NamedTuple

TABLES = ("\0storage", "\0rows", "\0columns")  # the last inputs of a network that takes frames
WEIGHT_BITS = 14  # of their weights' fraction
LUMA = (0.299, 0.587, 0.114)  # the shares of red, green and blue in grey, as in Pillow and OpenCV
_CHOICES = {
    "fit": ("stretch", "letterbox", "crop"),
    "colors": ("RGB", "BGR", "grey", "NV12", "YUYV"),
    "filter": ("pillow", "opencv"),
    "model_colors": ("RGB", "BGR"),
}


class Storage(NamedTuple):
    """Where a picture lies among the bytes that a Resample layer is given."""

    start: int
    row_step: int
    column_step: int  # of interleaved pixels
    chroma_row: int  # NV12's first row of U and V
    reverses: int  # unless 0, the channels come out last first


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


def checked_picture(picture: object) -> Picture:
    """In the one form that is a cache's key: with plain numbers, and tuples of them."""
    require(isinstance(picture, Picture), f"picture must be an armnn_py.Picture, not {picture!r}")
    assert isinstance(picture, Picture)
    for field, choices in _CHOICES.items():
        value = getattr(picture, field)
        require(isinstance(value, str) and value in choices, f"{field} is one of {choices}, not {value!r}")
    require(isinstance(picture.input, str | None), f"input must be a name, not {picture.input!r}")
    padding, size = picture.padding, picture.size
    require(_is_whole(padding, 0, 255), f"padding is a grey from 0 to 255, not {padding!r}")
    is_pair = isinstance(size, tuple | list) and len(size) == 2 and all(_is_whole(x, 1, 2**31) for x in size)
    require(size is None or is_pair, f"size must be (height, width), not {size!r}")
    mean, std = _numbers("mean", picture.mean), _numbers("std", picture.std)
    return picture._replace(
        mean=mean, std=std, padding=int(padding), size=size and (int(size[0]), int(size[1]))
    )


def _is_whole(value: object, low: int, high: int) -> bool:
    return isinstance(value, int | np.integer) and low <= int(value) <= high


def _numbers(field: str, value: object) -> tuple[float, ...] | None:
    if value is None:
        return None
    numbers = np.ravel(np.array(value, object)).tolist()
    valid = numbers and all(
        isinstance(x, int | float | np.integer | np.floating) and -1e38 < x < 1e38 for x in numbers
    )
    require(valid, f"{field} is a finite number, or one for each channel, not {value!r}")
    return tuple(map(float, numbers))


def picture_layout(shape: Sequence[object]) -> str | None:
    """The order of an input's axes, if it can take a picture. What is no integer is a free size."""
    layouts = {2: ["HW"], 3: ["HWC", "CHW"], 4: ["NHWC", "NCHW"]}.get(len(shape), [])
    sizes = [size if isinstance(size, int) else None for size in shape]
    for channels in ((1, 3), (None,)):
        for layout in layouts:
            if "C" not in layout or sizes[layout.index("C")] in channels:
                return layout
    return None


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
