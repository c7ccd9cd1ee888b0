"""Two network namespaces joined by a shaped link. It touches no existing interface."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

INTERFACE = "v0"
ADDRESSES = ("10.77.0.1", "10.77.0.2")
# A burst passes unshaped, which flatters small messages. These are about the least that keep up
# the rate: a third of a millisecond's bytes, and one millisecond's.
BURSTS = {100: "4kb", 1000: "128kb"}
# Left to itself, MPICH finds that both ranks share a machine, and sends nothing over the link.
MPICH_OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": INTERFACE,
}


@dataclass(frozen=True)
class Link:
    megabits: int
    namespaces: tuple[str, str]

    def seat(self, rank: int) -> list[str]:
        """The start of a command that runs at this end of the link, on one core."""
        core = sorted(os.sched_getaffinity(0))[rank]
        return ["ip", "netns", "exec", self.namespaces[rank], "taskset", "-c", str(core)]


def bytes_carried(namespace: str | None = None) -> int:
    """What has left one end, or else the caller's, by the kernel's count: with all headers."""
    where = () if namespace is None else ("-n", namespace)
    return json.loads(_call("tc", "-s", "-j", *where, "qdisc", "show", "dev", INTERFACE))[0][
        "bytes"
    ]


def check_machine() -> None:
    if sys.platform != "linux" or os.geteuid() or not all(map(shutil.which, ("ip", "tc"))):
        raise SystemExit("making a slow link takes Linux, root and iproute2")
    if len(os.sched_getaffinity(0)) < 2:
        raise SystemExit("each of the two ranks needs a core")


@contextmanager
def slow_link(megabits: int) -> Iterator[Link]:
    check_machine()
    stem = f"jarilo-{uuid.uuid4().hex[:8]}"
    first, second = namespaces = f"{stem}-0", f"{stem}-1"
    with ExitStack() as cleanup:
        for number in (signal.SIGTERM, signal.SIGHUP):  # By default, these would skip the cleanup.
            former = signal.signal(number, lambda number, _: sys.exit(128 + number))
            cleanup.callback(signal.signal, number, former)
        for name in namespaces:
            _call("ip", "netns", "add", name)
            cleanup.callback(_remove, name)
        peer = ("peer", "name", INTERFACE, "netns", second)
        _call("ip", "-n", first, "link", "add", INTERFACE, "type", "veth", *peer)
        for name, address in zip(namespaces, ADDRESSES, strict=True):
            _set_up(name, address, megabits)
        for name in namespaces:
            _await_carrier(name)
        yield Link(megabits, namespaces)


def _set_up(name: str, address: str, megabits: int) -> None:
    ip = ("ip", "-n", name)
    _call(*ip, "addr", "add", f"{address}/24", "dev", INTERFACE)
    _call(*ip, "link", "set", INTERFACE, "addrgenmode", "none")
    for interface in ("lo", INTERFACE):
        _call(*ip, "link", "set", interface, "up")
    shape = ("tbf", "rate", f"{megabits}mbit", "burst", BURSTS[megabits], "latency", "50ms")
    _call("tc", "-n", name, "qdisc", "replace", "dev", INTERFACE, "root", *shape)


def _await_carrier(name: str) -> None:
    """MPICH fails on an interface that is not up yet."""
    for _ in range(100):
        if "state UP" in _call("ip", "-n", name, "link", "show", INTERFACE):
            return
        time.sleep(0.1)
    raise SystemExit("the link does not come up")


def _remove(name: str) -> None:
    """Only our own ranks can be in a namespace that we have made."""
    for process in _call("ip", "netns", "pids", name).split():
        subprocess.run(["kill", "-KILL", process], check=False, capture_output=True)
    _call("ip", "netns", "del", name)


def _call(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout
