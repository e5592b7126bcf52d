"""The discrete Fourier transform."""

from dataclasses import dataclass

import numpy as np

from ..core.errors import UnsupportedError, require
from ..core.sizes.dims import Size, is_fixed, may_reach, shapes_may_equal
from ..core.tensor_info import TensorInfo
from .definition import FORMULAS, Descriptor, define
from .layer_type import LayerType
from .type_rules import FLOAT, same_type

LONGEST_TRANSFORM = 1 << 24  # a plan holds tables as long as the transform


@dataclass(frozen=True, eq=False, repr=False)
class FourierDescriptor(Descriptor):
    """Transforms signals [..., points, parts] into [..., bins, 2]. The parts are real, or real and imaginary.

    A signal is cut or padded with zeros to `length`. With a `hop` it is instead taken as all the whole frames
    of that length which start so far apart, and the result is [..., frames, bins, 2]. A second input, the
    window, multiplies each signal or frame. The inverse is divided by the length.

    `onesided` keeps the first `length // 2 + 1` bins. Its inverse takes as many, and gives a real signal.
    """

    length: Size = 1
    inverse: bool = False
    onesided: bool = False
    hop: Size | None = None

    @property
    def gives_real(self) -> bool:
        return self.inverse and self.onesided

    @property
    def points(self) -> Size:
        """Of each signal or frame, once it is cut or padded."""
        return self.length // 2 + 1 if self.gives_real else self.length

    @property
    def bins(self) -> Size:
        return self.length // 2 + 1 if self.onesided and not self.inverse else self.length

    def matrix(self, points: int, parts: int) -> np.ndarray:
        """The transform of so many points as a float32 product: [points * parts, the parts of all bins]."""
        circle = np.exp((2j if self.inverse else -2j) * np.pi * np.arange(self.length) / self.length).round(
            15
        )
        circle = (circle / (self.length if self.inverse else 1)).astype(np.complex64)
        waves = circle[np.outer(np.arange(points), np.arange(self.bins)) % self.length]
        rows = np.stack([waves, waves * np.complex64(1j)][:parts], 1)
        if self.gives_real:  # each bin that is not real stands for its mirror image too
            rows = rows.real.copy()
            rows[2 * np.arange(points) % self.length != 0] *= 2
        return rows.view(np.float32).reshape(points * parts, -1)


@define(LayerType.Fourier, FourierDescriptor, inputs=(1, 2), types=same_type(FLOAT))
def _fourier(d: FourierDescriptor, x: TensorInfo, window: TensorInfo | None = None) -> TensorInfo:
    is_signal = x.rank >= 2 and is_fixed(x.shape[-1]) and x.shape[-1] in (1, 2) and may_reach(d.length, 1)
    require(is_signal, f"shape {x.shape} is no signal of length {d.length}")
    if not may_reach(LONGEST_TRANSFORM, d.length):
        raise UnsupportedError(
            f"a length of {d.length} is more than the {LONGEST_TRANSFORM} that are supported"
        )
    if window is not None:
        fits = shapes_may_equal(window.shape, (d.points,))
        require(fits, f"a window of shape {window.shape} does not fit {d.points} points")
    *batch, points, _ = x.shape
    if d.hop is not None:
        fits = isinstance(d.hop, (int, *FORMULAS)) and may_reach(d.hop, 1) and may_reach(points, d.points)
        require(fits, f"frames of {d.points} by {d.hop} do not fit {x.shape}")
        batch.append((points - d.points) // d.hop + 1)
    return x.with_shape((*batch, d.bins, 1 if d.gives_real else 2))
