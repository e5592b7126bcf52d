"""The ways in which each region could be faster. A region is the products that read one tensor."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..graph import Graph, Tensor
from .calibration import Calibration
from .costs import Estimator
from .products import ProductLayer
from .ranges import choose_encoding
from .rounding import in_blocks, in_bytes
from .writing import Form, InBlocks, InBytes

BYTES, WEIGHTS = "8 bits", "weights only"
_LEAST_GAIN = 0.18  # of a region's float time: less is within the estimates' error
_LEAST_CYCLES = 500
_BLOCK_SIZES = (128, 64, 32)


@dataclass(eq=False)
class Option:
    kind: str
    products: Sequence[ProductLayer]
    saved: float  # cycles
    make: Callable[[], list[Form]]

    @property
    def region(self) -> Tensor:
        return self.products[0].x

    @functools.cached_property
    def forms(self) -> list[Form]:
        return self.make()


class Survey:
    """Finds the options that would save time on the target."""

    def __init__(
        self, graph: Graph, products: Sequence[ProductLayer], calibration: Calibration, estimator: Estimator
    ) -> None:
        self._calibration, self._estimator = calibration, estimator
        self._uses = Counter(tensor for layer in graph.layers for tensor in layer.inputs)
        self._shapes = {p.x: calibration.extremes[p.x].typical_shape for p in products}
        self.float_cycles = {p: estimator.in_floats(p, self._shapes[p.x]) for p in products}
        regions = defaultdict(list)
        for p in products:
            regions[p.x].append(p)
        self.options = [
            option
            for readers in regions.values()
            for option in (self._in_bytes(readers), *self._in_blocks(readers))
            if option.saved
            > max(_LEAST_GAIN * sum(map(self.float_cycles.__getitem__, option.products)), _LEAST_CYCLES)
        ]

    def _in_bytes(self, readers: list[ProductLayer]) -> Option:
        """A reader that gains nothing itself may spare the others a pass over the tensor."""
        x, calibration = readers[0].x, self._calibration
        gains = {p: self.float_cycles[p] - self._estimator.in_bytes(p, self._shapes[x]) for p in readers}

        def saved(chosen: list[ProductLayer]) -> float:
            return sum(gains[p] for p in chosen) - self._estimator.encoding(
                chosen, self._uses[x], self._shapes[x]
            )

        def make() -> list[Form]:
            encoding = choose_encoding(chosen, calibration)
            return [InBytes(p, encoding, in_bytes(p, encoding, calibration.moments(p))) for p in chosen]

        chosen = max([p for p in readers if gains[p] > 0] or readers, readers, key=saved)
        return Option(BYTES, chosen, saved(chosen), make)

    def _in_blocks(self, readers: list[ProductLayer]) -> Iterator[Option]:
        """Only where the weights' bytes take the time."""
        shape, chosen, saved = self._shapes[readers[0].x], dict[ProductLayer, int](), 0.0
        for p in readers:
            if p.is_plain and p.depth >= _BLOCK_SIZES[-1]:
                size = min(_BLOCK_SIZES, key=lambda size: -p.depth % size)
                if (gain := self.float_cycles[p] - self._estimator.in_blocks(p, shape, size, False)) > 0:
                    chosen[p], saved = size, saved + gain

        def make() -> list[Form]:
            moments = self._calibration.moments
            return [
                InBlocks(p, in_blocks(p.matrix()[0], 8, size, moments(p)), False)
                for p, size in chosen.items()
            ]

        if chosen:
            yield Option(WEIGHTS, list(chosen), saved, make)
