"""Applying the caller's `input_shapes` to a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from . import dims
from .errors import InvalidArgumentError, require


def fixed_dimensions(
    declared: Mapping[str, dims.Shape], given: Mapping[str, Sequence[int | None]]
) -> dims.Binding:
    """Checks the given shapes, and binds the free dimensions that they fix. The others stay free."""
    require(isinstance(given, Mapping), "input_shapes must be a dict of input name to shape")
    values: dict[str, dims.Size] = {
        name: size for shape in declared.values() for size in shape if (name := dims.symbol_name(size))
    }
    for name, shape in given.items():
        require(name in declared, f"input_shapes names {name!r}, but the inputs are {list(declared)}")
        valid = isinstance(shape, tuple | list) and all(
            size is None or (isinstance(size, int | np.integer) and size >= 0) for size in shape
        )
        require(valid, f"the shape of {name!r} must be a tuple of sizes, not {shape!r}")
        _match(name, declared[name], shape, values)
    return dims.Binding(values)


def _match(
    name: str, declared: dims.Shape, shape: Sequence[int | None], values: dict[str, dims.Size]
) -> None:
    pairs = [(wanted, int(size)) for wanted, size in zip(declared, shape, strict=False) if size is not None]
    if len(shape) != len(declared) or not all(dims.may_equal(*pair) for pair in pairs):
        raise InvalidArgumentError(
            f"input {name!r} must have shape {public_shape(declared)}, not {tuple(shape)}"
        )
    for wanted, size in pairs:
        if symbol := dims.symbol_name(wanted):
            if not dims.may_equal(values[symbol], size):
                raise InvalidArgumentError(
                    f"input {name!r} has {symbol} = {size}, but it is {values[symbol]} elsewhere"
                )
            values[symbol] = size


def public_shape(shape: dims.Shape) -> tuple[int | None, ...]:
    """A shape as users see it, with None for each free dimension."""
    return tuple(size if isinstance(size, int) else None for size in shape)
