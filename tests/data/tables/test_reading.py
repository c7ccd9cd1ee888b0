"""Files of any form give the right values, or are refused."""

import gzip

import numpy as np
import pytest

from jarilo import JariloError
from jarilo.data import read_table
from jarilo.data.tables import text as texts
from tests.data.tables.clean_table import CLEAN, INPUTS, SEMICOLONS, as_text, each_line

FORMS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace("1200", "1\u00a0200,00 €"),
    "thousands commas": CLEAN.replace("1200", '"$1,200"'),
    "quoted decimal commas": each_line(lambda x: '"' + x.replace(";", '","') + '"', SEMICOLONS),
    "percent, minus sign": CLEAN.replace("0.125", "12.5%").replace("-", "\u2212"),
    "brackets, full width": CLEAN.replace("-2.25", "(2.25)").replace("1.5", "\uff11\uff0e\uff15"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": each_line(lambda x: f"  {x.replace(',', '   ')} "),
    "padded": CLEAN.replace(",", " , "),
    "space and quote": CLEAN.replace(",Köln", ', "Köln"'),
    "trailing separator": each_line(lambda x: f"{x},"),
    "sep line": f"sep=:\n{CLEAN.replace(',', ':')}",
    "crlf, no last": CLEAN.replace("\n", "\r\n").strip(),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": f"Pets, by size\n\n{CLEAN}",
    "padded title": f"Pets;;;\nYear;2024;;\n;;;\n{SEMICOLONS}",
    "comments": f"# made by a, b, c, d\n# {CLEAN}",
    "letter case": CLEAN.replace("3,Köln", "3,KO\u0308LN"),
    "pandas index": "".join(
        f"{n - 1 if n else ''},{x}\n" for n, x in enumerate(CLEAN.splitlines())
    ),
    "pandas index, twice and repeated": ",Unnamed: 0," + CLEAN.replace("\n", "\n0,0,", 3),
    "R's write.table": (
        '"Größe" "price" "city" "kind"\n"1" 1.5 1200 "Köln" "cat"\n'
        '"2" -2.25 15.5 "Bonn" "dog"\n"3" 0.125 3e+00 "Köln" "dog"\n'
    ),
    "R's write.csv2": (
        '"";"Größe";"price";"city";"kind"\n"Tom";1,5;1200;"Köln";"cat"\n"Rex";-2,25;15,5;"Bonn";"dog"\n'
        '"Bo";0,125;3;"Köln";"dog"\n"Al";1;1;"Köln";NA\n'
    ),
    "other money": SEMICOLONS.replace("1200", "R$ 1.200,00").replace("15,5", "15,5 kr"),
    "accounts": CLEAN.replace("-2.25", " $(2.25)").replace("1200", '" $1,200.00 "'),
    "away from the corner": ",,,,,\n,,Pets,,,\n" + each_line(lambda x: f",,{x}"),
    "wide title": f"Pets,of,2024,\n{CLEAN}",
    "a remark": each_line(lambda x: f"{x},,{'check' * ('Bonn' in x)}"),
    "joined": CLEAN.replace("0.125", "\ufeff" + CLEAN.split()[0] + "\n0.125"),
    "some trailing separators": CLEAN.replace("cat", "cat,,"),
    "minus behind": CLEAN.replace("-2.25", "2.25-"),
    "section signs": "sep=§\n" + CLEAN.replace(",", "§").replace("Bonn", '"Bonn"'),
    "blank line after each": CLEAN.replace("\n", "\r\r\n"),
    **{x: CLEAN.encode(x) for x in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
    "gzip": gzip.compress(SEMICOLONS.encode("utf-16"), mtime=0),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(saved, form):
    data = read_table(saved(FORMS[form]))
    assert data.schema.input_names == ["Größe", "price", "city=Bonn", "city=Köln"]
    assert data.train.inputs.tolist() == INPUTS
    assert (data.schema.label, data.train.targets.tolist()) == ("kind", ["cat", "dog", "dog"])


@pytest.mark.parametrize(
    ("text", "options", "inputs", "targets"),
    [
        (b"\xef\xbb\xbf1,2\r\n3,4\r\n", {}, [[1], [3]], [2, 4]),
        (
            "a,b,c,d,y\n,,,1,5\n2,u,NA,,6\n4,u,3,1,7\n",
            {},
            [[3, 1, 0, 3, 1], [2, 0, 1, 3, 1], [4, 0, 1, 3, 1]],
            [5, 6, 7],
        ),
        ("1,5;2,5\n3,5;4,5\n", {}, [[1.5], [3.5]], [2.5, 4.5]),
        ("1,5 2,5\n3,5 4,5\n", {}, [[1.5], [3.5]], [2.5, 4.5]),
        ("0,1,2\n0.5,1,7\n2,3,8\n", {}, [[0.5, 1], [2, 3]], [7, 8]),
        ("0,1,2\n5,1,7\n", {}, [[0, 1], [5, 1]], [2, 7]),
        ("0,1,2,y\n4,5,6,7\n", {}, [[4, 5, 6]], [7]),
        ("a,x\nb,y\na,y\n", {}, [[1, 0], [0, 1], [1, 0]], ["x", "y", "y"]),
        ('x,y\n1,"a,\n""b"""\n2,c\n', {}, [[1], [2]], ['a,\n"b"', "c"]),
        ("x;y\n1.234;1\n2;2\n", {"decimal": ","}, [[1234], [2]], [1, 2]),
        ("2,1,wine\n1,2\n3,4\n", {"header": False}, [[1], [3]], [2, 4]),
        ("of,pets\nx,y\n1,2\n", {"header": 2}, [[1]], [2]),
        ("x,y\n1,да\n2,нет\n".encode("cp1251"), {"encoding": "cp1251"}, [[1], [2]], ["да", "нет"]),
        ("A,b,c,d\n1,2,3,4\n", {"label": "a", "ignore": "B,4"}, [[3]], [1]),
        ("zip,y\n10,1\n7,2\n", {"categories": "zip"}, [[1, 0], [0, 1]], [1, 2]),
        (
            "x,y\n1,007\n2,1.0\n3,1.0\n4,007\n",
            {},
            [[1], [2], [3], [4]],
            ["007", "1.0", "1.0", "007"],
        ),
        (",0,1\n0,5,7\n1,6,8\n", {}, [[5], [6]], [7, 8]),
        ("0,1,2,3,0\n.5,6,7,8,9\n", {}, [[0.5, 6, 7, 8]], [9]),
        (",0,0,1,2,3\n0,9,.5,6,7,8\n", {"label": "label"}, [[0.5, 6, 7, 8]], [9]),
        ("0,1,2,3\n9,0,0,7\n", {}, [[9, 0, 0]], [7]),
        ("0,1,2,3\n4,5,6,7\n", {}, [[0, 1, 2], [4, 5, 6]], [3, 7]),
        ("x\ty\n1.200\t2,5\n7\t1\n", {}, [[1200], [7]], [2.5, 1]),
        ('x,y\n"1,20,000",1\n $-  ,2\n', {}, [[120000], [0]], [1, 2]),
        ("x;y\n#NV;1\n2;2\n", {}, [[2], [2]], [1, 2]),
        ("PassengerId,x,y\n1,5,1\n2,6,2\n", {}, [[5], [6]], [1, 2]),
        ("x,y\n1,a\n2,#N/A\n3,b\n4,NaN\n", {}, [[1], [3]], ["a", "b"]),
        (
            "x,y\n1,1\n2,+1\n3,1\n4,-1.0\n5,-1\n6,-1\n",
            {},
            [[1], [2], [3], [4], [5], [6]],
            [1, 1, 1, -1, -1, -1],
        ),
        ("".join(f"7 {y:.18e}\n" for y in (0, 10, 0, 10)), {}, [[7]] * 4, [0, 10, 0, 10]),
        ("x,y\n1,a\n2,a.\n3,a\n4,b\n", {}, [[1], [2], [3], [4]], ["a", "a", "a", "b"]),
        ("0,1,2\nu,5,7\nv,6,8\n", {}, [[1, 0, 5], [0, 1, 6]], [7, 8]),
        ('c,y\n"a,b",1\nNA,2\n,3\n', {}, [[0, 1, 0], [0, 0, 1], [1, 0, 0]], [1, 2, 3]),
        ('x,c,y\n"0,5","u\nv","1,5"\n', {}, [[0.5, 1]], [1.5]),
        ('{"y": 5}\n{"x": 1, "y": 6}\n', {}, [[1], [1]], [5, 6]),
        ('{"x": NaN, "y": 5}\n{"x": "n/a", "y": 6}\n{"x": 2, "y": 7}', {}, [[2]] * 3, [5, 6, 7]),
        ('[\n{"x": {"a": 1, "b": 2},\n"y": 5}\n]', {}, [[1, 2]], [5]),
        ("x,y\n1,a\n2,A\n", {"keep_case": True}, [[1], [2]], ["a", "A"]),
        ("x,y\n1,NA\n2,none\n3,EU\n4,EU\n", {}, [[1], [2], [3], [4]], ["NA", "none", "EU", "EU"]),
    ],
)
def test_values(saved, text, options, inputs, targets):
    train = read_table(saved(text), **options).train
    assert (train.inputs.tolist(), train.targets.tolist()) == (inputs, targets)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "line 1: there are no rows"),
        ("a\n1\n2\n", {}, "has one column"),
        ("a,a\n1,2\n", {}, "more than one column is named 'a'"),
        (f"{CLEAN}\n1,2\n", {}, "line 6: this row has 2 cells, but the table has 4"),
        (f"{CLEAN}1,5,2,Bonn,cat\n", {}, "line 5: this row has 5 cells"),
        ("a,b\n1,2,3\n4,5,6\n", {}, "line 1: this row has 2 cells, and those below have 3"),
        ("1,2\n1,2,3\n4,5,6\n", {}, "line 1: this row has 2 cells"),
        ("1,2x,3\n1,2,3\n4,5,6\n", {}, "line 1: '2x' is not a number, but most"),
        (CLEAN.replace("15.5", "15.5x"), {}, "line 3: in 'price', '15.5x' is not a number"),
        (CLEAN.replace("15.5", "1_5"), {}, "line 3: in 'price', '1_5' is not a number"),
        (CLEAN.replace("15.5", "1e999"), {}, "line 3: .* not a finite number"),
        (SEMICOLONS.replace("15,5", "15.5"), {}, "line 3: .* with a decimal comma"),
        ("x;y\n1;1\n1.234;2\n", {}, "line 3: .* may be 1.234 or 1234: set decimal"),
        ('x,y\n1,1\n"1,234",2\n', {}, "line 3: .* may be 1.234 or 1234"),
        (CLEAN.replace("Bonn,dog", 'Bonn,"dog'), {}, "line 3: .* a quote must be closed"),
        ("x,y\n1,0.5\n\n2,big\n3,0.7\n", {}, "line 4: in 'y', 'big' is not a number"),
        ("n,x,y\nu,1,2\nv,2,3\nTotal,3,5\n", {}, "line 4: this row holds totals"),
        ("Wine, red\nx,y\n1,a\n2,b\n", {}, "line 2: .* set header to 2"),
        ('x,y\n1,"a\n\nb"\n\n"1"2,b\n', {}, "line 6: this row cannot be read"),
        ("x,y,\n1,a,\n2,b,\n3,b,\n4,b,c,\n", {}, "line 5: this row has 4 cells"),
        ("x,y\n1,a\n2,a\n", {}, "every 'y' is a"),
        ("x,y\n1,a\n2,b\n3,c\n", {}, "every row has another 'y'"),
        (CLEAN, {"label": "colour"}, "no column 'colour', only Größe, price"),
        (CLEAN, {"task": "sorting"}, "task must be one of"),
        (CLEAN, {"encoding": "runes"}, "no text encoding 'runes'"),
        (CLEAN, {"separator": "::"}, "separator must be one character"),
        (b"x,y\n1,a\n2,\x81\n", {}, "line 3: this is not Unicode or cp1252 text"),
        (b"x,y\n1,a\0\n2,b\n", {}, "line 2: there is a NUL"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "damaged gzip"),
        (b"PAR1\x15" + bytes(99), {}, "cannot be read as a table"),
        ('{"x": 1, "y": 2}\n\n{"x": 1, "y": }\n', {}, "line 3: each row must be a JSON object"),
        ('{"x": 1, "y": 2}\n{"x": "a", "y": 3}\n', {}, "line 2: in 'x', 'a' is not"),
        ('{"x": [1], "y": 2}\n', {}, "'x' holds list.*name it in ignore"),
        (f"{CLEAN}price,Größe,city,kind\n", {}, "line 5: this is the header again, in another"),
        ('[1, 2, "a"]\n[3, 4, "b"]\n', {}, "each row must be a JSON object"),
        (b"PK\x03\x04", {}, "Excel workbook"),
    ],
)
def test_what_is_broken_or_ambiguous_is_named(saved, text, options, cause):
    with pytest.raises(JariloError, match=cause):
        read_table(saved(text), **options)


def test_what_the_head_does_not_show_is_read_right(saved):
    data = read_table(saved("a;b;y\n" + "1;;1\n" * 300 + "3,5;4,5;3\n1,234;5;4\n"))
    assert data.train.inputs[-3:].tolist() == [[1, 4.75], [3.5, 4.5], [1.234, 5]]


def test_a_decimal_comma_far_down_changes_what_is_above(saved):
    data = read_table(saved("x\ty\n1.200\t1\n" + "7\t2\n" * 300 + "2,5\t3\n"))
    assert data.train.inputs[[0, 1, -1]].tolist() == [[1200], [7], [2.5]]


def test_rows_keep_their_lines(saved, caplog):
    read_table(saved('x,y\n1,"a\n\nb"\n\n2,\n \n3,c,,\n4,\n'))
    assert "2 rows with no 'y' (line 6, 9)" in caplog.text


def test_values_keep_all_their_digits(saved):
    values = np.random.default_rng(0).normal(size=(999, 5)) + np.array([0, 1.7e9, 0, 0, 0])
    values[:, 2] *= 1e-50
    values[-1, 3] = 1e300
    np.savetxt(path := saved(""), values, delimiter=",")
    train = read_table(path).train
    np.testing.assert_array_equal(np.column_stack([train.inputs, train.targets]), values)


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize(
    ("closing", "row"), [('disk 5"', 45), ('disk 5"', 11), ('5" disk', 45), ("", 45)]
)
def test_stray_quotes_swallow_no_rows(saved, separator, closing, row):
    cells = {10: '"floppy disk', row: closing}
    rows = [(n % 7, cells.get(n, "tape"), "ab"[n % 2]) for n in range(60)]
    with pytest.raises(JariloError, match=r"line 12: .*a quote must be closed"):
        read_table(saved(as_text(separator.join("xcy"), rows, separator)))


@pytest.mark.parametrize("other", ["Dear Sir\nand bye", "one,\ntwo,\nthree,\nfour,\nfive"])
def test_stray_quotes_beside_a_true_cell_of_several_lines(saved, other):
    cells = {10: '"floppy disk', 15: 'disk 5"', 30: f'"{other}"', 31: '"a\nb"'}
    text = as_text("c,y", ((cells.get(n, "tape"), "ab"[n % 2]) for n in range(60)))
    with pytest.raises(JariloError, match=r"line 12: .*a quote must be closed"):
        read_table(saved(text))
    assert len(read_table(saved(text.replace('"floppy', "").replace('5"', ""))).train) == 60


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_parts_may_end_anywhere(saved, monkeypatch, end, encoding):
    monkeypatch.setattr(texts, "MAX_LINE", 16 * 101)
    text = "x,y\n" + "1,tea\n" * 300 + '2,"café\nau lait"\n' * 50
    train = read_table(saved(text.replace("\n", end).encode(encoding))).train
    assert train.targets.tolist() == ["tea"] * 300 + ["café\nau lait"] * 50
    with pytest.raises(JariloError, match="line 402: this row has 3 cells"):
        read_table(saved(f"{text}3,tea,4".replace("\n", end).encode(encoding)))


def test_the_first_accent_may_lie_across_two_parts(saved, monkeypatch):
    monkeypatch.setattr(texts, "MAX_LINE", 16 * 100)
    text = "x,y\n" + "1,tea\n" * 15 + "2,café\n"
    assert read_table(saved(text)).classes.tolist() == ["café", "tea"]


def test_prose_over_several_lines_is_one_cell(saved):
    train = read_table(saved('c,y\n"Dear Sir, hello\nand bye",a\n5" disk,b\n'), header=1).train
    assert train.targets.tolist() == ["a", "b"]


@pytest.mark.parametrize("header", ["colour,label", "colour,kind"])
@pytest.mark.parametrize("length", [12, 300])
def test_joined_files_of_text_lose_their_headers(saved, header, length):
    rows = [("red", "a"), ("blue", "b"), ("red", "b")] * (length // 3)
    data = read_table(saved(as_text(header, rows).encode("utf-8-sig") * 3))
    assert data.schema.input_names == ["colour=blue", "colour=red"]
    assert data.train.targets.tolist() == [label for _, label in rows] * 3


def test_a_first_row_that_recurs_as_others_do_is_no_header(saved):
    assert len(read_table(saved("red,apple\nyellow,banana\n" * 20)).train) == 40


@pytest.mark.parametrize("cell", ["x" * 150_000, '"' + "many words\n" * 150_000 + '"'], ids=len)
def test_a_long_cell(saved, cell):
    train = read_table(saved(f"x,note,y\n1,{cell},a\n2,,b\n"), ignore="note").train
    assert (train.inputs.tolist(), train.targets.tolist()) == ([[1], [2]], ["a", "b"])


@pytest.mark.parametrize("before", [0, 100_000])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_a_lone_accent_is_read_wherever_it_is(saved, encoding, before):
    text = "x,y\n" + "1,tea\n" * (2 + before) + "2,café\n"
    assert read_table(saved(text.encode(encoding))).classes.tolist() == ["café", "tea"]


@pytest.mark.parametrize("odd", ["7.5", "", "NA", "n/a", '"1,200.5"'])
def test_a_file_that_is_read_in_parts(saved, monkeypatch, caplog, odd):
    monkeypatch.setattr(texts, "MAX_LINE", 16 * 50)
    values = np.random.default_rng(0).normal(size=300).tolist()
    rows = [(x, '"two\nlines"' if n % 9 == 8 else "one", "ab"[n % 2]) for n, x in enumerate(values)]
    text = as_text("Title\nx,c,y", [*rows, ["", "", ""], [odd, "one", "a"], [1, "one", ""]])
    last = {"7.5": 7.5, '"1,200.5"': 1200.5}.get(odd, np.median(values))
    data = read_table(saved(text))
    assert data.schema.input_names == ["x", "c=one", "c=two\nlines"]
    assert data.train.inputs[:, 0].tolist() == [*values, last]
    assert "with no 'y' (line 338)" in caplog.text
