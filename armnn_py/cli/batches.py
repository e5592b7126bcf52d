"""`run` on several photos: which they are, and the files that each one's results go to."""

from __future__ import annotations

import argparse
import glob
import os
from collections.abc import Collection
from pathlib import Path

from ..core.errors import require
from .inputs import input_words, named_word
from .options import Runnable
from .output_files import distinct_stems, is_folder
from .photos import picture_suffixes
from .terminal import log


def batch_of(
    args: argparse.Namespace, network: Runnable, suffixes: Collection[str] = ()
) -> list[tuple[str, argparse.Namespace]]:
    """Each file, and the arguments of a run on it alone. Empty if the arguments describe one run.

    A folder gives its pictures and .npy files, and those with the further `suffixes`.
    """
    words = [named_word(word, network) for word in input_words(args)]
    several = [at for at, (_, data) in enumerate(words) if _is_pattern(data) or os.path.isdir(data)]
    if len(network.inputs) == 1 and len(words) > 1:
        are_files = all(os.path.exists(data) or Path(data).suffix[1:2].isalpha() for _, data in words)
        require(are_files, f"too many inputs are given: the model takes {list(network.inputs)}")
        several = list(range(len(words)))
    else:
        require(len(several) <= 1, "only one input can be a folder of photos")
    # What an earlier run wrote into a subfolder is no input.
    targets = [path for path in (args.output, args.draw) if path]
    result_folders = {os.path.realpath(os.path.dirname(x) if "{}" in x else x) for x in targets}
    found = [each for at in several for each in _files(words[at][1], result_folders, suffixes)]
    files, stems = [file for file, _ in found], distinct_stems([name for _, name in found])
    batch = []
    for file, stem in zip(files, stems, strict=True):
        own = [word for at, word in enumerate(words) if at not in several]
        own.insert(several[0], (words[several[0]][0], file))
        changes = {
            "input": [f"{name}={data}" if name else data for name, data in own],
            "input_tensor_data": None,
            "output": path_for(args.output, stem, ".npz", "--output"),
            "draw": path_for(args.draw, stem, ".png", "--draw"),
        }
        batch.append((file, argparse.Namespace(**vars(args) | changes)))
    require(not (batch and args.write_outputs_to_file), "with several photos, --output names the files")
    written = {os.path.realpath(path) for _, each in batch for path in (each.output, each.draw) if path}
    for file in files:
        require(os.path.realpath(file) not in written, f"a result would replace the input {file}")
    for folder in {os.path.dirname(path) for path in written}:
        os.makedirs(folder, exist_ok=True)
    return batch


def _is_pattern(word: str) -> bool:
    """Windows's shells leave it to the program to expand one."""
    return "*" in word and not os.path.exists(word)


def _files(word: str, result_folders: set[str], suffixes: Collection[str]) -> list[tuple[str, str]]:
    """Gives each file with the name for its results, which for one in a subfolder includes that."""
    if _is_pattern(word):
        paths = sorted(glob.glob(word))
        found = [each for path in paths for each in _found_at(path, result_folders, suffixes)]
    else:
        found = _found_at(word, result_folders, suffixes)
    require(found, f"there are no pictures in {word}")
    return found


def _found_at(top: str, result_folders: set[str], suffixes: Collection[str]) -> list[tuple[str, str]]:
    if not os.path.isdir(top):
        return [(top, Path(top).stem)]
    readable = picture_suffixes() | {*suffixes, ".npy", ".heic"}  # the last gets an error of its own
    found, others, seen = list[Path](), list[Path](), {os.path.realpath(top), *result_folders}
    for folder, subfolders, names in os.walk(top, onerror=log.warning, followlinks=True):
        by_target = {os.path.realpath(Path(folder, x)): x for x in sorted(subfolders) if x[0] != "."}
        subfolders[:] = [name for target, name in by_target.items() if target not in seen]
        seen.update(by_target)
        for path in (Path(folder, name) for name in sorted(names) if name[0] != "."):
            (found if path.suffix.lower() in readable else others).append(path)
    if others:
        log.warning(
            "%d file(s) in %s are no pictures, and are left out, such as %s", len(others), top, others[0]
        )
    return [(str(path), str(path.relative_to(top).with_suffix(""))) for path in found]


def path_for(given: str | None, stem: str, suffix: str, flag: str) -> str | None:
    if not given:
        return None
    if "{}" in given:
        return given.replace("{}", stem)
    example = Path(given).with_name("{}" + Path(given).suffix) if not is_folder(given) else ""
    require(
        is_folder(given), f"with several photos or frames, {flag} takes a folder, or a name such as {example}"
    )
    return str(Path(given, stem + suffix))
