"""One module of lowerings for each family of layers."""

from . import converting, detection, elementwise, moving, normalizing, pooling, recurrent, reducing, weighted  # noqa: F401
