"""The rules on a lone GradientCompressor. tests/units/test_compressor.py has error feedback."""

import numpy as np
import pytest

from jarilo.compression import Codec
from jarilo.compression.stages.clip import AdaptiveClip
from jarilo.devices import Array, open_device, pack
from jarilo.errors import JariloValueError
from jarilo.units import GradientCompressor
from tests.compression.rule_oracles import SHAPES, SIZE, SIZES, Rules, gradients, tensors, top_share


def compressor(codec, device=None, shapes=SHAPES, **settings):
    unit = GradientCompressor(None, codec=codec, **settings)
    unit.gradients = [Array.zeros(shape, np.float32) for shape in shapes]
    pack(unit.gradients)
    unit.initialize(device or open_device("numpy"))
    return unit


def step(unit, flat):
    parts = tensors(np.asarray(flat), [gradient.shape for gradient in unit.gradients])
    for gradient, part in zip(unit.gradients, parts, strict=True):
        gradient.assign(part)
    unit.run()
    return np.concatenate([gradient.numpy().ravel() for gradient in unit.gradients])


def draw(index):
    return gradients(index, 1, np.float32)[0]


def memory(unit):
    return unit.state() | {"sent": None}


def test_ef21_starts_with_a_dense_round_that_is_counted(device):
    unit, oracle = (
        compressor("topk(0.1)", device, feedback="ef21"),
        Rules("ef21", top_share(0.1), 1),
    )
    lengths = []
    for index in range(3):
        np.testing.assert_allclose(step(unit, draw(index)), oracle.step(draw(index)), atol=1e-6)
        lengths.append(len(unit.message()))
    assert lengths[0] > 4 * SIZE > 5 * lengths[1]
    assert unit.bytes_sent == sum(lengths)


def test_diana_moves_each_tensors_shift_by_its_own_omega(device):
    unit, shift = compressor("randk(5)", device, feedback="diana"), np.zeros(SIZE)
    rates = np.repeat([min(5 / max(size, 1), 1) for size in SIZES], SIZES)
    for index in range(3):
        result = step(unit, draw(index))
        sent = Codec("randk(5)").decode(unit.message(), sizes=SHAPES)
        np.testing.assert_allclose(rates * sent, (sent != 0) * (draw(index) - shift), atol=1e-5)
        np.testing.assert_allclose(result, shift + sent, rtol=1e-6, atol=1e-6)
        shift += rates * sent


@pytest.mark.parametrize("codec", ["qsgd(1)", "hadamard | uniform(1)", "bernoulli(0.1)", "sign"])
def test_error_feedback_stays_bounded_and_loses_nothing_with_any_codec(codec):
    unit = compressor(codec, feedback="ef")
    received = sum(step(unit, draw(index)) for index in range(40))
    residual = unit.state()["residual"]
    np.testing.assert_allclose(received + residual, sum(map(draw, range(40))), atol=1e-3)
    assert np.linalg.norm(residual) < 15 * np.linalg.norm(draw(0))


@pytest.mark.parametrize(
    ("codec", "rule"),
    [("hadamard | uniform(8)", "ef"), ("hadamard | uniform(8)", "ef21"), ("qsgd(4)", "diana")],
)
def test_scratch_memory_stays_within_twice_the_gradient(codec, rule, monkeypatch):
    device, size, allocated = open_device("ocl"), 2**18, []
    allocate = device.allocate
    monkeypatch.setattr(device, "allocate", lambda n: allocated.append(n) or allocate(n))
    unit = compressor(codec, device, [(size,)], feedback=rule)
    warm_up = sum(n for n in allocated if 0 < n - 4 * size < 100)  # the dense message
    for _ in range(2):
        step(unit, np.ones(size))
    state = sum(x.nbytes for x in unit.state().values() if isinstance(x, np.ndarray))
    scratch = sum(allocated) - warm_up - state - len(unit.message()) - 4 * size
    assert scratch < 2 * 4 * size + 16384  # The kernels' tables come on top.


def test_a_warm_up_is_dense():
    unit = compressor("topk(0.1)", dense_steps=2)
    for index in range(2):
        np.testing.assert_array_equal(step(unit, draw(index)), draw(index))
        np.testing.assert_array_equal(
            Codec("identity").decode(unit.message(), sizes=SHAPES), draw(index)
        )
    np.testing.assert_array_equal(step(unit, draw(2)), top_share(0.1)(draw(2)))
    assert unit.bytes_sent == 2 * (40 + 4 * SIZE) + len(unit.message())


@pytest.mark.parametrize("scope", ["tensor", "model"])
def test_small_tensors_stay_dense_in_a_message_of_their_own(scope):
    unit, x = compressor("topk(3)", dense_below=40, scope=scope), draw(0)
    result = step(unit, x)
    np.testing.assert_array_equal(result[:22], x[:22])
    assert np.count_nonzero(result[22:]) == (6 if scope == "tensor" else 3)
    np.testing.assert_array_equal(unit.state()["residual"], (x - result)[22:])
    coded, dense = unit.messages()
    sizes = ([360, 40], [21, 1, 0]) if scope == "tensor" else (None, None)
    np.testing.assert_array_equal(Codec("topk(3)").decode(coded, sizes=sizes[0]), result[22:])
    np.testing.assert_array_equal(Codec("identity").decode(dense, sizes=sizes[1]), x[:22])
    assert unit.bytes_sent == len(unit.message()) == len(coded + dense)


def test_all_tensors_may_be_small():
    unit = compressor("topk(3)", feedback="ef21", dense_below=10**6)
    for index in range(2):
        np.testing.assert_array_equal(step(unit, draw(index)), draw(index))


def test_clipping_comes_before_feedback_and_is_not_remembered(device):
    codec = "clip_value(-1, 1) | topk(1)"
    unit = compressor(codec, device, [(2,)])
    assert step(unit, [9, 0.75]).tolist() == [1, 0]
    assert step(unit, [0, 7]).tolist() == [0, 1.75]
    assert Codec(codec).decode(unit.message()).tolist() == [0, 1.75]
    assert not unit.state()["residual"].any()
    assert np.isnan(step(unit, [np.inf, 0])).all()


def test_dense_steps_and_tensors_are_clipped_too():
    unit = compressor("clip_norm(1) | qsgd(4)", scope="model", dense_steps=1, dense_below=40)
    assert unit.state()["feedback"] == "none"
    np.testing.assert_allclose(step(unit, draw(0)), draw(0) / np.linalg.norm(draw(0)), rtol=1e-5)


@pytest.mark.parametrize("place", [0, 100])  # in a dense tensor, and in a compressed one
@pytest.mark.parametrize("rule", ["none", "ef", "ef21", "diana"])
def test_nan_anywhere_spoils_the_whole_step_and_is_not_remembered(rule, place):
    unit = compressor("adaptive_clip | randk(0.2)", feedback=rule, dense_below=40)
    step(unit, draw(0)), step(unit, draw(1))
    before, spoiled = memory(unit), draw(2)
    spoiled[place] = np.nan
    assert np.isnan(step(unit, spoiled)).all()
    np.testing.assert_equal(memory(unit), before)
    assert np.isfinite(step(unit, draw(3))).all()


@pytest.mark.parametrize(
    ("backend", "codec", "rule", "first"),
    [
        ("numpy", "randk(32)", "diana", 1.5e38),
        ("ocl", "randk(32)", "diana", 1.5e38),
        ("numpy", "hadamard | topk(2)", "ef", 1),
    ],
)
def test_a_finite_gradient_that_overflows_later_is_not_remembered(backend, codec, rule, first):
    unit = compressor(codec, open_device(backend), [(64,)], feedback=rule)
    assert np.isfinite(step(unit, np.full(64, first))).all()
    before = memory(unit)
    assert np.isnan(step(unit, np.full(64, 3e38))).all()
    np.testing.assert_equal(memory(unit), before)


def test_an_adaptive_state_that_overflows_is_dropped_and_the_step_stands(monkeypatch):
    unit = compressor("adaptive_clip")
    step(unit, draw(0))
    before = memory(unit)
    monkeypatch.setattr(AdaptiveClip, "update_state", lambda *_: {"rms": np.array(np.inf)})
    for index in 1, 2:
        assert np.isfinite(step(unit, draw(index))).all()
        np.testing.assert_equal(memory(unit), before)


@pytest.mark.parametrize("codec", ["adaptive_clip(1) | topk(0.5)", "powersgd(1)"])
def test_adaptive_state_survives_initialize_and_resumes_exactly(codec):
    whole, again, resumed = (compressor(codec, dense_steps=1) for _ in range(3))
    for index in range(3):
        step(whole, draw(index) / 9**index), step(again, draw(index) / 9**index)
    assert any("/" in name for name in whole.state())
    again.initialize(open_device("numpy"))
    resumed.restore(whole.state())
    for index in 3, 4:
        expected = step(whole, draw(index))
        for unit in again, resumed:
            np.testing.assert_array_equal(step(unit, draw(index)), expected)
            np.testing.assert_equal(unit.state(), whole.state())


def test_the_four_counters_count_real_messages_in_floats():
    def counters():
        totals = unit.total_input_components, unit.really_need_to_send_components
        return unit.last_input_advance, unit.last_need_to_send_advance, *totals

    unit = compressor("topk(0.1)", feedback="ef21")
    assert counters() == (0, 0, 0, 0)
    step(unit, draw(0)), step(unit, draw(1))
    last = len(unit.message()) / 4
    assert counters() == (SIZE, last, 2 * SIZE, 10 + SIZE + last)
    unit.reset_stats()
    assert counters() == (0, 0, 0, 0)
    step(unit, draw(2))
    assert counters() == (SIZE, last, SIZE, last)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"codec": "topk(2)", "feedback": "diana"}, r"topk\(2\) is biased: use ef or ef21"),
        ({"codec": "randk(2)", "feedback": "marina"}, "use an Exchange"),
        ({"dense_steps": -1}, "dense_steps must be"),
        ({"dense_below": -1}, "dense_below must be"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, cause):
    with pytest.raises(JariloValueError, match=cause):
        GradientCompressor(None, **settings)
