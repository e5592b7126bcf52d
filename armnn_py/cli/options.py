"""The arguments that several commands share, and the models that they describe."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

from ..api.model import Model, load
from ..core.description import Description
from ..core.errors import InvalidArgumentError, ParseError, require
from ..core.input_shapes import parsed_shape
from ..core.picture import Picture
from ..core.sources import Files
from ..graph import graph_of
from ..graph.copying import with_input_shapes
from ..network import Network, network_of
from ..optimizer import DEFAULT_BACKENDS
from ..parsers import parse
from .compiled import CompiledModel, is_trusted, open_compiled
from .terminal import log

_MODEL_SUFFIXES = (".tflite", ".onnx", ".armnn", ".safetensors", ".task", ".compiled")
Runnable: TypeAlias = Network | CompiledModel  # what `run`, `bench` and `profile` take
R = TypeVar("R", bound=Runnable)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number from 1, not {text!r}")
    return int(text)


def split_commas(words: Sequence[str] | None) -> list[str]:
    return [item.strip() for word in words or () for item in word.split(",") if item.strip()]


def add_backend_arguments(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "-c", "--backends", "--backend", "--compute", nargs="+", action="extend", metavar="ID", help=meaning
    )


def add_model_arguments(
    parser: argparse.ArgumentParser, backends: str = "in order of preference (default: CpuAcc CpuRef)"
) -> None:
    add_source_arguments(parser)
    add_backend_arguments(parser, backends)


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="a .tflite, .onnx, .task, .armnn or saved network"
    )
    parser.add_argument("-m", "--model-path", metavar="MODEL", help="the same, as a flag")
    parser.add_argument(
        "-s", "--input-shape", "--input-tensor-shape", action="append", metavar="[NAME=]1,224,224,3",
        help="fixes free dimensions; repeat it, or put colons between inputs",
    )  # fmt: skip
    parser.add_argument("--signature", help="one of a TFLite file's signatures")


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("speed")
    group.add_argument("--threads", "--number-of-threads", type=int, metavar="N", help="default: every CPU")
    group.add_argument("--fast-math", "--enable-fast-math", action="store_true", help="allow lower precision")
    group.add_argument("--precision", choices=("float32", "float16"), help="how float tensors are stored")
    group.add_argument(
        "--fp16-turbo-mode",
        dest="precision",
        action="store_const",
        const="float16",
        help="--precision float16",
    )
    group.add_argument(
        "--device", help="the OpenCL device: its number in `armnn-py devices`, or part of its name"
    )
    group.add_argument("--tune", action="store_true", help="time GpuAcc's kernels and remember the best")
    group.add_argument("--tuning-file", "--tuning-path", metavar="FILE", help="where those choices are kept")
    group.add_argument("--tuning-level", dest="tune", type=int, help=argparse.SUPPRESS)


def model_path(args: argparse.Namespace) -> str:
    """The model, even if it follows a flag that takes several values."""
    args.model = args.model or args.model_path
    for words in (args.backends, getattr(args, "input", None), getattr(args, "target", None)):
        if not args.model and words and words[-1].lower().endswith(_MODEL_SUFFIXES):
            args.model = words.pop()
    require(args.model, "name a model; `armnn-py demo` needs none")
    return args.model


def output_path(args: argparse.Namespace) -> Path:
    require(args.output, "name the file to write with --output")
    path = Path(args.output)
    require(
        path.parent.is_dir() and not path.is_dir(), f"{args.output} is not a file in a folder that exists"
    )
    same = path.exists() and Path(args.model).exists() and path.samefile(args.model)
    require(not same, f"{args.output} is the model itself")
    return path


def backends_of(args: argparse.Namespace, default: Sequence[str] = DEFAULT_BACKENDS) -> list[str]:
    return list(dict.fromkeys(split_commas(args.backends) or default))


def input_names(args: argparse.Namespace, network: Runnable) -> list[str]:
    """The inputs, in the order in which unnamed shapes and data go to them."""
    named = split_commas(getattr(args, "input_name", None))
    for name in named:
        require(name in network.inputs, f"there is no input {name!r}; the inputs are {list(network.inputs)}")
    return list(dict.fromkeys([*named, *network.inputs]))


def given_shapes(args: argparse.Namespace) -> dict[str, tuple[Any, ...]]:
    """By input. A size is a number or a range."""
    path, shapes = model_path(args), {}
    unnamed: list[tuple[int | range, ...]] = []
    for text in args.input_shape or ():
        name, _, sizes = text.rpartition("=")
        if name:
            shapes[name] = parsed_shape(sizes)
        else:
            unnamed += map(parsed_shape, sizes.split(":"))
    if unnamed:
        network = open_compiled(args) if is_trusted(args) else parse(path, signature=args.signature)
        names = [name for name in input_names(args, network) if name not in shapes]
        require(len(unnamed) <= len(names), f"{len(unnamed)} shapes are given for the inputs {names}")
        shapes |= dict(zip(names, unnamed, strict=False))
    return shapes


def with_ranges_free(shapes: Mapping[str, tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
    return {name: tuple(None if isinstance(n, range) else n for n in shape) for name, shape in shapes.items()}


def has_range(shapes: Mapping[str, tuple[Any, ...]]) -> bool:
    return any(isinstance(size, range) for shape in shapes.values() for size in shape)


def _fixed_shapes(args: argparse.Namespace) -> dict[str, tuple[Any, ...]]:
    shapes = given_shapes(args)
    require(not has_range(shapes), "only `bench` and `compile` take a range of sizes")
    return shapes


def read_network(args: argparse.Namespace) -> Network:
    return parse_with_shapes(args, _fixed_shapes(args))


def read_runnable(args: argparse.Namespace, shapes: dict[str, tuple[Any, ...]] | None = None) -> Runnable:
    """A network, or with --trust-compiled a compiled file. The shapes default to those that are given."""
    shapes = _fixed_shapes(args) if shapes is None else shapes
    if not is_trusted(args):
        return parse_with_shapes(args, shapes)
    require(backends_of(args)[0] == DEFAULT_BACKENDS[0], "a compiled file runs on CpuAcc alone")
    return open_compiled(args).with_shapes(shapes)


def layers_needed(network: Runnable, flag: str) -> Network:
    if isinstance(network, CompiledModel):
        raise InvalidArgumentError(f"{flag} needs the model's layers, which a compiled file does not keep")
    return network


def description_of(network: Runnable) -> Description:
    return network.description if isinstance(network, CompiledModel) else graph_of(network).description


def parse_with_shapes(
    args: argparse.Namespace, shapes: dict[str, tuple[Any, ...]], files: Files | None = None
) -> Network:
    try:
        return parse(files or args.model, input_shapes=shapes, signature=args.signature)
    except (InvalidArgumentError, ParseError) as error:
        if not shapes:
            raise
        raise type(error)(f"with the input shapes {shapes}: {error}") from None


def with_shapes(network: R, shapes: dict[str, Any]) -> R:
    if isinstance(network, Network):
        return cast(R, network_of(with_input_shapes(graph_of(network), shapes)))
    return cast(R, network.with_shapes(shapes))


def load_model(
    network: Runnable | Files | str,
    backends: Sequence[str],
    args: argparse.Namespace,
    picture: Picture | None = None,
) -> Model:
    if isinstance(network, CompiledModel):
        return network.model
    log.info("loading on %s", ", ".join(backends))
    given = {"fast_math": args.fast_math, "precision": args.precision, "device": args.device}
    given |= {"tune": bool(args.tune), "tuning_file": args.tuning_file}
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    options |= {"signature": args.signature} if isinstance(network, str) else {}
    return load(network, backends, threads=args.threads or None, picture=picture, **options)


def backends_used(model: Model) -> list[str]:
    return list(dict.fromkeys(entry.backend for entry in model.placement))


def default_tolerance(args: argparse.Namespace) -> float:
    """For float results, in relative L2 norm."""
    return 2e-2 if args.fast_math or args.precision == "float16" else 1e-4
