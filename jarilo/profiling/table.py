"""A profile as text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jarilo.profiling.figures import KernelCost, Peaks, Phase, UnitCost, Worker
from jarilo.text import aligned

_HEAD = ("ms", "share", "GFLOP/s", "of peak", "GB/s", "of peak")
_ROUNDS = {"training": "step", "evaluation": "minibatch"}
# A unit below this share of a phase gets no line of its own.
_LEAST_SHARE = 0.002
# A kernel that seems this many times as fast as a copy touches only a part of its Arrays.
_BEYOND_CACHES = 8
# With more units than this, the sums for each kind follow.
_MANY_UNITS = 24

Line = Sequence[str]


def describe(workers: Sequence[Worker]) -> str:
    """The first worker in full, and a line for each of the others."""
    first, peaks = workers[0], workers[0].peaks
    parts = [
        f"Profile of {'worker 0 on ' * (len(workers) > 1)}{first.device}\n"
        f"Measured peaks: {peaks.gflops:,.0f} GFLOP/s in {first.dtype}, and "
        f"{peaks.gb_per_second:,.1f} GB/s for a large copy",
        *(aligned(list(_Table(phase, peaks).lines())) for phase in first.phases),
    ]
    if len(workers) > 1:
        parts.append(aligned([("Training step", "ms", "host ms"), *_workers(workers)]))
    note = "GFLOP/s counts a product's direct multiply-adds, so Winograd's method and skipped zeros"
    note += "\nmay pass 100%."
    if any(unit.kernels for phase in first.phases for unit in phase.units):
        note += " GB/s counts each Array of a launch once, and caches may beat the copy."
    return "\n\n".join([*parts, note])


class _Table:
    def __init__(self, phase: Phase, peaks: Peaks) -> None:
        self._phase, self._peaks = phase, peaks
        self._total = phase.ms or 1.0

    def lines(self) -> Iterator[Line]:
        phase = self._phase
        warmth = "" if phase.is_warm else ", all warm-up"
        title = f"{phase.name.capitalize()} {_ROUNDS[phase.name]} (mean of {phase.count}{warmth})"
        yield title, *_HEAD
        small = [unit for unit in phase.units if unit.ms < _LEAST_SHARE * self._total]
        for unit in phase.units:
            if unit not in small:
                yield from self._unit(unit)
        if small:
            yield self._line(f"{len(small)} more", sum(unit.ms for unit in small))
        between = "launches" if _kernels(phase.units) else "units"
        yield self._line(f"between {between}", phase.idle_ms)
        yield self._sum("All", phase.units, phase.idle_ms)
        if len(phase.units) > _MANY_UNITS:
            kinds = defaultdict(list)
            for unit in phase.units:
                kinds[unit.kind].append(unit)
            for kind, units in sorted(kinds.items(), key=lambda x: -sum(u.ms for u in x[1])):
                if len(units) > 1:
                    yield self._sum(f"  {len(units)} of {kind}", units)

    def _unit(self, unit: UnitCost) -> Iterator[Line]:
        """Beneath a unit are its products and other kernels, and beneath a product its kernels."""
        yield self._sum(unit.name, [unit])
        products = defaultdict(list)
        for kernel in unit.kernels:
            products[kernel.product].append(kernel)
        for product, kernels in products.items():
            if product is not None:
                ms, work = (sum(getattr(x, f) for x in kernels) for f in ("ms", "multiply_adds"))
                yield self._line(f"  {product}", ms, work)
            for kernel in kernels if product is None or len(kernels) > 1 else ():
                times = f" x{kernel.launches:.3g}" if abs(kernel.launches - 1) > 0.005 else ""
                indent = "  " if product is None else "    "
                yield self._line(f"{indent}{kernel.name}{times}", kernel.ms, nbytes=kernel.bytes)
        if unit.kernels and unit.host_ms >= _LEAST_SHARE * self._total:
            yield self._line("  on the host", unit.host_ms)

    def _sum(self, name: str, units: Sequence[UnitCost], idle_ms: float = 0.0) -> Line:
        work = sum(unit.host_multiply_adds for unit in units)
        work += sum(kernel.multiply_adds for kernel in _kernels(units))
        return self._line(name, idle_ms + sum(unit.ms for unit in units), work)

    def _line(self, name: str, ms: float, multiply_adds: float = 0, nbytes: float = 0) -> Line:
        cells = [name, f"{ms:.3f}", f"{ms / self._total:.1%}"]
        gflops, speed = (amount / ms / 1e6 if ms else 0 for amount in (2 * multiply_adds, nbytes))
        if speed > _BEYOND_CACHES * self._peaks.gb_per_second:
            speed = 0
        for rate, peak in ((gflops, self._peaks.gflops), (speed, self._peaks.gb_per_second)):
            cells += [f"{rate:,.1f}", f"{rate / peak:.0%}"] if rate else ["", ""]
        return cells


def _kernels(units: Sequence[UnitCost]) -> list[KernelCost]:
    return [kernel for unit in units for kernel in unit.kernels]


def _workers(workers: Sequence[Worker]) -> Iterator[Line]:
    for rank, worker in enumerate(workers):
        for phase in (phase for phase in worker.phases if phase.name == "training"):
            host_ms = sum(unit.host_ms for unit in phase.units)
            yield f"worker {rank}", f"{phase.ms:.3f}", f"{host_ms:.3f}"
