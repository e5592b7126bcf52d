"""Make a float model as fast as the allowed error lets it be, and write it as a saved network."""

from __future__ import annotations

import argparse
import contextlib
import functools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..api.model import load
from ..core.decoder_config import CONFIG_FILES
from ..core.errors import ArmnnError, InvalidArgumentError, require
from ..graph import graph_of
from ..network import Network
from ..quantizing import quantize
from ..quantizing.report import FLOAT
from . import options
from .batches import batch_of
from .inputs import add_input_arguments, input_words, job_for
from .terminal import Report, amount, shortened, table
from .timing import Runner, race

_SECONDS = 1.0  # for which each model is timed


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="the saved network to write")
    parser.add_argument("--max-error", type=float, metavar="E", help="relative L2 distance (default: 0.05)")
    parser.add_argument(
        "--target", dest="cpu", metavar="CPU", help="such as a53, a76 or avx2 (default: this one)"
    )
    parser.add_argument(
        "--weights", type=int, choices=(4, 8), help="quantize only the weights, to so many bits"
    )
    parser.add_argument("--block-size", type=int, default=32, metavar="N", help="of --weights (default: 32)")
    add_input_arguments(parser, "samples (a folder of photos, .npy or .npz files)")
    parser.set_defaults(backends=None)


def execute(args: argparse.Namespace) -> Report:
    network = sized = options.read_network(args)
    if args.input_shape:  # they size the samples. Only a model that cannot be read without them is fixed.
        with contextlib.suppress(ArmnnError):
            network = options.parse_with_shapes(args, {})
    path = options.output_path(args)
    require(
        path.suffix.lower() not in (".onnx", ".tflite", ".armnn"),
        f"the result is a saved network, not a {path.suffix} file: name it {path.stem}.safetensors",
    )
    require(
        input_words(args) or args.weights,
        "there are no samples: give --input FOLDER, or else --weights 4 or 8",
    )
    samples = functools.partial(_samples, sized, args)
    result = quantize(
        network,
        samples() if input_words(args) else None,
        args.max_error,
        target=args.cpu,
        weights=args.weights,
        block_size=args.block_size,
    )
    result.save(path)
    _copy_configs(Path(args.model).parent, path.parent, network)
    report = result.report
    data = {
        "model": args.model,
        "output": args.output,
        **report._asdict(),
        "layers": [x._asdict() for x in report.layers],
    }
    data |= {
        "changed": report.changed,
        "bytes_before": _weight_bytes(network),
        "bytes_after": _weight_bytes(result),
    }
    if input_words(args):
        feed = next(samples())
        engines = {
            name: functools.partial(_runner, x, feed) for name, x in (("before", network), ("after", result))
        }
        data |= {f"ms_{row['name']}": row["median_ms"] for row in race(engines, _SECONDS, None, {})}
    return Report(data, _lines(data))


def _samples(network: Network, args: argparse.Namespace) -> Iterator[dict[str, np.ndarray]]:
    reading = argparse.Namespace(**vars(args) | dict.fromkeys(("output", "draw", "write_outputs_to_file")))
    for file, own in batch_of(reading, network, [".npz"]) or [("--input", reading)]:
        try:
            feed = job_for(network, own).arrays
            require(not any(x.dtype.kind == "f" and np.isnan(x).any() for x in feed.values()), "it holds NaN")
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{file}: {error}") from None
        yield feed


def _copy_configs(source: Path, destination: Path, network: Network) -> None:
    """A decoder's stop tokens and context length are in files beside it."""
    for name in CONFIG_FILES if any(name.startswith("past") for name in network.inputs) else ():
        for folder in (source, source.parent) if source.name == "onnx" else (source,):
            if (folder / name).is_file() and not (destination / name).exists():
                shutil.copyfile(folder / name, destination / name)


def _weight_bytes(network: Network) -> int:
    layers = [layer for graph in graph_of(network).with_inner_graphs() for layer in graph.layers]
    return sum(x.info.num_bytes for x in {x for layer in layers for x in layer.inputs if x.value is not None})


def _runner(network: Network, feed: dict[str, np.ndarray]) -> Runner:
    model = load(network)
    return lambda: list(model.run(feed).values())


def _lines(data: dict[str, Any]) -> list[str]:
    floats = [x for x in data["layers"] if x["form"] == FLOAT]
    cells = ([x["layer_type"], shortened(x["name"]), x["reason"]] for x in floats)
    lines = [*table(["stays float", "layer", "why"], cells), ""] if floats else []
    rows = [
        [
            "weights",
            *(amount(data[key], "B") for key in ("bytes_before", "bytes_after")),
            f"{data['bytes_before'] / max(data['bytes_after'], 1):.2f}x smaller",
        ]
    ]
    if data["error"] is not None:
        rows.insert(
            0,
            [
                "error",
                "0",
                f"{data['error']:.3g}",
                f"on {data['set_aside']} of {data['samples']} samples, set aside",
            ],
        )
        before, after = data["ms_before"], data["ms_after"]
        rows.append(["time here", f"{before:.3g} ms", f"{after:.3g} ms", f"{before / after:.2f}x as fast"])
    lines += [*table(["", ">before", ">after", ""], rows), ""]
    if not data["changed"]:
        return [*lines, f"wrote {data['output']}, which is the float model: no layer could be quantized"]
    share = f"{len(data['layers']) - len(floats)} of {len(data['layers'])} layers with weights"
    return [*lines, f"wrote {data['output']}: {share} are quantized, for {data['target']}"]
