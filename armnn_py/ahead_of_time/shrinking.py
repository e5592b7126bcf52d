"""Makes a compiled file small, by giving its blobs recipes. Each saving costs a little time at every load.

So the weights are left as they are while they take little more than the model does, and code and tables
get the slower compression only where the quicker one is not enough.
"""

from __future__ import annotations

import lzma
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

from ..backend.weights import Derivation
from ..core.recipes import Step, follow
from ..storing.container import TEXT, Blobs, Recipe
from .narrowing import narrow_forms

_WEIGHTS_ALLOWED, _FILE_ALLOWED = 1.1, 1.4  # times the model's size
_TABLES_ALLOWED = 192 << 10  # bytes, however small the model
_WORTH_A_RECIPE, _WORTH_COMPRESSING = 0.9, 0.75  # the share of the bytes that may be left
_RECIPE_BYTES = 64  # that one takes in the index
_SMALLEST_NARROWED, _SMALLEST_WEIGHTS = 2 << 10, 128 << 10  # bytes
_LARGEST_BUNDLE = 32 << 20  # bytes, which a load holds for a moment
_SAMPLES, _SAMPLE_BYTES = 8, 4096
_OF_TABLES = np.int32, np.int64, TEXT  # the types of tables and code


class _Form(NamedTuple):
    """An array that is stored, and the steps from it to another."""

    source: np.ndarray
    steps: Sequence[Step] = ()

    @property
    def operands(self) -> list[np.ndarray]:
        return [x for step in self.steps for x in step if isinstance(x, np.ndarray)]

    @property
    def added_bytes(self) -> float:
        return _RECIPE_BYTES * bool(self.steps) + sum(x.nbytes * _compressed_share(x) for x in self.operands)

    @property
    def bytes(self) -> float:
        return self.source.nbytes + self.added_bytes


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _compressed_share(array: np.ndarray) -> float:
    """An estimate, from parts all over it."""
    data = _bytes_of(array)
    starts = range(0, data.size, max(data.size // _SAMPLES, _SAMPLE_BYTES))
    sample = b"".join(data[start : start + _SAMPLE_BYTES].tobytes() for start in starts)
    return min(len(zlib.compress(sample, 1)) / max(len(sample), 1), 1)


def _is_compressible(array: np.ndarray) -> bool:
    """A kernel's code may be so only beside its twin's."""
    return array.dtype == TEXT or _compressed_share(array) < _WORTH_COMPRESSING


def _verified(form: _Form, wanted: np.ndarray) -> _Form | None:
    """Follows the recipe as a load will. Elements that differ get the difference of their bits added."""
    kind = wanted.itemsize if wanted.dtype.kind in "iuf" else 1
    try:
        got, right = _bytes_of(follow(form.steps, _bytes_of(form.source), wanted.nbytes)), _bytes_of(wanted)
    except ValueError:
        return None
    if np.array_equal(got, right):
        return form
    lacking = right.view(f"i{kind}") - got.view(f"i{kind}")
    if np.array_equal(lacking, small := lacking.astype(np.int8)):
        lacking = small
    return _Form(form.source, [*form.steps, ("view", f"int{8 * kind}", [lacking.size]), ("add", lacking)])


def _narrowest(array: np.ndarray) -> _Form:
    if array.nbytes < _SMALLEST_NARROWED:
        return _Form(array)
    with np.errstate(all="ignore"):
        forms = [_verified(_Form(*each), array) for each in narrow_forms(array)]
    worthy = [form for form in forms if form and form.bytes < _WORTH_A_RECIPE * array.nbytes]
    return min(worthy, key=lambda form: form.bytes, default=_Form(array))


def _families(
    blobs: Blobs, derivations: Sequence[Derivation]
) -> Iterator[tuple[np.ndarray, dict[int, Sequence[Step]]]]:
    """Each constant, with the blobs that were made from it, and how. Equal constants count as one."""
    by_id, seen = {id(each.array): each for each in derivations}, set[int]()
    sources, numbers = Blobs(), dict[int, int]()  # by a source's id: a `Weight` is unpacked only once
    families: dict[int, dict[int, Sequence[Step]]] = defaultdict(dict)
    for array, source, steps in derivations:
        if (number := blobs.number_of(array)) is None or number in seen:
            continue
        seen.add(number)
        while earlier := by_id.get(id(source)):
            source, steps = earlier.source, [*earlier.steps, *steps]
        if id(source) not in numbers:
            numbers[id(source)] = sources.add(np.asarray(source))
        families[numbers[id(source)]][number] = steps
    return ((sources.arrays[source], members) for source, members in families.items())


class _Shrinker:
    def __init__(self, blobs: Blobs, readers: Iterable[Iterable[int]], packed: Iterable[np.ndarray]) -> None:
        self._blobs = blobs
        self._readers: dict[int, set[int]] = defaultdict(set)  # of a blob: the builds that need it
        for reader, numbers in enumerate(readers):
            for number in numbers:
                self._readers[number].add(reader)
        self._weights = {number for number in map(blobs.number_of, packed) if number is not None} | {
            number
            for number, array in enumerate(blobs.arrays)
            if array.nbytes >= _SMALLEST_WEIGHTS and array.dtype not in _OF_TABLES
        }

    def _stored(self) -> list[int]:
        return [number for number in range(len(self._blobs.arrays)) if number not in self._blobs.recipes]

    def _size(self, numbers: Iterable[int]) -> int:
        return sum(self._blobs.arrays[number].nbytes for number in numbers)

    @property
    def weight_bytes(self) -> float:
        """Small arrays and the recipes' operands count as they will be, compressed with the tables."""
        others = [self._blobs.arrays[k] for k in self._stored() if k not in self._weights]
        compressed = sum(x.nbytes * _compressed_share(x) for x in others if x.dtype not in _OF_TABLES)
        return self._size(self._weights.difference(self._blobs.recipes)) + compressed

    def _leads_to(self, number: int | None, goal: int) -> bool:
        recipe = None if number is None else self._blobs.recipes.get(number)
        return number == goal or bool(recipe and any(self._leads_to(x, goal) for x in recipe.needs))

    def _derive(self, number: int, form: _Form) -> int:
        """Gives the blob that is stored in its place, which is itself if the recipe would go in a circle."""
        blobs = self._blobs
        if any(self._leads_to(blobs.number_of(x), number) for x in (form.source, *form.operands)):
            return number

        def added(array: np.ndarray) -> int:
            self._readers[new := blobs.add(array)] |= self._readers[number]
            return new

        def plain(x: Any) -> Any:
            return {"array": [added(x), x.dtype.name, x.shape]} if isinstance(x, np.ndarray) else x

        steps = [tuple(map(plain, step)) for step in form.steps]
        blobs.recipes[number] = Recipe(self._size([number]), source := added(form.source), steps)
        return source

    def store_once(self, derivations: Sequence[Derivation]) -> None:
        """Packings give way to the constant that they were made from, and constants to their narrow forms."""
        blobs, settled = self._blobs, set[int]()
        for source, members in _families(blobs, derivations):
            narrow, own = _narrowest(source), blobs.number_of(source)
            forms = {
                k: _verified(_Form(source, steps), blobs.arrays[k])
                for k, steps in members.items()
                if k != own
            }
            kept = {k: x for k, x in forms.items() if x and x.added_bytes < _WORTH_A_RECIPE * self._size([k])}
            cost = sum(form.added_bytes for form in kept.values()) + (narrow.bytes if own is None else 0)
            if cost < _WORTH_A_RECIPE * self._size(kept):
                self._weights.update(self._derive(number, form) for number, form in kept.items())
                if narrow.steps and (wide := blobs.add(source)) not in blobs.recipes:
                    self._weights.add(self._derive(wide, narrow))
            if not narrow.steps:
                settled.update(members)
        for number in set(self._stored()) - settled:
            if (narrow := _narrowest(blobs.arrays[number])).steps:
                self._weights.add(self._derive(number, narrow))

    def compress_weights(self, allowed: float) -> None:
        """Those of few values, such as 4-bit codes that take a byte each, or sparse ones."""
        excess = self.weight_bytes - allowed
        stored = self._weights.difference(self._blobs.recipes) if excess > 0 else ()
        for share, number in sorted((_compressed_share(self._blobs.arrays[k]), k) for k in stored):
            if excess <= 0 or share > _WORTH_COMPRESSING:
                break
            data = self._blobs.contents[number]
            small = min(
                (_deflated(data, 1, x) for x in (zlib.Z_DEFAULT_STRATEGY, zlib.Z_HUFFMAN_ONLY)), key=len
            )
            self._weights.add(self._derive(number, _Form(small, [("zlib", data.size)])))
            excess -= data.size - small.size

    def compress_tables(self, allowed: float) -> None:
        """With zlib, each build unpacks only what it needs. xz finds what the builds have nearly alike."""
        blobs, stored = self._blobs, self._stored()
        tables = [k for k in stored if k not in self._weights and _is_compressible(blobs.arrays[k])]
        tables.sort(key=lambda k: (blobs.arrays[k].dtype.str, blobs.arrays[k].ndim, blobs.arrays[k].nbytes))
        by_readers: dict[frozenset[int], list[int]] = defaultdict(list)
        for number in tables:
            by_readers[frozenset(self._readers[number])].append(number)
        method, bundles = "zlib", self._bundles(by_readers.values(), _deflated)
        room = max(allowed - self._size(stored) + self._size(tables), _TABLES_ALLOWED)
        if sum(small.size for _, small in bundles) > room:
            method, bundles = "xz", self._bundles([tables], _as_xz)
        for members, small in bundles:
            whole = Recipe(self._size(members), blobs.add(small), [(method, self._size(members))])
            if len(members) == 1:
                blobs.recipes[members[0]] = whole
                continue
            blobs.recipes[bundle := blobs.add(np.concatenate([blobs.contents[k] for k in members]))] = whole
            sizes = [self._size([number]) for number in members]
            for number, size, start in zip(members, sizes, accumulate(sizes, initial=0), strict=False):
                blobs.recipes[number] = Recipe(size, bundle, [("view", "uint8", [size], [1], start)])

    def _bundles(
        self, groups: Iterable[list[int]], compress: Callable[[np.ndarray], np.ndarray]
    ) -> list[tuple[list[int], np.ndarray]]:
        """The blobs of each bundle, and its compressed bytes. A large group gives several."""
        bundles: list[list[int]] = []
        for group in groups:
            ends = accumulate(self._size([number]) for number in group)
            parts = {number: end // _LARGEST_BUNDLE for number, end in zip(group, ends, strict=True)}
            bundles += [list(part) for _, part in groupby(group, parts.get)]
        return [(x, compress(np.concatenate([self._blobs.contents[k] for k in x]))) for x in bundles]


def _deflated(data: np.ndarray, level: int = 6, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> np.ndarray:
    compressor = zlib.compressobj(level, strategy=strategy)
    return np.frombuffer(compressor.compress(data.data) + compressor.flush(), np.uint8)


def _as_xz(data: np.ndarray) -> np.ndarray:
    settings = {"id": lzma.FILTER_LZMA2, "preset": 3, "dict_size": min(max(data.size, 4096), 8 << 20)}
    return np.frombuffer(lzma.compress(data.data, check=lzma.CHECK_NONE, filters=[settings]), np.uint8)


def shrink(
    blobs: Blobs, index: Mapping[str, Any], derivations: Sequence[Derivation], model_bytes: int
) -> None:
    readers = [build["blobs"] for build in index["builds"]]
    shrinker = _Shrinker(blobs, readers, [each.array for each in derivations])
    if shrinker.weight_bytes > _WEIGHTS_ALLOWED * model_bytes:
        shrinker.store_once(derivations)
        shrinker.compress_weights(_WEIGHTS_ALLOWED * model_bytes)
    shrinker.compress_tables(_FILE_ALLOWED * model_bytes)
