"""A model as a decoder: its roles, its defaults and its steps, which all its generators share.

What only the graph can tell is noted in the package, and so is stored with it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.decoder_config import DecoderConfig
from ..core.errors import ParseError, require
from ..core.forking import importing, no_fork
from ..core.resources import no_full_collections, preparing
from ..runtime.package import CompiledNetwork, LazyPlanner, Package
from .roles import Roles, find_roles
from .shelves import Shelf, shelves_for

if TYPE_CHECKING:
    from .step import Step

MOST_AT_ONCE = 128  # tokens of a prompt: enough to hide reading the weights, and working memory stays small
_UNSTATED = 32768  # tokens, where nothing gives a limit
_MOST_RESERVED_BYTES = 2 << 30  # systems refuse to reserve much more than they have
# The notes of a compiled file: the ids that stop with the context that it has plans for, a head's size, and
# the names that the config gives.
LIMITS, HEAD_SIZE, NAMES = "generator", "head size", "names"


class Reading(NamedTuple):
    """How a text must be cut into steps, so that its logits are those of reading it whole."""

    switches: tuple[int, ...] = ()  # lengths from which the model treats all positions differently
    is_whole: bool = False  # the tokens of one step affect each other's rounding, so a prompt is not cut
    is_single: bool = False  # after a past it takes one token at a time, so the first prompt is not cut

    def start_of(self, length: int) -> int:
        """The least length at which the model works as it does at this one."""
        return max([0, *(switch for switch in self.switches if switch <= length)])


class SharedStep(NamedTuple):
    """A step for several conversations."""

    width: int
    in_step: bool  # they have the same lengths and the same other inputs
    capacity: int


def roles_of(package: Package, extras: Collection[str] | None, config: DecoderConfig) -> Roles:
    outline = package.network.outline
    require(not outline.initial_state, "a model with state or random operators cannot be rewound")
    names = dict(package.notes.get(NAMES, config.names))
    return find_roles(outline, extras, package.notes.get(HEAD_SIZE, config.head_size), names)


def defaults(package: Package, roles: Roles, config: DecoderConfig) -> tuple[tuple[int, ...], int]:
    """The ids that stop, and the context's length."""
    if LIMITS in package.notes:
        return package.notes[LIMITS]
    if config.problem:
        raise ParseError(config.problem)
    if (key := ("table lengths", roles.extras)) not in package.notes:
        with importing():
            from .context_length import table_lengths

        package.notes[key] = tuple(table_lengths(package.network.planner().graph, roles))
    stated = [*([config.context_length] if config.context_length else []), *package.notes[key]]
    shelves = shelves_for(package.network.outline, roles, 1)
    each = sum(math.prod(x.shape(1)) * x.element.data_type.dtype.itemsize for x in shelves)
    return config.stop, max(min(min(stated, default=_UNSTATED), _MOST_RESERVED_BYTES // max(each, 1)), 1)


def step_key(roles: Roles, shelves: tuple[Shelf, ...], first: bool) -> tuple[Any, ...]:
    head = (roles.head_size,) if roles.head_size else ()
    return "step", roles.extras, tuple(shelf.pasts for shelf in shelves), first, *head


def step_network(
    package: Package, roles: Roles, shelves: tuple[Shelf, ...], first: bool
) -> tuple[CompiledNetwork, Reading]:
    key, main = step_key(roles, shelves, first), package.network
    make = functools.partial(_new_step, main.planner, roles, shelves, first)
    with no_fork(), package._lock:
        if key not in package.derived:
            step = make()
            package.notes[key], package.derived[key] = step.reading, step.network
        elif not isinstance(stored := package.derived[key], CompiledNetwork):
            planner = LazyPlanner(lambda: make().network.planner())
            package.derived[key] = stored.compiled(planner, main.backends)
    return package.derived[key], Reading(*package.notes.get(key, ()))


def together_network(
    package: Package, roles: Roles, shelves: tuple[Shelf, ...], together: SharedStep
) -> CompiledNetwork:
    key, (step, _) = (
        (*step_key(roles, shelves, False), *together),
        step_network(package, roles, shelves, False),
    )
    own = {"ids", *(f"shelf {index}" for index in range(len(shelves))), *(f"fixed {x}" for x in roles.states)}
    common = step.outline.inputs.keys() - own if together.in_step else ()

    def make() -> CompiledNetwork:
        return _widening().widened(step.planner(), together.width, common, together.capacity)

    with no_fork(), no_full_collections():
        if key not in package.derived:  # it takes seconds, for which no other conversation should wait
            _widening().add_plan(network := make(), together.capacity)
            if roles.branch and not together.in_step:  # a translation's prompt is one token
                _widening().add_plan(network, together.capacity, second_token=True)
            package.derived.setdefault(key, network)
            package.store()
        with package._lock:
            if not isinstance(stored := package.derived[key], CompiledNetwork):
                package.derived[key] = stored.compiled(LazyPlanner(lambda: make().planner()), step.backends)
    return package.derived[key]


def _widening() -> Any:
    with importing():
        from . import widening

    return widening


@preparing()
def _new_step(planner: LazyPlanner, roles: Roles, shelves: tuple[Shelf, ...], first: bool) -> Step:
    model = planner()
    with importing():
        from .step import Step

    return Step(model, roles, shelves, first)
