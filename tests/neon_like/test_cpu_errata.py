"""Linked Arm code holds no sequence that a Cortex-A53 gets wrong. LLVM's disassembler reads it for these."""

import itertools
import re
import struct
import subprocess

import numpy as np
import pytest
from armnn_backends.neon_like.codegen import machine
from armnn_backends.neon_like.codegen.code_cache import kernels_for
from armnn_backends.neon_like.codegen.emitting import object_code
from armnn_backends.neon_like.codegen.simd.compiler import unit_of
from armnn_backends.neon_like.runtime.errata import mend_for_cortex_a53
from armnn_backends.neon_like.runtime.loading import _linked
from armnn_backends.neon_like.specs import TasksSpec, WalkSpec
from armnn_backends.neon_like.targets import TARGETS
from cases.weighted import convolution, depthwise
from conftest import missing
from kernel_assembly import LLVM_MCA, planned_spec


def disassembled(image):
    """A line for each word."""
    if not LLVM_MCA:
        missing("LLVM 19 or newer is not installed")
    words = [image[at : at + 4] for at in range(0, len(image) - 3, 4)]
    source = "\n".join(f"[{' '.join(map(hex, word))}]" for word in words)
    command = [LLVM_MCA.replace("mca", "mc"), "--disassemble", "-triple=aarch64", "-mattr=+all"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    invalid = {int(line) - 1 for line in re.findall(r":(\d+):\d+: warning: invalid", done.stderr)}
    lines = (" ".join(line.split()) for line in done.stdout.splitlines() if line.strip() != ".text")
    return ["?" if number in invalid else next(lines) for number in range(len(words))]


def hazards(image):
    lines = disassembled(image)
    accumulating = [
        second
        for first, second in itertools.pairwise(lines)
        if re.match("ld|st|prfm", first) and re.match(r"(madd|msub|mneg|[su]m(add|sub)l) x.*[^r]$", second)
    ]
    return accumulating + [x for at, x in enumerate(lines) if x.startswith("adrp") and at % 1024 >= 1022]


def specs_for(target):
    rng = np.random.default_rng(0)
    cases = [convolution(rng, mode, (1, 8, 8, 16), 20, (2, 2)) for mode in ("f32", "s8")]
    cases += [depthwise(rng, mode, (1, 8, 8, 16), (3, 3)) for mode in ("f32", "u8")]
    return [WalkSpec(), TasksSpec(), *(planned_spec(case, target) for case in cases)]


@pytest.mark.parametrize("name", ["neon", "neon-inorder"])
def test_kernels_hold_neither_erratum(name):
    target = TARGETS[name]._replace(system="linux")
    for kernel in kernels_for(specs_for(target), target):
        assert hazards(_linked(kernel.code)[0]) == []


def test_code_that_was_compiled_without_care_is_mended():
    """As that of version 1 compiled files was."""
    target, found = TARGETS["neon"], 0
    triple, cpu, features = machine.machine_for(target)
    for spec in specs_for(target)[:4]:
        unit = unit_of(spec, target, "kernel")
        code = object_code(unit._replace(machine=(triple, cpu, features.replace("+fix", "-fix"))))
        found += len(hazards(code))
        assert hazards(_linked(code)[0]) == []
    assert found


@pytest.mark.parametrize("place", [4088, 4092, 8188])
@pytest.mark.parametrize("pages", [-1, 0, 3])
def test_an_adrp_at_the_end_of_a_page_keeps_its_address(place, pages):
    image = bytearray(struct.pack("<I", 0xD503201F) * 4096)
    struct.pack_into("<I", image, place, 0x90000007 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5)
    assert disassembled(image)[place // 4] == f"adrp x7, #{4096 * pages}"
    mend_for_cortex_a53(image, 0, len(image))
    assert disassembled(image)[place // 4] == f"adr x7, #{4096 * pages - place % 4096}"


def test_a_moved_multiply_is_reached_and_left_by_branches():
    image = bytearray(struct.pack("<4I", 0xF9400020, 0x9B031041, 0xD65F03C0, 0xF9400020))
    mend_for_cortex_a53(image, 0, 12)
    lines = disassembled(image)
    assert lines[:3] + lines[5:] == ["ldr x0, [x1]", "b #16", "ret", "madd x1, x2, x3, x4", "b #-16"]
