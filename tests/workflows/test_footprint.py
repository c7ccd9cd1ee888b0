"""A net that cannot fit is refused from its shapes, and one that can is let through."""

import numpy as np
import pytest

from jarilo import StandardWorkflow, host_memory
from jarilo.devices import open_device
from jarilo.errors import DeviceError
from jarilo.units import All2All
from tests.workflows.nets import QUIET, blobs, dense

X, Y = blobs()
VALUES = 5 * 8 + 9 * 3  # of `dense`
# Weights, gradients and two moments; then for 8 rows the input, the output, and a hidden one twice.
NEEDED = 4 * (4 * VALUES + 8 * (4 + 3 + 2 * 8))


def test_the_host_tells_its_memory():
    assert 1 << 27 < host_memory.available() <= host_memory.installed()


def test_a_container_limits_it(monkeypatch, tmp_path):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "some").write_text("12345\n")
    monkeypatch.setattr(host_memory, "_CONTAINER_LIMITS", list(tmp_path.iterdir()))
    assert host_memory.available() == 12345


def test_terabytes_of_weights_are_refused_before_any_is_drawn():
    workflow = StandardWorkflow(input_shape=4, **QUIET)
    x = workflow.input
    for outputs in (*[23_000] * 300, 3):
        x = All2All(workflow, outputs=outputs)(x)
    with pytest.raises(DeviceError, match=r"least 2,5\d\d(,\d{3}){3} bytes.*smaller net"):
        workflow.fit(X, Y)
    assert not any(workflow.parameters().values())


def test_the_refusal_has_both_figures(monkeypatch):
    workflow = dense()
    monkeypatch.setattr(host_memory, "available", lambda: NEEDED - 1)
    with pytest.raises(DeviceError, match=f"{NEEDED:,} bytes, and .* {NEEDED - 1:,} available"):
        workflow.fit(X, Y)
    with pytest.raises(DeviceError, match="accumulate"):
        workflow.fit(X, Y, batch_size=30)
    workflow.fit(X, Y, accumulate=2)
    with pytest.raises(DeviceError, match="lower batch_size"):
        workflow.predict(np.tile(X, (9, 1)), batch_size=270)
    monkeypatch.setattr(host_memory, "available", lambda: NEEDED)
    workflow.fit(X, Y)


def test_shared_memory_is_counted_before_it_is_taken(monkeypatch):
    device, workflow = open_device("ocl"), dense()
    monkeypatch.setattr(device, "own_memory", 4 * (VALUES + 8 * (4 + 3)))  # Nothing hidden fits.
    with pytest.raises(DeviceError, match=r"needs at least .* and ocl .* has 492"):
        workflow.predict(X, batch_size=8, backend=device)
    monkeypatch.undo()
    assert workflow.predict(X, batch_size=8, backend=device).shape == (30, 3)
