"""Write a model as a saved network, which loads without its format's parser."""

from __future__ import annotations

import argparse

from . import options
from .terminal import Report, amount


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser)
    parser.add_argument("destination", nargs="?", metavar="FILE", help="the file to write")
    parser.add_argument("-o", "--output", metavar="FILE", help="the same, as a flag")
    parser.add_argument("--format", choices=("safetensors", "armnn"), help="default: armnn if FILE ends so")
    parser.set_defaults(backends=None)


def execute(args: argparse.Namespace) -> Report:
    network = options.read_network(args)
    args.output = args.output or args.destination
    path = options.output_path(args)
    form = args.format or ("armnn" if path.suffix.lower() == ".armnn" else "safetensors")
    network.save(path, form)
    size = path.stat().st_size
    data = {"model": args.model, "output": args.output, "format": form, "bytes": size}
    return Report(data, [f"wrote {args.output} ({amount(size, 'B')})"])
