"""The SIMD layer: vector values that Numba kernels reach through intrinsics, and their compiler."""
