"""The data that `fit` takes, and the task that it makes of them."""

import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow
from jarilo.data import Dataset, Split
from jarilo.units import All2All, Conv, Deconv
from tests.workflows.nets import QUIET, blobs, dense, forked, pictures

X, Y = blobs()
DTYPES = ["uint8", "int8", "int16", "uint16", "int32", "int64", "float16", "float32", ">f8", object]


def fitted(inputs, labels, **settings):
    workflow = dense(**settings)
    workflow.fit(inputs, labels, epochs=15, lr=0.1)
    return workflow.classes[workflow.predict(inputs).argmax(1)].tolist(), workflow


@pytest.mark.parametrize("dtype", DTYPES)
def test_inputs_of_any_type_train_alike(dtype):
    whole = X.round()
    (_, expected), (found, workflow) = fitted(whole, Y), fitted(whole.astype(dtype), Y)
    assert found == Y.tolist()
    np.testing.assert_allclose(workflow.predict(whole), expected.predict(whole), atol=1e-4)


@pytest.mark.parametrize(
    "inputs",
    [
        X.tolist(),
        X > 60,
        np.asfortranarray(X),
        X.reshape(-1, 2, 2),
        X * 1e200,
        X * 1e-200,
        X + 1e12,
    ],
    ids=["lists", "bool", "fortran", "unflattened", "huge", "tiny", "offset"],
)
def test_inputs_in_other_forms(inputs):
    assert fitted(inputs, Y)[0] == Y.tolist()


@pytest.mark.parametrize(
    "labels",
    [
        Y.tolist(),
        Y.astype(np.uint8),
        Y.astype(np.float32),
        Y[:, None],
        Y + 1,
        Y - 1,
        Y * 100,
        np.array(["żubr", "cat", "10"])[Y],
        np.array(["b", "c", "a"], object)[Y],
    ],
)
def test_predictions_come_in_the_users_own_labels(labels):
    assert fitted(X, labels)[0] == np.ravel(labels).tolist()


def test_true_and_false_are_labels():
    assert fitted(X, Y == 1, outputs=2)[0] == (Y == 1).tolist()


def test_a_class_may_be_absent_from_the_training_set():
    workflow = dense(outputs=5)
    workflow.fit(X, Y, test=(X, Y + 2))
    assert workflow.classes.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("weights", [[1000, -2000, 0, 500], [[1, 0], [0, 1e-3], [1, 0], [0, 0]]])
def test_regression_answers_in_the_targets_units(weights):
    targets = X @ np.array(weights) + 7
    workflow = dense(outputs=targets[0].size)
    workflow.fit(X, targets, test=(X, targets), epochs=100, optimizer="adamw", lr=0.03)
    error = workflow.predict(X).reshape(targets.shape) - targets
    assert (error.std(0) < 0.1 * targets.std(0)).all()
    assert workflow.result["test_rmse"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-3)
    assert workflow.classes is None


@pytest.mark.parametrize("activation", ["linear", "sigmoid"])
@pytest.mark.parametrize(
    ("inputs", "full_scale"),
    [
        (X.astype(np.uint8).reshape(-1, 2, 2, 1), 255),
        (X.astype(np.uint8), 255),
        (X, 1),
        ((X > 60).astype(np.uint8).reshape(-1, 2, 2, 1), 1),
    ],
    ids=["pictures", "flat pictures", "floats", "masks"],
)
def test_an_autoencoder_restores_its_inputs(inputs, full_scale, activation):
    workflow = StandardWorkflow(input_shape=inputs.shape[1:], **QUIET)
    All2All(workflow, outputs=4, activation=activation)(workflow.input)
    workflow.fit(inputs, test=(inputs, None), epochs=150, optimizer="lans", lr=0.1)
    rmse = np.sqrt(np.mean((workflow.predict(inputs) - inputs.reshape(-1, 4)) ** 2))
    assert rmse < 0.3 * inputs.std()
    assert workflow.result["test_rmse"] == pytest.approx(rmse / full_scale, rel=1e-2, abs=1e-6)


def test_only_the_training_set_is_measured_for_normalization():
    workflow = dense()
    workflow.fit(Dataset(Split(X, Y), Split(X + 100, Y), Split(X * 9, Y)))
    np.testing.assert_allclose(workflow.encoding.input_normalizer.mean, X.mean(0))
    np.testing.assert_allclose(workflow.encoding.input_normalizer.deviation, X.std(0))


def test_one_sample_with_constant_features_trains():
    history = dense().fit(X[:1], Y[:1], epochs=3)
    assert history[-1]["train_loss"] < history[0]["train_loss"]


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        ((), {}, "there are no data"),
        ((None, Y), {}, "go with arrays of inputs"),
        ((X, Y[1:]), {}, "30 inputs but 29 targets"),
        ((X[:0], Y[:0]), {}, "no samples"),
        ((X[:, :3], Y), {}, r"train inputs must have shape \(4,\) each, not \(3,\)"),
        ((np.where(X > 70, np.nan, X), Y), {}, "must be finite"),
        (("data.csv",), {}, "must be numbers"),
        ((X,), {}, "with no targets, All2All#2 must restore the inputs"),
        ((X, X[:, 0]), {}, "for regression, give it one output"),
        ((X, X[:, :2]), {}, r"All2All#2 must match the train targets.* makes \(3,\)"),
        ((X, np.arange(30) % 4), {}, "3 outputs, but there are 4 labels"),
        ((X, Y), {"test": (X, Y + 1)}, "the test label 3 is none of the classes"),
        ((X, Y), {"test": (X[:, :2], Y)}, r"shape \(2,\) in the test split"),
        ((X, Y), {"test": (X, Y[1:])}, "test: there are 30 inputs but 29"),
        ((X, Y), {"test": (X, None)}, "only one has targets"),
        ((X, Y), {"validation": X}, "validation must be a pair"),
        ((X, Y), {"validation": 1.5}, "validation must be .* below 1"),
    ],
)
def test_data_that_do_not_fit_are_refused(arguments, keywords, cause):
    with pytest.raises(JariloError, match=cause):
        dense().fit(*arguments, **keywords)


def test_channels_first_pictures_are_not_scrambled():
    images, labels = pictures()
    with pytest.raises(JariloError, match=r"\(6, 4, 2\) each, not \(2, 6, 4\)"):
        forked().fit(images.transpose(0, 3, 1, 2), labels)


def test_text_labels_need_an_output_each():
    with pytest.raises(JariloError, match="an output for each class"):
        dense(outputs=1).fit(X, Y.astype(str))


def test_a_later_fit_must_be_the_same_task():
    workflow = dense()
    workflow.fit(X, Y)
    with pytest.raises(JariloError, match="are values, but the model was trained on labels"):
        workflow.fit(X, X[:, :3])
    All2All(workflow, outputs=5)(workflow.layers[-1])
    for use in (lambda: workflow.fit(X, Y), lambda: workflow.predict(X)):
        with pytest.raises(JariloError, match="on 3 classes, but All2All#3 has 5 outputs"):
            use()


def test_a_deconv_that_restores_too_little_is_blamed():
    workflow = StandardWorkflow(input_shape=(24, 24, 1), **QUIET)
    geometry = {"kx": 3, "ky": 3, "sliding": 2, "padding": 1}
    code = Conv(workflow, n_kernels=2, **geometry)(workflow.input)
    Deconv(workflow, n_channels=1, average=False, **geometry)(code)
    with pytest.raises(JariloError, match=r"Deconv must .* makes \(23, 23, 1\).*output_sample_sh"):
        workflow.fit(np.ones((2, 24, 24, 1)))
