"""What planning makes of a workload: tables without an address, for any size that its plan serves."""

from __future__ import annotations

from typing import Any

import numpy as np

from armnn_py.core.sizes.formulas import Table
from armnn_py.core.tuples import NamedTuple

OWN_WORDS = 1  # segment 0 is no address at all


class ObjectCode(NamedTuple):
    symbol: str  # holds a digest of all that the code follows from
    code: bytes  # an object file


class Walker(NamedTuple):
    """The kernels of `WalkSpec` and its kin."""

    walk: ObjectCode
    tasks: ObjectCode
    drain: ObjectCode
    serve: ObjectCode
    entry: ObjectCode | None = None  # for a walk so short that it may hold the GIL


class Tables(NamedTuple):
    """`abi.py` and `specs.py` give their layouts."""

    threads: int  # the most that any step uses
    words: Table  # parameters of kernels, and operands of routines
    segment_of_word: np.ndarray  # a word is an offset into this one
    segments: tuple[Any, ...]  # from 2 on: a constant array, or a kernel's spec, and later its `ObjectCode`
    code: np.ndarray
    registers: int
    tasks: np.ndarray
    steps: np.ndarray
    step_layers: tuple[Any, ...]  # for profiles: see `Timing`. None for the steps that run a loop
    ports: tuple[int, ...]  # the one in each slot from FIRST_PORT on; -1 is the workspace
