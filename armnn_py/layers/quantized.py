"""The numbers behind quantized layers, computed once on the host so that all backends agree bit for bit.

docs/numerics.md states the rule of each layer.
"""

import numpy as np

from ..core.tensor_info import DataType, TensorInfo

FLOAT32_MAX = float(np.finfo(np.float32).max)
SOFTMAX_ONE = 1 << 30  # the table entry of a row's largest element
MANTISSA_BITS = 12


def multiplier(ratio: float | np.ndarray) -> np.ndarray:
    """A ratio of scales, worked out in float64, as the one float32 that kernels multiply by."""
    return np.asarray(np.minimum(ratio, FLOAT32_MAX), np.float32)


def product_multipliers(x: TensorInfo, weights: TensorInfo, out: TensorInfo) -> np.ndarray:
    """From accumulator to output steps: a scalar, or one for each output channel."""
    return multiplier(x.scale * np.asarray(weights.scale, np.float64) / out.scale)


def code_range(info: TensorInfo, clamp: tuple[float, float] | None = None) -> tuple[int, int]:
    """The lowest and highest stored value, within real bounds if there are any."""
    limits = np.iinfo(info.dtype)
    if clamp is None:
        return limits.min, limits.max
    with np.errstate(over="ignore"):
        steps = np.rint(np.array(clamp, np.float32) * multiplier(1 / info.scale))
    low, high = np.clip(steps.astype(np.float64) + info.offset, limits.min, limits.max)
    return int(low), int(high)


def softmax_table(x: TensorInfo, beta: float) -> np.ndarray:
    """Entry d is `exp(-|beta| * scale * d)` in units of 1 / SOFTMAX_ONE, d steps below the largest."""
    steps = np.arange(1 << 8 * x.dtype.itemsize)
    return np.rint(np.exp(-abs(beta) * x.scale * steps) * SOFTMAX_ONE).astype(np.int32)


def along_axis(values: object, info: TensorInfo, dtype: np.typing.DTypeLike) -> np.ndarray:
    """A tensor's scale or offset, shaped to broadcast against it."""
    array = np.asarray(values, dtype)
    return array if info.axis is None else array.reshape(-1, *[1] * (info.rank - 1 - info.axis))


def stored_value(value: float, data_type: DataType) -> np.ndarray:
    """A descriptor's number (a pad or fill value) as a stored element. Integers saturate."""
    dtype = data_type.dtype
    if data_type is DataType.BFloat16:
        return to_bfloat16(stored_value(value, DataType.Float32))
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        value = int(max(limits.min, min(limits.max, value))) if value == value else 0
    with np.errstate(over="ignore"):
        return np.array(value, dtype)


def to_bfloat16(values: np.ndarray) -> np.ndarray:
    """float32 rounded to the nearest bfloat16, halves to even, as uint16 bits."""
    bits = values.view(np.uint32).astype(np.int64)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def _float_parts() -> tuple[np.ndarray, np.ndarray]:
    """What a float32's top 9 bits stand for (sign and exponent), and its next MANTISSA_BITS.

    A logarithm or a power is a table over each: no two maths libraries round those alike.
    """
    scales = (np.arange(512, dtype=np.uint32) << 23).view(np.float32).astype(np.float64)
    return scales, 1 + np.arange(1 << MANTISSA_BITS) / (1 << MANTISSA_BITS)


def log_tables() -> list[np.ndarray]:
    """A number's logarithm is the sum of its two entries."""
    with np.errstate(all="ignore"):
        return [np.log(part).astype(np.float32) for part in _float_parts()]


def power_tables(exponent: float) -> list[np.ndarray]:
    """A number's power is the product of its two entries."""
    with np.errstate(all="ignore"):
        return [(part**exponent).astype(np.float32) for part in _float_parts()]
