"""The discrete Fourier transform, computed in float64."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from armnn_py import FourierDescriptor, LayerType, TensorInfo

from .table import RefOperand, computes, encode


@computes(LayerType.Fourier)
def _fourier(
    d: FourierDescriptor, out: TensorInfo, x: RefOperand, window: RefOperand | None = None
) -> np.ndarray:
    parts = np.ascontiguousarray(x.real, np.float64)
    is_real = parts.shape[-1] == 1
    signals: np.ndarray = (parts if is_real else parts.view(np.complex128))[..., 0]
    if d.hop:
        signals = sliding_window_view(signals, d.points, axis=-1)[..., :: d.hop, :]
    signals = signals[..., : d.points]
    signals = np.pad(signals, [(0, 0)] * (signals.ndim - 1) + [(0, d.points - signals.shape[-1])])
    if window is not None:
        signals = signals * window.real
    if d.gives_real:
        return encode(np.fft.irfft(signals, d.length)[..., None], out)
    bins = (np.fft.ifft if d.inverse else np.fft.fft)(signals)[..., : d.bins]
    if is_real:
        bins.imag[..., [0, 0 if d.length % 2 else d.length // 2]] = 0
    # Adding 0 leaves no negative zero, whose phase would differ.
    return encode(np.stack([bins.real, bins.imag], -1) + 0.0, out)
