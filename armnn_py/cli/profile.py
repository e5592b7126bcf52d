"""Find a model's slowest layers, with the rates that they achieve."""

from __future__ import annotations

import argparse
import json
import statistics
import timeit
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..api.model import Model
from ..graph import ENDS, Layer
from ..network import Network
from ..reports.profile_formats import ProfiledRun, armnn_profile, chrome_trace, profiled
from . import options
from .compiled import CompiledModel, add_trust_argument
from .inputs import add_input_arguments, job_for
from .layerwise import bytes_moved, multiply_accumulates, with_inner_layers
from .terminal import Report, log, shortened, table


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    add_trust_argument(parser)
    add_input_arguments(parser)
    add = parser.add_argument
    add("--iterations", "--runs", type=options.positive, default=10, metavar="N", help="default: 10")
    add("--top", type=options.positive, default=15, metavar="N", help="layers in the table (default: 15)")
    add("--armnn-json", metavar="FILE", help="write Arm NN's profiling JSON")
    add("--trace", "--chrome-trace", metavar="FILE", help="write a Chrome trace, for Perfetto")
    options.add_engine_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    job = job_for(options.read_runnable(args), args)
    model, arrays = options.load_model(job.network, options.backends_of(args), args), job.arrays
    log.info("profiling %d run(s)", args.iterations)
    runs = [profiled(lambda: model.run(arrays))[1] for _ in range(args.iterations + 1)][1:]  # one warms up
    layers = _slowest_first(job.network, runs)
    time_ms = _milliseconds(model, arrays, len(runs))
    cells = (
        [
            f"{entry['time_ms']:.3f}",
            f"{entry['share']:.1%}",
            f"{entry['gop_per_s']:.1f}" if entry["macs"] else "",
            "" if entry["gb_per_s"] is None else f"{entry['gb_per_s']:.1f}",
            entry["backend"],
            "+".join(entry["types"][:3]),
            shortened(entry["name"]),
        ]
        for entry in layers[: args.top]
    )
    lines = table([">ms", ">share", ">GOP/s", ">GB/s", "backend", "type", "layer"], cells)
    if rest := layers[args.top :]:
        lines.append(f"and {len(rest)} more, {sum(entry['share'] for entry in rest):.1%} of the time")
    busy_ms = sum(entry["time_ms"] for entry in layers)
    lines.append(
        f"{busy_ms:.3f} ms in layers, {time_ms:.3f} ms a run without profiling; medians of {len(runs)}"
    )
    data = {"model": args.model, "time_ms": time_ms, "runs": len(runs), "layers": layers}
    if "CpuAcc" in options.backends_of(args) and any(entry["backend"] == "GpuAcc" for entry in layers):
        data["on_the_cpu"] = comparison = _on_the_cpu(job.network, arrays, layers, args)
        lines += _advice(comparison, time_ms, args.top)
    for path, document in ((args.armnn_json, armnn_profile), (args.trace, chrome_trace)):
        if path:
            Path(path).write_text(json.dumps(document(runs), indent=1))
            lines.append(f"wrote {path}")
    return Report(data, lines)


def _milliseconds(model: Model, arrays: Any, runs: int) -> float:
    return statistics.median(timeit.repeat(lambda: model.run(arrays), number=1, repeat=runs)) * 1e3


def _on_the_cpu(
    network: options.Runnable, arrays: Any, entries: Sequence[dict[str, Any]], args: argparse.Namespace
) -> dict[str, Any]:
    """The run without GpuAcc, and the parts that are faster so, those that gain most first.

    The backends fuse differently, so a part is all groups of either that are linked by a layer.
    """
    model = options.load_model(network, [x for x in options.backends_of(args) if x != "GpuAcc"], args)
    runs = [profiled(lambda: model.run(arrays))[1] for _ in range(args.iterations + 1)][1:]
    parts: list[dict[str, Any]] = []
    for side, groups in ("time_ms", entries), ("cpu_ms", _slowest_first(network, runs)):
        for group in groups:
            part = {"layers": list(group["layers"]), "time_ms": 0.0, "cpu_ms": 0.0, side: group["time_ms"]}
            for other in [x for x in parts if not set(x["layers"]).isdisjoint(group["layers"])]:
                parts.remove(other)
                part = {key: other[key] + value for key, value in part.items()}
            parts.append(part | {"layers": list(dict.fromkeys(part["layers"]))})
    faster = sorted(
        (x for x in parts if 0 < x["cpu_ms"] < x["time_ms"]), key=lambda x: x["cpu_ms"] - x["time_ms"]
    )
    return {"time_ms": _milliseconds(model, arrays, len(runs)), "faster": faster}


def _advice(comparison: dict[str, Any], time_ms: float, top: int) -> list[str]:
    verdict = "faster: leave GpuAcc out" if comparison["time_ms"] < time_ms else "slower"
    lines = [f"on the CPU a run takes {comparison['time_ms']:.3f} ms, which is {verdict}"]
    if faster := comparison["faster"][:top]:
        cells = (
            [f"{x['time_ms']:.3f}", f"{x['cpu_ms']:.3f}", shortened(" + ".join(x["layers"]))] for x in faster
        )
        lines += table([">ms", ">ms on the CPU", "layers that are faster there"], cells)
    return lines


def _slowest_first(network: options.Runnable, runs: Sequence[ProfiledRun]) -> list[dict[str, Any]]:
    """One entry for each group of layers that ran as one, however many kernels it took."""
    seconds: dict[tuple[tuple[str, ...], str], list[float]] = defaultdict(lambda: [0.0] * len(runs))
    for number, run in enumerate(runs):
        for event in run.events:
            seconds[event.layers or (event.name,), event.backend][number] += event.duration
    medians = {key: max(statistics.median(times), 1e-9) for key, times in seconds.items()}
    total = sum(medians.values())
    entries: list[dict[str, Any]] = [
        {
            "name": " + ".join(dict.fromkeys(names)), "layers": names, "backend": backend,
            "time_ms": time * 1e3, "share": time / total,
        }
        for (names, backend), time in sorted(medians.items(), key=lambda item: -item[1])
    ]  # fmt: skip
    if isinstance(network, CompiledModel):  # it keeps the layers' names and types, and not their sizes
        types = {entry.name: entry.layer_type.name for entry in network.model.placement}
        for entry in entries:
            known = [types[name] for name in dict.fromkeys(entry["layers"]) if name in types]
            entry |= {"types": known or ["(inserted)"], "macs": None, "gop_per_s": None, "gb_per_s": None}
    else:
        _add_work(entries, network)
    return entries


def _add_work(entries: Sequence[dict[str, Any]], network: Network) -> None:
    named: dict[str, list[Layer]] = defaultdict(list)
    for layer in with_inner_layers(network):
        if layer.layer_type not in ENDS:
            named[layer.name].append(layer)
    counted = set[Layer]()
    for entry in entries:
        layers = [layer for name in dict.fromkeys(entry["layers"]) for layer in named[name]]
        # A layer that is spread over several groups has its work counted in the slowest.
        macs = sum(multiply_accumulates(layer) or 0 for layer in layers if layer not in counted)
        counted.update(layers)
        nanoseconds = entry["time_ms"] * 1e6
        entry |= {
            "types": [layer.layer_type.name for layer in layers] or ["(inserted)"], "macs": macs,
            "gop_per_s": 2 * macs / nanoseconds, "gb_per_s": bytes_moved(layers) / nanoseconds,
        }  # fmt: skip
