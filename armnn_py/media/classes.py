"""The best classes in a classifier's scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..api.model import Model
from ..core.errors import InvalidArgumentError, require
from .labels import GivenLabels, Labeller
from .outputs import Outputs, arrays_for, chosen_outputs, real_values, require_model


class Category(NamedTuple):
    label: str  # empty if the class has no name
    score: float
    number: int


def class_count(shape: Sequence[int]) -> int | None:
    """None unless an output of this shape is rows of scores."""
    sizes = [size for size in shape[1:] if size != 1] if len(shape) > 1 else shape
    return sizes[0] if len(sizes) == 1 and 0 not in shape else None


class Classifier:
    """Runs a model, and names its best classes. Any number of threads may call it."""

    def __init__(
        self,
        model: Model,
        labels: GivenLabels = None,
        *,
        top: int = 5,
        output: str | None = None,
        softmax: bool = False,
    ) -> None:
        """`labels` are names or a label file's path; by default they are the model's own.

        `output` names the scores, if there are several outputs. `softmax` turns logits into probabilities.
        """
        require_model(model)
        require(isinstance(top, int | np.integer) and top > 0, f"top must be a count from 1, not {top!r}")
        specs = chosen_outputs(model, output and [output])
        names = [name for name in specs if name in model._description.labels] or list(specs)
        require(len(names) == 1, f"which of the outputs {names} has the scores? `output` names it")
        self.model, self._spec, self._top, self._softmax = model, specs[names[0]], top, softmax
        self._labeller = Labeller(labels, model._description, names[0], every_class=True)

    def __call__(self, *inputs: np.typing.ArrayLike) -> list[Category]:
        """Takes what the model takes. The best class comes first."""
        return self.read(self.model(*inputs))

    def read(self, outputs: Outputs) -> list[Category]:
        """Takes the outputs of a run on one sample."""
        rows = self.read_batch(outputs)
        require(len(rows) == 1, f"the output has {len(rows)} rows of scores: `read_batch` ranks each")
        return rows[0]

    def read_batch(self, outputs: Outputs) -> list[list[Category]]:
        (array,) = arrays_for([self._spec], outputs, self.model)
        if not (count := 1 if array.size == 1 else class_count(array.shape)):
            raise InvalidArgumentError(
                f"output {self._spec.name!r} of shape {list(array.shape)} is not a score for each class"
            )
        rows, labels = real_values(array, self._spec).reshape(-1, count), self._labeller.labels(count)
        rows = rows.astype(np.float64)
        if self._softmax:
            rows = np.exp(rows - rows.max(axis=1, keepdims=True))
            rows /= rows.sum(axis=1, keepdims=True)
        best = np.argsort(-rows, kind="stable")[:, : self._top].tolist()
        return [
            [Category(labels.get(number, ""), scores.item(number), number) for number in numbers]
            for scores, numbers in zip(rows, best, strict=True)
        ]
