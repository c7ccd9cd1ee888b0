"""`jarilo train fashion_cnn` as a user meets it: the wait for its first step, and its memory."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import machine
from jarilo.storage import cache_directory

WARM_STARTS, EPOCHS = 5, 10


def seconds_to_first_step() -> list[float]:
    """With no kernel built, and then several times with all of them cached."""
    train = _train(str(Path(__file__).with_name("first_step.py")), "--steps", "2")
    waits = []
    with tempfile.TemporaryDirectory() as cache:
        if (download := cache_directory() / "fashion-mnist").is_dir():
            Path(cache, download.name).symlink_to(download)
        for _ in range(1 + WARM_STARTS):
            started, variables = time.time(), os.environ | {"JARILO_CACHE": cache}
            done = subprocess.run(train, env=variables, capture_output=True, text=True)
            if not (found := re.search(r"first step (\S+)", done.stdout)):
                raise SystemExit(done.stderr)
            waits.append(float(found[1]) - started)
    return waits


def megabytes_by_epoch() -> list[float]:
    """The peak so far, at the end of each epoch of a run that judges and saves as usual."""
    peaks: dict[int, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        train = _train("fashion_cnn", "--epochs", str(EPOCHS), "--out", folder)
        metrics = Path(folder, "metrics.jsonl")
        with subprocess.Popen(train, stdout=sys.stderr) as process:
            while process.poll() is None:
                done = len(metrics.read_bytes().splitlines()) if metrics.exists() else 0
                try:
                    peaks[min(done, EPOCHS - 1)] = machine.megabytes("VmHWM", process.pid)
                except (OSError, StopIteration):  # It has just ended.
                    break
                time.sleep(0.2)
        if process.returncode:
            raise SystemExit("the run has failed; see its error above")
    return list(peaks.values())


def _train(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "jarilo", "train", *arguments, "--backend", machine.cpu_backend()]
