"""Find the first layer at which a backend diverges from CpuRef, or two models from each other."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..api.model import load
from ..backend.registry import get_backend
from ..core.sizes.dims import Binding
from ..graph import Layer, Origin, Tensor, gives_size, is_static
from ..graph.copying import Copier, portable
from ..layers.control import CONTROL
from ..network import Network, network_of
from ..optimizer import OptimizerOptions, optimize
from . import options
from .inputs import add_input_arguments, read_job
from .layerwise import computing, difference, difference_text, layer_name, with_every_tensor
from .parting import compare_models
from .terminal import Report, log, shortened, table

_REFERENCE = "CpuRef"
_GROWTH = 10  # how much a float error may grow through a whole model
_FLOAT16_TOLERANCE = 2e-3


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(
        parser, "the backend to check (default: CpuAcc); CpuRef runs what it declines"
    )
    parser.add_argument("other", nargs="?", metavar="OTHER", help="a second model, such as MODEL quantized")
    add_input_arguments(parser)
    parser.add_argument("--tolerance", type=float, help="for floats, in relative L2 norm (default: 1e-4)")
    parser.add_argument("--steps", type=int, default=1, help="for quantized values (default: 1)")
    options.add_engine_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    if args.other:
        return compare_models(args)
    job = read_job(args)
    backends = list(dict.fromkeys([*options.backends_of(args, ["CpuAcc"]), _REFERENCE]))
    get_backend(backends[0])  # without its hardware, CpuRef would be compared with itself
    tolerance = options.default_tolerance(args) if args.tolerance is None else args.tolerance
    network = network_of(portable(optimize(job.network, [_REFERENCE], OptimizerOptions())._graph))
    tapped, names = with_every_tensor(network)
    log.info("running on %s", _REFERENCE)
    expected = load(tapped, [_REFERENCE]).run(job.arrays)
    apart = _each_alone(network, names, expected)
    model = options.load_model(apart, backends, args)
    actual = model.run({name: expected[name] for name in apart.inputs})
    placement = {entry.name: entry.backend for entry in model.placement}

    def verdict(result: np.ndarray, right: np.ndarray, tensor: Tensor, slack: int = 1) -> dict[str, Any]:
        error, unit = difference(result, right)
        if unit == "relative":
            least = _FLOAT16_TOLERANCE if right.dtype == np.float16 and args.tolerance is None else 0
            allowed = max(tolerance, least) * min(slack, _GROWTH)
        else:
            allowed = args.steps * slack if tensor.info.data_type.is_quantized else 0
        return {"difference": error, "unit": unit, "diverges": not error <= allowed}

    layers: list[dict[str, Any]] = [
        {"name": layer_name(layer), "type": layer.layer_type.name, "backend": placement.get(str(number))}
        | max(
            (verdict(actual[names[tensor]], expected[names[tensor]], tensor) for tensor in layer.outputs),
            key=lambda entry: (entry["diverges"], entry["difference"]),
        )
        for number, layer in enumerate(_compared(network))
    ]
    # Layers that a backend fuses meet only in the whole model. Each inexact layer may add to its error.
    whole = options.load_model(job.network, backends, args).run(job.arrays)
    slack = 1 + sum(entry["difference"] > 0 for entry in layers)
    outputs = [
        {"name": name} | verdict(whole[name], expected[name], tensor, slack)
        for name, tensor in job.network.outputs.items()
    ]
    first = next((entry["name"] for entry in layers if entry["diverges"]), None)
    agree = not any(entry["diverges"] for entry in layers + outputs)
    data = {"model": args.model, "backend": backends[0], "layers": layers, "outputs": outputs}
    data |= {"first_divergence": first, "agree": agree}
    return Report(data, _lines(data), failed=not agree)


def _compared(network: Network) -> list[Layer]:
    return [layer for layer in computing(network) if layer.outputs]


def _each_alone(network: Network, names: Mapping[Tensor, str], values: Mapping[str, np.ndarray]) -> Network:
    """The same layers, numbered and unconnected, so that each gets CpuRef's own inputs."""

    def value_of(tensor: Tensor) -> np.ndarray:
        return values[names[tensor]] if tensor.value is None else tensor.value

    sizes = {sink.name: value_of(sink.inputs[0]).item() for sink in network.layers if gives_size(sink)}
    for layer in network.layers:
        for slot, tensor in enumerate(layer.outputs if layer.layer_type in CONTROL else ()):
            sizes |= {layer.descriptor._size_name(slot, k): n for k, n in enumerate(value_of(tensor).shape)}
    copier, fed = Copier(Binding(sizes)), {}
    apart = copier.graph
    for number, layer in enumerate(_compared(network)):
        for tensor in layer.inputs:
            if tensor in fed:
                continue
            info = tensor.info.with_shape(value_of(tensor).shape)
            if is_static(tensor):
                fed[tensor] = apart.add_frozen(value_of(tensor), info)
            else:
                fed[tensor] = apart.add_input(names[tensor], info)
        copier.copies.update({tensor: fed[tensor] for tensor in layer.inputs})
        copy = copier.copy(layer)
        copy.origins = (Origin(str(number), layer.layer_type),)
        for tensor, result in zip(layer.outputs, copy.outputs, strict=True):
            apart.add_output(names[tensor], result)
    return network_of(apart)


def _lines(data: dict[str, Any]) -> list[str]:
    def outcome(entry: dict[str, Any]) -> str:
        return difference_text(entry["difference"], entry["unit"]) + " DIVERGES" * entry["diverges"]

    cells = (
        [number, entry["type"], entry["backend"] or "(removed)", outcome(entry), shortened(entry["name"])]
        for number, entry in enumerate(data["layers"])
    )
    lines = table([">#", "type", "backend", "difference", "layer"], cells)
    lines += ["", *(f"whole model, output {entry['name']}: {outcome(entry)}" for entry in data["outputs"])]
    if data["agree"]:
        return [*lines, f"{data['backend']} agrees with {_REFERENCE} on all {len(data['layers'])} layers."]
    if data["first_divergence"] is None:
        return [
            *lines,
            "Each layer agrees alone, but the whole model diverges: errors add up, or a fusion is wrong.",
        ]
    return [*lines, f"First layer that diverges: {data['first_divergence']}"]
