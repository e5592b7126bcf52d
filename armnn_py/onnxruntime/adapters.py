"""LoRA adapters, whose arrays join the feed of each run for which they are active."""

from __future__ import annotations

import os

import numpy as np

from ..core.errors import ArmnnError
from ..core.forking import importing


class LoraAdapter:
    def __init__(self) -> None:
        self._arrays: dict[str, np.ndarray] = {}

    def Load(self, path: str | os.PathLike[str]) -> None:
        with importing():
            from ..generation.adapters import read_adapter

        try:
            self._arrays = read_adapter(path)
        except ArmnnError as error:
            raise RuntimeError(str(error)) from None
