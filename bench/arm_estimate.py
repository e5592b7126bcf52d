"""llvm-mca's estimate of the NEON inner loops on a Neoverse N1, and with `i8mm` on a V1. Nothing is timed.

python bench/arm_estimate.py
"""

import itertools
import sys
from pathlib import Path

from timing import print_header, print_row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from kernel_assembly import inner_loop, share_of_peak

print_header("Inner loop", "Multiply instructions a cycle", "The core's most", "Share")
for target, kernel, mode in itertools.product(("neon-dot", "neon"), ("multiply", "depthwise"), ("f32", "s8")):
    reached, peak = share_of_peak(inner_loop(kernel, mode, target))
    name = f"{kernel}, {'float32' if mode == 'f32' else 'int8'}, `{target}`"
    print_row(name, f"{reached:.2f}", f"{peak:.2f}", f"{reached / peak:.0%}")
for target in ("neon-dot", "neon-i8mm"):  # an `smmla` multiplies twice as much as an `sdot`
    reached, peak = share_of_peak(inner_loop("multiply", "s8", target), "neoverse-v1")
    print_row(
        f"multiply, int8, `{target}`, on a V1", f"{reached:.2f}", f"{peak:.2f}", f"{reached / peak:.0%}"
    )
