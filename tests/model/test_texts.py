"""Models that take texts, and inputs of tokens whose length follows the data."""

import logging

import numpy as np
import pandas as pd
import pyarrow as arrow
import pytest

from jarilo import JariloError, StandardWorkflow, load, units
from jarilo.model import lengths
from tests.data.letters import TOKENS, letters
from tests.workflows.nets import QUIET

TEXTS = ["a cat", "NA", "", "007", "the dog barks at the moon", "a dog", "cats", "dogs"]
LABELS = ["cat", "other", "other", "other", "dog", "dog", "cat", "dog"]
LONG = "the cat sat on the mat, and " * 2


def ids_of(texts, width=None):
    rows = [[0, *map(TOKENS.index, text), 1] for text in texts]
    width = width or max(map(len, rows))
    return np.array([row + [-1] * (width - len(row)) for row in rows])


def net(end="pooling", length=16, dropout=0, **settings):
    """Dropout's draws go by the length."""
    settings = {**QUIET, "steps": 3, "batch_size": 4, "tokenizer": letters(), **settings}
    wf = StandardWorkflow(input_shape=length, input_dtype="int32", **settings)
    x = units.TokenEmbedding(wf, n_ids=len(TOKENS), outputs=6)(wf.input)
    x = units.Positions(wf, n_positions=72, offset=2, name="places")(x)
    x = units.Dropout(wf, ratio=dropout)(units.Attention(wf, heads=2)(x, x, x))
    if end == "tokens":
        units.Unpack(wf)(units.All2All(wf, outputs=3)(x))
    elif end == "flat":
        units.All2All(wf, outputs=3)(units.Reshape(wf, shape=length * 6)(units.Unpack(wf)(x)))
    else:
        units.All2All(wf, outputs=3)(units.TokenPooling(wf)(x))
    return wf


def same_weights(one, other):
    for ours, theirs in zip(one.parameters().values(), other.parameters().values(), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)


@pytest.fixture(scope="module")
def on_ids():
    wf = net(length=27, tokenizer=None)
    wf.fit(ids_of(TEXTS), LABELS)
    return wf


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        np.array,
        lambda texts: np.array(texts)[:, np.newaxis],
        lambda texts: pd.Series(texts).replace("", None),
        lambda texts: pd.Series(texts, dtype="category"),
        lambda texts: pd.DataFrame({"id": range(len(texts)), "remark": texts}),
        arrow.array,
        lambda texts: arrow.table({"text": texts, "other": texts[::-1]}),
        lambda texts: [row[row >= 0].tolist() for row in ids_of(texts)],
        lambda texts: ids_of(texts, 41),
        lambda texts: pd.DataFrame(ids_of(texts)),
    ],
)
def test_every_form_of_texts_trains_and_predicts_as_their_ids_do(form, on_ids):
    wf = net()
    wf.fit(form(TEXTS), LABELS)
    same_weights(wf, on_ids)
    np.testing.assert_allclose(wf.predict(form(TEXTS)), on_ids.predict(ids_of(TEXTS)), atol=1e-6)
    assert wf.evaluate(form(TEXTS), LABELS) == pytest.approx(on_ids.evaluate(ids_of(TEXTS), LABELS))


def test_streams_of_texts(on_ids):
    wf, reference = net(shuffle=False), net(shuffle=False)
    wf.fit(lambda: zip(TEXTS, LABELS, strict=True))
    reference.fit(TEXTS, LABELS)
    same_weights(wf, reference)
    for stream in (iter(TEXTS), iter([TEXTS[:3], TEXTS[3:]]), iter(ids_of(TEXTS, 30))):
        np.testing.assert_allclose(wf.predict(stream), reference.predict(TEXTS), atol=1e-6)


def test_the_length_follows_the_data_in_few_steps(on_ids):
    wf = net()
    wf.fit(TEXTS, LABELS)
    assert wf.input.shape == (32,)
    wf.predict(["a"])
    assert wf.input.shape == (32,)  # Its kernels serve.
    np.testing.assert_allclose(wf.predict([LONG]), on_ids.predict(ids_of([LONG])), atol=1e-6)
    assert wf.input.shape == (64,)
    wf.fit(TEXTS[:2], LABELS[:2], validation=([LONG + "12345678"], ["cat"]))
    assert wf.input.shape == (70,)  # the model's positions
    wf.fit(ids_of(TEXTS[:2]), LABELS[:2], validation=(ids_of(["cat"]), ["cat"]))
    assert wf.input.shape == (16,)
    assert wf.predict([]).shape == (0, 3)


def test_texts_past_the_positions_are_cut_and_counted(caplog):
    wf, texts = net(), [LONG * 9, *TEXTS[1:]]
    wf.fit(texts, LABELS, test=([LONG * 2], ["cat"]))
    assert "in 9 sequences of up to 70; 2 texts cut" in wf.summary()
    caplog.clear()
    np.testing.assert_array_equal(wf.predict(texts)[0], wf.predict(ids_of([texts[0][:68]]))[0])
    assert caplog.messages == ["Cut 1 text of 8 to 70 tokens"]
    wf.tokenizer.max_length = 5
    np.testing.assert_array_equal(wf.predict(["cats"]), wf.predict(["cat"]))


def test_a_saved_model_has_its_tokenizer_and_its_column(tmp_path):
    wf, frame = net(), pd.DataFrame({"says": TEXTS, "kind": LABELS})
    wf.fit(frame[["says"]], frame["kind"], out=tmp_path / "run")
    wf.save(tmp_path / "model.safetensors")
    later = pd.DataFrame({"text": ["a", "b"], "says": [LONG, "dog"]})
    for path in ("run", "model.safetensors"):
        again = load(tmp_path / path, backend="numpy")
        np.testing.assert_allclose(again.predict(later), wf.predict([LONG, "dog"]), atol=1e-7)
    with pytest.raises(JariloError, match="there is no column 'says', only text"):
        again.predict(later[["text"]])


def test_a_run_resumes_whatever_length_the_net_has_meanwhile(tmp_path):
    whole, first, second = (net(steps=6, dropout=0.2) for _ in range(3))
    whole.fit(TEXTS, LABELS)
    first.fit(TEXTS, LABELS, out=tmp_path, callbacks=[lambda wf, _: wf.stop()])
    second.predict([LONG])
    second.fit(TEXTS, LABELS, out=tmp_path, resume=True)
    assert first.result["steps"] < 6
    assert second.result["weights_sha256"] == whole.result["weights_sha256"]


def test_a_callback_may_use_texts_up_to_the_length_of_the_fit():
    def score(wf, record):
        record["own"] = wf.evaluate(TEXTS[:2], LABELS[:2])["loss"]
        with pytest.raises(JariloError, match="64 tokens within a fit whose own have 32"):
            wf.predict([LONG])

    history = net().fit(TEXTS, LABELS, validation=(TEXTS[:2], LABELS[:2]), callbacks=[score])
    assert history[-1]["own"] == pytest.approx(history[-1]["validation_loss"], rel=1e-5)


def test_labels_and_outputs_for_each_token_have_the_width_that_was_given():
    wf, ids, short = net("tokens", ignore_label=-1), ids_of(TEXTS), ids_of(TEXTS[:2])
    labels = [np.where(x < 0, -1, x % 3) for x in (ids, short)]
    history = wf.fit(ids, labels[0], validation=(short, labels[1]))
    assert wf.evaluate(short, labels[1])["loss"] == pytest.approx(history[-1]["validation_loss"])
    assert wf.predict(TEXTS[:2]).shape == (2, 7, 3)
    assert wf.predict(ids_of(TEXTS, 50), layer="places").shape == (8, 50, 6)

    lists, reference = net("tokens", ignore_label=-1), net("tokens", ignore_label=-1)
    lists.fit(TEXTS, [row[row >= 0] for row in labels[0]])
    reference.fit(ids, labels[0])
    same_weights(lists, reference)


def test_a_net_that_reads_its_padding_keeps_its_length():
    wf = net("flat", length=9)
    wf.fit(TEXTS, LABELS)
    assert wf.input.shape == (9,)
    np.testing.assert_array_equal(wf.predict([LONG]), wf.predict(ids_of([LONG[:7]])))
    np.testing.assert_array_equal(wf.predict(["a"]), wf.predict(ids_of(["a"], 9)))


def test_texts_beside_numbers():
    shapes, types = {"words": 16, "size": 2}, {"words": "int32"}
    wf = StandardWorkflow(input_shape=shapes, input_dtype=types, tokenizer=letters(), **QUIET)
    x = units.TokenEmbedding(wf, n_ids=len(TOKENS), outputs=4)(wf.inputs["words"])
    units.All2All(wf, outputs=3)(units.Concat(wf)(units.TokenPooling(wf)(x), wf.inputs["size"]))
    sizes = np.arange(16).reshape(8, 2)
    wf.fit({"words": TEXTS, "size": sizes}, LABELS, steps=2)
    ours, theirs = (wf.predict({"words": x, "size": sizes}) for x in (TEXTS, ids_of(TEXTS, 99)))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_one_long_text_among_short_ones_costs_no_memory_and_changes_no_result(monkeypatch, caplog):
    texts, labels = [LONG, *"abcdefghijklmno"], LABELS * 2
    wf, reference = (net(batch_size=16, dropout=0.2) for _ in range(2))
    monkeypatch.setattr(lengths, "_MOST_VALUES", 4 * 64 * 26)  # four rows
    with caplog.at_level(logging.WARNING):
        wf.fit(texts, labels)
    assert wf.input.output.shape == (4, 64)
    assert "The longest sequence has 58 tokens" in caplog.text
    reference.fit(texts, labels, accumulate=1)
    assert reference.input.output.shape == (16, 64)
    same_weights(wf, reference)
    wf.predict(["a"] * 16)
    assert wf.input.output.shape == (16, 16)
    wf.predict(texts)
    assert wf.input.output.shape == (4, 64)


def test_kernels_follow_the_length():
    ours, reference = net(backend="ocl"), net()
    for wf in (ours, reference):
        wf.fit(TEXTS, LABELS)
    for texts in (TEXTS, [LONG, ""]):
        np.testing.assert_allclose(ours.predict(texts), reference.predict(texts), atol=2e-5)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda wf: wf.predict("a cat"), "give a list of texts"),
        (lambda wf: wf.predict(["a", 7]), "must be strings, but sample 1 is 7"),
        (lambda wf: wf.predict([b"a"]), "must be strings, but sample 0 is b'a'"),
        (lambda wf: wf.predict([("a", "b")]), "must be strings, but sample 0 is"),
        (lambda wf: wf.predict(["a\udc80"]), "text 0 is not valid Unicode"),
        (lambda wf: wf.predict([3, 4, 5]), r"shape \(sequences, longest\)"),
        (lambda wf: wf.predict([[3], [4, 0.5]]), "whole numbers"),
        (lambda wf: wf.predict(ids_of(["a"], 71)), "70 positions, but sequences of 71"),
        (lambda wf: wf.fit(ids_of(TEXTS, 71), LABELS), "70 positions, but sequences of 71"),
        (lambda wf: wf.fit(TEXTS, LABELS[1:]), "8 inputs but 7 targets"),
        (lambda wf: wf.fit([], []), "there are no samples"),
        (lambda wf: wf.predict(pd.DataFrame({"a": ["x y"], "b": ["y z"]})), "may be 'a' or 'b'"),
        (lambda wf: net(tokenizer=None).predict(TEXTS), "the model has no tokenizer"),
        (lambda wf: net(tokenizer="bert-base-uncased"), "must be a jarilo.data.Tokenizer"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_usable(use, message):
    wf = net()
    before = wf.predict(TEXTS)
    with pytest.raises(JariloError, match=message):
        use(wf)
    np.testing.assert_array_equal(wf.predict(TEXTS), before)
