"""Finding the launcher, and dividing a machine."""

import json
import sys

import pytest

from jarilo import JariloError
from jarilo.cluster import launcher, machine
from jarilo.devices.probe import Candidate
from tests.workflows.nets import blobs, dense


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
    monkeypatch.setenv("PMIX_RANK", "0")
    monkeypatch.chdir(tmp_path)
    keep = "import json; from os import environ as e; json.dump({**e}, open(e['PMI_RANK'], 'w'))"
    assert launcher.launch(2, [sys.executable, "-c", keep]) == 0
    variables = json.loads((tmp_path / "1").read_text())
    monkeypatch.setattr(launcher.os, "environ", variables)
    assert launcher.launched_as() == (1, 2) and "PMIX_RANK" not in variables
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
