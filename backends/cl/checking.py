"""A short run of each family of kernels on one device, against CpuRef, for a report that a user can send."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import armnn_py as ann
from armnn_py import ArmnnError, DataType, LayerType, TensorInfo

from .device import open_device

_RUNS = 5
_SAME = {"pad_top": 1, "pad_left": 1, "pad_bottom": 1, "pad_right": 1, "data_layout": ann.DataLayout.NHWC}
_TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "uint8": 0}


def _cases() -> Iterator[tuple[str, str, LayerType, Any, list[tuple[int, ...]], int]]:
    """Name, type, layer, descriptor, the operands' shapes, and how many of them are not constants."""
    dense = ann.FullyConnectedDescriptor()
    for dtype in _TOLERANCES:
        image = 1, 28, 28, 64
        yield "product", dtype, LayerType.FullyConnected, dense, [(250, 512), (512, 512)], 1
        yield "one row", dtype, LayerType.FullyConnected, dense, [(1, 1024), (1024, 1000)], 1
        convolution = ann.Convolution2dDescriptor(**_SAME)  # type: ignore[arg-type]
        yield "convolution", dtype, LayerType.Convolution2d, convolution, [image, (64, 3, 3, 64)], 1
        depthwise = ann.DepthwiseConvolution2dDescriptor(**_SAME)  # type: ignore[arg-type]
        yield "depthwise", dtype, LayerType.DepthwiseConvolution2d, depthwise, [image, (1, 3, 3, 64)], 1
        yield "softmax", dtype, LayerType.Softmax, None, [(16, 1000)], 1
        if dtype != "uint8":
            causal = ann.AttentionDescriptor(scale=0.125, causal=True)
            yield "attention", dtype, LayerType.Attention, causal, [(1, 2, 100, 64)] * 3, 3
    yield "division", "float32", LayerType.Division, None, [(256, 1024)] * 2, 2
    yield "transpose", "float32", LayerType.Transpose, ann.TransposeDescriptor((1, 0)), [(250, 1000)], 1
    yield "mean", "float32", LayerType.Mean, ann.MeanDescriptor((1, 2)), [(1, 28, 28, 64)], 1


def _network(
    dtype: str, kind: LayerType, descriptor: Any, shapes: list[tuple[int, ...]], given: int
) -> tuple[ann.Network, list[np.ndarray]]:
    network, rng, quantized = ann.Network(), np.random.default_rng(0), dtype == "uint8"
    operands, arrays = [], []
    for number, shape in enumerate(shapes):
        values = (rng.integers(0, 256, shape) if quantized else rng.uniform(-1, 1, shape)).astype(dtype)
        info = (
            TensorInfo(shape, DataType.QAsymmU8, scale=1 / 128, offset=120)
            if quantized
            else TensorInfo(shape, DataType.Float32 if dtype == "float32" else DataType.Float16)
        )
        if number < given:
            arrays.append(values)
        operands.append(
            network.add_input(str(number), info) if number < given else network.add_constant(values, info)
        )
    scale, offset = (1 / 4096, 0) if kind is LayerType.Softmax else (1 / 8, 128)
    output = ann.ElementType(DataType.QAsymmU8, scale, offset) if quantized else None
    network.add_output("y", network.add(kind, operands, descriptor, output=output))
    return network, arrays


def _checked(device: Any, dtype: str, *layer: Any) -> dict[str, Any]:
    network, arrays = _network(dtype, *layer)
    expected = ann.load(network, ["CpuRef"])(*arrays).astype(float)
    try:
        model, times = ann.load(network, ["GpuAcc"], device=device), []
        for _ in range(_RUNS):
            start = time.perf_counter()
            actual = model(*arrays)
            times.append(time.perf_counter() - start)
    except ArmnnError as error:
        return {"passed": False, "difference": None, "seconds": None, "error": str(error)}
    difference = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    return {
        "passed": difference <= _TOLERANCES[dtype],
        "difference": difference,
        "seconds": min(times),
        "error": None,
    }


def check_device(choice: Any) -> dict[str, Any]:
    """What GpuAcc has found out about the device, and each case's difference and time from host to host."""
    device = open_device(choice)
    return {
        "device": device.identity,
        "traits": {
            key: x for key, x in dataclasses.asdict(device.traits).items() if key != "sizes_in_memory"
        },
        "extensions": device.handle.extensions.split(),
        "cases": [
            {"name": name, "type": dtype, **_checked(choice, dtype, *x)} for name, dtype, *x in _cases()
        ],
    }
