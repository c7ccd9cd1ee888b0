"""What the benchmarks on a CPU need of the machine."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

from jarilo import JariloError, open_device
from jarilo.devices import list_devices

# These spare PyTorch the page faults of giving its buffers back after each step.
TUNED_MALLOC = dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), "4000000000")


def cpu_backend() -> str:
    for candidate in list_devices("ocl"):
        if candidate.kind == "CPU" and not candidate.problem:
            return candidate.address
    raise JariloError("there is no working OpenCL device for the CPU: see `jarilo devices`")


def description() -> str:
    cpu = f"{open_device(cpu_backend()).name}, {os.cpu_count()} cores, {platform.machine()}"
    return f"{cpu}, PyTorch {version('torch')}"


def megabytes(field: str, process: int | str = "self") -> float:
    """A Linux process's resident memory: VmRSS is the present one, and VmHWM its peak."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6
