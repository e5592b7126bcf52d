"""Free dimensions: sizes that are known only when a network is given its inputs.

A `Dim` is an integer polynomial over atoms. An atom is an input's free dimension or a function that
polynomials cannot express. Shape rules and parsers compute with `Dim` as with `int`; results that turn
out to be constant come back as `int`. `==` compares formulas, not values: checks use `may_equal`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from ..errors import InvalidArgumentError, NeedsSizes
from ..hashing import blake2b
from .functions import FUNCTIONS
from .polynomials import Monomial, Polynomial, Terms, added, collected, divided, multiplied
from .tracing import SYMBOL, Traced

Size: TypeAlias = Any  # int; Dim in a network with free dimensions; Traced in a plan for many sizes
Shape: TypeAlias = tuple[Size, ...]

_anonymous = itertools.count()
ANY_SIZE = "\0any "  # starts the name of a free dimension, from 2, whose every size one plan serves
MEASURED = "\0size "  # starts the name of a free dimension that a run computes from its data
_DIGEST_BITS = 128


class Atom(int):
    """Its number is its depth, and below that a digest of its function and its arguments' atoms.

    So formulas are compared without a walk through their parts, and an atom sorts after all that it uses.
    """

    function: str  # a key of FUNCTIONS, or SYMBOL with the name as its one argument
    arguments: tuple[Any, ...]

    def __new__(cls, function: str, arguments: Sequence[Any]) -> Self:
        arguments = tuple([a.item() if isinstance(a, np.generic) else a for a in arguments])
        text = repr([function, *(a.terms if isinstance(a, Dim) else a for a in arguments)])
        digest = blake2b(text.encode(), digest_size=_DIGEST_BITS // 8).digest()
        depth = 1 + max((atom.depth for atom in _own_atoms(arguments)), default=0)
        atom = super().__new__(cls, depth << _DIGEST_BITS | int.from_bytes(digest))
        atom.function, atom.arguments = function, arguments
        return atom

    @property
    def depth(self) -> int:
        return self >> _DIGEST_BITS


class Dim(Polynomial):
    """A size that depends on the free dimensions of a network's inputs."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms, self._hash = terms, hash(terms)

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbering().size, Numbering().plain(self)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        return _of(added(self.terms, terms_of(other)))

    def __mul__(self, other: Size) -> Size:
        return _of(multiplied(self.terms, terms_of(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __floordiv__(self, other: Size) -> Size:
        return apply("floor_divide", self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return apply("floor_divide", other, self)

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
    if depth == 0 or len(size.terms) > 8:
        return "..."

    def atom_text(atom: Atom) -> str:
        arguments = ", ".join(_describe(argument, depth - 1) for argument in atom.arguments)
        return arguments.lstrip("\0") if atom.function == SYMBOL else f"{atom.function}({arguments})"

    def term_text(monomial: Monomial, factor: int) -> str:
        atoms = sorted(map(atom_text, monomial))
        return "*".join(atoms if factor == 1 and atoms else [str(factor), *atoms])

    return " + ".join(term_text(*term) for term in reversed(size.terms))


def terms_of(size: Size) -> Terms:
    try:
        return size.terms if isinstance(size, Dim) else collected([((), operator.index(size))])
    except TypeError:
        raise NeedsSizes("a free dimension that meets a fraction must be fixed") from None


def from_terms(terms: Iterable[tuple[Iterable[Atom], int]]) -> Size:
    """Takes products of atoms with their factors, in any order."""
    return _of(collected((tuple(sorted(atoms)), factor) for atoms, factor in terms))


def _of(terms: Terms) -> Size:
    return Dim(terms) if terms and terms[-1][0] else terms[0][1] if terms else 0


def _from_atom(function: str, *arguments: Any) -> Dim:
    return Dim((((Atom(function, arguments),), 1),))


def _own_atoms(sizes: Iterable[Any]) -> list[Atom]:
    return [atom for size in sizes if isinstance(size, Dim) for atoms, _ in size.terms for atom in atoms]


def atoms_in(sizes: Iterable[Any], known: Container[Atom] = ()) -> list[Atom]:
    """All that the formulas are made of, each after those that it uses. `known` ones are not looked into."""
    found, pending = set[Atom](), _own_atoms(sizes)
    while pending:
        if (atom := pending.pop()) not in found and atom not in known:
            found.add(atom)
            pending += _own_atoms(atom.arguments)
    return sorted(found)


class Numbering:
    """Turns formulas into flat data and back. Each atom is spelt out once, and has a number from then on."""

    def __init__(self) -> None:
        self._numbers: dict[Atom, int] = {}
        self._atoms: list[Atom] = []

    def plain(self, size: Dim) -> tuple[list[tuple[Any, ...]], Terms]:
        """Gives the atoms that are new, and the terms."""
        new = []
        for atom in atoms_in([size], self._numbers):
            new.append(
                (atom.function, *(self._terms(a) if isinstance(a, Dim) else a for a in atom.arguments))
            )
            self._numbers[atom] = len(self._numbers)
        return new, self._terms(size)

    def _terms(self, size: Dim) -> Terms:
        return tuple([(tuple([self._numbers[atom] for atom in atoms]), f) for atoms, f in size.terms])

    def size(self, new: Iterable[tuple[Any, ...]], terms: Terms) -> Size:
        """Takes what another's `plain` gave, in that order."""
        for function, *arguments in new:
            self._atoms.append(
                Atom(function, [self.size((), a) if type(a) is tuple else a for a in arguments])
            )
        return from_terms((map(self._atoms.__getitem__, numbers), factor) for numbers, factor in terms)


def symbol(name: str | None = None) -> Dim:
    """A free dimension of an input. Those with one name have one size; None makes a new one."""
    return _named(f"?{next(_anonymous)}" if name is None else name)


@functools.lru_cache(1024)
def _named(name: str) -> Dim:
    return _from_atom(SYMBOL, name)


def symbol_name(size: Size) -> str | None:
    """The name of a size that is a bare free dimension."""
    match size.terms if isinstance(size, Dim) else None:
        case [[[atom], 1]] if atom.function == SYMBOL:
            return atom.arguments[0]
    return None


def _exact_quotient(a: Size, b: Size) -> Size | None:
    if len(terms_of(b)) != 1:
        return None
    quotient, rest = divided(terms_of(a), terms_of(b))
    return None if rest else _of(quotient)


def is_nonnegative(size: Size) -> bool:
    """True if the formula shows that the size is never negative."""
    if not isinstance(size, Dim):
        return bool(size >= 0)
    return all(
        factor > 0 and all(atom.function in (SYMBOL, "broadcast") for atom in monomial)
        for monomial, factor in size.terms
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
    if function == "maximum" and isinstance(b, int) and b == 0 and is_nonnegative(a):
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
        self._symbols = dict(symbols)
        self._atoms: dict[Atom, Size] = {}
        self._values: dict[Dim, Size] = {}

    def __call__(self, size: Size) -> Size:
        if not isinstance(size, Dim):
            return size
        if size not in self._values:
            for atom in atoms_in([size], self._atoms):
                self._atoms[atom] = self._atom(atom)
            self._values[size] = sum(f * math.prod(map(self._atoms.__getitem__, m)) for m, f in size.terms)
        return self._values[size]

    def _atom(self, atom: Atom) -> Size:
        if atom.function != SYMBOL:
            return apply(atom.function, *map(self, atom.arguments))
        (name,) = atom.arguments
        if name not in self._symbols and not name.startswith(MEASURED):
            raise InvalidArgumentError(f"no input has the free dimension {name}")
        return self._symbols[name] if name in self._symbols else symbol(name)
