"""What a file says about its model, beyond how to compute it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from .sizes.dims import MEASURED, Size, symbol_name
from .tensor_info import TensorInfo

RANDOM_STATE = "\0random"  # the name of the state [key, runs so far] that random numbers follow from
Names: TypeAlias = tuple[str | None, ...]


class Normalization(NamedTuple):
    """An input wants `(value - mean) / std`. Each has one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Description(NamedTuple):
    metadata: Mapping[str, str] = {}  # the author's own entries
    header: Mapping[str, str | int] = {}  # the format's fixed fields, such as the producer
    axis_names: Mapping[str, Names] = {}  # as declared, by input or output
    defaults: Mapping[str, tuple[str, tuple[int, ...]]] = {}  # dtype and shape of constants that may be fed
    normalizations: Mapping[str, Normalization] = {}  # by input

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
