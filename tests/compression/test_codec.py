import numpy as np
import pytest

from jarilo.compression import Codec
from jarilo.compression.stages.randk import RandK
from jarilo.compression.wire import message as wire
from jarilo.devices import Array
from jarilo.errors import JariloTypeError, JariloValueError

SPECS = ["identity", "topk(0.2)", "randk(0.3)", "topk(0.5) | randk(0.5)", "randk(0.6) | topk(4)"]


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_all_backends_make_and_read_the_same_messages(kernel_device, spec, dtype):
    host, other = Codec(spec), Codec(spec, kernel_device)
    for shape in [(), (0,), (3, 0, 2), (1,), (257,), (2, 3, 5, 7), (9001,)]:
        x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
        message = host.encode(x, seed=2**64 - 1)
        assert other.encode(Array(x), seed=2**64 - 1) == message
        # A new Codec, so that nothing is left over from encoding.
        decoded = Codec(spec, kernel_device).decode(message)
        assert (decoded.shape, decoded.dtype) == (shape, dtype)
        np.testing.assert_array_equal(decoded, host.decode(message))


def test_identity_is_exact_for_any_order_in_memory(device):
    codec, x = Codec("identity", device), np.random.default_rng(0).standard_normal((6, 9))
    for view in x, x.T, x[::2, ::-3], x.astype(">f4"):
        np.testing.assert_array_equal(codec.decode(codec.encode(view)), view)


def test_encoding_repeats_and_leaves_its_input_alone(device):
    codec, x = Codec("randk(5)", device), Array(np.arange(99, dtype=np.float32))
    first, second = codec.encode(x, seed=1), codec.encode(x, seed=2)
    assert codec.encode(x, seed=1) == first
    assert (codec.decode(first) != codec.decode(second)).any()
    np.testing.assert_array_equal(x.numpy(), np.arange(99))


@pytest.mark.parametrize("spec", SPECS)
def test_zeros_stay_zeros_and_constants_stay_finite(device, spec):
    codec = Codec(spec, device)
    for size in 1, 1000:
        assert not codec.decode(codec.encode(np.zeros(size, np.float32))).any()
    assert np.isfinite(codec.decode(codec.encode(np.full(1000, 3, np.float32)))).all()


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_one_value_that_is_not_finite_makes_all_nan(device, spec, fault):
    codec, x = Codec(spec, device), np.ones(5001, np.float32)
    sound = codec.encode(x)
    message = codec.encode(np.append(x[1:], np.float32(fault)))
    assert message == Codec(spec).encode(np.full_like(x, np.nan))
    assert np.isnan(codec.decode(message)).all()
    assert codec.encode(x) == sound


def test_integers_become_float64():
    codec = Codec("randk(2)")
    decoded = codec.decode(codec.encode(np.full(5, 7)))
    assert (decoded.dtype, decoded.max()) == (np.float64, 17.5)


@pytest.mark.parametrize("x", ["text", None, [1j], [[1], [1, 2]], np.ones(2, np.float16)])
def test_other_input_is_refused(x):
    with pytest.raises(JariloTypeError, match="a codec encodes"):
        Codec("identity").encode(x)


def test_wrong_arguments_are_refused():
    with pytest.raises(JariloTypeError, match="open_device"):
        Codec("identity", "ocl")
    with pytest.raises(JariloValueError, match="seed"):
        Codec("identity").encode([1.0], seed=-1)
    with pytest.raises(JariloValueError, match="at most 536,870,912 values"):
        Codec("topk(1)").encode(np.broadcast_to(np.float32(1), 2**29 + 1))
    with pytest.raises(JariloTypeError, match="empty"):
        Codec("identity").encode(Array())


@pytest.mark.parametrize(
    ("spec", "is_biased", "omega", "alpha"),
    [
        ("identity", False, 0, None),
        ("randk(0.1)", False, 9, None),
        ("randk(0.5) | randk(10)", False, 9, None),
        ("topk(0.1)", True, None, 0.1),
        ("topk(500)", True, None, 1),
        ("identity | topk(0.5) | topk(10)", True, None, 0.1),
        ("topk(0.5) | randk(0.8)", True, None, 0.375),
        ("topk(0.1) | randk(0.5)", True, None, None),
        ("randk(0.5) | topk(10)", True, None, None),
    ],
)
def test_bounds(spec, is_biased, omega, alpha):
    codec = Codec(spec)
    assert codec.is_biased is is_biased
    assert (codec.omega(100), codec.alpha(100)) == pytest.approx((omega, alpha))
    assert codec.omega(0) == (None if is_biased else 0)
    if omega or alpha:  # A constant tensor is the worst case of them all.
        error = np.mean((codec.decode(codec.encode(np.ones(100))) - 1) ** 2)
        assert error == pytest.approx(omega or 1 - alpha)


def test_only_the_message_of_an_array_leaves_its_device(kernel_device, monkeypatch):
    values = np.random.default_rng(0).standard_normal(9000).astype(np.float32)
    whole, codec = Array(values), Codec("topk(0.01)", kernel_device)
    whole.move_to(kernel_device)
    downloads, download = [], kernel_device.download

    def counted(source, into):
        downloads.append(into.nbytes)
        download(source, into)

    monkeypatch.setattr(kernel_device, "download", counted)
    for start in 0, 37:
        downloads.clear()
        message = codec.encode(whole.view(start, (80, 100)))
        assert sum(downloads) == len(message)
        assert message == Codec(codec).encode(values[start:][:8000].reshape(80, 100))


def test_a_profile_gives_each_stage_its_values_and_real_bytes(device):
    x = np.random.default_rng(0).standard_normal(825_000).astype(np.float32)
    codec = Codec("topk(0.01) | qsgd(7)", device)
    sparse, quantized, rest = costs = codec.profile(x, repeats=1)
    assert sparse[:2] == ("topk(0.01)", 825_000) and 8 < 8 * sparse.bytes / 8250 < 9
    assert quantized[:3] == ("qsgd(7)", 8250, 4 + 4128)
    assert rest[:3] == ("message", 825_000, 40)
    assert sum(cost.bytes for cost in costs) == len(codec.encode(x))
    assert all(cost.encode_seconds > 0 and cost.decode_seconds > 0 for cost in costs)


def test_a_profile_counts_what_varies_as_it_is_sent():
    x = np.where(np.arange(1000) % 10, 0, 2.5)
    costs = {cost.stage: cost.bytes for cost in Codec("split_small | identity").profile(x)}
    assert (costs["split_small"], costs["identity"]) == (4, 800)
    assert 60 < costs["pack_indices"] < 90


def test_a_profile_charges_time_to_the_stage_that_takes_it(monkeypatch):
    clock, draw = [0], RandK._positions

    def slow(*arguments):
        clock[0] += 1
        return draw(*arguments)

    monkeypatch.setattr(RandK, "_positions", slow)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    costs = Codec("topk(9) | randk(3) | sign").profile(np.arange(99))
    assert [cost[3:] for cost in costs] == [(0, 0), (1, 1), (0, 0), (0, 0)]


def test_a_small_message_cannot_claim_any_size(monkeypatch):
    codec = Codec("randk(1)")
    words = np.frombuffer(codec.encode(np.ones(5, np.float32)), np.uint32).copy()
    words[4], words[9] = wire.fingerprint_of_shapes([(2**26 + 1,)]), 2**26 + 1
    words[wire.CHECKSUM_WORD] = wire.checksum(words)
    monkeypatch.setattr(Array, "zeros", lambda *_: pytest.fail("it allocates"))
    with pytest.raises(JariloValueError, match="67,108,865 values, and the limit is 67,108,864"):
        codec.decode(words.tobytes())


def test_the_limit_can_be_moved(monkeypatch):
    monkeypatch.setattr("jarilo.compression.codec.DEFAULT_MAX_VALUES", 10)
    sender, receiver = Codec("randk(1)"), Codec("randk(1)")
    message = sender.encode(np.ones(11))
    assert sender.decode(message).size == receiver.decode(message, sizes=[11]).size == 11
    assert receiver.decode(message, max_values=11).size == 11
    for refused in lambda: receiver.decode(message), lambda: sender.decode(message, max_values=10):
        with pytest.raises(JariloValueError, match="the limit is 10: pass max_values"):
            refused()
