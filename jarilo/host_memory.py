"""How much memory this process may have."""

from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def installed() -> int:
    """The machine's bytes, or its container's."""
    import psutil

    known = [psutil.virtual_memory().total]
    for limit in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):  # "max" is no limit.
            known.append(int(Path(limit).read_bytes()))
    return min(known)


def available() -> int:
    """The bytes that other programs leave to this one without swapping, with those that it has."""
    import psutil

    own = psutil.Process().memory_info()
    mapped = getattr(own, "shared", 0)  # Files' pages count as available already.
    return min(installed(), psutil.virtual_memory().available + own.rss - mapped)
