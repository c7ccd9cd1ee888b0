"""A setting that would have no effect is refused."""

import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow
from tests.workflows.nets import QUIET, ByHand, blobs, dense, level

X, Y = blobs()


@pytest.mark.parametrize(
    ("defaults", "keywords"),
    [
        ({}, {"momentum": 0.9}),
        ({"momentum": 0}, {}),
        ({"optimizer": "sgd"}, {"optimizer": "adamw", "momentum": 0.5}),
    ],
)
def test_momentum_needs_sgd(defaults, keywords):
    with pytest.raises(JariloError, match=r"momentum is a setting of .*sgd"):
        dense(**defaults).fit(X, Y, **keywords)


def test_a_workflows_momentum_is_for_the_fits_that_use_sgd():
    dense(optimizer="sgd", momentum=0.5).fit(X, Y, optimizer="adamw", steps=1)
    (workflow := dense(momentum=0.5)).fit(X, Y, optimizer="sgd", steps=1)
    assert workflow["SGDUpdate"].gradient_moment == 0.5


@pytest.mark.parametrize(
    ("setting", "name"),
    [("lr", "learning_rate"), ("weights_decay", "weights_decay"), ("momentum", "gradient_moment")],
)
def test_a_list_of_layers_must_leave_a_setting_some_layer(setting, name):
    def trained(first, **run):
        layers = [{"type": "all2all", "output_sample_shape": 5, **first}]
        workflow = StandardWorkflow(input_shape=4, layers=[*layers, {"type": "softmax", name: 0.1}])
        workflow.fit(X / 50, Y, steps=2, **QUIET, **run)
        return workflow.predict(X / 50)

    with pytest.raises(JariloError, match=f"{setting} would have no effect"):
        trained({name: 0.1}, **{setting: 0.5})
    assert np.abs(trained({}, **{setting: 0.5}) - trained({})).max() > 1e-5


class FixedRate(ByHand):
    def create_workflow(self):
        super().create_workflow()
        self["GDAll2All"].learning_rate = 0.001


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lr": 0.1}, "follows lr 0.1"),
        ({"weights_decay": 0.1}, "follows weights_decay 0.1"),
        ({"momentum": 0.1}, "follows momentum 0.1"),
        ({"schedule": level}, "call link_schedule"),
    ],
)
def test_a_graph_that_is_wired_by_hand_must_follow_them(settings, cause):
    with pytest.raises(JariloError, match=cause):
        FixedRate().fit(X, **settings)


def test_any_setting_of_the_optimizer_is_a_keyword():
    workflow = dense(beta2=0.95, epsilon={"adamw": 1e-5}, norm_decay=0.9)
    workflow.fit(X, Y, steps=1, upper_bound=None)
    lans = workflow["LANSUpdate"]
    assert (lans.beta2, lans.epsilon, lans.norm_decay) == (0.95, 1e-6, 0.9)
    assert (lans.lower_bound, lans.upper_bound) == ("auto", None)
    workflow.fit(X, Y, steps=1, optimizer="adamw")
    assert (workflow["AdamWUpdate"].beta2, workflow["AdamWUpdate"].epsilon) == (0.95, 1e-5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"beta_2": 0.9}, "did you mean beta2"),
        ({"beta2": 1}, "beta2 must be finite and at least 0 and below 1"),
        ({"beta2": {"sgd": 0.9}}, "a key of beta2 must be one of adamw"),
        ({"optimizer": "adamw", "norm_decay": 0.9}, "norm_decay is a setting of lans, and adamw"),
    ],
)
def test_a_bad_setting_of_the_optimizer_is_named(settings, cause):
    with pytest.raises(JariloError, match=cause):
        dense().fit(X, Y, **settings)
