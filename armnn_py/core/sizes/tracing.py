"""Records what is computed from a run's sizes, and what is assumed of them."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .functions import RUN_FUNCTIONS
from .polynomials import Bounds, Monomial, Polynomial, Terms, added, bounds_of, collected, divided, multiplied

# A plan serves sizes from its example over this to its example times this. Further out its choices are poor.
REACH = 4
_SMALL = 32  # a plan for such a size serves all smaller ones, which are cheap anyway
SYMBOL, TURN = "symbol", "turn"
ZERO, NOT_ZERO, NOT_NEGATIVE = "==", "!=", ">="  # a guard compares a formula with 0

_ANYTHING = -math.inf, math.inf


class TracedAtom:
    """A symbol, the turn of a loop, or a function that polynomials cannot express."""

    __slots__ = ("arguments", "bounds", "equal_to", "example", "function")

    def __init__(self, function: str, arguments: tuple[Any, ...], example: Any, bounds: Bounds) -> None:
        self.function, self.arguments, self.example, self.bounds = function, arguments, example, bounds
        self.equal_to: Any = None  # a formula of earlier atoms, once a guard says so


def _comparison(flip: bool, strict: bool) -> Callable[[Traced, Any], bool]:
    def compare(a: Traced, b: Any) -> bool:
        if not _is_whole(a) or not _is_whole(b):
            low, high = (b, a) if flip else (a, b)
            return bool(a.trace.apply("less", low, high) if strict else 1 - a.trace.apply("less", high, low))
        return a.trace.is_not_negative((a - b if flip else b - a) - strict)

    return compare


def _on_value(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Traced, Any], Any]:
    return (lambda a, b: function(b, a.pinned())) if reflected else (lambda a, b: function(a.pinned(), b))


class Traced(Polynomial):
    """A polynomial over atoms. A trace has one object for each, and dicts tell them apart by that alone."""

    __slots__ = ("_resolved", "_version", "bounds", "example", "terms", "trace")
    __array_ufunc__ = None  # numpy leaves its operators to ours

    def __init__(self, trace: Trace, terms: Terms) -> None:
        self.trace, self.terms = trace, terms
        self._resolved: Any = self
        self._version = len(trace.equalities)
        atoms = trace.atoms
        self.example: Any = sum([math.prod([atoms[n].example for n in m], start=f) for m, f in terms])
        self.bounds = bounds_of(terms, lambda number: atoms[number].bounds)

    def pinned(self) -> Any:
        """The example, which from now on is the only value that passes."""
        equal = self == self.example
        assert equal
        return self.example

    def __add__(self, other: Any) -> Any:
        if _is_size(other):
            return self.trace.combine(added, self, other)
        return self.pinned() + other if _is_fraction(other) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        if _is_size(other):
            return self.trace.combine(multiplied, self, other)
        return self.pinned() * other if _is_fraction(other) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self + -other if _is_size(other) or _is_fraction(other) else NotImplemented

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __floordiv__(self, other: Any) -> Any:
        return self.trace.apply("floor_divide", self, other) if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Any:
        return self.trace.apply("floor_divide", other, self) if _is_size(other) else other // self.pinned()

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if _is_whole(self) and _is_whole(other):
            return not self._is_loose_against(other) and self.trace.is_zero(self - other)
        if not isinstance(other, Traced | int | float):
            return NotImplemented
        return not self.trace.is_zero(self.trace.apply("equal", self, other))

    def _is_loose_against(self, other: object) -> bool:
        if type(other) is not int or other not in (0, 1):
            return False
        atoms = self.trace.atoms
        return all(
            any(atoms[number].function == "loose" for number in monomial) for monomial, _ in self.terms
        )

    __hash__ = object.__hash__
    __lt__, __le__ = _comparison(False, True), _comparison(False, False)
    __gt__, __ge__ = _comparison(True, True), _comparison(True, False)
    __truediv__, __rtruediv__ = _on_value(operator.truediv), _on_value(operator.truediv, True)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __repr__(self) -> str:
        """For messages. Nothing that is compiled may be printed so, since it records no guard."""
        return repr(self.example)


def _is_size(value: Any) -> bool:
    return isinstance(value, int | Traced | np.integer)


def _is_fraction(value: Any) -> bool:
    """Or an array. Neither makes a formula, so they fix the size that they meet."""
    return hasattr(value, "__float__")


def _is_whole(value: Any) -> bool:
    return type(value.example) is int if type(value) is Traced else _is_size(value)


def bounds(size: Any) -> Bounds:
    size = resolved(size)
    return size.bounds if type(size) is Traced else (size, size)


def resolved(size: Any) -> Any:
    """Without the atoms that guards have shown to equal others."""
    if type(size) is not Traced:
        return size
    trace = size.trace
    if size._version != len(trace.equalities):
        size._version, size._resolved = len(trace.equalities), size
        if any(number in trace.equalities for monomial, _ in size.terms for number in monomial):
            size._resolved = sum(f * math.prod(map(trace.atom_value, m)) for m, f in size.terms)
    return size._resolved


def _terms(size: Any) -> Terms:
    return size.terms if type(size) is Traced else (((), operator.index(size)),) if size else ()


def function_bounds(function: str, ranges: Sequence[Bounds]) -> Bounds:
    if function in ("equal", "less"):
        return 0, 1
    if function in ("where", "broadcast"):
        return min(low for low, _ in ranges[-2:]), max(high for _, high in ranges[-2:])
    if function in ("minimum", "maximum"):
        return tuple(map(RUN_FUNCTIONS[function], *ranges))
    if function.endswith("bits") or (function.endswith("divide") and ranges[1][0] <= 0):
        return _ANYTHING
    try:  # the others rise or fall with each argument
        corners = [RUN_FUNCTIONS[function](*corner) for corner in itertools.product(*ranges)]
    except (ArithmeticError, ValueError):
        return _ANYTHING
    return (min(corners), max(corners)) if all(map(math.isfinite, corners)) else _ANYTHING


class Trace:
    """The formulas and guards of one plan."""

    def __init__(self, stated: Sequence[tuple[int, int]] | None = None) -> None:
        """`stated` has each symbol's range. Without it they reach round their examples."""
        self.stated = stated
        self.peaks: dict[str, dict[Any, None]] = {}  # the sizes that each limit bounds
        self.atoms: list[TracedAtom] = []
        self.ranges: list[tuple[int, int]] = []  # of each symbol
        self.guards: dict[tuple[str, Traced], None] = {}
        self.equalities: set[int] = set()  # the atoms that have `equal_to`
        self._polynomials: dict[Terms, Traced] = {}
        self._results: dict[tuple[Any, ...], Any] = {}

    def symbol(self, example: int, free: bool = True, has_reach: bool = True) -> Any:
        """The next of a run's sizes. 0 and 1 get plans of their own, as does any that is not `free`."""
        if free and not has_reach:
            self.ranges.append((2, 2**31 - 1))
        elif self.stated:
            self.ranges.append(self.stated[len(self.ranges)])
        elif example >= 2 and free:
            self.ranges.append((example // REACH if example > _SMALL else 2, REACH * max(example, REACH)))
        else:
            self.ranges.append((example, example))
        if self.ranges[-1] == (example, example):
            return example
        return self._atom(TracedAtom(SYMBOL, (len(self.ranges) - 1,), example, self.ranges[-1]))

    def turn(self, turns: Any) -> Traced:
        """A loop's counter. Sizes may be linear in it, and no guard may depend on it."""
        return self._atom(TracedAtom(TURN, (), 0, (0, bounds(turns)[1])))

    def by_turn(self, size: Any) -> tuple[Any, Any]:
        """Its value in a loop's first turn, and what each turn adds."""
        first: list[tuple[Monomial, int]] = []
        step: list[tuple[Monomial, int]] = []
        for monomial, factor in _terms(resolved(size)):
            others = tuple([n for n in monomial if self.atoms[n].function != TURN])
            (first if others == monomial else step).append((others, factor))
        return self.polynomial(collected(first)), self.polynomial(collected(step))

    def polynomial(self, terms: Terms) -> Any:
        if not terms or not terms[-1][0]:
            return terms[0][1] if terms else 0
        if (found := self._polynomials.get(terms)) is None:
            found = self._polynomials[terms] = Traced(self, terms)
        return found

    def atom_value(self, number: int) -> Any:
        if number in self.equalities:
            return resolved(self.atoms[number].equal_to)
        return self.polynomial((((number,), 1),))

    def combine(self, operation: Callable[[Terms, Terms], Terms], a: Any, b: Any) -> Any:
        key = operation, resolved(a), resolved(b)
        if (result := self._results.get(key)) is None:
            result = self._results[key] = self.polynomial(operation(_terms(key[1]), _terms(key[2])))
        return result

    def apply(self, function: str, *arguments: Any) -> Any:
        arguments = tuple(
            [resolved(a) if type(a) is Traced or not _is_size(a) else int(a) for a in arguments]
        )
        if not any(type(argument) is Traced for argument in arguments):
            return RUN_FUNCTIONS[function](*arguments)
        key = function, *arguments, *map(type, arguments)
        if (result := self._results.get(key)) is None:
            result = self._simplified(function, arguments) if all(map(_is_whole, arguments)) else None
            result = self._results[key] = self._function(function, arguments) if result is None else result
        return resolved(result)

    def is_zero(self, size: Any) -> bool:
        if type(size) is not Traced:
            return size == 0
        if size.bounds[0] > 0 or size.bounds[1] < 0:
            return False
        self._guard(NOT_ZERO if size.example else ZERO, size)
        if not size.example:
            self._solve(size)
        return not size.example

    def is_not_negative(self, size: Any) -> bool:
        low, high = bounds(size)
        if low >= 0 or high < 0:
            return low >= 0
        self._guard(NOT_NEGATIVE, size if size.example >= 0 else -1 - size)
        return size.example >= 0

    def _guard(self, kind: str, size: Traced) -> None:
        assert not self._turns(size), "a guard cannot depend on a loop's turn"
        self.guards[kind, size] = None

    def _turns(self, size: Any) -> bool:
        numbers = (n for monomial, _ in size.terms for n in monomial) if type(size) is Traced else ()
        return any(self.atoms[number].function == TURN for number in numbers)

    def _solve(self, zero: Traced) -> None:
        """If the latest atom stands alone, it is replaced from now on, so that equal sizes look alike."""
        latest = max(number for monomial, _ in zero.terms for number in monomial)
        (monomial, factor), *others = [term for term in zero.terms if latest in term[0]]
        rest = [term for term in zero.terms if latest not in term[0]]
        if len(monomial) == 1 and not others and not any(f % factor for _, f in rest):
            self.atoms[latest].equal_to = self.polynomial(tuple((m, -f // factor) for m, f in rest))
            self.equalities.add(latest)

    def _atom(self, atom: TracedAtom) -> Traced:
        self.atoms.append(atom)
        return self.atom_value(len(self.atoms) - 1)

    def _function(self, function: str, arguments: tuple[Any, ...]) -> Any:
        assert not any(map(self._turns, arguments)), "a size must be linear in a loop's turn"
        example = RUN_FUNCTIONS[function](*(getattr(argument, "example", argument) for argument in arguments))
        low, high = function_bounds(function, list(map(bounds, arguments)))
        return example if low == high else self._atom(TracedAtom(function, arguments, example, (low, high)))

    def _simplified(self, function: str, arguments: tuple[Any, ...]) -> Any:
        """Of whole numbers; None if the function has to stay."""
        a, b = arguments[0], arguments[-1]
        if function == "truncate_divide" and min(bounds(a)[0], bounds(b)[0]) >= 0:
            return self.apply("floor_divide", a, b)
        if function == "floor_divide" and b:  # a guard, since nothing may divide by zero
            quotient, rest = map(self.polynomial, divided(_terms(a), _terms(b)))
            if type(rest) is int and (type(b) is int or rest == 0):
                return quotient + (rest and rest // b)
            if type(b) is int and rest is not a:
                return quotient + self.apply(function, rest, b)
        if function == "where" and type(a) is not Traced:
            return arguments[1] if a else b
        if function == "broadcast":
            return b if a == 1 else a
        if function in ("minimum", "maximum", "less", "equal"):
            low, high = bounds(a - b)
            if function == "equal":
                return 1 if low == high == 0 else 0 if low > 0 or high < 0 else None
            if function == "less":
                return 1 if high < 0 else 0 if low >= 0 else None
            if high <= 0 or low >= 0:
                return a if (high <= 0) == (function == "minimum") else b
        return None
