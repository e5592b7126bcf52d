"""WAV files to input tensors."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import numpy as np

from ..core.description import Audio
from ..core.errors import InvalidArgumentError, require
from ..core.resources import limits, over_limit
from ..media.sound import RATES, open_wav
from ..runtime.arguments import TensorSpec
from .scaling import stored_values
from .terminal import log

_FEWEST_SAMPLES = 64  # a shorter axis holds features or channels


class Sound:
    """A file in the windows that an input takes: one after another, or all of it if the length is free."""

    def __init__(self, path: str, spec: TensorSpec, args: argparse.Namespace) -> None:
        self._file, self._spec, self._axis = open_wav(path), spec, _axis_of_time(spec)
        stated: Audio = args.description.sounds.get(spec.name, Audio(0, 0))
        if not (rate := args.sample_rate or stated.rate):
            if args.description.damage:
                raise args.description.damage_error("sample rate", "give --sample-rate")
            rate = self._file.rate
            log.warning(
                "the model states no sample rate, so it gets %d Hz as in %s; --sample-rate sets it",
                rate,
                path,
            )
        require(
            rate in RATES, f"the model's sample rate must be from {RATES[0]} to {RATES[-1]} Hz, not {rate}"
        )
        self._rate, self._length = rate, self._file.length_at(rate)
        self._channels = 2 if 2 in spec.shape else stated.channels or 1
        can_mix = 1 in (self._channels, self._file.channels) or self._channels == self._file.channels
        require(can_mix, f"{path} has {self._file.channels} channels, but the model takes {self._channels}")
        interleaved, fixed = 1 if 2 in spec.shape else self._channels, spec.shape[self._axis]
        require(not fixed or fixed % interleaved == 0, f"{fixed} samples are not of {interleaved} channels")
        self._window = fixed // interleaved if fixed else self._length
        if (size := 4 * self._window * max(self._channels, self._file.channels)) > limits.tensor_bytes:
            raise over_limit("tensor_bytes", f"the samples of {path} take {size} bytes")
        self.count = -(-self._length // self._window)
        self.origin = ", ".join([
            f"{path}, {self._file.length / self._file.rate:.2f} s",
            f"{f'resampled from {self._file.rate} to ' * (rate != self._file.rate)}{rate} Hz",
            *["mixed to one channel"] * (self._channels < self._file.channels),
            *[f"in {self.count} windows"] * (self.count > 1),
            *["filled up with silence"] * bool(self._length % self._window),
        ])  # fmt: skip

    def windows(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each with its start in seconds."""
        spec, shape = self._spec, [size or 1 for size in self._spec.shape]
        shape[self._axis] = -1
        for first in range(0, self._length, self._window):
            samples = self._file.samples(first, self._window, self._rate)
            if self._channels != self._file.channels:
                samples = samples.mean(axis=1, keepdims=True).repeat(self._channels, axis=1)
            samples = (samples.T if 2 in shape[: self._axis] else samples).reshape(shape)
            if spec.dtype == np.int16 and (not spec.quantization or spec.quantization.scale == 1):
                yield first / self._rate, np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16)
            else:
                yield first / self._rate, stored_values(samples, spec)


def _axis_of_time(spec: TensorSpec) -> int:
    """Beside it there may be a batch, which comes first, and one or two channels."""
    shape = spec.shape
    long = [axis for axis, size in enumerate(shape) if size is None or size > 2]
    long = long[1:] if len(long) == 2 and shape[0] is None else long
    takes_samples = spec.dtype.kind == "f" or spec.dtype == np.int16 or spec.quantization
    is_long = len(long) == 1 and (shape[long[0]] or _FEWEST_SAMPLES) >= _FEWEST_SAMPLES
    if not (takes_samples and is_long and shape.count(2) < 2):
        raise InvalidArgumentError(
            f"input {spec.name!r}, {spec.dtype} of shape {shape}, does not take a waveform: "
            "if it takes features such as a spectrogram, give those as a .npy"
        )
    return long[0]
