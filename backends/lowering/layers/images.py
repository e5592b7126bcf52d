"""Images in any layout, seen channels-last."""

from armnn_py import DataLayout
from armnn_py.core.sizes import REACH, typical
from armnn_py.core.sizes.dims import is_fixed, maximum
from armnn_py.layers.shapes import from_channels_last, to_channels_last
from armnn_py.layers.window import Window

from ..view import View


def channels_last(view: View, layout: DataLayout) -> View:
    return view.transpose(to_channels_last(layout, len(view.shape)))


def in_layout(view: View, layout: DataLayout) -> View:
    """Only a view: a chain of channels-first layers stays channels-last in memory."""
    return view.transpose(from_channels_last(layout, len(view.shape)))


def trimmed(
    window: Window, sizes: tuple[int, ...], outputs: tuple[int, ...]
) -> tuple[tuple[int, ...], Window]:
    """The window without the outer cells that only ever see padding, and where its first cell was.

    Over a free size that takes guards, which only a window far beyond the image is worth.
    """
    axes = []
    for size, count, kernel, stride, dilation, (before, _) in zip(sizes, outputs, *window, strict=True):
        travel = (count - 1) * stride
        first, kept = 0, kernel
        if is_fixed(size, count, kernel, before) or typical(dilation * kernel) > REACH * typical(size):
            first = min(max(-((travel - before) // dilation), 0), before // dilation, kernel - 1)
            kept = max(min(kernel, (before + size - 1) // dilation + 1) - first, 1)
        before -= first * dilation
        after = maximum(travel + (kept - 1) * dilation + 1 - before - size, 0)
        axes.append((first, kept, stride if count > 1 else 1, dilation if kept > 1 else 1, (before, after)))
    firsts, *fields = zip(*axes, strict=True)
    return firsts, Window(*fields)
