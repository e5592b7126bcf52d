"""The walk over graphs, subgraphs and function bodies."""

from __future__ import annotations

import contextlib
import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    defs,
    helper,
)
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from ...core.errors import ArmnnError, InvalidArgumentError, ParseError, UnsupportedError
from ...core.resources import limits, over_limit
from ...graph import is_static
from ...layers import LayerType, ScatterNdDescriptor
from ..builder import CurrentNode, GraphBuilder, NeedsInputs
from ..subnetworks import UNROLLED_SHARE, Fork, cut, position
from ..values import F32, F64, Value
from . import bfloats
from .files import Locate, onnx_type_of, read_sparse, read_tensor
from .operators.control import DoesNotFit, forked
from .table import OPERATORS, UseBody

OLDEST_OPSET = 7

# What a node with absent inputs, or with attributes that contradict each other, makes an operator raise.
_MALFORMED = (TypeError, ValueError, AttributeError, LookupError, ArithmeticError)
# ONNX Runtime reads some of these as "is 1" and others as "is not 0", so no other value has a meaning.
_FLAGS = frozenset({
    "allowzero", "ceil_mode", "exclude_outside", "exclusive", "interleaved", "keepdims", "largest",
    "noop_with_empty_axes", "reverse", "select_last_index",
})  # fmt: skip


class Namespace(NamedTuple):
    values: ChainMap[str, Any]  # an initializer is a function until it is first read
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = {}  # of the function call
    prefix: str = ""
    depth: int = 0
    start: int | None = None  # the position of its first layer; None in the main graph

    def __getitem__(self, name: Any) -> Any:
        for values in self.values.maps:
            if name in values:
                if not isinstance(values[name], functools.partial):
                    return values[name]
                value = values[name]()
                if value.tensor.value is not None:  # a sparse one is layers, which may belong to a branch
                    values[name] = value
                return value
        raise ParseError(f"nothing gives the tensor {name!r}")


class GraphAttribute(NamedTuple):
    """A graph attribute. `run` adds its layers for the given inputs."""

    run: Callable[[Sequence[Any]], list[Any]]
    may_inline: Callable[[int], bool]  # so many more times


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in owner.opset_import}


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def _key(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else str(node.op_type)


def _label(node: NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


@functools.lru_cache(1024)
def _schema(op_type: str, domain: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def has_body(schema: defs.OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def _reads(node: NodeProto) -> list[str]:
    names = list(node.input)
    for graph in _subgraphs(node):
        inner = {name for inside in graph.node for name in inside.output}
        inner.update((entry.name for entry in graph.input), (tensor.name for tensor in graph.initializer))
        read = [name for inside in graph.node for name in _reads(inside)] + [y.name for y in graph.output]
        names += [name for name in read if name not in inner]
    return names


def _in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """The file's order, except that a node comes after those that it reads."""
    nodes = list(nodes)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise ParseError(f"the tensor {name!r} is written twice")
            producers[name] = index
    done: dict[int, bool] = {}
    pending = list(reversed(range(len(nodes))))
    while pending:
        index = pending[-1]
        if index not in done:
            done[index] = False
            sources = [producers[name] for name in _reads(nodes[index]) if name in producers]
            if any(done.get(source) is False for source in sources):
                raise ParseError(f"the graph has a cycle through node {_label(nodes[index])!r}")
            pending += [source for source in sources if source not in done]
        elif not done[pending.pop()]:
            done[index] = True
            yield nodes[index]


class GraphWalker:
    def __init__(self, model: ModelProto, builder: GraphBuilder, locate: Locate | None) -> None:
        self._model, self._builder, self._locate = model, builder, locate
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._inlined = -len(model.graph.node) - 1  # the main graph's own do not count

    def graph(
        self,
        graph: GraphProto,
        given: Mapping[str, Any],
        outer: Namespace,
        raw: Mapping[str, np.ndarray] = {},
    ) -> list[Any]:
        values: dict[str, Any] = {
            tensor.name: functools.partial(self._tensor, tensor, raw.get(tensor.name))
            for tensor in graph.initializer
        }
        values |= {
            sparse.values.name: functools.partial(self._sparse, sparse) for sparse in graph.sparse_initializer
        }
        scope = outer._replace(values=outer.values.new_child(values | dict(given)), depth=outer.depth + 1)
        scope = scope._replace(start=position(self._builder) if outer.depth else None)
        return self._nodes(graph.node, [output.name for output in graph.output], scope)

    def unknown_operators(self) -> list[str]:
        """A line for each operator that nothing here translates, with the nodes that use it."""
        found: dict[str, list[str]] = {}
        pending, called = [(self._model.graph.node, opsets_of(self._model))], set()
        for nodes, opsets in pending:
            for node in nodes:
                pending += [(graph.node, opsets) for graph in _subgraphs(node)]
                domain, call = _domain(node.domain), (node.domain, node.op_type, node.overload)
                opset = opsets.get(domain, 1)
                if call in self._functions and call not in called:
                    called.add(call)
                    pending.append((self._functions[call].node, opsets | opsets_of(self._functions[call])))
                if not (
                    call in called
                    or _key(node) in OPERATORS
                    or has_body(_schema(node.op_type, domain, opset))
                ):
                    found.setdefault(f"{_key(node)} (opset {opset})", []).append(repr(_label(node)))
        return [
            f"{key}: node {', '.join(names[:8])}" + (f" and {len(names) - 8} more" if len(names) > 8 else "")
            for key, names in found.items()
        ]

    def _tensor(self, tensor: Any, raw: np.ndarray | None = None) -> Value:
        if tensor.data_type == TensorProto.BFLOAT16:
            return bfloats.stored(self._builder, tensor, self._locate, raw)
        return self._builder.stored(read_tensor(tensor, self._locate, raw), name=str(tensor.name))

    def _sparse(self, sparse: Any) -> Value:
        values, coordinates = map(self._builder.stored, read_sparse(sparse, self._locate))
        zeros = values.like(0).broadcast(sparse.dims)
        return zeros.then(LayerType.ScatterNd, ScatterNdDescriptor(), coordinates, values)

    def _nodes(self, nodes: Sequence[NodeProto], results: Sequence[str], scope: Namespace) -> list[Any]:
        self._inlined += len(nodes) + 1
        if scope.depth - 1 > limits.nesting:
            raise over_limit("nesting", "functions and subgraphs nest too deeply")
        if self._inlined > limits.inlined_operators:
            raise over_limit("inlined_operators", "functions and loops expand to too many nodes")
        g, outer, nodes = self._builder, self._builder.node, list(_in_order(nodes))
        for index, node in enumerate(nodes):
            name, start = scope.prefix + _label(node), position(g)
            try:
                self._node(node, name, scope)
            except Fork as fork:
                cut(g, start)
                g.node = CurrentNode(name)
                return forked(
                    g, fork, functools.partial(self._rest, nodes[index:], results, scope), scope.start
                )
            except ArmnnError as error:
                raise _located(error, node) from None
            except _MALFORMED as error:
                raise _located(DoesNotFit(f"its inputs and attributes do not fit ({error})"), node) from error
            finally:
                g.node = outer
        return [scope[name] for name in results]

    def _rest(self, nodes: Sequence[NodeProto], results: Sequence[str], scope: Namespace) -> list[Any]:
        return self._nodes(
            nodes, results, scope._replace(values=scope.values.new_child(), depth=scope.depth + 1)
        )

    def _may_inline(self, graph: GraphProto, times: int) -> bool:
        return self._inlined + times * (len(graph.node) + 1) <= UNROLLED_SHARE * limits.inlined_operators

    def _node(self, node: NodeProto, name: str, scope: Namespace) -> None:
        domain, wanted = _domain(node.domain), [bool(output) for output in node.output]
        opset = scope.opsets.get(domain, 1)
        self._builder.node = CurrentNode(name, opset, wanted)
        function = self._functions.get((node.domain, node.op_type, node.overload))
        schema = None if function else _schema(node.op_type, domain, opset)
        if not (function or _key(node) in OPERATORS or has_body(schema)):
            raise UnsupportedError("the operator is not supported")
        inputs = [scope[source] if source else None for source in node.input]
        attributes = _resolved(node, scope)
        if schema:
            _check(schema, opset, inputs, attributes)
            inputs = _without_stray_doubles(schema, inputs)
        results = None
        if function is None and _key(node) in OPERATORS:
            stated = {key: pair for key, pair in attributes.items() if not _is_default(schema, key, pair[0])}
            keywords = {key: self._attribute(*pair, name) for key, pair in stated.items()}
            with contextlib.suppress(UseBody):
                results = bfloats.translated(OPERATORS[_key(node)], self._builder, schema, inputs, keywords)
        if results is None:
            body = function or _schema_body(schema, node, opset, inputs, attributes)
            defaults = [a.default_value for a in schema.attributes.values()] if schema else []
            given = {a.name: (a, scope) for a in (*defaults, *body.attribute_proto) if a.type} | attributes
            values = dict.fromkeys(body.input) | dict(zip(body.input, inputs, strict=False))
            opsets = {**scope.opsets, **opsets_of(body)}
            inner = Namespace(
                ChainMap(values), opsets, given, f"{name}/", scope.depth + 1, position(self._builder)
            )
            used = [output for output, keep in zip(body.output, wanted, strict=False) if keep]
            computed = dict(zip(used, self._nodes(body.node, used, inner), strict=True))
            results = [computed.get(output) for output in body.output]
        if any(wanted[len(results) :]):
            raise UnsupportedError(f"only its first {len(results)} output(s) are supported")
        scope.values.maps[0].update(zip(node.output, results, strict=False))

    def _attribute(self, attribute: AttributeProto, scope: Namespace, node_name: str) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self._tensor(attribute.t)
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            return self._sparse(attribute.sparse_tensor)
        if attribute.type == AttributeProto.GRAPH:
            names = [entry.name for entry in attribute.g.input]
            inner = scope._replace(prefix=f"{node_name}/")
            return GraphAttribute(
                lambda given: self.graph(attribute.g, dict(zip(names, given, strict=True)), inner),
                functools.partial(self._may_inline, attribute.g),
            )
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if attribute.type == AttributeProto.STRING else value


def _located(error: ArmnnError, node: NodeProto) -> ArmnnError:
    kind = DoesNotFit if isinstance(error, InvalidArgumentError) else type(error)
    located = kind(f"{_key(node)} node {_label(node)!r}: {error}")
    if isinstance(error, NeedsInputs):
        vars(located).update(vars(error))
    return located


def _resolved(node: NodeProto, scope: Namespace) -> dict[str, tuple[AttributeProto, Namespace]]:
    """Each attribute with the scope that it was written in. Those of a function call may be absent."""
    return {
        a.name: scope.attributes[a.ref_attr_name] if a.ref_attr_name else (a, scope)
        for a in node.attribute
        if not a.ref_attr_name or a.ref_attr_name in scope.attributes
    }


@functools.lru_cache(1024)
def _attribute_types(schema: defs.OpSchema) -> dict[str, int]:
    return {name: attribute.type.value for name, attribute in schema.attributes.items()}  # type: ignore[attr-defined]  # onnx's stub lacks it


@functools.lru_cache(1024)
def _defaults(schema: defs.OpSchema) -> dict[str, Any]:
    given = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: helper.get_attribute_value(value) for name, value in given.items() if value.type}


def _is_default(schema: defs.OpSchema | None, name: str, attribute: AttributeProto) -> bool:
    """Such an attribute is left out, so that one which a later opset adds is refused only if it is used."""
    return schema is not None and _defaults(schema).get(name) == helper.get_attribute_value(attribute)


def _without_stray_doubles(schema: defs.OpSchema, inputs: list[Any]) -> list[Any]:
    """Some exporters leave a constant as float64 where it must have the type of a float32 input."""
    types = [x.dtype if isinstance(x, Value) else None for x in inputs]
    if not {F32, F64} <= set(types):
        return inputs
    roles = [schema.inputs[min(slot, len(schema.inputs) - 1)] for slot in range(len(inputs))]
    singles = {role.type_str for role, dtype in zip(roles, types, strict=True) if dtype == F32}

    def is_stray(x: Any, role: Any) -> bool:
        constant = isinstance(x, Value) and x.dtype == F64 and is_static(x.tensor)
        return constant and role.is_homogeneous and role.type_str in singles

    return [x.cast(F32) if is_stray(x, role) else x for x, role in zip(inputs, roles, strict=True)]


def _check(schema: defs.OpSchema, opset: int, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
    if not schema.domain and opset < OLDEST_OPSET:
        later = _schema(schema.name, "", OLDEST_OPSET)
        if later is None or later.since_version != schema.since_version:
            raise UnsupportedError(f"opset {opset} is not supported: the oldest is {OLDEST_OPSET}")
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ParseError(f"it cannot have {len(inputs)} input(s) in opset {opset}")
    types = _attribute_types(schema)
    for name, (attribute, _) in attributes.items():
        if name not in types:
            raise ParseError(f"it has no attribute {name!r} in opset {opset}")
        if attribute.type != types[name]:
            raise ParseError(
                f"attribute {name!r} must be of type {AttributeProto.AttributeType.Name(types[name])}"
            )
        if name in _FLAGS and attribute.i not in (0, 1):
            raise ParseError(f"attribute {name!r} must be 0 or 1, not {attribute.i}")


def _type_of(value: Any) -> TypeProto:
    if not isinstance(value, Value):
        return TypeProto()
    shape = [size if isinstance(size, int) else None for size in value.shape]
    element = TensorProto.BFLOAT16 if value.is_bfloat else onnx_type_of(value.dtype)
    return helper.make_tensor_type_proto(element, shape)


def _schema_body(
    schema: Any, node: NodeProto, opset: int, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> FunctionProto:
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    versions = [*fixed, *dependent]
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in fixed:
        content = schema.get_function_with_opset_version(version)
    else:
        names = [name if value is not None else "" for name, value in zip(node.input, inputs, strict=True)]
        call = NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=node.output)
        for name, (attribute, _) in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        types = [_type_of(value).SerializeToString() for value in inputs]
        try:
            content = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), types
            )
        except (RuntimeError, InferenceError, ValidationError) as error:
            raise ParseError(str(error)) from None
    body = FunctionProto.FromString(content)
    if not body.node:
        raise UnsupportedError("its definition does not cover these inputs and attributes")
    return body
