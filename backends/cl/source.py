"""The text of a program: defines, the shared helpers, generated code, and the kernel's own files."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from armnn_py.core.sizes import Traced

from ..lowering.expr import NORMAL_TAIL

LANES = 16  # of a vector of numbers
_NORMAL_TAIL = ", ".join(f"{coefficient}f" for coefficient in NORMAL_TAIL)
_INT64 = re.compile(r"(\b|_)u?long")


class Rates(NamedTuple):
    """What a whole device does in a nanosecond, and how many of those a load takes."""

    multiplies: float
    cached_words: float
    local_words: float
    latency: float


@dataclass(frozen=True)
class Traits:
    """What kernels are chosen by."""

    gpu: bool  # a CPU driver builds slowly, so it gets few, general kernels
    units: int
    max_group: int  # a power of two
    local_bytes: int
    fast_local: bool  # local memory is on the chip, and not a part of the cache
    exact_division: bool
    items_a_unit: int = 1024  # that run at once, at least
    rates: Rates | None = None  # None where a model that was fitted on such a device takes their place
    half_sums: bool = False  # see product_halves.cl
    int64: bool = False  # an embedded profile may lack it
    huge_buffers: bool = False  # beyond 4 GiB, so that a tensor's start takes 64 bits
    parameter_bytes: int = 256
    separate_multiply: bool = False  # `fma` may be emulated, unless the compiler says that it is fast
    sizes_in_memory: bool = False  # of one executable, not of the device; see call.py
    own_builtins: bool = False  # see pocl_builtins.cl
    ptx: bool = False  # NVIDIA's inline assembly works
    chains: bool = False  # work-groups of one launch can wait for earlier ones; see chain.cl
    dot: str = ""  # a way to multiply four pairs of bytes; see common.cl
    mma: bool = False
    staging: bool = False  # see staging.cl
    warpgroups: bool = False  # see warpgroups.cl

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
        self.variables: dict[str, str] = {}  # the kernel's own, which it hands on with the parameters
        self.defines: dict[str, object] = {}
        self.generated: list[str] = []
        self.rereads = False  # the kernel reads what it has written, through the pointer that wrote it
        self.local_bytes = 0  # of its LOCAL array, a multiple of 16
        self.define(GROUP=self.group, PTX=traits.ptx, EXACT_DIVISION=traits.exact_division)
        self.define(SEPARATE_MULTIPLY=traits.separate_multiply, NORMAL_TAIL=_NORMAL_TAIL)

    def define(self, **values: object) -> None:
        """A free size that is compiled in becomes fixed."""
        self.defines |= {name: int(v) if isinstance(v, bool | Traced) else v for name, v in values.items()}

    @property
    def has_int64(self) -> bool:
        """The files name no such type, so it can only come from the host's text."""
        texts = *self.parameters.values(), *map(str, self.defines.values()), *self.generated
        return any(map(_INT64.search, texts))

    @property
    def options(self) -> str:
        options = "-w"
        options += " -cl-fp32-correctly-rounded-divide-sqrt" if self.traits.exact_division else ""
        options += " -D_OPENCL_H_" if self.traits.own_builtins else ""
        return options + (" -cl-std=CL3.0" if self.defines.get("DOT") == "DOT_KHRONOS" else "")

    def text(self) -> str:
        return "\n".join([_file("pocl_builtins")] * self.traits.own_builtins + self._parts())

    def _parts(self, linked: bool = False) -> list[str]:
        """`linked` makes the kernel a function, for a chain."""
        parameters, defines = dict(self.parameters), dict(self.defines)
        if linked:
            parameters["GROUP_ID"] = "uint"
            defines |= {"LINKED": 1, "LOCAL_BYTES": self.local_bytes}
            if "NUMBERS" in parameters:
                parameters["NUMBERS"] = "local const int *"
        plain = [f"{type_name} {name}" for name, type_name in parameters.items()]
        own = [x if self.rereads and "const" not in x else x.replace("*", "*restrict") for x in plain]
        if linked:  # oclgrind cannot run an inlined function that has `restrict`
            own = [*(own if self.traits.ptx else plain), "local uint4 *pool"]
        plain += [f"{type_name} {name}" for name, type_name in self.variables.items()]
        names = [*parameters, *self.variables]
        for name, items in ("KERNEL_PARAMETERS", own), ("PARAMETERS", plain), ("ARGUMENTS", names):
            defines[name] = ", ".join(items)
        lines = [f"#define {name} {value}" for name, value in defines.items()]
        return [*lines, _file("common"), *self.generated, *map(_file, self.files)]
