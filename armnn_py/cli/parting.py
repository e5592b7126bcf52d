"""Where two models part. Names differ between a model's versions, so tensors are paired by value."""

from __future__ import annotations

import argparse
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import require
from ..graph import Layer, Tensor, is_static
from ..graph.copying import portable
from ..layers.quantized import along_axis
from ..network import Network, network_of
from ..optimizer import optimize
from . import options
from .inputs import job_for, read_job
from .layerwise import computing, difference_text, layer_name, relative_error, with_every_tensor
from .terminal import Report, shortened, table

_MOST_COMPARED = 1 << 15  # elements of a tensor
_FEWEST_FITTED = 8  # rows
_UNRELATED = 0.7


class _Run(NamedTuple):
    layers: list[Layer]
    rows: dict[Tensor, np.ndarray]  # some of each tensor's real values, along its last axis
    shapes: dict[Tensor, tuple[int, int]]
    outputs: dict[str, np.ndarray]


def _real(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    if not (info := tensor.info).data_type.is_quantized:
        return values
    return (values - along_axis(info.offset, info, np.float32)) * along_axis(info.scale, info, np.float32)


def _run(source: Network, arrays: list[np.ndarray], args: argparse.Namespace) -> _Run:
    network = network_of(portable(optimize(source, ["CpuRef"])._graph))
    tapped, names = with_every_tensor(network)
    results = options.load_model(tapped, options.backends_of(args), args).run(
        dict(zip(network.inputs, arrays, strict=True))
    )
    rows, shapes = {}, {}
    for tensor, name in names.items():
        if results[name].size and not is_static(tensor):
            values = np.atleast_1d(_real(results[name], tensor))
            matrix = values.reshape(-1, values.shape[-1])
            count = min(max(_MOST_COMPARED // matrix.shape[1], _FEWEST_FITTED), len(matrix))
            rows[tensor] = matrix[np.random.default_rng(0).choice(len(matrix), count, replace=False)].astype(
                np.float64
            )
            shapes[tensor] = matrix.shape
    outputs = {name: _real(results[name], tensor) for name, tensor in network.outputs.items()}
    return _Run([x for x in computing(network) if any(y in rows for y in x.outputs)], rows, shapes, outputs)


def _distance(actual: np.ndarray, tensor: Tensor, expected: np.ndarray) -> float:
    """Codes with a scale of 1 have their real scales elsewhere, so a line is fitted for each channel."""
    if tensor.info.data_type.is_quantized and tensor.info.scale == 1 and len(actual) >= _FEWEST_FITTED:
        centred = actual - actual.mean(0)
        slopes = (centred * expected).sum(0) / np.maximum(np.square(centred).sum(0), 1)
        actual = centred * slopes + expected.mean(0)
        if relative_error(actual - expected.mean(0), expected - expected.mean(0)) > _UNRELATED:
            return math.inf
    return relative_error(actual, expected)


def compare_models(args: argparse.Namespace) -> Report:
    job = read_job(args)
    other_args = argparse.Namespace(**vars(args) | {"model": args.other})
    other = options.read_network(other_args)
    ends = [(len(x.inputs), len(x.outputs)) for x in (job.network, other)]
    require(ends[0] == ends[1], f"the models' numbers of inputs and outputs differ: {ends[0]} and {ends[1]}")
    arrays = list(job.arrays.values())
    same_inputs = [x.info.element for x in job.network.inputs.values()] == [
        x.info.element for x in other.inputs.values()
    ]
    require(
        same_inputs or args.input, "the models' inputs have different types, so --input must give a picture"
    )
    first = _run(job.network, arrays, args)
    second = _run(other, arrays if same_inputs else list(job_for(other, other_args).arrays.values()), args)
    tolerance = options.default_tolerance(args) if args.tolerance is None else args.tolerance
    order = first.outputs if first.outputs.keys() == second.outputs.keys() else second.outputs
    outputs: list[dict[str, Any]] = [
        {"name": name, "difference": relative_error(second.outputs[twin], expected)}
        for (name, expected), twin in zip(first.outputs.items(), order, strict=True)
    ]
    layers = _paired(first, second, tolerance)
    agree = all(entry["difference"] <= tolerance for entry in outputs)
    parting = None if agree else next((entry["name"] for entry in layers if entry["diverges"]), None)
    data = {"model": args.model, "other": args.other, "layers": layers, "outputs": outputs}
    data |= {"first_divergence": parting, "agree": agree}
    return Report(data, _lines(data), failed=not agree)


@np.errstate(all="ignore")
def _paired(first: _Run, second: _Run, tolerance: float) -> list[dict[str, Any]]:
    """A layer without a twin may only have been fused away. It diverges if no reader agrees again."""
    by_shape = defaultdict(list)
    for tensor, shape in second.shapes.items():
        by_shape[shape].append(tensor)

    def nearest(y: Tensor) -> tuple[float, Tensor | None]:
        pairs = [(_distance(second.rows[x], x, first.rows[y]), x) for x in by_shape[first.shapes[y]]]
        return min(pairs, key=lambda pair: pair[0], default=(math.inf, None))

    entries, agreeing = [], set[Tensor]()
    for layer in reversed(first.layers):
        distance, twin = max((nearest(y) for y in layer.outputs if y in first.rows), key=lambda pair: pair[0])
        if agrees := distance <= tolerance or agreeing.issuperset(layer.outputs):
            agreeing.update(layer.inputs)
        entry = {"name": layer_name(layer), "type": layer.layer_type.name, "diverges": not agrees}
        if twin and distance < _UNRELATED:
            entries.append(entry | {"difference": distance, "twin": layer_name(twin.producer)})
        else:
            entries.append(entry | {"difference": None, "twin": None})
    return entries[::-1]


def _lines(data: dict[str, Any]) -> list[str]:
    def text(entry: dict[str, Any]) -> str:
        return "no match" if entry["difference"] is None else difference_text(entry["difference"], "relative")

    cells = ([n, x["type"], text(x), shortened(x["name"])] for n, x in enumerate(data["layers"]))
    lines = table([">#", "type", "difference", "layer"], cells)
    lines += ["", *(f"output {entry['name']}: {text(entry)}" for entry in data["outputs"])]
    if data["agree"]:
        return [*lines, "The models agree."]
    return [*lines, f"The models part at: {data['first_divergence'] or 'their outputs'}"]
