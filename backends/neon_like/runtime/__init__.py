"""Runs executables, with numpy and ctypes alone."""
