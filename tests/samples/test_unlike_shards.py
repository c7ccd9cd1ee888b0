import runpy
from pathlib import Path

import numpy as np
import torch

SAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "samples" / "unlike_shards.py"))


def test_the_gradients_are_those_of_its_loss():
    shards, w = SAMPLE["make_shards"](), torch.linspace(-1, 1, 100, dtype=torch.float64)
    w.requires_grad_()
    misses = 1 - torch.sigmoid(torch.from_numpy(shards[3]) @ w)
    (misses.square().mean() + SAMPLE["PENALTY"] * (w**2 / (1 + w**2)).sum()).backward()
    np.testing.assert_allclose(SAMPLE["gradients"](w.detach().numpy(), shards)[3], w.grad)


def test_it_draws_every_method(tmp_path, capsys):
    SAMPLE["main"](tmp_path / "picture.png", steps=2)
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
    assert len(capsys.readouterr().out.splitlines()) == len(SAMPLE["METHODS"])
