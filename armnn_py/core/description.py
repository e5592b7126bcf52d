"""What a file says about its model, beyond how to compute it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from .errors import ParseError
from .picture import Picture
from .sizes.dims import MEASURED, Size, symbol_name
from .tensor_info import Quantization, TensorInfo
from .tuples import NamedTuple

RANDOM_STATE = "\0random"  # the name of the state [key, runs so far] that random numbers follow from
EVERY_OUTPUT = ""  # in place of an output's name, for labels that are the whole model's
Names: TypeAlias = tuple[str | None, ...]


class Normalization(NamedTuple):
    """An input wants `(value - mean) / std`. Each has one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def changes_pixels(self, dtype: np.dtype, quantization: Quantization | None) -> bool:
        """Most 8-bit inputs are quantized so as to undo the scaling. They take pixels, as in MediaPipe."""
        if dtype.kind == "f" or dtype.itemsize > 1 or 0 in self.std:
            return dtype.kind == "f" or quantization is not None
        if quantization is None or quantization.axis is not None or quantization[:2] == (1, 0):
            return False
        limits, ends, (scale, offset, _) = np.iinfo(dtype), np.array([0, 255]), quantization
        codes = ((ends - mean) / std / scale + offset for mean in self.mean for std in self.std)
        return any(
            np.abs(x.round().clip(limits.min, limits.max) - (ends + limits.min)).max() > 1 for x in codes
        )


class Audio(NamedTuple):
    """What sound an input takes. A number that is not stated is 0."""

    rate: int  # of samples, in Hz
    channels: int


class DetectionOutputs(NamedTuple):
    """The names of the outputs of a detector that picks its boxes itself."""

    boxes: str
    classes: str
    scores: str
    found: str  # the count of boxes
    order: str  # of a box's numbers: "xyxy", "yxyx" or "cxcywh"
    class_count: int | None = None


class Description(NamedTuple):
    metadata: Mapping[str, str] = {}  # the author's own entries
    header: Mapping[str, str | int] = {}  # the format's fixed fields, such as the producer
    axis_names: Mapping[str, Names] = {}  # as declared, by input or output
    defaults: Mapping[str, tuple[str, tuple[int, ...]]] = {}  # dtype and shape of constants that may be fed
    normalizations: Mapping[str, Normalization] = {}  # by input
    sounds: Mapping[str, Audio] = {}  # by input
    labels: Mapping[str, tuple[str, ...]] = {}  # by output
    detector: DetectionOutputs | None = None
    damage: str = ""  # why a part of the metadata cannot be read, if so
    picture: Picture | None = None  # what `load` has put in front of the model, with its blanks filled in

    def damage_error(self, needed: str, remedy: str) -> ParseError:
        """For whatever needs something that the damage may have hidden."""
        return ParseError(f"the model's metadata is damaged, and gives no {needed}: {self.damage}; {remedy}")

    def labels_of(
        self, output: str | None = None, remedy: str = "give the labels yourself"
    ) -> tuple[str, ...]:
        """Without an output, the first that any has. They are empty if the file has none."""
        keys = self.labels if output is None else (output, EVERY_OUTPUT)
        found = next((self.labels[key] for key in keys if key in self.labels), ())
        if self.damage and not found:
            raise self.damage_error("labels", remedy)
        return found

    def dimension_names(self, name: str, info: TensorInfo) -> Names:
        """None for a fixed size. A free one that the file does not name may be an input's."""
        declared = self.axis_names.get(name, ())
        declared = declared if len(declared) == info.rank else (None,) * info.rank
        return tuple(
            None if isinstance(size, int) else given or _name_of(size)
            for given, size in zip(declared, info.shape, strict=True)
        )


def _name_of(size: Size) -> str | None:
    name = symbol_name(size)
    return None if name is None or name.startswith(("?", MEASURED)) else name
