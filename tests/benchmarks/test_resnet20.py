"""The ResNet-20 sample and its PyTorch twin follow the same losses."""

import runpy
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from benchmarks import twins
from jarilo import open_device
from jarilo.cli.workflow_file import SAMPLES
from tests.cli.made_up import write_fashion
from tests.workflows.nets import QUIET, level


def twin_of(workflow):
    twin = twins.TWINS["fashion_resnet20"]().double()
    for array, tensor in zip(workflow.parameters().values(), twin.parameters(), strict=True):
        values = torch.from_numpy(array.numpy())
        if tensor.ndim == 4:
            values = values.reshape(tensor.movedim(1, -1).shape).movedim(-1, 1)
        tensor.data.copy_(values)
    return twin


def test_training_and_then_predicting_agree(tmp_path):
    images, labels = write_fashion(tmp_path, train=5, test=2)
    workflow = runpy.run_path(str(SAMPLES / "fashion_resnet20.py"))["workflow"](tmp_path)
    data = replace(workflow.data, flip=False, shift=0)
    settings = {"optimizer": "sgd", "momentum": 0, "weights_decay": 0, "schedule": level, **QUIET}
    settings |= {"batch_size": 3, "shuffle": False, "dtype": "float64"}
    workflow.build(data, **settings)
    workflow.initialize(open_device("numpy"))
    twin = twin_of(workflow)
    history = workflow.fit(data, epochs=3, lr=0.01, **settings)
    assert workflow.result["parameters"] == 272_186

    inputs = torch.tensor((images - images.mean()) / images.std())[:, None]
    targets, optimizer = torch.tensor(labels).long(), torch.optim.SGD(twin.parameters(), 0.01)
    for record in history:
        losses = []
        for batch in (slice(3), slice(3, 5)):
            optimizer.zero_grad()
            loss = functional.cross_entropy(
                twin(inputs[batch]), targets[batch], label_smoothing=0.1
            )
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        np.testing.assert_allclose(
            record["train_loss"], np.average(losses, weights=[3, 2]), rtol=1e-9
        )
    expected = twin.eval()(inputs).softmax(1).detach()
    np.testing.assert_allclose(workflow.predict(images), expected, rtol=1e-8)
