import struct
import zlib

import numpy as np
import pytest

from jarilo.compression import Codec
from jarilo.devices import Array, Program
from jarilo.errors import JariloTypeError, JariloValueError
from jarilo.random import philox
from jarilo.units.compressor import GradientCompressor
from tests.compression import wire_reader

X = (np.arange(24, dtype=np.float32) * 7 % 24 - 11.5).reshape(4, 6)
TOP = Codec("topk(3)")

# Format 1 is permanent: every later version must read these, which are X with seed 7.
STORED = {
    "topk(3)": (
        "4a010002fe0a71cc0f00000000ec9be987a0253c0700000000000000000000000000000004000000"
        "0600000078260000000038c1000028c100003841",
        {0: -11.5, 7: -10.5, 17: 11.5},
    ),
    "randk(3)": (
        "4a010002df46ad9c0e000000742b7a9487a0253c0700000000000000000000000000000004000000"
        "060000000000e04100004041000010c2",
        {1: -36.0, 9: 28.0, 19: 12.0},
    ),
    "topk(0.5) | randk(2)": (
        "4a0100025c9606940f000000928a0f9887a0253c0700000000000000000000000000000004000000"
        "06000000d25acd2a0300000000008ac200007c42",
        {0: -69.0, 10: 63.0},
    ),
}


@pytest.mark.parametrize("spec", STORED)
def test_stored_messages_are_still_made_and_read(device, spec):
    text, kept = STORED[spec]
    codec = Codec(spec, device)
    decoded = codec.decode(bytes.fromhex(text))
    assert decoded.shape == (4, 6)
    assert {i: value for i, value in enumerate(decoded.ravel()) if value} == kept
    assert codec.encode(X, seed=7).hex() == text


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("spec", "stages"),
    [
        ("identity", [("identity", [5, 0, 700])]),
        ("topk(0.03)", [("topk", [1, 0, 21])]),
        ("topk(0.9)", [("topk", [4, 0, 630])]),
        ("randk(9)", [("randk", [5, 0, 9])]),
        ("topk(0.5) | randk(0.1)", [("topk", [2, 0, 350]), ("randk", [1, 0, 35])]),
        ("topk(90) | topk(3)", [("topk", [5, 0, 90]), ("topk", [3, 0, 3])]),
    ],
)
def test_the_documented_format_decodes_to_what_the_gradients_become(device, dtype, spec, stages):
    sizes, random = [5, 0, 700], np.random.default_rng(0)
    unit = GradientCompressor(None, codec=spec, seed=2**35 + 1)
    unit.gradients = [Array.zeros(size, dtype) for size in sizes]
    unit.initialize(device)
    for step in range(2):
        for gradient in unit.gradients:
            gradient.assign(random.standard_normal(gradient.shape))
        unit.run()
        header, values = wire_reader.read(unit.message(), spec, stages, sizes)
        assert header == {"shape": (705,), "seed": 2**35 + 1, "step": step}
        assert values == np.concatenate([g.numpy() for g in unit.gradients]).tolist()
        assert values == Codec(spec).decode(unit.message(), sizes=sizes).tolist()
    with pytest.raises(JariloValueError, match="pass their sizes"):
        Codec(spec).decode(unit.message())
    with pytest.raises(JariloValueError, match="do not have these sizes"):
        Codec(spec).decode(unit.message(), sizes=[700, 0, 5])


def test_every_flipped_bit_is_refused():
    message = TOP.encode(X)
    for bit in range(8 * len(message)):
        damaged = bytearray(message)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(JariloValueError, match=r"damaged|not a Jarilo|upgrade"):
            TOP.decode(damaged)


def test_every_other_length_is_refused():
    message = TOP.encode(X)
    for length in range(len(message)):
        with pytest.raises(JariloValueError, match="cut short"):
            TOP.decode(message[:length])
    with pytest.raises(JariloValueError, match="too long"):
        TOP.decode(message + bytes(4))


def test_foreign_and_newer_messages_are_refused():
    with pytest.raises(JariloValueError, match=r"another codec than topk\(4\)"):
        Codec("topk(4)").decode(TOP.encode(X))
    with pytest.raises(JariloValueError, match=r"format 2.*upgrade"):
        TOP.decode(b"J\x02")
    with pytest.raises(JariloValueError, match="not a Jarilo message"):
        TOP.decode(b"<html>" * 20)
    with pytest.raises(JariloTypeError, match="bytes"):
        TOP.decode("J")


@pytest.mark.parametrize(
    ("start", "replacement", "cause"),
    [
        (2, b"\x08", "no encoder writes"),
        (3, b"\x14", "no encoder writes"),
        (36, struct.pack("<2I", 2**20, 2**20), "at most 536,870,912 values"),
        (44, bytes(4), "rising positions"),
        (44, b"\xff" * 4, "rising positions"),
        (44, struct.pack("<I", 0b111 << 9), "rising positions"),  # position 0 three times
        (44, struct.pack("<I", 0b100011_000_001_000), "rising positions"),  # 0, 1 and 24
        (60, bytes(4), "makes 60 bytes"),
    ],
)
def test_a_malformed_message_with_a_right_checksum_is_refused(device, start, replacement, cause):
    message = bytearray(TOP.encode(X))
    message[start : start + len(replacement)] = replacement
    with pytest.raises(JariloValueError, match=cause):
        Codec("topk(3)", device).decode(wire_reader.resealed(message))


def test_a_shape_that_the_length_does_not_fit_is_refused_before_it_is_allocated():
    message = bytearray(Codec("identity").encode(np.ones(1)))
    message[36:40] = size = struct.pack("<I", 2**29)
    message[16:20] = struct.pack("<I", zlib.crc32(struct.pack("<I", 1) + size))
    with pytest.raises(JariloValueError, match="malformed"):
        Codec("identity").decode(wire_reader.resealed(message), max_values=2**29)


def test_the_kernels_philox_gives_the_hosts_words(kernel_device, tmp_path):
    suffix = kernel_device.source_suffix
    (tmp_path / f"draw{suffix}").write_text(
        f'#include "dialect{suffix}"\n#include "philox.inc"\n'
        "KERNEL void draw(u64 seed, GLOBAL uint* out) {\n"
        "    uint words[4];\n"
        "    philox(seed, 0xFFFFFFF0u + GROUP, 5, 0x80000001u, 3, words);\n"
        "    FOR_LANES(i, 0, 4, 1) out[4 * GROUP + i] = words[i];\n"
        "}\n"
    )
    seed, words = 0xFEDCBA9876543210, Array.zeros((9, 4), np.uint32)
    Program(kernel_device, "draw", folders=[tmp_path]).plan("draw", seed, words, groups=9)()
    expected = philox(seed, 0xFFFFFFF0 + np.arange(9), 5, 0x80000001, 3)
    np.testing.assert_array_equal(words.numpy(), expected)
