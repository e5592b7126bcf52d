"""The text of a program: defines, the shared helpers, generated code, and the kernel's own files."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

from armnn_py.sizes import Traced


@dataclass(frozen=True)
class Traits:
    """What kernels are chosen by."""

    gpu: bool  # a CPU driver builds slowly, so it gets few, general kernels
    units: int
    max_group: int  # a power of two
    local_bytes: int
    fast_local: bool  # local memory is on the chip, and not a part of the cache
    exact_division: bool
    own_builtins: bool = False  # see pocl_builtins.cl
    ptx: bool = False  # NVIDIA's inline assembly works
    dot: str = ""  # a way to multiply four pairs of bytes; see common.cl
    mma: bool = False

    @property
    def group(self) -> int:
        """The work-group size of kernels whose items do not cooperate."""
        return min(self.max_group, 128 if self.gpu else 64)


@functools.cache
def _file(name: str) -> str:
    return (Path(__file__).parent / "kernels" / f"{name}.cl").read_text(encoding="utf-8")


class Source:
    """The last file holds the kernel, which is called `run`."""

    def __init__(self, traits: Traits, *files: str, group: int | None = None) -> None:
        self.traits, self.files, self.group = traits, files, group or traits.group
        self.parameters: dict[str, str] = {}  # name to type
        self.defines: dict[str, object] = {}
        self.generated: list[str] = []
        self.define(GROUP=self.group, PTX=traits.ptx, EXACT_DIVISION=traits.exact_division)

    def define(self, **values: object) -> None:
        """A free size that is compiled in becomes fixed."""
        self.defines |= {name: int(v) if isinstance(v, bool | Traced) else v for name, v in values.items()}

    def text(self) -> str:
        parameters = ", ".join(f"{type_name} {name}" for name, type_name in self.parameters.items())
        lists = {
            "KERNEL_PARAMETERS": parameters.replace("*", "*restrict"),
            "PARAMETERS": parameters,  # oclgrind cannot run an inlined function that has `restrict`
            "ARGUMENTS": ", ".join(self.parameters),
        }
        parts = [_file("pocl_builtins")] if self.traits.own_builtins else []
        parts += [f"#define {name} {value}" for name, value in (self.defines | lists).items()]
        return "\n".join([*parts, _file("common"), *self.generated, *map(_file, self.files)])
