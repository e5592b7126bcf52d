"""Pixels and real numbers to the values that an input stores."""

from __future__ import annotations

import argparse
import re

import numpy as np

from ..core.description import Normalization
from ..core.errors import InvalidArgumentError, require
from ..core.picture import Picture
from ..runtime.arguments import TensorSpec


def scaling(spec: TensorSpec, channels: int, args: argparse.Namespace) -> tuple[Normalization | None, str]:
    """The flags', or else the model's, and the rule in words. None where pixels are the stored values."""
    mean, std, origin = args.mean, args.std, ""
    problem = f"--mean and --std take one number or {channels}, and std is not 0"
    if mean is None and std is None:
        stated = args.description.normalizations.get(spec.name)
        if stated and stated.changes_pixels(spec.dtype, spec.quantization):
            mean, std = (",".join(str(np.float32(x)).removesuffix(".0") for x in each) for each in stated)
            origin = " as the model states"
            problem = f"the model's own mean {mean} and std {std} do not fit its input: give --mean and --std"
        elif spec.dtype.kind != "f" and spec.dtype != np.int16:
            return None, "pixel - 128" if spec.dtype == np.int8 else "pixels as they are"
        elif args.description.damage:
            raise args.description.damage_error("mean and deviation", "give --mean and --std")
        else:
            mean = std = "127.5"
    mean, std = mean or "0", std or "1"
    means, stds = _numbers(mean, problem), _numbers(std, problem)
    require({len(means), len(stds)} <= {1, channels} and all(stds), problem)
    words = f"(pixel - {mean}) / {std}{origin}" + (", quantized" if spec.quantization else "")
    return Normalization(means, stds), words


def scaled_pixels(pixels: np.ndarray, spec: TensorSpec, picture: Picture) -> np.ndarray:
    if picture.mean is None:
        return (pixels.astype(np.int16) - 128 * (spec.dtype == np.int8)).astype(spec.dtype)
    return stored_values((pixels - np.asarray(picture.mean)) / np.asarray(picture.std), spec)


def _numbers(text: str, problem: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, re.sub(r"[,;\[\]]", " ", text).split()))
    except ValueError:
        raise InvalidArgumentError(problem) from None


def stored_values(real: np.ndarray, spec: TensorSpec) -> np.ndarray:
    if spec.quantization is None:
        return real.astype(spec.dtype)
    require(
        spec.quantization.axis is None, f"input {spec.name!r} has one scale a channel: give stored values"
    )
    steps = np.nan_to_num(real / spec.quantization.scale)
    codes = np.trunc(steps + np.copysign(0.5, steps)) + spec.quantization.offset
    return codes.clip(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max).astype(spec.dtype)
