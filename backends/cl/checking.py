"""A report on one device that a user can send."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..lowering.checking import checked_layers
from .device import open_device


def check_device(choice: Any) -> dict[str, Any]:
    """What GpuAcc has found out about the device, and each case's difference and time from host to host."""
    device = open_device(choice)
    return {
        "device": device.identity,
        "traits": {
            key: x for key, x in dataclasses.asdict(device.traits).items() if key != "sizes_in_memory"
        },
        "extensions": device.handle.extensions.split(),
        "cases": checked_layers("GpuAcc", device=choice),
    }
