"""Picks tiles and work-groups by timing them, and keeps the winners in a file."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from armnn_py import ArmnnError, InvalidArgumentError
from armnn_py.core.cache import cache_folder

from ..lowering import expr as ex

if TYPE_CHECKING:  # a model from the plan cache only asks for the winners
    from ..lowering.primitives import BlockProduct, Product
    from .call import Call

_FORMAT = "armnn_py GpuAcc tuning 1"
_MOST_TRIED = 12
_saving = threading.Lock()


class Choices(NamedTuple):
    """The ways to run one primitive, the default first."""

    problem: tuple[Any, ...]
    options: Sequence[Any]  # named tuples of numbers and strings
    call: Callable[[Any], Call]


class Tuner:
    """The file maps a device to problems, and each to an option. An option that does not fit is ignored."""

    def __init__(self, device: str, tune: bool, file: str | os.PathLike[str] | None) -> None:
        self._device, self._tune, self._named = device, tune, file is not None
        self._path = cache_folder() / "tuning.json" if file is None else Path(file)
        if self._named and not tune and not self._path.exists():
            raise InvalidArgumentError(f"there is no tuning file {self._path}; tune=True makes one")
        self.winners = self._read().get(device, {})
        self._tuned = 0

    def choose(self, p: Product | BlockProduct, choices: Choices, seconds: Callable[[Call], float]) -> Call:
        problem, options, call = choices
        if len(options) == 1 or not (self._tune or self.winners):
            return call(options[0])
        loads = sum(node.op == "load" for node in ex.nodes(p.epilogue))
        weights = p.weights if hasattr(p, "weights") else p.codes
        # Free sizes print as their examples.
        facts = *problem, p.x.dtype, p.x.shape, weights.shape, weights.is_constant, loads
        key = f"{type(p).__name__} {facts} {tuple(getattr(p, 'window', ()))}"
        known = [option for option in options if list(option) == self.winners.get(key)]
        if known or not self._tune:
            return call((known or options)[0])
        times = {option: _time(seconds, call(option)) for option in options[:_MOST_TRIED]}
        best = min(times, key=times.__getitem__)
        self.winners[key] = list(best)
        self._tuned += 1
        print(
            f"GpuAcc tuning {self._tuned}: {type(p).__name__} {p.x.dtype} {p.x.shape} x {weights.shape}, "
            f"best of {len(times)}: {times[best] * 1e6:.1f} us, default {times[options[0]] * 1e6:.1f} us",
            file=sys.stderr,
        )
        self._save()
        return call(best)

    def _read(self) -> dict[str, dict[str, Any]]:
        try:
            content = json.loads(self._path.read_bytes())
            if content["format"] != _FORMAT:
                raise ValueError(f"its format is not {_FORMAT!r}")
            return {device: dict(winners) for device, winners in content["devices"].items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            if self._named:
                raise InvalidArgumentError(f"{self._path} is not a tuning file: {error}") from error
            return {}

    def _save(self) -> None:
        """Keeps what others have added meanwhile."""
        with _saving:
            devices = self._read()
            devices[self._device] = devices.get(self._device, {}) | self.winners
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
                    draft = Path(folder) / "tuning"
                    draft.write_text(json.dumps({"format": _FORMAT, "devices": devices}), encoding="utf-8")
                    draft.replace(self._path)
            except OSError as error:
                if self._named:
                    raise InvalidArgumentError(f"the tuning file cannot be written: {error}") from error


def _time(seconds: Callable[[Call], float], call: Call) -> float:
    with contextlib.suppress(ArmnnError):  # an option that does not build
        return seconds(call)
    return float("inf")
