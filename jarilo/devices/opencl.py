"""The OpenCL backend."""

import atexit
import math
import os
import platform
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.devices import cache, opencl_runtime
from jarilo.devices.device import Argument, KernelDevice, Module, Pointer, Traits
from jarilo.devices.source import Source
from jarilo.errors import BuildError, DeviceError

# The host waits when it is this many commands ahead, so that progress and Ctrl-C stay prompt.
_MAX_IN_FLIGHT = 512
# Larger uploads block, so that their host copies are not kept waiting in the queue.
_MAX_QUEUED_UPLOAD = 1 << 20

_FULL = "use a smaller batch or model, or end other programs that use"
# Drivers allocate lazily, so any command may be the one that finds the memory full.
_ADVICE = {
    "MEM_OBJECT_ALLOCATION_FAILURE": f"the device's memory is full: {_FULL} it",
    "OUT_OF_HOST_MEMORY": f"the host's memory is full: {_FULL} it",
    "OUT_OF_RESOURCES": (
        f"the device's memory may be full: {_FULL} it. "
        "If you have written a kernel, check its indices and the size of its groups"
    ),
}

_PREAMBLE = """\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
"""


class OpenCLDevice(KernelDevice):
    backend = "ocl"
    source_folder = "ocl"
    source_suffix = ".cl"

    @staticmethod
    def survey() -> list[tuple[str, str, str]]:
        """The address, name and kind of each device that the drivers list."""
        cl, devices = opencl_runtime.load()
        return [
            (f"ocl:{platform_index}:{index}", device.name.strip(), _kind(cl, device))
            for (platform_index, index), device in devices.items()
        ]

    def __init__(self, platform_index: int, index: int, *, kernel_shape: str | None = None) -> None:
        super().__init__()
        self.cl, devices = opencl_runtime.load()
        if (platform_index, index) not in devices:
            raise DeviceError(f"there is no device ocl:{platform_index}:{index}")
        self.handle = handle = devices[platform_index, index]
        self.name = handle.name.strip()
        self.driver = f"{handle.version}; {handle.driver_version}; {handle.platform.version}"
        with self.reporting("opening the device"):
            self.context = self.cl.Context([handle])
            self.queue = self.cl.CommandQueue(self.context)
        self._in_flight: list[Any] = []
        # A runtime's threads may crash if the process ends under them.
        atexit.register(self._drain)

        is_cpu = _kind(self.cl, handle) == "CPU"
        vector_bytes = 4 * min(max(handle.native_vector_width_float, 4), 16)
        is_narrow_x86 = vector_bytes < 64 and re.match("x86|amd64|i.86", platform.machine().lower())
        self.traits = Traits(
            kernel_shape=kernel_shape or ("cpu" if is_cpu else "gpu"),
            compute_units=handle.max_compute_units,
            vector_bytes=vector_bytes,
            vector_registers=16 if is_narrow_x86 else 32,
            max_lanes=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
            local_memory=handle.local_mem_size,
            max_allocation=handle.max_mem_alloc_size,
            float64="cl_khr_fp64" in handle.extensions,
        )

    def allocate(self, nbytes: int) -> Any:
        with self.reporting(f"allocating {nbytes:,} bytes"):
            return self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, nbytes)

    def upload(self, target: Pointer, values: NDArray[np.uint8]) -> None:
        blocking = values.size > _MAX_QUEUED_UPLOAD
        with self.reporting(f"uploading {values.size:,} bytes"):
            event = self.cl.enqueue_copy(
                self.queue, target.buffer, values, dst_offset=target.offset, is_blocking=blocking
            )
            if not blocking:
                self.track(event)

    def download(self, source: Pointer, values: NDArray[np.uint8]) -> None:
        with self.reporting(f"downloading {values.size:,} bytes"):
            self.cl.enqueue_copy(self.queue, values, source.buffer, src_offset=source.offset)

    def flush(self) -> None:
        with self.reporting("starting the queue"):
            self.queue.flush()

    def sync(self) -> None:
        with self.reporting("running the queue"):
            self.queue.finish()
        self._in_flight.clear()

    def compile(self, source: Source) -> Module:
        cl, handle, text = self.cl, self.handle, _PREAMBLE + _with_offsets(source)
        # Division and roots then round as on the host, which quantizers rely on.
        exact = handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = "-w -cl-fp32-correctly-rounded-divide-sqrt" if exact else "-w"
        compiler = (self.name, handle.version, handle.driver_version, handle.platform.version)
        added = os.environ.get("PYOPENCL_BUILD_OPTIONS", "")  # pyopencl appends these to ours.
        path = cache.entry_path(text, options, added, *compiler, str(self.traits.vector_bytes))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            if binary := cache.read_entry(path):
                with suppress(cl.Error):
                    program = cl.Program(self.context, [handle], [binary]).build(options)
                    return _OpenCLModule(self, program, source)
            try:
                program = cl.Program(self.context, text).build(options, cache_dir=False)
                module = _OpenCLModule(self, program, source)
            except cl.Error as error:
                # pyopencl puts its own headings before the compiler's log.
                log = re.sub(r"\A.*?\nBuild on <[^\n]*\s*(?=\S)", "", _explained(error), flags=re.S)
                raise BuildError(f"{source.title} does not build for {self}:\n{log}") from None
        with suppress(cl.Error):
            cache.write_entry(path, bytes(program.binaries[0]))
        return module

    def track(self, event: Any) -> None:
        """Keep a command's event, and with it its host memory, until the command is done."""
        self._in_flight.append(event)
        if len(self._in_flight) >= _MAX_IN_FLIGHT:
            self._in_flight[_MAX_IN_FLIGHT // 2].wait()
            del self._in_flight[: _MAX_IN_FLIGHT // 2]

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except self.cl.Error as error:
            raise DeviceError(f"{self} failed while {action}: {_explained(error)}") from error

    def _drain(self) -> None:
        with suppress(DeviceError):
            self.sync()


class _OpenCLModule(Module):
    def __init__(self, device: OpenCLDevice, program: Any, source: Source) -> None:
        self._device, self._program = device, program
        self._signatures = {signature.name: signature for signature in source.signatures}
        # Creating the kernels is part of the build: Apple's driver reports some failures only here.
        query = device.cl.kernel_work_group_info.WORK_GROUP_SIZE
        self._max_lanes: int = min(
            (kernel.get_work_group_info(query, device.handle) for kernel in program.all_kernels()),
            default=device.traits.max_lanes,
        )

    def max_lanes(self) -> int:
        return self._max_lanes

    def bind(
        self,
        kernel: str,
        arguments: Sequence[Argument],
        global_size: tuple[int, ...],
        local_size: tuple[int, ...] | None,
    ) -> Callable[[], Any]:
        device, cl = self._device, self._device.cl
        values = [value.buffer if isinstance(value, Pointer) else value for value in arguments]
        offsets = [
            np.uint64(value.offset if isinstance(value, Pointer) else 0)
            for value, parameter in zip(arguments, self._signatures[kernel].parameters, strict=True)
            if parameter.is_pointer
        ]
        with device.reporting(f"setting the arguments of kernel {kernel}"):
            entry = cl.Kernel(self._program, kernel)
            for index, value in enumerate([*values, *offsets]):
                entry.set_arg(index, value)

        def launch(keep_buffers_alive: object = values) -> Any:
            try:
                event = cl.enqueue_nd_range_kernel(device.queue, entry, global_size, local_size)
                device.track(event)
                return event
            except cl.Error as error:
                group = f" in groups of {math.prod(local_size)}" if local_size else ""
                raise DeviceError(
                    f"{device} cannot run kernel {kernel}{group}: {_explained(error)}"
                ) from error

        return launch


def _explained(error: Exception) -> str:
    """pyopencl's words, and what to do about them where that is known."""
    text = str(error)
    return "; ".join([text, *(advice for code, advice in _ADVICE.items() if code in text)])


def _kind(cl: Any, device: Any) -> str:
    if not device.type & cl.device_type.GPU:
        return "CPU" if device.type & cl.device_type.CPU else "accelerator"
    with suppress(cl.Error):  # Deprecated since OpenCL 2.0, with nothing in its place.
        if device.host_unified_memory:
            return "integrated GPU"
    return "discrete GPU"


def _with_offsets(source: Source) -> str:
    """Give each kernel a byte offset for each pointer, which it adds before its first statement.

    OpenCL cannot pass a pointer into a buffer, and its sub-buffers have alignment rules. No line
    is added, so the compiler's line numbers stay true.
    """
    text = source.text
    for signature in reversed(source.signatures):
        parameters, statements = "", ""
        for pointer in (parameter for parameter in signature.parameters if parameter.is_pointer):
            name, kind = pointer.name, pointer.declared[: pointer.declared.rindex("*") + 1]
            space = "__constant" if re.search(r"\b_*constant\b", kind) else "__global"
            space = "__local" if pointer.is_local else space
            parameters += f", ulong {name}_offset_"
            statements += f" {name} = ({kind})(({space} char*){name} + {name}_offset_);"
        start, end = signature.parameters_start, signature.parameters_end
        body = signature.body_start
        # A pointer that is itself const could not be moved.
        movable = re.sub(r"(\*[\w\s]*?)\bconst\b", r"\1", text[start:end])
        text = text[:start] + movable + parameters + text[end:body] + statements + text[body:]
    return text
