"""The sample of a 1-D net learns, and its steps are those of a PyTorch twin."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from jarilo.data import Dataset
from tests.workflows.nets import level

SAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "samples" / "signals.py"))


def twin_of(wf):
    """With the weights that `wf` has now."""
    modules = []
    for index, (before, after, kx, edges) in enumerate(
        [(2, 4, 9, (3, 4)), (4, 8, 5, 2), (8, 16, 5, 2)]
    ):
        conv = nn.Conv1d(before, after, kx, 1 if index else 2, bias=False)
        rows = wf.parameters()["Conv1D" + f"#{index + 1}" * bool(index) + ".weights"].numpy()
        conv.weight.data = torch.tensor(rows).reshape(after, kx, before).transpose(1, 2)
        modules += [nn.ZeroPad1d(edges), conv, nn.BatchNorm1d(after), nn.ReLU(), nn.MaxPool1d(2)]
    head = nn.Linear(16, 4)
    head.weight.data, head.bias.data = (
        torch.tensor(x.numpy()) for x in wf.layers[-1].state().values()
    )
    return nn.Sequential(*modules, nn.AdaptiveAvgPool1d(1), nn.Flatten(), head)


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
def test_ten_steps_agree_with_pytorch(backend):
    wf = SAMPLE["workflow"](count=20, length=48, width=4)
    data = Dataset(wf.data.train).normalized(mean=0, deviation=1)
    signals = np.float32(data.train.inputs)
    wf.predict(signals, backend="numpy")
    twin, x = twin_of(wf), torch.tensor(signals).transpose(1, 2)
    labels = torch.tensor(np.unique(data.train.targets, return_inverse=True)[1])
    optimizer, losses = torch.optim.SGD(twin.parameters(), lr=0.05, momentum=0.9), []
    for _ in range(10):
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(twin(x), labels)).backward()
        optimizer.step()
        losses.append(loss.item())

    rule = {"optimizer": "sgd", "lr": 0.05, "momentum": 0.9, "weights_decay": 0, "schedule": level}
    history = wf.fit(data, **rule, batch_size=len(x), backend=backend, progress=False)
    np.testing.assert_allclose([record["train_loss"] for record in history], losses, rtol=1e-4)
    expected = twin.eval()(x).softmax(1).detach()
    np.testing.assert_allclose(wf.predict(signals), expected, atol=1e-4)


def test_it_learns_at_a_small_size():
    wf = SAMPLE["workflow"](count=500, length=96, width=8)
    wf.fit(backend="numpy", progress=False)
    assert wf.result["test_accuracy"] > 0.7
