"""`jarilo predict` and `jarilo export`, from a saved model alone."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import pytest

from jarilo import StandardWorkflow, load
from jarilo.cli import predict
from jarilo.data.lazy import LazySamples
from jarilo.data.new_samples import NamedSamples
from jarilo.units import Conv, Layer
from tests.interop.onnx_export.runtime import run_onnx
from tests.workflows.nets import blobs, dense, forked, pictures

INPUTS, LABELS = blobs()
NAMES = np.array(["кот", "a,b", "=1+1"])
BINARY = {"loss": "binary_cross_entropy"}
OWN_LAYER = """\
from jarilo.units import Activation

print("chatter")


class Chatty(Activation):
    def numpy_run(self):
        print("more chatter")
        super().numpy_run()


def workflow():
    raise AssertionError("predict needs no data")
"""


def table_of(done):
    assert done.status == 0, done.err
    header, *rows = csv.reader(io.StringIO(done.out))
    return header, np.array(rows).reshape(len(rows), len(header))


@pytest.fixture
def model():
    workflow = dense()
    workflow.fit(INPUTS, NAMES[LABELS], epochs=3, optimizer="adamw", lr=0.1, out="run")
    workflow.save("saved.safetensors")
    np.save("new.npy", INPUTS)
    return workflow


@pytest.mark.parametrize("source", ["run", "saved.safetensors"])
@pytest.mark.parametrize("flags", [[], ["--batch-size", 1], ["--batch-size", 7]])
def test_labels_are_the_users_own_at_any_batch_size(jarilo, model, source, flags):
    header, rows = table_of(jarilo("predict", source, "new.npy", *flags))
    assert header == ["row", "label", "p_=1+1", "p_a,b", "p_кот"]
    assert rows[:, 0].tolist() == [str(row) for row in range(1, 31)]
    assert rows[:, 1].tolist() == ["кот", "a,b", "'=1+1"] * 10
    np.testing.assert_allclose(rows[:, 2:].astype(float), model.predict(INPUTS), atol=1e-6)


def test_every_backend_agrees(jarilo, model, device, monkeypatch):
    monkeypatch.setattr(predict, "open_device", {"chosen": device}.get)
    _, rows = table_of(jarilo("predict", "run", "new.npy", "--backend=chosen", "--batch-size=8"))
    np.testing.assert_allclose(rows[:, 2:].astype(float), model.predict(INPUTS), atol=1e-5)


@pytest.mark.parametrize(
    ("outputs", "settings", "targets", "columns"),
    [
        (1, BINARY, LABELS > 0, ["label", "p_False", "p_True"]),
        (2, BINARY, INPUTS[:, :2] > 60, ["p_0", "p_1"]),
        (1, {}, 1000 + INPUTS[:, 0], ["output"]),
        (4, {}, None, ["output_0", "output_1", "output_2", "output_3"]),
    ],
    ids=["two classes", "multi-label", "regression", "autoencoder"],
)
def test_other_tasks_print_what_the_method_gives(jarilo, outputs, settings, targets, columns):
    workflow = dense(outputs, **settings)
    workflow.fit(INPUTS, targets, out="run")
    np.save("new.npy", INPUTS)
    header, rows = table_of(jarilo("predict", "run", "new.npy"))
    assert header == ["row", *columns]
    expected = workflow.predict(INPUTS)
    np.testing.assert_allclose(rows[:, -expected.shape[1] :].astype(float), expected, rtol=1e-5)


def test_a_tables_target_keeps_its_name_and_its_units(jarilo):
    Path("old.csv").write_text("\n".join(["x,price", *(f"{n},{5000 + n / 2}" for n in range(99))]))
    Path("new.csv").write_text("x\n20\n80\n")
    assert jarilo("train", "table", "--data", "old.csv", "--out", "run").status == 0
    header, rows = table_of(jarilo("predict", "run", "new.csv"))
    assert header == ["row", "price"]
    np.testing.assert_allclose(rows[:, 1].astype(float), [5010, 5040], atol=2)


def test_each_batch_is_printed_before_the_next_is_read(jarilo, model, monkeypatch):
    reads = []

    def read(places):
        reads.append((len(places), printed.getvalue().count("\n")))
        return INPUTS[places]

    samples = NamedSamples(LazySamples(read, np.arange(30), (4,), float), range(30), "row")
    monkeypatch.setattr(predict, "read_samples", lambda *_: samples)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", printed := io.StringIO())
        assert jarilo("predict", "run", "huge", "--batch-size", 12).status == 0
    assert reads == [(12, 0), (12, 13), (6, 25)]


def test_a_large_net_gets_a_small_batch():
    workflow = StandardWorkflow(input_shape=(256, 256, 1))
    Conv(workflow, n_kernels=63, kx=1, ky=1)(workflow.input)
    assert (workflow.model.rows_that_fit(512), dense().model.rows_that_fit(512)) == (16, 512)


def test_no_samples_give_the_header_alone(jarilo, model):
    np.save("none.npy", INPUTS[:0])
    header, rows = table_of(jarilo("predict", "run", "none.npy"))
    assert (header[:2], len(rows)) == (["row", "label"], 0)


def test_a_pipe_gets_utf_8_whatever_the_locale(start, model, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    out, err = start("predict", "run", "new.npy").communicate()
    assert (out.decode().splitlines()[1].split(",")[:2], err) == (["1", "кот"], b"")


def test_a_layer_of_the_users_predicts_with_its_file_and_does_not_export(jarilo, monkeypatch):
    monkeypatch.setattr(Layer, "classes", Layer.classes.copy())
    Path("own.py").write_text(OWN_LAYER)
    exec(OWN_LAYER, own := {"__name__": "own"})
    workflow = dense()
    own["Chatty"](workflow, activation="relu")(workflow.layers[-1])
    workflow.save("saved")
    np.save("new.npy", INPUTS)
    expected = workflow.predict(INPUTS)
    del Layer.classes["user.Chatty"]

    done = jarilo("predict", "saved", "new.npy")
    assert (done.status, "Chatty: name the file that defines it" in done.err) == (2, True)
    done = jarilo("export", "saved", "model.onnx")
    assert (done.status, "Chatty: name the file that defines it" in done.err) == (2, True)
    done = jarilo("export", "saved", "model.onnx", "--workflow", "own.py")
    assert (done.status, "cannot export Chatty" in done.err) == (2, True)
    assert not Path("model.onnx").exists()
    done = jarilo("predict", "saved", "new.npy", "--workflow", "own.py")
    assert done.err.splitlines() == ["chatter", "more chatter"]
    np.testing.assert_allclose(table_of(done)[1][:, 1:].astype(float), expected, atol=1e-6)


def test_export_says_what_the_input_is(jarilo):
    images, labels = pictures()
    forked().fit(images, labels, out="run")
    done = jarilo("export", "run", "new/model.onnx")
    assert (done.status, done.out, "(batch, 6, 4, 2)" in done.err) == (0, "", True)
    expected = load("run").predict(images)
    np.testing.assert_allclose(run_onnx("new/model.onnx", images), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict nowhere new.npy", "no snapshot at nowhere"),
        ("predict . new.npy", "name one of run, saved.safetensors"),
        ("predict new.npy run", "new.npy is not a readable snapshot"),
        ("predict run absent.csv", "cannot read absent.csv"),
        ("predict run narrow.npy", "the inputs in narrow.npy must have shape (4,) each, not (3,)"),
        ("predict run gap.npy", "sample 1 has nan"),
        ("predict run new.npy --batch-size 0", "--batch-size must be at least 1"),
        ("predict run new.npy --backend tpu", "tpu"),
        ("predict run new.npy --workflow absent.py", "absent.py is neither a file nor a sample"),
        ("predict steep huge.npy", "the prediction for row 2 is not finite"),
        ("export nowhere model.onnx", "no snapshot at nowhere"),
        ("export run run/last.safetensors", "ends in .onnx"),
        ("export run new.npy/model.onnx", "cannot write"),
    ],
)
def test_a_mistake_is_named_and_prints_no_table(jarilo, model, command, cause):
    np.save("narrow.npy", INPUTS[:, :3])
    np.save("gap.npy", [[1, 2, 3, 4], [1, 2, np.nan, 4]])
    np.save("huge.npy", [[1, 2, 3, 4], [3e38] * 4])
    steep = StandardWorkflow(input_shape=(2, 2, 1))
    Conv(steep, n_kernels=1, kx=2, ky=2, weights_filling="constant", weights_stddev=1)(steep.input)
    steep.save("steep")
    done = jarilo(*command.split())
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


@pytest.mark.parametrize(("white", "given"), [(255, 255), (255, 1), (1, 255), (1, 1)])
def test_an_array_on_another_scale_is_refused(jarilo, white, given):
    images = np.random.default_rng(0).random((6, 6, 4, 2))
    forked().fit(images * white, np.arange(6) % 3, out="run")
    images[0] /= 255  # A dark image is no other scale, even in a batch of its own.
    np.save("new.npy", images * given)
    done = jarilo("predict", "run", "new.npy", "--batch-size", 1)
    if white == given:
        assert (len(table_of(done)[1]), done.err) == (6, "")
    else:
        assert (done.status, done.out) == (2, "")
        assert "new.npy go from" in done.err
        assert f"was trained on pixels from 0 to {white}" in done.err


def test_a_run_that_has_not_ended_says_so(jarilo, model):
    assert jarilo("predict", "run", "new.npy").err == ""
    Path("run/result.json").unlink()
    done = jarilo("predict", "run", "new.npy")
    assert (len(table_of(done)[1]), "has not ended" in done.err) == (30, True)
    Path("run/last.safetensors").unlink()
    done = jarilo("export", "run", "model.onnx")
    assert (done.status, "has not reached its first" in done.err) == (2, True)
