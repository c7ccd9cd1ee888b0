"""`devices`, `check` and `graph`, and what all commands share."""

import os
import shutil
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest

import jarilo as package
from jarilo.checks import table
from jarilo.errors import DeviceError


def test_devices_lists_every_backend_and_the_choice_of_auto(jarilo):
    done = jarilo("devices")
    lines = done.out.splitlines()
    assert {line.split()[0].partition(":")[0] for line in lines} == {"numpy", "ocl", "cuda"}
    assert (done.status, lines[0].endswith("the choice of auto")) == (0, True)
    assert jarilo("devices", "--require", "ocl").status == 0


def test_devices_says_why_a_backend_is_unusable(start, monkeypatch):
    Path("pyopencl.py").write_text("raise ImportError('no pyopencl here')")
    monkeypatch.setenv("JARILO_CACHE", "cache")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    process = start("devices", "--require", "ocl")
    out, _ = process.communicate()
    assert process.returncode == 1
    assert b"unusable: " in out
    assert b"pyopencl" in out


def test_check_passes_on_a_sound_device(jarilo):
    done = jarilo("check", "--backend", "ocl", "--only", "mse evaluator float32")
    assert done.status == 0
    assert done.out.startswith("ok     mse evaluator float32\n1 of 1 cases agree with numpy on ocl")


def test_check_prints_only_its_verdicts(jarilo):
    done = jarilo("check", "--only", "whole training steps")
    assert (done.status, done.err) == (0, "")


def test_check_fails_when_a_kernel_is_wrong(start):
    """A process takes the package from its own folder first: here, a copy with one sign changed."""
    shutil.copytree(Path(package.__file__).parent, "jarilo")
    kernel = Path("jarilo/kernels/loaders/loader.cl")
    wrong = kernel.read_text().replace("- load(mean", "+ load(mean")
    assert wrong != kernel.read_text()
    kernel.write_text(wrong)
    process = start("check", "--backend", "ocl", "--only", "pictures and labels float32", text=True)
    out, _ = process.communicate()
    assert process.returncode == 1
    assert out.startswith("FAILED loader, pictures and labels float32")
    assert "minibatch_data 0[0, 0, 0, 0] is " in out
    assert "0 of 1 cases agree" in out


def test_check_goes_on_after_a_case_that_cannot_run(jarilo, monkeypatch):
    def broken(trial):
        raise DeviceError("out of resources")

    sound = next(case for case in table.CASES if case.name == "mse evaluator")
    monkeypatch.setattr(table, "CASES", [replace(sound, name="broken", run=broken), sound])
    done = jarilo("check")
    assert done.status == 1
    assert "FAILED broken float32\n       out of resources" in done.out
    assert "2 of 4 cases agree" in done.out


@pytest.mark.parametrize(
    ("arguments", "present", "absent"),
    [
        ("fashion_cnn", ["GDConv", "LANSUpdate", "Decision"], "GradientCompressor"),
        (
            "fashion_mlp --compress topk(0.01) --optimizer sgd",
            ["GradientCompressor", "SGD"],
            "LANS",
        ),
        ("fashion_by_hand --data-links", ["GDDeconv", "err_output"], "Update"),
    ],
)
def test_graph_shows_the_training_loop(jarilo, fashion, arguments, present, absent):
    done = jarilo("graph", *arguments.split(), "--data", fashion)
    assert (done.status, done.err) == (0, "")
    assert done.out.startswith("digraph")
    assert [name for name in (*present, absent) if name in done.out] == present


def test_set_gives_literals_or_text_to_a_file_that_can_import_its_neighbours(jarilo):
    Path("project").mkdir()
    Path("project/neighbour_of_mine.py").write_text("from jarilo import Workflow")
    Path("project/mine.py").write_text(
        "from neighbour_of_mine import Workflow\n"
        "def workflow(**settings):\n"
        "    print(list(settings.values()))\n"
        "    return Workflow()\n"
    )
    values = ["3", "1e-2", "true", "None", "(1, 2)", "petal width", "'7'", "007", "a=b", ""]
    flags = [f"--set=x{index}={value}" for index, value in enumerate(values)]
    done = jarilo("graph", "project/mine.py", *flags, "--data", "2024")
    expected = [3, 0.01, True, None, (1, 2), "petal width", "7", "007", "a=b", "", "2024"]
    assert done.out.splitlines()[0] == str(expected)


def test_the_version(jarilo):
    done = jarilo("--version")
    assert (done.status, done.out) == (0, f"jarilo {metadata.version('jarilo')}\n")
