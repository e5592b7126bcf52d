"""What the float model's products meet, summed up sample by sample."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.errors import InvalidArgumentError
from ..core.input_shapes import fixed_dimensions
from ..core.sizes.dims import Size
from ..graph import Graph, Tensor
from ..graph.copying import Copier
from ..layers.window import Window
from .judging import loaded, unused_prefix
from .products import ProductLayer
from .samples import Feed

log = logging.getLogger("armnn_py.quantize")
_ROWS_A_SAMPLE = 512
_LONGEST_PART = 2304  # memory grows with its square, and time with its cube


class Extremes:
    """Of a tensor's channels. Row 0 has the furthest that a sample reached, and row 1 the runner-up."""

    def __init__(self, channels: int) -> None:
        self.low, self.high = np.zeros((2, 2, channels))  # every range holds zero
        self.pixels = 0
        self.shapes: dict[tuple[int, ...], int] = {}  # how often each was met; a few are enough

    def add(self, x: np.ndarray) -> None:
        channels = x.shape[-1]
        # numpy reduces long rows much faster than short ones.
        wide = x.reshape(-1, channels * (x.shape[-2] if x.ndim > 2 else 1))
        low, high = wide.min(0).reshape(-1, channels).min(0), wide.max(0).reshape(-1, channels).max(0)
        self.low = np.sort([*self.low, low], 0)[:2]
        self.high = np.sort([*self.high, high], 0)[:0:-1]
        self.pixels += x.size // channels
        if len(self.shapes) < 64 or x.shape in self.shapes:
            self.shapes[x.shape] = self.shapes.get(x.shape, 0) + 1

    @property
    def typical_shape(self) -> tuple[int, ...]:
        """That of the median size."""
        shapes = sorted((shape for shape, count in self.shapes.items() for _ in range(count)), key=np.prod)
        return shapes[len(shapes) // 2]


class Moments:
    """Of the rows that a product meets, by group. Pairs are followed within parts of the depth."""

    def __init__(self, product: ProductLayer) -> None:
        groups, depth, parts = product.groups, product.depth, -(-product.depth // _LONGEST_PART)
        self.count, self.parts = (
            0,
            [slice(depth * n // parts, depth * (n + 1) // parts) for n in range(parts)],
        )
        self._sums = np.zeros((groups, depth))
        self._squares = [np.zeros((groups, *[x.stop - x.start] * 2), np.float32) for x in self.parts]

    def add(self, rows: np.ndarray) -> None:
        self.count += rows.shape[1]
        self._sums += rows.sum(1)
        for part, squares in zip(self.parts, self._squares, strict=True):
            squares += rows[..., part].swapaxes(1, 2) @ rows[..., part]

    @property
    def mean(self) -> np.ndarray:
        return self._sums / self.count

    @property
    def mean_square(self) -> np.ndarray:
        return np.hstack([np.diagonal(x, axis1=1, axis2=2) for x in self._squares]) / np.float64(self.count)

    def seconds(self) -> Iterator[tuple[slice, np.ndarray]]:
        """For each part, the mean of a row's outer product with itself."""
        return ((part, x / np.float64(self.count)) for part, x in zip(self.parts, self._squares, strict=True))

    @property
    def are_usable(self) -> bool:
        return self.count > 0 and bool(np.isfinite(self.mean_square).all())


class Calibration:
    def __init__(self, graph: Graph, products: Sequence[ProductLayer]) -> None:
        self._graph, self._rng = graph, np.random.default_rng(0)
        self._views = {p.view: p for p in products}
        self._moments = {view: Moments(p) for view, p in self._views.items()}
        self.extremes = {p.x: Extremes(p.channels) for p in products}
        prefix = unused_prefix(graph)
        self._names = {x: f"{prefix}{number}" for number, x in enumerate(self.extremes)}

    @functools.cached_property
    def _tapped(self) -> Any:
        copier = Copier()
        for layer in self._graph.layers:
            copier.copy(layer)
        tapped = copier.finish_like(self._graph)
        for tensor, name in self._names.items():
            tapped.add_output(name, copier.copies[tensor])
        return loaded(tapped)

    def moments(self, product: ProductLayer) -> Moments:
        return self._moments[product.view]

    def is_usable(self, product: ProductLayer) -> bool:
        extremes = self.extremes[product.x]
        return self.moments(product).are_usable and bool(np.isfinite([extremes.low, extremes.high]).all())

    @np.errstate(all="ignore")
    def add(self, number: int, feed: Feed) -> None:
        log.info("calibrating on sample %d", number + 1)
        try:
            results = self._tapped.run(feed)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"sample {number}: {error}") from None
        values: dict[Tensor, np.ndarray] = {x: results[name] for x, name in self._names.items()}
        for tensor, value in values.items():
            if value.size:
                self.extremes[tensor].add(value)
        sizes = fixed_dimensions(self._graph.input_shapes, {name: x.shape for name, x in feed.items()})
        for view, p in self._views.items():
            if values[p.x].size:
                window = p.window and with_fixed_pads(p.window, sizes)
                self._moments[view].add(p.rows(values[p.x], window, _ROWS_A_SAMPLE, self._rng))

    def close(self) -> None:
        vars(self).pop("_tapped", None)


def with_fixed_pads(window: Window, sizes: Callable[[Size], Size]) -> Window:
    """A pad that `sizes` leaves free is taken to centre the window."""

    def fixed(pad: Any, span: Any) -> int:
        return bound if isinstance(bound := sizes(pad), int) else span // 2

    pads = [(fixed(a, span), fixed(b, span)) for (a, b), span in zip(window.pads, window.spans, strict=True)]
    return window._replace(pads=tuple(pads))
