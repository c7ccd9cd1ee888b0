"""Times GradientCompressor's encoding plus decoding for each codec, on one float32 tensor.

"Copies" is that time over the time of a copy of the tensor on the same device. "Scratch" is the
device memory that it takes besides its message and its feedback's state, in gradients. "x10" is
how much longer ten times the values take.
"""

import argparse
from dataclasses import dataclass
from unittest import mock

import numpy as np

from benchmarks.bandwidth import plan_copy
from jarilo import Array, JariloError, open_device
from jarilo.devices import KernelDevice
from jarilo.profiling.timing import seconds_in_turns
from jarilo.units import GradientCompressor

CODECS = (
    *("fp16", "bf16", "sign", "natural", "uniform(8)", "uniform(8) with ef", "prng_uniform(4)"),
    *("qsgd(7)", "natural_dither(7)", "hadamard | uniform(8)", "hadamard(block=inf) | uniform(8)"),
    *("kashin | uniform(4)", "eden(2)", "powersgd(4) with ef", "randk(0.01)", "topk(0.01)"),
    *("topk(0.01) with ef", "topk(0.01) | qsgd(7) with ef", "split_small(2.576)", "bernoulli(1)"),
    *("adaptive_random", "adaptive_clip | uniform(4)"),
)
_COLUMNS = 1024


@dataclass(frozen=True)
class Measure:
    seconds: float
    copies: float
    bits_per_value: float
    scratch: float


def measure(device: KernelDevice, contender: str, size: int, rounds: int) -> Measure:
    """`contender` is a spec, and perhaps "with" and a feedback rule."""
    codec, _, feedback = contender.partition(" with ")
    shape = size // _COLUMNS, _COLUMNS
    fresh = Array(np.random.default_rng(0).standard_normal(shape, np.float32))
    gradient = Array.zeros(shape, np.float32)
    # The compressor replaces the gradient, so each pass starts with a copy, and is let off it.
    refill = plan_copy(fresh, gradient, device)
    unit = GradientCompressor(None, codec=codec, feedback=feedback or "none")
    unit.gradients = [gradient]
    with mock.patch.object(device, "allocate", wraps=device.allocate) as allocate:
        unit.initialize(device)
        refill()
        unit.run()
    state = sum(x.nbytes for x in unit.state().values() if isinstance(x, Array | np.ndarray))
    scratch = sum(call.args[0] for call in allocate.call_args_list) - state - len(unit.message())
    copy, total = seconds_in_turns([[refill], [refill, unit.run]], device, rounds)
    bits = 8 * unit.bytes_per_step / gradient.size
    return Measure(total - copy, (total - copy) / copy, bits, scratch / gradient.nbytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("codecs", nargs="*", default=CODECS, metavar="SPEC")
    parser.add_argument("--backend", default="ocl", help="ocl or cuda, as for jarilo train")
    parser.add_argument("--power", type=int, default=22, choices=range(10, 25), metavar="N")
    parser.add_argument("--rounds", type=int, default=40, choices=range(1, 101), metavar="N")
    parser.add_argument("--no-scaling", action="store_true", help="leave out the column x10")
    options = parser.parse_args()
    size, line = 2**options.power, "{:36}{:>9}{:>8}{:>12}{:>9}{:>7}".format
    try:
        if not isinstance(device := open_device(options.backend), KernelDevice):
            raise SystemExit("codecs: this times kernels, so it needs ocl or cuda")
        print(f"{device}, {size:,} values, best of {options.rounds} rounds")
        print(line("Codec", "ms", "Copies", "Bits/value", "Scratch", "x10"))
        for contender in options.codecs:
            found, scaling = measure(device, contender, size, options.rounds), ""
            if not options.no_scaling:
                scaling = f"{measure(device, contender, 10 * size, 2).seconds / found.seconds:.1f}"
            figures = 1e3 * found.seconds, found.copies, found.bits_per_value, found.scratch
            print(line(contender, *(f"{figure:.2f}" for figure in figures), scaling), flush=True)
    except JariloError as error:
        raise SystemExit(f"codecs: {error}") from None


if __name__ == "__main__":
    main()
