"""The table sample's defaults."""

from sklearn.datasets import load_diabetes

from samples.table import workflow

DIABETES = load_diabetes(as_frame=True).frame


def test_a_small_noisy_table_is_not_learnt_by_heart():
    wf = workflow(DIABETES)
    history = wf.fit(backend="numpy", progress=False)
    assert wf.result["validation_loss"] < history[-1]["validation_loss"]
    assert wf.result["test_rmse"] < 54  # Guessing the mean gives 77.


def test_it_needs_no_validation_set():
    history = workflow(DIABETES, validation=0).fit(backend="numpy", progress=False, epochs=1)
    assert "test_rmse" in history[0] and "validation_loss" not in history[0]
