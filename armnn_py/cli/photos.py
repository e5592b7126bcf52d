"""Photos to input tensors, and label files to class names."""

from __future__ import annotations

import argparse
import codecs
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InvalidArgumentError, require
from ..runtime.arguments import TensorSpec

if TYPE_CHECKING:
    from PIL import Image

_NUMBERED = re.compile(r"\s*(\d+)(?:\s*[:,.;)]\s*|\s+)(\S.*)")


def open_photo(path: Path) -> Image.Image | None:
    """Upright 8-bit RGB without alpha, or None if the file is no picture."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(path) as stored:
            photo = ImageOps.exif_transpose(stored)
    except UnidentifiedImageError:
        return None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InvalidArgumentError(f"the picture {path} cannot be read: {error}") from None
    if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        photo = Image.fromarray((np.asarray(photo).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    return (photo.convert("RGBA") if photo.mode == "P" else photo).convert("RGB")


def _layout(spec: TensorSpec) -> str:
    layouts = {2: ["HW"], 3: ["HWC", "CHW"], 4: ["NHWC", "NCHW"]}.get(len(spec.shape), [])
    for channels in ((1, 3), (None,)):
        for layout in layouts:
            if "C" not in layout or spec.shape[layout.index("C")] in channels:
                return layout
    raise InvalidArgumentError(f"input {spec.name!r} of shape {spec.shape} does not take a picture")


def photo_pixels(
    photo: Image.Image, spec: TensorSpec, args: argparse.Namespace
) -> tuple[np.ndarray, str, str]:
    """Gives [height, width, channels] pixels, the input's order of axes, and what was done in words."""
    from PIL import Image, ImageOps

    layout = _layout(spec)
    sizes = dict(zip(layout, spec.shape, strict=True))
    grey = sizes.get("C", 1) == 1
    size = sizes["W"] or photo.width, sizes["H"] or photo.height
    photo = photo.convert("L") if grey else photo
    bilinear = Image.Resampling.BILINEAR
    photo = ImageOps.fit(photo, size, bilinear) if args.crop else photo.resize(size, bilinear)
    pixels = np.atleast_3d(np.asarray(photo))
    colors = "grey" if grey else "BGR" if args.bgr else "RGB"
    words = f"{'cropped' if args.crop else 'resized'} to {size[0]}x{size[1]} {colors}"
    return pixels[..., ::-1] if args.bgr else pixels, layout, words


def arranged(values: np.ndarray, layout: str, spec: TensorSpec) -> np.ndarray:
    """[height, width, channels] values in the input's layout, repeated over a fixed batch."""
    values = values[..., 0] if layout == "HW" else values if layout[-1] == "C" else values.transpose(2, 0, 1)
    return np.stack([values] * (spec.shape[0] or 1)) if layout[0] == "N" else values


def read_labels(path: str, classes: int | None = None) -> dict[int, str]:
    """One label a line, with or without its number."""
    content = Path(path).read_bytes()
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    lines = re.split(r"\r\n|\r|\n", content.decode(encoding, "replace").rstrip())
    require(any(lines), f"{path} holds no labels")
    matches = [_NUMBERED.fullmatch(line) for line in lines if line.strip()]
    labels = {int(match[1]): match[2].strip() for match in matches if match}
    if len(labels) == len(matches):
        from_one = len(labels) == classes and set(labels) == set(range(1, len(labels) + 1))
        return {number - from_one: label for number, label in labels.items()}
    # ImageNet models and their label files come with and without a class 0 for the background.
    has_background = "background" in lines[0].lower()
    if classes == len(lines) + 1 == 1001 and not has_background:
        lines.insert(0, "background")
    elif classes == len(lines) - 1 and has_background:
        del lines[0]
    return {number: line.strip() for number, line in enumerate(lines)}
