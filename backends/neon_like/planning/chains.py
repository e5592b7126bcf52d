"""Runs neighbouring primitives band by band, so that what passes between them stays in the cache.

A chain has a *centre*, whose units are cut into bands, and links after it that take each band as it is. If
the centre has a window, one link before it fills a ring of the image rows that the window reaches.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from armnn_py.core.sizes import same, typical
from armnn_py.core.sizes.dims import Size, ceil_divide, is_fixed

from ...lowering.primitives import Convolution, Depthwise, MatMul, Pool, Primitive, Softmax, private_buffers
from ...lowering.view import View
from ..abi import Task
from .builder import HANDOVER_COST, Builder, Work
from .routines import Number, WalkerRegister, clamp, maximum, minimum
from .weights import Transformed
from .windows import window_work
from .winograd import WinogradIn, WinogradOut

_FEWEST_ROWS = 48  # of a multiply's band, which reads all the weights
_FEW_THREADS = 4  # with more, equal shares leave many tiles partly empty, and have not been timed
_Windowed = Depthwise | Pool


@dataclass(eq=False, repr=False)
class BandChain(Primitive):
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
    return typical(math.prod(view.shape[:-1]))


def _light(b: Builder, p: Primitive) -> bool:
    if not isinstance(p, MatMul | Convolution):
        return False
    shape = p.weights.shape[-2:] if isinstance(p, MatMul) else p.weights.shape
    return typical(math.prod(shape)) * 4 <= b.blocking.chain_weights


def _follows(b: Builder, first: Primitive, second: Primitive) -> bool:
    if isinstance(second, Transformed | WinogradOut):
        return True
    if not isinstance(first, _Windowed | Softmax) and not (
        isinstance(first, MatMul) and isinstance(second, Softmax)
    ):
        return False
    if isinstance(second, Softmax) or (isinstance(second, MatMul) and _light(b, second)):
        return same(second.x.shape[-1], first.out.shape[-1]) and _rows(second.x) > 1
    return False


def _feeds(b: Builder, first: Primitive, second: Primitive) -> bool:
    if not (
        isinstance(second, _Windowed) and _light(b, first) and same(first.out.shape[-1], second.x.shape[-1])
    ):
        return False
    shared_rows = second.window.spans[0] - second.window.strides[0]  # each further thread computes them again
    return 10 * typical(shared_rows) * (b.threads - 1) <= typical(second.x.shape[0] * second.x.shape[1])


def with_chains(b: Builder, primitives: list[Primitive]) -> list[Primitive]:
    private = private_buffers(primitives)

    def passes(i: int) -> bool:
        """True if the next primitive alone reads this one's output, as its x, and enough is gained."""
        if i + 1 >= len(primitives):
            return False
        out, x = primitives[i].out, getattr(primitives[i + 1], "x", None)
        return out.buffer in private and x is not None and x.buffer is out.buffer and x.is_whole

    chained, i = [], 0
    while i < len(primitives):
        first = i
        feeder = primitives[i] if passes(i) and _feeds(b, *primitives[i : i + 2]) else None
        if feeder and typical(feeder.out.buffer.size) <= b.blocking.unchained:
            feeder = None
        centre = i = i + bool(feeder)
        while passes(i) and _follows(b, *primitives[i : i + 2]):
            i += 1
        links, i = primitives[first : i + 1], i + 1
        chain = BandChain(links[-1].out, feeder, primitives[centre], primitives[centre + 1 : i])
        if len(links) > 1 and _pays(b, chain):
            chain.layers = tuple(dict.fromkeys(layer for link in links for layer in link.layers))
            b.windowed.update(link.out.buffer for link in links[:-1])
            links = [chain]
        chained += links
    return chained


def _pays(b: Builder, chain: BandChain) -> bool:
    centre = chain.centre
    if isinstance(centre, WinogradIn):  # each thread reads all the weights, or they hand the tiles over twice
        (tiles, _, channels), columns = map(typical, centre.out.shape), chain.out.shape[-1]
        extra_weights = channels * columns * (b.threads - 1)
        light = b.threads > 1 and extra_weights <= HANDOVER_COST * tiles * (channels + columns)
        return tiles >= (_FEWEST_ROWS // 8 if light else _FEWEST_ROWS) * b.threads
    units = typical(math.prod(centre.positions[:2])) if isinstance(centre, _Windowed) else _rows(centre.out)
    large = chain.feeder is not None or typical(centre.out.buffer.size) > b.blocking.unchained
    return units >= 6 * b.threads if b.threads > 1 else large


def _band_units(b: Builder, chain: BandChain, units: Size) -> int:
    """As many as keep what passes within the cache, if a multiply then has enough rows."""
    centre = chain.centre
    passed = max(typical(link.out.buffer.size) for link in chain.links[:-1]) / typical(units)
    rows = typical(centre.positions[2]) if isinstance(centre, _Windowed) else 1
    fewest = _FEWEST_ROWS // 2 if isinstance(centre, WinogradIn) else _FEWEST_ROWS
    band = max(int(b.blocking.chain_band / passed), ceil_divide(fewest, rows))
    return min(band, units) if is_fixed(units) else band


class _Ring:
    """The image rows that the feeder has made and the window still needs. They count through all images."""

    def __init__(self, b: Builder, feeder: Work, p: _Windowed, band: int) -> None:
        self._code, self._feeder, self._p = b.code, feeder, p
        (images, height, width, channels), out_height, stride = p.x.shape, p.positions[1], p.window.strides[0]
        self._row_bytes = width * channels * p.x.item_size
        # A band that goes on into the next image also spans the rows of this one that no stride has covered.
        uncovered = maximum(height + p.window.pads[0][0] - out_height * stride, 0)
        crossings = 0 if images == 1 else ceil_divide(band - 1, out_height)
        self.rows = minimum((band - 1) * stride + p.window.spans[0] + crossings * uncovered, images * height)
        self.window = b.scratch(self.rows * self._row_bytes)

    def _row(self, unit: Number, cell: Size) -> Number:
        """The one under a cell of the window, for a row of the output. Padding counts as the nearest."""
        (images, height, _, _), window, out_height = self._p.x.shape, self._p.window, self._p.positions[1]
        image = 0 if images == 1 else unit // out_height
        y = (unit - image * out_height) * window.strides[0] + (cell - window.pads[0][0])
        return image * height + clamp(y, height)

    def fill(self, begin: Number, end: Number, made: WalkerRegister) -> None:
        """For a band of the output, when the rows before `made` exist. A call ends where the ring wraps."""
        width, needed = self._p.x.shape[2], self._row(end - 1, self._p.window.spans[0])
        made.assign(maximum(made, self._row(begin, 0)))
        with self._code.while_below(made, needed):
            lap = made // self.rows * self.rows
            stop = minimum(lap + self.rows, needed)
            self._feeder.calls(made * width, stop * width, 0, self.window - lap * self._row_bytes)
            made.assign(stop)


def chain_work(b: Builder, chain: BandChain, work_of: Callable[[Builder, Primitive], Work]) -> Work:
    centre, ring, cycles = chain.centre, None, 0.0
    if isinstance(centre, _Windowed):
        band = _band_units(b, chain, math.prod(centre.positions[:2]))
        if chain.feeder:
            feeder = work_of(b, chain.feeder)
            ring, cycles = _Ring(b, feeder, centre, band), feeder.cycles
        works = [window_work(b, centre, ring.rows if ring else None)]
    else:
        works = [work_of(b, centre)]
        band = _band_units(b, chain, works[0].units)
    works += [work_of(b, link) for link in chain.followers]
    units = works[0].units
    granule = max(work.granule for work in works if same(work.units, units))
    band = -(-band // granule) * granule if ring is None else band
    unit_bytes = [link.out.buffer.size // units for link in (centre, *chain.followers)][:-1]
    scratches = [b.scratch(minimum(band, units) * size) for size in unit_bytes]

    def calls(begin: Number, end: Number, _read: Number, _write: Number) -> None:
        made = b.code.variable(0)
        with b.bands(begin, end, units, band, granule if ring is None else 1) as (start, stop):
            # Each window puts the band's first unit at the start of its link's scratch.
            shifts = [at - start * size for at, size in zip(scratches, unit_bytes, strict=True)]
            windows = [ring.window if ring else 0, *shifts, 0]
            if ring:
                ring.fill(start, stop, made)
            for i, work in enumerate(works):
                scale = work.units // units
                work.calls(start * scale, stop * scale, windows[i], windows[i + 1])

    return Work(units, cycles + sum(work.cycles for work in works), calls, granule)


def chain_tasks(b: Builder, chain: BandChain, work_of: Callable[[Builder, Primitive], Work]) -> list[Task]:
    work = chain_work(b, chain, work_of)
    most = (
        max(typical(work.units) // (24 * b.threads), 1)
        if chain.feeder or isinstance(chain.centre, WinogradIn)
        else 4
    )
    count = b.task_count(work.cycles, min(most, 4))
    # Equal shares hold the pixels that their threads had in the last step, and the longest has no more tiles.
    if count <= b.threads <= _FEW_THREADS and typical(work.units) > count * work.granule:
        work = work._replace(granule=1)
    return b.tasks(work, count)
