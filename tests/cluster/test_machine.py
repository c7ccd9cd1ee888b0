"""Finding the launcher, and dividing a machine."""

import json
import sys

import pytest

from jarilo import JariloError
from jarilo.cluster import launcher, machine
from jarilo.devices.probe import Candidate
from tests.workflows.nets import blobs, dense


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PMI_RANK": "2", "PMI_SIZE": "3"}, (2, 3)),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, (1, 2)),
        ({"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8"}, (5, 8)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, (0, 1)),  # a batch script, before any srun
        (
            {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "PMI_RANK": "7", "PMI_SIZE": "8"},
            (7, 8),
        ),
    ],
)
def test_launchers_are_recognized(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launcher.launched_as() == expected


def test_workers_under_a_launcher_are_all_of_its_ranks_or_one(monkeypatch):
    monkeypatch.setenv("PMI_RANK", "0")
    monkeypatch.setenv("PMI_SIZE", "3")
    with pytest.raises(JariloError, match="workers is 2, but the launcher has started 3"):
        dense().fit(*blobs(), workers=2)
    workflow = dense()
    workflow.fit(*blobs(), workers=1)
    assert workflow.result["workers"] == 1


def test_a_missing_mpi_names_the_extra(monkeypatch):
    monkeypatch.setattr(launcher.shutil, "which", lambda *_, **__: None)
    with pytest.raises(JariloError, match=r"pip install '\.\[mpi\]'"):
        launcher.launch(2, ["true"])


def test_new_ranks_know_their_places_and_launch_no_more(monkeypatch, tmp_path):
    """A rank that took itself to be alone would launch a job of its own."""
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "0")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")
    monkeypatch.chdir(tmp_path)
    keep = "import json; from os import environ as e; json.dump({**e}, open(e['PMI_RANK'], 'w'))"
    assert launcher.launch(2, [sys.executable, "-c", keep]) == 0
    variables = json.loads((tmp_path / "1").read_text())
    monkeypatch.setattr(launcher.os, "environ", variables)
    assert launcher.launched_as() == (1, 2)
    with pytest.raises(JariloError, match="mpiexec does not tell its processes their ranks"):
        launcher.launch(2, ["true"])


def test_shares_of_cores_are_equal_and_keep_hardware_threads_together(monkeypatch):
    monkeypatch.setattr(machine, "_physical_core", lambda core: (core % 4, core))
    shares = [machine.share_of_cores(range(8), place, 3) for place in range(3)]
    assert shares == [[0, 4], [1, 5], [2, 6]]
    assert machine.share_of_cores(range(2), 2, 3) == []


def test_ranks_take_like_gpus_in_turn(monkeypatch):
    found = [
        *(Candidate(f"cuda:{index}", "GPU", "discrete GPU") for index in (0, 1)),
        Candidate("ocl:0:0", "the same GPU", "discrete GPU"),
        Candidate("cuda:2", "GPU", "discrete GPU", problem="it is broken"),
    ]
    monkeypatch.setattr(machine, "list_devices", lambda _: found)
    assert [machine.device_for("auto", place) for place in range(3)] == [
        "cuda:0",
        "cuda:1",
        "cuda:0",
    ]
