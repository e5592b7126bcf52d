"""What a layer type is, apart from any backend: its descriptor, arity, shape rule and type rule."""

from __future__ import annotations

import dataclasses
import enum
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..core.sizes.dims import FORMULAS, Binding, shapes_may_equal
from ..core.tensor_info import TensorInfo
from .layer_type import LayerType

Infos: TypeAlias = Sequence[TensorInfo]
TypeRule: TypeAlias = Callable[[Any, Infos, Infos], Iterable[str]]  # gives every reason for refusal
ShapeRule = TypeVar("ShapeRule", bound=Callable[..., TensorInfo | Infos])
MANY = 1 << 20


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


def _whole(value: Any) -> Any:
    """An entry of a list of sizes, axes or descriptors. Booleans, which numpy refuses, become integers."""
    if type(value) is int or isinstance(value, (*FORMULAS, Descriptor)):
        return value
    return tuple(map(_whole, value)) if isinstance(value, tuple) else int(operator.index(value))


def _bound(value: Any, binding: Binding) -> Any:
    return tuple(_bound(item, binding) for item in value) if isinstance(value, tuple) else binding(value)


@dataclass(frozen=True, eq=False, repr=False)
class Descriptor:
    """A layer's parameters. Lists become tuples, and a field takes its default's type."""

    def __post_init__(self) -> None:
        for name, field in self.__dataclass_fields__.items():
            value, default = getattr(self, name), field.default
            if value is default:
                continue
            value = _plain(value)
            kinds: Any = {int: (int, *FORMULAS), float: (int, float, *FORMULAS)}.get(
                type(default), type(default)
            )
            if isinstance(default, enum.Enum | int | float | tuple) and not isinstance(value, kinds):
                raise InvalidArgumentError(
                    f"{type(self).__name__}.{name} takes a {type(default).__name__}, not {value!r}"
                )
            try:
                object.__setattr__(self, name, _whole(value) if type(default) in (int, tuple) else value)
            except TypeError:
                raise InvalidArgumentError(f"{type(self).__name__}.{name} cannot hold {value!r}") from None

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(self) is type(other) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__dataclass_fields__)
        return f"{type(self).__name__}({fields})"

    def _bind(self, binding: Binding) -> Self:
        """This descriptor with its free dimensions replaced by their values."""
        bound = {name: _bound(value, binding) for name, value in vars(self).items()}
        return self if bound == vars(self) else dataclasses.replace(self, **bound)


@dataclass(eq=False, repr=False)
class Definition:
    layer_type: LayerType
    descriptor_type: type[Descriptor] | None
    shape_rule: Callable[..., TensorInfo | Infos]
    type_rule: TypeRule
    input_counts: tuple[int, int]
    output_count: int | None  # None: the shape rule says
    known_inputs: Callable[[Any], Sequence[int]]  # slots whose values the shape rule reads
    needs_known: bool  # false: the shape rule only checks those values, if they are known
    per_axis_inputs: Sequence[int]
    per_axis_output: bool
    any_output_shape: bool  # the type rule compares element counts instead
    spells: Callable[[Any], tuple[LayerType, Descriptor | None]] | None

    def checked_descriptor(self, descriptor: Descriptor | None) -> Any:
        """The given descriptor, or the default one."""
        if descriptor is None:
            return self._default_descriptor()
        if self.descriptor_type is None or not isinstance(descriptor, self.descriptor_type):
            wanted = f"a {self.descriptor_type.__name__}" if self.descriptor_type else "no descriptor"
            raise InvalidArgumentError(f"takes {wanted}, not a {type(descriptor).__name__}")
        return descriptor

    def _default_descriptor(self) -> Descriptor | None:
        try:
            return self.descriptor_type() if self.descriptor_type else None
        except TypeError as error:
            raise InvalidArgumentError("needs a descriptor") from error

    def count_errors(self, inputs: int, outputs: int | None = None) -> list[str]:
        errors = []
        least, most = self.input_counts
        if not least <= inputs <= most:
            wanted = least if least == most else f"{least} or more" if most == MANY else f"{least} to {most}"
            errors.append(f"takes {wanted} input(s), found {inputs}")
        if None not in (outputs, self.output_count) and outputs != self.output_count:
            errors.append(f"gives {self.output_count} output(s), found {outputs}")
        return errors

    def infer(
        self, descriptor: Any, inputs: Infos, value_of: Callable[[int], np.ndarray | None]
    ) -> list[TensorInfo]:
        """Validates the layer and gives its outputs. `value_of(slot)` is None for run-time data."""
        if errors := self.count_errors(len(inputs)):
            raise InvalidArgumentError(errors[0])
        known = {}
        for slot in self.known_inputs(descriptor):
            known["known"] = value_of(slot)
            missing = self.needs_known and known["known"] is None
            require(not missing, f"input {slot} must be a constant or computed from shapes")
        outputs = self.shape_rule(descriptor, *inputs, **known)
        return [outputs] if isinstance(outputs, TensorInfo) else list(outputs)

    def accepts_shape(self, inferred: TensorInfo, declared: TensorInfo) -> bool:
        # Arm NN has no rank 0 and writes [1] in its place.
        scalar = inferred.shape == () and declared.shape == (1,)
        return scalar or shapes_may_equal(inferred.shape, declared.shape)

    def type_errors(self, descriptor: Any, inputs: Infos, outputs: Infos) -> list[str]:
        errors = list(self.type_rule(descriptor, inputs, outputs))
        errors += [
            f"input {slot} cannot be quantized per axis"
            for slot, info in enumerate(inputs)
            if info.axis is not None and slot not in self.per_axis_inputs
        ]
        if not self.per_axis_output and any(info.axis is not None for info in outputs):
            errors.append("the output cannot be quantized per axis")
        return errors


DEFINITIONS: dict[LayerType, Definition] = {}


def define(
    layer_type: LayerType,
    descriptor_type: type[Descriptor] | None = None,
    *,
    types: TypeRule,
    inputs: int | tuple[int, int] = 1,
    outputs: int | None = 1,
    known_inputs: Callable[[Any], Sequence[int]] = lambda descriptor: (),
    needs_known: bool = True,
    per_axis_inputs: Sequence[int] = (),
    per_axis_output: bool = False,
    any_output_shape: bool = False,
) -> Callable[[ShapeRule], ShapeRule]:
    """Registers a shape rule, `rule(descriptor, *input_infos)`, as the definition of a layer type.

    The value of the slot that `known_inputs` names arrives as the keyword `known`.
    """

    def register(rule: ShapeRule) -> ShapeRule:
        counts = (inputs, inputs) if isinstance(inputs, int) else inputs
        DEFINITIONS[layer_type] = Definition(
            layer_type, descriptor_type, rule, types, counts, outputs, known_inputs, needs_known,
            per_axis_inputs, per_axis_output, any_output_shape, spells=None,
        )  # fmt: skip
        return rule

    return register


def define_spelling(
    layer_type: LayerType,
    descriptor_type: type[Descriptor] | None,
    target: LayerType,
    translate: Callable[[Any], Descriptor | None],
) -> None:
    """Defines a layer type as another spelling of `target`, so that it needs no kernels of its own."""
    meaning = DEFINITIONS[target]
    DEFINITIONS[layer_type] = dataclasses.replace(
        meaning,
        layer_type=layer_type,
        descriptor_type=descriptor_type,
        shape_rule=lambda d, *infos: meaning.shape_rule(translate(d), *infos),
        type_rule=lambda d, inputs, outputs: meaning.type_rule(translate(d), inputs, outputs),
        spells=lambda d: (target, translate(d)),
    )


def definition_of(layer_type: LayerType) -> Definition:
    if not isinstance(layer_type, LayerType) or layer_type not in DEFINITIONS:
        raise InvalidArgumentError(f"{layer_type!r} is not a LayerType that computes")
    return DEFINITIONS[layer_type]


def canonical(layer_type: LayerType, descriptor: Any) -> tuple[LayerType, Any]:
    """The layer type and descriptor that kernels and passes know a layer by."""
    definition = DEFINITIONS.get(layer_type)
    return definition.spells(descriptor) if definition and definition.spells else (layer_type, descriptor)
