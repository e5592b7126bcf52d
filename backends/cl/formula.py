"""A formula's instructions as OpenCL C."""

from ..lowering.expr import Instruction
from ..lowering.view import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16

C_TYPES = {F32: "float", F64: "double", F16: "ushort", BOOL: "uchar", I8: "char", U8: "uchar"}
C_TYPES |= {I16: "short", U16: "ushort", I32: "int", I64: "long"}

# {0} and so on are the operands, {t} is the result's type, and {u} is an unsigned type in which it wraps.
_ANY_TYPE = {
    "max": "{0} < {1} ? {1} : {0}",
    "min": "{1} < {0} ? {1} : {0}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "where": "{0} ? {1} : {2}",
    "bitcast": "as_{t}({0})",
    "round": "convert_int_rte({0})",
    "check": "{0} ? {1} : (*STATUS = 1, {1})",
}
_INTEGER = _ANY_TYPE | {
    "add": "({u}){0} + ({u}){1}",
    "sub": "({u}){0} - ({u}){1}",
    "mul": "({u}){0} * ({u}){1}",
    "fma": "({u}){0} * ({u}){1} + ({u}){2}",
    "neg": "-({u}){0}",
    "abs": "{0} < 0 ? -({u}){0} : ({u}){0}",
    "quot": "{1} == 0 ? 0 : {1} == -1 ? -({u}){0} : ({u})({0} / {1})",
    "rem": "{1} == 0 || {1} == -1 ? 0 : {0} % {1}",
    "not": "~{0}",
    "shl": "({u}){0} << {1}",
    "shr": "{0} >> {1}",
}
_FLOAT = _ANY_TYPE | {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "abs": "fabs({0})",
    "div": "divide({0}, {1})",
    "sqrt": "square_root({0})",
    "quot": "{1} == 0 ? 0 : trunc(divide({0}, {1}))",
    "rem": "fmod({0}, {1})",
    "pow": "pow({0}, {1})",
    "fma": "fma({0}, {1}, {2})",
    "sigmoid": "divide(1, 1 + exp(-{0}))",
    "normal_cdf": "normal_cdf({0})",
    **{
        op: op + "({0})"
        for op in ("floor", "ceil", "rint", "trunc", "exp", "log", "tanh", "erf", "sin", "cos")
    },
}
_DOUBLE = _FLOAT | {"div": "{0} / {1}", "sqrt": "sqrt({0})"}  # OpenCL rounds these correctly
_TEMPLATES = {F32: _FLOAT, F64: _DOUBLE, BOOL: _ANY_TYPE | {"not": "!{0}"}}
_FROM_BITS = {F32: "as_float((uint){0})", F64: "as_double({0})"}
_RANGES = {U8: (0, 255), I8: (-128, 127), I16: (-32768, 32767), U16: (0, 65535)}


def print_formula(code: tuple[Instruction, ...], loads: list[str], prefix: str) -> list[str]:
    """A statement for each instruction, whose value is `v` and its position.

    `loads` gives their texts. The names of tables and scalars start with `prefix`.
    """
    return [
        f"const {C_TYPES[instruction.dtype]} v{position} = {_value(instruction, code, loads, prefix)};"
        for position, instruction in enumerate(code)
    ]


def _value(instruction: Instruction, code: tuple[Instruction, ...], loads: list[str], prefix: str) -> str:
    op, dtype, args, payload = instruction
    operands = [f"v{arg}" for arg in args]
    if payload is not None:
        if op == "load":
            return loads[payload]
        if op == "lookup":  # after a failed check the index may be anything
            return f"{prefix}TABLE{payload}[min((uint){operands[0]}, (uint){prefix}TABLE{payload}_LAST)]"
        literal = f"{payload % 2**64:#x}UL" if dtype in (I64, F64) else f"{payload % 2**32:#x}U"
        bits = f"{prefix}SCALAR{payload}" if op == "scalar" else literal
        return _FROM_BITS.get(dtype, "({t}){0}").format(bits, t=C_TYPES[dtype])
    if op == "result":
        return "results[lane]"
    if op == "saturate":
        return "min(max({}, {}), {})".format(*operands, *_RANGES[dtype])
    if op == "cast":
        value = f"from_half({operands[0]})" if code[args[0]].dtype == F16 else operands[0]
        return {F16: "to_half((float){})", BOOL: "{} != 0"}.get(dtype, "{}").format(value)
    template = _TEMPLATES.get(dtype, _INTEGER)[op]
    return template.format(*operands, t=C_TYPES[dtype], u="ulong" if dtype == I64 else "uint")
