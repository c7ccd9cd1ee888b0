"""Times LANS and top-k on one float32 tensor, against a copy of that tensor on the same device.

A copy moves each value twice, in and out. The share of its bandwidth counts 12 moves for LANS,
which its three passes make, and for top-k the fewest possible: 2, or 4 with error feedback.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from jarilo import Array, Device, JariloError, open_device
from jarilo.devices import KernelDevice, Launch, Program
from jarilo.profiling.timing import seconds_for, seconds_in_turns
from jarilo.units import GradientCompressor, LANSUpdate

POWERS = (22, 26)
COPY_MOVES = 2


@dataclass(frozen=True)
class Timing:
    work: str
    size: int
    moves: int
    seconds: float
    copy_seconds: float
    kernels: list[tuple[str, float]]  # the seconds that each adds to those before it

    def columns(self) -> dict[str, str]:
        share = self.moves / self.seconds / (COPY_MOVES / self.copy_seconds)
        return {
            "Values": f"{self.size:,}",
            "Work": self.work,
            "ms": f"{1e3 * self.seconds:.4f}",
            "Copies": f"{self.seconds / self.copy_seconds:.2f}",
            "GB/s": f"{4e-9 * self.moves * self.size / self.seconds:.1f}",
            "Share": f"{share:.0%}",
        }


def plan_copy(source: Array, target: Array, device: Device) -> Launch:
    if not isinstance(device, KernelDevice):
        return lambda: np.copyto(target.mem, source.mem)
    program = Program(device, "copy", folders=[Path(__file__).with_name("kernels")])
    pieces = source.nbytes // 16
    groups = program.groups_for(pieces, cost=4) if program.lanes == 1 else pieces // program.lanes
    return program.plan("copy", source, target, pieces, groups=max(groups, 1))


def measure(device: Device, size: int, rounds: int, *, by_kernel: bool) -> Iterator[Timing]:
    random = np.random.default_rng(0)
    fresh, weights = (Array(random.standard_normal(size, np.float32)) for _ in range(2))
    gradient = Array.zeros(size, np.float32)
    # A compressor leaves the gradient sparse, so each pass starts with a copy, and is let off it.
    refill = plan_copy(fresh, gradient, device)
    copy = seconds_for([refill], device, rounds)
    yield Timing("copy", size, COPY_MOVES, copy, copy, [])

    def timed(work: str, moves: int, unit: LANSUpdate | GradientCompressor) -> Timing:
        unit.gradients = [gradient]
        unit.initialize(device)
        refill()
        unit.run()
        launches = unit.launches or [unit.run]
        copy, total = seconds_in_turns([[refill], [refill, *launches]], device, rounds)
        kernels = []
        if by_kernel and isinstance(device, KernelDevice):
            # A kernel may rely on those before it, so it is never run without them.
            starts = ([refill, *launches[:count]] for count in range(1, len(launches)))
            times = [copy, *(seconds_for(start, device, rounds) for start in starts), total]
            added = (after - before for before, after in pairwise(times))
            names = (f"{kernel.program.source.title}: {kernel.name}" for kernel in launches)
            kernels = list(zip(names, added, strict=True))
        return Timing(work, size, moves, total - copy, copy, kernels)

    lans = LANSUpdate(None)
    lans.weights = [weights]
    yield timed("LANS", 12, lans)
    del lans  # Its moments take room.
    for work, moves, feedback in (("topk(0.01)", 2, "none"), ("topk(0.01), feedback", 4, "ef")):
        yield timed(work, moves, GradientCompressor(None, codec="topk(0.01)", feedback=feedback))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", help="as for jarilo train")
    parser.add_argument(
        "--powers",
        type=int,
        nargs="+",
        default=POWERS,
        choices=range(8, 29),
        metavar="N",
        help="time 2^N values (default: 22 26)",
    )
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 101), metavar="N")
    parser.add_argument("--kernels", action="store_true", help="also time each kernel")
    options = parser.parse_args()
    line = "{:>12}  {:34}{:>11}{:>8}{:>9}{:>7}".format
    try:
        device = open_device(options.backend)
        print(f"{device}, best of {options.rounds} rounds")
        print(line("Values", "Work", "ms", "Copies", "GB/s", "Share"))
        for power in options.powers:
            for timing in measure(device, 2**power, options.rounds, by_kernel=options.kernels):
                print(line(*timing.columns().values()), flush=True)
                for name, seconds in timing.kernels:
                    print(line("", f"  {name}", f"{1e3 * seconds:.4f}", "", "", "").rstrip())
    except JariloError as error:
        raise SystemExit(f"bandwidth: {error}") from None


if __name__ == "__main__":
    main()
