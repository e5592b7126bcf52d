"""The errors that the package raises."""

from collections.abc import Sequence
from typing import Any

INDEX_OUT_OF_RANGE = "an index is out of range"
_PACKAGES = {"PIL": "pillow", "yaml": "pyyaml", "google": "protobuf"}  # those not named as their modules


class ArmnnError(Exception):
    """Base of every error raised for a model, an argument or a backend."""


class ParseError(ArmnnError):
    """A model file cannot be read."""


class UnsupportedError(ArmnnError):
    """A well-formed model asks for something that no chosen backend or parser offers."""


class MissingPackageError(UnsupportedError, ModuleNotFoundError):
    """A package that is not installed, as on a board that has numpy alone."""

    @classmethod
    def of(cls, error: ModuleNotFoundError) -> ModuleNotFoundError:
        """Gives the error itself if it does not tell of a whole package."""
        if isinstance(error, cls) or not error.name or "." in error.name:
            return error
        package = _PACKAGES.get(error.name, error.name)
        missing = cls(f"this needs the package {package}, which is not installed: pip install {package}")
        missing.name = error.name
        return missing


class NeedsSizes(UnsupportedError):
    """The model could be read if free dimensions were fixed."""

    def __init__(self, message: str, sizes: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self._sizes = sizes

    @property
    def sizes(self) -> Sequence[Any]:
        """The formulas that must be numbers, as the error knew them that this one was reworded from."""
        return self._sizes or (self.__context__.sizes if isinstance(self.__context__, NeedsSizes) else ())


class InvalidArgumentError(ArmnnError):
    """An argument, a descriptor or an input is wrong."""


class BackendUnavailableError(ArmnnError):
    """A backend is not installed, or its hardware or driver is missing."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidArgumentError(message)
