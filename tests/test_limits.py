"""The limits are as docs/formats.md states them, and what claims more gets no memory."""

import gzip
import io
import re
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jarilo import JariloError, host_memory, load, storage
from jarilo.compression import codec, params, spec
from jarilo.compression.wire import message
from jarilo.data import read_arrays, read_images, read_table
from jarilo.data.tables import text
from jarilo.devices import array
from jarilo.interop import onnx_export
from jarilo.model import saving
from jarilo.units.layers import layer
from tests.data.idx_files import idx_bytes, idx_header
from tests.data.test_idx import peak_bytes
from tests.devices import processes
from tests.workflows.nets import blobs, dense

STATED = {
    "A row of a CSV file": text.MAX_LINE,
    "An image": Image.MAX_IMAGE_PIXELS,
    "A layer's input, output or weights": layer.MAX_VALUES,
    "An Array's shape": array.MAX_AXES,
    "A saved net": saving.MAX_LAYERS,
    "A safetensors file's header": storage.MAX_HEADER_BYTES,
    "An ONNX file": onnx_export._MOST_BYTES,
    "A spec's length": spec.MAX_LENGTH,
    "A spec's stages": params.MAX_STAGES,
    "A message's tensor": message.MAX_VALUES,
    "A message's shape": message.MAX_RANK,
    "What `decode` accepts by default": codec.DEFAULT_MAX_VALUES,
}


def test_the_page_states_the_limits_in_force():
    page = (Path(__file__).parents[1] / "docs" / "formats.md").read_text(encoding="utf-8")
    section = page.partition("## Limits")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.*?) \| ([\d,]+) ", section, re.MULTILINE)
    assert {what: int(figure.replace(",", "")) for what, figure in rows} == STATED


def assert_refused_in_little_memory(work, cause):
    def refuse():
        with pytest.raises(JariloError, match=cause):
            work()

    assert peak_bytes(refuse) < 4_000_000


def npy_header(*shape):
    stream = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


def zipped(contents):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", contents)
    return stream.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zipped])
@pytest.mark.parametrize(
    "contents",
    [
        npy_header(10**8),
        npy_header(10**30, 7),
        npy_header(-1, 7) + bytes(4),
        b"\x93NUMPY\2\0" + struct.pack("<I", 2**31) + bytes(20_000),
    ],
    ids=["large", "huge", "negative", "long header"],
)
def test_a_false_npy_header(tmp_path, pack, contents):
    (file := tmp_path / "values").write_bytes(pack(contents))
    with pytest.raises(JariloError, match="values cannot be read as arrays"):
        read_arrays(file)


def test_a_false_npy_claim_is_reserved_but_never_resident(tmp_path):
    for name, pack in enumerate([bytes, gzip.compress, zipped]):
        (tmp_path / str(name)).write_bytes(pack(npy_header(10**8)))
    script = f"""
        import contextlib, pathlib, re, jarilo.data

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

        before = peak()
        for file in pathlib.Path({str(tmp_path)!r}).iterdir():
            with contextlib.suppress(jarilo.JariloError):
                jarilo.data.read_arrays(file)
        print(peak() - before)
    """
    assert int(processes.run(script)) < 4000  # KiB


@pytest.mark.parametrize("header", [idx_header("uint8", 5), npy_header(5)], ids=["idx", "npy"])
def test_a_gzip_file_is_not_unpacked_far_past_its_claim(tmp_path, header):
    (file := tmp_path / "values").write_bytes(
        gzip.compress(header) + gzip.compress(bytes(2**20)) * 2000
    )
    assert_refused_in_little_memory(lambda: read_arrays(file), "it has more|there is more")


def test_an_array_that_is_larger_than_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "installed", lambda: 5_000_000)
    (file := tmp_path / "values").write_bytes(gzip.compress(idx_bytes(np.zeros(10**6)), 1))
    cause = "take 8,000,000 bytes, and this machine has 5,000,000"
    assert_refused_in_little_memory(lambda: read_arrays(file), cause)


@pytest.mark.parametrize("rows_before", [0, 1000])
def test_an_endless_line_of_a_table(tmp_path, monkeypatch, rows_before):
    monkeypatch.setattr(text, "MAX_LINE", 1000)
    contents = b"1,2\n" * rows_before + b"1," * 4_000_000
    (file := tmp_path / "table").write_bytes(gzip.compress(contents, 1))
    cause = "table has a line of over 1,000 bytes"
    assert_refused_in_little_memory(lambda: read_table(file), cause)


def test_a_table_that_is_larger_than_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 1_000_000)
    monkeypatch.setattr(host_memory, "installed", lambda: 5_000_000)
    (file := tmp_path / "table").write_bytes(gzip.compress(b"1,2\n" * 4_000_000, 1))
    assert_refused_in_little_memory(lambda: read_table(file), "too large for the memory")


def test_a_size_that_no_image_may_have(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.new("L", (2, 2)).save(tmp_path / name / "dot.png")
    with pytest.raises(JariloError, match="100000 x 100000 pixels are over the limit"):
        read_images(tmp_path, size=100_000)


@pytest.mark.parametrize("read", [load, lambda file: dense().load_pytorch(file)])
@pytest.mark.parametrize(
    "header",
    [b"", b'{"x": {"dtype": "F32", "shape": [100000000], "data_offsets": [0, 400000000]}}'],
    ids=["long header", "large array"],
)
def test_a_false_safetensors_header(tmp_path, read, header):
    length = len(header) or storage.MAX_HEADER_BYTES + 1
    (file := tmp_path / "model").write_bytes(struct.pack("<Q", length) + header + bytes(8_000_000))
    assert_refused_in_little_memory(lambda: read(file), "damaged|not a whole safetensors")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda x: x[1]["settings"].update(outputs=10**7), "80,000,003 parameters, but it holds"),
        (lambda x: x[1]["settings"].update(outputs=9), r"weights has shape \(9, 4\), but"),
        (lambda x: x[2]["settings"].update(outputs=[1] * 70 + [3]), "at most 32 axes, not 72"),
        (lambda x: x[2].update(sources=[-1]), "index must be from 0 to 1, not -1"),
        (lambda x: x.extend([{"type": "Add"}] * 4095), "at most 4,096 layers, not 4,097"),
    ],
)
def test_a_net_that_its_file_does_not_bear_out(tmp_path, edit, cause):
    dense().save(file := tmp_path / "model.safetensors")
    state = storage.read_snapshot(file)
    edit(state["model"]["layers"])
    storage.write_snapshot(file, state)
    assert_refused_in_little_memory(lambda: load(file), cause)


def test_a_net_too_deep_to_load_is_not_trained_into_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_LAYERS", 1)
    with pytest.raises(JariloError, match="at most 1 layers, not 2"):
        dense().fit(*blobs(), out=tmp_path / "run")
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


def test_a_prediction_that_its_type_cannot_hold_is_no_silent_infinity():
    inputs, labels = blobs()
    model = dense(outputs=1)
    model.fit(inputs, 1e40 + 1e35 * labels, epochs=1)
    with pytest.raises(JariloError, match=r"e\+(39|40), too large for float32: train in float64"):
        model.predict(inputs)
