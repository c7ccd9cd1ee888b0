"""New rows are read as those that a model was trained on."""

import pytest

from jarilo import JariloError
from jarilo.data import read_samples, read_table
from jarilo.data.encoding import Encoding
from tests.data.tables.clean_table import CLEAN, INPUTS, each_line


def for_model(saved, text, trained_on=CLEAN):
    data = read_table(saved(trained_on))
    encoding = Encoding.from_state(Encoding.of(data).state())
    return read_samples(saved(text), encoding, data.input_shape)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "note;CITY;Price;größe\n1x;köln;1200;1,5\n2;bonn;15,5;-2,25\n3;Köln;3;0,125\n",
        CLEAN.replace("cat", "").replace("dog", ""),
        CLEAN.partition("\n")[2],
        each_line(lambda line: line.rpartition(",")[0], CLEAN.partition("\n")[2]),
    ],
)
def test_new_rows_are_read_as_the_training_rows_were(saved, text):
    samples = for_model(saved, text)
    assert (samples.inputs.tolist(), list(samples.names)) == (INPUTS, [1, 2, 3])


def test_a_category_is_the_same_as_a_float(saved):
    data = read_table(saved("zip,y\n10,1\n7,2\n"), categories="zip")
    assert read_samples(saved("zip\n7.0\n"), Encoding.of(data), (2,)).inputs.tolist() == [[0, 1]]


def test_a_file_from_another_country_does_not_take_the_training_mark(saved):
    german = "x;z;y\n1,5;1;1\n2;2;2\n"
    assert for_model(saved, "x,z\n1.234,1\n", german).inputs.tolist() == [[1.234, 1]]
    with pytest.raises(JariloError, match=r"may be 1\.2 or 1200"):
        for_model(saved, 'x,z\n"1,200",1\n', german)


def test_new_gaps_and_categories(saved, caplog):
    assert for_model(saved, "Größe,price,city\n,7,Ulm\n").inputs.tolist() == [[0.125, 7, 0, 0]]
    assert "line 2: in 'city', the training rows lack 'Ulm'" in caplog.text


def test_the_training_file_settles_a_doubtful_decimal_mark(saved):
    assert for_model(saved, "x\n1,234\n2,500\n", "x;y\n1,5;1\n2;2\n").inputs.tolist() == [
        [1.234],
        [2.5],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("price,city\n1,Bonn\n", "lacks the column 'Größe'"),
        ("1,2\n3,4\n", "line 1: the model needs 3 columns, or 4"),
        ("Größe,price,city\n1,dear,Bonn\n", "line 2: in 'price', 'dear' is not a number"),
    ],
)
def test_new_rows_that_do_not_fit_are_refused(saved, text, cause):
    with pytest.raises(JariloError, match=cause):
        for_model(saved, text)


def test_a_model_from_arrays_takes_plain_columns(saved):
    assert read_samples(saved("Label,a,b\ncat,1,2\n"), None, (2,)).inputs.tolist() == [[1, 2]]
    assert read_samples(saved(",a,b\n0,1,2\n"), None, (2,)).inputs.tolist() == [[1, 2]]
    for text, cause in (
        ("1,2,3\n", "takes 2 numbers"),
        ("1,2\n3,\n", "line 2: a number is missing"),
    ):
        with pytest.raises(JariloError, match=cause):
            read_samples(saved(text), None, (2,))


def test_columns_without_names_are_not_taken_one_place_off(saved):
    indexed = ",a,b,y\n0,1,2,3\n1,4,5,6\n"
    for text in ("0,7,8,9\n", "7,8\n"):
        assert for_model(saved, text, indexed).inputs.tolist() == [[7, 8]]
    with pytest.raises(JariloError, match="line 1: one column may be 'column 1' or 'y'"):
        for_model(saved, "7,8,9\n", indexed)
    named_last = "a,b,id,y\n1,2,0,3\n4,5,1,6\n"
    assert for_model(saved, "7,8,9\n", named_last).inputs.tolist() == [[7, 8]]


def test_a_header_that_the_model_cannot_use_is_pointed_out(saved, caplog):
    assert for_model(saved, "b,a\n7,8\n", "1,2,9\n4,5,6\n").inputs.tolist() == [[7, 8]]
    assert "the training file had no header" in caplog.text
