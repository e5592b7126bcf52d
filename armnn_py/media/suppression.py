"""Non-maximum suppression by the model's own backend: a small network, which is stored with the model."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from ..api.loading import the_compiler
from ..api.model import Model
from ..core.errors import require
from ..core.forking import importing, no_fork
from ..core.options import Options
from ..core.sizes import dims
from ..core.tensor_info import TensorInfo
from ..runtime.loaded import LoadedNetwork
from ..runtime.package import CompiledNetwork, LazyPlanner, Package
from ..storing.forms import FOR_FILES, form_of

if TYPE_CHECKING:
    from ..network import Network

KEY = "suppression"  # among a package's derived networks
MOST_BOXES = 1000  # that can be kept
_SLOTS = 1280  # for the boxes that are kept so far, and the next candidates
_RANKS = np.arange(_SLOTS, 0, -1, dtype=np.float32)
# One plan serves every threshold, since that is a free size: the width of an empty input is (1 + it) * _UNIT.
_UNIT = 1 << 20
THRESHOLDS = {"threshold": range(_UNIT, 2 * _UNIT + 1)}
_FURTHEST = 16  # times what most boxes reach, so that a wild one does not cost the others their precision


def suppressing_network() -> Network:
    with importing():
        from ..layers import LayerType, NonMaxSuppressionDescriptor
        from ..network import Network

    network, width = Network(), dims.symbol("threshold")
    shapes = {"boxes": (1, _SLOTS, 4), "ranks": (1, 1, _SLOTS), "threshold": (0, width)}
    boxes, ranks, _ = (network.add_input(name, TensorInfo(shape)) for name, shape in shapes.items())
    descriptor = NonMaxSuppressionDescriptor(
        max_output_boxes_per_class=MOST_BOXES,
        iou_threshold=dims.apply("float_divide", width - _UNIT, _UNIT),
        score_threshold=0,
    )
    rows, count = network.add_layer(LayerType.NonMaxSuppression, [boxes, ranks], descriptor).outputs
    network.add_output("rows", rows)
    network.add_output("count", count)
    return network


def may_be_needed(package: Package) -> bool:
    """Whether a model takes a picture and gives a table, which may be one of candidates."""
    outline, described = package.network.outline, package.description
    takes_picture = described.picture or [info.rank for info in outline.given.values()].count(4) == 1
    gives_table = any(x.rank == 3 or (x.rank == 2 and x.shape[1] == 4) for x in outline.results.values())
    return bool(takes_picture and gives_table and not described.detector)


def _made(package: Package) -> CompiledNetwork:
    problem = "the file was compiled without the suppression of boxes: compile it again"
    require(not package.shipped or form_of(FOR_FILES).can_compile(), problem)
    asked = package.options
    options = Options(asked.backends, dataclasses.replace(asked.backend_options, fast_math=False))
    return the_compiler().compiled(suppressing_network(), options).network


def _loaded(model: Model) -> LoadedNetwork:
    if loaded := model._steps.get(KEY):
        return loaded
    package = model._package
    with no_fork(), package._lock:
        if KEY not in package.derived:
            package.derived[KEY] = _made(package)
        elif not isinstance(stored := package.derived[KEY], CompiledNetwork):
            planner = LazyPlanner(lambda: _made(package).planner())
            package.derived[KEY] = stored.compiled(planner, package.network.backends)
    return model._steps.setdefault(KEY, LoadedNetwork(package.derived[KEY], package.store))


def survivors(model: Model, boxes: np.ndarray, classes: np.ndarray, overlap: float, most: int) -> np.ndarray:
    """Takes finite corners, the best first. Gives the places of those that no kept box of their class hides.

    The kept boxes go into each turn with the next candidates, so any number of these gives the exact result.
    """
    network, apart = _loaded(model), _by_class_apart(boxes, classes)
    threshold = np.empty((0, _UNIT + round(overlap * _UNIT)), np.float32)
    slots, ranks = np.zeros((1, _SLOTS, 4), np.float32), np.zeros((1, 1, _SLOTS), np.float32)
    kept, taken = np.zeros(0, np.intp), 0
    while taken < len(boxes) and len(kept) < most:
        new = np.arange(taken, min(taken + _SLOTS - len(kept), len(boxes)))
        places, taken = np.concatenate([kept, new]), taken + len(new)
        slots[0, : len(places)] = apart[places]
        ranks[0, 0] = _RANKS + (len(places) - _SLOTS)  # the empty slots' are not above 0
        rows, count = network.run([slots, ranks, threshold])
        kept = places[rows[: count[0], 2]]
    return kept[:most]


def _by_class_apart(boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Moves each class to its own square of a grid, which is kept small so that float32 stays precise."""
    present, squares = np.unique(classes, return_inverse=True)
    if len(present) < 2:
        return boxes
    reaches = np.sort(np.abs(boxes).max(axis=1))
    reach = min(float(reaches[-1]), _FURTHEST * float(reaches[len(reaches) * 9 // 10]))
    rows, columns = np.divmod(squares, math.isqrt(len(present)) + 1)
    return boxes.clip(-reach, reach) + np.stack([columns, rows] * 2, axis=1) * 2.0 ** math.frexp(2 * reach)[1]
