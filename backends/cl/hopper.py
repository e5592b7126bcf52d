"""The host's half of `kernels/warpgroups.cl`."""

from __future__ import annotations

LOCAL_BYTES = 224 << 10  # for a work-group; a unit has 228 KiB, of which the driver keeps some


def product_function(columns: int) -> str:
    """`start_product`, for so many columns."""
    count = columns // 2
    sums = ", ".join(f'"+f"(sums[{i // 4}][{i % 4}])' for i in range(count))
    named = ", ".join(f"%{i}" for i in range(count))
    a, b = (f"mov.b64 {name}, {{%{at}, %{at + 1}}};" for name, at in (("a", count), ("b", count + 2)))
    product = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{{named}}}, a, b, 1, 1, 1, 0, 0;"
    return (
        "INLINE void start_product(float (*sums)[4], uint2 a, uint2 b) {\n"
        f'    __asm__ volatile("//sm_90a {{ .reg .b64 a, b; {a} {b} {product} }}"\n'
        f'        : {sums} : "r"(a.x), "r"(a.y), "r"(b.x), "r"(b.y));\n'
        "}"
    )
