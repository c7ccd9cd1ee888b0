"""The vocabulary head with its loss, against PyTorch on each sequence alone."""

import tracemalloc

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.nn import functional

from jarilo import JariloError, StandardWorkflow, load, units
from jarilo.cluster import run_in_threads
from jarilo.errors import DivergenceError
from jarilo.units.loaders.masking import Masking
from tests.workflows.nets import QUIET, level

IDS = np.random.default_rng(0).integers(0, 13, (7, 9))
IDS[np.arange(9) >= np.c_[[9, 1, 4, 7, 0, 9, 2]]] = -1
IDS[2], IDS[3, 2] = np.roll(IDS[2], 5), -1  # padding on the left, and a hole
LABELS = np.where(np.random.default_rng(1).random(IDS.shape) < 0.6, (IDS + 5) % 13, -1)
RUN = {"optimizer": "sgd", "lr": 0.5, "momentum": 0, "weights_decay": 0, "schedule": level}
MASKED = {"task": "masked", "mask_id": 3, "special_ids": [0, 12], "mask_share": 0.3}


def start(longest=9, n_ids=13, **settings):
    usual = {"backend": "numpy", "dtype": "float64"}
    wf = StandardWorkflow(input_shape=longest, input_dtype="int32", **QUIET | usual | settings)
    x = units.TokenEmbedding(wf, n_ids=n_ids, outputs=6, name="words")(wf.input)
    return wf, units.All2All(wf, outputs=6, activation="tanh", name="dense")(x)


def language_model(head=(), **settings):
    wf, x = start(**settings)
    units.Vocabulary(wf, name="head", **{"chunk": 8, **dict(head)})(x)
    return wf


def weights_of(wf):
    wf.model.complete()
    return {name: array.numpy() for name, array in wf.model.parameters().items()}


def assert_same_weights(wf, expected, atol=1e-12):
    for name, values in weights_of(wf).items():
        np.testing.assert_allclose(values, expected[name], atol=atol, rtol=0, err_msg=name)


def twin_logits(p, ids):
    x = torch.tanh(functional.linear(p["words.weights"][ids], p["dense.weights"], p["dense.bias"]))
    return functional.linear(x, p.get("head.weights", p["words.weights"]), p.get("head.bias"))


def twin_scores(p, ids, labels, shift, weights=None, **how):
    logits, wanted, factors = [], [], []
    for row, (own, theirs) in enumerate(zip(ids, labels, strict=True)):
        theirs = torch.tensor(theirs[own >= 0][shift:])
        logits.append(twin_logits(p, own[own >= 0])[: len(theirs)][theirs >= 0])
        wanted.append(theirs[theirs >= 0])
        factors += [1.0 if weights is None else float(weights[row])] * len(wanted[-1])
    logits, wanted, factors = torch.cat(logits), torch.cat(wanted), torch.tensor(factors).double()
    losses = functional.cross_entropy(logits, wanted, reduction="none", **how)
    return losses @ factors / factors.sum(), (logits.argmax(1) == wanted).double().mean().item()


@pytest.mark.parametrize(
    ("head", "labels", "smoothing", "weights"),
    [
        ({}, None, 0, None),
        ({"include_bias": True}, LABELS, 0.1, np.arange(1, 8)),
        ({"tied": False, "include_bias": True, "chunk": None}, None, 0, None),
        (MASKED, LABELS, 0, None),
    ],
)
def test_steps_and_scores_agree_with_pytorch(head, labels, smoothing, weights):
    wf = language_model(head, label_smoothing=smoothing)
    p = {name: torch.tensor(x, requires_grad=True) for name, x in weights_of(wf).items()}
    held = {"sample_weight": weights, "validation": (IDS, labels, weights)}
    history = wf.fit(IDS, labels, epochs=3, accumulate=3, **held, **RUN)

    given = IDS, IDS if labels is None else labels, int("task" not in head), weights
    optimizer = torch.optim.SGD(p.values(), RUN["lr"])
    for record in history:
        optimizer.zero_grad()
        loss, accuracy = twin_scores(p, *given, label_smoothing=smoothing)
        assert (record["train_loss"], record["train_accuracy"]) == pytest.approx(
            (loss.item(), accuracy)
        )
        loss.backward()
        optimizer.step()
    assert_same_weights(wf, {name: x.detach() for name, x in p.items()})
    loss, accuracy = twin_scores(p, *given, label_smoothing=smoothing)
    assert history[-1]["validation_loss"] == pytest.approx(loss.item())
    scores = wf.evaluate(IDS, labels, sample_weight=weights, batch_size=3)
    assert scores == pytest.approx({"loss": loss.item(), "accuracy": accuracy})


def test_predict_gives_logits_and_once_fitted_probabilities(tmp_path):
    wf = language_model({"include_bias": True})
    p = {name: torch.tensor(x) for name, x in weights_of(wf).items()}
    logits = wf.predict(IDS, batch_size=4)
    np.testing.assert_allclose(logits[IDS >= 0], twin_logits(p, IDS[IDS >= 0]), atol=1e-12)
    assert logits.shape == (7, 9, 13) and not logits[IDS < 0].any()
    assert wf.evaluate(IDS)["loss"] == pytest.approx(twin_scores(p, IDS, IDS, 1)[0].item())

    wf.fit(IDS, steps=2)
    wf.save(file := tmp_path / "model.safetensors")
    assert [x.shape for x in load_file(file).values()].count((13, 6)) == 1
    again = load(file, backend="numpy")
    assert again["head"].weights is again["words"].weights
    expected = torch.tensor(wf.predict(IDS, layer="head")).softmax(-1)
    np.testing.assert_allclose(again.predict(IDS), expected, atol=1e-12)


def test_a_tied_table_has_one_gradient_and_a_frozen_one_none():
    wf = language_model()
    wf.fit(IDS, steps=1)
    assert wf.decision.evaluator.gradient_weights is wf["GDTokenEmbedding"].gradient_weights
    assert not wf.units_of(units.Add)
    before = weights_of(wf)
    wf.freeze("head")
    wf.fit(IDS, steps=1)
    changed = {name for name, x in weights_of(wf).items() if (x != before[name]).any()}
    assert changed == {"dense.weights", "dense.bias"}
    assert not wf.decision.evaluator.gradient_weights


def test_a_step_without_labels_changes_nothing():
    labels = np.where(np.arange(7)[:, np.newaxis] == 0, IDS, -1)
    one, three = language_model(), language_model()
    one.fit(IDS, labels, steps=1, batch_size=2, shuffle=False, **RUN)
    three.fit(IDS, labels, steps=3, batch_size=2, shuffle=False, **RUN)
    assert_same_weights(three, weights_of(one))


def test_streams_and_other_marks_for_no_label_change_nothing():
    reference, streamed, marked = (language_model(ignore_label=x) for x in (None, None, -100))
    run = {"epochs": 2, "batch_size": 4, "accumulate": 2, "shuffle": False, **RUN}
    reference.fit(IDS, LABELS, **run)
    streamed.fit(lambda: zip(IDS, LABELS, strict=True), **run)
    marked.fit(IDS, np.where(LABELS < 0, -100, LABELS), **run)
    for wf in (streamed, marked):
        assert_same_weights(wf, weights_of(reference))


def test_the_logits_of_a_batch_take_no_memory(tmp_path):
    """They would take 4 GB, and be more than a layer may have."""
    wf = language_model({"task": "masked"}, longest=256, n_ids=2**15, dtype="float32")
    ids, labels = np.ones((128, 256), int), np.full((128, 256), -1)
    labels[::16, 5] = 7
    tracemalloc.start()
    try:
        wf.fit(ids, labels, steps=1, validation=(ids, labels), out=tmp_path)
        wf.evaluate(ids, labels)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    with pytest.raises(JariloError, match="stores no logits"):
        wf["head"].output.numpy()


def test_a_recorded_step_agrees_with_numpy(kernel_device):
    def model(backend):  # with the sizes of the table's rows, whose products are built already
        wf = StandardWorkflow(input_shape=9, input_dtype="int32", **QUIET | {"backend": backend})
        x = units.TokenEmbedding(wf, n_ids=67, outputs=19, weights_stddev=0.3)(wf.input)
        return head_on(wf, x, include_bias=True, chunk=11, **MASKED | {"mask_share": 0.7})

    ours, reference = model(kernel_device), model("numpy")
    run = {"epochs": 4, "batch_size": 6, "validation": (IDS, None), **RUN}
    history = ours.fit(IDS, accumulate=2, **run)
    for record, expected in zip(history, reference.fit(IDS, **run), strict=True):
        assert record == pytest.approx(expected, rel=1e-5)
    assert_same_weights(ours, weights_of(reference), 2e-5)
    np.testing.assert_allclose(ours.predict(IDS), reference.predict(IDS), atol=2e-5)
    assert ours.evaluate(IDS)["loss"] == pytest.approx(history[-1]["validation_loss"], rel=1e-5)


# Masks


def test_masks_have_berts_shares_and_spare_special_tokens():
    ids = np.random.default_rng(0).integers(5, 1000, (2000, 45))
    ids[:, 0], ids[:, 7], ids[:, 42:] = 1, 4, -1
    masked, labels = Masking(1000, 4, (0, 1, 2, 3, 4), 0.15).apply(ids, (0, 1, 0))
    picked = labels >= 0
    assert (picked.sum(1) == 6).all() and (labels == ids)[picked].all()
    assert (masked == ids)[~picked].all() and not picked[ids < 5].any()
    np.testing.assert_allclose(picked.mean(0)[ids[0] >= 5], 0.15, atol=0.03)
    new, is_kept = masked[picked], (masked == ids)[picked]
    random = new[(new != 4) & ~is_kept]
    shares = [(new == 4).mean(), len(random) / len(new), is_kept.mean()]
    np.testing.assert_allclose(shares, [0.8, 0.1, 0.1], atol=0.012)
    assert 5 <= random.min() < 15 and 990 < random.max() < 1000


def test_training_draws_anew_and_validation_keeps_its_masks():
    class Watcher(units.Layer):
        force_numpy, packed = True, units.Packed.TOO

        def numpy_run(self):
            seen[bool(self.minibatch.training)].append(wf.input.output.numpy())
            self.output.assign(self.input.mem)

    del units.Layer.classes["user.Watcher"]
    seen = {True: [], False: []}
    for seed in (0, 1):
        wf, x = start(seed=seed)
        x.frozen = wf["words"].frozen = True
        units.Vocabulary(wf, tied=False, **MASKED)(Watcher(wf)(x))
        p = {
            name.replace("Vocabulary", "head"): torch.tensor(x)
            for name, x in weights_of(wf).items()
        }
        history = wf.fit(IDS, epochs=2, shuffle=False, validation=(IDS, None), **RUN | {"lr": 0})
    assert len({x.tobytes() for x in seen[True]}) == 4
    assert len({x.tobytes() for x in seen[False]}) == 1

    masked, labels = Masking(13, 3, (0, 3, 12), 0.3).apply(IDS)
    assert np.array_equal(masked, seen[False][0]) and (masked != IDS).any()
    expected = twin_scores(p, masked, labels, 0)[0].item()
    assert history[-1]["validation_loss"] == pytest.approx(expected)
    assert wf.evaluate(IDS[::-1])["loss"] == pytest.approx(expected)


def test_a_masked_step_divides_by_the_tokens_that_were_drawn():
    drawn, given = language_model(MASKED), language_model(MASKED)
    drawn.fit(IDS, steps=1, shuffle=False, accumulate=3, **RUN)
    given.fit(*Masking(13, 3, (0, 3, 12), 0.3).apply(IDS, (0, 1, 0)), steps=1, **RUN)
    assert_same_weights(drawn, weights_of(given))


# The rest of a run


@pytest.mark.parametrize(("head", "labels"), [({"include_bias": True}, LABELS), (MASKED, None)])
def test_workers_follow_one(head, labels):
    def work(group):
        wf = language_model(head)
        run = {"epochs": 2, "batch_size": 5, "accumulate": min(group.size, 2), **RUN}
        return wf, wf.fit(IDS, labels, validation=(IDS, labels), workers=group, **run)

    ((alone, expected),), workers = run_in_threads(1, work), run_in_threads(3, work)
    for wf, history in workers:
        assert_same_weights(wf, weights_of(alone))
        assert history[-1] == pytest.approx(expected[-1])


def test_a_resumed_run_draws_the_masks_that_it_would_have(tmp_path):
    whole, stopped, resumed = (language_model(MASKED) for _ in range(3))
    run = {"batch_size": 3, "validation": (IDS, None), "patience": 9, **RUN}
    expected = whole.fit(IDS, epochs=4, **run)
    stopped.fit(IDS, epochs=2, out=tmp_path, **run)
    assert resumed.fit(IDS, epochs=4, out=tmp_path, resume=True, **run) == expected
    assert_same_weights(resumed, weights_of(whole), 0)


def test_it_may_be_one_of_several_outputs():
    both, x = start(loss_weights={"kind": 0})
    kind = units.All2All(both, outputs=2)(units.TokenPooling(both)(x))
    both.outputs = {"next": units.Vocabulary(both)(x), "kind": kind}
    targets, alone = {"next": IDS, "kind": np.arange(7) % 2}, language_model()
    alone.fit(IDS, steps=2, **RUN)
    both.fit(IDS, targets, steps=2, **RUN)
    assert_same_weights(alone, weights_of(both))
    assert both.evaluate(IDS, targets)["next_loss"] == pytest.approx(alone.evaluate(IDS)["loss"])


def test_chance_is_the_unigram_loss():
    wf = language_model()
    wf.fit(IDS, steps=1)
    shares = np.bincount(np.concatenate([ids[ids >= 0][1:] for ids in IDS]))
    shares = shares[shares > 0] / shares.sum()
    chance = wf.decision.pass_scores.chance()
    assert (chance.loss, chance.accuracy) == pytest.approx((-shares @ np.log(shares), shares.max()))


def test_a_run_that_diverges_names_its_unit():
    wf = language_model(dtype="float32")
    with pytest.raises(DivergenceError, match=r"at step \d, EvaluatorTokens"):
        wf.fit(IDS, steps=5, **RUN | {"lr": 3e38})


def head_on(wf, x, **settings):
    units.Vocabulary(wf, **settings)(x)
    return wf


LONG = np.random.default_rng(0).integers(0, 13, (7, 9))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda wf, x: head_on(wf, units.Unpack(wf)(x)), "begin the net with a TokenEmbedding"),
        (lambda wf, x: units.Unpack(wf)(units.Vocabulary(wf)(x)), "nothing can follow it"),
        (lambda wf, x: head_on(wf, units.All2All(wf, outputs=5)(x)), "or set tied=False"),
        (lambda wf, x: head_on(wf, x, mask_id=1), 'goes with task="masked"'),
        (lambda wf, x: head_on(wf, x, task="masked", mask_id=13), "up to 12, so none is 13"),
        (lambda wf, x: head_on(wf, x, task="masked").fit(IDS), "needs a mask_id"),
        (lambda wf, x: head_on(wf, x, **MASKED).fit(IDS.clip(None, 0)), "counts for nothing"),
        (lambda wf, x: head_on(wf, x, **MASKED).fit(IDS, class_weight="balanced"), "given labels"),
        (lambda wf, x: head_on(wf, units.Attention(wf, heads=2)(x, x, x)).fit(IDS), "can see"),
        (lambda wf, x: head_on(wf, x).fit(LONG, np.roll(LONG, -1, 1)), "shifts them itself"),
        (lambda wf, x: head_on(wf, x).fit(IDS, IDS[:, 1:]), "for each of a sample's 9 ids"),
        (lambda wf, x: head_on(wf, x).fit(IDS, IDS + 1), "label 13 is none of the classes"),
        (lambda wf, x: head_on(wf, x).fit(IDS, IDS.astype(str)), "takes ids for labels"),
        (lambda wf, x: head_on(wf, x).evaluate(IDS, IDS * 0 - 1), "count for nothing"),
        (lambda wf, x: head_on(wf, x).fit(IDS, metrics="f1"), "for which there are accuracy"),
        (lambda wf, x: head_on(wf, x).evaluate(IDS, metrics=[max]), "max does not fit"),
        (lambda *_: language_model(loss="mse").fit(IDS), "has its own cross_entropy"),
    ],
)
def test_what_does_not_fit_is_refused(build, message):
    with pytest.raises(JariloError, match=message):
        build(*start())
