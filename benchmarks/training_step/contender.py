"""A contender's process. It reports before its first round and after each, then awaits a line."""

import argparse
import json
import sys
import time
from dataclasses import dataclass, field, replace

from benchmarks import machine, nets
from benchmarks.training_step.pacer import Pacer
from jarilo.data import Dataset

WARMUP_STEPS = 5


@dataclass(frozen=True)
class Contender:
    options: dict[str, bool] = field(default_factory=dict)  # of a twin's step
    environment: dict[str, str] = field(default_factory=dict)


OURS, ON_NUMPY = "Jarilo", "Jarilo on numpy"
PYTORCH = {
    "eager": Contender({"channels_last": False}),
    "channels-last, lean": Contender({"channels_last": True, "lean": True}),
    "channels-last, malloc tuned": Contender({"channels_last": True}, machine.TUNED_MALLOC),
    "compiled": Contender({"channels_last": True, "compiled": True}, machine.TUNED_MALLOC),
}


class Rounds:
    def __init__(self, steps: int) -> None:
        self.steps, self.warmup = steps, min(WARMUP_STEPS, steps + 1)
        self._started = time.perf_counter()

    def pause(self) -> None:
        ms = 1000 * (time.perf_counter() - self._started) / self.steps
        print(json.dumps({"ms": ms, "peak": machine.megabytes("VmHWM")}), flush=True)
        if not sys.stdin.readline():
            raise SystemExit
        self._started = time.perf_counter()


def train_jarilo(net: str, backend: str, rounds: Rounds, count: int) -> None:
    """One run with the net's own settings, of which the rounds are the parts."""
    workflow = nets.workflow(net)
    own = workflow.data
    # There is no test set and no augmentation, as the twins have none.
    data = (
        Dataset(nets.pictures(net)) if own is None else replace(own, test=None, flip=False, shift=0)
    )
    Pacer(workflow, rounds.pause, first=rounds.warmup, every=rounds.steps)
    steps, batch_size = rounds.warmup + count * rounds.steps + 1, nets.NETS[net].batch_size
    workflow.fit(data, steps=steps, batch_size=batch_size, backend=backend, progress=False)


def train_pytorch(net: str, contender: Contender, rounds: Rounds) -> None:
    from benchmarks import twins

    batch_size = nets.NETS[net].batch_size
    step = twins.training_step(net, nets.pictures(net), batch_size, "cpu", **contender.options)
    steps = rounds.warmup
    while True:
        for _ in range(steps):
            step()
        rounds.pause()
        steps = rounds.steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[OURS, ON_NUMPY, *PYTORCH])
    parser.add_argument("net", choices=nets.NETS)
    parser.add_argument("rounds", type=int)
    parser.add_argument("steps", type=int)
    options = parser.parse_args()
    rounds = Rounds(options.steps)
    if options.name in PYTORCH:
        train_pytorch(options.net, PYTORCH[options.name], rounds)
    else:
        backend = "numpy" if options.name == ON_NUMPY else machine.cpu_backend()
        train_jarilo(options.net, backend, rounds, options.rounds)


if __name__ == "__main__":
    main()
