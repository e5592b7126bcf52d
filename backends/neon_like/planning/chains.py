"""Runs neighbouring primitives band by band, so that what passes between them stays in the cache.

A chain has a *centre*, whose units are cut into bands, and links after it that take each band as it is. If
the centre has a window, one link before it fills a ring of the image rows that the window reaches.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass

from ...lowering.primitives import Convolution, Depthwise, MatMul, Pool, Primitive, Softmax
from ...lowering.view import View
from ..specs import Call
from .builder import HANDOVER_COST, Builder, Work, even_bands
from .weights import Transformed
from .windows import window_work
from .winograd import WinogradIn, WinogradOut

_FITS_THE_CACHE = 160 << 10
_BAND_BYTES = 64 << 10
_FEWEST_ROWS = 48  # of a multiply's band, which reads all the weights
_MOST_WEIGHT_BYTES = 256 << 10
_Windowed = Depthwise | Pool


@dataclass(eq=False, repr=False)
class Chain(Primitive):
    feeder: Primitive | None
    centre: Primitive
    followers: list[Primitive]

    @property
    def links(self) -> list[Primitive]:
        return [*([self.feeder] if self.feeder else []), self.centre, *self.followers]

    def reads(self) -> list[View]:
        inside = {link.out.buffer for link in self.links[:-1]}
        return [view for link in self.links for view in link.reads() if view.buffer not in inside]


def _rows(view: View) -> int:
    return view.size // view.shape[-1]


def _light(p: Primitive) -> bool:
    if not isinstance(p, MatMul | Convolution):
        return False
    matrices = math.prod(p.weights.shape[:-2]) if isinstance(p, MatMul) else 1
    return p.weights.size // matrices * 4 <= _MOST_WEIGHT_BYTES


def _follows(first: Primitive, second: Primitive) -> bool:
    if isinstance(second, Transformed | WinogradOut):
        return True
    if not isinstance(first, _Windowed | Softmax) and not (
        isinstance(first, MatMul) and isinstance(second, Softmax)
    ):
        return False
    if isinstance(second, Softmax) or (isinstance(second, MatMul) and _light(second)):
        return second.x.shape[-1] == first.out.shape[-1] and _rows(second.x) > 1
    return False


def _feeds(b: Builder, first: Primitive, second: Primitive) -> bool:
    if not (isinstance(second, _Windowed) and _light(first) and first.out.shape[-1] == second.x.shape[-1]):
        return False
    shared_rows = second.window.spans[0] - second.window.strides[0]  # each further thread computes them again
    return 10 * shared_rows * (b.threads - 1) <= second.x.shape[0] * second.x.shape[1]


def with_chains(b: Builder, primitives: list[Primitive]) -> list[Primitive]:
    uses = collections.Counter(view.buffer for p in primitives for view in (p.out, *p.reads()))

    def passes(i: int) -> bool:
        """True if the next primitive alone reads this one's output, as its x, and enough is gained."""
        if i + 1 >= len(primitives):
            return False
        out, x = primitives[i].out, getattr(primitives[i + 1], "x", None)
        private = out.buffer.is_temporary and uses[out.buffer] == 2 and out.is_whole
        return private and x is not None and x.buffer is out.buffer and x.is_whole

    chained, i = [], 0
    while i < len(primitives):
        first = i
        feeder = primitives[i] if passes(i) and _feeds(b, *primitives[i : i + 2]) else None
        if feeder and feeder.out.buffer.size <= _FITS_THE_CACHE:
            feeder = None
        centre = i = i + bool(feeder)
        while passes(i) and _follows(*primitives[i : i + 2]):
            i += 1
        links, i = primitives[first : i + 1], i + 1
        chain = Chain(links[-1].out, feeder, primitives[centre], primitives[centre + 1 : i])
        if len(links) > 1 and _pays(b, chain):
            chain.layers = tuple(dict.fromkeys(layer for link in links for layer in link.layers))
            b.windowed.update(link.out.buffer for link in links[:-1])
            links = [chain]
        chained += links
    return chained


def _pays(b: Builder, chain: Chain) -> bool:
    centre = chain.centre
    if isinstance(centre, WinogradIn):  # each thread reads all the weights, or they hand the tiles over twice
        (tiles, _, channels), columns = centre.out.shape, chain.out.shape[-1]
        extra_weights = channels * columns * (b.threads - 1)
        light = b.threads > 1 and extra_weights <= HANDOVER_COST * tiles * (channels + columns)
        return tiles >= (_FEWEST_ROWS // 8 if light else _FEWEST_ROWS) * b.threads
    units = math.prod(centre.positions[:2]) if isinstance(centre, _Windowed) else _rows(centre.out)
    large = chain.feeder is not None or centre.out.buffer.size > _FITS_THE_CACHE
    return units >= 6 * b.threads if b.threads > 1 else large


def _band_units(chain: Chain, units: int) -> int:
    centre = chain.centre
    passed = max(link.out.buffer.size for link in chain.links[:-1]) / units
    rows = centre.out.shape[0] / units if isinstance(centre, _Windowed) else 1
    fewest = _FEWEST_ROWS // 2 if isinstance(centre, WinogradIn) else _FEWEST_ROWS
    return min(max(int(_BAND_BYTES / passed), math.ceil(fewest / rows)), units)


class _Ring:
    """The image rows that the feeder has made and the window still needs."""

    def __init__(self, b: Builder, feeder: Work, p: _Windowed, band: int) -> None:
        self._feeder, self._p = feeder, p
        self._row_bytes, units = p.x.buffer.size // math.prod(p.x.shape[:2]), math.prod(p.positions[:2])
        starts = range(min(p.positions[1], units - band + 1))
        self.rows = max(1, *(len(self._reach(start, start + band)) for start in starts))
        self.window = b.scratch(self.rows * self._row_bytes)

    def _reach(self, begin: int, end: int) -> range:
        height, window = self._p.x.shape[1], self._p.window

        def row(unit: int, cell: int) -> int:
            image, y = divmod(unit, self._p.positions[1])
            return image * height + min(max(y * window.strides[0] - window.pads[0][0] + cell, 0), height)

        return range(row(begin, 0), row(end - 1, window.spans[0]))

    def fill(self, begin: int, end: int, made: int) -> tuple[list[Call], int]:
        """For a band of the output, when the rows before `made` exist. Gives the new `made` too."""
        needed, width, calls = self._reach(begin, end), self._p.x.shape[2], []
        row = max(needed.start, made)
        while row < needed.stop:
            lap = row - row % self.rows
            stop = min(needed.stop, lap + self.rows)
            calls += self._feeder.calls(row * width, stop * width, 0, self.window - lap * self._row_bytes)
            row = stop
        return calls, row


def chain_work(b: Builder, chain: Chain, work_of: Callable[[Builder, Primitive], Work]) -> Work:
    centre, ring, cycles = chain.centre, None, 0.0
    if isinstance(centre, _Windowed):
        band = _band_units(chain, math.prod(centre.positions[:2]))
        if chain.feeder:
            feeder = work_of(b, chain.feeder)
            ring, cycles = _Ring(b, feeder, centre, band), feeder.cycles
        works = [window_work(b, centre, ring.rows if ring else None)]
    else:
        works = [work_of(b, centre)]
        band = _band_units(chain, works[0].units)
    works += [work_of(b, link) for link in chain.followers]
    units = works[0].units
    granule = max(work.granule for work in works if work.units == units)
    band = -(-band // granule) * granule if ring is None else band
    unit_bytes = [link.out.buffer.size // units for link in (centre, *chain.followers)][:-1]
    scratches = [b.scratch(band * size) for size in unit_bytes]

    def calls(begin: int, end: int, _read: int, _write: int) -> list[Call]:
        listed: list[Call] = []
        made = 0
        for start, stop in even_bands(begin, end, band, granule if ring is None else 1):
            windows = [
                ring.window if ring else 0,
                *(at - start * n for at, n in zip(scratches, unit_bytes, strict=True)),
                0,
            ]
            if ring:
                filling, made = ring.fill(start, stop, made)
                listed += filling
            for i, work in enumerate(works):
                scale = work.units // units
                listed += work.calls(start * scale, stop * scale, windows[i], windows[i + 1])
        return listed

    return Work(units, cycles + sum(work.cycles for work in works), calls, granule)


def plan_chain(b: Builder, chain: Chain, work_of: Callable[[Builder, Primitive], Work]) -> list[list[Call]]:
    work = chain_work(b, chain, work_of)
    most = (
        max(work.units // (24 * b.threads), 1) if chain.feeder or isinstance(chain.centre, WinogradIn) else 4
    )
    return work.tasks(b.task_count(work.cycles, min(most, 4)))
