"""A short run of each family of kernels on a fast backend, against CpuRef."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import armnn_py as ann
from armnn_py import ArmnnError, DataType, LayerType, TensorInfo

_RUNS = 5
_SAME = {"pad_top": 1, "pad_left": 1, "pad_bottom": 1, "pad_right": 1, "data_layout": ann.DataLayout.NHWC}
_TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "uint8": 0, "int8": 0}
_BYTES = {"uint8": (DataType.QAsymmU8, 0, 120), "int8": (DataType.QAsymmS8, -127, 0)}  # lowest code, offset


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
        if dtype not in _BYTES:
            causal = ann.AttentionDescriptor(scale=0.125, causal=True)
            yield "attention", dtype, LayerType.Attention, causal, [(1, 2, 100, 64)] * 3, 3
    yield "division", "float32", LayerType.Division, None, [(256, 1024)] * 2, 2
    yield "transpose", "float32", LayerType.Transpose, ann.TransposeDescriptor((1, 0)), [(250, 1000)], 1
    yield "mean", "float32", LayerType.Mean, ann.MeanDescriptor((1, 2)), [(1, 28, 28, 64)], 1


def _network(
    dtype: str, kind: LayerType, descriptor: Any, shapes: list[tuple[int, ...]], given: int
) -> tuple[ann.Network, list[np.ndarray]]:
    network, rng, quantized = ann.Network(), np.random.default_rng(0), dtype in _BYTES
    byte_type, lowest, offset = _BYTES.get(dtype, _BYTES["uint8"])
    operands, arrays = [], []
    for number, shape in enumerate(shapes):
        values = rng.integers(lowest, lowest + 255, shape) if quantized else rng.uniform(-1, 1, shape)
        values = values.astype(dtype)
        info = (
            TensorInfo(shape, byte_type, scale=1 / 128, offset=offset)
            if quantized
            else TensorInfo(shape, DataType.Float32 if dtype == "float32" else DataType.Float16)
        )
        if number < given:
            arrays.append(values)
        operands.append(
            network.add_input(str(number), info) if number < given else network.add_constant(values, info)
        )
    scale, offset = (1 / 4096, lowest) if kind is LayerType.Softmax else (1 / 8, lowest + 128)
    output = ann.ElementType(byte_type, scale, offset) if quantized else None
    network.add_output("y", network.add(kind, operands, descriptor, output=output))
    return network, arrays


def _four_bits(rows: int) -> tuple[ann.Network, list[np.ndarray]]:
    """Rounding this x to bytes, block by block, loses nothing."""
    network, rng = ann.Network(), np.random.default_rng(0)
    x, codes = rng.integers(-127, 128, (rows, 512)), rng.integers(0, 256, (512, 16, 16), np.uint8)
    x[:, ::32] = 127
    operands = [
        network.add_input("x", TensorInfo(x.shape)),
        network.add_constant(codes, TensorInfo(codes.shape, DataType.QAsymmU8, scale=1, offset=0)),
        network.add_constant(rng.uniform(0.5, 1, (512, 16)).astype(np.float32)),
    ]
    descriptor = ann.BlockFullyConnectedDescriptor(quantize_input=True)
    network.add_output("y", network.add(LayerType.BlockFullyConnected, operands, descriptor))
    return network, [x.astype(np.float32)]


def _checked(
    backend: str, options: dict[str, Any], dtype: str, network: ann.Network, arrays: list[np.ndarray]
) -> dict[str, Any]:
    expected = ann.load(network, ["CpuRef"])(*arrays).astype(float)
    try:
        model, times = ann.load(network, [backend], **options), []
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


def checked_layers(backend: str, **options: Any) -> list[dict[str, Any]]:
    """Each case's difference from CpuRef, and its time from host to host. The options are `load`'s."""
    cases = [(*case[:2], _network(*case[1:])) for case in _cases()]
    cases += [(f"4 bits, {rows} row(s)", "float32", _four_bits(rows)) for rows in (1, 64)]
    return [{"name": name, "type": kind, **_checked(backend, options, kind, *x)} for name, kind, x in cases]
