"""`install`: our interpreter under the names of LiteRT's packages."""

from __future__ import annotations

import sys
from typing import Any

from ..core.drop_ins import serve, set_load_options, stand_in
from . import interpreter

_VERSION = "2.18.0"  # of the TensorFlow whose interface this is
_LITE = {"Interpreter": interpreter.Interpreter}
_EXPERIMENTAL = {"OpResolverType": interpreter.OpResolverType, "load_delegate": interpreter.load_delegate}
_PACKAGES: dict[str, dict[str, Any]] = {
    "tflite_runtime": {"__version__": _VERSION},
    "ai_edge_litert": {"__version__": "1.0.1"},
    "tensorflow": {"__version__": _VERSION},
    "tensorflow.lite": _LITE,
    "tensorflow.lite.experimental": _EXPERIMENTAL,
    "tensorflow.lite.python": {},
}


def install(**load_options: Any) -> None:
    """Makes `tflite_runtime`, `ai_edge_litert` and `tensorflow.lite` give this module's `Interpreter`.

    The keywords are `ann.load`'s, for every later interpreter. With `trust_compiled=True` an interpreter also
    opens compiled files, which are programs.
    """
    set_load_options(interpreter.default_load_options, load_options)
    for name, members in _PACKAGES.items():
        stand_in(name, members)
    # A real TensorFlow takes `tf.lite`'s names from the last of these as it is imported.
    for package in ("tflite_runtime", "ai_edge_litert", "tensorflow.lite.python"):
        serve(f"{package}.interpreter", interpreter.__name__)
    if lite := getattr(sys.modules.get("tensorflow"), "lite", None):
        vars(lite).update(_LITE)
        vars(lite.experimental).update(_EXPERIMENTAL)
