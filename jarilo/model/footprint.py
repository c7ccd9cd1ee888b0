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


def check_predicting(
    layers: Sequence[Layer], rows: int, device: Device, dtype: str, fuse: bool
) -> None:
    weights = sum(_parameters(layers).values())
    _check(layers, rows, device, dtype, fuse, weights, 1, SMALLER_PREDICTIONS)


def check_training(
    layers: Sequence[Layer], rows: int, device: Device, dtype: str, fuse: bool, moments: int
) -> None:
    """`moments` is how many values the optimizer keeps for each weight."""
    learning = sum(_parameters([layer for layer in layers if not layer.frozen]).values())
    fixed = sum(_parameters(layers).values()) + (1 + moments) * learning
    with_errors = 1 if any(layer.frozen for layer in layers) else 2
    _check(layers, rows, device, dtype, fuse, fixed, with_errors, SMALLER_BATCH)


def _check(
    layers: Sequence[Layer],
    rows: int,
    device: Device,
    dtype: str,
    fuse: bool,
    fixed: int,
    copies: int,
    fewer_rows: str,
) -> None:
    """The run keeps `fixed` values whatever its `rows`, and `copies` of each hidden output."""
    itemsize = np.dtype(dtype).itemsize
    sizes = [rows * math.prod(layer.output.shape[1:]) for layer in layers]
    passing = sizes[0] + sizes[-1]
    if not (fuse and isinstance(device, KernelDevice)):  # Else fusion knows best, and checks later.
        passing += copies * sum(sizes[1:-1])
    advice = fewer_rows if passing > fixed else SMALLER_NET
    device.check_room((fixed + passing) * itemsize, advice)
    if isinstance(device, KernelDevice):
        weights = sum(_parameters(layers).values()) * itemsize
        NumpyDevice().check_room(weights, SMALLER_NET)  # They are drawn on the host.
        if weights > device.traits.max_allocation and fixed * itemsize > weights:
            raise DeviceError(
                f"training keeps the {weights:,} bytes of weights in one buffer, and the largest "
                f"of {device} has {device.traits.max_allocation:,}: {SMALLER_NET}"
            )


def _parameters(layers: Sequence[Layer]) -> dict[Array, int]:
    """The values of each. A tied one comes once."""
    return {
        getattr(layer, name): math.prod(shape)
        for layer in layers
        for name, shape in layer.parameter_shapes().items()
    }
