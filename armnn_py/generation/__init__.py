"""Running a decoder token by token."""

from .generator import Generator

__all__ = ["Generator"]
