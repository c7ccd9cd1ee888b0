"""A training step of one net, by Jarilo and by PyTorch's configurations.

Each contender lives in a process of its own, since malloc's settings are read at start-up. They
take turns on all cores, so that a drift in the machine's speed reaches all of them.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from benchmarks.training_step import contender
from benchmarks.training_step.contender import ON_NUMPY, OURS, PYTORCH

# After this many rounds, those that are this much slower than the best of their side drop out.
HEATS, HOPELESS = 3, 1.25
# Idle threads spin for a while before they sleep.
_SETTLING_SECONDS = 0.1

HEADS = ("Net", "Jarilo, ms", "PyTorch, ms", "at its best", "Speed", "Peak MB", "PyTorch's least")


@dataclass
class Record:
    times: list[float] = field(default_factory=list)  # ms a step, of each round
    peak: float = 0.0


def race(
    net: str, names: Sequence[str], rounds: int, steps: int, precision: str = "float32"
) -> dict[str, Record]:
    records, processes = {name: Record() for name in names}, {}
    with ExitStack() as stack:
        for name in names:
            print(f"{net}: warming up {name}", file=sys.stderr)
            processes[name] = stack.enter_context(_start(name, net, rounds, steps, precision))
            _report_of(name, processes[name])
        for turn in range(rounds):
            for name in still_racing(records) if turn >= HEATS else names:
                time.sleep(_SETTLING_SECONDS)
                print(file=processes[name].stdin, flush=True)
                report = _report_of(name, processes[name])
                records[name].times.append(report["ms"])
                records[name].peak = report["peak"]
    return records


def still_racing(records: Mapping[str, Record]) -> list[str]:
    heats = {name: min(record.times[:HEATS]) for name, record in records.items()}
    limit = HOPELESS * min(ms for name, ms in heats.items() if name in PYTORCH)
    return [name for name, ms in heats.items() if name == OURS or (name in PYTORCH and ms <= limit)]


def rows(net: str, records: Mapping[str, Record]) -> list[tuple[str, ...]]:
    """Times and speeds are the best / the median. PyTorch counts with its best in each."""
    peers = {name: record for name, record in records.items() if name in PYTORCH}
    fastest = min(peers, key=lambda name: statistics.median(peers[name].times))
    best = min(min(record.times) for record in peers.values())
    median = statistics.median(peers[fastest].times)
    found = []
    for name, title in ((OURS, f"`{net}`"), (ON_NUMPY, f"`{net}` on numpy")):
        if (own := records.get(name)) is not None:
            low, middle = min(own.times), statistics.median(own.times)
            times = f"{low:.4g} / {middle:.4g}", f"{best:.4g} / {median:.4g}"
            speed = f"**{best / low:.2f} / {median / middle:.2f}**"
            peaks = f"{own.peak:.0f}", f"{min(record.peak for record in peers.values()):.0f}"
            found.append((title, *times, fastest, speed, *peaks))
    return found


def _start(name: str, net: str, rounds: int, steps: int, precision: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-m", contender.__name__, name, net, str(rounds), str(steps), precision],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | (PYTORCH[name].environment if name in PYTORCH else {}),
    )


def _report_of(name: str, process: subprocess.Popen[str]) -> dict[str, float]:
    assert process.stdout is not None
    if not (line := process.stdout.readline()):
        raise SystemExit(f"{name} has failed; see its error above")
    return dict(json.loads(line))
