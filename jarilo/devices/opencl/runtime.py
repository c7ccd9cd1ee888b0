"""Loading pyopencl and its drivers, so that several processes can start at once."""

import ctypes
import importlib
import os
import shutil
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from jarilo.devices.scratch import private_folder
from jarilo.errors import DeviceError
from jarilo.storage import cache_directory

INSTALL_ADVICE = (
    "install your GPU's OpenCL driver, or PoCL for the CPU "
    "(Debian and Ubuntu: apt-get install pocl-opencl-icd; conda-forge: pocl)"
)
NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
NVIDIA_ADVICE = (
    "NVIDIA's OpenCL driver is installed, but no .icd file names it: write the line "
    f"{NVIDIA_LIBRARY} to /etc/OpenCL/vendors/nvidia.icd, or set OCL_ICD_VENDORS={NVIDIA_LIBRARY}"
)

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

# The .icd files of the drivers that `load` may start, where the probe has ruled others out.
only_drivers: list[str] | None = None


def driver_files() -> list[Path]:
    """The files that name the installed drivers. Windows and macOS have none."""
    chosen = os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH")
    folders = [chosen] if chosen else [f"{sys.prefix}/etc/OpenCL/vendors", "/etc/OpenCL/vendors"]
    files = {file.name: file for folder in folders[::-1] for file in Path(folder).glob("*.icd")}
    found = (files[name] for name in sorted(files))
    return [file for file in found if os.access(file, os.R_OK) and file.is_file()]


def is_nvidia_unregistered() -> bool:
    """Containers often have NVIDIA's library, but not the file that names it to the loader."""
    is_chosen = os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OCL_ICD_FILENAMES")
    if is_chosen or any(b"nvidia" in file.read_bytes() for file in driver_files()):
        return False
    try:
        ctypes.CDLL(NVIDIA_LIBRARY)
    except OSError:
        return False
    return True


@cache
def load() -> tuple[Any, dict[tuple[int, int], Any]]:
    """The pyopencl module, and its devices by (platform, device) index.

    Jarilo has its own cache, and the two beneath it are unsafe to share: pyopencl's takes a lock
    that can block other hosts, and processes that fill PoCL's together fail at random.
    """
    # PoCL would compile each kernel again at its first launch, outside of the binary that we cache.
    # It reads this at every launch, so the variable has to stay.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    # Without its cache, an older pyopencl warns whenever two kernels have the same name.
    warnings.filterwarnings("ignore", "Overwriting existing generated code in linecache")
    folder = private_folder(Path(os.environ.get("POCL_CACHE_DIR") or cache_directory() / "pocl"))
    variables = {"PYOPENCL_NO_CACHE": "1", "POCL_CACHE_DIR": str(folder)}
    if _has_every_core():
        # Linux often wakes PoCL's threads on one core, and short kernels end before it moves them.
        variables["POCL_AFFINITY"] = os.environ.get("POCL_AFFINITY", "1")
    if only_drivers is not None:
        vendors = folder / "vendors"
        vendors.mkdir()
        for file in only_drivers:
            shutil.copy(file, vendors)
        variables["OCL_ICD_VENDORS"] = f"{vendors}{os.sep}"
    with _environment(variables), _patient_threads():
        try:
            import pyopencl
        except Exception as error:  # A broken installation may raise anything.
            raise DeviceError(
                f"pyopencl does not import ({error}): pip install pyopencl"
            ) from error
        _remember_invokers()
        try:
            platforms = pyopencl.get_platforms()
        except pyopencl.Error as error:
            raise DeviceError(f"there is no OpenCL driver: {INSTALL_ADVICE}") from error
        devices = {}
        for platform_index, platform in enumerate(platforms):
            try:
                for index, device in enumerate(platform.get_devices()):
                    devices[platform_index, index] = device
            except pyopencl.Error:
                continue  # A driver without its hardware must not hide the others.
    if not devices:
        raise DeviceError(f"no OpenCL driver has a device: {INSTALL_ADVICE}")
    return pyopencl, devices


def explained(error: Exception) -> str:
    """pyopencl's words, and what to do about them where that is known."""
    text = str(error)
    return "; ".join([text, *(advice for code, advice in _ADVICE.items() if code in text)])


def _remember_invokers() -> None:
    """Without its cache, pyopencl generates and keeps new Python code for each Kernel object."""
    with suppress(ImportError, AttributeError):  # Another version is only slower.
        invoker: Any = importlib.import_module("pyopencl.invoker")
        generate = invoker._generate_enqueue_and_set_args_module
        invoker._generate_enqueue_and_set_args_module = cache(generate)


def _has_every_core() -> bool:
    """PoCL pins thread n to core n, which is right only if it has a thread for each core."""
    limited = {"POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"} & set(os.environ)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    return not limited and allowed == set(range(os.cpu_count() or 1))


@contextmanager
def _patient_threads() -> Iterator[None]:
    """On one core, PoCL's thread would take it from ours at each launch. A batch thread waits."""
    is_shared = sys.platform == "linux" and len(os.sched_getaffinity(0)) == 1
    if not is_shared or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # New threads inherit it.
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    former = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in former.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
