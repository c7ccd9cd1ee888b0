"""What a user does with an imported net: fit it, give it a head, save it and export it."""

import sys

import numpy as np
import onnx
import pandas
import pytest

from jarilo import JariloError, from_onnx, load
from jarilo.units import All2All
from tests.interop.onnx_export.runtime import assert_agrees, assert_close, run_onnx
from tests.interop.onnx_import.files import imported, kinds, samples_for, written
from tests.workflows.nets import QUIET, dense, forked, pictures

ROWS = np.random.default_rng(0).normal(3, 2, (60, 4)).astype(np.float32)
LABELS = ROWS[:, :3].argmax(1)


def mlp(folder, last="Softmax", outputs=3, batch="N"):
    body = f"h = Gemm(x, w, b) r = Tanh(h) l = Gemm(r, u, c) y = {last}(l)"
    constants = {"w": (4, 16), "b": (16,), "u": (16, outputs), "c": (outputs,)}
    return written(folder, f"float[{batch},4] x => y {{{body}}}", **constants)


def segmenter(folder, last="Identity"):
    text = f"float[N,2,3,3] x => y {{h = Conv(x, k) y = {last}(h)}}"
    return written(folder, text, k=(3, 2, 1, 1))


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax", "Sigmoid"])
def test_it_saves_and_exports_what_the_file_computes(tmp_path, last):
    workflow = imported(file := mlp(tmp_path, last), ROWS)
    workflow.save(tmp_path / "saved")
    loaded = load(tmp_path / "saved", **QUIET)
    assert_close(loaded.predict(ROWS), run_onnx(file, ROWS), rtol=0, atol=1e-5)
    imported(assert_agrees(loaded, ROWS, tmp_path), ROWS)


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax"])
def test_a_classifier_trains_on_its_logits_and_on_inputs_as_they_are(tmp_path, last):
    shares = run_onnx(mlp(tmp_path), ROWS)
    from_onnx(mlp(tmp_path, last)).save(tmp_path / "saved")
    workflow, names = load(tmp_path / "saved", **QUIET), np.array(["a", "b", "c"])[LABELS]
    loss = -np.log(shares[np.arange(60), LABELS]).mean()
    assert workflow.evaluate(ROWS, LABELS)["loss"] == pytest.approx(loss, rel=1e-5)
    workflow.fit(ROWS, names, steps=1, lr=0)
    np.testing.assert_allclose(workflow.predict(ROWS), shares, atol=1e-5)
    workflow.fit(ROWS, names, steps=100, lr=0.05)
    assert workflow.evaluate(ROWS, names)["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("between", "rates"),
    [
        ("Tanh(a{0})", {"lans": 0.004, "adamw": 0.0002, "sgd": 0.002}),
        ("LayerNormalization(a{0}, v)", {"lans": 0.012, "adamw": 0.001, "sgd": 0.01}),
    ],
)
def test_layers_without_normalization_lower_the_default_rate(tmp_path, between, rates):
    body = " ".join(f"a{n} = MatMul(x{n}, w) x{n + 1} = {between.format(n)}" for n in range(10))
    file = written(tmp_path, f"float[N,4] x0 => x10 {{{body}}}", w=(4, 4), v=(4,))
    from_onnx(file).save(tmp_path / "saved")
    workflow = load(tmp_path / "saved", **QUIET)
    for optimizer, rate in rates.items():
        workflow.fit(ROWS, LABELS, steps=1, optimizer=optimizer)
        assert workflow.settings.lr == rate


def test_a_last_sigmoid_goes_to_binary_cross_entropy_unless_another_loss_is_named(tmp_path):
    file = mlp(tmp_path, "Sigmoid", 1)
    workflow = imported(file, ROWS)
    workflow.fit(ROWS, LABELS > 0, steps=1, lr=0)
    assert "binary_cross_entropy" in workflow.summary()
    np.testing.assert_allclose(workflow.predict(ROWS)[:, 1:], run_onnx(file, ROWS), atol=1e-5)
    assert kinds(imported(file, ROWS, loss="mse")) == "All2All:tanh All2All:sigmoid"


def test_a_new_head_has_nothing_of_the_old_one(tmp_path):
    workflow = imported(mlp(tmp_path), ROWS)
    base, features = workflow.remove_head(), workflow.predict(ROWS)
    assert features.min() < -0.9
    workflow.freeze()
    All2All(workflow, outputs=1)(base)
    workflow.fit(ROWS, 100 + features[:, 0], steps=200)
    assert np.array_equal(workflow.predict(ROWS, layer=base), features)
    assert workflow.evaluate(ROWS, 100 + features[:, 0])["rmse"] < features[:, 0].std() / 4


@pytest.mark.parametrize("last", ["Identity", "Softmax<axis=1>"])
def test_pixels_have_their_classes_where_the_file_has_its_channels(tmp_path, last):
    images = samples_for(file := segmenter(tmp_path, last), 20)
    workflow, labels = imported(file, images), (images[:, 0] > images[:, 1]) * 2
    workflow.fit(images, labels, steps=60, lr=0.1)
    assert np.mean(workflow.predict(images).argmax(1) == labels) > 0.9
    assert_agrees(workflow, images, tmp_path)


def test_channels_last_needs_no_copies(tmp_path):
    images = samples_for(file := segmenter(tmp_path, "Softmax<axis=1>"))
    workflow = from_onnx(file, channels_last=True, **QUIET)
    found = workflow.predict(images.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    assert_close(found, run_onnx(file, images), rtol=0, atol=1e-5)
    assert kinds(workflow) == "Conv"


def test_several_inputs_and_outputs_keep_their_names(tmp_path):
    text = """float[N,4] rows, int64[N] ids => logits, shares, again, price {
        e = Gather(t, ids) h = Concat<axis=1>(rows, e) logits = MatMul(h, w)
        shares = Softmax(logits) again = Identity(logits) price = MatMul(h, u) }"""
    file = written(tmp_path, text, t=(5, 2), w=(6, 3), u=(6, 1))
    workflow = imported(file, inputs := {"rows": ROWS, "ids": LABELS})
    targets = dict.fromkeys(("logits", "shares", "again"), LABELS) | {"price": ROWS[:, 3]}
    history = workflow.fit(inputs, targets, epochs=5)
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert_agrees(workflow, {"rows": ROWS, "ids": LABELS[:, None]}, tmp_path)


def test_shared_tensors_stay_shared_but_merged_zeros_do_not(tmp_path):
    text = """float[N,4] x => y { a = Gemm(x, w, zero) b = Gemm(a, w, zero) same = Identity(w)
        c = Gemm<transB=1>(b, same) y = Gemm(c, u, zero) }"""
    workflow = imported(written(tmp_path, text, w=(4, 4), u=(4, 4), zero=[0.0] * 4))
    assert list(workflow.parameters()) == [
        *("All2All.weights", "All2All.bias", "All2All#4.weights", "All2All#4.bias")
    ]
    workflow.fit(ROWS, LABELS, steps=2)
    again = imported(assert_agrees(workflow, ROWS, tmp_path), ROWS)
    assert len(again.parameters()) == 4


def test_the_files_scaling_of_its_inputs_is_not_trained(tmp_path):
    text = "float[N,4] x => y { d = Sub(x, m) s = Div(d, v) h = MatMul(s, w) y = Mul(h, m) }"
    workflow = imported(written(tmp_path, text, m=(4,), v=(4,), w=(4, 4)))
    assert [layer.frozen for layer in workflow.layers[1:]] == [True, True, False, False]


def test_a_fixed_batch_becomes_any(tmp_path):
    found = from_onnx(mlp(tmp_path, batch=1), **QUIET).predict(ROWS)
    assert_close(found, run_onnx(mlp(tmp_path), ROWS), rtol=0, atol=1e-5)


def test_open_sizes_are_asked_for(tmp_path):
    file = written(tmp_path, "float[N,2,H,W] x => y {y = Conv(x, k)}", k=(3, 2, 2, 2))
    for shape, cause in (
        (None, "give their sizes as input_shape"),
        ((5, 4, 2), r"not \(5, 4, 2\)"),
    ):
        with pytest.raises(JariloError, match=rf"x takes samples of \(2, H, W\).*{cause}"):
            from_onnx(file, input_shape=shape)
    imported(file, np.ones((1, 2, 5, 4)), input_shape=(2, 5, 4))


def test_our_own_export_comes_back(tmp_path):
    (images, labels), workflow = pictures(), forked()
    workflow.fit(images, labels)
    imported(assert_agrees(workflow, images, tmp_path), images)


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_our_own_export_of_a_table_with_two_classes_comes_back(tmp_path, offset):
    rows, workflow = ROWS + np.array([offset, 0, 0, 0]), dense(1, loss="binary_cross_entropy")
    workflow.fit(pandas.DataFrame(rows, columns=[*"abcd"]), LABELS > 0, epochs=2)
    again = from_onnx(assert_agrees(workflow, rows, tmp_path), **QUIET)
    np.testing.assert_allclose(again.predict(rows), workflow.predict(rows), atol=1e-5)
    again.fit(rows, LABELS > 0, steps=1, lr=0)
    np.testing.assert_allclose(again.predict(rows), workflow.predict(rows), atol=1e-5)
    with pytest.raises(JariloError, match="must be finite"):
        again.predict(rows * np.nan)


def test_our_own_export_of_normalized_signals_comes_back(tmp_path):
    text = "float[N,2,5] x => y { y = BatchNormalization(x, s, b, m, v) }"
    signals = samples_for(file := written(tmp_path, text, **dict.fromkeys("sbmv", (2,))))
    imported(assert_agrees(imported(file), signals, tmp_path), signals)


def test_an_output_with_no_axis_but_the_batchs_stays_so(tmp_path):
    text = "float[N,4] x => y { y = MatMul(x, w) }"
    imported(written(tmp_path, text, w=(4,))).save(tmp_path / "saved")
    workflow = load(tmp_path / "saved", **QUIET)
    workflow.fit(ROWS, ROWS[:, 0], steps=1)
    assert workflow.predict(ROWS).shape == (60,)
    assert_agrees(workflow, ROWS, tmp_path)


def test_a_layer_on_top_does_not_inherit_the_files_softmax(tmp_path):
    workflow = imported(mlp(tmp_path), ROWS)
    top = All2All(workflow, outputs=2)(workflow.layers[-1])
    assert np.array_equal(workflow.predict(ROWS), workflow.predict(ROWS, layer=top))
    workflow.fit(ROWS, ROWS[:, :2], steps=1)
    assert "Loss: mse" in workflow.summary()


def test_weights_in_another_file(tmp_path):
    file = mlp(tmp_path)
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="w", size_threshold=0)
    imported(file)
    (tmp_path / "w").write_bytes((tmp_path / "w").read_bytes()[:-9])
    with pytest.raises(JariloError, match="weights in another file"):
        from_onnx(file)
    (tmp_path / "w").unlink()
    with pytest.raises(JariloError, match=r"weights in another file.*/w\b"):
        from_onnx(file)


def test_a_file_that_is_cut_or_changed_anywhere_gives_our_error_or_a_net(tmp_path):
    whole = (file := segmenter(tmp_path, "Softmax<axis=1>")).read_bytes()
    for contents in (b"", b"a,b\n1,2\n", *(whole[:end] for end in range(1, len(whole), 7))):
        file.write_bytes(contents)
        with pytest.raises(JariloError, match="no ONNX file, or it is cut short"):
            from_onnx(file)
    refused = 0
    for place, byte in enumerate(whole):
        file.write_bytes(whole[:place] + bytes([byte ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            from_onnx(file)
        except JariloError:
            refused += 1
    assert refused > len(whole) / 4


def test_a_missing_file_or_package_is_named(tmp_path, monkeypatch):
    with pytest.raises(JariloError, match=r"absent\.onnx: No such file"):
        from_onnx(tmp_path / "absent.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(JariloError, match=r"from_onnx needs the onnx package: pip install"):
        from_onnx(tmp_path / "absent.onnx")
