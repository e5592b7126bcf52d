"""The options that backends are made with."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from .cpus import MAX_THREADS, default_threads
from .errors import require

DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")


@dataclass(frozen=True, kw_only=True)
class BackendOptions:
    """Each backend reads the options that concern it."""

    threads: int | None = None  # None: ARMNN_PY_THREADS, or else the CPUs that this process may use
    fast_math: bool = False  # bfloat16 products with float32 sums, on CPUs that have them
    device: Any = None  # a number, a kind, a part of a name or a pyopencl object; None: the best
    tune: bool = False  # time the ways to run each kernel that the tuning file lacks
    tuning_file: str | os.PathLike[str] | None = None  # None: one in the cache folder

    def __post_init__(self) -> None:
        valid = self.threads is None or (isinstance(self.threads, int) and 1 <= self.threads <= MAX_THREADS)
        require(valid, f"threads must be between 1 and {MAX_THREADS}, not {self.threads!r}")
        require(isinstance(self.fast_math, bool), f"fast_math must be True or False, not {self.fast_math!r}")
        require(isinstance(self.tune, bool), f"tune must be True or False, not {self.tune!r}")
        valid = self.tuning_file is None or isinstance(self.tuning_file, str | os.PathLike)
        require(valid, f"tuning_file must be a path, not {self.tuning_file!r}")

    @property
    def thread_count(self) -> int:
        return self.threads or default_threads()
