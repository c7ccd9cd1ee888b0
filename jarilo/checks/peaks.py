"""The kernels that measure a device's peaks must do the work that they are credited with."""

import numpy as np

from jarilo.checks.case import SINGLE, Case, Results, Trial
from jarilo.devices import Array, KernelDevice
from jarilo.profiling import peaks

_FACTOR, _TERM, _STEPS = 0.9, 0.25, 7


def _peaks(trial: Trial) -> Results:
    source, device = trial.normal(1031), trial.device
    starts = trial.normal(512).numpy()
    if not isinstance(device, KernelDevice):
        values = starts[:2]
        for _ in range(_STEPS):
            values = values * _FACTOR + _TERM
        return {"copy": source.numpy(), "sums": values}
    program = peaks.build(device, trial.dtype)
    # The chains start at 0, 1, ... above the given value, so their mean starts at `starts`.
    sums = Array((starts - (peaks.chains(device) - 1) / 2).astype(trial.dtype))
    copy = Array(np.zeros(source.shape, trial.dtype))
    program.plan("multiply_add", sums, _FACTOR, _TERM, _STEPS, groups=2)()
    program.plan("copy", source, copy, source.size, groups=3)()
    return {"copy": copy.numpy(), "sums": sums.numpy()[:2]}


CASES = [Case("the kernels of the peaks", _peaks, dtypes=SINGLE, primary=True)]
