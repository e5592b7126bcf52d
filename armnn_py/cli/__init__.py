"""The `armnn-py` command. Each subcommand is a module with `configure(parser)` and `execute(args)`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from .. import __version__
from ..core.errors import (
    ArmnnError,
    BackendUnavailableError,
    MissingPackageError,
    ParseError,
    UnsupportedError,
)
from .terminal import Report, json_text, printable, progress_shown

_COMMANDS = (
    "demo", "run", "chat", "inspect", "bench", "profile", "compare", "devices", "compile", "convert",
    "quantize", "exec",
)  # fmt: skip
_FAILED_CHECK, _BAD_ARGUMENT, _INTERRUPTED, _CLOSED_PIPE = 1, 2, 130, 141
_EXIT_CODES = {ModuleNotFoundError: 4, ParseError: 3, UnsupportedError: 3, BackendUnavailableError: 4}


def _add_output_switches(parser: argparse.ArgumentParser, default: object) -> None:
    parser.add_argument("--json", action="store_true", default=default, help="print one JSON document")
    parser.add_argument("--quiet", action="store_true", default=default, help="show no progress or notes")


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """Only the command that is named is imported, since a board takes long over each module."""
    parser = argparse.ArgumentParser(
        prog="armnn-py",
        description="Runs and examines TFLite and ONNX models. Start with: armnn-py demo",
        epilog="Exit codes: 0 done, 1 a check failed, 2 bad argument, 3 bad model, 4 no backend or package.",
    )
    parser.add_argument("--version", action="version", version=f"armnn-py {__version__}")
    _add_output_switches(parser, False)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    first = next((word for word in words if word not in ("--json", "--quiet")), "")
    for name in [first] if first in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(execute=module.execute)
        module.configure(command)
        _add_output_switches(command, argparse.SUPPRESS)  # they may also come before the command
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if words[0].startswith("-") and words[0] not in ("-h", "--help", "--version", "--json", "--quiet"):
        words.insert(0, "run")  # an ExecuteNetwork command line
    args = _parser(words).parse_args(words)
    if "program" in args:  # the output and the errors of `exec` are the program's own
        args.execute(args)
        return 0
    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # a label may have letters that the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with progress_shown(not args.quiet):
            report: Report = args.execute(args)
        if report.verbatim and not args.json:
            print(report.verbatim)
        elif report.lines or args.json:
            print(json_text(report.data) if args.json else "\n".join(map(printable, report.lines)))
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains
        return _CLOSED_PIPE
    except (ArmnnError, OSError, ModuleNotFoundError) as caught:
        error = MissingPackageError.of(caught) if isinstance(caught, ModuleNotFoundError) else caught
        print("armnn-py: error:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        if args.json:
            print(json_text({"error": type(error).__name__, "message": str(error)}))
        return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), _BAD_ARGUMENT)
    except KeyboardInterrupt:
        return _INTERRUPTED
    return _FAILED_CHECK if report.failed else 0
