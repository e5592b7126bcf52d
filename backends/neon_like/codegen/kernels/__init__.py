"""CpuAcc's kernels. Each function takes a spec and gives a function for Numba to compile.

Such a function neither allocates nor raises, and calls nothing but blocks.
"""
