"""A loaded CUDA program, and how OpenCL's sizes become a grid of blocks."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jarilo.devices.cuda.driver import Dimensions, DriverError
from jarilo.devices.cuda.queue import CUDAQueue
from jarilo.devices.cuda.stream import Command
from jarilo.devices.device import Argument, Module, Pointer
from jarilo.devices.source import Source
from jarilo.errors import DeviceError, JariloTypeError

_DEFAULT_BLOCK = 256
# The same for every compute capability.
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)


class CUDAModule(Module):
    def __init__(self, device: CUDAQueue, image: bytes, source: Source) -> None:
        self._device = device
        self._signatures = {signature.name: signature for signature in source.signatures}
        self._functions: dict[str, Any] = {}
        self._max_threads: dict[str, int] = {}
        with device.working(f"loading {source.title}") as context:
            self._module = context.load(image)
            # The preprocessor may have left a kernel out, and compute-sanitizer counts each
            # failed look-up as an error.
            for name in (name for name in self._signatures if name.encode() in image):
                try:
                    self._functions[name] = context.function(self._module, name)
                except DriverError as error:
                    if error.code == "NOT_FOUND":
                        continue
                    raise
                self._max_threads[name] = context.max_threads(self._functions[name])

    def max_lanes(self) -> int:
        return min(self._max_threads.values(), default=self._device.traits.max_lanes)

    def bind(
        self,
        kernel: str,
        arguments: Sequence[Argument],
        global_size: tuple[int, ...],
        local_size: tuple[int, ...] | None,
    ) -> Callable[[], None]:
        if kernel not in self._functions:
            raise DeviceError(
                f'kernel {kernel} is not in the compiled program: declare it extern "C", '
                "and see that no #if leaves it out"
            )
        function, values = self._functions[kernel], [_by_value(value) for value in arguments]
        # The launch itself comes later, so whatever it would refuse is refused here.
        grid, block = self._grid_and_block(kernel, global_size, local_size)
        with self._device.working(f"setting the arguments of kernel {kernel}") as context:
            sizes = [context.parameter_size(function, index) for index in range(len(values))]
            submit = context.launcher(function, grid, block, values)
        parameters = self._signatures[kernel].parameters
        for parameter, size, value in zip(parameters, sizes, values, strict=True):
            if size not in (None, value.nbytes):
                raise JariloTypeError(
                    f"argument {parameter.name} of kernel {kernel} has {size} bytes, "
                    f"and was given a {value.dtype}"
                )
        return partial(self._device.enqueue, Command(f"kernel {kernel}", submit, arguments))

    def _grid_and_block(
        self, kernel: str, global_size: tuple[int, ...], local_size: tuple[int, ...] | None
    ) -> tuple[Dimensions, Dimensions]:
        refusal, most = f"{self._device} cannot run kernel {kernel}", self._max_threads[kernel]
        if not 1 <= len(global_size) <= 3 or len(local_size or global_size) != len(global_size):
            raise DeviceError(
                f"{refusal}: sizes {global_size} and {local_size} must both have 1, 2 or 3 numbers"
            )
        items = _padded(global_size)
        block = _padded(local_size) if local_size else _choose_block(items, most)
        if math.prod(block) > most or _exceeds(block, _MAX_BLOCK):
            raise DeviceError(
                f"{refusal} in groups of {math.prod(block)}, {block}: "
                f"the most is {most}, and {_MAX_BLOCK} by axis"
            )
        grid = _padded([-(-count // size) for count, size in zip(items, block, strict=True)])
        if _exceeds(grid, _MAX_GRID):
            raise DeviceError(f"{refusal} in {grid} groups: the most is {_MAX_GRID}")
        return grid, block


def _choose_block(items: Dimensions, most: int) -> Dimensions:
    """A block that is as long as it can be along x, where neighbours touch neighbours."""
    room, block = min(most, _DEFAULT_BLOCK), []
    for count, limit in zip(items, _MAX_BLOCK, strict=True):
        block.append(min(count, limit, room))
        room //= block[-1]
    return _padded(block)


def _padded(sizes: Sequence[int]) -> Dimensions:
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def _exceeds(sizes: Dimensions, limits: Dimensions) -> bool:
    return any(size > limit for size, limit in zip(sizes, limits, strict=True))


def _by_value(argument: Argument) -> np.generic:
    if isinstance(argument, Pointer):
        return np.uint64(argument.buffer.address + argument.offset)
    return np.uint64(0) if argument is None else argument
