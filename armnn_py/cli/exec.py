"""Run a Python program, with our modules in the place of ONNX Runtime, LiteRT and PyArmNN."""

from __future__ import annotations

import argparse
import builtins
import multiprocessing.spawn
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from ..core.drop_ins import LOAD_OPTIONS, serve
from . import options
from .compiled import add_trust_argument


def configure(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # or a flag of the program could be refused as ambiguous
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [arguments]"
    parser.add_argument("program", nargs=argparse.REMAINDER, help="and its arguments, as for `python`")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("-c", "--backends", action="append", metavar="ID,ID", help="in order of preference")
    add_trust_argument(parser)
    options.add_engine_arguments(parser)
    parser.set_defaults(refuse=parser.error)


def execute(args: argparse.Namespace) -> None:
    """The program takes the process over: what it raises goes to the interpreter."""
    words = args.program[args.program[:1] == ["--"] :]
    if not words:
        args.refuse("name a script, or with -m a module")
    if not (args.is_module or os.access(words[0], os.R_OK)):
        args.refuse(f"cannot open the file {words[0]!r}")
    given = vars(args) | {"backends": options.backends_of(args, ()), "tune": bool(args.tune)}
    _DropIns({name: given[name] for name in LOAD_OPTIONS if given.get(name)})
    sys.argv = words
    try:
        _run_as_main(words[0], args.is_module)
    except BaseException:
        _hide_our_frames()
        raise


class _DropIns:
    """Making one installs them. A worker that `multiprocessing` spawns makes its own, by unpickling this."""

    def __init__(self, load_options: dict[str, Any]) -> None:
        from .. import onnxruntime, tflite

        self._load_options, prepared = load_options, multiprocessing.spawn.get_preparation_data
        onnxruntime.install(**load_options)
        tflite.install(**load_options)
        serve("pyarmnn", "armnn_py.pyarmnn")
        multiprocessing.spawn.get_preparation_data = lambda name: prepared(name) | {__name__: self}

    def __reduce__(self) -> tuple[type[_DropIns], tuple[dict[str, Any]]]:
        return _DropIns, (self._load_options,)


def _run_as_main(name: str, is_module: bool) -> None:
    """`runpy.run_path` would take `__main__` away again, while threads and `atexit` still need it."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    path = os.path.join(os.getcwd(), name)
    is_archive = not is_module and pkgutil.get_importer(path) is not None  # a folder or a zip file
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(path))
    if is_archive:
        sys.path[: not sys.flags.safe_path] = [path]
    if is_module or is_archive:  # this is the function that the interpreter calls for them
        runpy._run_module_as_main(name if is_module else "__main__", is_module)  # type: ignore[attr-defined]
    else:
        vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))


def _hide_our_frames() -> None:
    """The traceback of the exception that ends the process starts in the program."""
    report = sys.excepthook

    def shortened(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        while frames and frames.tb_frame.f_code is not _run_as_main.__code__:
            frames = frames.tb_next
        frames = frames and frames.tb_next
        report(kind, error.with_traceback(frames), frames)

    sys.excepthook = shortened
