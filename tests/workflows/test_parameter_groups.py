import numpy as np
import pytest
import torch

from jarilo import JariloError
from jarilo.cli import main
from jarilo.storage import read_snapshot
from tests.workflows.nets import ByHand, blobs, dense, level

X, Y = blobs()


def test_ten_steps_agree_with_pytorchs_groups():
    workflow = dense(optimizer="adamw", batch_size=30, normalization="none", dtype="float64")
    workflow.predict(x := X / 50 - 1)
    w1, b1, w2, b2 = twins = [
        torch.tensor(array.numpy(), requires_grad=True) for array in workflow.parameters().values()
    ]
    groups = [
        {"layers": workflow.layers[:2], "lr_scale": 0.1, "weights_decay": 0.5},
        {"parameters": "*#2.bias", "lr": 0.3, "weights_decay": 0.2},
    ]
    rates = {"lr": 0.05, "weights_decay": 0.1, "schedule": level}
    workflow.fit(x, Y, steps=10, beta2=0.9, parameter_groups=groups, **rates)
    theirs = (w1, 0.005, 0.5), (b1, 0.005, 0), (w2, 0.05, 0.1), (b2, 0.3, 0.2)
    oracle = torch.optim.AdamW(
        [{"params": p, "lr": lr, "weight_decay": decay} for p, lr, decay in theirs],
        betas=(0.9, 0.9),
    )
    for _ in range(10):
        oracle.zero_grad()
        logits = torch.tanh(torch.tensor(x) @ w1.T + b1) @ w2.T + b2
        torch.nn.functional.cross_entropy(logits, torch.tensor(Y)).backward()
        oracle.step()
    for array, twin in zip(workflow.parameters().values(), twins, strict=True):
        np.testing.assert_allclose(array.numpy(), twin.detach().numpy(), atol=1e-10)


def test_a_later_group_wins_and_a_resumed_run_keeps_all(tmp_path):
    groups = [{"layers": "All2All*", "lr": 0.1, "momentum": 0}, {"layers": "All2All#2", "lr": 0.2}]
    dense(optimizer="sgd").fit(X, Y, parameter_groups=groups, out=tmp_path)
    (workflow := dense(optimizer="sgd")).fit(X, Y, epochs=2, out=tmp_path, resume=True)
    sgd = workflow["SGDUpdate"]
    assert (sgd.learning_rate, sgd.gradient_moment) == ([0.1, 0.1, 0.2, 0.2], [0] * 4)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ({"layers": "All2All", "lr": 1}, "must be a list of dicts"),
        (["All2All"], "holds dicts"),
        ([{"params": "All2All", "lr": 1}], 'needs "layers" or "parameters"'),
        ([{"layers": "All2All"}], "and a setting"),
        ([{"layers": 1, "lr": 1}], "are layers or labels, not 1"),
        ([{"layers": "Conv*", "lr": 1}], "no layer of this net: there are .*All2All#2"),
        ([{"layers": dense().layers[1], "lr": 1}], "no layer of this net"),
        ([{"parameters": "All2All", "lr": 1}], "no parameter of this net: .*All2All.bias"),
        ([{"layers": dense().input.label, "lr": 1}], "bears on no parameter"),
        ([{"layers": "All2All", "lr": -1}], "group's lr must be finite and at least 0"),
        ([{"layers": "All2All", "lr": 1, "lr_scale": 1}], "not both"),
        ([{"layers": "All2All", "beta2": 0.9}], "one of lr_scale, lr, weights_decay, not 'beta2'"),
    ],
)
def test_a_bad_group_is_named(groups, cause):
    with pytest.raises(JariloError, match=cause):
        dense().fit(X, Y, parameter_groups=groups)


def test_a_group_without_effect_is_refused_unless_it_waits_for_a_later_fit():
    groups = [{"layers": "All2All", "lr_scale": 0.1}]
    workflow = dense(parameter_groups=groups)
    workflow.layers[1].frozen = True
    workflow.fit(X, Y)
    with pytest.raises(JariloError, match="would have no effect"):
        workflow.fit(X, Y, parameter_groups=groups)
    with pytest.raises(JariloError, match="would have no effect"):
        ByHand().fit(X, parameter_groups=groups)


def test_the_command_line_reaches_the_optimizer(tmp_path, capsys):
    (file := tmp_path / "net.py").write_text(
        "from jarilo.data import Dataset, Split\n"
        "from tests.workflows.nets import blobs, dense\n"
        "def workflow(): return dense(data=Dataset(Split(*blobs()), validation=Split(*blobs())))"
    )
    train = ["train", str(file), "--optimizer", "adamw", "--set"]
    flags = ["--patience", "2", "--validate-every", "3", "--weights-decay", "0.5"]
    assert main([*train, "beta2=0.5", *flags, "--out", str(tmp_path)]) == 0
    plan = read_snapshot(tmp_path / "last.safetensors")["plan"]
    assert plan["hyperparameters"] == {"beta2": 0.5}
    assert (plan["patience"], plan["validate_every"], plan["weights_decay"]) == (2, 3, 0.5)
    for setting, cause in [("beta=0.5", "beta1, beta2"), ("norm_decay=0.5", "adamw has none")]:
        assert main([*train, setting]) == 2
        assert cause in capsys.readouterr().err
