"""What a run's outputs mean: top classes, detections, or a picture."""

from __future__ import annotations

import argparse
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..api.model import Model
from ..core.errors import ArmnnError, InvalidArgumentError, require
from ..core.picture import Picture, picture_layout
from ..media.boxes import Detection, Detector
from ..media.classes import Classifier, class_count
from ..media.heads import yolo_layout
from ..media.labels import Labeller
from ..media.outputs import chosen_outputs, real_values
from ..media.suppression import MOST_BOXES
from .inputs import Job
from .options import split_commas
from .terminal import log, table

if TYPE_CHECKING:
    from PIL import Image

_TOP, _MOST_ROWS, _FEW_SCORES = 5, 100, 100


class Readers:
    """The library's helpers as the flags set them up. Each is made when an output first needs it."""

    def __init__(self, model: Model, args: argparse.Namespace) -> None:
        self.model, self._args = model, args
        self.specs = chosen_outputs(model, split_commas(args.output_name))
        self.has_own_boxes = bool(model._description.detector) and not args.boxes
        self.detector, self.classifier = functools.cache(self._detector), functools.cache(self._classifier)
        self.warn = functools.cache(log.warning)  # once, for all frames and files

    def labels(self, is_media: bool) -> str | tuple[()] | None:
        """A run on numbers has no need of names, and does not stop at damaged ones."""
        try:
            if not self._args.labels:
                self.model._description.labels_of(remedy="give --labels, or --do-not-print-output")
        except ArmnnError as error:
            if is_media:
                raise
            self.warn("%s", str(error))
            return ()
        return self._args.labels

    def _detector(self, is_media: bool) -> Detector:
        args, labels = self._args, self.labels(is_media)
        least = 0 if self.has_own_boxes else args.min_score  # a model's own few boxes are all listed
        return Detector(
            self.model, labels, min_score=least, max_overlap=args.max_overlap, layout=args.boxes,
            top=min(max(args.top or 0, 300), MOST_BOXES), outputs=list(self.specs),
        )  # fmt: skip

    def _classifier(self, is_media: bool, classes: int) -> Classifier:
        (name,) = self.specs
        labels = self.class_names(name, classes, self.labels(is_media))
        return Classifier(self.model, labels, top=self._args.top or _TOP, output=name)

    def class_names(self, output: str, classes: int | None, given: str | tuple[()] | None) -> dict[int, str]:
        """The model's own labels may be meant for something else than this output."""
        try:
            return Labeller(given, self.model._description, output, every_class=True).labels(classes)
        except InvalidArgumentError as error:
            if given:
                raise
            self.warn("its labels are not used: %s", str(error))
            return {}


class Outcome:
    def __init__(
        self, job: Job, results: dict[str, np.ndarray], readers: Readers, args: argparse.Namespace
    ) -> None:
        self._job, self._results, self._readers, self._args = job, results, readers, args
        self.stored = {name: results[name] for name in readers.specs}

    @functools.cached_property
    def real(self) -> dict[str, np.ndarray]:
        return {name: real_values(self._results[name], spec) for name, spec in self._readers.specs.items()}

    @functools.cached_property
    def _fit(self) -> tuple[Picture, tuple[int, ...]]:
        """With the frame's shape. Without a photo, an input that is shaped like one stands for it."""
        if photo := self._job.photo:
            return photo.picture, photo.shape
        shape = next((x.shape for x in self._job.arrays.values() if x.ndim == 4 and x.size), ())
        sizes = dict(zip(picture_layout(shape) or "", shape, strict=False))
        size = sizes.get("H", 1), sizes.get("W", 1)
        if picture := self._readers.model.picture:
            return picture, self._job.arrays[str(picture.input)].shape
        return Picture(size=size), size

    @functools.cached_property
    def _detections(self) -> list[Detection] | None:
        """Of a batch's first picture."""
        args, readers, (picture, shape) = self._args, self._readers, self._fit
        is_said, shapes = args.boxes or readers.has_own_boxes, [x.shape for x in self.stored.values()]
        if not (
            is_said or (self._job.photo and yolo_layout(shapes, picture.size or (), readers.model.metadata))
        ):
            return None
        first = {name: x[:1] if x.ndim == 3 else x for name, x in self._results.items()}
        detector = readers.detector(self._job.is_media)
        try:
            return detector.read(first, shape, picture)
        except InvalidArgumentError as error:
            if is_said or args.labels or args.draw:
                raise
            readers.warn("the output has the shape of a YOLO's, but is not read as one: %s", str(error))
            return None

    def _sure(self, found: list[Detection]) -> list[Detection]:
        return [each for each in found if each.score >= self._args.min_score][: self._args.top]

    def ranking(self, data: dict[str, Any], only_sure: bool = False) -> list[str]:
        """Adds the top classes, or the detections, to `data`. Gives their table, if it is of use."""
        args, photo = self._args, self._job.photo
        if (found := self._detections) is not None:
            lists_all = self._readers.has_own_boxes and not only_sure
            found = found[: args.top or _TOP] if lists_all else self._sure(found)
            data["detections"] = entries = [self._box_entry(each) for each in found]
            key, digits, title = (
                ("pixels", 0, "left top right bottom") if photo else ("box", 3, "top left bottom right")
            )
            cells = ([*_class_cells(x), " ".join(f"{v:.{digits}f}" for v in x[key])] for x in entries)
            return table([">class", ">score", "label", title], cells)
        (name, first), *others = self.stored.items()
        if others or not (classes := class_count(first.shape)):
            if (args.labels or args.top) and not (args.draw or args.output):
                self._readers.warn(
                    "no classes to rank: that takes one output of scores; --output-name picks one"
                )
            return []
        scores = first if self._readers.specs[name].quantization else first.reshape(-1, classes)[:_MOST_ROWS]
        rows = self._readers.classifier(self._job.is_media, classes).read_batch({name: scores})[:_MOST_ROWS]
        data["top"] = [
            {"class": each.number, "label": each.label or None, "score": each.score, "row": row}
            for row, best in enumerate(rows)
            for each in best
        ]
        is_named = any(entry["label"] for entry in data["top"])
        if not (args.labels or args.top or is_named or self._job.is_media or classes > _FEW_SCORES):
            return []
        skipped = len(rows) == 1  # the column of the batch's rows
        cells = ([entry["row"], *_class_cells(entry)][skipped:] for entry in data["top"])
        return table([">row", ">class", ">score", "label"][skipped:], cells)

    def _box_entry(self, found: Detection) -> dict[str, Any]:
        """`box` is top, left, bottom and right, as shares of what the model was shown."""
        photo, (picture, shape) = self._job.photo, self._fit
        shown = np.reshape(picture.fitting(shape).shown, (2, 2))
        shares = (np.reshape(found.box, (2, 2)) - shown[0]) / (shown[1] - shown[0])
        entry = {"class": found.number, "label": found.label or None, "score": found.score}
        return entry | {"box": shares[:, ::-1].ravel()} | ({"pixels": found.box} if photo else {})

    @property
    def is_detection(self) -> bool:
        return self._detections is not None

    def picture(self, name: str) -> Image.Image:
        """One output, at its own size."""
        from . import drawing

        return drawing.picture(drawing.as_plane(name, self.real[name], self._job.photo, self._has_labels))

    @property
    def _has_labels(self) -> bool:
        return bool(self._args.labels or self._readers.model._description.labels)

    def drawn(self) -> Image.Image:
        """The photo, with what was found on it."""
        from . import drawing

        if (photo := self._job.photo) is None:
            raise InvalidArgumentError("there is no photo to draw on: give one with --input")
        if (found := self._detections) is not None:
            return drawing.with_boxes(photo, self._sure(found))
        require(
            len(self.real) == 1,
            f"which of the outputs {list(self.real)} is to be drawn? --output-name picks a mask, "
            "and --boxes reads a detector's candidates",
        )
        ((name, output),), readers = self.real.items(), self._readers
        plane = drawing.as_plane(name, output, photo, self._has_labels)
        labels = (
            readers.class_names(name, plane.class_count, readers.labels(True)) if plane.has_classes else {}
        )
        return drawing.with_mask(photo, plane, labels)


def _class_cells(entry: dict[str, Any]) -> list[Any]:
    return [entry["class"], f"{entry['score']:.4f}", entry["label"] or ""]
