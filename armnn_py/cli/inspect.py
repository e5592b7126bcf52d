"""List a model's inputs, outputs and layers, with their work, their memory and the backend of each."""

from __future__ import annotations

import argparse
import contextlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..compiler.planner import activation_bytes
from ..core.errors import ArmnnError, require
from ..core.input_shapes import public_shape
from ..core.sizes.dims import ANY_SIZE, symbol_name
from ..graph import ENDS, Layer
from ..layers.control import CONTROL
from ..network import Network
from ..optimizer import OptimizedNetwork, OptimizerOptions, optimize
from ..optimizer.assignment import Placement
from ..reports.dot import to_dot
from ..runtime.arguments import TensorSpec, specs_of
from ..runtime.pictures import with_frame
from ..storing import compiled_file
from . import options
from .compiled import add_trust_argument, is_trusted
from .layerwise import multiply_accumulates, with_inner_layers
from .picture_flag import picture_words
from .terminal import Report, amount, shortened, table


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    add_trust_argument(parser)
    parser.add_argument(
        "--dot", nargs="?", const="-", metavar="FILE", help="write the graph for Graphviz (default: stdout)"
    )


def _assigned(network: Network, backends: Sequence[str]) -> OptimizedNetwork:
    """Compiles nothing, and keeps the layers apart."""
    return optimize(network, backends, OptimizerOptions(disabled_passes=["subgraphs"]))


def write_dot(network: Network, backends: Sequence[str], path: str) -> str:
    Path(path).write_text(to_dot(_assigned(network, backends)._graph), "utf-8")
    return path


def execute(args: argparse.Namespace) -> Report:
    if options.model_path(args) and is_trusted(args):
        return _compiled(args)
    declared = network = options.read_network(args)
    backends = options.backends_of(args)
    specs = specs_of(declared.inputs)
    shapes = {spec.name: [1 if size is None else size for size in spec.shape] for spec in specs}
    free = any(None in spec.shape for spec in specs)
    with contextlib.suppress(ArmnnError):  # 1 is too small for some dimensions, which then stay free
        network = options.with_shapes(declared, shapes) if free else declared
    every = with_inner_layers(network)
    fixed = all(x.layer_type not in CONTROL and all(y.info.is_fixed for y in x.outputs) for x in every)
    optimized = _assigned(network, backends)
    placement = {(entry.name, entry.layer_type): entry for entry in optimized.placement}
    layers = [_layer(x, placement.get((x.name, x.layer_type))) for x in every if x.layer_type not in ENDS]
    constants = {id(t.value): t.value for layer in every for t in layer.outputs if t.value is not None}
    data: dict[str, Any] = {
        "model": args.model,
        "inputs": [_end(spec) for spec in specs],
        "outputs": [_end(spec) for spec in specs_of(declared.outputs)],
        "layers": layers,
        "macs": sum(layer["macs"] for layer in layers) if fixed else None,
        "weight_bytes": sum(value.nbytes for value in constants.values()),
        "activation_bytes": None,
    }
    if fixed:
        data["activation_bytes"] = activation_bytes(optimized._graph, optimized._backends)
    lines = _lines(data)
    if free:
        counted = "are open" if network is declared else "count as 1"
        lines.append(f"Free dimensions (?) {counted}; --input-shape sets them.")
    if args.dot == "-":
        data["dot"] = to_dot(optimized._graph)
    elif args.dot:
        lines.append(f"wrote {write_dot(network, backends, args.dot)}")
    return Report(data, lines, verbatim=data.get("dot", ""))


def _compiled(args: argparse.Namespace) -> Report:
    """Also of a file for other CPUs."""
    require(not args.dot, "--dot needs the model's layers, which a compiled file does not keep")
    require(not (args.input_shape or args.signature), "a compiled file is shown as it was compiled")
    builds, package = compiled_file.contents(args.model)
    outline, ranges = package.network.outline, package.shipped.ranges if package.shipped else {}
    inputs, picture = specs_of(outline.given), package.description.picture
    data: dict[str, Any] = {
        "model": args.model,
        "inputs": [_end(spec) for spec in (with_frame(inputs, picture) if picture else inputs)],
        "picture": picture and picture._asdict(),
        "outputs": [_end(spec) for spec in specs_of(outline.results)],
        "layers": [dict(zip(("name", "type", "backend"), x, strict=True)) for x in package.placement],
        "builds": [build._asdict() for build in builds],
        "ranges": [
            {"input": name, "axis": axis, **dict(zip(("first", "last", "step"), ranges[symbol], strict=True))}
            for name, info in outline.given.items()
            for axis, symbol in enumerate(map(symbol_name, info.shape))
            if symbol is not None and symbol in ranges and not symbol.startswith(ANY_SIZE)
        ],
        "bytes": Path(args.model).stat().st_size,
    }
    threads: dict[tuple[str, ...], list[str]] = {}
    for build in builds:
        threads.setdefault(build[:3], []).append(str(build.threads))
    layers = ([k, x["type"], shortened(x["name"])] for k, x in enumerate(data["layers"]))
    targets = ([*key, ", ".join(counts)] for key, counts in threads.items())
    sizes = "axis {axis} of {input} takes {first}..{last}/{step}"
    return Report(data, [
        *_end_lines(data),
        *([f"picture {picture_words(picture)}"] if picture else []),
        *(sizes.format(**entry).removesuffix("/1") for entry in data["ranges"]),
        "",
        *table([">#", "type", "name"], layers),
        "",
        *table(["target", "architecture", "system", "threads"], targets),
        "",
        f"{len(data['layers'])} layers, compiled for CpuAcc into {amount(data['bytes'], 'B')}",
    ])  # fmt: skip


def _end(spec: TensorSpec) -> dict[str, Any]:
    quantization = spec.quantization._asdict() if spec.quantization else None
    return {"name": spec.name, "shape": spec.shape, "dtype": str(spec.dtype), "quantization": quantization}


def _layer(layer: Layer, placement: Placement | None) -> dict[str, Any]:
    """A layer that the optimizer removed has no backend."""
    return {
        "name": layer.name,
        "type": layer.layer_type.name,
        "outputs": [{"shape": public_shape(t.shape), "dtype": str(t.info.dtype)} for t in layer.outputs],
        "macs": multiply_accumulates(layer),
        "backend": placement.backend if placement else None,
        "declined": dict(placement.declined) if placement else {},
    }


def _tensor_text(entry: dict[str, Any]) -> str:
    return f"{entry['dtype']}[{','.join('?' if size is None else str(size) for size in entry['shape'])}]"


def _quantization_text(entry: dict[str, Any] | None) -> str:
    if entry and entry["axis"] is not None:
        return f"one scale a channel on axis {entry['axis']}"
    return f"scale {entry['scale']:g}, offset {entry['offset']}" if entry else ""


def _end_lines(data: dict[str, Any]) -> list[str]:
    ends = (
        [role, entry["name"], _tensor_text(entry), _quantization_text(entry["quantization"])]
        for role in ("input", "output")
        for entry in data[role + "s"]
    )
    return table(["", "name", "tensor", "quantization"], ends)


def _lines(data: dict[str, Any]) -> list[str]:
    layers = (
        [
            number, layer["type"], " ".join(map(_tensor_text, layer["outputs"][:4])),
            "" if layer["macs"] == 0 else amount(layer["macs"]), layer["backend"] or "(removed)",
            shortened(layer["name"]),
        ]
        for number, layer in enumerate(data["layers"])
    )  # fmt: skip
    refusals = [
        f"{backend} declined layer {number}, {layer['name']}: {'; '.join(reasons)}"
        for number, layer in enumerate(data["layers"])
        for backend, reasons in layer["declined"].items()
    ]
    counts = Counter(layer["backend"] for layer in data["layers"])
    places = ", ".join(
        f"{n} on {key}" if key else f"{n} removed by the optimizer" for key, n in counts.items()
    )
    weights, activations = amount(data["weight_bytes"], "B"), amount(data["activation_bytes"], "B")
    return [
        *_end_lines(data),
        "",
        *table([">#", "type", "output", ">MACs", "backend", "name"], layers),
        "",
        *refusals,
        f"{len(data['layers'])} layers: {places}",
        f"{amount(data['macs'])} MACs; memory: {weights} of weights, {activations} of activations",
    ]
