"""Finding out which devices work, in child processes.

That a driver lists a device proves nothing: it may fail every build, give wrong results, hang or
crash. So a child lists the devices and runs a kernel on each, and reports as it goes. If it dies,
the device that it was trying is marked as broken, and another child goes on with the rest.
If it dies while listing, each OpenCL driver is listed alone, and those that die are left out.
"""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from jarilo.devices import children
from jarilo.devices.array import Array
from jarilo.devices.backends import BACKENDS, construct
from jarilo.devices.device import KernelDevice
from jarilo.devices.opencl import runtime
from jarilo.devices.program import Program
from jarilo.errors import DeviceError

TIMEOUT_SECONDS = 60.0

# Drivers print too, so our lines carry a mark.
_MARK = "jarilo-probe "


@dataclass(frozen=True)
class Candidate:
    """A device, or a whole backend that has none. It works if it has no `problem`."""

    address: str
    name: str = ""
    kind: str = ""
    problem: str | None = None


@cache
def probe(backend: str) -> list[Candidate]:
    candidates = _try_drivers(backend)
    if backend == "ocl" and runtime.is_nvidia_unregistered():
        candidates.append(Candidate(backend, problem=runtime.NVIDIA_ADVICE))
    return candidates


def _try_drivers(backend: str) -> list[Candidate]:
    candidates = _try_devices(backend)
    if isinstance(candidates, list):
        return candidates
    culprits = _leave_out_dying_drivers() if backend == "ocl" else []
    if culprits and isinstance(rest := _try_devices(backend), list):
        return [*rest, *culprits]
    return culprits or [candidates]


def _leave_out_dying_drivers() -> list[Candidate]:
    """The OpenCL loader starts all drivers together, so one that dies takes the others along."""
    files = runtime.driver_files()
    culprits, sound = [], []
    for file in files if len(files) > 1 else ():
        messages, ending = _run_child("ocl", None, [str(file)])
        if messages:
            sound.append(str(file))
        else:
            problem = f"the driver {ending}: reinstall it, or remove {file}"
            culprits.append(Candidate("ocl", file.name, "driver", problem))
    if culprits:
        runtime.only_drivers = sound
    return culprits


def _try_devices(backend: str) -> list[Candidate] | Candidate:
    """The verdict on each device, or just one on the backend if listing them kills the child."""
    candidates: list[Candidate] = []
    while True:
        messages, ending = _run_child(backend, len(candidates), runtime.only_drivers)
        if not messages:
            death = Candidate(backend, problem=f"its driver {ending}: reinstall it")
            return [*candidates, death] if candidates else death
        if "devices" not in messages[0]:
            return [*candidates, Candidate(backend, problem=messages[0]["problem"])]
        waiting = messages[0]["devices"][len(candidates) :]
        problems = [message["problem"] for message in messages[1:]]
        problems.append(f"its driver {ending} on a probe kernel: update or remove that driver")
        for (address, name, kind), problem in zip(waiting, problems, strict=False):
            candidates.append(Candidate(address, name, kind, problem))
        if len(problems) >= len(waiting):
            return candidates


def _run_child(
    backend: str, first: int | None, drivers: Sequence[str] | None
) -> tuple[list[dict[str, Any]], str]:
    """The child's messages, and how it ended, for the case that they stop short."""
    command = children.command(report, json.dumps([backend, first, drivers]))
    try:
        child = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS
        )
        last_words = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
        output = child.stdout
        ending = f"crashed ({', '.join([f'exit status {child.returncode}', *last_words])})"
    except subprocess.TimeoutExpired as expired:
        output, ending = expired.stdout or b"", f"did not answer in {TIMEOUT_SECONDS:g} s"
    except OSError as error:
        return [{"problem": f"cannot start {command[0]} to try its driver: {error}"}], ""
    lines = output.decode(errors="replace").splitlines()
    return [json.loads(line[len(_MARK) :]) for line in lines if line.startswith(_MARK)], ending


def report(request: str) -> None:
    """The child's work: list a backend's devices, then try each from the `first` on, if given."""
    backend, first, runtime.only_drivers = json.loads(request)

    def say(**message: Any) -> None:
        print(f"\n{_MARK}{json.dumps(message)}", flush=True)

    try:
        devices = BACKENDS[backend].survey()
    except Exception as error:
        say(problem=str(error))
        return
    say(devices=devices)
    for address, _, _ in () if first is None else devices[first:]:
        try:
            device = construct(address)
        except Exception as error:
            say(problem=f"it does not open: {error}")
            continue
        try:
            _run_probe_kernel(device)
        except Exception as error:
            say(problem=f"it fails a probe kernel, so update or remove its driver: {error}")
        else:
            say(problem=None)


def _run_probe_kernel(device: KernelDevice) -> None:
    values = np.arange(1009, dtype=np.float32)
    array = Array(values)
    program = Program(device, "probe")
    program.plan("probe", array, array.size, groups=3)()
    if not np.array_equal(array.numpy(), values * values + 1):
        raise DeviceError("the result is wrong")
