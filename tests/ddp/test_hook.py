"""The hook for PyTorch. Two real processes run the checks of on_each_rank.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from jarilo import JariloError
from jarilo.ddp import CodecState, codec_hook
from tests.cli.made_up import write_fashion
from tests.devices import processes


def test_two_processes(tmp_path):
    write_fashion(tmp_path, train=256, test=10)
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.ddp.on_each_rank", str(rank), tmp_path],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in (0, 1)
    ]
    try:
        printed = [rank.communicate(timeout=240)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    sent = int(printed[0].split()[2].replace(",", ""))
    assert 4 * 2035 < sent < 6 * 2035 and not printed[1]  # a hundredth of 203,530 values


@pytest.mark.parametrize(
    ("action", "complaint"),
    [
        (lambda net: CodecState(net.parameters(), "sign"), "torch.nn.Module first"),
        (lambda net: CodecState(net, "topq(1)"), "did you mean topk"),
        (lambda net: CodecState(net, "randk(1)", feedback="marina"), "two gradients a step"),
        (lambda net: CodecState(net, "sign", device="cuda"), "from open_device"),
        (lambda net: CodecState(net.requires_grad_(False), "sign"), "no parameter"),
        (lambda _: CodecState(torch.nn.Linear(2, 2, dtype=torch.cfloat), "sign"), "complex"),
        (lambda _: codec_hook(None, None), "must be a CodecState"),
    ],
)
def test_bad_input_is_named(action, complaint):
    with pytest.raises(JariloError, match=complaint):
        action(torch.nn.Linear(2, 2))


def test_jarilo_trains_with_a_codec_where_pytorch_is_missing():
    script = """
        import sys
        sys.modules["torch"] = None

        import numpy as np
        from jarilo import StandardWorkflow
        from jarilo.units import All2All

        wf = StandardWorkflow(input_shape=2)
        All2All(wf, outputs=2)(wf.input)
        wf.fit(np.eye(2), [0, 1], steps=2, compress="sign", backend="numpy", progress=False)
        print(wf.result["steps"])
    """
    assert processes.run(script).split() == ["2"]
