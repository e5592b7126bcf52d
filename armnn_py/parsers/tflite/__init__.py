"""TFLite files to networks. Each family's module registers the converters of its operators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ...core.errors import InvalidArgumentError, NeedsSizes, ParseError, UnsupportedError, require
from ...core.input_shapes import fixed_dimensions
from ...core.options import WholeSubgraph
from ...core.resources import limits
from ...core.sizes.dims import Shape, is_fixed, symbol
from ...core.tensor_info import TensorInfo
from ...graph import Tensor, graph_of
from ...network import Network
from ..builder import GraphBuilder
from ..subnetworks import Fork, add_if, branch_region, can_tell, cut, position
from ..values import I64, Value
from . import (  # noqa: F401
    control,
    detection,
    elementwise,
    indexing,
    moving,
    recurrent,
    reducing,
    rotating,
    scatter,
    spectral,
    unpooling,
    weighted,
)
from .node import BUILTIN, CUSTOM
from .reader import ModelFile, Signature, Subgraph, TensorRecord, expect, read
from .scope import Conversion, Scope
from .tensors import checked_shape

_CALLERS = {"CALL_ONCE", "IF", "STABLEHLO_COMPOSITE", "WHILE"}
_OPEN_RANK = "the rank of a SQUEEZE that names no axes depends on a free size"


def supported_operators() -> list[str]:
    """The builtin operators, then the custom ones."""
    return sorted(BUILTIN) + sorted(CUSTOM)


def parse_tflite(
    content: bytes,
    input_shapes: Mapping[str, Sequence[int | None]],
    signature: str | WholeSubgraph | None = None,
    outputs: Sequence[str] | None = None,
) -> Network:
    file = read(content)
    if isinstance(signature, WholeSubgraph):
        return convert_whole(file, signature)[0].network
    ends = named_ends(file, signature)
    ends = _cut(file, ends, outputs) if outputs else ends
    records = {name: file.subgraphs[ends.subgraph].tensors[index] for name, index in ends.inputs.items()}
    declared = _resizable({name: _declared_shape(name, x) for name, x in records.items()}, input_shapes)
    binding = fixed_dimensions(declared, input_shapes)
    shapes = {name: tuple(map(binding, shape)) for name, shape in declared.items()}
    try:
        try:
            return convert(file, ends, shapes).network
        except UnsupportedError:
            stored_ranks = all(len(shape) == len(records[name].shape) for name, shape in shapes.items())
            if not stored_ranks or all(is_fixed(*shape) for shape in shapes.values()):
                raise
        # Some graphs, such as a loop over a free axis, need sizes. They get those stored in the file.
        for name, shape in shapes.items():
            sizes = zip(shape, records[name].shape, strict=True)
            shapes[name] = tuple(size if is_fixed(size) else stored for size, stored in sizes)
        return convert(file, ends, shapes).network
    except NeedsSizes as error:
        free = not all(is_fixed(*shape) for shape in shapes.values())
        raise NeedsSizes(f"{error}: pass input_shapes" if free else f"{error}, but data decides it") from None
    except InvalidArgumentError as error:
        raise (error if input_shapes else ParseError(str(error))) from None


def _cut(file: ModelFile, ends: Signature, names: Sequence[str]) -> Signature:
    """Leaves the operators that these tensors need, and those without outputs, which change variables."""
    subgraph = file.subgraphs[ends.subgraph]
    indices = {tensor.name: index for index, tensor in enumerate(subgraph.tensors)} | ends.outputs
    for name in names:
        require(name in indices, f"outputs names {name!r}, but the model has no such tensor")
    needed, kept = {indices[name] for name in names}, []
    for operator in reversed(subgraph.operators):
        if not operator.outputs or needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    subgraph.operators[:] = reversed(kept)
    return ends._replace(outputs={name: indices[name] for name in names})


def _declared_shape(name: str, record: TensorRecord) -> Shape:
    shape, marks = checked_shape(record), record.shape_signature
    marks = marks if len(marks) == len(shape) else shape
    return tuple(symbol(f"{name}[{axis}]") if marks[axis] < 0 else size for axis, size in enumerate(shape))


def _resizable(declared: dict[str, Shape], given: Mapping[str, Sequence[int | None]]) -> dict[str, Shape]:
    """As through the Interpreter, the caller may give an input any shape."""
    result = dict(declared)
    for name, shape in declared.items():
        if isinstance(given, Mapping) and isinstance(wanted := given.get(name), tuple | list):
            kept = len(wanted) == len(shape)
            result[name] = tuple(
                shape[axis] if kept and size is None else symbol(f"{name}[{axis}]")
                for axis, size in enumerate(wanted)
            )
    return result


def named_ends(file: ModelFile, key: str | None) -> Signature:
    """A signature's inputs and outputs in the subgraph's order; any others have their tensor's name."""
    if key is None:
        default = next(iter(file.signatures.values()), Signature(0, {}, {}))
        signature = file.signatures.get("serving_default", default)
    else:
        known = isinstance(key, str) and key in file.signatures
        require(known, f"there is no signature {key!r}; the file has {list(file.signatures)}")
        signature = file.signatures[key]
    subgraph = file.subgraphs[signature.subgraph]
    expect(
        set(signature.inputs.values()) <= set(subgraph.inputs), "a signature's input is not its subgraph's"
    )
    return Signature(
        signature.subgraph,
        _named(subgraph, subgraph.inputs, signature.inputs),
        _named(subgraph, subgraph.outputs, signature.outputs),
    )


def _named(subgraph: Subgraph, indices: list[int], given: dict[str, int]) -> dict[str, int]:
    """A name for each entry. A tensor that is listed again takes its next alias, or else gets a new name."""
    aliases: dict[int, list[str]] = {index: [] for index in (*indices, *given.values())}
    for name, index in given.items():
        aliases[index].append(name)
    result: dict[str, int] = {}
    for index in indices:
        own = subgraph.tensors[index].name or f"tensor_{index}"
        while own in result or own in given:
            own += f"_{index}"
        result[aliases[index].pop(0) if aliases[index] else own] = index
    return result | given


def convert(file: ModelFile, ends: Signature, shapes: Mapping[str, Shape]) -> Scope:
    """Converts one subgraph. Every shape is inferred from the inputs'; the file's others are not trusted."""
    _refuse_unknown_operators(file, ends.subgraph)
    conversion = Conversion(file)
    scope, network = Scope(conversion, ends.subgraph), conversion.network
    for name, index in ends.inputs.items():
        expect(index not in scope.values, f"tensor {index} is an input twice")
        scope.values[index] = network.add_input(name, TensorInfo(shapes[name], scope.element(index)))
    for name, result in zip(ends.outputs, _results(scope, ends), strict=True):
        network.add_output(name, result)
    conversion.store_states()
    from .metadata import describe  # with `flatbuffers`, which a board lacks

    graph_of(network).description = describe(file, ends)
    return scope


def convert_whole(file: ModelFile, whole: WholeSubgraph) -> tuple[Scope, dict[str, int]]:
    """Also gives the outputs by name. Names have the index, since the file's own may be empty or repeat."""
    subgraph = file.subgraphs[whole.number]

    def named(indices: Iterable[int]) -> dict[str, int]:
        return {f"{subgraph.tensors[index].name} (tensor {index})": index for index in indices}

    inputs, shapes = named(subgraph.inputs), {}
    for (name, index), shape in zip(inputs.items(), whole.shapes, strict=True):
        checked_shape(subgraph.tensors[index]._replace(shape=tuple(size or 0 for size in shape)))
        shapes[name] = tuple(symbol(f"{name}[{k}]") if size is None else size for k, size in enumerate(shape))
    scope = convert(file, Signature(whole.number, inputs, {}), shapes)
    wanted = [*subgraph.outputs, *(scope.values if whole.keeps_all else ())]
    wanted += [k for x in file.signatures.values() if x.subgraph == whole.number for k in x.outputs.values()]
    outputs = {name: index for name, index in named(wanted).items() if name not in inputs}
    for name, index in outputs.items():
        scope.network.add_output(name, scope.tensor(index))
    return scope, outputs


def _results(scope: Scope, ends: Signature) -> list[Tensor]:
    """If a free size decides a rank, the subgraph becomes an If with a branch for each case."""
    conversion, g, inputs = scope.conversion, GraphBuilder(scope.network), dict(scope.values)
    start = position(g)
    try:
        scope.convert_operators()
        return [scope.tensor(index) for index in ends.outputs.values()]
    except Fork as fork:
        key: Any = fork.key
    cut(g, start)
    if len(conversion.assumed) >= limits.nesting or not (ends.outputs and can_tell(g, [key])):
        raise NeedsSizes(_OPEN_RANK)

    def branch(truth: bool) -> list[Value]:
        conversion.count_inlined(scope.subgraph)
        conversion.assumed[key], again = truth, Scope(conversion, ends.subgraph)
        again.values.update(inputs)
        try:
            return [Value(g, y) for y in _results(again, ends)]
        finally:
            del conversion.assumed[key]

    regions = [branch_region(g, partial(branch, truth), InvalidArgumentError) for truth in (True, False)]
    if conversion.states:
        raise NeedsSizes(_OPEN_RANK)
    g.node = g.node._replace(name="SQUEEZE")
    return [y.tensor for y in add_if(g, g.constant(key, I64).ne(0), regions)]


def _refuse_unknown_operators(file: ModelFile, first: int) -> None:
    subgraphs = [file.subgraphs[first]]
    if any(operator.name in _CALLERS for operator in subgraphs[0].operators):
        entries = {first, *(signature.subgraph for signature in file.signatures.values())}
        subgraphs += [subgraph for index, subgraph in enumerate(file.subgraphs) if index not in entries]
    unknown: dict[str, list[int]] = {}
    for subgraph in subgraphs:
        for place, operator in enumerate(subgraph.operators):
            if operator.name not in (CUSTOM if operator.is_custom else BUILTIN):
                unknown.setdefault(operator.name, []).append(place)
    if not unknown:
        return
    listed = ", ".join(
        f"{name} (operator {positions[0]}{f' and {len(positions) - 1} more' if positions[1:] else ''})"
        for name, positions in unknown.items()
    )
    message = f"the model has TFLite operators that are not supported: {listed}"
    if "edgetpu-custom-op" in unknown:
        message += ". It was compiled for the Edge TPU: load the model that the Edge TPU compiler was given"
    if any(name.startswith("Flex") for name in unknown):
        message += ". Flex operators need TensorFlow: convert the model again without SELECT_TF_OPS"
    raise UnsupportedError(message)
