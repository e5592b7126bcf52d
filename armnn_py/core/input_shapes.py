"""Applying a caller's shapes, and ranges of sizes, to a model's inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .errors import InvalidArgumentError, require
from .picture import TABLES
from .sizes import dims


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


def parsed_shape(text: str) -> tuple[int | range, ...]:
    shape: list[int | range] = []
    for word in text.strip("[]()").replace("x", " ").replace(",", " ").split():
        match = re.fullmatch(r"(\d+)(?:\.\.(\d+)(?:/([1-9]\d*))?)?", word)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InvalidArgumentError(
                f"a shape is written as 1,224,224,3 or 1,4..64 or 32..960/32, not {text!r}"
            )
        low, high, step = match.groups()
        shape.append(range(int(low), int(high) + 1, int(step or 1)) if high else int(low))
    return tuple(shape)


def stated_ranges(declared: Mapping[str, dims.Shape], shapes: Any) -> dict[str, range]:
    """Takes shapes by input, or the one input's. Each is a text, or has numbers, ranges and None."""
    names = [name for name in declared if name not in TABLES]
    if not isinstance(shapes, Mapping):
        require(len(names) == 1, f"shapes must be a dict by input, of which there are {names}")
        shapes = dict.fromkeys(names, shapes)
    of_frames = {name: size for name, _, size in unstated(declared, {}) if size.startswith(dims.ANY_SIZE)}
    ranges = dict.fromkeys(of_frames.values(), range(2, 3))
    for name, shape in shapes.items():
        require(name in names, f"there is no input {name!r}; the inputs are {names}")
        if name in of_frames:  # one plan serves them all
            continue
        shape = parsed_shape(shape) if isinstance(shape, str) else shape
        require(isinstance(shape, tuple | list), f"the shape of {name!r} must be a tuple, not {shape!r}")
        rank = len(declared[name])
        require(len(shape) == rank, f"input {name!r} has {rank} axes, not {len(shape)}")
        for axis, (given, size) in enumerate(zip(shape, declared[name], strict=True)):
            if given is None:
                continue
            sizes = _as_range(given)
            if symbol := dims.symbol_name(size):
                same = ranges.setdefault(symbol, sizes) == sizes
                require(same, f"axis {axis} of {name!r} is {symbol}, which is given other sizes elsewhere")
            elif dims.is_fixed(size):
                require(sizes == range(size, size + 1), f"axis {axis} of {name!r} is fixed at {size}")
    return ranges


def _as_range(given: Any) -> range:
    sizes = given
    if isinstance(given, str) and len(parsed := parsed_shape(given)) == 1:
        (sizes,) = parsed
    if isinstance(sizes, int | np.integer):
        sizes = range(sizes, sizes + 1)
    valid = isinstance(sizes, range) and sizes and 0 <= sizes[0] <= sizes[-1] < 2**31
    require(valid, f"a size is a number from 0, a rising range or a text such as '1..8', not {given!r}")
    return sizes


def unstated(declared: Mapping[str, dims.Shape], ranges: Mapping[str, range]) -> list[tuple[str, int, str]]:
    """The input, the axis and the name of each free dimension that has no range."""
    return [
        (name, axis, symbol)
        for name, shape in declared.items()
        for axis, symbol in enumerate(map(dims.symbol_name, shape))
        if symbol and symbol not in ranges
    ]


def require_stated(declared: Mapping[str, dims.Shape], ranges: Mapping[str, range]) -> None:
    for name, axis, _ in unstated(declared, ranges):
        name = name.removeprefix("fixed ")  # as a generator's step calls it
        raise InvalidArgumentError(
            f"axis {axis} of input {name!r} is free: give its sizes, as in {name}=1..8,1..512"
        )
