"""Running a decoder token by token."""

from .adapters import read_adapter
from .batch import BatchError, generate_batch
from .generator import Generator

__all__ = ["BatchError", "Generator", "generate_batch", "read_adapter"]
