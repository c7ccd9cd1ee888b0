"""How much memory this process may have, as far as the system tells."""

import ctypes
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def installed() -> int | None:
    """The machine's bytes, or its container's."""
    known = [_physical()]
    for limit in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):  # "max" is no limit.
            known.append(int(Path(limit).read_bytes()))
    return min(filter(None, known), default=None)


def available() -> int | None:
    """The bytes that other programs leave to this one without swapping, with those that it has."""
    free, own = _field("/proc/meminfo", "MemAvailable"), _field("/proc/self/status", "RssAnon")
    return min(filter(None, (installed(), free and free + own)), default=None)


def _physical() -> int:
    if sys.platform == "win32":
        kibibytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kibibytes))
        return kibibytes.value << 10
    with suppress(ValueError, OSError):
        return max(os.sysconf("SC_PHYS_PAGES"), 0) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _field(file: str, name: str) -> int:
    with suppress(OSError):
        if found := re.search(rf"^{name}:\s*(\d+) kB".encode(), Path(file).read_bytes(), re.M):
            return int(found[1]) << 10
    return 0
