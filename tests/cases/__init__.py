"""The conformance cases: one module for each family of layers, each with a `cases()` generator."""
