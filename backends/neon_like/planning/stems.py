"""A network's first convolution: few channels, many pixels, and often an input whose channels come first."""

from __future__ import annotations

from armnn_py.core.sizes.dims import is_fixed
from armnn_py.layers.window import Window

from ...lowering.primitives import Convolution, Map, Primitive, private_buffers
from ...lowering.view import F32
from .builder import Builder
from .sources import Planar

_MOST_CHANNELS = 4
_SHORTEST_LINE = 24  # of the output: its last tile may be nearly empty


def is_stem(p: Convolution) -> bool:
    """A free width counts as long, so that all plans take the same kernel."""
    channels, width = p.weights.shape[-1], p.positions[2]
    long_lines = width >= _SHORTEST_LINE if is_fixed(width) else width > 1
    return p.groups == 1 and is_fixed(channels) and channels <= _MOST_CHANNELS and long_lines


def _planar(b: Builder, copy: Map, p: Convolution) -> Planar | None:
    window, source = p.window, copy.value.payload.try_reshape(p.x.shape)
    plain = p.x.dtype == F32 and p.weights.is_constant and window.dilations == (1, 1) and not b.uses_bfloat16
    if not (plain and source and is_stem(p) and source.strides[2] == 1 and window.size[1] > 1):
        return None
    (filters, height, width, channels), (down, across) = p.weights.shape, window.pads
    lines = Window(
        (height * channels, width),
        (window.strides[0] * channels, window.strides[1]),
        (1, 1),
        ((down[0] * channels, down[1] * channels), across),
    )
    weights = b.program.reshape(p.weights.transpose((0, 1, 3, 2)), (filters, *lines.size, 1))
    layers = tuple(dict.fromkeys(copy.layers + p.layers))
    changes = {"x": source.transpose((0, 1, 3, 2)), "weights": weights, "window": lines, "layers": layers}
    return Planar(**vars(p) | changes) if weights.is_constant else None


def with_planar_stems(b: Builder, primitives: list[Primitive]) -> list[Primitive]:
    """A stem that stages the planes of its input needs no transposed copy of them."""
    private, steps = private_buffers(primitives), list[Primitive]()
    for p in primitives:
        copy = steps[-1] if steps else None
        if (
            type(p) is Convolution
            and isinstance(copy, Map)
            and copy.value.op == "load"
            and copy.out.buffer in private
            and p.x.buffer is copy.out.buffer
            and p.x.is_whole
            and (planar := _planar(b, copy, p))
        ):
            steps[-1] = planar
        else:
            steps.append(p)
    return steps
