"""Grouped convolutions that are deep enough to be cut into slices, which no row of the table is."""

import pytest

from jarilo.checks.case import Trial
from jarilo.checks.layers import row
from jarilo.devices import open_device
from jarilo.units import Conv

SHARED = {"kx": 2, "ky": 1, "weights_transposed": True, "include_bias": False}
FIRST_LAYER = {"need_err_input": False, "apply_gradient": False}


@pytest.mark.parametrize(
    ("shape", "settings", "kernels"),
    [
        ((3, 40, 41, 6), {"n_kernels": 9, "groups": 3}, ["correlate", "add_slices"]),
        ((5, 60, 17, 130), {"n_kernels": 130, "groups": 130}, ["correlate", "fold", "fold"]),
    ],
)
def test_sliced_weight_gradients_agree_with_numpy(shape, settings, kernels):
    case = row("", Conv, shape, **SHARED | settings, gradient=FIRST_LAYER)
    _, unit = case.run.wire(Trial("", device := open_device("ocl"), "float32"))
    assert [launch.name for launch in unit.launches] == kernels
    assert case.mismatches(device, "float32") == []
