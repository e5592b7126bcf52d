"""The real Fourier transform of audio models. A complex tensor is carried as its two float parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from ...core.errors import UnsupportedError
from ...core.sizes import dims
from ...core.tensor_info import DataType
from ...graph import Tensor
from ...layers import FourierDescriptor, LayerType
from . import moving  # noqa: F401 - its converters are wrapped below
from .elementwise import binary, unary
from .node import BUILTIN, Converter, Node, converts
from .reader import expect


def _give(node: Node, real: Tensor, imaginary: Tensor) -> Sequence[Tensor]:
    node.stored_output()
    node.scope.complex_parts[node.record.outputs[0]] = real, imaginary
    return []


@converts("RFFT2D")
def _real_transform(node: Node) -> Sequence[Tensor]:
    """The last two axes are cut or padded with zeros to the transform's lengths."""
    x, (height, width) = node.value(), node.integers(1, 2)
    expect(x.rank >= 2 and min(height, width) > 0, f"{x.shape} has no transform of {height} by {width}")
    rows = x.part(-2, 0, dims.minimum(height, x.shape[-2])).unsqueeze(-1)
    bins = rows.then(LayerType.Fourier, FourierDescriptor(width, onesided=True))
    if (height, bins.shape[-3]) != (1, 1):
        bins = bins.move_axis(-3, -2).then(LayerType.Fourier, FourierDescriptor(height)).move_axis(-3, -2)
    return _give(node, bins.at(0, -1).tensor, bins.at(1, -1).tensor)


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
