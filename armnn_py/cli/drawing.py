"""Outputs as pictures: masks, images, and boxes or classes drawn on the photo."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ..core.errors import InvalidArgumentError, require
from ..media.boxes import Detection
from ..media.labels import Labels
from .photos import Photo
from .terminal import printable

_MOST_STRETCH = 3  # between an output's proportions and those of the photo that it is a map of
_MOST_CLASSES_IN_BYTES = 200  # one channel of uint8 that goes higher is taken as grey
_MOST_IN_LEGEND = 12
_OPACITY = 0.6


class Plane(NamedTuple):
    """An output that has a value for each pixel."""

    values: np.ndarray  # [height, width] class numbers, or else [height, width, 1 or 3] uint8
    class_count: int | None = None  # known if the output has a score for each

    @property
    def has_classes(self) -> bool:
        return self.values.ndim == 2


def as_plane(name: str, output: np.ndarray, photo: Photo | None, has_labels: bool) -> Plane:
    """`output` holds real values. Of a batch, the first is taken."""
    values = _channels_last(name, output, photo)
    channels = values.shape[2]
    is_grey = values.dtype == np.uint8 and values.max() > _MOST_CLASSES_IN_BYTES
    if channels == 1 and values.dtype.kind in "biu" and values.min() >= 0 and not is_grey:
        return Plane(values[..., 0].astype(np.int64))
    if channels not in (1, 3) or (
        channels == 3 and (has_labels or np.allclose(values.sum(axis=2), 1, atol=0.02))
    ):
        return Plane(values.argmax(axis=2), channels)
    return Plane(values if values.dtype == np.uint8 else _brightness(values))


def _channels_last(name: str, output: np.ndarray, photo: Photo | None) -> np.ndarray:
    """The axes whose proportions are nearest to the photo's are the height and the width."""
    values = output[0] if output.ndim == 4 and output.size else output
    forms = [values, values.transpose(1, 2, 0)] if values.ndim == 3 else [values[..., np.newaxis]]
    width, height = photo.seen if photo else (1, 1)

    def stretch(form: np.ndarray) -> float:
        return abs(math.log(form.shape[1] * height / (form.shape[0] * width)))

    forms = [form for form in forms if form.ndim == 3 and form.size and min(form.shape[:2]) > 1]
    forms = [form for form in forms if not photo or stretch(form) <= math.log(_MOST_STRETCH)]
    if not forms:
        raise InvalidArgumentError(
            f"output {name!r} of shape {list(output.shape)} is not a picture or a mask; "
            "for a detector's boxes, --boxes gives their order"
        )
    return min(
        forms, key=lambda form: (stretch(form) if photo else form.shape[2] not in (1, 3), stretch(form))
    )


def _brightness(values: np.ndarray) -> np.ndarray:
    """The first of the usual ranges that holds nearly all values, or else their own."""
    finite = values[np.isfinite(values)].astype(np.float64)
    low, high = np.percentile(finite, (1, 99)) if finite.size else (0, 1)
    usual = [(0, 1), (-1, 1), *[(0, 255)] * (values.shape[2] == 3)]
    holding = (r for r in usual if low >= r[0] - (r[1] - r[0]) / 10 and high <= r[1] + (r[1] - r[0]) / 10)
    black, white = next(holding, None) or (finite.min(), finite.max())
    shares = np.nan_to_num((values.astype(np.float64) - black) / (white - black or 1)).clip(0, 1)
    return np.rint(shares * 255).astype(np.uint8)


def _colour(number: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep the hues of nearby numbers apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((number - 1) * 0.618034 % 1, 0.85, 0.95))


def picture(plane: Plane) -> Image.Image:
    """Up to 256 classes give a palette picture, whose pixels are the class numbers. Class 0 is black."""
    if not plane.has_classes:
        return Image.fromarray(plane.values.squeeze(2) if plane.values.shape[2] == 1 else plane.values)
    if plane.values.max() < 256:
        image = Image.fromarray(plane.values.astype(np.uint8))
        image.putpalette([0, 0, 0, *(part for number in range(1, 256) for part in _colour(number))])
        return image
    present, places = np.unique(plane.values, return_inverse=True)
    colours = np.array([_colour(number) if number else (0, 0, 0) for number in present.tolist()], np.uint8)
    return Image.fromarray(colours[places.reshape(plane.values.shape)])


def with_mask(photo: Photo, plane: Plane, labels: Labels) -> Image.Image:
    """Class 0 leaves the photo as it is. One channel is taken as how sure the model is of each pixel."""
    shown, nearest = photo.image, Image.Resampling.NEAREST
    size, plane = shown.size, _without_bars(plane, photo)
    if not plane.has_classes:
        require(plane.values.shape[2] == 1, "the output is a picture, not a mask: --output writes it")
        cover = picture(plane).resize(size, Image.Resampling.BILINEAR).point(lambda v: round(v * _OPACITY))
        return Image.composite(Image.new("RGB", size, _colour(1)), shown, cover)
    cover = Image.fromarray(np.where(plane.values, 255 * _OPACITY, 0).astype(np.uint8)).resize(size, nearest)
    image = Image.composite(picture(plane).convert("RGB").resize(size, nearest), shown, cover)
    write, line = _writer(image), 0.0
    present, areas = np.unique(plane.values[plane.values > 0], return_counts=True)
    for number in present[np.argsort(-areas)][:_MOST_IN_LEGEND].tolist():
        line = write((0, line), labels.get(number, f"class {number}"), number)
    return image


def _without_bars(plane: Plane, photo: Photo) -> Plane:
    """The part that a letterbox has filled with the photo."""
    corners = np.reshape(photo.fitting.filled, (2, 2)) / photo.seen * plane.values.shape[1::-1]
    (left, top), (right, bottom) = np.floor(corners[0]).astype(int), np.ceil(corners[1]).astype(int)
    return plane._replace(values=plane.values[top:bottom, left:right])


def with_boxes(photo: Photo, found: Sequence[Detection]) -> Image.Image:
    image = photo.image.copy()
    canvas, write, thickness = ImageDraw.Draw(image), _writer(image), max(2, min(image.size) // 150)
    for label, score, box, number in reversed(found):  # the best ends up on top
        corners = (np.reshape(box, (2, 2)) - photo.fitting.shown[:2]).clip(0, np.subtract(image.size, 1))
        canvas.rectangle(corners.ravel().tolist(), None, _colour(number + 1), thickness)
        write(corners[0].tolist(), f"{label or f'class {number}'} {score:.2f}", number + 1)
    return image


def _writer(image: Image.Image) -> Callable[[Sequence[float], str, int], float]:
    """Writes a caption on a patch of a class's colour, and gives the patch's bottom."""
    canvas, size = ImageDraw.Draw(image), max(11, min(image.size) // 28)

    def write(corner: Sequence[float], text: str, number: int) -> float:
        (left, top), text = corner, printable(text)
        right, bottom = left + canvas.textlength(text, font_size=size) + 6, top + size * 1.3
        canvas.rectangle((left, top, right, bottom), _colour(number))
        canvas.text((left + 3, top), text, "black", font_size=size)
        return bottom

    return write
