"""Refusing a net that cannot fit, from its shapes alone, before any memory is filled."""

import math
from collections.abc import Sequence

import numpy as np

from jarilo.devices import Array, Device, KernelDevice
from jarilo.devices.device import NumpyDevice
from jarilo.errors import DeviceError
from jarilo.units import Layer

SMALLER_NET = "use a smaller net, or a device with more memory"
SMALLER_PREDICTIONS = "lower batch_size"
SMALLER_BATCH = "lower batch_size, or set accumulate to take each step in several minibatches"


def check(
    layers: Sequence[Layer], rows: int, device: Device, dtype: str, fuse: bool, state: int | None
) -> None:
    """`state` is how many values the optimizer keeps for each weight, or None in predicting."""
    fixed = weights = _count(layers)  # what does not grow with the rows
    copies, fewer_rows = 1, SMALLER_PREDICTIONS  # of each hidden output
    if state is not None:
        fixed += (1 + state) * _count([layer for layer in layers if not layer.frozen])
        copies, fewer_rows = 1 if any(layer.frozen for layer in layers) else 2, SMALLER_BATCH
    itemsize = np.dtype(dtype).itemsize
    outputs = [rows * layer.stored_values() for layer in layers]
    passing = outputs[0] + outputs[-1]
    if not (fuse and isinstance(device, KernelDevice)):  # Else fusion knows best, and checks later.
        passing += copies * sum(outputs[1:-1])
    advice = fewer_rows if passing > fixed else SMALLER_NET
    device.check_room((fixed + passing) * itemsize, advice)
    if isinstance(device, KernelDevice):
        nbytes, largest = weights * itemsize, device.traits.max_allocation
        NumpyDevice().check_room(nbytes, SMALLER_NET)  # They are drawn on the host.
        if nbytes > largest and fixed > weights:
            raise DeviceError(
                f"training keeps the {nbytes:,} bytes of weights in one buffer, and the largest "
                f"of {device} has {largest:,}: {SMALLER_NET}"
            )


def sizes(layers: Sequence[Layer]) -> dict[Array, int]:
    """The values that each parameter has, or will have. A tied one comes once."""
    return {
        getattr(layer, name): math.prod(shape)
        for layer in layers
        for name, shape in layer.parameter_shapes().items()
    }


def _count(layers: Sequence[Layer]) -> int:
    return sum(sizes(layers).values())
