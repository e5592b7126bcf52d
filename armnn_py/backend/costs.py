"""What a backend tells the quantizer of a CPU, which need not be this one."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..core.tensor_info import DataType
from .executable import CompileRequest


class Costs(NamedTuple):
    target: str
    byte: DataType  # the codes that its products read as they are
    cycles: Callable[[CompileRequest], float]  # an estimate for one thread; nothing is compiled
