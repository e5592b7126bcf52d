"""Kernels that work through tensor handles alone, and so serve any backend."""

from __future__ import annotations

import json
from collections.abc import Callable

import numpy as np

from ..layers import LayerType
from ..layers.quantized import along_axis
from .factory import Kernel, WorkloadRequest
from .memory import TensorHandle


def copier(source: TensorHandle, target: TensorHandle) -> Callable[[], None]:
    return lambda: target._write(source.read().reshape(target.info.shape))


def _copy(request: WorkloadRequest) -> Callable[[], None]:
    return copier(request.inputs[0], request.outputs[0])


def _debug(request: WorkloadRequest) -> Callable[[], None]:
    (source,), (target,), d = request.inputs, request.outputs, request.descriptor
    info = source.info

    def launch() -> None:
        stored = source.read()
        target._write(stored.reshape(target.info.shape))
        values = stored
        if info.data_type.is_quantized:
            values = (stored - along_axis(info.offset, info, np.int32)) * along_axis(
                info.scale, info, np.float32
            )
        line = {"layerGuid": d.layer_guid, "layerName": d.layer_name, "outputSlot": d.output_slot}
        line["shape"] = info.shape
        line["min"], line["max"] = (values.min().item(), values.max().item()) if values.size else (None, None)
        text = json.dumps(line | {"data": values.tolist()})
        if d.output_file is None:
            print(text)
        else:
            with open(d.output_file, "a", encoding="utf-8") as file:
                print(text, file=file)

    return launch


def _wait_for_tensor(request: WorkloadRequest) -> Callable[[], None]:
    """Handles are always readable from the host, so mapping is only a wait for the tensor's writer."""

    def launch() -> None:
        request.inputs[0].read()

    return launch


PLUMBING_KERNELS = {
    LayerType.MemCopy: Kernel(_copy),
    LayerType.MemImport: Kernel(_copy),
    LayerType.Debug: Kernel(_debug),
    LayerType.Map: Kernel(_wait_for_tensor),
    LayerType.Unmap: Kernel(_wait_for_tensor),
}
