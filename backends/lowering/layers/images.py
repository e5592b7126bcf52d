"""Images in any layout, seen channels-last."""

from armnn_py import DataLayout
from armnn_py.layers.shapes import from_channels_last, to_channels_last

from ..view import View


def channels_last(view: View, layout: DataLayout) -> View:
    return view.transpose(to_channels_last(layout, len(view.shape)))


def in_layout(view: View, layout: DataLayout) -> View:
    """Only a view: a chain of channels-first layers stays channels-last in memory."""
    return view.transpose(from_channels_last(layout, len(view.shape)))
