"""A model's input arrays from photos, videos, sounds, numpy files and number lists."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, cast

import numpy as np

from ..backend.memory import aligned_empty
from ..core.errors import ArmnnError, InvalidArgumentError, require
from ..core.picture import Picture, picture_layout
from ..core.text_files import read_text
from ..media import video
from ..media.sound import is_wav
from ..network import Network
from ..runtime.arguments import TensorSpec, specs_of
from .compiled import CompiledModel
from .number_text import read_numbers
from .options import (
    R,
    Runnable,
    description_of,
    input_names,
    positive,
    read_network,
    split_commas,
    with_shapes,
)
from .photos import FITTED, Photo, as_frame, as_tensor, images_in, open_photo
from .scaling import stored_values
from .sounds import Sound
from .terminal import log

if TYPE_CHECKING:
    from PIL import Image

_NPY, _NPZ = b"\x93NUMPY", b"PK"
_STRIDES = (8, 16, 32, 64, 128)  # by which networks shrink a picture, and then need its sides to divide


class Series(NamedTuple):
    """A video's frames or a sound's windows, each with its time in seconds."""

    path: str
    parts: Callable[[], Iterator[tuple[float, Given]]]


class Given(NamedTuple):
    array: np.ndarray
    origin: str  # where it came from and how it was scaled, in words
    photo: Photo | None = None
    is_sound: bool = False
    series: Series | None = None  # of which this is the first part


class Job(NamedTuple, Generic[R]):
    """A network with every dimension fixed, and its inputs."""

    network: R
    given: dict[str, Given]

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: given.array for name, given in self.given.items()}

    @property
    def photo(self) -> Photo | None:
        return next((given.photo for given in self.given.values() if given.photo), None)

    @property
    def is_media(self) -> bool:
        return any(given.photo or given.is_sound for given in self.given.values())

    @property
    def is_series(self) -> bool:
        return any(given.series for given in self.given.values())


def add_input_arguments(
    parser: argparse.ArgumentParser, title: str = "inputs (seeded random data where none is given)"
) -> None:
    group = parser.add_argument_group(title)
    group.add_argument(
        "--input", nargs="+", action="extend", metavar="[NAME=]DATA",
        help="a photo, video, .wav, .npy, .npz, text file of numbers, or a list such as 1,2,3",
    )  # fmt: skip
    group.add_argument("-d", "--input-tensor-data", action="append", metavar="FILES", help="comma-separated")
    group.add_argument(
        "-i", "--input-name", action="append", metavar="NAMES", help="the order of unnamed data"
    )
    group.add_argument("-q", "--quantize-input", action="store_true", help="the numbers are real values")
    group.add_argument(
        "--mean", metavar="M[,M,M]", help="a photo becomes (pixel - mean) / std, pixels 0..255"
    )
    group.add_argument("--std", metavar="S[,S,S]", help="default: what the model states, or else both 127.5")
    group.add_argument("--bgr", action="store_true", help="give a photo's channels as blue, green, red")
    group.add_argument("--fit", choices=FITTED, help="how a photo gets the input's size (default: stretch)")
    group.add_argument("--crop", dest="fit", action="store_const", const="crop", help="--fit crop")
    group.add_argument(
        "--sample-rate", type=positive, metavar="HZ", help="what the model takes, if it does not say"
    )


def input_words(args: argparse.Namespace) -> list[str]:
    return [*(args.input or ()), *split_commas(args.input_tensor_data)]


def named_word(word: str, network: Runnable) -> tuple[str | None, str]:
    """The input that NAME=DATA names, if it does, and the data."""
    name = next((name for name in network.inputs if word.startswith(name + "=")), None)
    return name, word if name is None else word[len(name) + 1 :]


def read_job(args: argparse.Namespace) -> Job[Network]:
    return job_for(read_network(args), args)


def job_for(network: R, args: argparse.Namespace) -> Job[R]:
    if isinstance(network, CompiledModel) and not input_words(args):
        network = cast(R, network.smallest())
    specs = {spec.name: spec for spec in specs_of(network.inputs)}
    args = argparse.Namespace(**vars(args), description=description_of(network))
    given: dict[str, Given] = {}
    unnamed = []
    for name, word in (named_word(word, network) for word in input_words(args)):
        if name is not None:
            given[name] = _read(word, specs[name], args)
        elif _starts_with(word, _NPZ):
            given |= _read_archive(word, specs, args)
        else:
            unnamed.append(word)
    waiting = [name for name in input_names(args, network) if name not in given]
    require(len(unnamed) <= len(waiting), f"too many inputs are given: the model takes {list(specs)}")
    given |= {name: _read(word, specs[name], args) for name, word in zip(waiting, unnamed, strict=False)}
    absent = [name for name in specs if name not in given]
    require(not (given and absent), f"no data is given for the input(s) {absent}")
    rng = np.random.default_rng(0)
    given = {
        name: given.get(name) or Given(random_input(spec, rng), "random") for name, spec in specs.items()
    }
    shapes = {name: entry.array.shape for name, entry in given.items()}
    if all(shapes[name] == spec.shape for name, spec in specs.items()):
        return Job(network, given)
    try:
        return Job(with_shapes(network, shapes), given)
    except InvalidArgumentError as error:
        free = [name for name, spec in specs.items() if None in spec.shape]
        if not free or not all(_agrees(shapes[name], spec) for name, spec in specs.items()):
            raise
        sizes = " with ".join(_size_in_words(name, given[name]) for name in free)
        advice = _size_that_fits(network, specs, given)
        raise InvalidArgumentError(f"the model does not take {sizes}{advice}. The cause: {error}") from None


def _agrees(shape: tuple[int, ...], spec: TensorSpec) -> bool:
    return len(shape) == len(spec.shape) and all(
        b in (None, a) for a, b in zip(shape, spec.shape, strict=True)
    )


def _size_in_words(name: str, given: Given) -> str:
    picture = " (a picture of {}x{})".format(*given.photo.seen) if given.photo else ""
    return f"input {name!r} of shape {list(given.array.shape)}{picture}"


def _size_that_fits(network: Runnable, specs: dict[str, TensorSpec], given: dict[str, Given]) -> str:
    """Advice, if rounding the pictures' free sides helps."""
    photos = {name: picture_layout(specs[name].shape) or "" for name, entry in given.items() if entry.photo}
    for stride in _STRIDES if photos else ():
        shapes = {name: entry.array.shape for name, entry in given.items()}
        for name, layout in photos.items():
            shapes[name] = tuple(
                max(round(size / stride), 1) * stride if axis in "HW" and not fixed else size
                for axis, size, fixed in zip(layout, shapes[name], specs[name].shape, strict=True)
            )
        with contextlib.suppress(ArmnnError):
            with_shapes(network, shapes)
            flags = (f"--input-shape {name}={','.join(map(str, shapes[name]))}" for name in photos)
            return f"; {' '.join(flags)} resizes it to a size that fits"
    return ""


def random_input(spec: TensorSpec, rng: np.random.Generator) -> np.ndarray:
    """Plain integers are ones, which suits indices and masks alike."""
    shape = tuple(1 if size is None else size for size in spec.shape)
    if None in spec.shape:
        log.warning("input %r has free dimensions: using %s; --input-shape sets them", spec.name, shape)
    array = aligned_empty(math.prod(shape) * spec.dtype.itemsize).view(spec.dtype).reshape(shape)
    if spec.dtype.kind == "f":
        array[...] = rng.random(shape, np.float32) * 2 - 1
    elif spec.dtype.kind in "iu" and spec.dtype.itemsize <= 2:
        limits = np.iinfo(spec.dtype)
        array[...] = rng.integers(limits.min, limits.max, shape, spec.dtype, endpoint=True)
    else:
        array[...] = 1
    return array


def _starts_with(path: str, magic: bytes) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def _numpy_file(path: str) -> dict[str, np.ndarray]:
    try:
        with open(path, "rb") as file:
            stored = np.load(file, allow_pickle=False)
            arrays = {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile) as error:
        raise InvalidArgumentError(f"{path} cannot be read as numpy arrays: {error}") from None
    return {name: np.asarray(array) for name, array in arrays.items()}


def _read_archive(path: str, specs: dict[str, TensorSpec], args: argparse.Namespace) -> dict[str, Given]:
    arrays = _numpy_file(path)
    require("[Content_Types].xml" not in arrays, f"{path} is a spreadsheet or a document: save it as CSV")
    unnamed = len(arrays) == 1 or all(re.fullmatch(r"arr_\d+", name) for name in arrays)
    if unnamed and len(arrays) == len(specs):
        arrays = dict(zip(specs, arrays.values(), strict=True))
    require(arrays.keys() & specs.keys(), f"{path} holds {list(arrays)}, but the inputs are {list(specs)}")
    return {name: _from_array(arrays[name], path, specs[name], args) for name in specs if name in arrays}


def _read(word: str, spec: TensorSpec, args: argparse.Namespace) -> Given:
    if not os.path.exists(word):
        is_name = re.search(r"[/\\]|\.[^\W\d]\w+$", word) or not re.search(r"(?i)\d|nan|inf|true|false", word)
        require(not is_name, f"{word!r:.200} is neither a file nor a list of numbers")
        return Given(_fitted(read_numbers(word, spec, f"{word!r:.60}"), spec, args), "a list of numbers")
    require(not os.path.isdir(word), f"{word} is a folder, which only `run` takes")
    if _starts_with(word, _NPZ):
        return _read_archive(word, {spec.name: spec}, args)[spec.name]
    if _starts_with(word, _NPY):
        return _from_array(_numpy_file(word)[""], word, spec, args)
    if os.path.isfile(word) and is_wav(word):
        return _from_sound(word, spec, args)
    if video.is_video(word):
        return _from_video(word, spec, args)
    if os.path.isfile(word) and (opened := open_photo(Path(word))):
        image, frames = opened
        if frames > 1:
            log.warning("%s has %d frames, and only the first is used", word, frames)
        return _from_images([image], word + f" (frame 1 of {frames})" * (frames > 1), spec, args)
    text = read_text(word, "a picture, a video, a WAV file, a numpy file or a list of numbers")
    return _from_array(read_numbers(text, spec, word), word, spec, args)


def _from_sound(path: str, spec: TensorSpec, args: argparse.Namespace) -> Given:
    sound = Sound(path, spec, args)

    def parts() -> Iterator[tuple[float, Given]]:
        return (
            (seconds, Given(samples, sound.origin, is_sound=True)) for seconds, samples in sound.windows()
        )

    return _first_of(Series(path, parts), args) if sound.count > 1 else next(parts())[1]


def _from_video(path: str, spec: TensorSpec, args: argparse.Namespace) -> Given:
    def parts() -> Iterator[tuple[float, Given]]:
        for seconds, pixels in video.frames(path):
            if picture := _picture_of(spec, args):
                yield seconds, _from_frame(pixels, path, picture, is_raw=False)
            else:
                yield seconds, _from_images(images_in(pixels), path, spec, args)

    return _first_of(Series(path, parts), args)


def _first_of(series: Series, args: argparse.Namespace) -> Given:
    if not getattr(args, "takes_series", False):
        log.warning("only the start of %s is used; `run` takes all of it", series.path)
    return next(series.parts())[1]._replace(series=series)


def _picture_of(spec: TensorSpec, args: argparse.Namespace) -> Picture | None:
    """If this input takes frames, as one of a compiled file may."""
    picture = args.description.picture
    return picture if picture and picture.input == spec.name else None


def _from_frame(pixels: np.ndarray, origin: str, picture: Picture, is_raw: bool) -> Given:
    frame, photo, words = as_frame(pixels, picture, is_raw)
    return Given(frame, f"{origin}, {words}", photo)


def _from_array(array: np.ndarray, origin: str, spec: TensorSpec, args: argparse.Namespace) -> Given:
    """For an input that takes pictures, uint8 is pixels. Other types are so only with --mean or --std."""
    if picture := _picture_of(spec, args):
        return _from_frame(array, origin, picture, is_raw=True)
    takes_pictures = len(spec.shape) > 2 and picture_layout(spec.shape) and not args.quantize_input
    if (
        takes_pictures
        and (spec.dtype.kind == "f" or spec.dtype in (np.int8, np.uint8))
        and _are_pixels(array)
    ):
        said = args.mean is not None or args.std is not None
        as_stored = spec.dtype == np.uint8 and _agrees(
            (1,) * (len(spec.shape) - array.ndim) + array.shape, spec
        )
        if said or (array.dtype == np.uint8 and not as_stored):
            pixels = (_shaped(array, spec) if array.ndim == 1 else array).astype(np.uint8)
            if pixels.ndim == 3 and len(spec.shape) == 4 and 1 in (spec.shape[1], spec.shape[3]):
                pixels = pixels if pixels.shape[2] in (1, 3, 4) else pixels[..., np.newaxis]  # grey ones
            if images := images_in(pixels):
                return _from_images(images, origin, spec, args)
        elif spec.dtype.kind == "f" and array.max() > 127:
            log.warning(
                "%s looks like pixels from 0 to 255 and is not scaled; --mean and --std do that", origin
            )
    return Given(_fitted(array, spec, args), origin)


def _are_pixels(array: np.ndarray) -> bool:
    valid = array.size and array.dtype.kind in "iuf" and array.min() >= 0 and array.max() <= 255
    return bool(valid) and np.array_equal(array, array.astype(np.uint8))


def _from_images(images: list[Image.Image], origin: str, spec: TensorSpec, args: argparse.Namespace) -> Given:
    if picture := _picture_of(spec, args):
        return _from_frame(np.asarray(images[0]), origin, picture, is_raw=False)
    values, photo, words = as_tensor(images, spec, args)
    return Given(values, f"{origin}, {words}", photo)


def _fitted(array: np.ndarray, spec: TensorSpec, args: argparse.Namespace) -> np.ndarray:
    """Converts the type where no value changes."""
    require(array.dtype.kind in "biuf", f"input {spec.name!r} takes numbers, not {array.dtype}")
    with np.errstate(all="ignore"):
        quantize = args.quantize_input and spec.quantization is not None
        stored = stored_values(array, spec) if quantize else array.astype(spec.dtype)
    if not (quantize or spec.dtype.kind == "f" or np.array_equal(stored, array)):
        hint = "; --quantize-input takes real values" if spec.quantization else ""
        raise InvalidArgumentError(
            f"input {spec.name!r} has dtype {spec.dtype}, which these values do not fit{hint}"
        )
    return _shaped(stored, spec)


def _shaped(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """Restores the axes that a flat or squeezed array lacks."""
    missing = len(spec.shape) - array.ndim
    if array.ndim == 1 and missing:
        free = [axis for axis, size in enumerate(spec.shape) if size is None][-1:]
        shape = [-1 if axis in free else 1 if size is None else size for axis, size in enumerate(spec.shape)]
        try:
            return array.reshape(shape)
        except ValueError:
            raise InvalidArgumentError(
                f"{array.size} numbers do not fill input {spec.name!r} of shape {spec.shape}"
            ) from None
    return array[(np.newaxis,) * missing] if missing > 0 else array
