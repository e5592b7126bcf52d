"""The steps that a model's conversations of one kind share, and how several take one together."""

from __future__ import annotations

import contextlib
import logging
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..api.model import Model
from ..core.cpus import usable_cpus
from ..core.errors import ArmnnError
from ..core.forking import no_fork
from ..runtime.loaded import LoadedNetwork
from ..runtime.package import Package
from .decoder import Reading, SharedStep, step_key, step_network, together_network
from .roles import Roles
from .sharing import Sharing
from .shelves import shelves_for

Arrays: TypeAlias = list[np.ndarray]  # a step's inputs or outputs, for one conversation
WIDTHS = (2, 4, 8)  # of steps for unrelated conversations. A row that is left over repeats the last.


class Steps:
    """For one set of roles and one capacity of the cache."""

    def __init__(self, model: Model, roles: Roles, capacity: int) -> None:
        self._model, self.roles, self.capacity = weakref.proxy(model), roles, capacity
        network, shipped = self.package.network, self.package.shipped
        self.shelves = shelves_for(network.outline, roles, capacity)
        self.on_host = all(backend.host_memory for backend in network.backends.values())
        self._may_plan = not (shipped and shipped.refusal)
        # Runs that each have CPUs of their own are faster side by side than together.
        threads = self.package.options.backend_options.thread_count
        self.sharing = Sharing(max(usable_cpus() // threads, 1) if self.on_host else 1, WIDTHS[-1])

    @property
    def package(self) -> Package:
        return self._model._package

    @property
    def _loaded(self) -> dict[Any, Any]:
        """The model holds the networks, so that closing it frees them."""
        return self._model._steps

    @classmethod
    def of(cls, model: Model, roles: Roles, capacity: int) -> Steps:
        key = "steps", roles.extras, capacity
        return model._steps.get(key) or model._steps.setdefault(key, cls(model, roles, capacity))

    def single(self, first: bool = False) -> tuple[LoadedNetwork, Reading]:
        if (key := step_key(self.roles, self.shelves, first)) not in self._loaded:
            with no_fork():
                network, reading = step_network(self.package, self.roles, self.shelves, first)
                self._loaded.setdefault(key, (LoadedNetwork(network, self.package.store), reading))
        return self._loaded[key]

    @property
    def can_widen(self) -> bool:
        return self._may_plan and not self.single()[0].compiled.outline.script

    def wide(self, width: int, in_step: bool = False) -> LoadedNetwork:
        together = SharedStep(width, in_step, self.capacity)
        if (key := (self.roles.extras, together)) not in self._loaded:
            with no_fork():
                network = together_network(self.package, self.roles, self.shelves, together)
                self._loaded.setdefault(key, LoadedNetwork(network, self.package.store))
        return self._loaded[key]

    def run_together(self, each: Sequence[Arrays], in_step: bool = False) -> Sequence[Arrays | None]:
        """One token of each conversation. They are `in_step` if they differ only in tokens, as beams do.

        None stands for a step that is left to its conversation, so that a fault of one harms no other.
        """
        if len(each) > 1 and self.can_widen:
            width = len(each) if in_step else next(n for n in WIDTHS if n >= len(each))
            try:
                network, names = self.wide(width, in_step), [x.name for x in self.single()[0].inputs]
            except ArmnnError as error:  # such as a limit that only the wider tensors pass
                self._may_plan = False
                logging.getLogger("armnn_py").warning(
                    "conversations take turns, and share no step: %s", error
                )
                return [None] * len(each)
            given = {
                f"{row} {name}": array
                for row in range(width)
                for name, array in zip(names, each[min(row, len(each) - 1)], strict=True)
            }
            with contextlib.suppress(ArmnnError):
                results = network.run([given[x.name] for x in network.inputs])
                return [[y[row] for y in results] for row in range(len(each))]
        return [None] * len(each)
