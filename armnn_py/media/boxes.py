"""Labelled boxes in a frame's own pixels, from a detector's outputs."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..api.model import Model
from ..core.errors import InvalidArgumentError, require
from ..core.picture import Box, Picture, checked_picture, picture_layout
from . import heads
from .labels import GivenLabels, Labeller
from .outputs import Outputs, arrays_for, chosen_outputs, real_values, require_model
from .suppression import MOST_BOXES, survivors


class Detection(NamedTuple):
    label: str  # empty if the class has no name
    score: float
    box: Box  # within the frame
    number: int  # of the class


class Detector:
    """Runs a model, and gives what it finds. Any number of threads may call it."""

    def __init__(
        self,
        model: Model,
        labels: GivenLabels = None,
        *,
        min_score: float = 0.5,
        max_overlap: float = 0.45,
        top: int = 300,
        layout: str | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        """`labels` are names or a label file's path; by default they are the model's own.

        A box is dropped if its intersection over union with a better one of its class exceeds `max_overlap`.
        `layout` says what the outputs are, where the model does not tell, and `outputs` names those to read.
        """
        require_model(model)
        for name, value in {"min_score": min_score, "max_overlap": max_overlap}.items():
            require(
                isinstance(value, numbers.Real) and 0 <= value <= 1, f"{name} is from 0 to 1, not {value!r}"
            )
        valid = isinstance(top, int | np.integer) and 0 < top <= MOST_BOXES
        require(valid, f"top must be a count from 1 to {MOST_BOXES}, not {top!r}")
        require(layout in (None, *heads.LAYOUTS), f"layout is one of {heads.LAYOUTS}, not {layout!r}")
        self.model, self._layout, description = model, layout, model._description
        self._least, self._overlap, self._top = min_score, max_overlap, top
        self._roles = None if layout else description.detector or heads.roles_by_shape(model.outputs)
        self._specs = list(chosen_outputs(model, self._roles[:4] if self._roles else outputs).values())
        self._labeller = Labeller(labels, description, None, every_class=False)
        self._own_label_count = max(map(len, description.labels.values()), default=0)

    def __call__(self, frame: np.ndarray) -> list[Detection]:
        """Takes a frame; or, if the model has no `picture`, its input, whose pixels the boxes then are in."""
        outputs, shape = self.model(frame), np.shape(frame)
        if self.model.picture:
            return self.read(outputs, shape)
        return self.read(outputs, picture=Picture(size=_height_and_width(shape)))

    def read(
        self, outputs: Outputs, shape: Sequence[int] | None = None, picture: Picture | None = None
    ) -> list[Detection]:
        """Takes the outputs of a run on a frame of this `shape`. The best box comes first.

        If the model has no `picture`, this one says how the frame was fitted; by default it was stretched.
        """
        picture = self.model.picture if picture is None else checked_picture(picture)
        size = (picture and picture.size) or _height_and_width(self.model.inputs[0].shape)
        frame = _frame_shape(size if shape is None and not self.model.picture else shape)
        fitted = (picture or Picture())._replace(size=size).fitting(frame)
        found = self._candidates(arrays_for(self._specs, outputs, self.model), size)
        require(
            size != (1, 1) or not found.in_pixels, "the boxes are in pixels, so the input must be a picture"
        )
        order = np.argsort(-found.scores.astype(np.float32), kind="stable")
        order = order[(np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.classes))[order]]
        if found.overlap:
            order = order[
                survivors(self.model, found.boxes[order], found.classes[order], self._overlap, self._top)
            ]
        order = order[: self._top]
        corners = found.boxes[order].reshape(-1, 2, 2) * ((1, 1) if found.in_pixels else (size[1], size[0]))
        corners = np.sort(fitted.to_frame(corners), axis=1).clip(fitted.shown[:2], fitted.shown[2:])
        labels = self._labeller.labels(found.class_count)
        classes, scores = map(round, found.classes[order].tolist()), found.scores[order].tolist()
        return [
            Detection(labels.get(number, ""), score, Box(*box), number)
            for number, score, box in zip(classes, scores, corners.reshape(-1, 4).tolist(), strict=True)
        ]

    def _candidates(self, arrays: list[np.ndarray], size: Sequence[int]) -> heads.Candidates:
        if self._roles:
            return heads.picked(self._roles, list(map(real_values, arrays, self._specs)), self._least)
        shapes, entries = [array.shape for array in arrays], self.model._description.metadata
        if not (layout := self._layout or heads.yolo_layout(shapes, size, entries)):
            raise InvalidArgumentError(
                f"outputs of {list(map(list, shapes))} are neither TFLite's detections nor upright boxes "
                f"of a YOLO that is known; if they are decoded boxes, `layout` takes one of {heads.LAYOUTS}"
            )
        outputs = list(zip(arrays, self._specs, strict=True))
        return heads.candidates(layout, outputs, self._least, entries, self._own_label_count)


def _height_and_width(shape: Sequence[int | None]) -> tuple[int, int]:
    sizes = dict(zip(picture_layout(shape) or "", shape, strict=False))
    if not ((height := sizes.get("H")) and (width := sizes.get("W"))):
        raise InvalidArgumentError(
            f"an input of shape {list(shape)} has no fixed height and width: give a Picture with its size"
        )
    return height, width


def _frame_shape(shape: Sequence[int] | None) -> tuple[int, int]:
    sides = shape[:2] if isinstance(shape, tuple | list) and len(shape) < 4 else ()
    if not (len(sides) == 2 and all(isinstance(side, int | np.integer) and side > 0 for side in sides)):
        raise InvalidArgumentError(f"a frame's shape starts with its height and width, but is {shape!r:.80}")
    return sides[0], sides[1]
