import pytest

from benchmarks.training_step import race
from benchmarks.training_step.contender import ON_NUMPY, OURS
from benchmarks.training_step.race import Record

RECORDS = {
    OURS: Record([10, 20, 30], 100),
    ON_NUMPY: Record([100, 100, 100], 150),
    "eager": Record([60, 61, 62], 200),
    "channels-last, lean": Record([30, 90, 90], 300),
    "compiled": Record([37, 40, 41], 400),
}


def test_pytorch_counts_with_its_best_in_each_figure():
    assert race.rows("net", RECORDS) == [
        ("`net`", "10 / 20", "30 / 40", "compiled", "**3.00 / 2.00**", "100", "200"),
        ("`net` on numpy", "100 / 100", "30 / 40", "compiled", "**0.30 / 0.40**", "150", "200"),
    ]


def test_only_hopeless_configurations_drop_out():
    assert race.still_racing(RECORDS) == [OURS, "channels-last, lean", "compiled"]


def test_both_sides_report_each_round():
    records = race.race("odd_channels", [ON_NUMPY, "channels-last, lean"], rounds=2, steps=1)
    assert [len(record.times) for record in records.values()] == [2, 2]
    assert all(record.peak > 50 for record in records.values())


def test_a_contender_that_fails_ends_the_race():
    with pytest.raises(SystemExit, match="eager has failed"):
        race.race("no such net", ["eager"], rounds=1, steps=1)
