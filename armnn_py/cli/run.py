"""Run a model on photos, videos, sounds, arrays or number lists, and print or save its outputs."""

from __future__ import annotations

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from ..api.model import Model
from ..core.errors import ArmnnError
from ..core.picture import Picture
from ..media.heads import LAYOUTS
from ..network import Network
from ..reports.profile_formats import armnn_profile, profiled
from . import options
from .batches import batch_of
from .compiled import add_trust_argument, as_runnable
from .inputs import Job, add_input_arguments, job_for
from .inspect import write_dot
from .layerwise import computing, layer_name, with_every_tensor
from .outcome import Outcome, Readers
from .output_files import write_files
from .series import run_series
from .terminal import Report, counted, json_text

_MOST_PRINTED, _MOST_IN_JSON = 100, 100_000
# ExecuteNetwork's flags without effect: types and formats come from the file, and caching is automatic.
_IDLE_WITH_VALUE = (
    "-f --model-format -T --tflite-executor -y --input-type -z --output-type -b --dynamic-backends-path"
    " --cached-network-filepath"
)
_IDLE_SWITCHES = (
    "--parse-unsupported --infer-output-shape --save-cached-network --import-inputs-if-aligned"
    " --output-network-details"
)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    add_trust_argument(parser)
    add_input_arguments(parser)
    add = parser.add_argument_group("outputs").add_argument
    add("--labels", metavar="FILE", help="one a line, or CSV, JSON or YAML (default: the model's)")
    add("--top", "--top-k", type=options.positive, metavar="N", help="how many classes to print (default: 5)")
    add("--output", metavar="PATH", help="a .npy, .txt, .csv, .json or picture; a .npz or a folder for all")
    add(
        "--draw",
        metavar="PICTURE",
        help="the photo or video with a detector's boxes or a segmenter's mask on it",
    )
    add(
        "--boxes",
        choices=LAYOUTS,
        help="the outputs are a detector's candidates: of this YOLO, or with boxes in this order",
    )
    add("--min-score", type=float, default=0.5, metavar="S", help="of a box that is drawn (default: 0.5)")
    add(
        "--max-overlap", type=float, default=0.45, metavar="IOU", help="of boxes of one class (default: 0.45)"
    )
    add("-w", "--write-outputs-to-file", action="append", metavar="FILES", help="one file an output")
    add("-o", "--output-name", action="append", metavar="NAMES", help="only these outputs")
    add("-l", "--dequantize-output", action="store_true", help="print and save real values")
    add("--do-not-print-output", action="store_true", help="leave out the values")
    add("-p", "--print-intermediate-layers", action="store_true", help="summarize every layer's result")
    add("-v", "--visualize-optimized-model", action="store_true", help="write MODEL's name with .dot here")
    add = parser.add_argument_group("timing").add_argument
    add("--iterations", type=options.positive, default=1, metavar="N", help="the time is the median of N")
    add("-r", "--threshold-time", type=float, metavar="MS", help="exit with 1 if a run takes longer")
    add("-e", "--event-based-profiling", action="store_true", help="also print Arm NN's profiling JSON")
    options.add_engine_arguments(parser)
    parser.set_defaults(takes_series=True)
    parser.add_argument("-x", "--subgraph-number", choices=["0"], help=argparse.SUPPRESS)
    parser.add_argument(*_IDLE_WITH_VALUE.split(), dest="idle", help=argparse.SUPPRESS)
    parser.add_argument(*_IDLE_SWITCHES.split(), dest="idle", action="store_true", help=argparse.SUPPRESS)


def execute(args: argparse.Namespace) -> Report:
    network, backends = options.read_runnable(args), options.backends_of(args)
    takes_sounds = all(len(x.shape) < 3 for x in network.inputs.values())
    if batch := batch_of(args, network, [".wav"] * takes_sounds):
        report = _run_each(batch, network, options.load_model(network, backends, args), args)
    else:
        job = job_for(network, args)
        network = job.network
        model = options.load_model(network, backends, args, picture := _picture_for_video(job))
        report = _run(job_for(as_runnable(model), args) if picture else job, Readers(model, args), args)
    if args.visualize_optimized_model:
        path = write_dot(options.layers_needed(network, "-v"), backends, Path(args.model).stem + ".dot")
        report.data.setdefault("files", []).append(path)
        report.lines.insert(-1, f"wrote {path}")
    return report


def _picture_for_video(job: Job) -> Picture | None:
    """A video's frames are fitted by the model's own first kernel, unless it takes several at once."""
    for given in job.given.values():
        if given.series and given.photo and isinstance(job.network, Network):
            return given.photo.picture if given.array.ndim < 4 or len(given.array) == 1 else None
    return None


def _run_each(
    batch: list[tuple[str, argparse.Namespace]],
    network: options.Runnable,
    model: Model,
    args: argparse.Namespace,
) -> Report:
    """A file that fails is reported in its place, and the others still run."""
    runs, lines, failures, failed = [], [], 0, False
    readers = Readers(model, args)
    for file, own_args in counted(batch, "file", args.quiet):
        try:
            job = job_for(network, own_args)
        except (ArmnnError, OSError) as error:
            runs.append({"file": file, "error": type(error).__name__, "message": str(error)})
            lines += [f"{file}: error: {error}", ""]
            failures += 1
            continue
        report = _run(job, readers, own_args)
        runs.append({"file": file} | (report.data if args.json else {}))
        lines += [*report.lines, ""]
        failed |= report.failed
    lines.append(f"{len(batch) - failures} of {len(batch)} file(s) ran")
    return Report({"model": args.model, "runs": runs}, lines, failed or failures > 0)


def _run(job: Job, readers: Readers, args: argparse.Namespace) -> Report:
    if job.is_series:
        return run_series(job, readers, args)
    model, arrays, times, runs = readers.model, job.arrays, [], []
    for _ in range(args.iterations):
        model.reset_state()
        start = time.perf_counter()
        if args.event_based_profiling:
            results, run = profiled(lambda: model.run(arrays))
            runs.append(run)
        else:
            results = model.run(arrays)
        times.append((time.perf_counter() - start) * 1e3)
    outcome = Outcome(job, results, readers, args)
    shown = outcome.real if args.dequantize_output else outcome.stored
    data: dict[str, Any] = {
        "model": args.model,
        "backends": options.backends_used(model),
        "time_ms": statistics.median(times),
        "inputs": [{"name": name, "shape": g.array.shape, "from": g.origin} for name, g in job.given.items()],
        "outputs": [{"name": name, **_summary(array, args)} for name, array in shown.items()],
    }
    lines = [f"input {name}: {given.origin}" for name, given in job.given.items()]
    if args.print_intermediate_layers:
        data["layers"] = _intermediates(job, options.backends_of(args), args)
        lines += [f"layer {entry['name']}: {_summary_line(entry)}" for entry in data["layers"]]
    ranking = [] if args.do_not_print_output else outcome.ranking(data)
    for entry in data["outputs"]:
        lines.append(f"output {entry['name']}: {_summary_line(entry)}")
        if "values" in entry and entry["values"].size <= _MOST_PRINTED and not ranking:
            lines.append(" ".join(map(str, entry["values"].ravel())))
    data["files"] = write_files(shown, outcome, args)
    lines += ranking + [f"wrote {path}" for path in data["files"]]
    if runs:
        data["profile"] = armnn_profile(runs)
        lines += json_text(data["profile"]).splitlines()
    repeats = f", median of {len(times)}" if len(times) > 1 else ""
    lines.append(f"{data['time_ms']:.3f} ms on {', '.join(data['backends']) or 'no backend'}{repeats}")
    too_slow = bool(args.threshold_time) and data["time_ms"] > args.threshold_time
    if too_slow:
        lines.append(f"slower than the threshold of {args.threshold_time:g} ms")
    return Report(data, lines, too_slow)


def _summary(array: np.ndarray, args: argparse.Namespace | None = None) -> dict[str, Any]:
    entry: dict[str, Any] = {"shape": array.shape, "dtype": str(array.dtype)}
    entry["min"], entry["max"] = (array.min(), array.max()) if array.size else (None, None)
    if args and not args.do_not_print_output and array.size <= _MOST_IN_JSON:
        entry["values"] = array
    return entry


def _summary_line(entry: dict[str, Any]) -> str:
    return f"{entry['dtype']}{list(entry['shape'])}, from {entry['min']!s} to {entry['max']!s}"


def _intermediates(job: Job, backends: list[str], args: argparse.Namespace) -> list[dict[str, Any]]:
    tapped, names = with_every_tensor(network := options.layers_needed(job.network, "-p"))
    values = options.load_model(tapped, backends, args).run(job.arrays)
    return [
        {"name": layer_name(layer), **_summary(values[names[tensor]])}
        for layer in computing(network)
        for tensor in layer.outputs
    ]
