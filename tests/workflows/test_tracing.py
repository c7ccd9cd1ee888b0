"""A workflow that is wired by hand predicts, saves and exports."""

import runpy

import numpy as np
import onnxruntime
import pytest

import jarilo
from jarilo import JariloError, Unit, units
from jarilo.cli.workflow_file import SAMPLES
from tests.cli.made_up import write_fashion
from tests.released import programs
from tests.workflows.nets import QUIET, ByHand, blobs

X, Y = blobs()


def test_a_classifier_predicts_what_it_was_scored_on(device, tmp_path):
    (images, labels), wf = programs.pictures(), programs.ByHand(optimizer="sgd")
    for out in ("first", "second"):
        programs.fit(wf, out=tmp_path / out, backend=device)
        found = wf.predict(images[32:])
        loss = -np.log(found[wf.classes == labels[32:, None]]).mean()
        assert loss == pytest.approx(wf.result["validation_loss"], rel=1e-5)
    wf.save(tmp_path / "model")
    for path in ("model", "second"):
        loaded = jarilo.load(tmp_path / path).predict(images[32:], backend="numpy")
        np.testing.assert_allclose(loaded, found, atol=1e-6)


def test_the_tied_autoencoder_predicts_and_exports(tmp_path):
    images = write_fashion(tmp_path, train=8, test=2)[0][..., None]
    wf = runpy.run_path(str(SAMPLES / "fashion_by_hand.py"))["workflow"](tmp_path)
    wf.fit(images, test=(images, None), steps=2, **QUIET)
    found = wf.predict(images)
    assert np.sqrt(np.mean((found - images) ** 2)) / 255 == pytest.approx(wf.result["test_rmse"])
    assert wf.predict(images, layer="Conv").shape == (8, 15, 15, 3)
    wf.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (exported,) = session.run(None, {"input": images.astype(np.float32)})
    np.testing.assert_allclose(exported, found, atol=1e-3)


def test_a_depooling_finds_its_pooling():
    class Pooled(ByHand):
        def link_decision(self, evaluator, *parents):
            pooling = units.MaxPooling(self, kx=2, ky=2).link_from(self["All2All"])
            self["All2All"].outputs = 2, 2, 1
            back = units.Depooling(self).tie(
                pooling.link_attrs(self["All2All"], ("input", "output"))
            )
            back.link_from(pooling).link_attrs(pooling, ("input", "output"))
            evaluator.link_from(back).link_attrs(back, "output")
            return super().link_decision(evaluator, *parents)

    wf = Pooled(lr=0)
    wf.fit(X.reshape(-1, 2, 2, 1), steps=1)
    assert (np.count_nonzero(wf.predict(X, layer="Depooling"), axis=(1, 2, 3)) == 1).all()


def test_a_fit_that_is_refused_or_diverges_leaves_the_model():
    wf = ByHand()
    with pytest.raises(JariloError, match="made by its first fit"):
        wf.predict(X)
    wf.fit(X)
    before = wf.predict(X)
    for settings in ({"compress": "sign"}, {"lr": 1e12, "epochs": 3}):
        with pytest.raises(JariloError):
            wf.fit(X, **settings)
        np.testing.assert_array_equal(wf.predict(X), before)


def test_a_unit_that_may_change_the_values_is_named():
    class Doubled(ByHand):
        def link_decision(self, evaluator, *parents):
            evaluator.link_from(Doubler(self).link_from(self["All2All"]))
            return super().link_decision(evaluator, *parents)

    class Doubler(Unit):
        def run(self):
            output = self.workflow["All2All"].output
            output.assign(2 * output.numpy())

    wf = Doubled()
    wf.fit(X)
    with pytest.raises(JariloError, match="Doubler runs among its layers"):
        wf.predict(X)
    Doubler.result_attrs, Doubler.run = (), lambda _: None
    wf.fit(X)
    assert wf.predict(X).shape == X.shape


def test_several_outputs_are_predicted_and_scored_as_in_the_run(tmp_path):
    class Two(ByHand):
        def link_decision(self, evaluator, *parents):
            head = units.All2All(self, outputs=3, name="Head").link_from(*parents)
            head.link_attrs(self["All2All"], ("input", "output"))
            entropy = units.EvaluatorSoftmax(self).link_from(head).link_attrs(head, "output")
            entropy.labels, entropy.weight = self.loader.targets["kind"], 2
            return super().link_decision({"place": evaluator, "kind": entropy}, entropy)

    wf, targets = Two(), {"place": -X, "kind": np.array(["a", "b", "c"])[Y]}
    wf.fit(X, targets, test=(X, targets), metrics="mse", out=tmp_path)
    of_run = {name[5:]: x for name, x in wf.result.items() if name.startswith("test_")}
    for model in (wf, jarilo.load(tmp_path, **QUIET)):
        scores = model.evaluate(X, targets)
        assert {name: scores[name] for name in of_run} == pytest.approx(of_run, rel=1e-5)
        error = np.mean((model.predict(X)["place"] + X) ** 2)
        assert error == pytest.approx(of_run["place_mse"], rel=1e-5)
