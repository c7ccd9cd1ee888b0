import math

import pytest

from benchmarks import large_batches
from jarilo import JariloError


@pytest.mark.parametrize(("best", "tried"), [(1, [0.5, 1, 2]), (8, [1, 2, 4, 8, 16])])
def test_the_search_ends_with_the_best_rate_between_two_others(best, tried):
    assert list(large_batches.search(lambda rate: math.log(rate / best) ** 2, 1)) == tried


def test_it_goes_down_from_rates_that_diverge_and_gives_up_in_the_end():
    losses = large_batches.search(lambda rate: math.inf if rate > 0.25 else -rate, 1)
    assert list(losses) == [0.125, 0.25, 0.5, 1, 2]
    with pytest.raises(JariloError, match="no best rate"):
        large_batches.search(lambda rate: rate, 1)


def test_the_table_has_a_row_for_each_batch(tmp_path, capsys):
    (tmp_path / "a.txt").write_text(" ".join(f"word{number % 7}" for number in range(900)))
    sizes = "--contexts", "16", "--batches", "4", "8", "--optimizers", "adamw"
    large_batches.main(["--texts", str(tmp_path), *sizes, "--backend", "numpy"])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[:3] for row in rows] == [["4", "4", "adamw"], ["8", "2", "adamw"]]
    assert all(float(row[4]) <= min(map(float, row[5:])) for row in rows)
