"""Run a model on photos, arrays or number lists, and print or save its outputs."""

from __future__ import annotations

import argparse
import re
import statistics
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import require
from ..layers import LayerType
from ..model import Model
from ..profile_formats import armnn_profile, profiled
from ..runtime.arguments import TensorSpec
from . import options
from .inputs import Job, add_input_arguments, read_job
from .inspect import write_dot
from .layerwise import computing, layer_name, with_every_tensor
from .photos import read_labels
from .terminal import Report, json_text, log, table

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
    add_input_arguments(parser)
    add = parser.add_argument_group("outputs").add_argument
    add("--labels", metavar="FILE", help="class names, one a line, numbered or not")
    add("--top", "--top-k", type=options.positive, metavar="N", help="how many classes to print (default: 5)")
    add("--output", metavar="PATH", help="a .npy or .txt for one output; a .npz or a folder for all")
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
    parser.add_argument("-x", "--subgraph-number", choices=["0"], help=argparse.SUPPRESS)
    parser.add_argument(*_IDLE_WITH_VALUE.split(), dest="idle", help=argparse.SUPPRESS)
    parser.add_argument(*_IDLE_SWITCHES.split(), dest="idle", action="store_true", help=argparse.SUPPRESS)


def execute(args: argparse.Namespace) -> Report:
    job = read_job(args)
    backends = options.backends_of(args)
    model = options.load_model(job.network, backends, args)
    specs = _chosen_outputs(model, args)
    arrays, times, runs = job.arrays, [], []
    for _ in range(args.iterations):
        model.reset_state()
        start = time.perf_counter()
        if args.event_based_profiling:
            results, run = profiled(lambda: model.run(arrays))
            runs.append(run)
        else:
            results = model.run(arrays)
        times.append((time.perf_counter() - start) * 1e3)
    shown = {
        s.name: real_values(results[s.name], s) if args.dequantize_output else results[s.name] for s in specs
    }
    data: dict[str, Any] = {
        "model": args.model,
        "backends": options.backends_used(model),
        "time_ms": statistics.median(times),
        "inputs": [{"name": name, "shape": g.array.shape, "from": g.origin} for name, g in job.given.items()],
        "outputs": [{"name": name, **_summary(array, args)} for name, array in shown.items()],
    }
    lines = [f"input {name}: {given.origin}" for name, given in job.given.items()]
    if args.print_intermediate_layers:
        data["layers"] = _intermediates(job, backends, args)
        lines += [f"layer {entry['name']}: {_summary_line(entry)}" for entry in data["layers"]]
    ranking = [] if args.do_not_print_output else _ranking(job, specs, results, args, data)
    for entry in data["outputs"]:
        lines.append(f"output {entry['name']}: {_summary_line(entry)}")
        if "values" in entry and entry["values"].size <= _MOST_PRINTED and not ranking:
            lines.append(" ".join(map(str, entry["values"].ravel())))
    data["files"] = _write(shown, args)
    if args.visualize_optimized_model:
        data["files"].append(write_dot(job.network, backends, Path(args.model).stem + ".dot"))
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


def real_values(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    if spec.quantization is None:
        return array
    scale, offset, axis = spec.quantization
    shape = () if axis is None else (-1, *[1] * (array.ndim - 1 - axis))
    return np.asarray((array - np.reshape(offset, shape)) * np.reshape(scale, shape), np.float32)


def _chosen_outputs(model: Model, args: argparse.Namespace) -> list[TensorSpec]:
    specs = {spec.name: spec for spec in model.outputs}
    names = options.split_commas(args.output_name) or list(specs)
    require(set(names) <= set(specs), f"the outputs are {list(specs)}, not {names}")
    return [specs[name] for name in names]


def _summary(array: np.ndarray, args: argparse.Namespace | None = None) -> dict[str, Any]:
    entry: dict[str, Any] = {"shape": array.shape, "dtype": str(array.dtype)}
    entry["min"], entry["max"] = (array.min(), array.max()) if array.size else (None, None)
    if args and not args.do_not_print_output and array.size <= _MOST_IN_JSON:
        entry["values"] = array
    return entry


def _summary_line(entry: dict[str, Any]) -> str:
    return f"{entry['dtype']}{list(entry['shape'])}, from {entry['min']!s} to {entry['max']!s}"


def _intermediates(job: Job, backends: list[str], args: argparse.Namespace) -> list[dict[str, Any]]:
    tapped, names = with_every_tensor(job.network)
    values = options.load_model(tapped, backends, args).run(job.arrays)
    return [
        {"name": layer_name(layer), **_summary(values[names[tensor]])}
        for layer in computing(job.network)
        for tensor in layer.outputs
    ]


def _ranking(
    job: Job, specs: list[TensorSpec], results: dict[str, np.ndarray], args: argparse.Namespace, data: dict
) -> list[str]:
    """Adds the top classes, or the detections, to `data`. Gives their table, if it is of use."""
    real = [real_values(results[spec.name], spec) for spec in specs]
    if found := _detector_outputs(job):
        boxes, classes, scores, count = (results[name][0] for name in found)
        labels = read_labels(args.labels) if args.labels else {}
        data["detections"] = [
            {"class": int(index), "label": labels.get(int(index)), "score": score, "box": box}
            for index, score, box in zip(classes, scores, boxes, strict=True)
        ][: min(int(count), args.top or 5)]
        cells = (
            [*_class_cells(entry), " ".join(f"{v:.3f}" for v in entry["box"])] for entry in data["detections"]
        )
        return table([">class", ">score", "label", "top left bottom right"], cells)
    sizes = [size for size in real[0].shape[1:] if size != 1] if real[0].ndim > 1 else list(real[0].shape)
    if len(real) > 1 or len(sizes) != 1 or not real[0].size:
        if args.labels or args.top:
            log.warning("no classes to rank: that takes one output of scores; --output-name picks one")
        return []
    rows = real[0].reshape(-1, sizes[0]).astype(np.float64)
    labels = read_labels(args.labels, sizes[0]) if args.labels else {}
    data["top"] = [
        {"class": index, "label": labels.get(index), "score": scores[index], "row": row}
        for row, scores in enumerate(rows[:_MOST_PRINTED])
        for index in np.argsort(-scores, kind="stable")[: args.top or 5].tolist()
    ]
    if not (
        args.labels or args.top or any(g.is_photo for g in job.given.values()) or sizes[0] > _MOST_PRINTED
    ):
        return []
    skipped = len(rows) == 1  # the column of the batch's rows
    cells = ([entry["row"], *_class_cells(entry)][skipped:] for entry in data["top"])
    return table([">row", ">class", ">score", "label"][skipped:], cells)


def _class_cells(entry: dict[str, Any]) -> list[Any]:
    return [entry["class"], f"{entry['score']:.4f}", entry["label"] or ""]


def _detector_outputs(job: Job) -> list[str]:
    """The names of the boxes, classes, scores and count, if the network ends in them."""
    names = {tensor: name for name, tensor in job.network.outputs.items()}
    for layer in job.network.layers:
        if layer.layer_type is LayerType.DetectionPostProcess and names.keys() >= set(layer.outputs):
            return [names[tensor] for tensor in layer.outputs]
    return []


def _write(arrays: dict[str, np.ndarray], args: argparse.Namespace) -> list[str]:
    paths = options.split_commas(args.write_outputs_to_file)
    if args.output and args.output.endswith(".npz"):
        with zipfile.ZipFile(args.output, "w") as archive:  # `savez` takes names as keywords, beside its own
            for name, array in arrays.items():
                with archive.open(name + ".npy", "w", force_zip64=True) as file:
                    np.save(file, array)
        return [args.output]
    if args.output and Path(args.output).suffix and not Path(args.output).is_dir():
        paths = [args.output]
    elif args.output:
        Path(args.output).mkdir(parents=True, exist_ok=True)
        stems = [re.sub(r"[^\w-]", "_", name)[-100:] for name in arrays]
        unique = len({stem.lower() for stem in stems}) == len(stems)
        paths = [
            str(Path(args.output, f"{s}.npy" if unique else f"{i}_{s}.npy")) for i, s in enumerate(stems)
        ]
    require(len(paths) in (0, len(arrays)), f"{len(arrays)} output(s) need as many files, a .npz or a folder")
    for path, array in zip(paths, arrays.values(), strict=False):
        if path.endswith(".npy"):
            np.save(path, array)
        else:
            np.savetxt(path, array.reshape(1, -1), "%.9g" if array.dtype.kind == "f" else "%d")
    return paths
