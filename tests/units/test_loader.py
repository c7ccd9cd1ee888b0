import itertools
import queue
from dataclasses import replace

import numpy as np
import pytest

from jarilo import JariloError, open_device
from jarilo.data import Dataset, Split
from jarilo.data.lazy import LazySamples
from jarilo.data.preprocessing import Preprocessing
from jarilo.data.streams import StreamedSplit
from jarilo.data.transforms import AS_THEY_ARE, Ids, Labels
from jarilo.units import FullBatchLoader

VALUES = np.arange(26.0)[:, None] * [1, -2]
LABELS = np.array(["b", "c", "a"])[np.arange(26) % 3]
DATA = Dataset(*(Split(VALUES[s], LABELS[s]) for s in (slice(17), slice(17, 20), slice(20, 26))))


def started(data=DATA, device="numpy", **settings):
    loader = FullBatchLoader(None, data=data, **{"minibatch_size": 5, **settings})
    loader.initialize(open_device(device))
    return loader


def epoch(loader):
    """The indices of each minibatch of the next epoch, by split."""
    served = {}
    while not served or not loader.epoch_ended:
        loader.run()
        indices = loader.minibatch_indices.numpy()[: loader.minibatch_size]
        served.setdefault(loader.minibatch_class, []).append(indices.tolist())
    return served


@pytest.mark.parametrize("size", [1, 5, 17, 100])
def test_each_sample_is_served_once_an_epoch(device, size):
    loader = started(device=device, minibatch_size=size)
    orders = []
    for number in (1, 2):
        train, validation, test = (np.concatenate(x).tolist() for x in epoch(loader).values())
        assert (sorted(train), validation, test) == ([*range(17)], [17, 18, 19], [*range(20, 26)])
        assert (loader.epoch_number, loader.step) == (number, number * -(-17 // size))
        orders.append(train)
    assert sorted(orders[0]) != orders[0] != orders[1]


def test_the_flags_follow_the_passes():
    loader, seen = started(), []
    for _ in range(8):
        loader.run()
        flags = (loader.training, loader.last_minibatch, loader.epoch_ended)
        seen.append((loader.minibatch_size, "".join(str(int(bool(flag))) for flag in flags)))
    sizes, flags = zip(*seen, strict=True)
    assert sizes == (5, 5, 5, 2, 3, 5, 1, 5)
    assert flags == ("100", "100", "100", "110", "010", "000", "011", "100")


def test_a_short_minibatch_holds_its_samples_and_then_blanks(device):
    loader = started(device=device)
    for _ in range(4):
        loader.run()
    *chosen, _, _, _ = indices = loader.minibatch_indices.numpy().tolist()
    expected = np.zeros((5, 2))
    expected[:2] = (VALUES[chosen] - VALUES[:17].mean(0)) / VALUES[:17].std(0)
    np.testing.assert_allclose(loader.minibatch_data.numpy(), expected, rtol=1e-6)
    labels = ["abc".index(label) for label in LABELS[chosen]]
    assert loader.minibatch_labels.numpy().tolist() == [*labels, -1, -1, -1]
    assert (indices[2:], loader.valid_rows.numpy().tolist()) == ([-1] * 3, [2])


def test_the_order_depends_on_the_seed_alone():
    def order(**settings):
        return np.concatenate(epoch(started(**settings))["train"]).tolist()

    assert order(seed=1) == order(seed=1, minibatch_size=3) != order(seed=2)
    assert order(shuffle=False) == list(range(17))


def test_max_steps_cut_the_last_epoch_short_but_it_is_still_judged():
    loader = started(max_steps=6)
    epoch(loader)
    assert not loader.exhausted
    assert [len(minibatches) for minibatches in epoch(loader).values()] == [2, 1, 2]
    assert loader.exhausted
    for _ in range(2):
        with pytest.raises(JariloError, match="has served all its 6 steps"):
            loader.run()


def test_it_goes_on_from_a_saved_step():
    whole, resumed = started(), started()
    epoch(whole)
    resumed.restore({"step": 6})
    assert epoch(resumed)["train"] == epoch(whole)["train"][2:]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": VALUES}, "must be a Dataset"),
        ({"minibatch_size": 0}, "minibatch_size"),
        ({"data": Dataset(DATA.train, Split(VALUES[:1], ["d"]))}, "validation label 'd'"),
        ({"data": Dataset(DATA.train, Split(VALUES * 1e300, LABELS))}, "too large for float32"),
        ({"data": Dataset(Split(VALUES, VALUES * 1e60))}, "too much for float32: train in float64"),
    ],
)
def test_bad_input_is_refused(settings, cause):
    with pytest.raises(JariloError, match=f"FullBatchLoader: .*{cause}"):
        started(**settings)


def pictures(count=17, shape=(5, 4, 3), dtype=np.uint8):
    images = np.random.default_rng(0).integers(1, 256, (count, *shape)).astype(dtype)
    return Dataset(Split(images, np.arange(count) % 3), test=Split(images[:3], [0, 1, 2]))


def served(loader):
    return loader.minibatch_data.numpy()[: loader.minibatch_size]


@pytest.mark.parametrize(
    ("count", "size", "ranks"), [(17, 16, 2), (1, 8, 2), (17, 5, 3), (4, 2, 3)]
)
def test_the_shares_of_all_ranks_make_up_one_ranks_minibatch(device, count, size, ranks):
    data = pictures(max(count, 3)).augmented(flip=True, shift=1)
    data = replace(data, train=Split(data.train.inputs[:count], [0] * count), test=None)
    alone = started(data, minibatch_size=size)
    team = [started(data, device, minibatch_size=size, rank=n, ranks=ranks) for n in range(ranks)]
    for _ in range(6):
        alone.run()
        first = 0
        for loader in team:
            loader.run()
            assert loader.position.numpy().tolist() == [alone.step, first]
            assert (loader.step, loader.first_row) == (alone.step, first)
            assert loader.valid_rows.numpy()[0] == loader.minibatch_size
            assert loader.global_rows.numpy()[0] == loader.global_minibatch_size
            assert loader.global_minibatch_size == alone.minibatch_size
            assert bool(loader.epoch_ended) == bool(alone.epoch_ended)
            first += loader.minibatch_size
        np.testing.assert_array_equal(np.concatenate([served(x) for x in team]), served(alone))


def test_the_position_is_restored_and_rests_outside_of_training(device):
    loader = started(device=device)
    loader.restore({"step": 6})
    steps = [loader.position.numpy()[0]]
    for _ in range(6):
        loader.run()
        steps.append(loader.position.numpy()[0])
    assert steps == [6, 7, 8, 8, 8, 8, 9]


def test_every_flip_and_shift_occurs_in_training_and_none_elsewhere(device):
    data, raw = (
        pictures(300),
        Preprocessing({"input": AS_THEY_ARE}, {"output": Labels(np.arange(3))}),
    )
    loader = started(
        data.augmented(flip=True, shift=1), device, minibatch_size=300, shuffle=False, encoding=raw
    )
    loader.run()
    seen = []
    for image, moved in zip(data.train.inputs, served(loader), strict=True):
        for flip, y, x in itertools.product((1, -1), range(3), range(3)):
            framed = np.pad(image[:, ::flip], [(1, 1), (1, 1), (0, 0)])
            if (framed[y : y + 5, x : x + 4] == moved).all():
                seen.append((flip, y, x))
    assert (len(seen), len(set(seen))) == (300, 18)
    loader.run()
    np.testing.assert_array_equal(served(loader), data.test.inputs)


def test_masks_move_with_their_images():
    images = pictures().train.inputs
    data = Dataset(Split(images, images[..., :1])).augmented(flip=True, shift=2)
    loader = started(data, encoding=Preprocessing({"input": AS_THEY_ARE}, {"output": AS_THEY_ARE}))
    loader.run()
    assert (served(loader) == 0).any()
    np.testing.assert_array_equal(loader.minibatch_targets.numpy(), served(loader)[..., :1])


@pytest.mark.parametrize(("size", "ranks", "accumulate"), [(7, 1, 3), (16, 2, 3), (5, 2, 9)])
def test_accumulated_minibatches_make_up_their_step(device, size, ranks, accumulate):
    data = replace(pictures(), test=None, flip=True, shift=1)
    alone = started(data, minibatch_size=size)
    settings = {"minibatch_size": size, "ranks": ranks, "accumulate": accumulate}
    team = [started(data, device, rank=rank, **settings) for rank in range(ranks)]
    for _ in range(5):
        alone.run()
        joined, counted = np.zeros_like(served(alone)), 0
        for _ in range(accumulate):
            for loader in team:
                loader.run()
                step, first = loader.position.numpy()
                assert (step, loader.step, loader.first_row) == (alone.step, alone.step, first)
                assert loader.global_rows.numpy()[0] == alone.minibatch_size
                joined[first : first + loader.valid_rows.numpy()[0]] += served(loader)
            counted += loader.global_minibatch_size
            if loader.step_ended:
                break
        assert [bool(x.step_ended) for x in team] == [True] * ranks
        assert counted == alone.minibatch_size
        np.testing.assert_array_equal(joined, served(alone))


def test_a_step_that_is_cut_short_is_served_whole():
    loader = started(minibatch_size=6, accumulate=3)
    loader.run()
    loader.cut_short()
    assert [[len(x) for x in split] for split in epoch(loader).values()] == [
        [2, 2],
        [2, 1],
        [2] * 3,
    ]
    assert (loader.step, loader.exhausted) == (1, True)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_streaming_changes_nothing(device, tmp_path, monkeypatch, dtype):
    images = pictures(dtype=dtype).train.inputs
    np.save(tmp_path / "images.npy", images)
    settings = {"rank": 1, "ranks": 2, "accumulate": 2, "minibatch_size": 7}

    def resumed(inputs):
        data = Dataset(Split(inputs, images[:, 0, 0]), flip=True, shift=1).split(test=0.1)
        loader = started(data, device, **settings)
        loader.restore({"step": 1})
        return loader

    held = resumed(images)
    monkeypatch.setattr("jarilo.units.loaders.full_batch.memory_budget", lambda: 100)
    streamed = resumed(np.load(tmp_path / "images.npy", mmap_mode="r"))
    assert (held.is_streamed, streamed.is_streamed) == (False, True)
    for _ in range(12):
        held.run()
        streamed.run()
        for name in ("minibatch_data", "minibatch_targets", "minibatch_indices"):
            np.testing.assert_array_equal(getattr(streamed, name), getattr(held, name))


def test_the_next_minibatches_are_read_ahead_and_their_faults_wait_their_turn():
    asked = queue.Queue()

    def read(places):
        asked.put(places[0])
        if places[0] == 10:
            raise JariloError("sample 10 is broken")
        return VALUES[places]

    data = Dataset(Split(LazySamples(read, np.arange(26), (2,), float), LABELS), stream=True)
    loader = started(data, shuffle=False, encoding=Preprocessing.of(DATA))
    loader.run()
    assert [asked.get(timeout=60) for _ in range(3)] == [0, 5, 10]
    loader.run()
    with pytest.raises(JariloError, match="sample 10 is broken"):
        loader.run()


def test_ids_masks_and_weights_stay_with_their_samples(device):
    ids = 2**30 + np.arange(20)[:, None] * [1, 2]
    images = np.random.default_rng(0).integers(1, 4, (20, 5, 4, 1), np.uint8)
    split = Split({"words": ids, "image": images}, {"mask": images[..., 0]}, np.arange(20) + 1)
    data = Dataset(split, flip=True, shift=1).split(test=0.2)
    inputs, targets = {"words": Ids(), "image": AS_THEY_ARE}, {"mask": Labels(np.arange(3), 3)}
    loader = started(data, device, encoding=Preprocessing(inputs, targets), minibatch_size=17)
    loader.run()
    words, image = (array.numpy() for array in loader.inputs.values())
    weights, image = loader.minibatch_weights.numpy().astype(int), image[..., 0]
    assert words.dtype == np.int32
    np.testing.assert_array_equal(words, ids[weights - 1])
    assert (image == 0).any()
    np.testing.assert_array_equal(loader.targets["mask"], np.where(image % 3, image, -1))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_total_is_that_of_the_whole_step_on_every_rank(device, streamed):
    weights = np.arange(17.0) ** 2
    train = Split(VALUES[:17], LABELS[:17], weights)
    train = StreamedSplit(train, 17, train.subset, is_ordered=False) if streamed else train
    data, alone = Dataset(train), started(Dataset(train))
    loader = FullBatchLoader(None, data=data, minibatch_size=5, rank=2, ranks=3, accumulate=2)
    total = loader.step_total("output", lambda labels, weights: weights * (labels > 0))
    loader.initialize(open_device(device))
    for _ in range(9):
        alone.run()
        rows = alone.minibatch_indices.numpy()[: alone.minibatch_size]
        while loader.step < alone.step or not loader.step_ended:
            loader.run()
            assert total.numpy()[0] == weights[rows][LABELS[rows] != "a"].sum()


@pytest.mark.parametrize(("every", "ends"), [(3, [3, 6, 9, 10]), (4, [4, 8, 10]), (9, [9, 10])])
def test_validation_may_come_every_few_steps(every, ends):
    loader, usual = started(max_steps=10), started(max_steps=10)
    loader.validate_every, trained = every, []
    for end in ends:
        passes = epoch(loader)
        assert (loader.step, list(passes)) == (end, ["train", "validation", "test"])
        trained += passes["train"]
    assert trained == [rows for _ in range(3) for rows in epoch(usual)["train"]]
