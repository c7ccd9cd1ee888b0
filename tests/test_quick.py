"""`pytest --quick` leaves out what is slow, and hides no failure."""

import re
import subprocess
import sys

from tests.quick import ROOT

TESTS = """
import subprocess, sys
import pytest
from jarilo.devices import Program, open_device
from jarilo.validation import integer

@pytest.mark.parametrize("number", [1, 2, 3])
def test_cases(number, device):
    assert number < 3

def test_starts_python():
    subprocess.run([sys.executable, "-c", ""])

def test_builds_and_makes_another_error_of_the_stop():
    try:
        Program(open_device("ocl"), "probe")
    finally:
        raise ValueError

def test_never_ends():
    while True:
        integer("one", 1)
"""


def test_it_stops_slow_tests_and_reports_failures(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--quick", "-v", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert re.findall(r"::test_(\S+) (PASSED|FAILED|left)", done.stdout) == [
        ("cases[numpy-1]", "PASSED"),
        ("starts_python", "left"),
        ("builds_and_makes_another_error_of_the_stop", "left"),
        ("never_ends", "left"),
        ("cases[numpy-3]", "FAILED"),
    ]
