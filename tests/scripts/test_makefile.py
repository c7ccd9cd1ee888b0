import os
import shutil
import subprocess
from pathlib import Path

import pytest

MAKE, CP, TOUCH = map(shutil.which, ["make", "cp", "touch"])
MAKEFILE = Path(__file__).parents[2] / "Makefile"
DEMO = "jarilo train fashion_cnn --backend ocl --compress topk(0.01) --epochs 3"
PREPARE = "scripts/prepare.py --venv .venv"


@pytest.fixture
def checkout(commands):
    """A fresh checkout, whose `python3 -m venv` copies a folder of mocks into place."""
    for tool in ["python", "pip", "jarilo", "ruff", "mypy", "lint-imports", "pytest"]:
        commands.add(f"template/bin/{tool}")
    commands.add("bin/python3", f'[ "$2" != venv ] || "{CP}" -R template "$3"')
    Path("bin/touch").symlink_to(TOUCH)
    Path("setup.py").touch()
    Path("scripts").mkdir()
    Path("scripts/private_runtimes.py").touch()
    return commands


def make(target):
    # An outer `make test` must not hand its flags or its PYTHON down.
    environment = {"PATH": os.environ["PATH"]}
    return subprocess.run([MAKE, "-f", MAKEFILE, target], env=environment).returncode


def test_demo_sets_up_without_the_dev_extras_and_trains(checkout):
    assert make("demo") == 0
    assert checkout.calls() == [
        f"python3 {PREPARE} venv",
        "python3 -m venv .venv",
        "python -m pip install --editable .",
        f"python {PREPARE} opencl data",
        DEMO,
    ]


def test_it_installs_again_only_when_setup_py_changes(checkout):
    assert [make("test"), make("demo"), make("benchmark"), make("format")] == [0] * 4
    assert checkout.calls("python -m pip") == [
        "python -m pip install --no-compile --editable .[dev]"
    ]
    os.utime(".venv/installed-dev", (0, 0))
    assert make("test") == 0
    assert len(checkout.calls("python -m pip")) == 2
    assert len(checkout.calls("python3 -m venv")) == 1


def test_a_failed_installation_is_tried_again(checkout):
    checkout.add("template/bin/python", "exit 1")
    assert make("demo") != 0
    checkout.add(".venv/bin/python")
    assert make("demo") == 0
    assert len(checkout.calls("python -m pip")) == 2
    assert checkout.calls("jarilo") == [DEMO]


@pytest.mark.parametrize("tool", ["ruff", "mypy", "lint-imports", "pytest"])
def test_each_check_can_fail_the_tests(checkout, tool):
    checkout.add(f"template/bin/{tool}", "exit 1")
    assert make("test") != 0
    assert checkout.calls(tool)
    assert bool(checkout.calls("pytest")) == (tool == "pytest")


def test_the_tests_come_after_the_tools_and_every_check(checkout):
    assert make("test") == 0
    *before, last = checkout.calls()
    assert last == "pytest -n auto --dist worksteal"
    assert {
        f"python {PREPARE} opencl data oclgrind graphviz g++",
        *(f"python scripts/private_runtimes.py {name}" for name in ("rusticl", "intel", "openmpi")),
        *("ruff check", "ruff format --check", "mypy", "lint-imports"),
    } <= set(map(str.strip, before))


@pytest.mark.parametrize("failing", ["ruff", "pytest", None])
def test_the_quick_tests_need_no_private_runtime_and_can_fail(checkout, failing):
    checkout.add(f"template/bin/{failing}", "exit 1")
    assert (make("test-quick") != 0) == bool(failing)
    assert checkout.calls()[-1].endswith("ruff check" if failing == "ruff" else "--quick")
    assert not checkout.calls("python scripts/private_runtimes.py")


def test_a_missing_tool_stops_the_tests(checkout):
    checkout.add("template/bin/python", 'case "$*" in *oclgrind*) exit 1;; esac')
    assert make("test") != 0
    assert not checkout.calls("pytest")


@pytest.mark.parametrize("failing", ["", "rusticl cpu", "intel gpu"])
def test_both_runtimes_are_checked_in_both_shapes_and_each_can_fail(checkout, failing):
    assert make("demo") == 0
    for runtime in ("rusticl", "intel"):
        checkout.add(f".venv/{runtime}/python", f'[ "{runtime} $7" != "{failing}" ]')
    assert (make("check-runtimes") != 0) == bool(failing)
    check = "python -m jarilo check --backend ocl --kernel-shape"
    assert checkout.calls(check) == [f"{check} cpu", f"{check} gpu"] * 2
