"""The inner loops of CpuAcc's kernels for any target, and llvm-mca's estimate of those for Arm."""

import functools
import re
import shutil
import subprocess

import numpy as np
from armnn_backends.lowering.workloads import lower_request
from armnn_backends.neon_like.codegen.simd.compiler import assembly
from armnn_backends.neon_like.planning import built
from armnn_backends.neon_like.specs import AmxMultiplySpec, MultiplySpec, SlidingSpec, WindowSpec
from armnn_backends.neon_like.targets import TARGETS
from cases.weighted import convolution, depthwise

import armnn_py as ann
from armnn_py.backend.executable import CompileRequest
from armnn_py.backend.weights import WeightCache
from armnn_py.core.sizes import Trace

MULTIPLIES = re.compile(r"v?(fmadd\d+ps|pmaddwd|pdpbusd|pdpwssd|dpbf16ps)|fmla|sdot|smmla|smull2?|smlal2?")
LLVM_MCA = next(filter(None, (shutil.which(f"llvm-mca-{version}") for version in range(30, 18, -1))), None)


def planned_spec(case, target, fast_math=False):
    """Of the layer's main kernel, as it would be chosen on that target."""
    constants = [x.stored if x.constant else None for x in case.inputs]
    info = ann.WorkloadInfo([x.info for x in case.inputs], [y.info for y in case.expected], constants)
    request = CompileRequest(case.layer_type, case.descriptor, info, Trace(), WeightCache())
    tables, _ = built(lower_request(request, {}), target, 1, fast_math).finish()
    return next(
        spec
        for spec in tables.segments
        if isinstance(spec, MultiplySpec | AmxMultiplySpec | SlidingSpec | WindowSpec)
    )


def _multiplies(lines):
    return [line for line in lines if MULTIPLIES.fullmatch(line.split()[0])]


@functools.cache
def inner_loop(kernel, mode, target_name):
    """Of a "multiply" or "depthwise" kernel's loops without a branch, the one with most multiplies."""
    rng, target = np.random.default_rng(0), TARGETS[target_name]
    if kernel == "multiply":
        case = convolution(rng, mode, (1, 8, 8, 64), 64, (1, 1))
    else:
        case = depthwise(rng, mode, (1, 8, 8, 64), (3, 3))
    if mode == "s8":  # as TFLite's converter leaves them
        np.maximum(case.inputs[1].stored, -127, out=case.inputs[1].stored)
    text = assembly(planned_spec(case, target), target)
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t(?:j\w+|b\.\w+|[ct]bn?z)\t.*\1)$", text, re.MULTILINE)
    bodies = [
        [line.strip().removeprefix("{vex}\t") for line in body.splitlines() if line[1] not in "#/."]
        for _, body in loops
    ]
    return max(bodies, key=lambda body: len(_multiplies(body)))


def _cycles(lines, cpu):
    source = "\n".join(line for line in lines if ".LBB" not in line)
    command = [LLVM_MCA, "-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=200"]
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / 200


def share_of_peak(loop, cpu="neoverse-n1"):
    """Multiplies a cycle in the loop, and the most that the core's model does of the same instruction."""
    multiplies = _multiplies(loop)
    mnemonic, operands = multiplies[0].split(maxsplit=1)
    rest = re.sub(r"v\d+", "v0", operands.partition(",")[2])
    shape = operands.partition(",")[0].partition(".")[2]
    independent = [f"{mnemonic} v{register}.{shape},{rest}" for register in range(1, 25)]
    return len(multiplies) / _cycles(loop, cpu), len(independent) / _cycles(independent, cpu)
