"""Recipes: the steps by which a compiled file makes an array from one that it stores.

They are stored data, which docs/compiled-files.md describes. Each gives the same bits on every machine.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .errors import UnsupportedError

Step: TypeAlias = tuple[Any, ...]  # an operation's name, and its arguments
_MOST_GROWTH = 2  # elements on the way, for each byte of the source or the result
_MIXED_AT_ONCE = 1 << 14  # elements of each term, which then stay in the cache


def copy_into(target: np.ndarray, array: np.ndarray) -> None:
    """A short run along the last axis moves as one element, which is several times quicker."""
    run = array.shape[-1] * array.itemsize if array.ndim > 1 and array.strides[-1] == array.itemsize else 0
    if run in (2, 4, 8):
        target, array = target.view(f"u{run}"), array.view(f"u{run}")
    target[...] = array


def _dense(array: np.ndarray) -> np.ndarray:
    if array.flags.c_contiguous:
        return array
    copy_into(dense := np.empty(array.shape, array.dtype), array)
    return dense


def _view(
    array: np.ndarray, dtype: str, shape: Sequence[int], strides: Sequence[int] | None = None, offset: int = 0
) -> np.ndarray:
    """numpy refuses one that reaches outside."""
    if np.dtype(dtype).kind not in "biuf":
        raise ValueError(f"{dtype} is no type of numbers")
    return np.ndarray(shape, dtype, _dense(array), offset, strides)


def _pad(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if array.shape == tuple(shape):
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def mixed(array: np.ndarray, axis: int, matrix: np.ndarray) -> np.ndarray:
    """The matrix times each line along the axis. Unlike BLAS it has one order, and rounds each product."""
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    lines = _dense(array).reshape(math.prod(before), matrix.shape[1], length := math.prod(after))
    result = np.empty((len(lines), len(matrix), length), array.dtype)
    rows = [[(k, factor) for k, factor in enumerate(row) if factor] for row in matrix.astype(array.dtype)]
    for start in range(0, length, _MIXED_AT_ONCE):
        part, sums = lines[..., start : start + _MIXED_AT_ONCE], result[..., start : start + _MIXED_AT_ONCE]
        for total, ((k, factor), *others) in zip(sums.swapaxes(0, 1), rows, strict=True):
            np.multiply(part[:, k], factor, total)
            for k, factor in others:
                total += part[:, k] if factor == 1 else part[:, k] * factor
    return result.reshape(*before, len(matrix), *after)


def shuffled(array: np.ndarray, places: Sequence[int]) -> np.ndarray:
    """Each 32-bit word has as many fields as there are places, and its k-th lowest moves to `places[k]`."""
    words, bits = _dense(array).reshape(-1).view("<u4"), 32 // len(places)
    result = np.zeros_like(words)
    for start in range(0, len(words), _MIXED_AT_ONCE):
        part, moved = words[start : start + _MIXED_AT_ONCE], result[start : start + _MIXED_AT_ONCE]
        for k, place in enumerate(places):
            moved |= (part >> np.uint32(k * bits) & np.uint32(2**bits - 1)) << np.uint32(place * bits)
    return result.view(array.dtype).reshape(array.shape)


def _unpacked(decompressor: Any, array: np.ndarray, size: int) -> np.ndarray:
    try:
        return np.frombuffer(decompressor.decompress(array.data, max(size, 1)), np.uint8).reshape(size)
    except Exception as error:  # each library has its own
        raise ValueError(error) from None


def _xz(array: np.ndarray, size: int) -> np.ndarray:
    try:
        import lzma  # most files do without
    except ImportError:
        raise UnsupportedError("the file needs Python's module lzma, which this Python lacks") from None
    return _unpacked(lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=128 << 20), array, size)


def _elements(array: np.ndarray, name: str, arguments: Sequence[Any]) -> int:
    """The most that a step gives, which is known before it takes any memory."""
    if name in ("view", "pad"):
        return math.prod(arguments[name == "view"])
    if name in ("take", "mix"):
        return array.size // max(array.shape[arguments[0]], 1) * len(arguments[1])
    return arguments[0] if name in ("zlib", "xz") else array.size


_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "view": _view,
    "reshape": lambda array, shape: array.reshape(shape),
    "transpose": lambda array, axes: array.transpose(axes),
    "pad": _pad,
    "take": lambda array, axis, indices: array.take(indices.reshape(len(indices)), axis),
    "cast": lambda array, dtype: array.astype(_view(np.empty(0), dtype, [0]).dtype),
    "add": lambda array, terms: array + np.broadcast_to(terms.astype(array.dtype), array.shape),
    "multiply": lambda array, factors: array * np.broadcast_to(factors.astype(array.dtype), array.shape),
    "mix": mixed,
    "shuffle": shuffled,
    "prepend": lambda array, head: np.concatenate([head, array], -1, dtype=array.dtype),
    "zlib": lambda array, size: _unpacked(zlib.decompressobj(), array, size),
    "xz": _xz,
}


def follow(steps: Iterable[Step], array: np.ndarray, size: int) -> np.ndarray:
    """Gives an array of `size` bytes, or a view. Steps that do not fit raise ValueError."""
    most = _MOST_GROWTH * max(size, array.nbytes)
    try:
        with np.errstate(all="ignore"):
            for name, *arguments in steps:
                if _elements(array, name, arguments) > most:
                    raise ValueError(f"{name} gives too many elements")
                array = _OPERATIONS[name](array, *arguments)
    except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
        raise ValueError(repr(error)) from None
    if array.nbytes != size:
        raise ValueError(f"it gives {array.nbytes} bytes, not {size}")
    return array
