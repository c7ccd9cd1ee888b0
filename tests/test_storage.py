import errno
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from jarilo import Array, storage
from jarilo.errors import JariloError, JariloTypeError, JariloValueError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "last.safetensors"


def test_the_cache_is_the_users_unless_one_is_chosen(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    monkeypatch.setenv("JARILO_CACHE", "")
    assert storage.cache_directory() == tmp_path / ".cache" / "jarilo"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert storage.cache_directory() == tmp_path / "jarilo"
    monkeypatch.setenv("JARILO_CACHE", "chosen")
    assert storage.cache_directory() == Path("chosen")


@pytest.mark.parametrize("durable", [True, False])
def test_writing_makes_folders_replaces_and_leaves_nothing_else(tmp_path, durable):
    path = tmp_path / "new" / "folder" / "file"
    storage.write_atomically(path, b"the first", durable=durable)
    storage.write_atomically(str(path), b"second", durable=durable)
    assert path.read_bytes() == b"second"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("mishap", "error", "cause"),
    [
        (OSError(errno.ENOSPC, "No space left"), JariloError, "last.safetensors: No space left"),
        (KeyboardInterrupt("pressed"), KeyboardInterrupt, "pressed"),
    ],
)
def test_a_failed_write_leaves_the_former_file_whole(path, monkeypatch, mishap, error, cause):
    def fail(descriptor):
        raise mishap

    storage.write_atomically(path, b"former")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(error, match=cause):
        storage.write_atomically(path, b"latter")
    assert path.read_bytes() == b"former"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot sync a folder")
def test_the_file_is_synced_before_the_move_and_its_folder_after(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda x: synced.append((os.fstat(x).st_ino, path.exists())))
    storage.write_atomically(path, b"contents")
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


def test_a_folder_in_the_way_is_reported(path):
    path.mkdir()
    with pytest.raises(JariloError, match="cannot write"):
        storage.write_atomically(path, b"contents")
    assert list(path.parent.iterdir()) == [path]


def test_a_file_in_the_way_is_named(path):
    path.touch()
    with pytest.raises(JariloError, match=r"last\.safetensors is a file, and not a folder"):
        storage.write_atomically(path / "deep" / "model", b"contents")


@pytest.mark.parametrize("name", [".", "", "..", "a\0b", "x" * 300])
def test_a_name_that_no_file_can_have_is_reported(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(JariloError, match="cannot write"):
        storage.write_atomically(name, b"contents")
    with pytest.raises(JariloValueError, match="there is no snapshot"):
        storage.read_snapshot(name)
    assert list(tmp_path.iterdir()) == []


def test_the_longest_name_can_be_written(tmp_path):
    storage.write_atomically(tmp_path / ("x" * 255), b"contents")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"contents"]


def test_numpys_scalars_and_text_come_back_as_plain_values(path):
    state = {"step": np.uint64(2**64 - 1), "log": [{"loss": np.float32(0.5), "best": np.True_}]}
    storage.write_snapshot(path, state | {"classes": np.array(["cat", "пёс"])})
    assert storage.read_snapshot(path) == state | {"classes": ["cat", "пёс"]}


def test_big_endian_arrays_keep_their_values(path):
    storage.write_snapshot(path, {"counts": np.array([1, 2], ">i4")})
    assert storage.read_snapshot(path)["counts"].tolist() == [1, 2]


@pytest.mark.parametrize("value", [object(), {1}, b"x", np.array([1j]), np.array([print])])
def test_what_a_snapshot_cannot_hold_is_named_and_the_former_one_stays(path, value):
    storage.write_snapshot(path, {"step": 1})
    with pytest.raises(JariloTypeError, match="cannot write odd to"):
        storage.write_snapshot(path, {"odd": value})
    assert storage.read_snapshot(path) == {"step": 1}


@pytest.mark.parametrize("name", [1, "__metadata__", "\ud800"], ids=ascii)
def test_a_name_that_a_snapshot_cannot_hold_is_refused(path, name):
    with pytest.raises(JariloTypeError, match="cannot name a part"):
        storage.write_snapshot(path, {name: np.ones(1)})


def test_a_snapshot_gives_back_arrays_and_values(path):
    arrays = {
        "transposed": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "strided": np.arange(9.0)[::-2],
        "half": np.array([1.5, np.inf, np.nan], np.float16),
        "scalar": np.array(7, np.uint32),
        "empty": np.zeros((0, 3), np.int64),
    }
    values = {"seed": 2**64 - 1, "rate": 0.1, "best": None, "net": [{"name": "Ярило"}]}
    storage.write_snapshot(path, arrays | values)
    state = storage.read_snapshot(path)
    for name, array in arrays.items():
        np.testing.assert_array_equal(state.pop(name), array, strict=True)
    assert state == values


def test_a_snapshot_cut_anywhere_is_refused(path):
    storage.write_snapshot(path, {"weights": np.ones(4), "step": 3})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(JariloValueError, match=r"last\.safetensors is not a readable snapshot"):
            storage.read_snapshot(path)


def test_no_flipped_bit_gets_through(path):
    storage.write_snapshot(path, {"a": np.ones((1, 2), np.int16), "step": 3})
    whole = path.read_bytes()
    for bit in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        with pytest.raises(JariloValueError, match=r"damaged|upgrade|did not write"):
            storage.read_snapshot(path)


def test_any_reader_of_safetensors_gets_the_arrays(path):
    storage.write_snapshot(path, {"weights": np.arange(3.0), "step": 3})
    assert safetensors.numpy.load_file(path)["weights"].tolist() == [0, 1, 2]


def test_a_header_that_could_not_be_read_is_not_written(path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_HEADER_BYTES", 100)
    with pytest.raises(JariloValueError, match="must fit in"):
        storage.write_snapshot(path, {"text": "x" * 100})
    assert not path.exists()


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (None, "Jarilo did not write it"),
        (json.dumps({"version": storage.SNAPSHOT_VERSION + 1, "values": {}}), "upgrade"),
        ("{", "not a readable snapshot"),
        ("[]", "not a readable snapshot"),
        pytest.param("[" * 100_000, "not a readable snapshot", id="deep"),
        pytest.param("9" * 5000, "not a readable snapshot", id="long number"),
        ('{"version": 1}', "not a readable snapshot"),
        ('{"version": "1", "values": {}}', "not a readable snapshot"),
        ('{"version": 1, "values": [1]}', "not a readable snapshot"),
    ],
)
def test_a_foreign_newer_or_damaged_header_is_refused(path, header, cause):
    safetensors.numpy.save_file({"weights": np.ones(2)}, path, header and {"jarilo": header})
    with pytest.raises(JariloValueError, match=cause):
        storage.read_snapshot(path)


def test_a_missing_snapshot_is_reported(path):
    with pytest.raises(JariloValueError, match="there is no snapshot at"):
        storage.read_snapshot(path)


def test_nested_states_stay_apart():
    conv, conv2 = {"step": 1, "conv/inner": 2}, {"step": 3}
    state = storage.nest("conv", conv) | storage.nest("conv2", conv2)
    assert storage.unnest("conv", state) == conv
    assert storage.unnest("conv2", state) == conv2
    assert storage.unnest("pool", state) == {}


def test_an_array_is_written_in_blocks_as_its_values_would_be(tmp_path, monkeypatch):
    monkeypatch.setattr("jarilo.devices.array._BLOCK_BYTES", 16)
    values = np.arange(23, dtype=np.float32)
    storage.write_snapshot(tmp_path / "array", {"x": Array(values).view(2, (3, 7))})
    storage.write_snapshot(tmp_path / "values", {"x": values[2:].reshape(3, 7)})
    assert (tmp_path / "array").read_bytes() == (tmp_path / "values").read_bytes()
