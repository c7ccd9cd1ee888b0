"""Classifier and Regressor, by scikit-learn's own checks and in its tools."""

import pickle
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pyarrow
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

import jarilo
from jarilo import JariloError
from jarilo.sklearn import Classifier, Regressor, base
from tests.devices import processes

QUICK = {"hidden": 16, "epochs": 8, "lr": 0.05, "weights_decay": 0.0}
EXPECTED_FAILURES = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Unlike a weight, a repeated row also changes the inputs' scaling and the minibatches.",
)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 3))
FRAME = pandas.DataFrame(
    {
        "length": np.where(np.arange(200) % 7, X[:, 0], np.nan),
        "colour": RANDOM.choice(["red", "blue", None], 200),
        "code": pandas.Categorical(RANDOM.choice([10, 20, 30], 200)),
    }
)
IS_ODD = (FRAME["colour"] == "red") ^ (FRAME["code"] == 20)


@pytest.fixture(autouse=True)
def no_backend(monkeypatch):
    monkeypatch.delenv("JARILO_BACKEND", raising=False)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_the_checks_of_scikit_learn(kind):
    results = estimator_checks.check_estimator(
        kind(**QUICK), expected_failed_checks=EXPECTED_FAILURES, on_skip=None
    )
    assert {x["check_name"] for x in results if x["status"] == "xfail"} == {*EXPECTED_FAILURES}
    assert sum(x["status"] == "passed" for x in results) > 50
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(**QUICK))


@pytest.mark.parametrize(
    ("kind", "load", "least"), [(Classifier, load_iris, 0.94), (Regressor, load_diabetes, 0.4)]
)
def test_the_defaults_generalize_on_numpy(kind, load, least):
    x, y = load(return_X_y=True)
    is_held = np.arange(len(x)) % 3 == 0
    fitted = kind().fit(x[~is_held], y[~is_held])
    assert fitted.score(x[is_held], y[is_held]) >= least
    assert fitted.result_["backend"] == "numpy"


def test_a_long_fit_takes_a_device_and_the_user_has_the_last_word(monkeypatch):
    def backend(samples, **settings):
        return Classifier(**settings)._settings(samples, [20, 128, 128, 2]).get("backend")

    assert [backend(1000), backend(1000, epochs=5000), backend(10**6)] == ["numpy", "auto", "auto"]
    assert backend(1000, backend="ocl") == "ocl"
    monkeypatch.setenv("JARILO_BACKEND", "ocl")
    assert backend(1000) is None


def test_a_frame_has_categories_and_gaps(tmp_path):
    fitted = Classifier(**QUICK | {"epochs": 20}).fit(FRAME, IS_ODD)
    names = fitted.workflow_.encoding.schema.input_names
    assert {"length", "colour=red", "code=10", "code=20"} < {*names}
    assert fitted.predict(FRAME).tolist() == IS_ODD.tolist()
    expected = fitted.predict_proba(FRAME)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(fitted.predict_proba(FRAME.to_numpy()), expected)
    table = pyarrow.table(FRAME)
    again = clone(fitted).fit(table, IS_ODD)
    np.testing.assert_array_equal(again.predict_proba(table), expected)

    new = pandas.DataFrame({"length": [np.nan], "colour": ["green"], "code": [40]})
    fitted.workflow_.save(tmp_path / "model")
    saved = jarilo.load(tmp_path / "model").predict(new, backend="numpy")
    np.testing.assert_allclose(saved, fitted.predict_proba(new), atol=1e-6)


def test_a_frame_loses_no_column_of_numbers_and_no_case():
    frame = pandas.DataFrame({"day": range(200), "genes": ["Aa", "AA"] * 100})
    y = (frame["day"] > 99) ^ (frame["genes"] == "AA")
    assert Classifier(**QUICK | {"epochs": 20}).fit(frame, y).score(frame, y) > 0.9


def test_rows_may_hold_text():
    rows = FRAME.astype({"code": str}).replace({"10": "a", "20": "b", "30": "c"}).values.tolist()
    assert Classifier(**QUICK | {"epochs": 20}).fit(rows, IS_ODD).score(rows, IS_ODD) == 1


def test_a_gap_in_an_array_is_the_training_median_and_no_column_is_left_out():
    x = np.column_stack([np.arange(200), FRAME["length"]])
    fitted = Regressor(**QUICK).fit(x, X[:, 0])
    one, other = fitted.predict([[3, np.nan], [3, np.nanmedian(x[:, 1])]])
    assert one == other
    assert fitted.workflow_.input.shape == (2,)


def test_probabilities_are_in_the_order_of_the_classes():
    y = np.array(["9", "10", "b"])[X.argmax(1)]
    fitted = Classifier(**QUICK).fit(X, y)
    assert fitted.classes_.tolist() == ["10", "9", "b"]
    assert fitted.predict_proba(3 * np.eye(3)).argmax(1).tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("class_weight", "share"), [(None, 2 / 5), ("balanced", 2 / 3), ({"yes": 6}, 4 / 5)]
)
def test_class_and_sample_weights_multiply(class_weight, share):
    y = np.array(["no", "no", "no", "yes"])
    classifier = Classifier((), class_weight=class_weight, label_smoothing=0, epochs=80, lr=0.1)
    classifier.fit(np.ones((4, 1)), y, sample_weight=[1, 1, 1, 2])
    assert classifier.predict_proba([[1]])[0, 1] == pytest.approx(share, abs=0.01)


def test_a_weight_of_zero_is_as_if_the_row_were_not_there():
    y, weights = np.append(X[:-1, 0], 1e9), np.append(np.ones(199), 0)
    masked = Regressor(**QUICK).fit(X, y, weights)
    without = Regressor(**QUICK).fit(X[:-1], y[:-1])
    np.testing.assert_allclose(masked.predict(X), without.predict(X), atol=1e-4)


def test_several_targets_keep_their_units():
    y = X[:, :2] * [1e-3, 1e3] + [5, 0]
    fitted = Regressor(**QUICK, loss="huber").fit(X, y)
    assert fitted.predict(X).shape == y.shape
    assert fitted.score(X, y) > 0.95


def test_patience_and_further_settings_reach_the_fit():
    noise = np.random.default_rng(1).normal(size=200)
    stopping = {"epochs": 100, "patience": 2, "settings": {"metrics": ["r2"]}}
    fitted = Regressor(**QUICK | stopping).fit(X, noise)
    assert len(fitted.history_) < 100 and "validation_r2" in fitted.history_[0]


def test_a_pipeline_may_hand_over_a_sparse_matrix():
    pipeline = make_pipeline(OneHotEncoder(), Classifier(**QUICK | {"epochs": 20}))
    columns = FRAME[["colour", "code"]]
    assert sparse.issparse(pipeline[0].fit_transform(columns))
    assert cross_val_score(pipeline, columns, IS_ODD, cv=2).tolist() == [1, 1]


def test_a_search_predicts_alike_in_another_process(tmp_path):
    grid = {"hidden": [(), (16,)], "epochs": np.array([30])}
    search = GridSearchCV(Classifier(**QUICK), grid, cv=2).fit(FRAME, IS_ODD)
    assert (search.best_params_["hidden"], search.best_score_) == ((16,), 1)
    (file := tmp_path / "search").write_bytes(pickle.dumps((search, FRAME[:9])))
    script = f"""
        import pathlib, pickle
        search, frame = pickle.loads(pathlib.Path({str(file)!r}).read_bytes())
        print(search.predict_proba(frame).tolist())
    """
    assert str(search.predict_proba(FRAME[:9]).tolist()) in processes.run(script)


def test_threads_may_predict_at_once():
    fitted, parts = Regressor(epochs=1).fit(X, X[:, 0]), RANDOM.normal(size=(8, 3000, 3))
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(fitted.predict, parts))
    np.testing.assert_array_equal(together, list(map(fitted.predict, parts)))


def test_a_seed_may_be_any_of_scikit_learn():
    assert base._seed(np.random.RandomState(1)) == base._seed(np.random.RandomState(1))
    assert base._seed(None) != base._seed(None)


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (Classifier(hidden=(8, 0)), "hidden"),
        (Classifier(activation="rleu"), "activation"),
        (Classifier(settings={"epohcs": 1}), "did you mean epochs"),
        (Regressor(loss="cross_entropy"), "loss"),
    ],
)
def test_a_bad_setting_is_named(estimator, cause):
    with pytest.raises(JariloError, match=cause):
        estimator.fit(X, X.argmax(1))


def test_the_absence_of_scikit_learn_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.utils.validation", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[sklearn\]'"):
        runpy.run_path(jarilo.sklearn.__file__)
