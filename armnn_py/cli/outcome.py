"""What a run's outputs mean: top classes, detections, or a picture."""

from __future__ import annotations

import argparse
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..network import Network
from ..runtime.arguments import TensorSpec
from .detections import Detections, decoded, post_processed
from .inputs import Job
from .labels import Labels, read_labels
from .terminal import log, table

if TYPE_CHECKING:
    from PIL import Image

_TOP, _MOST_ROWS, _FEW_SCORES = 5, 100, 100


def real_values(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    if spec.quantization is None:
        return array
    scale, offset, axis = spec.quantization
    shape = () if axis is None else (-1, *[1] * (array.ndim - 1 - axis))
    return np.asarray((array - np.reshape(offset, shape)) * np.reshape(scale, shape), np.float32)


class Outcome:
    def __init__(
        self,
        job: Job,
        specs: list[TensorSpec],
        results: dict[str, np.ndarray],
        args: argparse.Namespace,
        labels: dict[int | None, Labels],
    ) -> None:
        """`labels` keeps the label file's readings, by the count of classes, from one run to the next."""
        self._job, self._results, self._args, self._known_labels = job, results, args, labels
        self.stored = {spec.name: results[spec.name] for spec in specs}
        self.real = {spec.name: real_values(results[spec.name], spec) for spec in specs}

    def _labels(self, classes: int | None, every_class: bool = True) -> Labels:
        if self._args.labels and classes not in self._known_labels:
            self._known_labels[classes] = read_labels(self._args.labels, classes, every_class)
        return self._known_labels.get(classes, {})

    @functools.cached_property
    def _detections(self) -> Detections | None:
        if self._args.boxes:
            return decoded(list(self.real.values()), self._args.boxes, self._job.photo, self._args.min_score)
        network = self._job.network
        return post_processed(network, self._results) if isinstance(network, Network) else None

    def ranking(self, data: dict[str, Any]) -> list[str]:
        """Adds the top classes, or the detections, to `data`. Gives their table, if it is of use."""
        args = self._args
        if found := self._detections:
            labels = self._labels(found.class_count, every_class=False)
            data["detections"] = entries = [
                {"class": index, "label": labels.get(index), "score": score, "box": box}
                for index, score, box in zip(found.classes.tolist(), found.scores, found.boxes, strict=True)
            ][: args.top or (None if args.boxes else _TOP)]
            cells = ([*_class_cells(entry), " ".join(f"{v:.3f}" for v in entry["box"])] for entry in entries)
            return table([">class", ">score", "label", "top left bottom right"], cells)
        first, *others = self.real.values()
        sizes = [size for size in first.shape[1:] if size != 1] if first.ndim > 1 else list(first.shape)
        if others or len(sizes) != 1 or not first.size:
            if (args.labels or args.top) and not (args.draw or args.output):
                log.warning("no classes to rank: that takes one output of scores; --output-name picks one")
            return []
        rows, labels = first.reshape(-1, sizes[0]).astype(np.float64), self._labels(sizes[0])
        data["top"] = [
            {"class": index, "label": labels.get(index), "score": scores[index], "row": row}
            for row, scores in enumerate(rows[:_MOST_ROWS])
            for index in np.argsort(-scores, kind="stable")[: args.top or _TOP].tolist()
        ]
        if not (args.labels or args.top or self._job.photo or sizes[0] > _FEW_SCORES):
            return []
        skipped = len(rows) == 1  # the column of the batch's rows
        cells = ([entry["row"], *_class_cells(entry)][skipped:] for entry in data["top"])
        return table([">row", ">class", ">score", "label"][skipped:], cells)

    @property
    def is_detection(self) -> bool:
        return self._detections is not None

    def picture(self, name: str) -> Image.Image:
        """One output, at its own size."""
        from . import drawing

        return drawing.picture(
            drawing.as_plane(name, self.real[name], self._job.photo, bool(self._args.labels))
        )

    def drawn(self) -> Image.Image:
        """The photo, with what was found on it."""
        from . import drawing

        if (photo := self._job.photo) is None:
            raise InvalidArgumentError("there is no photo to draw on: give one with --input")
        if found := self._detections:
            kept = np.flatnonzero(found.scores >= self._args.min_score)[: self._args.top]
            sure = Detections(found.boxes[kept], found.classes[kept], found.scores[kept], found.class_count)
            return drawing.with_boxes(photo, sure, self._labels(found.class_count, every_class=False))
        require(
            len(self.real) == 1,
            f"which of the outputs {list(self.real)} is to be drawn? --output-name picks a mask, "
            "and --boxes reads a detector's candidates",
        )
        ((name, output),) = self.real.items()
        plane = drawing.as_plane(name, output, photo, bool(self._args.labels))
        return drawing.with_mask(photo, plane, self._labels(plane.class_count) if plane.has_classes else {})


def _class_cells(entry: dict[str, Any]) -> list[Any]:
    return [entry["class"], f"{entry['score']:.4f}", entry["label"] or ""]
