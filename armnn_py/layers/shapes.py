"""Shape arithmetic that several layer families share."""

from collections.abc import Sequence
from typing import Any, TypeVar

from ..core.errors import InvalidArgumentError, require
from ..core.sizes import dims
from ..core.sizes.dims import Dim, Shape, Size
from ..core.tensor_info import DataLayout, TensorInfo

T = TypeVar("T")


def checked_axis(axis: int, rank: int) -> int:
    """The axis counted from 0; negative ones count from the end."""
    if not (isinstance(axis, int) and -rank <= axis < rank):
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def require_sizes(what: str, sizes: Sequence[Any], least: int = 0, count: int | None = None) -> None:
    """Checks a descriptor's list of sizes."""
    valid = isinstance(sizes, tuple | list) and count in (None, len(sizes))
    if not (
        valid
        and all(isinstance(size, (int, *dims.FORMULAS)) and dims.may_reach(size, least) for size in sizes)
    ):
        amount = "" if count is None else f"{count} "
        raise InvalidArgumentError(f"{what} must be {amount}integers of at least {least}, found {sizes}")


def require_pairs(what: str, pairs: Sequence[Any], count: int) -> None:
    require(len(pairs) == count, f"{what} needs {count} (before, after) pairs, found {pairs}")
    for pair in pairs:
        require_sizes(what, pair, count=2)


def require_rank(role: str, info: TensorInfo, rank: int) -> None:
    if info.rank != rank:
        raise InvalidArgumentError(f"{role} must have rank {rank}, found shape {info.shape}")


def require_shape(role: str, info: TensorInfo, shape: Shape) -> None:
    if not dims.shapes_may_equal(info.shape, shape):
        raise InvalidArgumentError(f"{role} must have shape {shape}, found {info.shape}")


def broadcast(*shapes: Shape) -> Shape:
    """numpy's rule."""
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            kept = result[axis]
            if size == 1 or size == kept:
                continue
            if kept == 1 or (isinstance(kept, Dim) and not isinstance(size, Dim)):
                result[axis] = size
            elif isinstance(kept, Dim):
                result[axis] = dims.apply("broadcast", kept, size)
            elif not isinstance(size, Dim):
                raise InvalidArgumentError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """`items` with the one at `axis` replaced by none, one or several."""
    return (*items[:axis], *new, *items[axis + 1 :])


def to_channels_last(layout: DataLayout, rank: int) -> tuple[int, ...]:
    """The transposition that moves the channels to the end."""
    return tuple(range(rank)) if layout.channels_last else (0, *range(2, rank), 1)


def from_channels_last(layout: DataLayout, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if layout.channels_last else (0, rank - 1, *range(1, rank - 1))


def split_image(layout: DataLayout, info: TensorInfo, rank: int = 4) -> tuple[Size, Shape, Size]:
    """Batch, spatial sizes and channels."""
    require_rank("the input", info, rank)
    batch, *spatial, channels = (info.shape[axis] for axis in to_channels_last(layout, rank))
    return batch, tuple(spatial), channels


def join_image(layout: DataLayout, batch: Size, spatial: Sequence[Size], channels: Size) -> Shape:
    return (batch, *spatial, channels) if layout.channels_last else (batch, channels, *spatial)
