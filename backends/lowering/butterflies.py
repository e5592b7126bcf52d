"""How both backends compute a `Fourier` primitive: its passes, their arithmetic, and their tables.

A signal is copied into *slots* of one complex number each, and transformed there in place, by decimation in
frequency. Each pass splits every block into `radix` shorter ones. The blocks of the first pass lie an odd
number of slots apart, so that they share neither a set of a cache nor a bank of local memory.

A real signal of even length fills half as many slots, two points to each. The *tangle* turns their transform
into the signal's own, or back: it mixes each bin with its mirror image.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from .primitives import Fourier, FourierForm
from .program import Program
from .view import View

LARGEST_RADIX = 31  # a butterfly's work for each point grows with a prime radix
LONGEST_PASSES = 2048  # slots: sixteen such signals fit a second-level cache, and one any GPU's local memory
SPARE_SLOTS = LARGEST_RADIX + 2  # the most that a signal takes beyond its own


def small_factors(length: int) -> list[int] | None:
    """Its primes, the largest first. None if one is too large for a butterfly."""
    factors = []
    for prime in range(2, LARGEST_RADIX + 1):
        while length % prime == 0:
            factors.append(prime)
            length //= prime
    return factors[::-1] if length == 1 else None


def roots(turns: np.ndarray, length: int) -> np.ndarray:
    """`exp(-2 pi i turns / length)`, exact on the axes."""
    return np.exp(turns % length * (-2j * np.pi / length)).round(15)


def as_parts(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.complex64, order="C")[..., None].view(np.float32)


class Term(NamedTuple):
    """A value of a butterfly: `factor` times an earlier value, plus another if there is one."""

    scaled: int
    factor: float
    added: int | None


_Pair: TypeAlias = tuple[int, int]  # the values that are a number's real and imaginary part


class Butterfly:
    """The transform of `radix` numbers as straight-line code.

    Values are numbered: the inputs' parts in turn, and then the `terms`. `results` are the outputs' parts.
    """

    def __init__(self, radix: int) -> None:
        self._inputs, self.terms = 2 * radix, list[Term]()
        self.results = self._transformed([(2 * i, 2 * i + 1) for i in range(radix)])

    def _term(self, scaled: int, factor: float, added: int | None) -> int:
        self.terms.append(Term(scaled, float(factor), added))
        return self._inputs + len(self.terms) - 1

    def _plus(self, a: _Pair | None, factor: float, b: _Pair, turned: bool = False) -> _Pair:
        """`a + factor * b`. If `turned`, b is first multiplied by i."""
        real, imaginary = a or (None, None)
        if turned:
            return self._term(b[1], -factor, real), self._term(b[0], factor, imaginary)
        return self._term(b[0], factor, real), self._term(b[1], factor, imaginary)

    def _transformed(self, x: Sequence[_Pair]) -> list[_Pair]:
        radix = len(x)
        if radix % 2:
            return self._of_odd_radix(x)
        low, high = [], []
        halves = self._transformed(x[::2]), self._transformed(x[1::2])
        for root, even, odd in zip(roots(np.arange(radix // 2), radix), *halves, strict=True):
            # With the root's cosine factored out, the product and both sums take six instructions.
            if root.real and root.imag:
                odd = self._plus(odd, root.imag / root.real, odd, turned=True)
            low.append(self._plus(even, root.real or root.imag, odd, turned=not root.real))
            high.append(self._plus(even, -(root.real or root.imag), odd, turned=not root.real))
        return low + high

    def _of_odd_radix(self, x: Sequence[_Pair]) -> list[_Pair]:
        """Mirrored inputs share a cosine and a sine, and so do mirrored outputs."""
        radix, results = len(x), list(x)
        half = range(1, radix // 2 + 1)
        sums, differences = ([self._plus(x[j], sign, x[-j]) for j in half] for sign in (1, -1))
        for total in sums:
            results[0] = self._plus(results[0], 1, total)
        for k in half:
            cosines, sines = x[0], None
            for root, total, difference in zip(
                roots(k * np.array(half), radix), sums, differences, strict=True
            ):
                cosines, sines = (
                    self._plus(cosines, root.real, total),
                    self._plus(sines, root.imag, difference),
                )
            assert sines
            results[k], results[-k] = (self._plus(cosines, sign, sines, turned=True) for sign in (1, -1))
        return results


butterfly = functools.cache(Butterfly)


class ButterflyPass(NamedTuple):
    radix: int
    span: int  # butterflies in a block; each takes slots so far apart, but for the first pass's padding
    twiddles: int  # where its [span, radix - 1] factors start in the table; the last pass has none


class Passes(NamedTuple):
    """Of the transform of `size` slots."""

    size: int

    @classmethod
    def of(cls, p: Fourier) -> Passes:
        return cls(p.length if p.form is FourierForm.COMPLEX else p.length // 2)

    @property
    def radices(self) -> list[int]:
        """The twos are shared evenly among the fewest passes of up to 16. The largest radix goes first."""
        factors = small_factors(self.size)
        assert factors is not None
        twos = factors.count(2)
        passes = math.ceil(twos / 4)
        radices = [factor for factor in factors if factor > 2] + [
            2 ** ((twos + i) // passes) for i in range(passes)
        ]
        return sorted(radices, reverse=True) or [1]

    @property
    def each(self) -> list[ButterflyPass]:
        passes, span, start = [], self.size, 0
        for radix in self.radices:
            span //= radix
            passes.append(ButterflyPass(radix, span, start))
            start += span * (radix - 1)
        return passes

    @property
    def pitch(self) -> int:
        """From one block of the first pass to the next."""
        return self.size // self.radices[0] | 1

    @property
    def spare(self) -> int:
        """The slot after the blocks, which holds a real signal's last bin."""
        return self.radices[0] * self.pitch

    @property
    def tangle_twiddles(self) -> int:
        """Where they start in the table: one for each bin up to `size // 2`."""
        return self.size - 1

    def slots(self, transformed: bool) -> np.ndarray:
        """Of each point before the passes, or of each bin after them."""
        index, block = np.arange(self.size), self.size // self.radices[0]
        if transformed:
            index = index.reshape(self.radices).T.ravel()
        return index // block * self.pitch + index % block


class FourierTables(NamedTuple):
    """A *cell* is a float of the slots: twice the slot's number, plus 1 for its imaginary part."""

    inputs: View  # int32: the first cell of each point, up to the whole length
    outputs: View  # likewise of each result
    twiddles: View  # float32 [:, 2]


def tables_of(program: Program, p: Fourier) -> FourierTables:
    passes = Passes.of(p)

    def cells(transformed: bool) -> np.ndarray:
        slots = passes.slots(transformed)
        if transformed and p.inverse:  # the inverse is the transform read backwards
            slots = np.roll(slots[::-1], 1)
        if p.form is (FourierForm.TO_REAL if transformed else FourierForm.FROM_REAL):
            return np.add.outer(2 * slots, (0, 1)).ravel().astype(np.int32)
        return 2 * np.append(slots, passes.spare).astype(np.int32)

    def twiddles() -> np.ndarray:
        parts = [roots(np.outer(range(s), range(1, r)), s * r).ravel() for r, s, _ in passes.each]
        tangle = -1j * roots(np.arange(passes.size // 2 + 1), p.length)
        return as_parts(np.concatenate([*parts, tangle.conj() if p.inverse else tangle]))

    key = "Fourier", p.length, p.form.value, p.inverse
    makers = lambda: cells(False), lambda: cells(True), twiddles
    return FourierTables(*(program.derived([], (*key, i), make) for i, make in enumerate(makers)))
