"""Straight-line vector code whose order of instructions is ours, not LLVM's.

A core that runs out of order only needs the order kept so far that no register spills. The Cortex-A53 and A55
run in order, and a load of 128 bits stops their vector pipes for two cycles. A load of 64 bits into a general
register goes beside any multiply, though. So there a vector is loaded in two halves, some instructions ahead
of its use, and the upper half is then inserted. The A55 pairs all three with multiplies. The A53 cannot, but
pairs one vector's insertion with the next one's lower half.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ....lowering.view import I64, ITEM_SIZE
from . import trace
from .instructions import opaque, pinned
from .values import Operand, Vector, emit, load

_LOAD_LEAD = 4  # instructions between a load and its use
_INSERT_LEAD = 2


class Register:
    """Has its value while the schedule is emitted, and the last one afterwards."""

    def __init__(self, value: Vector | None = None) -> None:
        if value is not None:
            self.value = value


class _Load(NamedTuple):
    address: Vector
    offset: Operand
    dtype: str
    lanes: int
    in_halves: bool


class _Instruction(NamedTuple):
    function: Callable[..., Vector]
    result: Register
    operands: tuple[Register, ...]


class Schedule:
    """Instructions keep the order in which they are added. Loads are placed by their first use."""

    def __init__(self) -> None:
        self._loads: dict[Register, _Load] = {}
        self._instructions: list[_Instruction] = []

    def load(
        self, address: Vector, offset: Operand, dtype: str, lanes: int, in_halves: bool = False
    ) -> Register:
        """`in_halves` is for a stream of whole vectors that are used one after another."""
        register, whole = Register(), lanes * ITEM_SIZE[dtype] == 16
        self._loads[register] = _Load(address, offset, dtype, lanes, in_halves and whole)
        return register

    def new(self, function: Callable[..., Vector], *operands: Register) -> Register:
        self._instructions.append(_Instruction(function, result := Register(), operands))
        return result

    def update(self, function: Callable[..., Vector], *operands: Register) -> None:
        """The result replaces the first operand."""
        self._instructions.append(_Instruction(function, operands[0], operands))

    def emit(self) -> None:
        before, in_order = self._placed_loads(), trace.target().in_order
        for position, (function, result, operands) in enumerate(self._instructions):
            for action in before[position]:
                action()
            if in_order:  # or LLVM would move the instruction up
                operands[0].value = pinned(operands[0].value)
            result.value = pinned(function(*(operand.value for operand in operands)))

    def _placed_loads(self) -> dict[int, list[Callable[[], None]]]:
        """What goes before each instruction."""
        first_uses: dict[Register, int] = {}
        for position, instruction in enumerate(self._instructions):
            for operand in instruction.operands:
                first_uses.setdefault(operand, position)
        before: dict[int, list[Callable[[], None]]] = defaultdict(list)
        target, last = trace.target(), None
        for register, use in first_uses.items():
            if not (each := self._loads.get(register)):
                continue
            if target.in_order and each.in_halves and last is not None and use - last >= _LOAD_LEAD:
                halves = _Halves(register, each)
                lower, upper = (last, last - 1) if target.dot else (last - _INSERT_LEAD, last - 1)
                before[max(lower, 0)].append(halves.load_lower)
                before[max(upper, 1)].append(halves.load_upper)
                before[use - _INSERT_LEAD].append(halves.insert)
            else:
                place = max(use - _LOAD_LEAD * target.in_order, 0)
                before[place].append(functools.partial(_load_whole, register, each))
            last = use if each.in_halves else last
        return before


def _load_whole(register: Register, each: _Load) -> None:
    value = load(each.address, each.offset, dtype=each.dtype, lanes=each.lanes)
    register.value = pinned(value) if trace.target().in_order else value


class _Halves:
    def __init__(self, register: Register, each: _Load) -> None:
        self._register, self._load = register, each

    def _half(self, number: int) -> Vector:
        return load(self._load.address, self._load.offset, 8 * number)

    def load_lower(self) -> None:
        self._lower = pinned(emit(f"insertelement <2 x i64> poison, {self._half(0)}, i32 0", I64, 2))

    def load_upper(self) -> None:
        self._upper = opaque(self._half(1))

    def insert(self) -> None:
        whole = emit(f"insertelement {pinned(self._lower)}, {self._upper}, i32 1", I64, 2)
        self._register.value = pinned(whole).bitcast(self._load.dtype)
