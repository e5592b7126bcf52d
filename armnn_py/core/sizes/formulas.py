"""Traced sizes as plain data, and the arithmetic that gives their values for a run."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..tuples import NamedTuple
from .functions import RUN_FUNCTIONS
from .polynomials import Monomial, Terms
from .tracing import SYMBOL, Trace, Traced, resolved

_INLINE = {
    SYMBOL: "sizes[{}]",
    "floor_divide": "{} // {}",
    "minimum": "{0} if {0} < {1} else {1}",
    "maximum": "{1} if {0} < {1} else {0}",
    "loose": "{}",
}
_RECENT_SUMS = 64
Term = tuple[Monomial, int]
Argument = Terms | int | float


def _plain(size: Any) -> Argument:
    return size.terms if type(size) is Traced else size


class Formulas:
    """`evaluate(sizes)` takes a value for each symbol. It gives the results, or None if a guard fails."""

    def __init__(
        self,
        atoms: tuple[tuple[int, str, tuple[Argument, ...]], ...],  # number, function, arguments
        results: tuple[Argument, ...],
        ranges: tuple[tuple[int, int], ...] = (),
        guards: tuple[tuple[str, Terms], ...] = (),
    ) -> None:
        self.atoms, self.results, self.ranges, self.guards = atoms, results, ranges, guards

    @classmethod
    def of(cls, trace: Trace, results: Iterable[Any], guarded: bool = False) -> Formulas:
        plain = tuple([_plain(resolved(size)) for size in results])
        guards = tuple([(kind, size.terms) for kind, size in trace.guards]) if guarded else ()
        needed = _atoms_in([*plain, *(terms for _, terms in guards)])
        atoms = []
        for number in reversed(range(len(trace.atoms))):
            if number in needed:
                atom = trace.atoms[number]
                atoms.append((number, atom.function, tuple(map(_plain, atom.arguments))))
                needed |= _atoms_in(atoms[-1][2])
        return cls(tuple(reversed(atoms)), plain, tuple(trace.ranges) if guarded else (), guards)

    def reaches(self, sizes: Sequence[int]) -> bool:
        """False where `evaluate` would give None for a size's range, but without making that function."""
        return all(low <= size <= high for size, (low, high) in zip(sizes, self.ranges, strict=True))

    @functools.cached_property
    def evaluate(self) -> Callable[[Sequence[int]], tuple[int, ...] | None]:
        """Straight-line Python. Its text holds numbers and the names of RUN_FUNCTIONS, and nothing else."""
        if not self.atoms and not self.ranges:
            return lambda sizes: self.results  # type: ignore[return-value]
        printer = _Printer()
        lines, name = printer.lines, printer.name
        lines += [
            f"if not {low} <= sizes[{i}] <= {high}: return" for i, (low, high) in enumerate(self.ranges)
        ]
        for number, function, arguments in self.atoms:
            operands = list(map(name, arguments))
            text = (
                _INLINE[function].format(*operands)
                if function in _INLINE
                else f"{function}({', '.join(operands)})"
            )
            lines.append(f"a{number} = {text}")
        for kind, terms in self.guards:
            lines.append(f"if not {name(terms)} {kind} 0: return")
        lines.append(f"return ({''.join([name(result) + ', ' for result in self.results])})")
        body = "".join(f"        {line}\n" for line in lines)
        scope: dict[str, Any] = {**RUN_FUNCTIONS, "inf": math.inf, "nan": math.nan}
        # Sizes that would fail a guard may not get as far as that.
        exec(f"def evaluate(sizes):\n    try:\n{body}    except (ArithmeticError, ValueError): return", scope)
        return scope.pop("evaluate")


class _Printer:
    """Gives each polynomial a variable. Offsets in an arena differ little, so it builds on earlier ones."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Terms, str] = {}
        self._sums: collections.deque[tuple[str, frozenset[Term], frozenset[Monomial]]] = collections.deque(
            maxlen=_RECENT_SUMS
        )

    def name(self, argument: Argument) -> str:
        if not isinstance(argument, tuple):
            return f"({argument!r})"
        if argument not in self._names:
            sets = frozenset(argument), frozenset(dict(argument))
            text = self._term(*argument[0]) if len(argument) == 1 else self._sum(*sets)
            self._names[argument] = text if text.isalnum() else f"p{len(self._names)}"
            if not text.isalnum():
                self.lines.append(f"{self._names[argument]} = {text}")
            if len(argument) > 1:
                self._sums.append((self._names[argument], *sets))
        return self._names[argument]

    def _term(self, monomial: Monomial, factor: int) -> str:
        if factor != 1 or not monomial:
            return "*".join([str(factor), self.name(((monomial, 1),))] if monomial else [str(factor)])
        return "*".join([f"a{number}" for number in monomial])

    def _sum(self, terms: frozenset[Term], monomials: frozenset[Monomial]) -> str:
        """From the recent sum that differs in the fewest monomials. Sets count those quickly."""
        start, nearest, fewest = [], frozenset[Term](), len(terms)
        for name, earlier, its_monomials in self._sums:
            cost = 1 + len(monomials | its_monomials) - len(terms & earlier)
            if cost < fewest:
                start, nearest, fewest = [name], earlier, cost
        rest = dict(terms - nearest)
        for monomial, factor in nearest - terms:
            rest[monomial] = rest.get(monomial, 0) - factor
        return " + ".join(start + [self.name((term,)) for term in sorted(rest.items())])


def _atoms_in(arguments: Iterable[Argument]) -> set[int]:
    return {n for terms in arguments if isinstance(terms, tuple) for monomial, _ in terms for n in monomial}


class Table(NamedTuple):
    """Many int64 sizes. Those that change are `factor * formula + addend`, and share a few formulas."""

    fixed: np.ndarray  # with the addends of those that change
    positions: np.ndarray
    picks: np.ndarray  # of the formulas
    factors: np.ndarray
    formulas: Formulas

    @classmethod
    def of(cls, trace: Trace, sizes: Sequence[Any]) -> Table:
        fixed, patches = list(sizes), []
        shared: dict[Traced, int] = {}

        @functools.cache
        def split(size: Traced) -> tuple[int, int, int]:
            terms = [term for term in size.terms if term[0]]
            factor = math.gcd(*(f for _, f in terms))
            formula = trace.polynomial(tuple([(monomial, f // factor) for monomial, f in terms]))
            return shared.setdefault(formula, len(shared)), factor, dict(size.terms).get((), 0)

        for position in [i for i, size in enumerate(sizes) if type(size) is Traced] if trace.atoms else ():
            fixed[position] = size = resolved(sizes[position])
            if type(size) is Traced:
                pick, factor, fixed[position] = split(size)
                patches.append((position, pick, factor))
        positions, picks, factors = np.array(patches, np.int64).reshape(-1, 3).T.copy()
        return cls(np.array(fixed, np.int64), positions, picks, factors, Formulas.of(trace, shared))

    def changes(self, sizes: Sequence[int]) -> np.ndarray:
        """What to add to `fixed` at `positions`."""
        return np.array(self.formulas.evaluate(sizes), np.int64).take(self.picks) * self.factors

    @property
    def nbytes(self) -> int:
        return self.fixed.nbytes + 3 * self.positions.nbytes
