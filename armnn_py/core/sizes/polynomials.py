"""The arithmetic of all size formulas: polynomials with integer factors, over atoms that are numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Monomial: TypeAlias = tuple[Any, ...]  # atoms, rising, each as often as its power
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]  # with their factors; the highest comes last
Bounds: TypeAlias = tuple[Any, Any]  # the least and the most that a size can be; exact, or infinite


def collected(terms: Iterable[tuple[Monomial, int]]) -> Terms:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = [term for term in sums.items() if term[1]]
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0][::-1])))


def added(a: Terms, b: Terms) -> Terms:
    return collected(a + b)


def multiplied(a: Terms, b: Terms) -> Terms:
    return collected((tuple(sorted(m + n)), f * g) for m, f in a for n, g in b)


def divided(a: Terms, b: Terms) -> tuple[Terms, Terms]:
    """Gives the quotient and the rest, in which no term is a multiple of b's highest."""
    (lead, lead_factor), quotient, rest = b[-1], [], []
    while a:
        others, factor = list(a[-1][0]), a[-1][1]
        if factor % lead_factor or any(others.count(n) < lead.count(n) for n in lead):
            rest.append(a[-1])
            a = a[:-1]
            continue
        for atom in lead:
            others.remove(atom)
        quotient.append((tuple(others), factor // lead_factor))
        a = added(a, multiplied(((tuple(others), -(factor // lead_factor)),), b))
    return collected(quotient), collected(rest)


def bounds_of(terms: Terms, of_atom: Callable[[Any], Bounds]) -> Bounds:
    low = high = 0
    for monomial, factor in terms:
        least = most = factor
        for atom in monomial:
            products = [a * b if a and b else 0 for b in of_atom(atom) for a in (least, most)]
            least, most = min(products), max(products)
        low, high = low + least, high + most
    return low, high


class Polynomial:
    """The operators that follow from a subclass's sum, product and floor division."""

    __slots__ = ()

    def __pow__(self: Any, power: int) -> Any:
        return self * self ** (power - 1) if power > 0 else 1

    def __neg__(self: Any) -> Any:
        return self * -1

    def __rsub__(self: Any, other: Any) -> Any:
        return -self + other

    def __mod__(self: Any, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self: Any, other: Any) -> Any:
        return other - other // self * self
