"""What a workload is made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..core.tensor_info import TensorInfo
from .memory import TensorHandle

if TYPE_CHECKING:
    from ..layers.definition import Descriptor


@dataclass(frozen=True)
class QueueDescriptor:
    """A workload's tensors, and its layer's descriptor."""

    inputs: Sequence[TensorHandle]
    outputs: Sequence[TensorHandle]
    parameters: Descriptor | None = None


@dataclass(frozen=True)
class WorkloadInfo:
    """`constants` gives, by input slot, the values that never change, so that they can be packed once."""

    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    constants: Sequence[np.ndarray | None] = ()
    name: str = ""

    def constant(self, slot: int) -> np.ndarray | None:
        return self.constants[slot] if slot < len(self.constants) else None
