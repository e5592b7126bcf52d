"""Pixels and real numbers to the values that an input stores."""

from __future__ import annotations

import argparse
import re

import numpy as np

from ..core.description import Normalization
from ..core.errors import InvalidArgumentError, require
from ..runtime.arguments import TensorSpec


def scaled_pixels(pixels: np.ndarray, spec: TensorSpec, args: argparse.Namespace) -> tuple[np.ndarray, str]:
    """Gives the values, and their rule in words. The flags come first, then what the model states."""
    mean, std, origin = args.mean, args.std, ""
    problem = f"--mean and --std take one number or {pixels.shape[-1]}, and std is not 0"
    if mean is None and std is None:
        stated = args.normalizations.get(spec.name)
        if stated and _needs_scaling(stated, spec):
            mean, std = (",".join(str(np.float32(x)).removesuffix(".0") for x in each) for each in stated)
            origin = " as the model states"
            problem = f"the model's own mean {mean} and std {std} do not fit its input: give --mean and --std"
        elif spec.dtype == np.int8:
            return (pixels.astype(np.int16) - 128).astype(np.int8), "pixel - 128"
        elif spec.dtype.kind != "f" and spec.dtype != np.int16:
            return pixels.astype(spec.dtype), "pixels as they are"
        else:
            mean = std = "127.5"
    mean, std = mean or "0", std or "1"
    means, stds = _numbers(mean, problem), _numbers(std, problem)
    require({means.size, stds.size} <= {1, pixels.shape[-1]} and stds.all(), problem)
    words = f"(pixel - {mean}) / {std}{origin}" + (", quantized" if spec.quantization else "")
    return stored_values((pixels - means) / stds, spec), words


def _needs_scaling(stated: Normalization, spec: TensorSpec) -> bool:
    """Most 8-bit inputs are quantized so as to undo the scaling. They take pixels, as in MediaPipe."""
    if spec.quantization is None:
        return spec.dtype.kind == "f"
    if spec.dtype.itemsize > 1 or 0 in stated.std:
        return True
    ends = np.array([0, 255])
    codes = (stored_values((ends - mean) / std, spec) for mean in stated.mean for std in stated.std)
    return any(np.abs(each - (ends + np.iinfo(spec.dtype).min)).max() > 1 for each in codes)


def _numbers(text: str, problem: str) -> np.ndarray:
    try:
        return np.array(re.sub(r"[,;\[\]]", " ", text).split(), np.float64)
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
