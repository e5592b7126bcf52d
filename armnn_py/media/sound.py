"""WAV files, read a part at a time and at any sample rate."""

from __future__ import annotations

import functools
import math
import os
import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from ..core.errors import InvalidArgumentError, require

_INTEGERS, _FLOATS, _EXTENSIBLE = 1, 3, 0xFFFE
_WIDTHS = {_INTEGERS: (1, 2, 3, 4), _FLOATS: (4, 8)}  # of a sample, in bytes
_COMPRESSED = {2: "ADPCM", 6: "A-law", 7: "mu-law", 0x11: "ADPCM", 0x31: "GSM", 0x55: "MP3"}
_UNKNOWN_SIZE = 0x7FFF0000  # a program that writes to a pipe states 0, or at least this
_MOST_CHUNKS = 1000
RATES = range(1000, 768_001)
# The filter is a sinc in a Kaiser window. It is flat to 85% of the lower rate's band, and stops the rest.
_CROSSINGS, _BETA, _BAND = 32, 8.0, 0.92
_MOST_PHASES, _BLOCK_VALUES = 4096, 1 << 20


class Recording(NamedTuple):
    path: str
    rate: int
    channels: int
    length: int  # in samples of each channel
    start: int  # the offset of the first in the file
    width: int
    is_float: bool

    def length_at(self, rate: int) -> int:
        return -(-self.length * rate // self.rate)

    def samples(self, first: int, count: int, rate: int) -> np.ndarray:
        """Float32 [count, channels] at this rate, with full scale at 1. Beyond the ends there is silence."""
        if rate == self.rate:
            return self._stored(first, count)
        weights = _filter(self.rate, rate)
        (phases, taps), result = weights.shape, np.empty((count, self.channels), np.float32)
        block = max(_BLOCK_VALUES // (taps * self.channels), 1)
        for at in range(0, count, block):
            times = np.arange(first + at, first + min(at + block, count), dtype=np.int64) * self.rate
            before, phase = times // rate, times % rate * phases // rate
            source = self._stored(int(before[0]) - taps // 2 + 1, int(before[-1] - before[0]) + taps)
            windows = np.lib.stride_tricks.sliding_window_view(source, taps, axis=0)[before - before[0]]
            result[at : at + block] = np.einsum("nct,nt->nc", windows, weights[phase])
        result[max(self.length_at(rate) - first, 0) :] = 0
        return result

    def _stored(self, first: int, count: int) -> np.ndarray:
        result, step = np.zeros((count, self.channels), np.float32), self.width * self.channels
        if (begin := max(first, 0)) >= (end := min(first + count, self.length)):
            return result
        data = np.fromfile(self.path, np.uint8, (end - begin) * step, offset=self.start + begin * step)
        require(data.size == (end - begin) * step, f"the sound {self.path} has shrunk while it was read")
        if self.is_float:
            values = data.view(f"<f{self.width}")
            require(
                (np.abs(values) < 1e30).all(), f"the sound {self.path} is damaged: a sample is not finite"
            )
        elif self.width == 1:
            values = data / 128 - 1
        else:  # as the high bytes of 32 bits
            words = np.zeros((data.size // self.width, 4), np.uint8)
            words[:, 4 - self.width :] = data.reshape(-1, self.width)
            values = words.view("<i4") / 2**31
        result[begin - first : end - first] = values.reshape(-1, self.channels)
        return result


@functools.lru_cache(2)
def _filter(source: int, target: int) -> np.ndarray:
    """[phases, taps]: the stored samples' weights round a moment, for each place between two of them."""
    phases, band = min(target // math.gcd(source, target), _MOST_PHASES), _BAND * min(target / source, 1)
    reach = math.ceil(_CROSSINGS / band)
    phases = min(phases, max(_BLOCK_VALUES // reach, 1))  # a narrow band changes little within a sample
    distances = np.arange(1 - reach, reach + 1) - np.arange(phases)[:, np.newaxis] / phases
    weights = np.sinc(distances * band) * np.i0(_BETA * np.sqrt(1 - (distances / reach) ** 2))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def is_wav(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(12)[8:] == b"WAVE" or path.lower().endswith(".wav")


def open_wav(path: str) -> Recording:
    """The standard library's reader takes no floats, nor before Python 3.12 the usual header of 24 bits."""
    try:
        with open(path, "rb") as file:
            return _recording(path, *_chunks(file))
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"the sound {path} cannot be read: {error}") from None


def _chunks(file: BinaryIO) -> tuple[bytes, int, int]:
    """Gives the format, and the offset and size of the samples."""
    head, total = file.read(12), os.fstat(file.fileno()).st_size
    require(head[:4] in (b"RIFF", b"RF64") and head[8:] == b"WAVE", "it does not start as a WAV file does")
    heads: dict[bytes, bytes] = {}
    for _ in range(_MOST_CHUNKS):
        require(len(header := file.read(8)) == 8, "it is cut short before its samples")
        (name, size), start = struct.unpack("<4sI", header), file.tell()
        if name == b"data":
            require(len(heads.get(b"fmt ", b"")) >= 16, "no whole format chunk comes before its samples")
            size, left = int.from_bytes(heads.get(b"ds64", b"")[8:16], "little") or size, total - start
            is_open_ended = not size or (size >= _UNKNOWN_SIZE and size > left)
            require(is_open_ended or size <= left, f"it is cut short: {left} of its {size} bytes are there")
            return heads[b"fmt "], start, left if is_open_ended else size
        heads[name] = file.read(min(size, 40))
        file.seek(start + size + size % 2)
    raise InvalidArgumentError(f"its first {_MOST_CHUNKS} chunks hold no samples")


def _recording(path: str, form: bytes, start: int, size: int) -> Recording:
    kind, channels, rate, _, step, bits = struct.unpack_from("<HHIIHH", form)
    kind = int.from_bytes(form[24:26], "little") if kind == _EXTENSIBLE else kind
    encoding = _COMPRESSED.get(kind, f"format {kind:#x}")
    require(kind in _WIDTHS, f"its samples are in {encoding}: save it as PCM or floats")
    require(channels, "it has 0 channels")
    width = step // channels
    fits = width in _WIDTHS[kind] and width * channels == step and 0 < bits <= 8 * width
    require(fits, f"its header gives {step} bytes to {channels} sample(s) of {bits} bits")
    require(rate in RATES, f"its sample rate is {rate} Hz, and not from {RATES[0]} to {RATES[-1]}")
    require(size >= step, "it has no samples")
    return Recording(path, rate, channels, size // step, start, width, kind == _FLOATS)
