"""What a table's columns become: the label, the task and the inputs."""

import logging

import numpy as np
import pytest

from jarilo.data import read_table
from jarilo.data.tables import features
from tests.data.tables.clean_table import CLEAN, INPUTS


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ([10, 2] * 20, None, [2, 10]),
        ([10, 2] * 20, "regression", None),
        ([0.5, 1.5] * 20, None, None),
        ([*range(21)] * 2, None, None),
        ([*range(21)] * 2, "classification", [*range(21)]),
        (["b", "A", "C"] * 2, None, ["A", "b", "C"]),
    ],
)
def test_the_task(saved, labels, task, classes):
    data = read_table(saved("x,y\n" + "".join(f"1,{y}\n" for y in labels)), task=task)
    assert (None if data.classes is None else data.classes.tolist()) == classes
    assert data.outputs == len(classes or [0])


def test_the_user_is_told_what_is_left_out_or_filled_in(saved, caplog):
    rows = [f"{n},name {n},{'' if n == 3 else n % 3},red,,{'ab'[n % 2]}" for n in range(30)]
    text = "\n".join(["Pets", "Id,name,x,colour,void,y", *rows, "30,z,1,red,,", "31,z,1,red,,B"])
    with caplog.at_level(logging.INFO, "jarilo"):
        data = read_table(saved(text))
    assert (data.schema.input_names, len(data.train)) == (["x", "colour=red"], 31)
    for note in (
        "title above the table is skipped (line 1)",
        "'Id' (it only numbers the rows)",
        "'name' (31 different texts",
        "'void' (it has no values",
        "category in 'colour' (1)",
        "median: 1 in 'x' with 1",
        "left out 1 row with no 'y' (line 33)",
        "the label 'B' as 'b'",
        "classification into a, b",
    ):
        assert note in caplog.text


def test_fills_and_categories_come_from_the_training_rows_alone(saved):
    text = "x,c,y\n" + "".join(f"{2**n},c{n},{n}.5\n" for n in range(10))
    data = read_table(saved(text), test=0.4)
    x, c = data.schema.columns
    assert x.fill == np.median(data.train.inputs[:, 0]) != np.median(2 ** np.arange(10))
    assert list(c.categories) == [f"c{int(y)}" for y in data.train.targets]
    assert not data.test.inputs[:, 1:].any()


def test_a_large_table_makes_its_inputs_on_demand(saved, monkeypatch):
    monkeypatch.setattr(features, "_MOST_VALUES_COPIED", 1)
    inputs = read_table(saved(CLEAN)).train.inputs
    assert not isinstance(inputs, np.ndarray)
    assert np.asarray(inputs).tolist() == INPUTS


@pytest.mark.parametrize(
    ("header", "keywords", "is_warned"),
    [
        ("Class,a,b", {}, True),
        ("Class,a,b", {"label": "b"}, False),
        ("Class,a,b", {"ignore": "class"}, False),
        ("class,a,target", {}, False),
        ("c,a,b", {}, False),
    ],
)
def test_a_label_that_is_not_last_is_pointed_out(saved, caplog, header, keywords, is_warned):
    data = read_table(saved(f"{header}\n1,2,3.5\n2,3,4.5\n"), **keywords)
    assert (data.train.targets.tolist(), "set label=" in caplog.text) == ([3.5, 4.5], is_warned)
