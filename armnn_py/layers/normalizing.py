"""Softmax and the normalizations."""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..core.errors import require
from ..core.tensor_info import DataLayout, TensorInfo
from .definition import Descriptor, Infos, define
from .layer_type import LayerType
from .shapes import broadcast, checked_axis, require_rank, require_shape, require_sizes
from .type_rules import FLOAT, REAL, converts, one_of, same_type


@dataclass(frozen=True, eq=False, repr=False)
class SoftmaxDescriptor(Descriptor):
    beta: float = 1.0
    axis: int = -1


@dataclass(frozen=True, eq=False, repr=False)
class BatchNormalizationDescriptor(Descriptor):
    """Inputs: x, then mean, variance, beta and gamma with one value a channel."""

    eps: float = 1e-4
    data_layout: DataLayout = DataLayout.NCHW


@dataclass(frozen=True, eq=False, repr=False)
class InstanceNormalizationDescriptor(Descriptor):
    gamma: float = 1.0
    beta: float = 0.0
    eps: float = 1e-12
    data_layout: DataLayout = DataLayout.NCHW


@dataclass(frozen=True, eq=False, repr=False)
class L2NormalizationDescriptor(Descriptor):
    """`x / sqrt(max(sum of squares over channels, eps))`."""

    eps: float = 1e-12
    data_layout: DataLayout = DataLayout.NCHW


@dataclass(frozen=True, eq=False, repr=False)
class LayerNormalizationDescriptor(Descriptor):
    """Standardizes over the axes from `axis` on. Optional inputs gamma and beta broadcast against x."""

    axis: int = -1
    eps: float = 1e-5


class NormalizationAlgorithmChannel(enum.Enum):
    Across = 0
    Within = 1


class NormalizationAlgorithmMethod(enum.Enum):
    LocalBrightness = 0
    LocalContrast = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NormalizationDescriptor(Descriptor):
    """LocalBrightness is `x / (k + alpha * sum of squares) ** beta` over a radius of `norm_size // 2`.

    alpha is not divided by the size. LocalContrast sums the squared distances from the window's mean.
    """

    norm_channel_type: NormalizationAlgorithmChannel = NormalizationAlgorithmChannel.Across
    norm_method_type: NormalizationAlgorithmMethod = NormalizationAlgorithmMethod.LocalBrightness
    norm_size: int = 0
    alpha: float = 0.0
    beta: float = 0.0
    k: float = 0.0
    data_layout: DataLayout = DataLayout.NCHW


def channel_axis(layout: DataLayout, rank: int) -> int:
    return checked_axis(-1 if layout.channels_last else 1, rank)


def _softmax_types(d: SoftmaxDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    # TFLite has int8 softmax with an int16 output.
    rule = converts(REAL, REAL) if outputs[0].data_type.is_quantized else same_type(REAL)
    yield from rule(d, inputs, outputs)


def _with_parameters(d: Any, inputs: Infos, outputs: Infos) -> Iterator[str]:
    yield from same_type(REAL)(d, inputs[:1], outputs)
    for slot, info in enumerate(inputs[1:], 1):
        yield from one_of(f"input {slot}", info, REAL)


@define(LayerType.Softmax, SoftmaxDescriptor, types=_softmax_types)
@define(LayerType.LogSoftmax, SoftmaxDescriptor, types=same_type(REAL))
def _softmax(d: SoftmaxDescriptor, x: TensorInfo) -> TensorInfo:
    checked_axis(d.axis, x.rank)
    require(math.isfinite(d.beta), f"beta must be finite, found {d.beta}")
    return x


@define(LayerType.BatchNormalization, BatchNormalizationDescriptor, inputs=5, types=_with_parameters)
def _batch_normalization(d: BatchNormalizationDescriptor, x: TensorInfo, *others: TensorInfo) -> TensorInfo:
    channels = x.shape[channel_axis(d.data_layout, x.rank)]
    for role, info in zip(("mean", "variance", "beta", "gamma"), others, strict=True):
        require_shape(role, info, (channels,))
    return x


@define(LayerType.InstanceNormalization, InstanceNormalizationDescriptor, types=same_type(FLOAT))
def _instance_normalization(d: InstanceNormalizationDescriptor, x: TensorInfo) -> TensorInfo:
    require(x.rank >= 3, f"the input needs batch, channel and spatial axes, found shape {x.shape}")
    return x


@define(LayerType.L2Normalization, L2NormalizationDescriptor, types=same_type(REAL))
def _l2_normalization(d: L2NormalizationDescriptor, x: TensorInfo) -> TensorInfo:
    channel_axis(d.data_layout, x.rank)
    return x


@define(LayerType.LayerNormalization, LayerNormalizationDescriptor, inputs=(1, 3), types=_with_parameters)
def _layer_normalization(d: LayerNormalizationDescriptor, x: TensorInfo, *others: TensorInfo) -> TensorInfo:
    checked_axis(d.axis, x.rank)
    for role, info in zip(("gamma", "beta"), others, strict=False):
        require_shape(f"x broadcast with {role}", x.with_shape(broadcast(x.shape, info.shape)), x.shape)
    return x


@define(LayerType.Normalization, NormalizationDescriptor, types=same_type(REAL))
def _local_normalization(d: NormalizationDescriptor, x: TensorInfo) -> TensorInfo:
    require_rank("the input", x, 4)
    require_sizes("norm_size", (d.norm_size,), 1)
    return x
