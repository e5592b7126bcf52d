"""Packages as JSON and blobs. docs/compiled-files.md describes the form, which is stored data."""

from __future__ import annotations

import functools
import json
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..backend.workload import Label
from ..core.description import Audio, Description, DetectionOutputs, Normalization
from ..core.options import Options
from ..core.picture import Picture
from ..core.sizes import dims
from ..core.sizes.formulas import Formulas, Table
from ..core.tensor_info import DataType, TensorInfo
from ..core.tuples import NamedTuple
from ..runtime.package import CompiledNetwork, LazyPlanner, Outline, Package
from ..runtime.plan import ArenaBlock, Constant, Operation, Plan
from .forms import form_of

if TYPE_CHECKING:
    from ..backend.base import Backend

AddBlob: TypeAlias = Callable[[np.ndarray | bytes], int]  # gives its number
GetBlob: TypeAlias = Callable[[int], np.ndarray]


@functools.cache
def _records(backend_id: str, scripts: bool) -> dict[str, tuple[type, list[str]]]:
    """By name: a type, and the fields that it is made from. Changing one is a new version of the format."""
    records = {
        "Outline": (Outline, "inputs outputs initial_state script"),
        "Description": (
            Description,
            "metadata header axis_names defaults normalizations sounds labels detector damage picture",
        ),
        "Picture": (Picture, "fit colors mean std filter model_colors padding input size"),
        "Normalization": (Normalization, "mean std"),
        "Audio": (Audio, "rate channels"),
        "DetectionOutputs": (DetectionOutputs, "boxes classes scores found order class_count"),
        "Plan": (Plan, "symbols formulas memories blocks operations inputs outputs has_peaks"),
        "Block": (ArenaBlock, "info memory start end"),
        "Constant": (Constant, "info value"),
        "Operation": (Operation, "backend label inputs outputs executable"),
        "Label": (Label, "event layers"),
        "Formulas": (Formulas, "atoms results ranges guards"),
        "Table": (Table, "fixed positions picks factors formulas"),
        "Atom": (dims.Atom, "function arguments"),
        **form_of(backend_id).RECORDS,
    }
    if scripts:
        from ..runtime import script

        records |= {
            "Script": (script.Script, "start actions results"),
            "RunStage": (script.RunStage, "stage reads writes fixed"),
            "Free": (script.Free, "slots"),
            "Measure": (script.Measure, "what source target"),
            "ReadSize": (script.ReadSize, "source axis target"),
            "ComputeSize": (script.ComputeSize, "size sources target"),
            "Cut": (script.Cut, "source axis size target"),
            "Branch": (script.Branch, "what branches reads writes"),
            "Repeat": (script.RunLoop, "what body carried reads writes rows symbols"),
        }
    return {name: (kind, fields.split()) for name, (kind, fields) in records.items()}


class StoredNetwork(NamedTuple):
    outline: Outline
    plans: tuple[tuple[Plan, ...], ...]
    general: tuple[Any, ...] = ()  # each stage's; see `Plans.general`

    def compiled(self, planner: LazyPlanner, backends: Mapping[str, Backend]) -> CompiledNetwork:
        network = CompiledNetwork(self.outline, self.plans, planner, backends)
        for plans, general in zip(network.stages, self.general, strict=False):
            plans.general = general
        return network


def encoded(package: Package, add: AddBlob, level: int) -> bytes:
    names = {
        kind: (name, fields) for name, (kind, fields) in _records(package.options.backends[0], True).items()
    }
    numbering, shared = dims.Numbering(), dict[Any, Any]()
    as_data = getattr(form_of(package.options.backends[0]), "as_data", None)

    def plain(value: Any) -> Any:
        kind = type(value)
        if kind in (int, str, float, bool) or value is None:
            return value
        if kind in (tuple, list):
            return [x if type(x) is int else plain(x) for x in value]
        if kind is Operation and as_data:
            value = value._replace(executable=as_data(value.executable, shared))
        if kind in names:
            name, fields = names[kind]
            return {name: [plain(getattr(value, field)) for field in fields]}
        if isinstance(value, np.ndarray):
            form = ["uint8", [value.nbytes]] if value.dtype.names else [value.dtype.name, value.shape]
            return {"array": [add(value), *form]}
        if isinstance(value, TensorInfo):
            return {"info": plain([value.shape, value.data_type.name, *(value.quantization or ())])}
        if isinstance(value, dims.Dim):
            return {"size": plain(numbering.plain(value))}
        if isinstance(value, Mapping):
            return {"map": plain(list(value.items()))}
        if isinstance(value, CompiledNetwork):
            stages = list(value.stages)
            return {"network": plain([value.outline, [x.all for x in stages], [x.general for x in stages]])}
        if isinstance(value, StoredNetwork):
            return {"network": plain(list(value))}
        return {"bytes": [add(value)]} if kind is bytes else value.item()

    placement = [x if type(x) is tuple else (x.name, x.layer_type.name, x.backend) for x in package.placement]
    fields = package.network, package.description, placement, dict(package.derived), dict(package.notes)
    return zlib.compress(json.dumps(plain(fields), separators=(",", ":")).encode(), level)


def decoded(content: Any, get: GetBlob, planner: LazyPlanner, options: Options) -> Package:
    text, backend_id = zlib.decompress(content), options.backends[0]
    records, form = _records(backend_id, b'{"Script":' in text), form_of(backend_id)
    adopted = functools.partial(form.adopted, options=options.backend_options)
    makers: dict[str, Any] = {name: kind for name, (kind, _) in records.items()} | {
        "array": functools.cache(lambda number, dtype, shape: get(number).view(dtype).reshape(shape)),
        "bytes": functools.cache(lambda number: get(number).tobytes()),
        "info": functools.cache(lambda shape, name, *rest: TensorInfo(shape, DataType[name], *rest)),
        "size": dims.Numbering().size,
        "dim": lambda *terms: dims.from_terms(([a for a, n in m for _ in range(n)], f) for m, f in terms),
        "map": lambda *items: dict(items),
        "network": StoredNetwork,
        "Operation": lambda *fields: Operation._make([*fields[:4], adopted(fields[4]), None]),
    }

    def as_tuple(values: list[Any]) -> tuple[Any, ...]:
        return tuple([as_tuple(x) if type(x) is list else x for x in values])

    def record(entry: dict[str, list[Any]]) -> Any:
        ((name, fields),) = entry.items()
        return makers[name](*as_tuple(fields))

    network, description, placement, derived, notes = as_tuple(json.loads(text, object_hook=record))
    backends = {backend_id: form.stand_in(options.backend_options)}
    return Package(network.compiled(planner, backends), description, placement, derived, notes, options)
