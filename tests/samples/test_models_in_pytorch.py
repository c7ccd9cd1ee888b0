"""The samples of several inputs and of a new head run, and take the steps of a PyTorch twin."""

import runpy

import numpy as np
import pytest
import torch
from torch.nn import functional

from jarilo.cli import main
from jarilo.cli.workflow_file import SAMPLES
from tests.cli.made_up import write_fashion
from tests.workflows.nets import level, weights_of
from tests.workflows.test_against_pytorch import conv, linear

STEPS, BATCH, RATE = 10, 4, 0.01


def sample(name, **keywords):
    return runpy.run_path(str(SAMPLES / f"{name}.py"))["workflow"](**keywords)


def standardized(values, like=None):
    like = np.asarray(values if like is None else like, np.float64)
    axes = tuple(range(max(like.ndim - 1, 1)))
    return torch.tensor((values - like.mean(axes)) / like.std(axes))


def assert_twins(workflow, backend, loss_of, trained):
    """`loss_of(weights, rows)` is the twin's. Only the `trained` weights change."""
    workflow.model.complete()
    p = {name: torch.tensor(x, dtype=torch.float64) for name, x in weights_of(workflow).items()}
    twin = torch.optim.SGD([x.requires_grad_() for name, x in p.items() if trained(name)], RATE)
    losses = []
    for rows in np.arange(STEPS * BATCH).reshape(STEPS, BATCH):
        twin.zero_grad()
        losses.append(loss_of(p, rows))
        losses[-1].backward()
        twin.step()
    plain = {"optimizer": "sgd", "momentum": 0, "lr": RATE, "schedule": level, "shuffle": False}
    workflow.fit(steps=STEPS, batch_size=BATCH, backend=backend, progress=False, **plain)
    assert workflow.result["train_loss"] == pytest.approx(sum(losses).item() / STEPS, rel=1e-4)
    for name, values in weights_of(workflow).items():
        np.testing.assert_allclose(values, p[name].detach(), atol=1e-5, err_msg=name)


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
def test_a_new_head(backend, tmp_path):
    images, labels = write_fashion(tmp_path, train=STEPS * BATCH, test=2)
    command = ["--data", str(tmp_path), "--backend", "numpy", "--steps", "1"]
    assert main(["train", "fashion_mlp", *command, "--out", str(tmp_path / "run")]) == 0
    assert main(["train", "new_head", *command, "--set", f"model={tmp_path / 'run'}"]) == 0
    workflow = sample("new_head", model=tmp_path / "run", data=tmp_path)
    x = standardized(images[..., None]).flatten(1)
    shelves = torch.tensor([3, 1, 3, 3, 3, 2, 3, 2, 0, 2])[labels.tolist()]

    def loss_of(p, rows):
        hidden = x[rows]
        for layer in workflow.layers[1:-1]:
            hidden = linear(p, layer.label, hidden).relu()
        return functional.cross_entropy(linear(p, "shelf", hidden), shelves[rows])

    assert_twins(workflow, backend, loss_of, lambda name: name.startswith("shelf"))
    assert workflow.classes.tolist() == ["bag", "legs", "shoe", "top"]


@pytest.mark.parametrize("backend", ["numpy", "ocl"])
def test_an_image_and_a_table(backend, tmp_path, capsys):
    write_fashion(tmp_path, train=STEPS * BATCH, test=2)
    workflow = sample("image_and_table", data=tmp_path)
    inputs, targets = workflow.data.train.named_inputs, workflow.data.train.named_targets
    photos = standardized(inputs["photo"].reshape(-1, 28, 28, 1)).permute(0, 3, 1, 2)
    table, prices = standardized(inputs["table"]), standardized(targets["price"])
    kinds = torch.tensor(targets["kind"]).long()

    def loss_of(p, rows):
        pooled = functional.max_pool2d(conv(p, "Conv", photos[rows], 3).relu(), 2)
        seen, known = linear(p, "seen", pooled).relu(), linear(p, "known", table[rows]).relu()
        price = linear(p, "price", linear(p, "both", torch.cat([seen, known], 1)).relu())
        of_kind = functional.cross_entropy(linear(p, "kind", seen), kinds[rows])
        return of_kind + 2 * functional.mse_loss(price[:, 0], prices[rows]) / 2

    assert_twins(workflow, backend, loss_of, lambda _: True)

    workflow.save(tmp_path / "model")
    np.savez(tmp_path / "new.npz", **{name: x[:3] for name, x in inputs.items()})
    command = ["predict", str(tmp_path / "model"), "--backend", "numpy"]
    assert main([*command, str(tmp_path / "new.npz")]) == 0
    header, first, *_ = (line.split(",") for line in capsys.readouterr().out.splitlines())
    assert header == ["row", "kind_label", *(f"kind_p_{i}" for i in range(10)), "price"]
    assert float(first[-1]) == pytest.approx(workflow.predict(inputs)["price"][0, 0], rel=1e-4)
    assert main([*command, str(tmp_path / "train-images-idx3-ubyte")]) == 2
    assert "NPZ file with the arrays photo, table" in capsys.readouterr().err
