"""Routines: the arithmetic, loops and kernel calls of a task, as instructions for the walker.

What is known when planning is worked out then, and what follows from a run's sizes when these are bound. Only
what depends on the task, or on a loop's position, becomes an instruction.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from armnn_py.core.sizes import dims
from armnn_py.core.sizes.dims import Size

from ..abi import (
    BEGIN_REGISTER,
    CALL,
    DIVIDE,
    END_REGISTER,
    INSTRUCTION,
    JUMP,
    MAXIMUM,
    MINIMUM,
    MULTIPLY_ADD,
    RETURN,
    WORD,
)

Number: TypeAlias = Any  # a Size or a WalkerRegister
_FIELDS = INSTRUCTION // 4


class Pointer(NamedTuple):
    """A place in one of the executable's segments."""

    segment: int
    offset: Size = 0

    def plus(self, size: Size) -> Pointer:
        return Pointer(self.segment, self.offset + size)


def is_known_equal(a: Number, b: Number) -> bool:
    return a is b or (type(a) is type(b) is int and a == b)


class WalkerRegister:
    """A number that the walker works out. `//` and `%` are for those that are not negative."""

    __array_ufunc__ = None

    def __init__(self, code: Assembler, offset: int) -> None:
        self.code, self.operand = code, offset + 1

    def __add__(self, other: Number) -> WalkerRegister:
        return self if is_known_equal(other, 0) else self.code.compute(MULTIPLY_ADD, self, 1, other)

    def __sub__(self, other: Number) -> WalkerRegister:
        return self if is_known_equal(other, 0) else self.code.compute(MULTIPLY_ADD, other, -1, self)

    def __rsub__(self, other: Number) -> WalkerRegister:
        return self.code.compute(MULTIPLY_ADD, self, -1, other)

    def __mul__(self, other: Number) -> Number:
        return (
            self
            if is_known_equal(other, 1)
            else 0
            if is_known_equal(other, 0)
            else self.code.compute(MULTIPLY_ADD, self, other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: Number) -> WalkerRegister:
        return self if is_known_equal(other, 1) else self.code.compute(DIVIDE, self, other)

    def __rfloordiv__(self, other: Number) -> WalkerRegister:
        return self.code.compute(DIVIDE, other, self)

    def __mod__(self, other: Number) -> WalkerRegister:
        return self - self // other * other

    def __bool__(self) -> bool:
        raise TypeError("only the walker knows a register's value")

    def assign(self, value: Number) -> None:
        self.code.write(MULTIPLY_ADD, self, value, 1, 0)


def _extreme(opcode: int, a: Number, b: Number) -> Number:
    for number in (a, b):
        if isinstance(number, WalkerRegister):
            return number.code.compute(opcode, a, b)
    return (dims.minimum if opcode == MINIMUM else dims.maximum)(a, b)


def minimum(a: Number, b: Number) -> Number:
    return _extreme(MINIMUM, a, b)


def maximum(a: Number, b: Number) -> Number:
    return _extreme(MAXIMUM, a, b)


def clamp(number: Number, most: Number) -> Number:
    return minimum(maximum(number, 0), most)


class Assembler:
    """`words` is shared with the kernels' parameters. An entry is a Size or a Pointer."""

    def __init__(self, words: list[Any]) -> None:
        self.words = words
        self.fields: list[int] = []
        self.most_registers = self._registers = 2
        self._operands: dict[Any, int] = {}

    def start(self) -> tuple[int, WalkerRegister, WalkerRegister]:
        """A new routine: its offset, and the two numbers that its task gives it."""
        self._registers = 2
        return 4 * len(self.fields), WalkerRegister(self, BEGIN_REGISTER), WalkerRegister(self, END_REGISTER)

    def finish(self, next_step: int | None = None) -> None:
        self.fields += [RETURN, 0 if next_step is None else next_step + 1] + [0] * (_FIELDS - 2)

    def word(self, position: int) -> WalkerRegister:
        """A word of the executable as a register. Only a step of one task may assign to it."""
        return WalkerRegister(self, position * WORD - 1)

    def write(self, opcode: int, *operands: Number) -> None:
        self.fields += [opcode, *map(self._operand, operands)] + [0] * (_FIELDS - 1 - len(operands))

    def compute(self, opcode: int, a: Number, b: Number, c: Number = 0) -> WalkerRegister:
        self._registers += 1
        self.most_registers = max(self.most_registers, self._registers)
        target = WalkerRegister(self, -self._registers * WORD)
        self.write(opcode, target, a, b, c)
        return target

    def variable(self, start: Number) -> WalkerRegister:
        return self.compute(MULTIPLY_ADD, start, 1)

    def call(
        self, kernel: Pointer, params: Any, begin: Number, end: Number, read: Number, write: Number
    ) -> None:
        self.write(CALL, kernel, begin, end, params, read, write)

    @contextlib.contextmanager
    def when_below(self, a: Number, b: Number) -> Iterator[None]:
        self.write(JUMP, 0, a, b)
        after = len(self.fields)
        yield
        self.fields[after - _FIELDS + 1] = 4 * (len(self.fields) - after)

    @contextlib.contextmanager
    def while_below(self, a: WalkerRegister, b: Number) -> Iterator[None]:
        head = len(self.fields)
        with self.when_below(a, b):
            yield
            self.write(JUMP, 0, 0, 0)
            self.fields[1 - _FIELDS] = 4 * (head - len(self.fields))

    @contextlib.contextmanager
    def loop(self, start: Number, stop: Number, step: Number = 1) -> Iterator[Number]:
        if all(type(number) is int for number in (start, stop, step)) and start < stop <= start + step:
            yield start
            return
        position = self.variable(start)
        with self.while_below(position, stop):
            yield position
            self.write(MULTIPLY_ADD, position, position, 1, step)

    def _operand(self, number: Any) -> int:
        if isinstance(number, WalkerRegister):
            return number.operand
        if (operand := self._operands.get(number)) is None:
            operand = self._operands[number] = len(self.words) * WORD
            self.words.append(number)
        return operand
