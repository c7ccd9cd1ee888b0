import errno
import os
import subprocess
import sys

import pytest

from jarilo import locks
from jarilo.errors import JariloValueError

HOLDER = """\
import os, pathlib, sys
from jarilo import locks
with locks.holding(pathlib.Path(sys.argv[1])):
    if not hasattr(os, "fork") or not os.fork():
        print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(locks, "_PATIENCE_SECONDS", 0)


def assert_in_use(folder):
    with pytest.raises(JariloValueError, match="is in use by another run"), locks.holding(folder):
        pass


def test_a_lock_dies_with_its_process_although_a_forked_child_lives_on(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"held"
        assert_in_use(tmp_path)
        assert_in_use(tmp_path)  # The first refusal has not freed it.
        holder.kill()
        holder.wait()
        with locks.holding(tmp_path) as is_locked:
            assert is_locked
    assert list(tmp_path.iterdir()) == []


def test_folders_that_were_made_in_vain_are_removed(tmp_path):
    with locks.holding(tmp_path / "runs" / "first"):
        (tmp_path / "runs" / "first" / "file").touch()
    with locks.holding(tmp_path / "runs" / "more" / "second"):
        pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "first", "runs"]


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_locks_can_be_used(tmp_path, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)
    with locks.holding(tmp_path) as is_locked:
        assert not is_locked
