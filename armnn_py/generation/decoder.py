"""A model as a decoder: its roles, its defaults and its steps, which all its generators share.

What only the graph can tell is noted in the compiled model, and so is stored with it.
"""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import weakref
from collections.abc import Collection
from typing import Any

from ..errors import require
from ..forking import OwnsLocks
from ..model import Model
from ..resources import preparing
from ..runtime.compiled import CompiledModel, CompiledNetwork
from ..runtime.loaded import LoadedNetwork
from .config import read_config
from .roles import Roles, find_roles
from .shelves import Shelf, shelves_for

MOST_AT_ONCE = 128  # tokens of a prompt: enough to hide reading the weights, and working memory stays small
_UNSTATED = 32768  # tokens, where nothing gives a limit
_MOST_RESERVED_BYTES = 2 << 30  # systems refuse to reserve much more than they have
LIMITS = "generator"  # the note of a compiled file: the ids that stop, and the context that it has plans for


def roles_of(model: CompiledModel, extras: Collection[str] | None) -> Roles:
    outline = model.network.outline
    require(not outline.initial_state, "a model with state or random operators cannot be rewound")
    return find_roles(outline, extras)


def defaults(model: CompiledModel, roles: Roles, address: str | None) -> tuple[tuple[int, ...], int]:
    """The ids that stop, and the context's length."""
    if LIMITS in model.notes:
        return model.notes[LIMITS]
    if (key := ("table lengths", roles.extras)) not in model.notes:
        from .context_length import table_lengths

        model.notes[key] = tuple(table_lengths(model.network.planner().graph, roles))
    stop, configured = read_config(address)
    stated = [*([configured] if configured else []), *model.notes[key]]
    shelves = shelves_for(model.network.outline, roles, 1)
    each = sum(math.prod(x.shape(1)) * x.element.data_type.dtype.itemsize for x in shelves)
    return stop, max(min(min(stated, default=_UNSTATED), _MOST_RESERVED_BYTES // max(each, 1)), 1)


def step_network(
    model: CompiledModel, roles: Roles, shelves: tuple[Shelf, ...], first: bool
) -> CompiledNetwork:
    key, main = _key(roles, shelves, first), model.network
    make = functools.partial(_new_step, main.planner, roles, shelves, first)
    if key not in model.derived:
        model.derived[key] = make()
    elif not isinstance(model.derived[key], CompiledNetwork):
        model.derived[key] = model.derived[key].compiled(lambda: make().planner())
    return model.derived[key]


def _key(roles: Roles, shelves: tuple[Shelf, ...], first: bool) -> tuple[Any, ...]:
    return "step", roles.extras, tuple(shelf.pasts for shelf in shelves), first


@preparing()
def _new_step(planner: Any, roles: Roles, shelves: tuple[Shelf, ...], first: bool) -> CompiledNetwork:
    model = planner()
    from .step import Step

    return Step(model, roles, shelves, first).network


class _Steps(OwnsLocks):
    def __init__(self) -> None:
        super().__init__()
        self._made: weakref.WeakKeyDictionary[LoadedNetwork, dict[Any, LoadedNetwork]] = (
            weakref.WeakKeyDictionary()
        )

    def _make_locks(self) -> None:
        self._lock = threading.Lock()

    def get(self, model: Model, roles: Roles, shelves: tuple[Shelf, ...], first: bool) -> LoadedNetwork:
        key, loaded, compiled = _key(roles, shelves, first), model._loaded, model._compiled
        loaded.compiled  # noqa: B018 - raises if the model is closed
        with contextlib.suppress(KeyError):
            return self._made[loaded][key]
        with self._lock:
            made = self._made.setdefault(loaded, {})
            if key not in made:
                made[key] = LoadedNetwork(step_network(compiled, roles, shelves, first), model._store)
            return made[key]


STEPS = _Steps()
