import gzip
import math
import random
import tracemalloc

import numpy as np
import pytest

from jarilo.data import read_idx
from jarilo.errors import JariloValueError
from tests.data.idx_files import TYPE_CODES, idx_bytes, idx_header

SIX_BYTES = idx_header("uint8", 2, 3) + bytes(range(6))


@pytest.fixture(params=[bytes, gzip.compress], ids=["plain", "gzip"])
def write(request, tmp_path):
    def write(contents):
        path = tmp_path / "values.idx"
        path.write_bytes(request.param(contents))
        return path

    return write


def refusal(path):
    with pytest.raises(JariloValueError) as caught:
        read_idx(path)
    assert str(path) in str(caught.value)
    return str(caught.value)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", TYPE_CODES)
@pytest.mark.parametrize("shape", [(), (7,), (0, 3), (2, 3, 5), (1, 2, 1, 3)])
def test_reads_every_type_and_shape(write, dtype, shape):
    expected = np.random.default_rng(0).integers(-30_000, 30_000, shape).astype(dtype)
    values = read_idx(str(write(idx_bytes(expected))))
    np.testing.assert_array_equal(values, expected, strict=True)
    assert values.flags.writeable


def test_values_are_big_endian(write):
    assert read_idx(write(bytes.fromhex("00000b01 00000002 0102 fffe"))).tolist() == [258, -2]


def test_a_large_file_is_held_once(write):
    expected = np.resize(np.arange(1009, dtype=np.int32), 5_000_003)
    path = write(idx_bytes(expected))
    np.testing.assert_array_equal(read_idx(path), expected)
    assert peak_bytes(lambda: read_idx(path)) < 1.25 * expected.nbytes


def test_the_best_packed_file_is_not_taken_for_a_false_claim(write):
    assert read_idx(write(idx_bytes(np.zeros(20_000_000, np.uint8)))).shape == (20_000_000,)


@pytest.mark.parametrize(
    ("contents", "expected", "actual"),
    [
        pytest.param(b"", "an IDX file", "starts with b''", id="empty"),
        pytest.param(SIX_BYTES[:7], "an IDX file", "8 bytes", id="part of a header"),
        pytest.param(SIX_BYTES[:12], "take 6 bytes", "has 0", id="header only"),
        pytest.param(SIX_BYTES[:-1], "take 6 bytes", "has 5", id="a byte short"),
        pytest.param(SIX_BYTES + b"\n", "take 6 bytes", "has more", id="a byte over"),
        pytest.param(b"<html>Not found</html>", "an IDX file", "starts with b'<htm"),
        pytest.param(bytes(range(1, 7)), "an IDX file", "two zero bytes", id="no header"),
        pytest.param(b"\0\0\x0a\x01" + bytes(4), "an IDX file", "type code", id="unknown type"),
    ],
)
def test_a_damaged_file_is_refused_with_its_sizes(write, contents, expected, actual):
    message = refusal(write(contents))
    assert expected in message
    assert actual in message


@pytest.mark.parametrize("shape", [(10**8,), (2**32 - 1,) * 3, (2**32 - 1,) * 255])
def test_a_huge_claim_is_refused_without_allocating(write, shape):
    path = write(idx_header("float64", *shape))
    assert f"take {8 * math.prod(shape):,} bytes" in refusal(path)
    assert peak_bytes(lambda: refusal(path)) < 1_000_000


@pytest.mark.parametrize(
    "contents",
    [idx_header("uint8", *[1] * 200) + b"\7", idx_header("uint8", 0, *[2**32 - 1] * 3)],
    ids=["too many dimensions", "empty but too wide"],
)
def test_a_shape_beyond_numpy_is_refused(write, contents):
    assert "cannot be read as an IDX file" in refusal(write(contents))


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:15], lambda data: data[:-1], lambda data: data[:-8] + bytes(4) + data[-4:]],
    ids=["cut in the data", "cut in the trailer", "wrong checksum"],
)
def test_damaged_gzip_is_refused(tmp_path, damage):
    path = tmp_path / "values.gz"
    size = path.write_bytes(damage(gzip.compress(SIX_BYTES)))
    assert f"damaged gzip file of {size} bytes" in refusal(path)


def test_what_is_no_file_is_refused(tmp_path):
    assert "cannot read" in refusal(tmp_path / "absent")
    assert "cannot read" in refusal(tmp_path)


def test_a_mutated_file_is_read_whole_or_refused(write):
    generator, path = random.Random(0), write(SIX_BYTES)
    original, refused = path.read_bytes(), 0
    for _ in range(500):
        mutated, place = bytearray(original), generator.randrange(len(original))
        mutated[place : place + generator.randrange(3)] = generator.randbytes(
            generator.randrange(3)
        )
        path.write_bytes(mutated)
        try:
            assert read_idx(path).shape == (2, 3)
        except JariloValueError:
            refused += 1
    assert 0 < refused < 500
