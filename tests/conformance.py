"""One layer with its inputs and its right answer, and how a backend is held to it.

To add a case, yield a `Case` from `cases()` or `sweep()` in the family's module under `tests/cases/`.
"""

import collections
import importlib
import pkgutil
from dataclasses import dataclass
from typing import Any, NamedTuple

import cases
import numpy as np
import pytest

import armnn_py as ann
from armnn_py import DataType, ElementType
from armnn_py.core.accuracy import relative_error  # noqa: F401

F32, F16 = ElementType(DataType.Float32), ElementType(DataType.Float16)
I32, I64, BOOL = (ElementType(t) for t in (DataType.Signed32, DataType.Signed64, DataType.Boolean))


def u8(scale=1.0, offset=0):
    return ElementType(DataType.QAsymmU8, scale, offset)


def s8(scale=1.0, offset=0, axis=None):
    return ElementType(DataType.QAsymmS8, scale, offset, axis)


def s16(scale=1.0):
    return ElementType(DataType.QSymmS16, scale)


U8, S8, S16 = u8(0.03, 120), s8(0.03, -5), s16(1e-4)
SYMMETRIC_8, BF16 = ElementType(DataType.QSymmS8, 0.03), ElementType(DataType.BFloat16)
QUANTIZED = (U8, S8, SYMMETRIC_8, S16)
REAL = (F32, F16, *QUANTIZED)
NUMBER = (*REAL, I32, I64)
ANY = (*NUMBER, BOOL, BF16)
NAN, INF = np.nan, np.inf


class Data(NamedTuple):
    """A tensor's stored values."""

    stored: np.ndarray
    element: ElementType
    constant: bool = False

    @property
    def info(self):
        return ann.TensorInfo(self.stored.shape, self.element)

    @property
    def real(self):
        if self.element.data_type is DataType.BFloat16:
            return np.asarray(self.stored.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
        if not self.element.data_type.is_quantized:
            return self.stored.astype(np.float64) if self.element.data_type.is_float else self.stored
        scale, offset = _scale_and_offset(self.element, self.stored.ndim)
        return (self.stored.astype(np.float64) - offset) * scale


def _scale_and_offset(element, rank):
    scale, offset, axis = element.quantization
    shape = () if axis is None else (-1,) + (1,) * (rank - 1 - axis)
    return np.reshape(scale, shape), np.reshape(offset, shape)


def stored(values, element=F32, constant=False):
    return Data(np.array(values, element.data_type.dtype), element, constant)


def encoded(real, element=F32, constant=False):
    """The nearest stored values to real ones."""
    real, dtype = np.asarray(real), element.data_type.dtype
    if element.data_type.is_quantized:
        scale, offset = _scale_and_offset(element, real.ndim)
        real = np.clip(np.rint(real / scale) + offset, np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(over="ignore"):
        return Data(np.array(real, dtype), element, constant)


def random(rng, shape, element=F32, constant=False):
    """Unit normal floats, small integers, or quantized values over the type's whole range."""
    dtype = element.data_type.dtype
    if element.data_type.is_quantized:
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    elif dtype.kind == "f":
        values = rng.standard_normal(shape)
    elif element.data_type is DataType.BFloat16:
        values = rng.standard_normal(shape, np.float32).view(np.uint32) >> 16
    else:
        values = rng.integers(0, 2, shape) if dtype.kind == "b" else rng.integers(-100, 100, shape)
    return stored(values, element, constant)


def fitted(real, like):
    """A real result in the type of `like`, with a scale and offset of its own. Its extremes saturate."""
    element, real = like.element, np.asarray(real)
    if element.data_type.is_quantized:
        finite = np.abs(real[np.isfinite(real)])
        scale = max(finite.max(initial=0), 1e-3) * 1.7 / 2 ** (8 * element.data_type.dtype.itemsize)
        element = ElementType(element.data_type, scale, like.info.offset and like.info.offset + 3)
        real = np.where(np.isnan(real), -np.inf, real)
    return encoded(real, element)


def channels_first(data):
    return data._replace(stored=np.moveaxis(data.stored, -1, 1).copy())


@dataclass
class Case:
    """`expected` comes from a definition worked out in the test, never from one of our backends."""

    name: str
    layer_type: ann.LayerType
    descriptor: Any
    inputs: list[Data]
    expected: list[Data]
    steps: int = 0  # how far a quantized result may be from the real-valued answer
    tolerance: float = 1e-5  # float32: relative, and absolute as a share of the largest expected value
    identical: bool = True  # 8-bit results equal CpuRef's bit for bit
    raises: str = ""  # running it must raise an error with these words


def case(name, layer_type, descriptor, inputs, *expected, **options):
    """A case that is also named after its layer type and its first input."""
    first = (*inputs, *expected)[0]
    name = f"{layer_type.name}-{name}-{first.element.data_type.name}-{list(first.stored.shape)}"
    return Case(name.replace(" ", ""), layer_type, descriptor, list(inputs), list(expected), **options)


def collect(function):
    """By name, the cases that this function of each module yields."""
    found, seen = {}, collections.Counter()
    for module in pkgutil.iter_modules(cases.__path__):
        for each in getattr(importlib.import_module(f"cases.{module.name}"), function, list)():
            name = f"{module.name}-{each.name}"
            seen[name] += 1
            found[name if seen[name] == 1 else f"{name}-{seen[name]}"] = each
    return found


def run_workload(backend, case, options=None):
    factory = ann.get_backend(backend, options).create_workload_factory()
    inputs = [factory.create_tensor_handle(data.info, data.stored) for data in case.inputs]
    outputs = [factory.create_tensor_handle(data.info) for data in case.expected]
    constants = [data.stored if data.constant else None for data in case.inputs]
    info = ann.WorkloadInfo([h.info for h in inputs], [h.info for h in outputs], constants)
    workload = factory.create_workload(
        case.layer_type, ann.QueueDescriptor(inputs, outputs, case.descriptor), info
    )
    workload.execute()
    for handle, data in zip(inputs, case.inputs, strict=True):
        np.testing.assert_array_equal(handle.read(), data.stored, "an input was written to")
    return [handle.read() for handle in outputs]


def assert_matches(actual, expected, steps=0, tolerance=1e-5):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        relative = max(tolerance, 1e-3) if expected.dtype == np.float16 and tolerance else tolerance
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), relative, tolerance * float(largest)
        )
    elif steps and expected.dtype.itemsize <= 2 and expected.dtype != bool:
        np.testing.assert_allclose(actual.astype(int), expected.astype(int), 0, steps)
    else:
        np.testing.assert_array_equal(actual, expected)


def check(backend, case, options=None):
    if case.raises:
        with pytest.raises(ann.InvalidArgumentError, match=case.raises):
            run_workload(backend, case, options)
        return
    results = run_workload(backend, case, options)
    for actual, expected in zip(results, case.expected, strict=True):
        assert_matches(actual, expected.stored, case.steps, case.tolerance)
    if backend != "CpuRef" and case.steps and case.identical:
        for actual, reference in zip(results, run_workload("CpuRef", case), strict=True):
            if actual.dtype.itemsize == 1:
                np.testing.assert_array_equal(actual, reference, "8-bit results differ from CpuRef's")
