import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from jarilo.cli import main
from tests.cli.made_up import write_fashion

TINY = """\
from tests.workflows.nets import Spy, blobs, dense
from jarilo.data import Dataset, Split
import os


def workflow(hidden=8, die_at=None):
    wf = dense(hidden=hidden, data=Dataset(Split(*blobs()), test=Split(*blobs(9))), progress=True)
    Spy(wf, lambda loader: loader.step == die_at and os._exit(9))
    return wf
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch, tmp_path_factory):
    """Each test works in an empty folder with `tiny.py`, whose epoch has four steps."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("JARILO_BACKEND", "numpy")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    Path("tiny.py").write_text(TINY)
    # Where bytecode is not kept, compiling is most of a new process's work.
    if sys.dont_write_bytecode:
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


@pytest.fixture(scope="session")
def fashion(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fashion")
    write_fashion(folder, train=20, test=10)
    return folder


@pytest.fixture
def jarilo(capsys):
    """Run a command in this process. An error that would give a traceback fails the test."""

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def start():
    """Start a command in a process of its own."""

    def popen(*arguments, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        return subprocess.Popen([sys.executable, "-m", "jarilo", *map(str, arguments)], **streams)

    return popen


@pytest.fixture
def result_in():
    return lambda folder: json.loads(Path(folder, "result.json").read_text())
