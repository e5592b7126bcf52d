"""What a run does between stages, in a network whose data decides a size, a branch or a number of steps.

Values are host arrays, in one list a run, and go by their *slots* in it. The first is the run's count of loop
steps, and the inputs follow. A size is there too, as an empty array [size, 0]. `what` names a layer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..core.sizes.dims import Size
from ..core.tensor_info import TensorInfo


class Script(NamedTuple):
    start: Sequence[np.ndarray | None]  # what follows the inputs: constants, and None for what a run computes
    actions: Sequence[Action]
    results: Sequence[int]


class RunStage(NamedTuple):
    stage: int
    reads: Sequence[int]
    writes: Sequence[int]
    fixed: tuple[tuple[int, ...], ...] | None  # the shapes of its inputs, if they have no free dimension


class Free(NamedTuple):
    slots: Sequence[int]


class Measure(NamedTuple):
    """A size, from a tensor of one integer."""

    what: str
    source: int
    target: int


class ReadSize(NamedTuple):
    """A size, from a tensor's shape."""

    source: int
    axis: int
    target: int


class ComputeSize(NamedTuple):
    size: Size
    sources: Sequence[tuple[str, int]]  # its free dimensions, and their slots
    target: int


class Cut(NamedTuple):
    """A padded result without its dead rows."""

    source: int
    axis: int
    size: int  # its slot
    target: int


class Branch(NamedTuple):
    """`reads` and `writes` are as the If layer's inputs and outputs. A text is the error for taking it."""

    what: str
    branches: Sequence[Script | str]
    reads: Sequence[int]
    writes: Sequence[int]


class RunLoop(NamedTuple):
    """`reads` and `writes` are as the Loop layer's inputs and outputs."""

    what: str
    body: Script
    carried: int
    reads: Sequence[int]
    writes: Sequence[int]
    rows: Sequence[TensorInfo]  # as the body gives them
    symbols: Sequence[tuple[str, int, int]]  # the body's free dimensions: name, operand and axis


Action: TypeAlias = RunStage | Free | Measure | ReadSize | ComputeSize | Cut | Branch | RunLoop
