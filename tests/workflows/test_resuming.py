"""A resumed run keeps the settings that it began with, also if a release has changed defaults."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import jarilo
from jarilo import StandardWorkflow
from jarilo.units import All2All, BatchNorm
from tests.workflows.nets import QUIET

RELEASED = Path(__file__).with_name("released")


def net(kind=StandardWorkflow):
    wf = kind(input_shape=3, batch_size=4, **QUIET)
    x = BatchNorm(wf, activation="tanh")(All2All(wf, outputs=4, include_bias=False)(wf.input))
    All2All(wf, outputs=2)(x)
    return wf


def rows():
    values = np.arange(64)[:, None] * [7, 11, 13] % 17
    return values.astype(np.float32), (values[:, 0] > values[:, 1]).astype(int)


def resumed(name, folder, **settings):
    shutil.copy(RELEASED / f"{name}.safetensors", folder / "last.safetensors")
    wf = net()
    wf.fit(*rows(), out=folder, resume=True, **settings)
    return wf


@pytest.mark.parametrize("name", ["default", "resnet20"])
def test_a_released_run_ends_as_it_would_have(name, tmp_path, caplog):
    ours, theirs = resumed(name, tmp_path), jarilo.load(RELEASED / f"{name}-end.safetensors")
    for tensor, wanted in theirs.parameters().items():
        np.testing.assert_allclose(ours.parameters()[tensor].numpy(), wanted.numpy(), atol=1e-6)
    assert "Going on although" not in caplog.text


@pytest.mark.parametrize("name", ["default", "resnet20"])
def test_a_released_run_keeps_its_settings_through_a_second_resume(name, tmp_path):
    first = resumed(name, tmp_path, epochs=3)["LANSUpdate"]
    wf = net()
    wf.fit(*rows(), out=tmp_path, resume=True, epochs=4)
    for setting in ("learning_rate", "lower_bound", "upper_bound"):
        assert getattr(wf["LANSUpdate"], setting) == getattr(first, setting)


def test_a_released_run_that_is_made_long_gets_the_rate_for_that_length(tmp_path):
    assert resumed("default", tmp_path, steps=2600).settings.rate == net_rate(2600) < 0.02


def test_a_run_that_is_lengthened_a_little_keeps_its_rate(tmp_path):
    assert resumed("default", tmp_path, steps=1400).settings.rate == 0.02 > net_rate(1400)


def test_a_run_that_is_made_long_gets_the_rate_for_its_new_length(tmp_path):
    wf = net()
    wf.fit(*rows(), out=tmp_path, steps=16)
    wf.fit(*rows(), out=tmp_path, resume=True, steps=900)
    assert wf.settings.rate == net_rate(900) < net_rate(16)


def test_a_length_and_a_rate_need_not_be_given_again(tmp_path):
    first, second = net(), net()
    first.fit(*rows(), out=tmp_path, epochs=2, lr=0.004)
    second.fit(*rows(), out=tmp_path, resume=True)
    assert (second.settings.rate, second.result["steps"]) == (0.004, 32)


def net_rate(steps):
    wf = net()
    wf.build(jarilo.data.Dataset(jarilo.data.Split(*rows())), steps=steps)
    return wf["LANSUpdate"].learning_rate
