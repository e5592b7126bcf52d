"""Kernels by spec, as machine code. `simd/` and `kernels/` are the only part of CpuAcc that needs Numba."""
