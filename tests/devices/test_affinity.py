"""PoCL's threads share out a launch's groups, as affinity.cl has it."""

import numpy as np
import pytest

from jarilo.devices import Array, Program, open_device
from jarilo.devices.source import Source

KERNELS = {
    "queued": "KERNEL void count(GLOBAL int* visits) { atomic_inc(visits + GROUP); }",
    "asking in a function": """
        FUNCTION void visit(GLOBAL int* visits) { atomic_inc(visits + GROUP); }
        KERNEL void count(GLOBAL int* visits) { visit(visits); }
    """,
}


@pytest.mark.parametrize("kind", KERNELS)
def test_each_group_is_done_once_in_every_launch(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(Source, "is_ours", property(lambda _: True, lambda *_: None))
    (tmp_path / "visits.cl").write_text(f'#include "affinity.cl"\n{KERNELS[kind]}\n')
    device = open_device("ocl", kernel_shape="cpu")
    program = Program(device, "visits", folders=[tmp_path])
    visits, counts = Array.zeros(1000, np.int32), [1, 2, 3, 7, 64, 1000]
    launches = [program.plan("count", visits, groups=groups) for groups in counts]
    for launch in 100 * launches:
        launch()
    assert visits.numpy().tolist() == [100 * sum(i < n for n in counts) for i in range(1000)]
    # The visits and their offset come first.
    takes_queues = launches[0].bare().request[0].num_args == 3
    assert takes_queues == (kind == "queued" and device.is_pocl)
