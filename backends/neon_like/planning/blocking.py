"""How much of a layer is kept in which cache."""

from __future__ import annotations

from typing import NamedTuple

from armnn_py.core.processor import Caches, this_processor

from ..targets import ARM, Target

# For a compiled file, or where the system does not tell: a Raspberry Pi 3, a Pi 4, an RK3566 and a Pi 5.
_TYPICAL = {
    "neon-inorder": Caches(32 << 10, 512 << 10, 4),
    "neon": Caches(32 << 10, 1 << 20, 4),
    "neon-dot-inorder": Caches(32 << 10, 512 << 10, 4),
    "neon-dot": Caches(64 << 10, 512 << 10),
    "neon-i8mm": Caches(64 << 10, 512 << 10),
}
# Blocks for a Zen 3 serve x86's larger caches as well.
_X86 = Caches(32 << 10, 512 << 10)


class Blocking(NamedTuple):
    """In bytes."""

    weights: int  # stay in a cache while the rows of x go by
    cached_weights: int  # stay in the second level beside a band of x
    far_weights: int  # more do not stay there from band to band
    far_image: int  # a larger x is fetched ahead
    matrix_band: int  # of a staged x
    image_band: int
    unchained: int  # a tensor that is no larger passes between two steps within the cache anyway
    chain_band: int
    chain_weights: int
    records_band: int  # of x, which stays while a block product's panels go by


def blocking_for(target: Target, threads: int) -> Blocking:
    """x86 streams weights from the second level as fast as it multiplies. Arm's cores need the first."""
    on_arm, caches = target.architecture == ARM, _TYPICAL.get(target.name, _X86)
    if on_arm and not target.system:
        caches = this_processor().caches or caches
    first, second = caches.first, caches.second // min(caches.sharers, threads)
    return Blocking(
        weights=first // 2 if on_arm else 3 * second // 16,
        cached_weights=3 * second // 8,
        far_weights=second,
        far_image=3 * second // 4,
        matrix_band=first // 2,
        image_band=first,
        unchained=5 * second // 16,
        chain_band=second // 8,
        chain_weights=second // 2,
        records_band=second // 4,
    )
