"""The multiply and depthwise kernels compile to the intended inner loops, on every target."""

import re

import pytest
from armnn_backends.neon_like.targets import TARGETS
from conftest import missing
from kernel_assembly import LLVM_MCA, inner_loop, share_of_peak

_X86 = {"f32": "vfmadd231ps", "s8": "vfmadd231ps"}
INTENDED = {  # a register as wide as the target's, the 8-bit multiply, and the rest
    "avx512-bf16": ("zmm", "vpdpbusd", _X86),
    "avx512-vnni": ("zmm", "vpdpbusd", _X86),
    "avx512": ("zmm", "vpmaddwd", _X86),
    "avx2-vnni": ("ymm", "vpdpbusd", _X86),
    "avx2": ("ymm", "vpmaddwd", _X86),
    "neon-i8mm": (".4s", "smmla", {"f32": "fmla", "s8": "sdot"}),
    "neon-dot": (".4s", "sdot", {"f32": "fmla", "s8": "sdot"}),
    "neon-dot-inorder": (".4s", "sdot", {"f32": "fmla", "s8": "sdot"}),
    "neon": (".4s", "sadalp", {"f32": "fmla", "s8": "saddw"}),
    "neon-inorder": (".4s", "sadalp", {"f32": "fmla", "s8": "saddw"}),
}
VECTOR_ON_THE_STACK = re.compile(r"(?=.*%[xyz]mm).*\(%rsp|(?=.*\b[bhsdqv]\d).*\[sp")


def test_every_vector_target_is_listed():
    assert {*INTENDED, "amx", "portable"} == {*TARGETS}


@pytest.mark.parametrize("mode", ["f32", "s8"])
@pytest.mark.parametrize("kernel", ["multiply", "depthwise"])
@pytest.mark.parametrize("target", INTENDED)
def test_inner_loop(target, kernel, mode):
    register, bytes_multiply, others = INTENDED[target]
    mnemonic = bytes_multiply if (kernel, mode) == ("multiply", "s8") else others[mode]
    loop = inner_loop(kernel, mode, target)
    multiplies = [line for line in loop if line.startswith(mnemonic) and register in line]
    assert len(multiplies) >= 16, loop
    assert [line for line in loop if VECTOR_ON_THE_STACK.match(line)] == []
    if kernel == "multiply" and target.startswith("neon") and mnemonic in ("fmla", "sdot"):
        assert all(line.endswith("]") for line in multiplies), "x is not taken by lane"


def test_the_neoverse_v1_model_gains_from_i8mm():
    if not LLVM_MCA:
        missing("llvm-mca 19 or newer is not installed")
    matrices, dots = (
        share_of_peak(inner_loop("multiply", "s8", name), "neoverse-v1")[0]
        for name in ("neon-i8mm", "neon-dot")
    )
    assert 32 * matrices >= 1.4 * 16 * dots


@pytest.mark.parametrize(("kernel", "mode"), [("multiply", "f32"), ("multiply", "s8"), ("depthwise", "f32")])
@pytest.mark.parametrize("target", ["neon", "neon-dot"])
def test_the_neoverse_n1_model_keeps_its_multipliers_busy(target, kernel, mode):
    if not LLVM_MCA:
        missing("llvm-mca 19 or newer is not installed")
    reached, peak = share_of_peak(inner_loop(kernel, mode, target))
    assert reached >= 0.85 * peak


@pytest.mark.parametrize("mode", ["f32", "s8"])
@pytest.mark.parametrize("target", ["neon-inorder", "neon-dot-inorder"])
def test_cores_that_run_in_order_load_their_weights_in_halves(target, mode):
    loop = inner_loop("multiply", mode, target)
    inserts = [line for line in loop if re.match(r"mov\sv\d+\.d\[1\], x", line)]
    whole = [line for line in loop if re.match(r"ld(u?r|p)\sq", line)]
    assert len(inserts) >= 7 and 2 * len(whole) < len(inserts), loop
