"""Iterables and data sets as the source of a fit and of predictions."""

import itertools
import sqlite3
import threading
import weakref
from functools import partial

import numpy as np
import pandas
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from jarilo import JariloError, StandardWorkflow
from jarilo.cluster import run_in_threads
from jarilo.data import streams
from jarilo.errors import JariloValueError
from jarilo.units import All2All, Embedding
from tests.workflows.nets import level

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(3, 2, (50, 4))
Y = (X[:, 0] > 3) + (X[:, 1] > 3).astype(int)
W = RANDOM.uniform(0, 3, 50)
PLAIN = {"epochs": 3, "shuffle": False}


def net(outputs=3, **settings):
    usual = {"backend": "numpy", "progress": False, "batch_size": 8, "lr": 0.02, "dtype": "float64"}
    wf = StandardWorkflow(input_shape=4, **usual | settings)
    All2All(wf, outputs=outputs)(wf.input)
    return wf


def fitted(*data, **settings):
    (wf := net()).fit(*data, **settings)
    return wf


def assert_same(one, other):
    np.testing.assert_allclose(one.predict(X), other.predict(X), atol=1e-10)
    for ours, theirs in zip(one.decision.history, other.decision.history, strict=True):
        assert ours == pytest.approx(theirs)


def samples():
    return zip(X, Y, strict=True)


def batches(cuts=(1, 8, 8, 30)):
    return zip(np.split(X, cuts), np.split(Y, cuts), strict=True)


def in_one_buffer():
    buffer = np.empty(4)
    for buffer[:], label in samples():
        yield buffer, label


class Indexed:
    def __init__(self, *columns):
        self.columns, self.readers = columns, set()

    def __len__(self):
        return len(self.columns[0])

    def __getitem__(self, index):
        self.readers.add(threading.current_thread())
        return tuple(column[index] for column in self.columns)


class Tensors(IterableDataset):
    def __iter__(self):
        return zip(torch.tensor(X), torch.tensor(Y), strict=True)


SOURCES = {
    "samples": lambda: samples,
    "batches": lambda: batches,
    "a list of batches": lambda: list(batches()),
    "a generator": samples,
    "one buffer": lambda: in_one_buffer,
    "dicts": lambda: lambda: ({"input": x, "label": y} for x, y in samples()),
    "frames": lambda: lambda: ((pandas.DataFrame(x), pandas.Series(y)) for x, y in batches()),
    "a data set": lambda: Indexed(X, Y),
    "a data set of batches": lambda: Indexed(np.split(X, 5), np.split(Y, 5)),
    "an IterableDataset": Tensors,
    "a DataLoader": lambda: DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), 7),
}


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(streams, "_SAMPLE_ROWS", 16)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_source_does_what_its_arrays_do(kind, tmp_path):
    make = SOURCES[kind]
    wf = fitted(make(), validation=make(), test=(X[:9], Y[:9]), out=tmp_path, **PLAIN)
    assert_same(wf, fitted(X, Y, validation=(X, Y), test=(X[:9], Y[:9]), **PLAIN))
    np.testing.assert_allclose(wf.predict(make()), wf.predict(X))
    assert wf.evaluate(make()) == pytest.approx(wf.evaluate(X, Y))


def test_frames_in_a_stream_are_read_by_their_names_and_categories(small_samples):
    rows = np.arange(50)
    frame = pandas.DataFrame({"day": rows, "late": rows // 25, "colour": ["red", "blue"] * 25})
    wf = fitted(lambda: ((frame[n : n + 25], Y[n : n + 25]) for n in (0, 25)), **PLAIN)
    numbers = np.column_stack([rows, rows // 25, rows % 2, 1 - rows % 2])
    assert np.array_equal(wf.predict(frame[["colour", "late", "day"]]), wf.predict(numbers))
    assert_same(wf, fitted(lambda: zip(numbers, Y, strict=True), **PLAIN))


def test_a_long_generator_is_evaluated_in_its_one_pass(small_samples):
    wf, metrics = fitted(X, Y, epochs=1), ["auc"]
    found = wf.evaluate(zip(X, Y, W, strict=True), metrics=metrics)
    assert found == pytest.approx(wf.evaluate(X, Y, sample_weight=W, metrics=metrics))


@pytest.mark.parametrize("class_weight", ["balanced", {2: 5}])
@pytest.mark.parametrize("source", [Indexed(X, Y, W), lambda: zip(X, Y, W, strict=True)])
def test_weights_are_those_of_the_whole_stream(small_samples, source, class_weight):
    def trained(*data, **settings):
        (wf := net(normalization="none")).fit(*data, class_weight=class_weight, **PLAIN, **settings)
        return wf

    alone = trained(X, Y, sample_weight=W)
    assert_same(trained(source), alone)
    for wf in run_in_threads(2, lambda group: trained(source, workers=group, accumulate=2)):
        assert_same(wf, alone)


def test_the_balance_of_an_endless_stream_is_said_to_be_a_guess(small_samples, caplog):
    fitted(itertools.cycle(samples()), steps=2, class_weight="balanced")
    assert "16 samples stand for all" in caplog.text


@pytest.mark.parametrize("length", [{"steps": 7}, {"epochs": 2, "class_weight": "balanced"}])
def test_a_source_may_be_bound_to_its_thread(small_samples, length):
    def source():
        for (row,) in sqlite3.connect(":memory:").execute(
            "values " + ",".join(f"({row})" for row in range(50))
        ):
            yield X[row], Y[row]

    assert_same(fitted(source, **length), fitted(samples, **length))


def test_each_pass_runs_to_its_end():
    ends = []

    def source():
        yield from batches()
        ends.append(True)

    fitted(source, epochs=3)
    assert len(ends) == 1 + 3


def test_a_fit_takes_no_more_of_a_generator_than_it_needs(small_samples):
    numbers = itertools.count()
    fitted(((X[n % 50], Y[n % 50]) for n in numbers), steps=5)
    assert next(numbers) == 5 * 8


def test_an_id_out_of_range_is_refused_before_it_reaches_a_device(small_samples):
    wf = StandardWorkflow(input_shape=1, input_dtype="int32", backend="numpy", progress=False)
    All2All(wf, outputs=3)(Embedding(wf, n_ids=3, outputs=2)(wf.input))
    with pytest.raises(JariloValueError, match="77"):
        wf.fit(zip([*Y, 77] * 2, [*Y, 0] * 2, strict=True), steps=9, batch_size=8)
    assert 77 not in wf.input.output.numpy()


def test_a_data_set_is_shuffled_as_arrays_are_and_read_in_a_thread(device):
    source = Indexed(X, Y)
    assert_same(fitted(source, epochs=2, backend=device), fitted(X, Y, epochs=2))
    assert len(source.readers) == 2


def test_shares_are_held_out_of_a_data_set():
    data = fitted(Indexed(X, Y), validation=0.2, test=0.1, epochs=1).loader.data
    rows = [x.subset(np.arange(len(x))).inputs[:, 0] for x in data.splits.values()]
    assert [len(x) for x in rows] == [35, 10, 5]
    assert sorted(np.concatenate(rows)) == sorted(X[:, 0])


def test_a_stream_is_never_held_whole(small_samples):
    alive, most = weakref.WeakValueDictionary(), 0

    def source():
        nonlocal most
        for number in range(200):
            alive[number] = inputs = X[:5].copy()
            most = max(most, len(alive))
            yield inputs, Y[:5]

    wf = fitted(source, epochs=1, batch_size=100)
    assert (wf.result["steps"], len(wf.loader.data.train.inputs), most) == (10, 16, 2)
    np.testing.assert_allclose(wf.predict(source), np.tile(wf.predict(X[:5]), (200, 1)))


@pytest.mark.parametrize("indexed", [False, True])
def test_a_sorted_stream_shows_all_its_classes(small_samples, indexed):
    source = Indexed(np.arange(2000.0).reshape(500, 4), ["a"] * 498 + ["b", "c"])
    wf = fitted(source if indexed else lambda: map(source.__getitem__, range(500)), epochs=1)
    assert wf.classes.tolist() == ["a", "b", "c"]
    assert 600 < wf.encoding.input_normalizer.mean[0] < 1400


@pytest.mark.parametrize("source", [lambda: itertools.cycle(samples()), lambda: samples])
def test_with_steps_a_stream_may_be_endless_or_start_again(small_samples, source):
    (wf := net(normalization="none")).fit(source(), steps=25)
    (twin := net(normalization="none")).fit(
        np.tile(X, (4, 1)), np.tile(Y, 4), epochs=1, shuffle=False
    )
    assert_same(wf, twin)


@pytest.mark.parametrize("source", [samples, Indexed(X, Y), lambda: itertools.cycle(samples())])
def test_a_run_resumes_where_it_was(tmp_path, source):
    fitted(source, steps=10, out=tmp_path, schedule=level)
    resumed = fitted(source, steps=21, out=tmp_path, schedule=level, resume=True)
    whole = fitted(source, steps=21, schedule=level)
    np.testing.assert_array_equal(resumed.predict(X), whole.predict(X))


@pytest.mark.parametrize("make", [lambda: batches, lambda: Indexed(X, Y)])
def test_workers_share_a_stream(make):
    def work(group):
        return fitted(make(), validation=batches, workers=group, accumulate=2, epochs=2)

    alone = fitted(make(), validation=batches, epochs=2)
    for wf in run_in_threads(3, work):
        assert_same(wf, alone)


def test_workers_agree_although_their_streams_are_random():
    def work(group):
        noise = np.random.default_rng(group.rank)
        return fitted(lambda: zip(noise.normal(X), Y, strict=True), workers=group, epochs=1)

    np.testing.assert_array_equal(*(wf.predict(X) for wf in run_in_threads(2, work)))


def test_a_stream_that_has_become_shorter_starts_again(caplog):
    lengths = iter([50, 45, 50])
    wf = fitted(lambda: itertools.islice(samples(), next(lengths)), epochs=1)
    assert wf.result["steps"] == 7
    assert "ended after 45 of 50 samples" in caplog.text


def test_a_stream_that_has_grown_is_reported(caplog):
    lengths = iter([45, 50])
    fitted(lambda: itertools.islice(samples(), next(lengths)), epochs=1)
    assert "an epoch takes 45 samples" in caplog.text


def test_an_error_of_the_user_comes_out_as_it_is(small_samples):
    def source():
        yield from samples()
        raise KeyError("my file")

    for call in (partial(fitted, steps=9), fitted, net().predict, net().evaluate):
        with pytest.raises(KeyError, match="my file") as caught:
            call(source)
        assert caught.traceback[-1].name == "source"


def ending_with(item):
    return lambda: itertools.chain(samples(), [item])


def same_generator():
    generator = samples()
    return lambda: generator


@pytest.mark.parametrize(
    ("make", "settings", "cause"),
    [
        (samples, {"epochs": 2}, "can be read only once.*pass the function"),
        (samples, {"steps": 9}, "have run out"),
        (same_generator, {}, "have run out"),
        (lambda: iter(()), {}, "no samples in the train data"),
        (lambda: samples, {"targets": Y}, "must yield its own targets"),
        (lambda: samples, {"validation": 0.1}, "no share can be held out"),
        (lambda: ending_with((X[0], 7)), {}, "3 outputs, but there are 4 labels"),
        (lambda: ending_with((X[0], 7)), {"steps": 9}, "train label 7 is none of the classes"),
        (lambda: ending_with((X[0] * np.nan, 1)), {}, "item 50 .*must be finite"),
        (lambda: ending_with((X[0, :3], 1)), {}, r"item 50 .*shape \(3,\) each"),
        (lambda: ending_with((X[:3], Y[:2])), {}, "item 50 .*a batch of 3 has targets"),
        (lambda: ending_with((X[0], 1, 2.0)), {}, "item 50 .*weights, but the first"),
        (lambda: Indexed(X, Y, Y, Y), {}, "item 0 .*4 parts"),
        (lambda: Indexed(X[:, :3], Y), {}, r"must have shape \(4,\) each"),
    ],
)
def test_what_cannot_be_served_is_refused(small_samples, make, settings, cause):
    with pytest.raises(JariloError, match=cause):
        fitted(make(), **settings)
