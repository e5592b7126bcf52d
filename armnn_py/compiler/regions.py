"""Finds the sizes in a box that no plan serves, or proves that there are none.

A *region* is where all of a plan's guards hold. A box is split until each part is settled: by the bounds of
the guards, by regions that between them take both sides of each open guard, or by trying all its sizes.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.sizes import dims
from ..core.sizes.formulas import Formulas
from ..core.sizes.functions import RUN_FUNCTIONS
from ..core.sizes.polynomials import Bounds, bounds_of
from ..core.sizes.tracing import NOT_NEGATIVE, SYMBOL, ZERO, function_bounds

Axis: TypeAlias = range | np.ndarray  # the rising sizes of one free dimension
_MOST_TRIED = 1 << 19  # sizes of a part that are tried at once
_CALL_WORK = 1000  # of a Python call; see `SizeBox.work`
_ON_ARRAYS: dict[str, Any] = {
    "floor_divide": np.floor_divide, "minimum": np.minimum, "maximum": np.maximum, "where": np.where,
    "equal": lambda a, b: (a == b) * 1, "less": lambda a, b: (a < b) * 1, "loose": lambda a: a,
    "broadcast": lambda a, b: np.where(a == 1, b, a),
}  # fmt: skip


class Condition(NamedTuple):
    size: dims.Dim
    kind: str  # ZERO or NOT_NEGATIVE


Region: TypeAlias = Mapping[Condition, bool]


def region_of(formulas: Formulas, names: Sequence[str]) -> Region:
    """Equal guards of different plans become one condition, and so do opposite ones."""
    atoms: dict[int, dims.Atom] = {}

    def size(terms: Any) -> dims.Size:
        return dims.from_terms((map(atoms.__getitem__, numbers), factor) for numbers, factor in terms)

    for number, function, arguments in formulas.atoms:
        given: list[Any] = [size(x) if type(x) is tuple else x for x in arguments]
        atoms[number] = dims.Atom(function, [names[given[0]]] if function == SYMBOL else given)
    guards = [(kind, size(terms)) for kind, terms in formulas.guards]
    for x, (low, high) in zip(map(dims.symbol, names), formulas.ranges, strict=True):
        guards += [(NOT_NEGATIVE, x - low), (NOT_NEGATIVE, high - x)]
    region = {}
    for kind, x in guards:
        rises = x.terms[-1][1] > 0
        if kind == NOT_NEGATIVE:
            region[Condition(x if rises else -1 - x, kind)] = rises
        else:
            region[Condition(x if rises else -x, ZERO)] = kind == ZERO
    return region


@functools.lru_cache(1 << 14)
def _symbols(size: dims.Dim) -> frozenset[str]:
    return frozenset(atom.arguments[0] for atom in dims.atoms_in([size]) if atom.function == SYMBOL)


class SizeBox:
    def __init__(self, axes: Mapping[str, Axis]) -> None:
        self.axes = axes
        self.work = 0  # in operations on one element of an array, which take about a nanosecond
        self._bounds: dict[dims.Atom, Bounds] = {}
        self._values: dict[dims.Atom, np.ndarray] = {}
        self._verdicts: dict[Condition, bool | None] = {}

    def count(self, names: frozenset[str] | set[str]) -> int:
        return math.prod(len(self.axes[name]) for name in names)

    def bounds(self, size: dims.Size) -> Bounds:
        if not isinstance(size, dims.Dim):
            return size, size
        if self.count(_symbols(size)) <= 1 << 12:
            return (values := self.values(size)).min().item(), values.max().item()
        for atom in dims.atoms_in([size], self._bounds):
            if atom.function == SYMBOL:
                self._bounds[atom] = int((axis := self.axes[atom.arguments[0]])[0]), int(axis[-1])
            else:
                self._bounds[atom] = function_bounds(atom.function, list(map(self.bounds, atom.arguments)))
        return bounds_of(size.terms, self._bounds.__getitem__)

    def values(self, size: dims.Size) -> Any:
        """Gives an array with the box's axes, of length 1 where the size does not depend on them."""
        if not isinstance(size, dims.Dim):
            return size
        for atom in dims.atoms_in([size], self._values):
            if atom.function == SYMBOL:
                shape = [-1 if name == atom.arguments[0] else 1 for name in self.axes]
                self._values[atom] = _as_array(self.axes[atom.arguments[0]]).reshape(shape)
            else:
                function = _ON_ARRAYS.get(atom.function) or functools.partial(_one_by_one, atom.function)
                self._values[atom] = function(*map(self.values, atom.arguments))
                self.work += self._values[atom].size * (4 if atom.function in _ON_ARRAYS else _CALL_WORK)
        self.work += (self.count(_symbols(size)) + _CALL_WORK) * sum(len(m) + 1 for m, _ in size.terms)
        return sum(math.prod(map(self._values.__getitem__, atoms), start=f) for atoms, f in size.terms)

    def holds(self, condition: Condition) -> np.ndarray:
        values = self.values(condition.size)
        return values == 0 if condition.kind == ZERO else values >= 0

    def verdict(self, condition: Condition) -> bool | None:
        """None unless it is the same all over the box."""
        if condition not in self._verdicts:
            low, high = self.bounds(condition.size)
            self.work += 16 * _CALL_WORK
            if condition.kind == ZERO:
                self._verdicts[condition] = (
                    True if low == high == 0 else False if low > 0 or high < 0 else None
                )
            else:
                self._verdicts[condition] = True if low >= 0 else False if high < 0 else None
        return self._verdicts[condition]

    def open_parts(self, regions: Sequence[Region]) -> list[Region]:
        """Of the regions that may reach into the box, the conditions that it does not settle."""
        return [
            {condition: side for condition, side in region.items() if self.verdict(condition) is None}
            for region in regions
            if not any(self.verdict(condition) is (not side) for condition, side in region.items())
        ]

    def split(self, conditions: set[Condition]) -> list[SizeBox]:
        """By a condition on one dimension, which settles it; or else in halves."""
        for condition in sorted(conditions, key=lambda x: x.size.terms):
            names = [name for name in _symbols(condition.size) if len(self.axes[name]) > 1]
            is_single = len(names) == 1 and len(axis := self.axes[names[0]]) <= _MOST_TRIED
            if is_single and 0 < (inside := self.holds(condition).ravel()).sum() < len(axis):
                return [SizeBox({**self.axes, names[0]: _as_array(axis)[x]}) for x in (inside, ~inside)]
        names = sorted({name for condition in conditions for name in _symbols(condition.size)})
        axis = self.axes[name := max(names, key=lambda name: len(self.axes[name]))]
        # Products are settled by their factors' magnitudes, so the halves span equal ratios.
        middle = bisect.bisect_right(axis, math.sqrt((axis[0] + 1) * (axis[-1] + 1)) - 1)
        middle = min(max(middle, 1), len(axis) - 1)
        return [SizeBox({**self.axes, name: half}) for half in (axis[:middle], axis[middle:])]


def _as_array(axis: Axis) -> np.ndarray:
    return np.arange(axis.start, axis.stop, axis.step) if isinstance(axis, range) else axis


def _one_by_one(function: str, *arguments: Any) -> np.ndarray:
    def computed(*numbers: Any) -> Any:
        try:
            return RUN_FUNCTIONS[function](*numbers)
        except (ArithmeticError, ValueError):
            return 0

    return np.array(np.frompyfunc(computed, len(arguments), 1)(*arguments).tolist())


def _take_all_sides(regions: list[Region]) -> bool:
    """Whether one of them holds however their conditions turn out."""
    if not all(regions) or not regions:
        return bool(regions)
    sides = {entry for region in regions for entry in region.items()}
    # A region that needs one side of a condition whose other side none needs can be left out.
    paired = [region for region in regions if all((x, not side) in sides for x, side in region.items())]
    if len(paired) < len(regions):
        return _take_all_sides(paired)
    condition = next(iter(sorted(regions, key=len)[0]))
    return all(
        _take_all_sides(
            [
                {x: s for x, s in r.items() if x != condition}
                for r in regions
                if r.get(condition, side) == side
            ]
        )
        for side in (True, False)
    )


def holes(
    box: SizeBox, regions: list[Region], aim: Mapping[str, int], most_work: float = math.inf
) -> Iterator[dict[str, int] | None]:
    """Gives sizes that are in no region, those near `aim` first. The caller adds a region for each.

    It gives None and ends, once it has done more than `most_work`.
    """

    def distances(name: str, sizes: Any) -> Any:
        return np.abs(np.log((sizes + 0.5) / (aim[name] + 0.5)))

    def nearest(name: str, axis: Axis) -> int:
        return int(axis[min(bisect.bisect_left(axis, aim[name]), len(axis) - 1)])

    pending = [box]
    while pending:
        if (most_work := most_work - box.work) < 0:
            yield None
            return
        box = pending.pop()
        while not _take_all_sides(parts := box.open_parts(regions)):
            conditions = {condition for part in parts for condition in part}
            names = {name for condition in conditions for name in _symbols(condition.size)}
            if box.count(names) > _MOST_TRIED:
                halves = box.split(conditions)
                pending += sorted(
                    halves, key=lambda x: -sum(distances(k, nearest(k, v)) for k, v in x.axes.items())
                )
                break
            held = {condition: box.holds(condition) for condition in conditions}
            covered = np.zeros([len(axis) if name in names else 1 for name, axis in box.axes.items()], bool)
            for part in parts:
                sides = sorted((held[x] if side else ~held[x] for x, side in part.items()), key=np.size)
                covered |= functools.reduce(np.logical_and, sides)
            if covered.all():
                break
            far = sum(distances(name, box.values(dims.symbol(name))) for name in names)
            place = np.unravel_index(np.where(covered, np.inf, far).argmin(), covered.shape)
            yield {
                name: int(axis[index]) if name in names else nearest(name, axis)
                for (name, axis), index in zip(box.axes.items(), place, strict=True)
            }
