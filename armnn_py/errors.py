"""The errors that the package raises."""


class ArmnnError(Exception):
    """Base of every error raised for a model, an argument or a backend."""


class ParseError(ArmnnError):
    """A model file cannot be read."""


class UnsupportedError(ArmnnError):
    """A well-formed model asks for something that no chosen backend or parser offers."""


class NeedsSizes(UnsupportedError):
    """The model could be read if free dimensions were fixed."""


class InvalidArgumentError(ArmnnError):
    """An argument, a descriptor or an input is wrong."""


class BackendUnavailableError(ArmnnError):
    """A backend is not installed, or its hardware or driver is missing."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidArgumentError(message)
