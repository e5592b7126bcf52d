"""LiteRT's `Interpreter` interface: a program written for it changes only its import."""

from ..core.resources import no_full_collections

with no_full_collections():  # a twentieth of a warm start's own time
    from .installing import install
    from .interpreter import (
        Delegate,
        Interpreter,
        InterpreterWithCustomOps,
        OpResolverType,
        SignatureRunner,
        load_delegate,
    )

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "install",
    "load_delegate",
]
