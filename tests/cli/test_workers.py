"""Real MPI jobs of two and three ranks, and the ways in which they fail."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from jarilo.cluster.launcher import mpiexec
from jarilo.storage import read_snapshot

JOB = """\
import os, signal, sys, time
import numpy as np
from jarilo.cluster.launcher import launched_as
from jarilo.data import Dataset, Split
from tests.workflows.nets import Spy, blobs, dense

RANK = launched_as()[0]


def workflow(fault="", data=None, workers=None):
    if data:
        open(data).close()
    splits = Dataset(Split(*blobs()), test=Split(*blobs(9)))
    wf = dense(data=splits, progress=True, workers=workers)

    def act(loader):
        if (RANK, loader.step) == (1, 6):
            exec(fault, globals(), {"wf": wf})

    Spy(wf, act)
    return wf
"""
JARILO = [sys.executable, "-m", "jarilo"]
TRAIN = [*JARILO, "train", "job.py"]
RUN = ["--steps", "10", "--compress", "topk(0.25)", "--snapshot-every", "5"]


@pytest.fixture(autouse=True)
def job_file(elsewhere):
    Path("job.py").write_text(JOB)


def call(*command):
    """A job that hangs fails its test: the pipes close only when every rank has gone."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=120, check=False
    )
    causes = re.findall("^jarilo: (.*)", done.stderr, re.MULTILINE)
    return SimpleNamespace(status=done.returncode, out=done.stdout, err=done.stderr, causes=causes)


def unlike(*commands):
    """Ranks with command lines of their own."""
    parts = [part for command in commands for part in (":", "-n", 1, *command)]
    return call(mpiexec(), *parts[1:])


def test_three_workers_follow_one_and_report_once(jarilo, result_in):
    run = ["--epochs", 2, "--dtype", "float64"]
    assert jarilo("train", "job.py", *run, "--out", "one").status == 0
    done = call(*TRAIN, *run, "--set", "workers=3", "--out", "three")
    assert done.status == 0, done.err
    assert done.out.count("weights_sha256") == done.err.count("epoch 2, step 8/8") == 1
    assert "3 workers, each on numpy" in done.err and "differed" not in done.err
    one, three = result_in("one"), result_in("three")
    assert three["workers"] == 3 and three["bytes_per_step"] == one["bytes_per_step"]
    for name in ("train_loss", "test_loss", "test_accuracy"):
        assert three[name] == pytest.approx(one[name], rel=1e-9)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it takes python -P")
def test_like_the_jarilo_script_its_ranks_import_nothing_from_the_present_folder():
    Path("nets").mkdir()
    Path("job.py").rename("nets/job.py")
    Path("jarilo.py").write_text("raise SystemExit('the wrong jarilo')")
    script = shutil.which("jarilo", path=sysconfig.get_path("scripts"))
    done = call(script, "train", "nets/job.py", "--workers", 2)
    assert done.status == 0, done.err


def test_a_killed_rank_is_named_and_the_job_resumes_exactly(result_in):
    assert call(mpiexec(), "-n", 2, *TRAIN, *RUN, "--out", "whole").status == 0
    job = [*TRAIN, *RUN, "--workers", 2, "--out", "cut"]
    fault = "print(open('/proc/self/maps').read(), flush=True); os.kill(os.getpid(), 9)"
    done = call(*job, f"--set=fault={fault}")
    assert done.status != 0
    shared_memory = re.findall(r"/dev/shm/\S+", done.out)
    assert shared_memory and not any(Path(name).exists() for name in shared_memory)
    assert re.fullmatch(r"rank 1 on \S+ was killed by signal 9 \(Killed\)", *done.causes)
    assert "ranks/1/units/GradientCompressor/residual" in read_snapshot("cut/last.safetensors")
    assert "Resuming after step 5" in call(*job, "--resume").err
    assert result_in("cut")["weights_sha256"] == result_in("whole")["weights_sha256"]


@pytest.mark.parametrize(
    ("ranks", "fault", "status", "cause"),
    [
        (3, "1 / 0", 2, r"rank 1: \S+job.py:18: ZeroDivisionError: division by zero"),
        (2, "sys.exit()", 1, "rank 1: it exited early, with status 0"),
        (2, "os._exit(0)", None, r"rank 1 on \S+ exited early, with status 0"),
        (3, "time.sleep(99)", 1, "ranks? .*: rank 1 sent nothing for 3 s, the deadline"),
        (2, "os.kill(os.getpid(), signal.SIGSTOP)", 1, "rank 0: rank 1 sent nothing for 3 s.*"),
        (2, "wf.input.output.mem[0] = np.nan", 1, "on rank 1 at step 6, Spy, .* not finite.*"),
    ],
    ids=["exception", "exit", "hard exit", "silence", "frozen", "not finite"],
)
def test_a_failure_on_one_rank_ends_the_job(ranks, fault, status, cause):
    deadline = ["--deadline", 3] * ("sent nothing" in cause)
    job = [*TRAIN, *RUN, *deadline, "--out", "run", f"--set=fault={fault}"]
    done = call(mpiexec(), "-n", ranks, *job)
    assert done.status == (status or done.status or "not 0"), done.err
    assert len(done.causes) == 1 and re.fullmatch(cause, done.causes[0]), done.err
    assert "Traceback" not in done.err and not Path("run/result.json").exists()
    assert read_snapshot("run/last.safetensors")["units/FullBatchLoader/step"] == 5


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (["--data", "absent.csv"], "rank 1: .*No such file or directory: 'absent.csv'"),
        (["--epoch", "2"], "rank 1: unrecognized arguments: --epoch .*"),
        (["--compress", "fp16"], "the ranks disagree on compress: none on rank 0, but fp16 on .*"),
    ],
)
def test_a_mistake_on_one_rank_is_reported_once(odd, cause):
    done = unlike(TRAIN, [*TRAIN, *odd])
    assert (done.status, done.out) == (2, "")
    assert re.fullmatch(f"jarilo: {cause}\n", done.err)


def test_an_exception_before_the_first_snapshot_ends_the_job():
    Path("job.py").write_text(JOB.replace("(1, 6)", "(1, 2)"))
    done = call(mpiexec(), "-n", 2, *TRAIN, *RUN, "--out", "run", "--set=fault=1 / 0")
    assert done.status == 2, done.err
    assert re.fullmatch("rank 1: .*ZeroDivisionError: division by zero", *done.causes)
    assert not Path("run/last.safetensors").exists()


def test_a_script_that_fails_before_its_fit_ends_the_job():
    script = "import sys, job; job.workflow(data=sys.argv[1]).fit()"
    done = unlike(*([sys.executable, "-c", script, data] for data in ("job.py", "absent.csv")))
    assert done.status != 0
    assert re.fullmatch(r"rank 1 on \S+: FileNotFoundError: .*'absent.csv'", *done.causes)


def test_a_rank_without_mpi_ends_the_job():
    Path("bare").mkdir()
    Path("bare/mpi4py.py").write_text("raise ImportError('it is not installed')")
    path = f"bare{os.pathsep}{os.environ['PYTHONPATH']}"
    done = unlike(TRAIN, ["-env", "PYTHONPATH", path, *TRAIN])
    assert done.status != 0
    assert re.fullmatch(r"rank 1 on \S+: several workers need MPI: .*", *done.causes)


def test_ranks_on_numpy_and_opencl_in_folders_of_their_own(result_in):
    Path("far").mkdir()
    train = [*JARILO, "train", Path("job.py").resolve(), "--epochs", 2, "--out", "run"]
    done = unlike([*train, "--backend", "numpy"], ["-wdir", "far", *train, "--backend", "ocl"])
    assert done.status == 0, done.err
    assert re.search("rank 0 on numpy .* rank 1 on ocl", done.err)
    assert "rank 1 differed from rank 0, and took its state" in done.err
    assert result_in("run")["workers"] == 2 and not any(Path("far").iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_ranks_end_with_the_command_that_started_them(start, number):
    fault = "fault=print('there', flush=True); time.sleep(99)"
    with start("train", "job.py", "--steps", 9, "--workers", 2, "--set", fault, text=True) as job:
        assert job.stdout.readline() == "there\n"
        job.send_signal(number)
        err = job.communicate(timeout=60)[1]  # The pipes close when the last rank has gone.
    assert "Traceback" not in err
    if number == signal.SIGINT:
        assert job.returncode == 130 and len(re.findall("jarilo: .*interrupted", err)) == 1


SCRIPT = """\
import json, os, sys, threadpoolctl
from job import RANK, workflow

wf = workflow()
wf.fit(progress=False)
wf.fit(progress=False, compress="topk(0.25)")
threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
facts = [wf.result["weights_sha256"], sorted(os.sched_getaffinity(0)), threads]
with open(f"{RANK}.json", "w") as file:
    json.dump([*facts, int(os.environ["POCL_MAX_PTHREAD_COUNT"])], file)
if RANK == 0:
    wf.fit()
"""


def test_a_script_under_mpiexec_shares_the_cores_and_does_not_hang(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT"):
        monkeypatch.delenv(name, raising=False)
    Path("script.py").write_text(SCRIPT)
    done = call(mpiexec(), "-n", 2, sys.executable, "script.py")
    assert done.status == 1 and "RankError: rank 1: it exited early" in done.err
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))
    half = len(os.sched_getaffinity(0)) // 2
    assert first[0] == second[0] and (not half or not set(first[1]) & set(second[1]))
    for _, cores, blas_threads, pocl_threads in first, second:
        assert {len(cores), *blas_threads, pocl_threads} == {max(half, 1)}
