"""`--picture`: the fields of a `Picture`, as words."""

from __future__ import annotations

import argparse
from typing import Any

from ..core.errors import InvalidArgumentError, require
from ..core.picture import Picture, checked_picture


def add_picture_argument(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--picture", nargs="*", metavar="KEY=VALUE",
        help="the model takes frames of any size, as with armnn_py.Picture: fit=letterbox colors=BGR std=255",
    )  # fmt: skip


def picture_of(args: argparse.Namespace) -> Picture | None:
    """The flags for photos give its defaults."""
    if args.picture is None:
        return None
    fields: dict[str, Any] = {"mean": args.mean, "std": args.std}
    fields |= {"fit": args.fit} if args.fit else {}
    fields |= {"model_colors": "BGR"} if args.bgr else {}
    for word in args.picture:
        key, _, fields[key] = word.partition("=")
        require(key in Picture._fields, f"--picture has no setting {key!r}; it has {list(Picture._fields)}")
    for key, kind in (("mean", float), ("std", float), ("size", int), ("padding", int)):
        if (text := fields.get(key)) is not None:
            try:
                fields[key] = kind(text) if key == "padding" else tuple(map(kind, text.split(",")))
            except ValueError:
                raise InvalidArgumentError(f"{key} takes numbers with commas between, not {text!r}") from None
    return checked_picture(Picture(**fields))


def picture_words(picture: Picture) -> str:
    """The settings as the flag takes them."""
    return " ".join(
        f"{key}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
        for key, value in picture._asdict().items()
    )
