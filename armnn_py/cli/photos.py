"""Photos, from picture files and from arrays of pixels, to input tensors."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..core.picture import LUMA, Fitting, Picture, picture_layout
from ..runtime.arguments import TensorSpec
from .scaling import scaled_pixels, scaling

if TYPE_CHECKING:
    from PIL import Image

FITTED = {"stretch": "resized", "letterbox": "letterboxed", "crop": "cropped"}
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEAD_BYTES = 1024  # binary formats have a zero among these, and text has none
_WITH_PARTS = ("MPO", "PSD")  # their further frames are one picture's previews or layers
_OVERSHOOT = 0.25  # of the range, which sharpening and resampling leave in a float picture
_DARKEST = 32  # a float picture with nothing brighter is unlikely to be on a scale of 255


class Photo(NamedTuple):
    """A picture at its own resolution, and how it goes into an input."""

    pixels: np.ndarray  # RGB or grey
    picture: Picture  # with its input and size
    shape: tuple[int, ...]  # of the frame, which for NV12 is not that of the pixels

    @property
    def seen(self) -> tuple[int, int]:
        """The input's width and height."""
        assert self.picture.size
        return self.picture.size[1], self.picture.size[0]

    @property
    def fitting(self) -> Fitting:
        return self.picture.fitting(self.shape)

    @property
    def image(self) -> Image.Image:
        """The part that the model sees."""
        from PIL import Image

        left, top, right, bottom = shown = self.fitting.shown
        size = max(round(right - left), 1), max(round(bottom - top), 1)
        return Image.fromarray(self.pixels).convert("RGB").resize(size, Image.Resampling.BILINEAR, shown)


def picture_suffixes() -> set[str]:
    try:
        from PIL import Image
    except ImportError:  # with numpy alone, opening one of these says what to install
        return {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def open_photo(path: Path) -> tuple[Image.Image, int] | None:
    """Gives the first frame as upright 8-bit RGB and the count of frames, or None if this is no picture."""
    # Pillow knows some formats by a few letters, so it would claim a table headed "BMI" or "width in cm".
    with path.open("rb") as file:
        if b"\0" not in file.read(_HEAD_BYTES) and path.suffix.lower() not in picture_suffixes():
            return None
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(path) as stored:
            photo = ImageOps.exif_transpose(stored)
            frames = 1 if stored.format in _WITH_PARTS else getattr(stored, "n_frames", 1)
    except UnidentifiedImageError:
        return _deep_colour_tiff(path)
    except Exception as error:  # a damaged file raises whatever its decoder does
        raise InvalidArgumentError(f"the picture {path} cannot be read: {error}") from None
    if photo.mode.startswith(("I", "F")):  # deep grey, which `convert` would clip
        photo = Image.fromarray(_eight_bits(np.asarray(photo), path))
    return (photo.convert("RGBA") if photo.mode == "P" else photo).convert("RGB"), frames


def _deep_colour_tiff(path: Path) -> tuple[Image.Image, int] | None:
    """Pillow has no mode for colours as floats."""
    with path.open("rb") as file:
        if file.read(4) not in _TIFF:
            return None
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            values, frames = tiff.asarray(key=0), len(tiff.pages)
    except Exception as error:
        raise InvalidArgumentError(f"the picture {path} cannot be read: {error}") from None
    images = images_in(_eight_bits(values, path))
    require(len(images) == 1, f"the picture {path} has the shape {values.shape}, which is not grey or RGB")
    return images[0], frames


def _eight_bits(values: np.ndarray, path: Path) -> np.ndarray:
    """Floats and 32-bit integers have no fixed range, so their values must tell it."""
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    if values.dtype.kind != "f":
        require(
            low >= 0 and high <= 0xFFFF, f"the picture {path} has values from {low} to {high}, beyond 16 bits"
        )
        return (values if values.dtype.itemsize != 2 and high <= 0xFF else values >> 8).astype(np.uint8)
    for white, least in ((1, 0), (255, _DARKEST)):
        if low >= -_OVERSHOOT * white and least <= high <= (1 + _OVERSHOOT) * white:
            return np.rint(values.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)
    raise InvalidArgumentError(
        f"the picture {path} has floats from {low:g} to {high:g}, so it is unclear which is white: "
        "scale it to 0..1, or give the model's values as a .npy"
    )


def images_in(pixels: np.ndarray) -> list[Image.Image]:
    """The pictures in uint8 of shape HW, HWC, CHW, NHWC or NCHW. Any other shape has none."""
    from PIL import Image

    frames = (
        pixels[np.newaxis, ..., np.newaxis]
        if pixels.ndim == 2
        else pixels[(np.newaxis,) * (pixels.ndim == 3)]
    )
    if frames.ndim != 4 or not frames.size:
        return []
    if frames.shape[3] not in (1, 3) and frames.shape[1] in (1, 3):
        frames = frames.transpose(0, 2, 3, 1)
    if frames.shape[3] not in (1, 3, 4):
        return []
    return [Image.fromarray(f[..., 0] if f.shape[2] == 1 else f[..., :3]).convert("RGB") for f in frames]


def as_tensor(
    images: list[Image.Image], spec: TensorSpec, args: argparse.Namespace
) -> tuple[np.ndarray, Photo, str]:
    """For a model that takes no frames. Gives its input, the first photo, and what was done in words."""
    if (layout := picture_layout(spec.shape)) is None:
        raise InvalidArgumentError(f"input {spec.name!r} of shape {spec.shape} does not take a picture")
    sizes, first = dict(zip(layout, spec.shape, strict=True)), np.asarray(images[0])
    height, width = sizes["H"] or first.shape[0], sizes["W"] or first.shape[1]
    channels = sizes.get("C", 1) or 3
    normalization, rule = scaling(spec, channels, args)
    mean, std = normalization or (None, None)
    picture = Picture(args.fit or "stretch", mean=mean, std=std, input=spec.name, size=(height, width))
    picture = picture._replace(model_colors="BGR") if args.bgr and channels == 3 else picture
    photo = Photo(first, picture, first.shape)
    pixels = np.stack([_resized(x.convert("L") if channels == 1 else x, photo) for x in images])
    colors = "grey" if channels == 1 else picture.model_colors
    words = f"{FITTED[picture.fit]} to {width}x{height} {colors}, {rule}"
    return _arranged(scaled_pixels(pixels, spec, picture), layout, spec), photo, words


def _resized(image: Image.Image, photo: Photo) -> np.ndarray:
    from PIL import Image

    (shown, filled), picture = photo.fitting, photo.picture
    left, top, right, bottom = map(int, filled)
    pixels = np.full((*photo.seen[::-1], len(image.getbands())), picture.padding, np.uint8)
    inner = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, shown)
    pixels[top:bottom, left:right] = np.atleast_3d(np.asarray(inner))
    return pixels[..., ::-1] if picture.model_colors == "BGR" else pixels


def as_frame(pixels: np.ndarray, picture: Picture, is_raw: bool) -> tuple[np.ndarray, Photo, str]:
    """For a model that takes frames. Raw pixels are in the picture's own colours, and others RGB."""
    if is_raw:
        require(pixels.ndim in (2, 3) and pixels.size, f"an array of shape {pixels.shape} is not one frame")
        frame, height = pixels, picture.frame_size(pixels.shape)[0]
        channels = np.atleast_3d(frame)[:height]
        pixels = {"RGB": channels, "BGR": channels[..., ::-1]}.get(picture.colors, channels[..., 0])
    elif picture.colors == "grey":
        frame = (pixels @ np.array(LUMA, np.float32)).round().astype(np.uint8)
    else:
        problem = f"the model takes {picture.colors} frames: give one as a .npy, or compile it for RGB"
        require(picture.colors in ("RGB", "BGR"), problem)
        frame = pixels[..., ::-1] if picture.colors == "BGR" else pixels
    height, width = picture.size or (0, 0)
    words = f"{FITTED[picture.fit]} to {width}x{height} and scaled by the model"
    return frame, Photo(pixels, picture, frame.shape), words


def _arranged(frames: np.ndarray, layout: str, spec: TensorSpec) -> np.ndarray:
    """NHWC values in the input's layout. One picture is repeated over a fixed batch."""
    frames = (
        frames[..., 0] if layout == "HW" else frames if layout[-1] == "C" else frames.transpose(0, 3, 1, 2)
    )
    if layout[0] != "N":
        require(
            len(frames) == 1,
            f"input {spec.name!r} of shape {spec.shape} takes one picture, not {len(frames)}",
        )
        return frames[0]
    return np.repeat(frames, (spec.shape[0] or 1) if len(frames) == 1 else 1, axis=0)
