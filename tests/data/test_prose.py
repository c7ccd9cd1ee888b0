"""Tables of texts."""

import csv

import pandas as pd
import pytest

from jarilo import JariloError
from jarilo.data import prose, read_texts

TEXTS = ["NA", "007", 'she said "no", twice', "two\nlines", "", " spaced ", "null", "1.50", "a; b"]
TEXTS += ["#1 again", "café “x”", "NA"]
LABELS = ["yes", "no"] * 6
FRAME = pd.DataFrame({"text": TEXTS, "category": LABELS})
WORDS = [f"this is number {n}" for n in range(12)]


def pairs(table, split="train"):
    texts, labels = table.splits[split]
    return texts, labels.tolist()


@pytest.mark.parametrize(
    "write",
    [
        lambda frame, path: frame.to_csv(path, index=False),
        lambda frame, path: frame.to_csv(path, sep=";", encoding="cp1252", lineterminator="\r\n"),
        lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16", index=False),
        lambda frame, path: frame.to_csv(path, quoting=csv.QUOTE_ALL, index=False),
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        lambda frame, path: frame.to_parquet(path),
    ],
)
def test_texts_come_as_they_were_written(write, tmp_path):
    write(FRAME, path := tmp_path / "table")
    table = read_texts(path)
    assert pairs(table) == (TEXTS, LABELS)
    assert prose.texts_in(path, table.schema) == TEXTS
    write(FRAME[["text"]], path)
    assert prose.texts_in(path, table.schema) == TEXTS


def test_texts_that_all_look_like_numbers_stay_texts(tmp_path):
    texts = [f"{n:03}.50" for n in range(150)]
    pd.DataFrame({"text": texts, "label": [0, 1] * 75}).to_csv(tmp_path / "a.csv", index=False)
    assert pairs(read_texts(tmp_path / "a.csv"))[0] == texts


def test_letters_of_several_lines_do_not_hide_the_separator(tmp_path):
    letters = [f"Dear Ann,\n{words}, and more\n\nBye, Bob" for words in WORDS]
    pd.DataFrame({"label": LABELS, "text": letters}).to_csv(tmp_path / "a", sep="\t", index=False)
    assert pairs(read_texts(tmp_path / "a")) == (letters, LABELS)


def test_a_plain_file_has_a_text_on_each_line(tmp_path):
    lines = ['"Well", he said', "", "text, text, text"]
    (tmp_path / "new.txt").write_text("\n".join(lines) + "\n")
    assert prose.texts_in(tmp_path / "new.txt", read_texts(FRAME).schema) == lines
    (tmp_path / "new.csv").write_text("a cat\na dog\na cow\n")
    with pytest.raises(JariloError, match="there is no column 'text': make that its header"):
        prose.texts_in(tmp_path / "new.csv", read_texts(FRAME).schema)


def test_later_files_may_be_in_the_code_page_of_the_first(tmp_path):
    frame = pd.DataFrame({"text": ["добрый день", "плохо"] * 6, "label": LABELS})
    frame.to_csv(path := tmp_path / "a.csv", index=False, encoding="cp1251")
    schema = read_texts(path, encoding="cp1251").schema
    frame[["text"]].to_csv(path, index=False, encoding="cp1251")
    assert prose.texts_in(path, schema) == frame["text"].tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"review": WORDS, "stars": [1, 5] * 6},
        {"id": [f"t{n}" for n in range(12)], "topic": ["a b", "c d"] * 6, "body": WORDS},
        {"label": [0, 1] * 6, "label_text": LABELS, "sentence": WORDS},
        {"text": WORDS, "title": WORDS[::-1], "intent": LABELS, "tags": [["a"]] * 12},
    ],
)
def test_columns_are_found_where_there_is_no_doubt(columns):
    table = read_texts(pd.DataFrame(columns))
    assert pairs(table)[0] == WORDS
    assert table.schema.label in ("stars", "topic", "label", "intent")


def test_a_table_without_a_header(tmp_path):
    pd.DataFrame({"a": LABELS, "b": WORDS}).to_csv(
        tmp_path / "a", sep="\t", header=False, index=False
    )
    table = read_texts(tmp_path / "a")
    assert pairs(table) == (WORDS, LABELS)
    assert prose.texts_in(tmp_path / "a", table.schema) == WORDS


def test_a_folder_has_a_table_for_each_split(tmp_path, caplog):
    FRAME.to_csv(tmp_path / "Train.csv", index=False)
    FRAME[:1].to_parquet(tmp_path / "dev-00000-of-00001.parquet")
    (tmp_path / "test.csv").write_text("Category,text\nNo,a b\n,c d\nyes,e f\n")
    (tmp_path / "train.py").write_text("")
    table = read_texts(tmp_path)
    assert pairs(table, "validation") == (["NA"], ["yes"])
    assert pairs(table, "test") == (["a b", "e f"], ["no", "yes"])
    assert "left out 1 row with no 'Category' (line 3)" in caplog.text
    assert "1 empty text (line 7)" in caplog.text

    for contents, message in {
        "text,category\na b,yes\nc d,maybe\n": "line 3: in 'category', 'maybe' is none of the",
        "text,id\na b,1\n": "test.csv: there is no column 'category', only text, id",
    }.items():
        (tmp_path / "test.csv").write_text(contents)
        with pytest.raises(JariloError, match=message):
            read_texts(tmp_path)
    FRAME.to_parquet(tmp_path / "train.parquet")
    with pytest.raises(JariloError, match="two train tables"):
        read_texts(tmp_path)
    (empty := tmp_path / "empty").mkdir()
    with pytest.raises(JariloError, match="no table named train"):
        read_texts(empty)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        (FRAME, {"text": "body"}, "no column 'body', only text, category"),
        (FRAME, {"label": "kind"}, "no column 'kind', only text, category"),
        (FRAME, {"text": 1, "label": "text"}, "both the text and the label"),
        ({"text": WORDS}, {}, "one column, and no label"),
        ({"a": WORDS, "b": WORDS, "label": LABELS}, {}, "the text may be 'a' or 'b': set text"),
        ({"text": WORDS, "a": LABELS, "b": LABELS}, {}, "the label may be 'a' or 'b': set label"),
        ({"a": range(12), "label": LABELS}, {}, "none of a, label looks like the text"),
        ({"text": WORDS, "label": range(12)}, {}, "12 values in 12 rows, so those are no classes"),
        ({"text": "", "label": LABELS}, {}, "the text 'text' is empty"),
        ({"text": WORDS, "label": "yes"}, {}, "every 'label' is yes"),
    ],
)
def test_doubts_and_faults_are_named(columns, settings, message):
    with pytest.raises(JariloError, match=message):
        read_texts(pd.DataFrame(columns), **settings)
