"""All of the GPU report that can run without a GPU. No test looks at a figure that was timed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from benchmarks.gpu_report import document, parts, plan
from benchmarks.gpu_report.__main__ import make_report
from benchmarks.gpu_report.parts import ROOT, Outcome, Part
from tests.cuda import stand_in

SANITIZER = """#!/bin/sh
case "$*" in *racecheck*) echo "========= Error: Device not supported"; exit 1;; esac
while [ "${1#--}" != "$1" ]; do shift 2; done
"$@" && echo "========= ERROR SUMMARY: 0 errors"
"""


@pytest.fixture
def bare(tmp_path):
    """Variables for a Python that lacks pyopencl, on a machine with a mock compute-sanitizer."""
    (tmp_path / "pyopencl.py").write_text("raise ImportError('it is not installed')")
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    return {"PYTHONPATH": str(tmp_path), "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}


def report(path, environment, *options):
    command = [sys.executable, "-m", "benchmarks.gpu_report", "--out", path, *options]
    child = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return child, path.read_text(encoding="utf-8")


def table(text, title):
    lines = text.split(f"## {title}\n\n")[1].split("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def test_rehearsal_on_the_stand_in(tmp_path, bare):
    child, text = report(tmp_path / "report.md", {**stand_in.environment(), **bare}, "--rehearse")
    assert child.returncode == 0, text + child.stderr
    assert "None of its figures is a GPU's speed" in text
    assert "unfinished" not in text
    assert "Log of" not in text
    results = {name: (result, note) for name, result, _, note in table(text, "Parts")}
    assert results.pop("CUDA: racecheck") == ("left out", 'it says "Device not supported"')
    assert results["CUDA: memcheck"] == ("passed", "========= ERROR SUMMARY: 0 errors")
    assert results["CUDA: the table of cases"] == ("passed", "2 of 2 agree with numpy")
    assert results["OpenCL: training steps"] == ("left out", "no OpenCL GPU works")
    assert {results[name][0] for name in results if name.startswith("CUDA")} == {"passed"}
    steps = table(text, "Training steps")
    assert {(precision, name) for _, precision, name, *_ in steps} >= {
        *((p, name) for p in ("float32", "TF32") for name in ("Jarilo CUDA", "PyTorch eager")),
        *(("float32", f"Jarilo CUDA, {less}") for less in ("no replay", "no cuBLAS", "neither")),
    }
    kernels = table(text, "Kernels of fashion_autoencoder, cuda:0")
    assert ["Conv", "conv_forward.cl, product_gpu.cl: multiply"] in [row[:2] for row in kernels]
    assert len(table(text, "LANS and top-k against a copy")) == 4


def test_one_part_on_opencl(tmp_path):
    child, text = report(tmp_path / "report.md", None, "--rehearse", "--only", "opencl: the table")
    results = {name: (result, note) for name, result, _, note in table(text, "Parts")}
    assert child.returncode == 0, text + child.stderr
    assert results["OpenCL: the table of cases"][0] == "passed"
    assert results["OpenCL: each kernel"] == ("left out", "only 'opencl: the table' was asked for")


def test_without_a_gpu_it_says_so_and_fails(tmp_path, bare):
    path = tmp_path / "a folder" / "report.md"
    make = ["make", "gpu-report", f"PYTHON={sys.executable}", f"REPORT={path}"]
    environment = {**os.environ, **bare, "CUDA_VISIBLE_DEVICES": "", "MAKEFLAGS": ""}
    child = subprocess.run(make, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert child.returncode != 0
    assert "There is no GPU" in child.stderr
    assert "There is no GPU" in path.read_text(encoding="utf-8")


def test_a_path_that_cannot_be_written_is_refused_first(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_report", "--out", tmp_path]
    child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (child.returncode, child.stdout) == (2, "")
    assert child.stderr.startswith("gpu-report: cannot write")


def test_a_cpu_is_taken_only_in_a_rehearsal():
    devices = [
        {"Address": "ocl:0:0", "Kind": "discrete GPU", "Problem": "it fails a probe kernel"},
        {"Address": "ocl:1:0", "Kind": "CPU", "Problem": ""},
    ]
    assert plan.choose(devices, "ocl", rehearsal=False) == ""
    assert plan.choose(devices, "ocl", rehearsal=True) == "ocl:1:0"


def python(name, script):
    start = "from benchmarks.gpu_report.parts import emit; emit('Table', {'n': 1})"
    return Part(name, [sys.executable, "-c", f"{start}; {script}"])


def test_a_crash_costs_only_its_part():
    together = [
        python("crash", "import os; print('last words'); os.kill(os.getpid(), 9)"),
        python("sound", "print('all is well')"),
        Part("absent", ["no-such-command"]),
    ]
    ended = {outcome.name: outcome for outcome in parts.run_together(together, 300)}
    assert (ended["sound"].status, ended["sound"].note) == ("passed", "all is well")
    assert ended["absent"].status == "failed"
    text = document.render([ended["crash"]], [])
    assert table(text, "Parts")[0][1::2] == ["failed", "signal 9"]
    assert table(text, "Table") == [["1"]]
    assert "## Log of crash\n\n````text\nlast words\n" in text


def test_a_hang_is_killed_with_its_children_and_keeps_its_rows(tmp_path, monkeypatch):
    lock, ready = tmp_path / "lock", tmp_path / "ready"
    grandchild = (
        f"import filelock, time; lock = filelock.FileLock({str(lock)!r}); lock.acquire(); "
        f"open({str(ready)!r}, 'w'); time.sleep(600)"
    )
    script = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {grandchild!r}])"
    with monkeypatch.context() as patch:
        patch.setattr(parts.time, "monotonic", lambda: 100 * ready.exists())
        [outcome] = parts.run_together([python("hang", script)], 50)
    assert (outcome.status, outcome.rows) == ("ran out of time", [("Table", {"n": 1})])
    with FileLock(lock, timeout=60):  # It raises if the grandchild lives on.
        pass


def test_a_part_that_has_no_time_left_fails_the_report(tmp_path, monkeypatch):
    gpu = {"Address": "cuda:0", "Name": "mock", "Kind": "discrete GPU", "Problem": ""}
    survey = f"from benchmarks.gpu_report.parts import emit; emit({document.DEVICES!r}, {gpu})"
    late = [python("late", "pass"), Part("impossible", [], obstacle="there is no such tool")]
    stages = [(300, [python("early", "pass")]), (-3, late)]
    monkeypatch.setattr(plan, "surveys", lambda: [Part("survey", [sys.executable, "-c", survey])])
    monkeypatch.setattr(plan, "stages", lambda *_, rehearsal: stages)
    assert make_report(tmp_path / "report.md", "", rehearsal=False) == 1
    rows = table((tmp_path / "report.md").read_text(encoding="utf-8"), "Parts")
    assert [row[1] for row in rows] == ["passed", "passed", "ran out of time", "left out"]


def test_the_training_steps_of_both_backends_always_get_their_time():
    budgets, names = zip(
        *((budget, part.name) for budget, [part, *_] in plan.stages("a", "b", rehearsal=False)),
        strict=True,
    )
    end = 1 + max(index for index, name in enumerate(names) if "steps" in name)
    assert {"CUDA: training steps", "OpenCL: training steps"} <= set(names[:end])
    assert plan.SURVEY_SECONDS + sum(budgets[:end]) <= plan.TOTAL_SECONDS


def test_the_products_are_tested_on_the_gpu_without_pyopencl(bare):
    _, checks = next(plan.stages("cuda:0", "", rehearsal=False))
    [units] = [part for part in checks if part.name == "CUDA: tests of the units"]
    environment = {**os.environ, **bare, "PYTEST_ADDOPTS": "--collect-only"}
    child = subprocess.run(units.command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
    assert "tests/ops/test_products.py::" in child.stdout


def test_steps_are_compared_within_a_sample_and_a_precision():
    times = [
        ("mlp", "float32", "Jarilo CUDA", 1.0),
        ("mlp", "float32", "PyTorch eager", 4.0),
        ("mlp", "float32", "PyTorch eager, channels-last", 3.0),
        ("mlp", "float32", "PyTorch graph", 0.5),
        ("mlp", "TF32", "PyTorch eager", 0.1),
        ("cnn", "float32", "PyTorch eager", 0.1),
    ]
    columns = ("Sample", "Precision", "Contender", "Median ms")
    rows = document.compared([dict(zip(columns, row, strict=True)) for row in times])
    [ours] = [row for row in rows if row["Contender"] == "Jarilo CUDA"]
    assert (ours["Speed against eager"], ours["Speed against graphs"]) == ("3.00", "0.50")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (f'File "{ROOT}/jarilo/random.py", line 3', 'File "<checkout>/jarilo/random.py", line 3'),
        (f"{Path.home()}/ann/notes.txt", ".../notes.txt"),
        ("cannot read /scratch/ann/run 1", "cannot read .../run 1"),
        ("PATH=/opt/ann/bin:/srv/ann/lib", "PATH=.../bin:.../lib"),
        (r"in C:\Users\ann\kernel.cu", r"in ...\kernel.cu"),
        ("tests/cuda/test_device.py moves 3 GB/s", "tests/cuda/test_device.py moves 3 GB/s"),
    ],
)
def test_no_path_tells_of_the_user(line, shown):
    assert f"\n{shown}\n" in document.render([Outcome("part", parts.FAILED, "", log=line)], [])
