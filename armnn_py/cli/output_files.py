"""Where `run` saves what."""

from __future__ import annotations

import argparse
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import InvalidArgumentError, require
from .options import split_commas
from .outcome import Outcome
from .terminal import json_text

if TYPE_CHECKING:
    from PIL import Image

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm", ".ppm", ".avif")
_WITH_PALETTE = (".png", ".bmp", ".tif", ".tiff", ".gif")


def write_files(arrays: dict[str, np.ndarray], outcome: Outcome, args: argparse.Namespace) -> list[str]:
    """Gives their names."""
    drawings, written = [args.draw] if args.draw else [], []
    if args.output and is_picture(args.output) and outcome.is_detection:
        drawings.append(args.output)
    else:
        written = write_arrays(arrays, args, outcome)
    for path in drawings:
        require(is_picture(path), f"--draw writes a picture, such as a .png or a .jpg, not {path}")
        _save_picture(outcome.drawn(), path)
    return written + drawings


def write_arrays(
    arrays: dict[str, np.ndarray], args: argparse.Namespace, outcome: Outcome | None = None
) -> list[str]:
    """With an `outcome`, they may also become pictures."""
    if arrays and args.output and args.output.lower().endswith(".npz"):
        _save_archive(arrays, args.output)
        return [args.output]
    if not (arrays and (args.output or args.write_outputs_to_file)):
        return []
    paths = _paths_for(list(arrays), args.output) if args.output else split_commas(args.write_outputs_to_file)
    advice = "; for a picture, --output-name picks one, and --boxes reads a detector's" * any(
        map(is_picture, paths)
    )
    require(
        len(paths) == len(arrays), f"{len(arrays)} output(s) need as many files, a .npz or a folder{advice}"
    )
    for path, (name, array) in zip(paths, arrays.items(), strict=True):
        if outcome and is_picture(path):
            _save_picture(outcome.picture(name), path)
        else:
            _save_array(array, path)
    return paths


def is_picture(path: str) -> bool:
    return Path(path).suffix.lower() in _PICTURES and not Path(path).is_dir()


def is_folder(path: str) -> bool:
    return not Path(path).suffix or Path(path).is_dir()


def distinct_stems(names: Sequence[str]) -> list[str]:
    """Fit for file names, also where case is ignored."""
    stems = [re.sub(r"[^\w-]", "_", name)[-100:] for name in names]
    unique = len({stem.lower() for stem in stems}) == len(stems)
    return stems if unique else [f"{number}_{stem}" for number, stem in enumerate(stems)]


def _save_picture(image: Image.Image, path: str) -> None:
    keeps = image.mode != "P" or Path(path).suffix.lower() in _WITH_PALETTE
    try:
        (image if keeps else image.convert("RGB")).save(path)
    except (KeyError, ValueError) as error:
        raise InvalidArgumentError(f"the picture {path} cannot be written: {error}") from None


def _paths_for(names: Sequence[str], output: str) -> list[str]:
    """One for each output: the file itself, or files in the folder."""
    if not is_folder(output):
        return [output]
    Path(output).mkdir(parents=True, exist_ok=True)
    return [str(Path(output, stem + ".npy")) for stem in distinct_stems(names)]


def _save_archive(arrays: dict[str, np.ndarray], path: str) -> None:
    with zipfile.ZipFile(path, "w") as archive:  # `savez` takes names as keywords, beside its own
        for name, array in arrays.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as file:
                np.save(file, array)


def _save_array(array: np.ndarray, path: str) -> None:
    suffix = Path(path).suffix.lower()
    digits = {2: "%.9g", 4: "%.9g", 8: "%.17g"}[array.itemsize] if array.dtype.kind == "f" else "%d"
    if suffix == ".npy":
        with open(path, "wb") as file:
            np.save(file, array)
    elif suffix == ".json":
        Path(path).write_text(json_text(array), "utf-8")
    elif suffix == ".csv":
        np.savetxt(
            path,
            array.reshape(-1, array.shape[-1]) if array.ndim and array.size else array.ravel(),
            digits,
            ",",
        )
    else:
        np.savetxt(path, array.reshape(1, -1), digits)
