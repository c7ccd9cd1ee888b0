"""Filling the cache of programs on all cores, in child processes.

A driver compiles one program at a time, and its compiler stays in memory afterwards. Whatever the
children fail to do, the parent does when it finds no entry.
"""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from jarilo.devices import children
from jarilo.devices.opencl import runtime
from jarilo.devices.source import Source


def fill_cache(address: str, sources: Sequence[Source], processes: int) -> None:
    with suppress(OSError), ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="jarilo-builds-")))
        # The longest go first, so that all children end at about the same time.
        for place, source in enumerate(sorted(sources, key=lambda source: -len(source.text))):
            (folder / f"{place:06}.json").write_text(json.dumps(asdict(source)), "utf-8")
        request = json.dumps([address, str(folder), runtime.only_drivers, os.getpid()])
        command, nowhere, pool = children.command(serve, request), subprocess.DEVNULL, []
        for _ in range(processes):
            pool.append(subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere))
            stack.enter_context(pool[-1])
            stack.callback(pool[-1].kill)
        for child in pool:
            child.wait()


def serve(request: str) -> None:
    """A child's work: build the sources that no other child has taken."""
    from jarilo.devices.backends import construct

    address, folder, runtime.only_drivers, parent = json.loads(request)
    device = construct(address)
    for file in sorted(Path(folder).glob("*.json")):
        if os.name == "posix" and os.getppid() != parent:
            return
        with suppress(OSError):  # Another child has taken it.
            taken = file.rename(file.with_suffix(".taken"))
            device.compile(Source(**json.loads(taken.read_text("utf-8"))))
