"""New rows are read as those that a model was trained on."""

from datetime import datetime, timezone

import pytest

from jarilo import JariloError
from jarilo.data import read_samples, read_table
from jarilo.data.preprocessing import Preprocessing
from tests.data.tables.clean_table import CLEAN, INPUTS, each_line


def for_model(saved, text, trained_on=CLEAN):
    data = read_table(saved(trained_on))
    encoding = Preprocessing.from_state(Preprocessing.of(data).state())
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
    assert read_samples(saved("zip\n7.0\n"), Preprocessing.of(data), (2,)).inputs.tolist() == [
        [0, 1]
    ]


def test_a_file_from_another_country_does_not_take_the_training_mark(saved):
    german = "x;z;y\n1,5;1;1\n2;2;2\n"
    assert for_model(saved, "x,z\n1.234,1\n", german).inputs.tolist() == [[1.234, 1]]
    with pytest.raises(JariloError, match=r"may be 1\.2 or 1200"):
        for_model(saved, 'x,z\n"1,200",1\n', german)


def test_new_gaps_and_categories(saved, caplog):
    assert for_model(saved, "Größe,price,city\n,7,Ulm\n").inputs.tolist() == [[0.125, 7, 0, 0]]
    assert "in 'city', the training rows lack 'Ulm', so no category is set (line 2)" in caplog.text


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


@pytest.mark.parametrize(
    "text", ['"region","size"\nNA,1\nEU,2\n', '"region","size"\nNA,1\n"EU",2\n', "NA,1\nEU,2\n"]
)
def test_the_model_says_whether_na_is_a_category(saved, text):
    for name, inputs in (("NA", [[0, 1, 1], [1, 0, 2]]), ("", [[1, 0, 1], [0, 1, 2]])):
        trained_on = f"region,size,y\n{name},1,a\nEU,2,b\n"
        assert for_model(saved, text, trained_on).inputs.tolist() == inputs


def test_na_stays_a_category_beside_that_of_empty_cells(saved):
    trained_on = "region,size,y\nNA,1,a\n,2,b\nEU,3,b\n"
    inputs = for_model(saved, '"region","size"\nNA,1\n"EU",2\n', trained_on).inputs
    assert inputs.tolist() == [[0, 0, 1, 1], [0, 1, 0, 2]]


def test_new_rows_keep_the_models_types(saved):
    trained_on = "code,y\n007,a\nA1,b\nB2,a\n"
    assert for_model(saved, "code\n007\n7\n", trained_on).inputs.tolist() == [[1, 0, 0]] * 2


def test_a_first_row_of_categories_is_no_header(saved):
    assert for_model(saved, "u\nv\n", "u,a\nv,b\nu,b\n").inputs.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(("name", "y"), [("# of rooms", 5), ("# rooms", "a"), ("#rooms", 5)])
def test_a_heading_keeps_its_number_sign(saved, name, y):
    trained_on = f"{name},size,y\n1,2,{y}\n3,4,{y}{y}\n"
    assert read_table(saved(trained_on)).schema.input_names == [name, "size"]
    assert for_model(saved, f"size,{name}\n7,8\n", trained_on).inputs.tolist() == [[8, 7]]


def test_numpys_header_matches_a_plain_one(saved):
    assert for_model(saved, "b,a\n7,8\n", "# a b y\n1 2 3\n4 5 6\n").inputs.tolist() == [[8, 7]]


DAYS = "day,y\n2024-03-02,a\n2024-03-25,b\n"
MARCH_2 = datetime(2024, 3, 2, tzinfo=timezone.utc).timestamp()


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        *((x, 0) for x in ("2024-03-02", "2024/03/02", "2024.3.2", "20240302", "02.03.2024")),
        *((x, 0) for x in ("2 Mar 2024", "02-MAR-24", "March 2nd, 2024", "Sat, 2 March 2024")),
        *((x, 14.5) for x in ("2024-03-02T14:30:00Z", "2024/03/02 2:30 PM", "2.3.2024, 14:30")),
        *((x, 13) for x in ("2024-03-02 18:30+0530", "Sat Mar 2 14:00:00 GMT+0100 2024")),
        ("3/25/24", 23 * 24),
        ("25/03/2024", 23 * 24),
        ("Mar 2024", -24),
    ],
)
def test_dates_are_times_however_they_are_spelt(saved, cell, hours):
    inputs = for_model(saved, f'day\n"{cell}"\nNA\n', DAYS).inputs
    assert inputs.tolist() == [[MARCH_2 + 3600 * hours], [MARCH_2 + 11.5 * 86400]]


def test_the_order_of_day_and_month_is_learnt_or_given_but_never_guessed(saved):
    for trained_on, cell in (("25/03/2024", "02/03/2024"), ("03/25/2024", "03/02/2024")):
        inputs = for_model(saved, f"day\n{cell}\n", f"day,y\n{trained_on},a\n,b\n").inputs
        assert inputs.tolist() == [[MARCH_2]]
    doubtful = "day,y\n02/03/2024,a\n04/03/2024,b\n"
    assert read_table(saved(doubtful), day_first=True).train.inputs[0] == MARCH_2
    for text, cause in (
        (doubtful, "line 2: .* whether the day or the month is first.* day_first"),
        ("day\n25/03/2024\n03/25/2024\n", "line 3: .* whether the day or the month"),
        ("day\n2024-02-30\n", "line 2: .* is not a date"),
        ("day\n45353\n", "line 2: .* is not a date"),
    ):
        with pytest.raises(JariloError, match=cause):
            for_model(saved, text, DAYS)


@pytest.mark.parametrize("cells", [("1.2.3", "1.10.2"), ("May", "June"), ("3-4", "10-12")])
def test_other_text_is_no_date(saved, cells):
    assert read_table(saved("c,y\n{},1.5\n{},2\n".format(*cells))).input_shape == (2,)


def test_a_row_of_gaps_among_many_fractions_is_still_a_row(saved):
    text = "x\n" + "".join(f"{n}.5\n" for n in range(150)) + "NA\n"
    assert for_model(saved, text, "x,y\n1,a\n2,b\n").inputs[-2:].tolist() == [[149.5], [1.5]]


@pytest.mark.parametrize(
    "form",
    [
        "%Y%m%d",
        "%Y%m%dT000000Z",
        "%Y年%m月%d日",
        "%Y-%b-%d",
        "%Y:%m:%d 00:00:00",
        "%a %b %d 00:00:00 %Y",
        "%a %b %d 01:00:00 CET %Y",
        "%d/%b/%Y:02:00:00 +0200",
        "%Y-%m-%d 12 AM",
        '"%Y-%m-%d 00:00:00,000"',
    ],
)
def test_dates_as_logs_cameras_and_databases_spell_them(saved, form):
    days = [datetime(2024, 3, day, tzinfo=timezone.utc) for day in (2, 9, 20)]
    text = "day,y\n" + "".join(f"{x.strftime(form)},{x.day}.5\n" for x in days)
    assert for_model(saved, text, text).inputs.tolist() == [[x.timestamp()] for x in days]
    assert for_model(saved, "day\n2024-03-09\n", text).inputs.tolist() == [[days[1].timestamp()]]
