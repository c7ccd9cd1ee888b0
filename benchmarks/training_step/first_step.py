"""`fashion_cnn` as a workflow file that prints the time at which its first step is done."""

import runpy
import time

from benchmarks.training_step.pacer import Pacer
from jarilo import StandardWorkflow
from jarilo.cli.workflow_file import SAMPLES


def workflow() -> StandardWorkflow:
    sample: StandardWorkflow = runpy.run_path(str(SAMPLES / "fashion_cnn.py"))["workflow"]()
    Pacer(sample, lambda: print("first step", time.time(), flush=True), first=1, every=-1)
    return sample
