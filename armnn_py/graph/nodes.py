"""Layers, and the tensors between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.sizes.dims import MEASURED, Shape
from ..core.tensor_info import TensorInfo
from ..layers import LayerType

ENDS = (LayerType.Input, LayerType.Output, LayerType.Constant)


class Origin(NamedTuple):
    """A layer of the network as the user built it."""

    name: str
    layer_type: LayerType


@dataclass(eq=False, repr=False)
class Tensor:
    """An output of a layer. Constants have a `value`; inside a compiled layer a large one is a `Weight`."""

    info: TensorInfo
    producer: Layer
    value: np.ndarray | None = None
    _static: bool = False  # follows from constants and shapes alone
    _known: np.ndarray | None = None  # kept by `known_value`

    @property
    def shape(self) -> Shape:
        return self.info.shape

    def __repr__(self) -> str:
        return f"Tensor({self.producer.name!r}, {self.info!r})"


@dataclass(eq=False, repr=False)
class Layer:
    layer_type: LayerType
    descriptor: Any
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...] = ()
    origins: tuple[Origin, ...] = ()  # the layers whose work this one does
    backend: str = ""  # set by `optimize`
    _owner: Any = None  # its Graph

    def __repr__(self) -> str:
        return f"{self.layer_type.name} layer {self.name!r}"


def gives_size(layer: Layer) -> bool:
    """Whether the layer is an output that `Graph.measure` added."""
    return layer.layer_type is LayerType.Output and layer.name.startswith(MEASURED)


def is_static(tensor: Tensor) -> bool:
    """Whether it follows from constants and shapes alone."""
    return tensor._static


def drop_values(layer: Layer) -> None:
    """Layers and tensors refer to each other, so their weights would wait for the cycle collector."""
    for tensor in layer.outputs:
        tensor.value = tensor._known = None
