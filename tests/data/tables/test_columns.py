"""What a table's columns become: the label, the task and the inputs."""

import logging

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.data import read_table
from jarilo.data.tables import inputs as making
from tests.data.tables.clean_table import CLEAN, INPUTS, as_text

NOISE = np.random.default_rng(0).normal(size=200).round(4)
COUNT, SORTED = np.arange(200), np.repeat(["a", "b"], 100)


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
        "'Id' (it only numbers the rows",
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
    monkeypatch.setattr(making, "_MOST_VALUES_COPIED", 1)
    inputs = read_table(saved(CLEAN)).train.inputs
    assert not isinstance(inputs, np.ndarray)
    assert np.asarray(inputs).tolist() == INPUTS


@pytest.mark.parametrize(
    ("header", "keywords", "label"),
    [
        ("Label,a,b", {}, "Label"),
        ("a,target,b", {}, "target"),
        ("label,a,b", {"label": "b"}, "b"),
        ("Class,a,b", {"ignore": "class"}, "b"),
        ("class,a,target", {}, "target"),
        ("c,a,b", {}, "b"),
    ],
)
def test_the_column_that_is_named_as_the_label_is_learnt(saved, header, keywords, label):
    data = read_table(saved(f"{header}\n1.5,2.5,3.5\n2,3,4\n"), **keywords)
    assert (data.schema.label, data.train.targets[0]) == (
        label,
        header.split(",").index(label) + 1.5,
    )


@pytest.mark.parametrize(
    "header", ["Class,a,b", "label,target,b", "label,a,target", "label,a,class"]
)
def test_a_doubtful_label_is_refused(saved, header):
    with pytest.raises(JariloError, match="set label to one of them"):
        read_table(saved(f"{header}\n1,2,3.5\n2,3,4.5\n"))


@pytest.mark.parametrize(
    ("name", "codes", "outputs"),
    [
        ("class", COUNT % 26, 26),
        ("Label", COUNT % 77 + 1, 77),
        ("product category", COUNT % 26, 26),
        ("age", COUNT % 40, 1),
        ("y", COUNT % 40 + 18, 1),
        ("y", (NOISE * 6).astype(int) + 15, 1),
        ("label", COUNT**2, 1),
        ("class", COUNT % 26 * 100, None),
        ("target", COUNT % 26, None),
        ("letter", COUNT % 26 + 1, None),
    ],
)
def test_many_whole_numbers_are_classes_or_amounts_or_refused(saved, name, codes, outputs):
    path = saved(as_text(f"x,{name}", zip(NOISE, codes, strict=True)))
    if outputs is None:
        with pytest.raises(JariloError, match="set task to classification or regression"):
            read_table(path)
    assert read_table(path, task=None if outputs else "regression").outputs == (outputs or 1)


@pytest.mark.parametrize("word", ["NA", "null", "N/A", "nan", "?"])
def test_a_quoted_label_is_a_class_wherever_it_first_comes(saved, word):
    labels = np.repeat(["AS", "EU", word], 120)
    text = as_text('"x","region"', ((n % 7, f'"{x}"') for n, x in enumerate(labels)))
    assert read_table(saved(text)).train.targets.tolist() == labels.tolist()


def test_bare_words_for_a_gap_among_labels(saved):
    labels = np.repeat(["AS", "EU", "NA"], 120)
    text = as_text('"x","region"', ((n % 7, x) for n, x in enumerate(labels)))
    assert read_table(saved(text)).train.targets.tolist() == labels.tolist()
    as_r_writes = text.replace("AS", '"AS"').replace("EU", '"EU"')
    assert read_table(saved(as_r_writes)).train.targets.tolist() == labels[:240].tolist()
    with pytest.raises(JariloError, match="line 242: in 'region', 'null' may be a class or a gap"):
        read_table(saved(text.replace("NA", "null")))


COUNTERS = {
    "from 1": COUNT + 1,
    "in tens": 1000 + 10 * COUNT,
    "down": 200 - COUNT,
    "floats": COUNT + 1.0,
    "shuffled": np.random.default_rng(0).permutation(200),
    "with rows filtered out": np.cumsum(np.random.default_rng(0).integers(1, 4, 200)),
    "of two joined files": COUNT % 120,
    "with copies": COUNT // 2,
    "with a gap": ["", *COUNT[1:]],
    "text": [f"r{n}" for n in COUNT],
}


@pytest.mark.parametrize("counter", COUNTERS)
@pytest.mark.parametrize("labels", [SORTED, np.sort(NOISE)])
def test_a_column_that_only_counts_rows_is_left_out(saved, caplog, counter, labels):
    path = saved(as_text("x,Position,y", zip(NOISE, COUNTERS[counter], labels, strict=True)))
    if counter != "text":
        assert read_table(path, keep="position").schema.input_names == ["x", "Position"]
    assert read_table(path).schema.input_names == ["x"]
    assert "left out the column 'Position'" in caplog.text


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (np.sort(np.random.default_rng(0).integers(18, 90, 200)), SORTED),
        (np.sort(np.random.default_rng(0).choice(10**6, 200, replace=False)), SORTED),
        (COUNT % 24, SORTED),
        (COUNT / 10, SORTED),
        (1800 + COUNT, COUNT + 30 * NOISE),
        (COUNT, 1_700_000_000 + COUNT),
    ],
)
def test_measurements_and_trends_are_kept(saved, values, labels):
    path = saved(as_text("x,z,y", zip(NOISE, values, labels, strict=True)))
    assert read_table(path).schema.input_names == ["x", "z"]


def test_copies_of_a_row_share_a_split_whatever_their_numbers(saved):
    rows = [(n, NOISE[n % 80], "uv"[n % 80 % 3 > 0], "ab"[n % 2]) for n in range(320)]
    data = read_table(saved(as_text("Position,x,c,y", rows)), validation=0.1, test=0.2)
    train, validation, test = (set(x.inputs[:, 0]) for x in data.splits.values())
    assert (len(train), len(validation), len(test), len(train | validation | test)) == (
        56,
        8,
        16,
        80,
    )


def test_amounts_under_the_name_label_are_amounts(tmp_path):
    amounts = 25 + np.arange(440) * 11 % 210 * 3 // 2
    rows = "".join(f"{row * 37 % 101 / 7},{amount}\n" for row, amount in enumerate(amounts))
    (tmp_path / "amounts.csv").write_text(f"x,label\n{rows}")
    assert read_table(tmp_path / "amounts.csv").classes is None
