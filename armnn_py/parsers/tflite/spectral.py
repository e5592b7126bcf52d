"""The real Fourier transform of audio models. A complex tensor is carried as its two float parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from ...core.errors import UnsupportedError
from ...core.tensor_info import DataType
from ...graph import Tensor
from ...layers import FullyConnectedDescriptor, LayerType, PadDescriptor, SliceDescriptor
from . import moving  # noqa: F401 - its converters are wrapped below
from .elementwise import binary, unary
from .node import BUILTIN, Converter, Node, converts
from .reader import expect

_MAX_LENGTH = 4096  # the transform is a product with a matrix of this many rows


def _basis(node: Node, length: int, frequencies: int) -> tuple[Tensor, Tensor]:
    """The real and imaginary parts of `exp(-2 pi i k n / length)`, as [k, n]."""
    turns = np.outer(np.arange(frequencies), np.arange(length)) % length
    angles = np.arange(length) * (-2 * np.pi / length)
    real, imaginary = (
        node.network.add_constant(part.astype(np.float32)[turns], name=node.name)
        for part in (np.cos(angles), np.sin(angles))
    )
    return real, imaginary


def _give(node: Node, real: Tensor, imaginary: Tensor) -> Sequence[Tensor]:
    node.stored_output()
    node.scope.complex_parts[node.record.outputs[0]] = real, imaginary
    return []


@converts("RFFT2D")
def _real_transform(node: Node) -> Sequence[Tensor]:
    """The last two axes are cut or padded with zeros to the transform's lengths."""
    x, (height, width) = node.input(), node.integers(1, 2)
    expect(x.info.rank >= 2 and min(height, width) > 0, f"{x.shape} has no transform of {height} by {width}")
    if max(height, width) > _MAX_LENGTH:
        raise UnsupportedError(f"transforms longer than {_MAX_LENGTH} are not supported")
    outer, kept = x.info.rank - 2, (min(height, x.shape[-2]), min(width, x.shape[-1]))
    if x.shape[-2:] != (height, width):
        x = node.add(LayerType.Slice, x, SliceDescriptor((0,) * x.info.rank, (*x.shape[:outer], *kept)))
        pads = ((0, 0),) * outer + ((0, height - kept[0]), (0, width - kept[1]))
        x = node.add(LayerType.Pad, x, PadDescriptor(pads))
    along_rows = FullyConnectedDescriptor(transpose_weight_matrix=True, keep_dims=True)
    a, b = (
        node.add(LayerType.FullyConnected, [x, w], along_rows) for w in _basis(node, width, width // 2 + 1)
    )
    if height == 1:
        return _give(node, a, b)
    c, d = _basis(node, height, height)
    ca, db, cb, da = (node.add(LayerType.BatchMatMul, pair) for pair in ((c, a), (d, b), (c, b), (d, a)))
    return _give(node, binary(node, "SUB", ca, db), binary(node, "ADD", cb, da))


@converts("COMPLEX_ABS", "IMAG", "REAL")
def _to_real(node: Node) -> Tensor:
    if node.index(0) not in node.scope.complex_parts:
        raise UnsupportedError("the input must come from RFFT2D")
    real, imaginary = node.scope.complex_parts[node.index(0)]
    if node.operator != "COMPLEX_ABS":
        return imaginary if node.operator == "IMAG" else real
    squares = [binary(node, "MUL", part, part) for part in (real, imaginary)]
    return unary(node, "SQRT", binary(node, "ADD", squares[0], squares[1]))


def _also_for_complex(converter: Converter) -> Converter:
    """An operator that only moves elements is applied to both parts. A cast to a real type drops one."""

    def convert(node: Node) -> Tensor | Sequence[Tensor]:
        scope, index = node.scope, node.index(0)
        if index not in scope.complex_parts:
            return converter(node)
        stays_complex, results = node.stored_output().type == "COMPLEX64", []
        if stays_complex:
            scope.declare(node.record.outputs[0], DataType.Float32)
        for part in scope.complex_parts[index]:
            scope.values[index] = part
            results.append(converter(node))
        del scope.values[index]
        return _give(node, *cast("list[Tensor]", results)) if stays_complex else results[0]

    return convert


for _name in ("CAST", "EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE"):
    BUILTIN[_name] = _also_for_complex(BUILTIN[_name])
