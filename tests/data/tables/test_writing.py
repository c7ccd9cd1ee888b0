import csv
import io

import numpy as np
import pytest

from jarilo.data import write_csv


def written(*cells):
    write_csv(text := io.StringIO(), [cells])
    return text.getvalue()


def test_ordinary_cells_are_plain():
    cells = "cat", np.str_("Köln"), "-1", "1.0", "0", "T-shirt/top", "market 1", -3, np.float32(0.1)
    assert written(0, 1, 2.5, "1", "2.5", "-0.5", "class_0") == "0,1,2.5,1,2.5,-0.5,class_0\n"
    assert written(*cells) == "cat,Köln,-1,1.0,0,T-shirt/top,market 1,-3,0.1\n"


@pytest.mark.parametrize(
    "label",
    [
        "=1+1",
        " =A1",
        "+1",
        "-1+2",
        "@SUM(A1)",
        "\t=1",
        "'a",
        "007",
        "1E5",
        "3-4",
        "MARCH1",
        "1" * 16,
    ],
)
def test_what_a_spreadsheet_would_change_is_marked_as_text(label):
    assert list(csv.reader(io.StringIO(written(label)))) == [[f"'{label}"]]


def test_no_separator_splits_a_cell():
    assert written("a,b", 'c"', "d;=1", "e\r=1") == '"a,b","c""","d;=1","e\r=1"\n'
