"""Estimates the cycles of one single-threaded inference on an Arm core, without one. Nothing is timed.

A qemu plugin records every basic block of one warm inference, and counts the misses of two LRU caches.
Windows of that trace go through a model of the pipeline. Instructions are exact. Cycles assume that every
load hits and every branch is predicted. Misses know of no prefetching, and are not part of the cycles.
"""
