"""Compiled models on disk: the plan cache, and compiled files. Reading either needs numpy alone."""
