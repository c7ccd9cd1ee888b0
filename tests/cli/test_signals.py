"""Real signals to real processes: the resumed run ends as one that was never stopped."""

import json
import random
import re
import runpy
import signal
import sys
import time
from pathlib import Path

import pytest

from jarilo.cluster.launcher import ECHO_SECONDS
from jarilo.cluster.threads import run_in_threads
from jarilo.storage import read_snapshot

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")

NET = """\
import time
from jarilo import StandardWorkflow
from jarilo.cluster.launcher import launched_as
from jarilo.data import Dataset, Split
from jarilo.units import All2All, BatchNorm, Dropout
from tests.workflows.nets import Spy, blobs


def workflow(pause_at=None, seconds=0.5):
    data = Dataset(Split(*blobs(80)), validation=Split(*blobs(9)))
    run = dict(epochs=3, batch_size=8, accumulate=2, compress="randk(0.5)", feedback="diana")
    wf = StandardWorkflow(input_shape=4, data=data, progress=False, **run)
    x = All2All(wf, outputs=8, activation="relu")(wf.input)
    All2All(wf, outputs=3)(Dropout(wf)(BatchNorm(wf)(x)))

    def pause(loader):
        if (launched_as()[0], loader.step, loader.first_row) == (0, pause_at, 0):
            print("there", flush=True)
            for _ in range(int(seconds / 0.05)):
                time.sleep(0.05)

    Spy(wf, pause)
    return wf
"""
TRAIN = ["train", "net.py"]


@pytest.fixture(autouse=True)
def net_file(elsewhere):
    Path("net.py").write_text(NET)


@pytest.fixture
def paused(start):
    """Start a run, and wait until it is in the middle of a step."""

    def restore_ctrl_c():  # A shell makes its background jobs ignore it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def run(step, *flags):
        flags = "--out", "parts", f"--set=pause_at={step}", *flags
        process = start(*TRAIN, *flags, preexec_fn=restore_ctrl_c, text=True)
        assert process.stdout.readline() == "there\n", process.stderr.read()
        return process

    return run


def outcome(folder):
    result = json.loads(Path(folder, "result.json").read_text())
    del result["train_seconds"], result["step_ms"]
    names = sorted(path.name for path in Path(folder).iterdir())
    best = read_snapshot(f"{folder}/best.safetensors")["units/All2All/weights"].tobytes()
    return result, Path(folder, "metrics.jsonl").read_text(), best, names


def saved_step():
    return read_snapshot("parts/last.safetensors")["units/FullBatchLoader/step"]


def test_ctrl_c_and_sigterm_save_and_exit(jarilo, paused):
    jarilo(*TRAIN, "--out", "whole")
    # The second falls on the last step of an epoch, which is still judged.
    for number, step, word in (signal.SIGINT, 3, "interrupted"), (signal.SIGTERM, 20, "terminated"):
        process = paused(step, "--resume")
        process.send_signal(number)
        last_line = process.communicate()[1].splitlines()[-1]
        assert last_line == f"jarilo: {word}; step {step} is saved in parts: go on with --resume"
        assert (process.returncode, saved_step()) == (128 + number, step)
    assert jarilo(*TRAIN, "--out", "parts", "--resume").status == 0
    assert outcome("parts") == outcome("whole")


def test_a_second_signal_ends_the_run_at_once(paused):
    process = paused(13, "--set=seconds=999")
    process.send_signal(signal.SIGINT)
    assert "A second signal ends the run at once" in process.stderr.readline()
    time.sleep(2 * ECHO_SECONDS)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1] == "jarilo: interrupted\n"
    assert (process.returncode, saved_step()) == (130, 10)


def test_workers_save_together(paused):
    process = paused(13, "--workers", 2)
    process.send_signal(signal.SIGTERM)
    err = process.communicate(timeout=60)[1]
    assert re.findall("jarilo: (.*) is saved", err) == [f"terminated; step {saved_step()}"], err
    assert (process.returncode, saved_step() in (13, 14)) == (143, True)
    make = runpy.run_path("net.py")["workflow"]

    def finish(group):
        for folder in ("parts", "whole"):
            make().fit(workers=group, out=folder, resume=True)

    run_in_threads(2, finish)
    assert outcome("parts") == outcome("whole")


def test_sigkill_at_random_moments_loses_nothing(jarilo, paused):
    """With a snapshot after each step, many of the moments fall within a write."""
    moments, flags = random.Random(0), ["--resume", "--snapshot-every", 1, "--set=seconds=0"]
    jarilo(*TRAIN, "--epochs", 10, "--out", "whole")
    step = 0
    for _ in range(3):
        process = paused(step + 1, "--epochs", 10, *flags)
        time.sleep(moments.uniform(0.01, 0.04))
        process.kill()
        process.communicate()
        step = saved_step() if Path("parts/last.safetensors").exists() else 0
        if step >= 100:  # on a very fast machine
            break
    assert jarilo(*TRAIN, "--epochs", 10, "--out", "parts", "--resume").status == 0
    assert outcome("parts") == outcome("whole")
