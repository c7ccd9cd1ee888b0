"""Ids through an Embedding, and dense layers along the last axis."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from jarilo import Array, JariloError, StandardWorkflow, load
from jarilo.units import Activation, Add, All2All, BatchNorm, Embedding
from tests.workflows.nets import QUIET, level

IDS = np.random.default_rng(0).integers(0, 11, (12, 5))
LABELS = (IDS[:, 0] > IDS[:, 3]).astype(int)
RUN = {"optimizer": "sgd", "lr": 0.1, "momentum": 0, "weights_decay": 0, "schedule": level}


def token_net(**settings):
    wf = StandardWorkflow(input_shape=5, input_dtype="int32", **QUIET | settings)
    x = Embedding(wf, n_ids=11, outputs=6)(wf.input)
    hidden = Activation(wf, activation="relu")(All2All(wf, outputs=6, flatten=False)(x))
    x = Add(wf)(x, All2All(wf, outputs=6, flatten=False)(hidden))
    x = BatchNorm(wf)(All2All(wf, outputs=6, flatten=False)(x))
    All2All(wf, outputs=2)(x)
    return wf


def twin(p, ids, training):
    def dense(x, name):
        return functional.linear(x, p[f"{name}.weights"], p[f"{name}.bias"])

    x = functional.embedding(torch.tensor(ids), p["Embedding.weights"])
    x = dense(x + dense(dense(x, "All2All").relu(), "All2All#2"), "All2All#3")
    line = (
        p[f"BatchNorm.{name}"] for name in ("running_mean", "running_variance", "scale", "shift")
    )
    x = functional.batch_norm(x.transpose(1, 2), *line, training).transpose(1, 2)
    return dense(x.flatten(1), "All2All#4")


def test_ten_steps_agree_with_pytorch_and_repeat(device):
    wf, again = (token_net(backend=device, **RUN, batch_size=12, steps=10) for _ in range(2))
    wf.predict(IDS, backend="numpy")
    arrays = {f"{x.label}.{name}": y for x in wf.layers for name, y in x.state().items()}
    p = {x: torch.tensor(y.numpy(), requires_grad="running" not in x) for x, y in arrays.items()}
    optimizer = torch.optim.SGD([x for x in p.values() if x.requires_grad], lr=0.1)
    for _ in range(10):
        optimizer.zero_grad()
        functional.cross_entropy(twin(p, IDS, True), torch.tensor(LABELS)).backward()
        optimizer.step()
    for net in (wf, again):
        net.fit(IDS, LABELS)
    for name, array in arrays.items():
        np.testing.assert_allclose(array.numpy(), p[name].detach(), atol=2e-5, err_msg=name)
    np.testing.assert_allclose(wf.predict(IDS), twin(p, IDS, False).softmax(1).detach(), atol=2e-5)
    assert wf.result["weights_sha256"] == again.result["weights_sha256"]


def test_it_learns_in_float64_and_is_saved(tmp_path):
    wf = token_net(dtype="float64")
    wf.fit(IDS, LABELS, steps=60, lr=0.05)
    wf.save(tmp_path / "model")
    assert wf["Embedding"].weights.dtype == np.float64
    assert np.array_equal(load(tmp_path / "model").predict(IDS, backend="numpy").argmax(1), LABELS)


@pytest.mark.parametrize("bad", [-1, 11])
@pytest.mark.parametrize("backend", ["numpy", "ocl"])
def test_an_id_out_of_range_is_refused(backend, bad):
    wf, ids = token_net(backend=backend, batch_size=12), IDS.copy()
    ids[7, 2] = bad
    for use in (
        lambda: wf.fit(ids, LABELS),
        lambda: wf.fit(IDS, LABELS, validation=(ids, LABELS)),
        lambda: wf.predict(ids),
    ):
        with pytest.raises(JariloError, match=f"Embedding takes ids from 0 to 10, .* given {bad}"):
            use()


def test_a_kernel_reads_nothing_beyond_the_table(kernel_device):
    layer = Embedding(None, n_ids=3, outputs=2)
    layer.input = Array(np.int32([-(2**31), 2, 3, 2**31 - 1]))
    layer.initialize(kernel_device)
    layer.kernel_run()
    assert np.isnan(layer.output.numpy()).all(1).tolist() == [True, False, True, True]


def test_ids_and_values_are_not_taken_for_each_other():
    reals, ids = (
        StandardWorkflow(input_shape=5),
        StandardWorkflow(input_shape=5, input_dtype="int32"),
    )
    with pytest.raises(JariloError, match=r"Embedding: .*int32.*input_dtype"):
        Embedding(reals, n_ids=3, outputs=2)(reals.input)
    with pytest.raises(JariloError, match=r"All2All: .*not int32"):
        All2All(ids, outputs=2)(ids.input)
    with pytest.raises(JariloError, match="without flatten, outputs must be a count"):
        All2All(reals, outputs=(2, 3), flatten=False)(reals.input)
