"""What planning makes of a workload: tables without an address, for any size that its plan serves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from armnn_py.sizes.formulas import Table

OWN_WORDS = 1  # segment 0 is no address at all


@dataclass(frozen=True, eq=False)
class Tables:
    """`specs.py` gives their layouts."""

    target: str
    threads: int  # the most that any step uses
    words: Table  # parameters of kernels, and operands of routines
    segment_of_word: np.ndarray  # a word is an offset into this one
    segments: tuple[Any, ...]  # from 2 on: a constant array, or a kernel's spec
    code: np.ndarray
    registers: int
    tasks: np.ndarray
    steps: np.ndarray
    step_layers: tuple[tuple[Any, ...] | None, ...]  # for profiles; None for the steps that run a loop
    ports: tuple[int, ...]  # the one in each slot from FIRST_PORT on; -1 is the workspace
