"""Snapshots that are whole as files, but hold what no run has written."""

import copy
import json

import numpy as np
import pytest

from jarilo import JariloError, StandardWorkflow, load, storage, units
from jarilo.data import read_table
from tests.fuzz.fuzzing import fuzz
from tests.workflows import nets

ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 3, 7, 10**7, 2**31, 2**64, 10**400),
    *(0.5, -0.5, 1e-320, 1e39, float("nan"), float("inf"), "", "x", "a/b", "\ud800", "relu"),
    *([], [0], [1, 1], [[1, 2]], ["x"], [None], [1] * 70, {}, {"x": 1}),
]


def image_run(_):
    wf = StandardWorkflow(input_shape=(6, 4, 2), **nets.QUIET, batch_size=8, optimizer="lans")
    conv = units.Conv(wf, n_kernels=2, kx=3, ky=3, padding=1, activation="tanh")(wf.input)
    pooled = units.MaxPooling(wf, kx=2, ky=2)(units.BatchNorm(wf)(conv))
    back = units.Deconv(wf, average=False).tie(conv)(units.Depooling(wf)(pooled, pooled))
    x = units.Concat(wf)(units.Add(wf)(wf.input, back), units.LocalResponseNorm(wf)(conv))
    x = units.Cutter(wf, padding=1)(units.Dropout(wf, ratio=0.1)(x))
    units.All2All(wf, outputs=3)(units.LayerNorm(wf)(units.AvgPooling(wf, kx=2, ky=2)(x)))
    images, labels = nets.pictures(12)
    return wf, {"inputs": images, "targets": labels, "validation": 0.25}, images[:2]


def table_run(folder):
    rows = [f"{i % 5},{i * i % 7},{'ab'[i % 2]},{i / 3}" for i in range(20)]
    (folder / "table.csv").write_text("\n".join(["x,y,kind,price", *rows]))
    data = read_table(folder / "table.csv", label="price")
    wf = nets.dense(outputs=1, optimizer="sgd", compress="adaptive_clip | topk(0.5)")
    return wf, {"inputs": data}, data.train.inputs[:2]


def places_in(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield *path, key
            yield from places_in(value[key], (*path, key))


def odd_arrays(array):
    kinds = [bool, np.int8, np.uint64, np.float16, np.float64]
    with np.errstate(all="ignore"):
        yield from (array.astype(kind) for kind in kinds)
    yield from (array[np.newaxis], np.ravel(array)[:1], np.ravel(array)[:0], np.append(array, 1))
    yield from (np.full(array.shape, value) for value in (0, -1, 2**31 - 1, 1e300, np.nan))


def mutated(random, state, note):
    state = copy.deepcopy(state)
    name = random.choice([*state, *["model"] * (len(state) // 2)])
    *path, key = random.choice([(name,), *places_in(state[name], (name,))])
    holder = state
    for step in path:
        holder = holder[step]
    if random.random() < 0.1:
        del holder[key]
        note((*path, key, "is gone"))
        return state
    is_array = isinstance(holder[key], np.ndarray) and random.random() < 0.7
    holder[key] = random.choice(list(odd_arrays(holder[key])) if is_array else ODD_VALUES)
    note((*path, key, repr(holder[key])[:80]))
    return state


@pytest.fixture(params=[image_run, table_run])
def run(request, tmp_path):
    """The state of a run in the middle of an epoch, and how to make its workflow again."""
    workflow, data, _ = request.param(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        nets.interrupt(workflow, step=4).fit(**data, epochs=3, out=tmp_path, snapshot_every=1)
    return storage.read_snapshot(tmp_path / "last.safetensors"), lambda: request.param(tmp_path)


def test_loading_and_predicting(run, tmp_path):
    state, make = run
    samples, file = make()[2], tmp_path / "model.safetensors"

    def trial(random, note):
        storage.write_snapshot(file, mutated(random, state, note))
        model = load(file)
        outputs = model.predict(samples, backend="numpy")
        assert len(outputs) == len(samples)
        assert np.isfinite(outputs).all()
        model.summary()
        model.save(file)

    fuzz(trial, count=25)


def test_resuming(run, tmp_path):
    state, make = run

    def trial(random, note):
        storage.write_snapshot(tmp_path / "last.safetensors", mutated(random, state, note))
        workflow, data, _ = make()
        workflow.fit(**data, epochs=3, out=tmp_path, resume=True)
        assert all(np.isfinite(values).all() for values in nets.weights_of(workflow).values())
        json.dumps(workflow.result, allow_nan=False)

    fuzz(trial, count=20)


def test_a_negative_variance_is_refused(tmp_path):
    image_run(tmp_path)[0].save(file := tmp_path / "model.safetensors")
    state = storage.read_snapshot(file)
    storage.write_snapshot(file, state | {"units/BatchNorm/running_variance": np.array([1, -1])})
    with pytest.raises(JariloError, match="running_variance is negative"):
        load(file)
