"""Places a program's temporaries in its workspace."""

from armnn_py.compiler.memory_plan import Lifetime, plan_memory
from armnn_py.core.sizes.dims import Size

from .primitives import Loop, Primitive, in_order
from .view import Buffer


def place_temporaries(primitives: list[Primitive]) -> tuple[dict[Buffer, Size], Size]:
    """Gives their offsets and the bytes of all. What a loop takes from before it lives until its end."""
    lifetimes: dict[Buffer, Lifetime] = {}
    start = 0
    for primitive in primitives:
        parts = in_order([primitive])
        for step, part in enumerate(parts, start):
            for view in (*part.writes(), *part.reads()):
                if (buffer := view.buffer).is_temporary:
                    first = lifetimes[buffer].first if buffer in lifetimes else step
                    looped = isinstance(primitive, Loop) and first < start
                    lifetimes[buffer] = Lifetime(
                        buffer.size, first, start + len(parts) - 1 if looped else step
                    )
        start += len(parts)
    return plan_memory(lifetimes)
