"""Free dimensions: sizes that are known only when a network is given its inputs.

A `Dim` is an integer polynomial over atoms. An atom is an input's free dimension or a function that
polynomials cannot express. Shape rules and parsers compute with `Dim` as with `int`; results that turn
out to be constant come back as `int`. `==` compares formulas, not values: checks use `may_equal`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, TypeAlias

from .errors import InvalidArgumentError, NeedsSizes
from .sizes.functions import FUNCTIONS
from .sizes.tracing import Traced

Size: TypeAlias = Any  # int; Dim in a network with free dimensions; Traced in a plan for many sizes
Shape: TypeAlias = tuple[Size, ...]


class Atom(NamedTuple):
    function: str  # a key of FUNCTIONS, or "symbol" with the name as its one argument
    arguments: tuple[Any, ...]


Monomial: TypeAlias = frozenset[tuple[Atom, int]]  # atoms with their powers
_ONE: Monomial = frozenset()
_anonymous = itertools.count()
MEASURED = "\0size "  # starts the name of a free dimension that a run computes from its data


class Dim:
    """A size that depends on the free dimensions of a network's inputs."""

    __slots__ = ("_hash", "_terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self._terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self._terms,)  # string hashes differ between processes

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Dim) and self._hash == other._hash and self._terms == other._terms
        )

    def __add__(self, other: Size) -> Size:
        terms = dict(self._terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Size) -> Size:
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self._terms.items(), terms_of(other).items()):
            monomial = frozenset((Counter(dict(left)) + Counter(dict(right))).items())
            terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __pow__(self, power: int) -> Size:
        return math.prod([self] * power)

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return apply("floor_divide", self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return apply("floor_divide", other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def _needs_value(self, *_: object) -> NoReturn:
        raise NeedsSizes(f"the free dimension {self} must be fixed here", [self])

    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __index__ = __int__ = __float__ = _needs_value
    __abs__ = __rpow__ = __truediv__ = __rtruediv__ = __rshift__ = __lshift__ = _needs_value
    __and__ = __rand__ = __or__ = __ror__ = _needs_value

    def __repr__(self) -> str:
        return _describe(self, depth=3)


FORMULAS = (Dim, Traced)


def _describe(size: Any, depth: int) -> str:
    if not isinstance(size, Dim):
        return str(size)
    if depth == 0:
        return "..."

    def atom_text(atom: Atom) -> str:
        arguments = ", ".join(_describe(argument, depth - 1) for argument in atom.arguments)
        return arguments.lstrip("\0") if atom.function == "symbol" else f"{atom.function}({arguments})"

    def term_text(monomial: Monomial, factor: int) -> str:
        atoms = sorted(atom_text(atom) for atom, power in monomial for _ in range(power))
        return "*".join(atoms if factor == 1 and atoms else [str(factor), *atoms])

    return " + ".join(term_text(*term) for term in size._terms.items())


def terms_of(size: Size) -> dict[Monomial, int]:
    try:
        return size._terms if isinstance(size, Dim) else {_ONE: operator.index(size)}
    except TypeError:
        raise NeedsSizes("a free dimension that meets a fraction must be fixed") from None


def from_terms(terms: Mapping[Monomial, int]) -> Size:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Dim(kept) if kept.keys() - {_ONE} else kept.get(_ONE, 0)


def _from_atom(function: str, *arguments: Any) -> Dim:
    return Dim({frozenset({(Atom(function, arguments), 1)}): 1})


def symbol(name: str | None = None) -> Dim:
    """A free dimension of an input. Those with one name have one size; None makes a new one."""
    return _from_atom("symbol", f"?{next(_anonymous)}" if name is None else name)


def symbol_name(size: Size) -> str | None:
    """The name of a size that is a bare free dimension."""
    for monomial in terms_of(size):
        for atom, _ in monomial:
            if atom.function == "symbol" and size == symbol(atom.arguments[0]):
                return atom.arguments[0]
    return None


def _exact_quotient(a: Size, b: Size) -> Size | None:
    if b == 0 or len(terms_of(b)) != 1:
        return None
    ((divisor, divisor_factor),) = terms_of(b).items()
    quotient: dict[Monomial, int] = {}
    for monomial, factor in terms_of(a).items():
        powers, removed = Counter(dict(monomial)), Counter(dict(divisor))
        if factor % divisor_factor or not removed <= powers:
            return None
        quotient[frozenset((powers - removed).items())] = factor // divisor_factor
    return from_terms(quotient)


def is_nonnegative(size: Size) -> bool:
    """True if the formula shows that the size is never negative."""
    if not isinstance(size, Dim):
        return bool(size >= 0)
    return all(
        factor > 0 and all(atom.function in ("symbol", "broadcast") for atom, _ in monomial)
        for monomial, factor in size._terms.items()
    )


def apply(function: str, *arguments: Any) -> Size:
    """One of FUNCTIONS, computed now if the arguments allow it."""
    if not _is_open(*arguments):
        try:
            for argument in arguments:
                if type(argument) is Traced:
                    return argument.trace.apply(function, *arguments)
            return FUNCTIONS[function](*arguments)
        except (ArithmeticError, ValueError) as error:
            raise InvalidArgumentError(f"a size cannot be computed: {function}{arguments}") from error
    a, b = arguments[0], arguments[-1]
    if function in ("floor_divide", "truncate_divide") and (quotient := _exact_quotient(a, b)) is not None:
        return quotient
    if function in ("minimum", "maximum", "broadcast") and a == b:
        return a
    if function == "equal" and a == b:
        return 1
    if function == "equal" and isinstance(b, int) and b < 0 and is_nonnegative(a):
        return 0
    if function == "less" and isinstance(b, int) and b <= 0 and is_nonnegative(a):
        return 0
    if function == "where" and not isinstance(a, Dim):
        return arguments[1] if a else b
    return _from_atom(function, *arguments)


def minimum(a: Size, b: Size) -> Size:
    return apply("minimum", a, b)


def maximum(a: Size, b: Size) -> Size:
    return apply("maximum", a, b)


def ceil_divide(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def is_fixed(*sizes: Size) -> bool:
    return not any(isinstance(size, FORMULAS) for size in sizes)


def _is_open(*sizes: Size) -> bool:
    """Whether a check has to wait for a plan."""
    return any(isinstance(size, Dim) for size in sizes)


def may_equal(a: Size, b: Size) -> bool:
    """False only if the sizes are known to differ. Each plan checks again with their values."""
    return a == b or _is_open(a, b)


def may_reach(a: Size, b: Size) -> bool:
    """False only if `a >= b` is known to be false."""
    return _is_open(a, b) or a >= b


def shapes_may_equal(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(may_equal, a, b))


class Binding:
    """Values of the free dimensions, and of the formulas computed from them so far."""

    def __init__(self, symbols: Mapping[str, Size]) -> None:
        self._values: dict[Dim, Any] = {symbol(name): value for name, value in symbols.items()}

    def __call__(self, size: Size) -> Size:
        if not isinstance(size, Dim):
            return size
        if size not in self._values:
            self._values[size] = sum(
                factor * math.prod(self._atom(atom) ** power for atom, power in monomial)
                for monomial, factor in size._terms.items()
            )
        return self._values[size]

    def _atom(self, atom: Atom) -> Any:
        if atom.function != "symbol":
            return apply(atom.function, *map(self, atom.arguments))
        (name,) = atom.arguments
        if symbol(name) not in self._values and name.startswith(MEASURED):
            return symbol(name)
        if symbol(name) not in self._values:
            raise InvalidArgumentError(f"no input has the free dimension {name}")
        return self._values[symbol(name)]
