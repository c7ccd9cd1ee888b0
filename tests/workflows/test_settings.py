import math

import pytest

from jarilo import JariloError, StandardWorkflow
from jarilo.units.rates import Fixed, WarmupCosine
from tests.workflows.nets import blobs, dense


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epoch": 3}, "did you mean epochs"),
        ({"learning_rate": 0.1}, "did you mean lr"),
        ({"workers": 2}, "mpiexec -n 2 python SCRIPT.py"),
        ({"zzz": 3}, "there are epochs, steps"),
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"epochs": 1.5}, "epochs must be a whole number"),
        ({"epochs": 1, "steps": 1}, "not both"),
        ({"batch_size": -1}, "batch_size must be"),
        ({"optimizer": "lion"}, "one of adamw, .*sgd"),
        ({"lr": math.nan}, "lr must be finite"),
        ({"lr": "0.1"}, "lr must be a number"),
        ({"lr": {"adam": 0.1}}, "a key of lr must be one of"),
        ({"lr": {"sgd": -1}}, "lr for sgd must be"),
        ({"weights_decay": -1}, "weights_decay must be"),
        ({"momentum": 1}, "momentum must be"),
        ({"schedule": "cosine"}, "schedule must make a schedule"),
        ({"schedule": Fixed}, "schedule must make a schedule"),
        ({"schedule": WarmupCosine(10)}, "schedule must make a schedule"),
        ({"compress": "top(1)"}, "top"),
        ({"compress": 0.01}, "0.01"),
        ({"feedback": "ef"}, "needs a codec"),
        ({"feedback": "echo"}, "feedback must be one of"),
        ({"scope": "layer"}, "scope must be one of"),
        ({"dense_steps": -1}, "dense_steps must be at least 0"),
        ({"dense_below": 0.5}, "dense_below must be a whole number"),
        ({"accumulate": 0}, "accumulate must be at least 1"),
        ({"max_grad_norm": math.inf}, "max_grad_norm must be finite"),
        ({"clip_norm": 1}, "did you mean max_grad_norm"),
        ({"patience": 2}, "needs a validation set"),
        ({"backend": "tpu"}, "unknown backend"),
        ({"dtype": "float16"}, "float32 or float64"),
        ({"seed": -1}, "seed must be"),
        ({"shuffle": "no"}, "shuffle must be"),
        ({"out": 3}, "out must be a path"),
        ({"out": ""}, "out must be a path"),
        ({"resume": True}, "resume needs out"),
        ({"snapshot_every": 5}, "snapshot_every needs out"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(JariloError, match=cause):
        dense().fit(*blobs(), **settings)


def test_a_fits_settings_override_the_defaults_for_that_fit_alone():
    workflow, lengths = dense(steps=3), []
    for settings in ({}, {"epochs": 2}, {"steps": 5}, {}):
        workflow.fit(*blobs(), **settings)
        lengths.append(workflow.result["steps"])
    assert lengths == [3, 8, 5, 3]


@pytest.mark.parametrize(
    ("optimizer", "unit", "rate", "decay"),
    [("sgd", "SGDUpdate", 0.5, 0), ("adamw", "AdamWUpdate", 0.001, 0.25)],
)
def test_rates_go_by_optimizer_and_biases_do_not_decay(optimizer, unit, rate, decay):
    workflow = dense(lr={"sgd": 0.5}, weights_decay={"adamw": 0.25})
    workflow.fit(*blobs(), optimizer=optimizer)
    assert workflow[unit].learning_rate == rate
    assert workflow[unit].weights_decay == [decay, 0, decay, 0]


def test_one_worker_and_no_feedback_may_be_asked_for():
    workflow = dense()
    workflow.fit(*blobs(), workers=1, compress="topk(1)", feedback=None)
    assert (workflow.result["workers"], workflow["GradientCompressor"].feedback) == (1, "none")


def test_settings_go_by_name():
    with pytest.raises(JariloError, match="takes keywords, such as epochs=3"):
        dense().fit(*blobs(), 3)


def test_a_model_keeps_its_type_until_another_is_asked_for(tmp_path):
    workflow, types = dense(), []
    for settings in ({"dtype": "float64"}, {}, {"dtype": "float32"}, {}):
        workflow.fit(*blobs(), **settings)
        workflow.save(tmp_path / "model")
        model = StandardWorkflow.load(tmp_path / "model")
        types.append(model.predict(blobs()[0], backend="numpy").dtype)
    assert types == ["float64", "float64", "float32", "float32"]
