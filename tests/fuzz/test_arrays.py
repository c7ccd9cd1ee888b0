"""IDX, NPY and NPZ files, plain and gzipped."""

import gzip
import io
import math
import struct
import warnings

import numpy as np

from jarilo.data import read_arrays, read_idx
from tests.data.idx_files import TYPE_CODES, idx_bytes
from tests.fuzz.fuzzing import damaged, fuzz


def some_array(random):
    shape = [random.randint(1, 4) for _ in range(random.randint(1, 3))]
    return np.arange(math.prod(shape)).reshape(shape).astype(random.choice(list(TYPE_CODES)))


def test_idx(tmp_path):
    file = tmp_path / "values"

    def trial(random, note):
        contents = idx_bytes(some_array(random))
        if random.random() < 0.3:  # Gzip's checksum lets no other contents through.
            written = damaged(random, gzip.compress(contents, mtime=0))
        else:
            contents = damaged(random, contents)
            written = random.choice([contents, gzip.compress(contents, mtime=0)])
        note(written)
        file.write_bytes(written)
        values = read_idx(file)
        if written[:2] == b"\0\0":
            contents = written
        assert values.shape == struct.unpack_from(f">{contents[3]}I", contents, 4)
        assert idx_bytes(values) == contents

    fuzz(trial, count=600)


def test_npy_and_npz(tmp_path):
    file = tmp_path / "values"

    def trial(random, note):
        save, stream = random.choice([np.save, np.savez, np.savez_compressed]), io.BytesIO()
        save(stream, expected := some_array(random))
        contents = damaged(random, stream.getvalue())
        note(contents)
        file.write_bytes(random.choice([contents, gzip.compress(contents)]))
        values = read_arrays(file).train.inputs
        if save is np.save:  # It has no checksum, so it may hold other values now.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = np.load(io.BytesIO(contents))
        np.testing.assert_array_equal(values, expected, strict=True)

    fuzz(trial, count=300)
