"""Compare every unit with numpy on your own device."""

import argparse

from jarilo.cli import flags
from jarilo.devices import KernelDevice, open_device
from jarilo.devices.device import KERNEL_SHAPES
from jarilo.errors import JariloError, JariloValueError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, "backend")
    parser.add_argument("--kernel-shape", choices=KERNEL_SHAPES, help="by default the device's own")
    parser.add_argument("--only", default="", metavar="TEXT", help="cases whose names hold TEXT")


def run(options: argparse.Namespace) -> int:
    from jarilo.checks.table import CASES

    device = open_device(options.backend, kernel_shape=options.kernel_shape)
    trials = [(case, dtype) for case in CASES for dtype in case.dtypes]
    trials = [(case, dtype) for case, dtype in trials if options.only in f"{case.name} {dtype}"]
    if not trials:
        raise JariloValueError(f"no case has {options.only!r} in its name")
    if not isinstance(device, KernelDevice):
        print("numpy is the reference, so this shows only that the units run and repeat.")
    elif not device.traits.float64:
        print(f"{device} has no float64, so those cases are left out.")
        trials = [(case, dtype) for case, dtype in trials if dtype != "float64"]

    failures = 0
    for case, dtype in trials:
        try:
            problems = case.mismatches(device, dtype)
        except JariloError as error:
            problems = [str(error)]
        failures += bool(problems)
        line = f"{'FAILED' if problems else 'ok':<6} {case.name} {dtype}"
        print(line, *problems, sep="\n       ", flush=True)
    print(f"{len(trials) - failures} of {len(trials)} cases agree with numpy on {device}.")
    return 1 if failures else 0
