"""Sets of data types, and the pieces that layers' type rules are made of."""

from collections.abc import Iterator
from typing import Any

from ..core.tensor_info import DataType, TensorInfo
from .definition import Infos, TypeRule

NARROW_FLOAT = (DataType.Float32, DataType.Float16)  # those that are computed in float32
FLOAT = (*NARROW_FLOAT, DataType.Float64)
QUANTIZED_8 = (DataType.QAsymmU8, DataType.QAsymmS8, DataType.QSymmS8)
QUANTIZED = (*QUANTIZED_8, DataType.QSymmS16)
INTEGER = (DataType.Signed32, DataType.Signed64)
BOOLEAN = (DataType.Boolean,)
REAL = FLOAT + QUANTIZED
NUMBER = REAL + INTEGER
ANY = tuple(DataType)


def one_of(role: str, info: TensorInfo, allowed: tuple[DataType, ...]) -> Iterator[str]:
    if info.data_type not in allowed:
        names = ", ".join(data_type.name for data_type in allowed)
        yield f"{role} type {info.data_type.name} is not supported (allowed: {names})"


def matching(role: str, info: TensorInfo, other_role: str, other: TensorInfo) -> Iterator[str]:
    if info.dtype != other.dtype:
        yield f"{role} and {other_role} types differ ({info.data_type.name}, {other.data_type.name})"


def same_type(allowed: tuple[DataType, ...], indices: tuple[int, ...] = ()) -> TypeRule:
    """Data inputs and outputs share one allowed type; the slots in `indices` hold integers."""

    def rule(descriptor: Any, inputs: Infos, outputs: Infos) -> Iterator[str]:
        data = [(slot, info) for slot, info in enumerate(inputs) if slot not in indices]
        first = data[0][1]
        for slot in indices:
            yield from one_of(f"input {slot}", inputs[slot], INTEGER)
        yield from one_of("input", first, allowed)
        for slot, info in data[1:]:
            yield from matching(f"input {data[0][0]}", first, f"input {slot}", info)
        for info in outputs:
            yield from one_of("output", info, allowed)
            yield from matching("input", first, "output", info)

    return rule


def converts(source: tuple[DataType, ...], result: tuple[DataType, ...]) -> TypeRule:
    """The inputs share one type of `source`; the output has one of `result`."""

    def rule(descriptor: Any, inputs: Infos, outputs: Infos) -> Iterator[str]:
        if inputs:
            yield from same_type(source)(descriptor, inputs, ())
        yield from one_of("output", outputs[0], result)

    return rule
