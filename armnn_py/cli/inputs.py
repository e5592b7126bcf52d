"""A model's input arrays from photos, numpy files and number lists."""

from __future__ import annotations

import argparse
import math
import os
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..backend.memory import aligned_empty
from ..errors import InvalidArgumentError, require
from ..network import Network
from ..runtime.arguments import TensorSpec, specs_of
from .options import input_names, read_network, split_commas, with_shapes
from .photos import arranged, open_photo, photo_pixels
from .terminal import log

_NPY, _NPZ = b"\x93NUMPY", b"PK"


class Given(NamedTuple):
    array: np.ndarray
    origin: str  # where it came from and how it was scaled, in words
    is_photo: bool = False


class Job(NamedTuple):
    """A network with every dimension fixed, and its inputs."""

    network: Network
    given: dict[str, Given]

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: given.array for name, given in self.given.items()}


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs (seeded random data where none is given)")
    group.add_argument(
        "--input", nargs="+", action="extend", metavar="[NAME=]DATA",
        help="a photo, .npy, .npz, text file of numbers, or a list such as 1,2,3",
    )  # fmt: skip
    group.add_argument("-d", "--input-tensor-data", action="append", metavar="FILES", help="comma-separated")
    group.add_argument(
        "-i", "--input-name", action="append", metavar="NAMES", help="the order of unnamed data"
    )
    group.add_argument("-q", "--quantize-input", action="store_true", help="the numbers are real values")
    group.add_argument(
        "--mean", metavar="M[,M,M]", help="a photo becomes (pixel - mean) / std, pixels 0..255"
    )
    group.add_argument("--std", metavar="S[,S,S]", help="float inputs default to mean 127.5 and std 127.5")
    group.add_argument("--bgr", action="store_true", help="give a photo's channels as blue, green, red")
    group.add_argument("--crop", action="store_true", help="crop a photo's centre instead of stretching it")


def read_job(args: argparse.Namespace) -> Job:
    network = read_network(args)
    specs = {spec.name: spec for spec in specs_of(network.inputs)}
    given: dict[str, Given] = {}
    unnamed = []
    for word in [*(args.input or ()), *split_commas(args.input_tensor_data)]:
        name = next((name for name in specs if word.startswith(name + "=")), None)
        if name is not None:
            given[name] = _read(word[len(name) + 1 :], specs[name], args)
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
    return Job(with_shapes(network, {name: entry.array.shape for name, entry in given.items()}), given)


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
    unnamed = len(arrays) == 1 or all(re.fullmatch(r"arr_\d+", name) for name in arrays)
    if unnamed and len(arrays) == len(specs):
        arrays = dict(zip(specs, arrays.values(), strict=True))
    require(arrays.keys() & specs.keys(), f"{path} holds {list(arrays)}, but the inputs are {list(specs)}")
    return {name: Given(_fitted(arrays[name], specs[name], args), path) for name in specs if name in arrays}


def _read(word: str, spec: TensorSpec, args: argparse.Namespace) -> Given:
    if not os.path.exists(word):
        problem = f"{word!r:.200} is neither a file nor a list of numbers"
        return Given(_fitted(_numbers(word, problem), spec, args), "a list of numbers")
    if _starts_with(word, _NPZ):
        return _read_archive(word, {spec.name: spec}, args)[spec.name]
    if _starts_with(word, _NPY):
        return Given(_fitted(_numpy_file(word)[""], spec, args), word)
    if os.path.isfile(word) and (photo := open_photo(Path(word))):
        pixels, layout, resized = photo_pixels(photo, spec, args)
        values, scaled = _scaled(pixels, spec, args)
        return Given(arranged(values, layout, spec), f"{word}, {resized}, {scaled}", is_photo=True)
    problem = f"{word} is not a picture, a numpy file or a list of numbers"
    return Given(_fitted(_numbers(Path(word).read_text("utf-8-sig", "replace"), problem), spec, args), word)


def _numbers(text: str, problem: str) -> np.ndarray:
    words = re.sub(r"[,;\[\]]", " ", text).split()
    require(words, problem)
    for dtype in (np.int64, np.float64):
        try:
            return np.array(words, dtype)
        except (OverflowError, ValueError):
            continue
    raise InvalidArgumentError(problem)


def _scaled(pixels: np.ndarray, spec: TensorSpec, args: argparse.Namespace) -> tuple[np.ndarray, str]:
    mean, std = args.mean, args.std
    if mean is None and std is None:
        if spec.dtype == np.int8:
            return (pixels.astype(np.int16) - 128).astype(np.int8), "pixel - 128"
        if spec.dtype.kind != "f" and spec.dtype != np.int16:
            return pixels.astype(spec.dtype), "pixels as they are"
        mean = std = "127.5"
    mean, std = mean or "0", std or "1"
    problem = f"--mean and --std take one number or {pixels.shape[-1]}, and std is not 0"
    means, stds = _numbers(mean, problem), _numbers(std, problem)
    require({means.size, stds.size} <= {1, pixels.shape[-1]} and stds.all(), problem)
    words = f"(pixel - {mean}) / {std}" + (", quantized" if spec.quantization else "")
    return _stored((pixels - means) / stds, spec), words


def _stored(real: np.ndarray, spec: TensorSpec) -> np.ndarray:
    if spec.quantization is None:
        return real.astype(spec.dtype)
    require(
        spec.quantization.axis is None, f"input {spec.name!r} has one scale a channel: give stored values"
    )
    steps = np.nan_to_num(real / spec.quantization.scale)
    codes = np.trunc(steps + np.copysign(0.5, steps)) + spec.quantization.offset
    return codes.clip(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max).astype(spec.dtype)


def _fitted(array: np.ndarray, spec: TensorSpec, args: argparse.Namespace) -> np.ndarray:
    """Converts the type where no value changes, and restores axes that a flat or squeezed array lacks."""
    require(array.dtype.kind in "biuf", f"input {spec.name!r} takes numbers, not {array.dtype}")
    with np.errstate(all="ignore"):
        quantize = args.quantize_input and spec.quantization is not None
        stored = _stored(array, spec) if quantize else array.astype(spec.dtype)
    if not (quantize or spec.dtype.kind == "f" or np.array_equal(stored, array)):
        hint = "; --quantize-input takes real values" if spec.quantization else ""
        raise InvalidArgumentError(
            f"input {spec.name!r} has dtype {spec.dtype}, which these values do not fit{hint}"
        )
    missing = len(spec.shape) - array.ndim
    if array.ndim == 1 and missing:
        free = [axis for axis, size in enumerate(spec.shape) if size is None][-1:]
        shape = [-1 if axis in free else 1 if size is None else size for axis, size in enumerate(spec.shape)]
        try:
            return stored.reshape(shape)
        except ValueError:
            raise InvalidArgumentError(
                f"{array.size} numbers do not fill input {spec.name!r} of shape {spec.shape}"
            ) from None
    return stored[(np.newaxis,) * missing] if missing > 0 else stored
