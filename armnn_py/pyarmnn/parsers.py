"""The parsers. Shapes are fixed as the file stores them; ONNX's free dimensions become 1."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from .. import network as core
from ..armnn_format import parse_armnn
from ..core.errors import require
from ..core.input_shapes import public_shape
from ..core.resources import preparing
from ..graph import graph_of
from ..parsers import parse
from ..parsers.tflite import convert, named_ends, read
from .fields import Field, Record, engine_errors, flag, instance, text, unsigned
from .network import INetwork
from .tensors import Binding, TensorInfo


class _Parser:
    def __init__(self) -> None:
        self._inputs: dict[str, tuple[int, core.Tensor]] = {}
        self._outputs: dict[str, tuple[int, core.Tensor]] = {}

    def _wrap(self, parsed: core.Network, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> INetwork:
        """Renames the inputs and outputs to the given binding ids."""
        self._inputs = {name: (inputs[name], tensor) for name, tensor in parsed.inputs.items()}
        self._outputs = {name: (outputs[name], tensor) for name, tensor in parsed.outputs.items()}
        graph = graph_of(parsed)
        for name, number in inputs.items():
            graph.inputs[name].producer.name = str(number)
        for name, number in outputs.items():
            graph.outputs[name].name = str(number)
        graph.inputs = {tensor.producer.name: tensor for tensor in graph.inputs.values()}
        graph.outputs = {layer.name: layer for layer in graph.outputs.values()}
        network = INetwork()
        network._parsed = parsed
        return network


def _binding(ends: Mapping[str, tuple[int, core.Tensor]], name: str) -> Binding:
    if text(name) not in ends:
        raise RuntimeError(f"there is no binding named {name!r}; there are {list(ends)}")
    return ends[name][0], TensorInfo._from_core(ends[name][1].info)


def _content(path: str) -> bytes:
    try:
        return Path(os.fspath(path)).read_bytes()
    except OSError as error:
        raise RuntimeError(f"the model cannot be read: {error}") from None


class TfLiteParserOptions(Record):
    """Neither has an effect: shapes are always inferred, and an unknown operator is always an error."""

    m_StandInLayerForUnsupported, m_InferAndValidate = Field(flag, False), Field(flag, False)


class ITfLiteParser(_Parser):
    """Reads the first subgraph. Names are the tensors', never a signature's."""

    def __init__(self, options: TfLiteParserOptions | None = None) -> None:
        super().__init__()
        instance(TfLiteParserOptions, options or TfLiteParserOptions())
        self._subgraphs = 0

    def CreateNetworkFromBinaryFile(self, graphFile: str) -> INetwork:
        content = _content(graphFile)
        with engine_errors():
            require(content[4:8] == b"TFL3", f"{graphFile} is not a TFLite model")
            file = read(content)
            ends = named_ends(file._replace(signatures={}), None)
            shapes = {name: file.subgraphs[0].tensors[index].shape for name, index in ends.inputs.items()}
            parsed = convert(file, ends, shapes).network
        self._subgraphs = 1
        # A binding id is the tensor's index above the eight bits of the subgraph's.
        inputs, outputs = (
            {name: index << 8 for name, index in e.items()} for e in (ends.inputs, ends.outputs)
        )
        return self._wrap(parsed, inputs, outputs)

    def _of(self, subgraph: int, ends: dict[str, Any]) -> dict[str, Any]:
        if unsigned(subgraph) >= self._subgraphs:
            raise RuntimeError(
                f"there is no subgraph {subgraph} among the {self._subgraphs} that were parsed"
            )
        return ends

    def GetSubgraphCount(self) -> int:
        return self._subgraphs

    def GetSubgraphInputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(self._of(subgraphId, self._inputs))

    def GetSubgraphOutputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(self._of(subgraphId, self._outputs))

    def GetNetworkInputBindingInfo(self, subgraphId: int, name: str) -> Binding:
        return _binding(self._of(subgraphId, self._inputs), name)

    def GetNetworkOutputBindingInfo(self, subgraphId: int, name: str) -> Binding:
        return _binding(self._of(subgraphId, self._outputs), name)


class IOnnxParser(_Parser):
    def CreateNetworkFromBinaryFile(self, graphFile: str) -> INetwork:
        with engine_errors():
            parsed = parse(os.fspath(graphFile))
            shapes = {name: public_shape(tensor.shape) for name, tensor in parsed.inputs.items()}
            if any(None in shape for shape in shapes.values()):
                fixed = {name: [1 if n is None else n for n in shape] for name, shape in shapes.items()}
                parsed = parse(graphFile, input_shapes=fixed)
        inputs, outputs = (
            {name: i for i, name in enumerate(ends)} for ends in (parsed.inputs, parsed.outputs)
        )
        return self._wrap(parsed, inputs, outputs)

    def GetNetworkInputBindingInfo(self, name: str) -> Binding:
        return _binding(self._inputs, name)

    def GetNetworkOutputBindingInfo(self, name: str) -> Binding:
        return _binding(self._outputs, name)


class IDeserializer(_Parser):
    """Reads `.armnn` files. As in Arm NN, `layerId` has no effect."""

    def CreateNetworkFromBinary(self, graphFile: str) -> INetwork:
        content = _content(graphFile)
        with engine_errors(), preparing():
            graph, inputs, outputs = parse_armnn(content)
            for ids in (inputs, outputs):
                require(len(set(ids.values())) == len(ids), f"the binding ids {ids} are not all different")
        return self._wrap(core.network_of(graph), inputs, outputs)

    def GetNetworkInputBindingInfo(self, layerId: int, name: str) -> Binding:
        return _binding(self._inputs, name)

    def GetNetworkOutputBindingInfo(self, layerId: int, name: str) -> Binding:
        return _binding(self._outputs, name)


def ICaffeParser() -> NoReturn:
    raise RuntimeError("Caffe models are not supported: convert the model to ONNX")


def ITfParser() -> NoReturn:
    raise RuntimeError("TensorFlow graphs are not supported: convert the model to TFLite")
