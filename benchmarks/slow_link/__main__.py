"""Times fashion_cnn on two ranks, one core each, across a slow link: Jarilo beside PyTorch DDP.

It needs Linux, root and iproute2. It fails if the link's own byte counter does not bear out the
bytes that Jarilo reports. The sides take turns, and DDP counts with the best of its styles.
Do not give it real-time priority: MPI spins as it starts, and would starve its own launcher.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.machine import TUNED_MALLOC, cpu_backend
from benchmarks.slow_link import contenders
from benchmarks.slow_link.link import (
    ADDRESSES,
    BURSTS,
    INTERFACE,
    MPICH_OVER_TCP,
    Link,
    bytes_carried,
    slow_link,
)
from jarilo import open_device
from jarilo.cluster.launcher import mpiexec

Figures = dict[str, Any]

ACCURACY_RUN = ("--compress", "topk(0.01)", "--epochs", "3")
_LONGEST_JOB_SECONDS = 900
# The link also carries the headers of Ethernet, IP, TCP and MPI, and the other way's receipts.
_HEADER_SHARE, _HEADERS_OF_A_STEP, _TALK_OF_A_RUN = 0.12, 2000, 30_000


def run_jarilo(link: Link, arguments: Sequence[str]) -> str:
    first, second = (["-n", "1", *link.seat(rank), sys.executable, *arguments] for rank in (0, 1))
    return _output_of([_start([mpiexec(), *first, ":", *second], MPICH_OVER_TCP)])


def run_pytorch(link: Link, arguments: Sequence[str]) -> str:
    shared = {"MASTER_ADDR": ADDRESSES[0], "MASTER_PORT": "29577", "WORLD_SIZE": "2"}
    shared |= {"GLOO_SOCKET_IFNAME": INTERFACE, "TORCH_CPP_LOG_LEVEL": "ERROR", **TUNED_MALLOC}
    return _output_of(
        [
            _start([*link.seat(rank), sys.executable, *arguments], {**shared, "RANK": str(rank)})
            for rank in (0, 1)
        ]
    )


def check_bytes(name: str, reported: float, carried: float, steps: int) -> None:
    """Both are of one step. Between two ranks, every collective sends a message's length."""
    most = reported * (1 + _HEADER_SHARE) + _HEADERS_OF_A_STEP + _TALK_OF_A_RUN / steps
    if not reported <= carried <= most:
        raise SystemExit(
            f"{name} reports {reported:,.0f} bytes a step, but the link carried {carried:,.0f}"
        )


def race(link: Link, options: argparse.Namespace) -> list[Figures]:
    rank = ["-m", contenders.__name__, f"--steps={options.steps}"]
    rank += ["--no-compile"] * options.no_compile
    lines = []
    for turn in range(options.rounds):
        print(f"{link.megabits} Mbit/s, round {turn + 1} of {options.rounds}", file=sys.stderr)
        if options.codecs:
            lines += run_jarilo(link, [*rank, "jarilo", *options.codecs]).splitlines()
        if options.hooks:
            lines += run_pytorch(link, [*rank, "pytorch", *options.hooks]).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def table(runs: Sequence[Figures]) -> str:
    styles: dict[str, dict[str, list[Figures]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        styles[run["name"]][run.get("style", "")].append(run)
    best = {name: min(found.values(), key=_median_ms) for name, found in styles.items()}
    baselines = [name for name in ("DDP, dense", "DDP, PowerSGD") if name in best]
    head = ["", "ms a step, median", "best", "bytes reported", "bytes on the link"]
    rows = [[*head, *(f"speed against {name}" for name in baselines)]]
    rows.append(["---", *["--:"] * (len(rows[0]) - 1)])
    for name, rounds in best.items():
        last, median = rounds[-1], _median_ms(rounds)
        rows.append(
            [
                f"{name} ({last['style']})" if "style" in last else name,
                f"{median:.1f}",
                f"{min(run['step_ms'] for run in rounds):.1f}",
                f"{last['reported']:,.0f}" if "reported" in last else "",
                f"{last['carried']:,.0f}",
                *(f"{_median_ms(best[baseline]) / median:.2f}" for baseline in baselines),
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def train(link: Link, *arguments: str) -> Figures:
    """The run's result, with the bytes that the link has `carried` for each step."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "jarilo", "train", *arguments, "--backend", cpu_backend()]
        before = bytes_carried(link.namespaces[0])
        print(run_jarilo(link, [*command, "--out", folder]), end="")
        result = json.loads(Path(folder, "result.json").read_text())
        # Rank 0 gathers the snapshots, so they add only receipts to what leaves its end.
        carried = (bytes_carried(link.namespaces[0]) - before) / result["steps"]
    print(f"The link carried {carried:,.0f} bytes a step.")
    return {**result, "carried": carried}


def train_to_the_end(link: Link) -> None:
    result = train(link, contenders.SAMPLE, *ACCURACY_RUN)
    check_bytes("the run", result["bytes_per_step"], result["carried"], result["steps"])


def train_on_texts(link: Link, data: str) -> None:
    """The whole dense run would take hours, so it makes only a few steps."""
    for arguments in ("--steps", "9"), ("--compress", "topk(0.01)"):
        train(link, "text", "--data", data, *arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow_link", description=__doc__)
    parser.add_argument("--megabits", type=int, nargs="+", choices=BURSTS, default=list(BURSTS))
    parser.add_argument("--codecs", nargs="*", default=contenders.CODECS, metavar="SPEC")
    parser.add_argument("--hooks", nargs="*", default=contenders.HOOKS, choices=contenders.HOOKS)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=75, help="a fifth of it for dense and fp16")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument(
        "--accuracy", action="store_true", help=f"only train with {' '.join(ACCURACY_RUN)}"
    )
    parser.add_argument("--texts", metavar="DATA", help="only train `text`, dense and compressed")
    options = parser.parse_args(arguments)
    sample = "text" if options.texts else contenders.SAMPLE
    print(f"{sample} on {open_device(cpu_backend()).name}, PyTorch {version('torch')}")
    for megabits in options.megabits[: 1 if options.accuracy or options.texts else None]:
        with slow_link(megabits) as link:
            print(f"\n{megabits} Mbit/s, with a burst of {BURSTS[megabits]}\n", flush=True)
            if options.texts:
                train_on_texts(link, options.texts)
                continue
            if options.accuracy:
                train_to_the_end(link)
                continue
            runs = race(link, options)
        print(table(runs), flush=True)
        for run in runs:
            for count in {"reported", "handed"} & run.keys():
                check_bytes(run["name"], run[count], run["carried"], run["steps"])


def _start(command: Sequence[str], variables: dict[str, str]) -> subprocess.Popen[str]:
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, **variables},
    )


def _output_of(processes: Sequence[subprocess.Popen[str]]) -> str:
    try:
        outputs = []
        for process in processes:
            outputs.append(process.communicate(timeout=_LONGEST_JOB_SECONDS)[0])
            if process.returncode:
                raise SystemExit(f"a rank has failed; see its error above\n{outputs[-1]}")
        return outputs[0]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def _median_ms(rounds: Sequence[Figures]) -> float:
    return statistics.median(run["step_ms"] for run in rounds)


if __name__ == "__main__":
    main()
