"""An exported model takes the data as they are stored, and gives what `predict` gives."""

import sys

import numpy as np
import pandas as pd
import pytest

from jarilo import JariloError, StandardWorkflow, load
from jarilo.data import read_samples, read_table
from jarilo.units import All2All, Concat, Conv, Dropout, Embedding, EvaluatorSoftmax, Flatten
from tests.interop.onnx_export.runtime import assert_agrees, metadata_of, run_onnx, session_of
from tests.workflows.nets import QUIET, blobs, dense, forked, pictures, weights_of

INPUTS, LABELS = blobs()
BINARY = {"loss": "binary_cross_entropy"}


@pytest.mark.parametrize(
    ("outputs", "settings", "targets", "name"),
    [
        (3, {}, LABELS, "probabilities"),
        (3, {"dtype": "float64"}, LABELS, "probabilities"),
        (1, BINARY, LABELS > 0, "probabilities"),
        (4, BINARY, INPUTS > 60, "probabilities"),
        (2, {}, 1000 + INPUTS[:, :2], "output"),
        (4, {}, None, "output"),
    ],
    ids=["classes", "float64", "two classes", "multi-label", "regression", "autoencoder"],
)
def test_each_task(tmp_path, outputs, settings, targets, name):
    workflow = dense(outputs, **settings)
    workflow.fit(INPUTS, targets, epochs=2)
    (output,) = session_of(assert_agrees(workflow, INPUTS, tmp_path)).get_outputs()
    assert (output.name, output.shape) == (name, ["batch", *workflow.predict(INPUTS).shape[1:]])


def test_images_go_in_as_bytes_with_their_channels_last(tmp_path):
    images, labels = pictures()
    workflow = forked()
    workflow.fit(images, np.array(["кот", "=1", "dog"])[labels])
    workflow.save(tmp_path / "saved")
    file = assert_agrees(load(tmp_path / "saved"), images, tmp_path)
    (source,) = session_of(file).get_inputs()
    assert (source.name, source.type, source.shape) == (
        "input",
        "tensor(float)",
        ["batch", 6, 4, 2],
    )
    assert metadata_of(file)["classes"] == workflow.classes.tolist() == ["=1", "dog", "кот"]


def test_a_table_takes_a_column_for_each_category_and_nan_for_an_empty_cell(tmp_path):
    rows = [f"{n % 9},{('red', 'blue')[n % 2]},{n * 1.5}" for n in range(30)]
    (tmp_path / "old.csv").write_text("\n".join(["length,colour,price", *rows]))
    (tmp_path / "new.csv").write_text("length,colour\n,red\n7,green\n")
    workflow = StandardWorkflow(input_shape=3, data=read_table(tmp_path / "old.csv"), **QUIET)
    All2All(workflow, outputs=1)(workflow.input)
    workflow.fit()
    new = read_samples(tmp_path / "new.csv", workflow.encoding, (3,)).inputs
    file = assert_agrees(workflow, new, tmp_path)
    assert metadata_of(file) == {
        "label": "price",
        "input_names": ["length", "colour=blue", "colour=red"],
        "output_names": ["price"],
    }
    by_hand = run_onnx(file, [[np.nan, 0, 1], [7, 0, 0]])
    np.testing.assert_allclose(by_hand, workflow.predict(new), rtol=1e-5)


def test_a_tables_row_may_be_a_column_to_the_net(tmp_path):
    (tmp_path / "old.csv").write_text("\n".join(f"{n % 9},{n % 4},{n * 1.5}" for n in range(30)))
    workflow = StandardWorkflow(input_shape=(2, 1), data=read_table(tmp_path / "old.csv"), **QUIET)
    All2All(workflow, outputs=1)(workflow.input)
    workflow.fit()
    assert_agrees(workflow, np.arange(6).reshape(3, 2, 1), tmp_path)


def test_several_inputs_and_outputs_keep_their_names(tmp_path):
    table = pd.DataFrame({"length": INPUTS[:, 0], "colour": np.array(["red", "blue"])[LABELS % 2]})
    inputs = {"words": LABELS[:, None] + [0, 1], "table": table, "price": INPUTS}
    shapes = {"words": 2, "table": 3, "price": 4}
    wf = StandardWorkflow(input_shape=shapes, input_dtype={"words": "int32"}, epochs=2, **QUIET)
    words, *others = wf.inputs.values()
    x = Concat(wf)(Flatten(wf)(Embedding(wf, n_ids=5, outputs=3)(words)), *others)
    wf.outputs = {"kind": All2All(wf, outputs=3)(x), "price": All2All(wf, outputs=1)(x)}
    wf.fit(inputs, {"kind": np.array(["a", "b", "c"])[LABELS], "price": INPUTS[:, 1]})
    wf.export(file := tmp_path / "model.onnx")

    table.loc[0, "length"] = np.nan
    numbers = np.column_stack([table["length"], LABELS % 2, 1 - LABELS % 2])
    found, expected = run_onnx(file, inputs | {"table": numbers}), wf.predict(inputs)
    np.testing.assert_allclose(found["kind"], expected["kind"], atol=1e-5)
    np.testing.assert_allclose(found["price_output"], expected["price"], rtol=1e-5)
    assert metadata_of(file) == {
        "classes": {"kind": ["a", "b", "c"]},
        "input_names": {"table": ["length", "colour=blue", "colour=red"]},
        "output_names": {"kind": ["p_a", "p_b", "p_c"], "price": ["price"]},
    }


@pytest.mark.parametrize("axis", [-1, 1])
def test_a_class_for_each_pixel(tmp_path, axis):
    images, labels = pictures()
    wf = StandardWorkflow(input_shape=(6, 4, 2), loss=EvaluatorSoftmax(class_axis=axis), **QUIET)
    Conv(wf, n_kernels=6, kx=1, ky=1)(wf.input)
    wf.fit(
        images, np.tile(labels, (6, 4, 1) if axis < 0 else (4, 6, 1)).transpose(2, 0, 1), steps=2
    )
    assert_agrees(wf, images, tmp_path)


def test_a_model_without_its_head_gives_features(tmp_path):
    workflow = dense()
    workflow.fit(INPUTS, LABELS)
    workflow.remove_head()
    assert_agrees(workflow, INPUTS, tmp_path)


def test_exporting_does_not_change_later_training(tmp_path):
    exported, twin = dense(), dense()
    for workflow in (exported, twin):
        workflow.fit(INPUTS, LABELS)
    exported.export(tmp_path / "model.onnx")
    for workflow in (exported, twin):
        workflow.fit(INPUTS, LABELS)
    np.testing.assert_equal(weights_of(exported), weights_of(twin))


@pytest.mark.parametrize(("offset", "dtype"), [(3e4, "f4"), (1e6, "f8"), (1.7e9, "f8")])
def test_large_inputs_that_vary_little(tmp_path, offset, dtype):
    workflow, inputs = dense(), (INPUTS + np.array([0, 0, offset, 0])).astype(dtype)
    workflow.fit(inputs, LABELS, epochs=5)
    (source,) = session_of(assert_agrees(workflow, inputs, tmp_path)).get_inputs()
    assert source.type == {"f4": "tensor(float)", "f8": "tensor(double)"}[dtype]


def test_a_table_of_large_inputs_and_targets_that_vary_little(tmp_path):
    times = 1.7e9 + np.arange(40.0)
    rows = np.column_stack([times, np.tile(INPUTS[:20, :3], (2, 1)), times + 60])
    np.savetxt(tmp_path / "times.csv", rows, "%.3f", ",", header="at,a,b,c,y", comments="")
    data, workflow = read_table(tmp_path / "times.csv", label="y"), dense(1, dtype="float64")
    workflow.fit(data, epochs=5)
    workflow.export(file := tmp_path / "model.onnx")
    inputs = np.array(data.train.inputs)
    gaps = np.where([True, False, False, False], np.nan, inputs)
    filled = np.nan_to_num(gaps, nan=data.schema.columns[0].fill)
    for given, meant in ((inputs, inputs), (gaps, filled)):
        np.testing.assert_allclose(
            run_onnx(file, given), workflow.predict(meant), rtol=0, atol=1e-4
        )


def test_a_layer_with_a_method_of_its_own_is_refused(tmp_path):
    workflow = dense()
    workflow.layers[-1].numpy_run = lambda: workflow.layers[-1].output.assign(0)
    with pytest.raises(JariloError, match=r"All2All#2 \(with its own numpy_run\)"):
        workflow.export(tmp_path / "model.onnx")


@pytest.mark.parametrize(("scale", "cause"), [(1e60, "too large"), (1e-60, "too little")])
def test_inputs_beyond_float32_are_refused(tmp_path, scale, cause):
    workflow = dense()
    workflow.fit(INPUTS * scale, LABELS)
    with pytest.raises(JariloError, match=f"{cause} for float32"):
        workflow.export(tmp_path / "model.onnx")


def test_a_layer_of_the_users_is_named_and_the_old_file_stays(tmp_path):
    class Noisy(Dropout):
        pass

    workflow = dense()
    Noisy(workflow, name="last")(workflow.layers[-1])
    (file := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(JariloError, match=r"cannot export last \(Noisy\) to ONNX"):
        workflow.export(file)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")


def test_a_missing_package_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(JariloError, match=r"pip install '\.\[onnx\]'"):
        dense().export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
