"""Filling the cache of programs on all cores, in child processes.

A driver compiles one program at a time, and its compiler stays in memory afterwards. Whatever the
children fail to do, the parent does when it finds no entry.
"""

import json
import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from jarilo.devices import children
from jarilo.devices.device import KernelDevice
from jarilo.devices.opencl import runtime
from jarilo.devices.source import Source


def fill_cache(
    child: Callable[[str], None], indices: Sequence[int], sources: Sequence[Source], processes: int
) -> None:
    """Each process calls `child`, which hands its request to `serve`."""
    with suppress(OSError), ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="jarilo-builds-")))
        # The longest go first, so that all children end at about the same time.
        for place, source in enumerate(sorted(sources, key=lambda source: -len(source.text))):
            (folder / f"{place:06}.json").write_text(json.dumps(asdict(source)), "utf-8")
        request = json.dumps([indices, str(folder), runtime.only_drivers, os.getpid()])
        command, nowhere, pool = children.command(child, request), subprocess.DEVNULL, []
        for _ in range(processes):
            pool.append(subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere))
            stack.enter_context(pool[-1])
            stack.callback(pool[-1].kill)
        for process in pool:
            process.wait()


def serve(request: str, kind: Callable[..., KernelDevice]) -> None:
    """A child's work: build the sources that no other child has taken."""
    indices, folder, runtime.only_drivers, parent = json.loads(request)
    device = kind(*indices)
    for file in sorted(Path(folder).glob("*.json")):
        if os.name == "posix" and os.getppid() != parent:
            return
        with suppress(OSError):  # Another child has taken it.
            taken = file.rename(file.with_suffix(".taken"))
            device.compile(Source(**json.loads(taken.read_text("utf-8"))))
